"""Parses the patch format that GPT models are trained on, and finds where its hunks belong in a text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.tools.files.line_diff import changes
from benthic.tools.files.matching import closest_lines, find_lines, reindent, with_context

BEGIN, END = "*** Begin Patch", "*** End Patch"
MAX_FILES = 200
MAX_HUNKS = 1000
_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)", re.IGNORECASE)
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)?( @@.*)?")  # of a unified diff, which models miscount
_WORD_EDGE = r"(?:(?<!\w)|(?!\w))"  # anywhere but inside a word
_HEADERS = "`*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`"


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines that it comes after, outermost first
    lines: list[str] = field(default_factory=list)  # each with its sign
    at_end: bool = False

    def side(self, signs: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in signs]


@dataclass
class Section:
    """What a patch does to one file."""

    kind: Literal["add", "update", "delete"]
    path: str
    hunks: list[Hunk] = field(default_factory=list)
    move_to: str | None = None

    def text(self, signs: str) -> str:
        return "".join(f"{line}\n" for hunk in self.hunks for line in hunk.side(signs))


def parse_patch(patch: str) -> list[Section]:
    lines = patch.removeprefix("\ufeff").strip().replace("\r\n", "\n").split("\n")
    if lines[0].strip() != BEGIN or lines[-1].strip() != END:
        raise BenthicError(f"A patch must start with the line `{BEGIN}` and end with the line `{END}`.")
    sections: list[Section] = []
    for number, line in enumerate(lines[1:-1], 2):
        try:
            _take_line(sections, line)
        except BenthicError as error:
            raise BenthicError(f"Line {number} of the patch is `{one_line(line, 80)}`. {error}") from None
    if not sections:
        raise BenthicError(f"The patch is empty. Start each file with {_HEADERS}.")
    if len(sections) > MAX_FILES or sum(len(section.hunks) for section in sections) > MAX_HUNKS:
        raise BenthicError(f"A patch may hold {MAX_FILES} files and {MAX_HUNKS:,} hunks. Send it in parts.")
    for section in sections:
        if section.kind == "update" and not (section.move_to or section.text("+-")):
            raise BenthicError(f"The patch changes nothing in {section.path}. Mark lines with - and +.")
    return sections


def _take_line(sections: list[Section], line: str) -> None:
    section = sections[-1] if sections else None
    # Within a hunk, a leading space marks context, which may well quote a patch.
    in_hunk = bool(section and section.kind == "update" and section.hunks)
    marker = line.rstrip() if in_hunk else line.strip()
    if header := _HEADER.fullmatch(marker):
        _take_header(sections, header[1].lower(), header[2].strip())
    elif marker in (BEGIN, END):
        raise BenthicError("Put all files between one such pair of lines.")
    elif section is None or section.kind == "delete":
        if marker:
            raise BenthicError(f"Expected {_HEADERS}.")
    elif section.kind == "add":
        if marker and marker != "*** End of File" and not line.startswith("+"):
            raise BenthicError("Start each line of a new file with +.")
        _take_new_line(section.hunks[0], line)
    else:
        _take_hunk_line(section.hunks, line, marker)


def _take_header(sections: list[Section], verb: str, path: str) -> None:
    last = sections[-1] if sections else None
    if not path or path.endswith("/"):
        raise BenthicError("Name a file after the colon.")
    if verb == "move to":
        if last is None or last.kind != "update" or last.move_to:
            raise BenthicError("It belongs once, right after `*** Update File: PATH`.")
        last.move_to = path
    elif verb == "add file":
        if last == Section("delete", path):  # a rewrite, which should keep the file's mode and encoding
            sections.pop()
        sections.append(Section("add", path, [Hunk()]))
    else:
        sections.append(Section("update" if verb == "update file" else "delete", path))


def _take_new_line(hunk: Hunk, line: str) -> None:
    """An empty line that lacks its + belongs to the file only if more of the file follows."""
    if line.startswith("+"):
        if hunk.lines[-1:] == [" "]:
            hunk.lines = ["+" if each == " " else each for each in hunk.lines]
        hunk.lines.append(line)
    elif not line.strip():
        hunk.lines.append(" ")


def _take_hunk_line(hunks: list[Hunk], line: str, marker: str) -> None:
    starts_hunk = marker.startswith("@@")
    if not line and (not hunks or hunks[-1].at_end):
        return
    if not hunks or (starts_hunk and hunks[-1].lines):
        hunks.append(Hunk())
    if starts_hunk:
        anchor = marker[2:].strip()
        if anchor.strip("@") and not _LINE_NUMBERS.fullmatch(anchor):
            hunks[-1].anchors.append(anchor.removesuffix(" @@"))
    elif marker == "*** End of File":
        hunks[-1].at_end = True
    elif line[:1] in ("", " ", "-", "+"):
        hunks[-1].lines.append(line or " ")
    elif marker != r"\ No newline at end of file":
        raise BenthicError("Start each line of a hunk with a space (context), - (remove) or + (add).")


class _Replacement(NamedTuple):
    """Lines `start:end` give way to `new`."""

    start: int
    end: int
    new: list[str]


class Placed(NamedTuple):
    edits: list[tuple[tuple[int, int], str]]  # ascending spans of the text, each with its replacement
    exact: bool  # every hunk matched as written, and in one place


def place_hunks(text: str, hunks: Sequence[Hunk], unmask: Callable[[str], str] = str) -> Placed:
    """Find each hunk after the one before it. `text` has LF line endings."""
    lines = text.removesuffix("\n").split("\n") if text else []
    found: list[_Replacement] = []
    rivals: dict[int, int] = {}  # by hunk, the next place where it would fit too
    exact = True
    for number, hunk in enumerate((hunk for hunk in hunks if hunk.lines), 1):
        hunk = Hunk(list(map(unmask, hunk.anchors)), list(map(unmask, hunk.lines)), hunk.at_end)
        try:
            start, hunk, others = _find(lines, hunk, found[-1].end if found else 0)
            old, new = hunk.side(" -"), hunk.side(" +")
            actual = lines[start : start + len(old)]
            found.append(_Replacement(start, start + len(old), _fitted(old, actual, new, lines)))
        except BenthicError as error:
            raise BenthicError(f"hunk {number} {error}") from None
        exact = exact and actual == old
        if others and not hunk.anchors:
            rivals[number - 1] = others[0]
    for index, rival in rivals.items():
        if not any(found[index].start < each.start <= rival for each in found):
            # A later hunk is placed by the one before it, but the first has only its own lines to go by.
            if index == 0:
                raise BenthicError(f"hunk 1 {_ambiguous([found[0].start, rival])}")
            exact = False
    return Placed(_as_spans(text, lines, _trimmed(lines, found)), exact)


def _find(lines: list[str], hunk: Hunk, after: int) -> tuple[int, Hunk, list[int]]:
    """Where a hunk starts, the hunk as it matched, and where else it could start."""
    anchored = _anchor(lines, hunk.anchors, after)
    if anchored is None and (anchored := _anchor(lines, hunk.anchors, 0)) is None:
        raise BenthicError(f"is headed `@@ {hunk.anchors[-1]}`, but the file has no such line.")
    if not hunk.side(" -"):
        return anchored + 1 if hunk.anchors and not hunk.at_end else len(lines), hunk, []
    # Empty lines at its end may only set it apart from what follows in the patch.
    bare = Hunk(hunk.anchors, list(hunk.lines), hunk.at_end)
    while bare.lines[-1:] == [" "]:
        bare.lines.pop()
    if not bare.side(" -") and not (anchored and find_lines(lines, hunk.side(" -"), anchored)):
        return _find(lines, bare, after)
    forms = [hunk, bare] if bare != hunk and bare.side(" -") else [hunk]
    for form in forms:
        old = form.side(" -")
        first = max(anchored, len(lines) - len(old) if hunk.at_end else after)
        if starts := find_lines(lines, old, first):
            return starts[0], form, starts[1:]
    for form in forms:  # out of order, or not at the end after all
        if len(starts := find_lines(lines, form.side(" -"), 0 if not hunk.anchors else anchored)) > 1:
            raise BenthicError(_ambiguous(starts))
        if starts:
            return starts[0], form, []
    raise BenthicError(f"was not found. {closest_lines(lines, chr(10).join(hunk.side(' -')))}")


def _anchor(lines: list[str], anchors: Sequence[str], start: int) -> int | None:
    """The line of the innermost anchor, which may be quoted only in part."""
    for depth, anchor in enumerate(anchors):
        start += bool(depth)
        part = re.compile(rf"{_WORD_EDGE}{re.escape(anchor)}{_WORD_EDGE}")
        holders = (number for number in range(start, len(lines)) if part.search(lines[number]))
        found = next(iter(find_lines(lines, [anchor], start, [str.strip]) or holders), None)
        if found is None:
            return None
        start = found
    return start


def _ambiguous(starts: Sequence[int]) -> str:
    return (
        f"matches in more than one place (at line {', '.join(str(start + 1) for start in starts)}). "
        "Give more lines of context, or head it with `@@ ` and the line of its function or class."
    )


def _fitted(old: list[str], actual: list[str], new: list[str], file: list[str]) -> list[str]:
    """The new lines, with the context as the file has it, and at the file's indentation."""
    if old == actual:
        return new
    # A line of context that lacks its sign has given up one space of its indentation for it.
    if all(
        real.rstrip() in (quoted.rstrip(), f" {quoted.rstrip()}")
        for quoted, real in zip(old, actual, strict=True)
    ):
        return with_context(old, actual, new, new)
    if (moved := reindent(old, actual, new, file)) is None:
        raise BenthicError("matches only with other indentation. Quote its lines exactly.")
    return moved


def _trimmed(lines: list[str], found: Sequence[_Replacement]) -> list[_Replacement]:
    """Only the lines that change, in order, with neighbours joined."""
    parts = [
        _Replacement(start + part.start, start + part.end, new[part.new_start : part.new_end])
        for start, end, new in found
        for part in changes(lines[start:end], new)
    ]
    joined: list[_Replacement] = []
    for part in sorted(parts, key=lambda part: part[:2]):
        if joined and part.start < joined[-1].end:
            raise BenthicError(f"two hunks change line {part.start + 1}. Make them one.")
        if joined and part.start == joined[-1].end:
            part = _Replacement(joined[-1].start, part.end, joined.pop().new + part.new)
        joined.append(part)
    return joined


def _as_spans(
    text: str, lines: list[str], parts: Sequence[_Replacement]
) -> list[tuple[tuple[int, int], str]]:
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
    edits = []
    for first, last, new in parts:
        start, end, replacement = offsets[first], offsets[last], "".join(f"{line}\n" for line in new)
        if end > len(text):  # the file has no final newline, and gets none
            replacement = f"\n{replacement}" if start else replacement
            start, end, replacement = max(0, start - 1), len(text), replacement[:-1]
        edits.append(((start, end), replacement))
    return edits
