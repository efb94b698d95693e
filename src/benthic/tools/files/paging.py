"""Takes one page of lines from a text of any size, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from benthic.tools.files.encoding import shown


@dataclass(frozen=True)
class FilePage:
    lines: list[str]  # with their LF
    more: bool
    total: int | None  # known if the text was read to its end


def numbered(lines: Iterable[str], first: int) -> str:
    # A tab or space after the number would blur into the line's own indentation.
    return "\n".join(f"{number}|{line}".removesuffix("\n") for number, line in enumerate(lines, first))


def take_page(
    chunks: Iterator[str], offset: int, limit: int, *, max_bytes: int, max_line: int, count_all: bool
) -> FilePage:
    cursor = _Cursor(chunks)
    cursor.skip(offset)
    lines: list[str] = []
    while len(lines) < limit and (line := cursor.line(max_line)):
        max_bytes -= len(line.encode()) + 6
        if lines and max_bytes < 0:
            break
        lines.append(line)
    more = cursor.passed > offset + len(lines) or cursor.has_more()
    if count_all:
        cursor.skip(2**63)
    return FilePage(lines, more, cursor.passed if count_all or not more else None)


class _Cursor:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = ""
        self._position = 0
        self.passed = 0  # lines

    def has_more(self) -> bool:
        if self._position == len(self._chunk):
            self._chunk, self._position = next(self._chunks, ""), 0
        return bool(self._chunk)

    def skip(self, count: int) -> None:
        goal = self.passed + count
        mid_line = False
        while self.passed < goal and self.has_more():
            breaks = self._chunk.count("\n", self._position)
            if self.passed + breaks < goal:
                self.passed += breaks
                self._position = len(self._chunk)
                mid_line = not self._chunk.endswith("\n")
                continue
            while self.passed < goal:
                self._position = self._chunk.index("\n", self._position) + 1
                self.passed += 1
            return
        self.passed += mid_line

    def line(self, max_chars: int) -> str:
        """Empty at the end of the text."""
        kept: list[str] = []
        length, ending = 0, ""
        while not ending and self.has_more():
            end = self._chunk.find("\n", self._position)
            end, ending = (len(self._chunk), "") if end < 0 else (end, "\n")
            if length < max_chars:
                kept.append(self._chunk[self._position : min(end, self._position + max_chars - length)])
            length += end - self._position
            self._position = end + len(ending)
        self.passed += bool(length or ending)
        cut = f" [line cut: {length - max_chars:,} more characters]" if length > max_chars else ""
        return shown("".join(kept)) + cut + ending
