"""Makes outside text safe to show and to store, and words counts and times."""

import re
from pathlib import Path
from string import Template
from typing import Any, TypeVar, cast

T = TypeVar("T")

# C0 and C1 controls except tab and newline, direction overrides, line separators and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spell out every character that could move the cursor, restyle or reorder what is on screen."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def well_formed(value: T) -> T:
    """Replace each half of a surrogate pair, in text or in JSON-like data. No store or provider takes one."""
    mended: Any = value
    if isinstance(value, str) and not value.isascii():
        mended = value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    elif isinstance(value, dict):
        mended = {well_formed(key): well_formed(item) for key, item in value.items()}
    elif isinstance(value, list):
        mended = [well_formed(item) for item in value]
    return cast(T, mended)


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(visible(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def fenced(text: str, language: str = "") -> str:
    """Wrap text in a Markdown code block that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def packaged_prompt(package: str, name: str, /, **values: object) -> str:
    """The file `prompts/NAME.md` of one of our packages, with its $names filled in."""
    file = Path(__file__).parents[1] / package / "prompts" / f"{name}.md"
    return Template(file.read_text(encoding="utf-8").strip()).substitute(values)


def excerpt(text: str, start: int, size: int) -> str:
    """A stretch of the text, with an ellipsis at each end that was cut."""
    before, after = "…" if start > 0 else "", "…" if start + size < len(text) else ""
    return f"{before}{text[start : start + size]}{after}"
