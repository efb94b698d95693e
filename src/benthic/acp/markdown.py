"""Editors render what we send as Markdown, in which plain text could hide or restyle itself."""

import re
from collections.abc import Sequence

from benthic.base.text import fenced, visible

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$]")


def escaped(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(visible(line).split()))


def block(text: str, language: str = "") -> str:
    return fenced(visible(text), language)


def plain(text: str) -> str:
    return block(text) if "\n" in text.strip() else escaped(text)


def table(rows: Sequence[Sequence[str]], header: Sequence[str] | None) -> str:
    heading = header or [""] * len(rows[0])
    lines = (heading, ["---"] * len(heading), *rows)
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)
