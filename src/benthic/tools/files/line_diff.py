"""Line diffs whose cost is bounded. Past the bound they stay right, but may not be the shortest."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from benthic.base.text import counted
from benthic.tools.display import Diff

CONTEXT_LINES = 3
MAX_DIFF_CHARS = 100_000
MAX_DIFF_LINE_CHARS = 2000
_WORK = 2_000_000
_SMALL_AREA = 10_000  # difflib is cubic at worst


class LineChange(NamedTuple):
    """Old lines `start:end` became new lines `new_start:new_end`."""

    start: int
    end: int
    new_start: int
    new_end: int


def split_lines(text: str) -> list[str]:
    """Split text into lines with their endings. Only LF ends a line."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def changes(old: Sequence[str], new: Sequence[str]) -> list[LineChange]:
    """Patience diff: split at lines that occur once on each side, then compare the gaps."""
    found: list[LineChange] = []
    pending = [LineChange(0, len(old), 0, len(new))]
    work = _WORK
    while pending:
        i, end, j, new_end = pending.pop()
        while i < end and j < new_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < end and j < new_end and old[end - 1] == new[new_end - 1]:
            end, new_end = end - 1, new_end - 1
        area = (end - i) * (new_end - j)
        if area:
            work -= end - i + new_end - j
        if area and work > 0 and (anchors := _anchors(old[i:end], new[j:new_end])):
            x0 = y0 = 0
            for x, y in [*anchors, (end - i, new_end - j)]:
                if (x, y) != (x0, y0):
                    pending.append(LineChange(i + x0, i + x, j + y0, j + y))
                x0, y0 = x + 1, y + 1
        elif 1 < area <= _SMALL_AREA and work > 0:
            work -= area * 10
            steps = SequenceMatcher(None, old[i:end], new[j:new_end], autojunk=False).get_opcodes()
            found += [LineChange(i + a, i + b, j + c, j + d) for tag, a, b, c, d in steps if tag != "equal"]
        elif i < end or j < new_end:
            found.append(LineChange(i, end, j, new_end))
    return sorted(found)


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest run of unique shared lines that is in order on both sides."""
    in_old, in_new = Counter(old), Counter(new)
    old_index = {line: i for i, line in enumerate(old) if in_old[line] == 1 and in_new[line] == 1}
    new_index = {old_index[line]: j for j, line in enumerate(new) if line in old_index}
    tails: list[int] = []
    previous: dict[int, int] = {}
    for i in new_index:
        length = bisect_left(tails, i)
        previous[i] = tails[length - 1] if length else -1
        tails[length : length + 1] = [i]
    run = []
    i = tails[-1] if tails else -1
    while i >= 0:
        run.append((i, new_index[i]))
        i = previous[i]
    return run[::-1]


def diff(path: str, before: str | None, after: str) -> Diff:
    old, new = split_lines(before or ""), split_lines(after)
    found = changes(old, new)
    added = sum(change.new_end - change.new_start for change in found)
    removed = sum(change.end - change.start for change in found)
    lines: list[str] = []
    size, unshown, cut = 0, added + removed, False
    for line in _hunks(old, new, found):
        if size > MAX_DIFF_CHARS:
            lines.append(f"\\ {counted(unshown, 'more changed line')} not shown")
            cut = True
            break
        text = line.removesuffix("\n")
        if len(text) > MAX_DIFF_LINE_CHARS:
            text = f"{text[:MAX_DIFF_LINE_CHARS]} [{len(text) - MAX_DIFF_LINE_CHARS:,} more characters]"
            cut = True
        lines += [text] if line.endswith("\n") else [text, "\\ No newline at end of file"]
        size += len(text) + 1
        unshown -= line[0] in "+-"
    body = "".join(line + "\n" for line in lines)
    shown = Diff(kind="diff", path=path, created=before is None, added=added, removed=removed, diff=body)
    return {**shown, "cut": True} if cut else shown


def _hunks(old: list[str], new: list[str], found: list[LineChange]) -> Iterator[str]:
    groups: list[list[LineChange]] = []
    for change in found:
        if groups and change.start - groups[-1][-1].end <= 2 * CONTEXT_LINES:
            groups[-1].append(change)
        else:
            groups.append([change])
    for group in groups:
        first, last = group[0], group[-1]
        lead, trail = min(CONTEXT_LINES, first.start), min(CONTEXT_LINES, len(old) - last.end)
        old_range = _range(first.start - lead, last.end + trail)
        yield f"@@ -{old_range} +{_range(first.new_start - lead, last.new_end + trail)} @@\n"
        position = first.start - lead
        for change in group:
            yield from (" " + line for line in old[position : change.start])
            yield from ("-" + line for line in old[change.start : change.end])
            yield from ("+" + line for line in new[change.new_start : change.new_end])
            position = change.end
        yield from (" " + line for line in old[position : position + trail])


def _range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"
