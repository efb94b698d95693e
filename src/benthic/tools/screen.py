"""Turns what a program sends to its terminal into the text that a person would see there."""

import codecs
import re
from collections.abc import Callable
from typing import ClassVar

import pyte

from benthic.base.text import visible
from benthic.workspace.pseudo_terminal import COLUMNS, ROWS

_SWITCH = re.compile(r"\x1b\[\?(?:1049|1047|47)([hl])")
# Colours don't reach the model, and pyte would print or trip over the rest.
_IGNORED = re.compile(
    r"\x1b[]P^_X][^\x07\x1b]*(?:\x07|\x1b\\)?"
    r"|\x1b\[(?:[0-?]*(?:[ -/]+[@-~]|[cmnt])|[<=>][0-?]*[@-~]|\?(?!7[hl])[0-?]*[@-~])"
)
_CODE = re.compile(r"(\x1b\[[0-?]*[@-~])")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,30})?\Z")
_PLACES_CURSOR = re.compile(r"\x1b\[[\d;]*[Hf]")
_WRAPS = -1  # a cell outside the row marks that its line goes on in the next


class _Grid(pyte.Screen):
    """Adds what scrolled away, where lines wrapped, and three of xterm's codes."""

    def __init__(self) -> None:
        super().__init__(COLUMNS, ROWS)
        self.scrolled: list[str] = []
        self._drawing = False
        self._last = " "
        self.stream = _Stream(self)

    def row(self, number: int) -> str:
        """Its text, with a newline unless it wraps."""
        cells = self.buffer[number]
        text = "".join(cells[column].data for column in range(min(max(cells, default=0) + 1, COLUMNS)))
        return text if cells[_WRAPS].data != " " else text.rstrip() + "\n"

    def draw(self, data: str) -> None:
        self._drawing, self._last = True, data[-1:]
        super().draw(data)
        self._drawing = False

    def index(self) -> None:
        if self._drawing:
            self.buffer[self.cursor.y][_WRAPS] = self.default_char._replace(data="+")
        if self.cursor.y == ROWS - 1:
            self.scrolled.append(self.row(0))
        super().index()

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        self.buffer[self.cursor.y].pop(_WRAPS, None)
        super().erase_in_line(how, private)

    def delete_lines(self, count: int | None = None) -> None:
        for number in range(ROWS):
            self.buffer[number]  # makes the row, or pyte would move nothing up in its place
        super().delete_lines(count)

    def repeat(self, count: int) -> None:
        self.draw(self._last * min(count or 1, COLUMNS))

    def scroll_up(self, count: int) -> None:
        self._at_top(self.delete_lines, count)

    def scroll_down(self, count: int) -> None:
        self._at_top(self.insert_lines, count)

    def _at_top(self, change: Callable[[int], None], count: int) -> None:
        place = self.cursor.x, self.cursor.y
        self.cursor.y = self.margins.top if self.margins else 0
        change(count)
        self.cursor.x, self.cursor.y = place


class _Stream(pyte.Stream):
    csi: ClassVar = {**pyte.Stream.csi, "b": "repeat", "S": "scroll_up", "T": "scroll_down"}  # type: ignore[misc]
    events = pyte.Stream.events | set(csi.values())


class EmulatedScreen:
    def __init__(self) -> None:
        self._lines = _Grid()
        self._full: _Grid | None = None  # the alternate screen
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self._shown: list[str] = []  # the rows above the cursor, as they were last given
        self.cursor: tuple[int, int] | None = None  # its row and column, if a whole screen was last given

    def show(self, drawn: str) -> str:
        """Take more output. Give the lines that it added or changed, or a full-screen program's screen."""
        text = self._held + self._decoder.decode(drawn.encode("latin-1", "replace"))
        cut = found.start() if (found := _UNFINISHED.search(text)) else len(text)
        text, self._held = text[:cut], text[cut:]
        is_redrawn = False
        for number, part in enumerate(_SWITCH.split(text)):
            if number % 2:
                self._full = _Grid() if part == "h" else None
                continue
            is_redrawn |= not self._full and bool(_PLACES_CURSOR.search(part))
            self._feed(_IGNORED.sub("", part))
        grid = self._full or self._lines
        self.cursor = (grid.cursor.y + 1, grid.cursor.x + 1) if self._full or is_redrawn else None
        rows, scrolled, grid.scrolled = [grid.row(number) for number in range(ROWS)], grid.scrolled, []
        if not self._full:
            # A screen that was redrawn is given whole, but not what scrolled off it and was given before.
            shown, self._shown = self._shown[: len(scrolled) if is_redrawn else None], rows[: grid.cursor.y]
            rows = [*scrolled, *rows] if text else []
            changed = (number for number, row in enumerate(rows[: len(shown)]) if row != shown[number])
            first = next(changed, len(shown))
            rows = rows[first:]
            if first < len(scrolled):  # the cursor's row would not be that of the text
                self.cursor = None
        return visible("".join(rows).rstrip())

    def _feed(self, text: str) -> None:
        for piece in _CODE.split(text):
            try:
                (self._full or self._lines).stream.feed(piece)
            except (TypeError, ValueError, UnboundLocalError):  # pyte's answer to a code with odd parameters
                continue
