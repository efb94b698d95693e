"""Turns the terminal's input into keys, telling pastes from typing even where they aren't marked."""

import re
import select
from collections.abc import Callable, Iterator
from typing import TextIO

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from benthic.tui.lines import Rgb

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_TEXT = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]+")
_BREAK = re.compile(r"[\r\n\t]")
_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|\r)")
_UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*|O|\][^\x07\x1b]*\x1b?)?\Z")
# Alt+Enter, and Enter with a modifier as xterm and kitty spell it.
_NEWLINE = re.compile(r"\x1b(\r|\[27;[2-8];13~|\[13;[2-8]u)")
_BACKGROUND = re.compile(r"\x1b\]11;rgba?:" + "/".join([r"([0-9a-fA-F]{2})\w*"] * 3))


class KeyDecoder:
    def __init__(self, on_background: Callable[[Rgb], None]) -> None:
        self._on_background = on_background
        self._held = ""

    def feed(self, data: str, *, paused: bool = False) -> list[KeyPress]:
        """What could be the start of something longer is held back until the input has `paused`."""
        data, position = self._held + data, 0
        keys: list[KeyPress] = []
        while position < len(data):
            if data.startswith(_PASTE_START, position):
                end = data.find(_PASTE_END, position)
                if end < 0:
                    break
                keys.append(KeyPress(Keys.BracketedPaste, data[position + len(_PASTE_START) : end]))
                position = end + len(_PASTE_END)
            elif text := _TEXT.match(data, position):
                if not paused and text.end() == len(data) and _BREAK.search(text[0]):
                    break
                keys += _typed_or_pasted(text[0])
                position = text.end()
            elif sequence := _SEQUENCE.match(data, position):
                keys += self._sequence(sequence[0])
                position = sequence.end()
            elif (start := _UNFINISHED.match(data, position)) and not (paused and len(start[0]) <= 2):
                break
            else:
                keys += _keys(data[position])
                position += 1
        self._held = data[position:]
        return keys

    def _sequence(self, sequence: str) -> list[KeyPress]:
        if color := _BACKGROUND.match(sequence):
            self._on_background((int(color[1], 16), int(color[2], 16), int(color[3], 16)))
        if _NEWLINE.fullmatch(sequence):
            return _keys("\n")
        return _keys(sequence) if sequence in ANSI_SEQUENCES else []


def _typed_or_pasted(text: str) -> Iterator[KeyPress]:
    """Fingers send one character at a time. A final Enter counts as a key only after a single line."""
    body, last = text[:-1], text[-1]
    parts = [body, last] if body and last in "\r\t" and not _BREAK.search(body) else [text]
    for part in parts:
        yield from _keys(part) if len(text) == 1 or part in "\r\t" else [KeyPress(Keys.BracketedPaste, part)]


def _keys(sequence: str) -> list[KeyPress]:
    known = ANSI_SEQUENCES.get(sequence, sequence)
    return [KeyPress(key, sequence) for key in (known if isinstance(known, tuple) else (known,))]


class Keyboard(Vt100Input):
    def __init__(self, stdin: TextIO, on_background: Callable[[Rgb], None]) -> None:
        super().__init__(stdin)
        self._decoder = KeyDecoder(on_background)

    def read_keys(self) -> list[KeyPress]:
        return self._decoder.feed(self.stdin_reader.read(65536))

    def flush_keys(self) -> list[KeyPress]:
        # When this process was busy, the timer can fire although the input never paused.
        waiting = select.select([self.fileno()], [], [], 0)[0]
        return self._decoder.feed("", paused=not waiting)
