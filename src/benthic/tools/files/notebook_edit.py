"""Applies an edit to a notebook's cells as `read_file` shows them, and keeps the rest of its JSON as is."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from benthic.base.errors import BenthicError
from benthic.base.safe_write import require_small
from benthic.tools.files.line_diff import split_lines

_NEW_CELL = re.compile(r"\n*^--- Cell[ \w]*, (code|markdown|raw) ---$\n?", re.MULTILINE)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Value(NamedTuple):
    value: Any
    start: int
    end: int


class CellEdit(NamedTuple):
    edits: list[tuple[tuple[int, int], str]]  # ascending spans of the JSON, each with its replacement
    replacements: int


def edit_cells(text: str, old: str, new: str, replace_all: bool) -> CellEdit | None:
    """None if no cell holds `old`, which may then be a quote of the JSON itself."""
    try:
        json.loads(text)
        cells = list(_children(text, _member(text, text.index("{"), "cells").start))
        counts = ["".join(cell.value["source"]).count(old) for cell in cells]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if not old or not any(counts):
        return None
    if sum(counts) > 1 and not replace_all:
        numbers = [str(number) for number, count in enumerate(counts, 1) if count]
        raise BenthicError(
            f"old_string matches in more than one place (in cell {', '.join(numbers[:10])}). Nothing was "
            "changed. Quote more of the lines around it, or set replace_all."
        )
    require_small("The edited notebook", sum(counts) * len(new))
    changed = (cell for cell, count in zip(cells, counts, strict=True) if count)
    return CellEdit([edit for cell in changed for edit in _edit_cell(text, cell, old, new)], sum(counts))


def _edit_cell(text: str, cell: _Value, old: str, new: str) -> Iterator[tuple[tuple[int, int], str]]:
    source = _member(text, cell.start, "source")
    edited = "".join(source.value).replace(old, new)
    kept, *added = _NEW_CELL.split(edited) if _NEW_CELL.search(new) else [edited]
    margin = text[text.rfind("\n", 0, cell.start) + 1 : cell.start]
    step = margin[: len(margin) // 2] if margin.isspace() else None  # a cell is two levels deep
    is_escaped = "\\u" in text[source.start : source.end] and text.isascii()

    def dumped(value: object, depth: int) -> str:
        written = json.dumps(value, indent=step, ensure_ascii=is_escaped, sort_keys=True)
        return written.replace("\n", "\n" + (step or "") * depth)

    yield (source.start, source.end), dumped(kept if isinstance(source.value, str) else split_lines(kept), 3)
    following = ""
    for kind, content in zip(added[::2], added[1::2], strict=True):
        fresh: dict[str, object] = {"cell_type": kind, "metadata": {}, "source": split_lines(content)}
        if kind == "code":
            fresh |= {"execution_count": None, "outputs": []}
        if "id" in cell.value:  # not random, so that what is approved is what is written
            fresh["id"] = hashlib.sha256(ascii((text, cell.start, following)).encode()).hexdigest()[:8]
        following += (f",\n{margin}" if step else ",") + dumped(fresh, 2)
    if following:
        yield (cell.end, cell.end), following


def _children(text: str, opening: int) -> Iterator[_Value]:
    """An array's items, or an object's keys and values in turn. `text` is valid JSON."""
    end = opening + 1
    while (gap := _BETWEEN_VALUES.match(text, end)) and text[gap.end()] not in "]}":
        value, end = _DECODER.raw_decode(text, gap.end())
        yield _Value(value, gap.end(), end)


def _member(text: str, opening: int, name: str) -> _Value:
    children = list(_children(text, opening))
    return {key.value: value for key, value in zip(children[::2], children[1::2], strict=True)}[name]
