"""Styled lines, the one form in which anything is drawn, and their colours."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import get_cwidth

from benthic.base.text import visible

Span = tuple[str, str]  # a style and some text
Line = list[Span]

_WORDS = re.compile(r"\n| +|[^ \n]+")
_ROWS = re.compile(r"\n|[^\n]+")
_NARROWEST = 4


def clean(text: str) -> str:
    return visible(text).replace("\t", "    ")


def text_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def line_width(line: Iterable[Span]) -> int:
    return sum(text_width(text) for _, text in line)


def wrap(line: Iterable[Span], width: int, *, words: bool = True) -> list[Line]:
    """Break at newlines and at `width`. Without `words`, it breaks anywhere and keeps every space."""
    width = max(width, _NARROWEST)
    rows: list[Line] = [[]]
    used = 0
    for chunk in _chunks(line, words):
        size = line_width(chunk)
        if chunk[0][1] == "\n":
            rows.append([])
            used = 0
            continue
        if words and used + size > width:
            if chunk[0][1].startswith(" "):
                used = width
                continue
            if size <= width:
                rows.append([])
                used = 0
        for style, text in chunk:
            start = 0
            while start < len(text):
                end = _fit(text, start, width - used)
                if end > start:
                    rows[-1].append((style, text[start:end]))
                    used += text_width(text[start:end])
                if end < len(text):
                    rows.append([])
                    used = 0
                start = end
    return rows


def _chunks(line: Iterable[Span], words: bool) -> Iterator[Line]:
    """Newlines, and what should stay on one row. A word may change style midway."""
    word: Line = []
    for style, text in line:
        for piece in (_WORDS if words else _ROWS).findall(clean(text)):
            if piece[0] not in " \n":
                word.append((style, piece))
                continue
            if word:
                yield word
                word = []
            yield [(style, piece)]
    if word:
        yield word


def _fit(text: str, start: int, room: int) -> int:
    """Where the part of `text` from `start` that fits in `room` columns ends."""
    if text.isascii():
        return min(len(text), start + max(room, 0))
    for end in range(start, len(text)):
        room -= get_cwidth(text[end])
        if room < 0:
            return end
    return len(text)


def clip(line: Iterable[Span], width: int) -> Line:
    spans = [(style, clean(text[: width * 8]).replace("\n", " ")) for style, text in line]
    if line_width(spans) <= width:
        return spans
    kept: Line = []
    for style, text in spans:
        end = _fit(text, 0, width - 1 - line_width(kept))
        if end < len(text):
            return [*kept, (style, text[:end] + "…")]
        kept.append((style, text))
    return kept


def indent(lines: Sequence[Line], first: Span, rest: Span | None = None) -> list[Line]:
    rest = rest or ("", " " * text_width(first[1]))
    return [[rest if number else first, *line] for number, line in enumerate(lines)]


def paragraph(text: str, width: int, style: str = "", marker: Span = ("", "")) -> list[Line]:
    return indent(wrap([(style, text)], width - text_width(marker[1])), marker)


def pad(line: Line, width: int, style: str = "") -> Line:
    return [*line, (style, " " * (width - line_width(line)))]


def table(rows: Sequence[Sequence[Line]], width: int, *, header: bool = False) -> list[Line]:
    """The widest columns give way first, and their cells wrap."""
    if not rows:
        return []
    rows = [[[(style, clean(text)) for style, text in cell] for cell in row] for row in rows]
    sizes = [max(map(line_width, column)) for column in zip(*rows, strict=True)]
    room = width - 2 * (len(sizes) - 1)
    cap = next((cap for cap in range(width, _NARROWEST, -1) if _capped(sizes, cap) <= room), _NARROWEST)
    sizes = [min(size, cap) for size in sizes]
    lines: list[Line] = []
    for number, row in enumerate(rows):
        cells = [wrap(cell, size) for cell, size in zip(row, sizes, strict=True)]
        for level in range(max(map(len, cells))):
            parts = [cell[level] if level < len(cell) else [] for cell in cells]
            padded = [pad(part, size + 2) for part, size in zip(parts[:-1], sizes, strict=False)]
            lines.append([span for part in (*padded, parts[-1]) for span in part])
        if header and number == 0:
            lines = [[(f"{style} bold", text) for style, text in line] for line in lines]
            lines.append([("dim", "  ".join("─" * size for size in sizes))])
    return lines


def _capped(sizes: Sequence[int], cap: int) -> int:
    return sum(min(size, cap) for size in sizes)


def short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1000:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def from_home(path: Path, home: Path) -> str:
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)


Rgb = tuple[int, int, int]

_PALETTE = {
    "accent": "ansicyan",
    "good": "ansigreen",
    "bad": "ansired",
    "caution": "ansiyellow",
    "shell": "ansimagenta",
    "code-keyword": "ansimagenta",
    "code-name": "ansiblue",
    "code-builtin": "ansicyan",
    "code-string": "ansigreen",
    "code-number": "ansiyellow",
    "code-comment": "dim",
}
_UNTINTED = {"added": "ansigreen", "removed": "ansired", "unchanged": "ansidefault"}


def color_depth(env: Mapping[str, str]) -> ColorDepth:
    if env.get("NO_COLOR"):
        return ColorDepth.DEPTH_1_BIT
    return (
        ColorDepth.DEPTH_24_BIT if env.get("COLORTERM") in ("truecolor", "24bit") else ColorDepth.DEPTH_4_BIT
    )


def build_style(background: Rgb | None = None) -> Style:
    """Backgrounds are tinted only when the terminal has told us its own."""
    if background is None:
        return Style.from_dict(_PALETTE | _UNTINTED)
    tints = {"added": (40, 200, 80), "removed": (255, 60, 60), "said": (128, 128, 128)}
    return Style.from_dict(_PALETTE | {name: f"bg:{_blend(background, rgb)}" for name, rgb in tints.items()})


def _blend(background: Rgb, tint: Rgb) -> str:
    return "#" + "".join(
        f"{round(base * 0.84 + top * 0.16):02x}" for base, top in zip(background, tint, strict=True)
    )
