"""The message being written."""

import re

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from benthic.base.text import counted

_MAX_SHOWN_LINES = 10
_MAX_SHOWN_CHARS = 2000
_STAND_IN = re.compile(r"\[Paste \d+: [\d,]+ lines?\]")


class Draft:
    def __init__(self, history: History) -> None:
        self.buffer = Buffer(history=history, multiline=True)
        self._pastes: dict[str, str] = {}

    @property
    def text(self) -> str:
        """With each large paste in place of its stand-in."""
        return _STAND_IN.sub(lambda match: self._pastes.get(match[0], match[0]), self.buffer.text)

    def paste(self, text: str) -> None:
        self.buffer.insert_text(self._shown(text.replace("\r\n", "\n").replace("\r", "\n")))

    def stand_in_at(self, offset: int) -> re.Match[str] | None:
        """The one that holds the character this far from the cursor."""
        position = self.buffer.cursor_position + offset
        found = (each for each in _STAND_IN.finditer(self.buffer.text) if each[0] in self._pastes)
        return next((each for each in found if each.start() <= position < each.end()), None)

    def delete_stand_in(self, offset: int) -> None:
        """Whole, since what was left of it would be sent in place of the paste."""
        if found := self.stand_in_at(offset):
            self.buffer.document = Document(
                found.string[: found.start()] + found.string[found.end() :], found.start()
            )

    def replace(self, text: str) -> None:
        self.buffer.document = Document(text)

    def restore(self, text: str) -> None:
        if text:
            self.replace("\n".join(filter(None, [self._shown(text), self.buffer.text])))

    def take(self) -> str:
        """Empty the draft, leaving its text in the history."""
        text = self.text
        if text.startswith(("!", "/")) and _STAND_IN.match(self.buffer.text):
            text = f" {text}"  # what is out of sight must not run as a command
        if text.strip() and self.buffer.history.get_strings()[-1:] != [text]:
            self.buffer.history.append_string(text)
        self.buffer.reset()
        self.buffer.on_text_changed.fire()
        return text

    def _shown(self, text: str) -> str:
        lines = text.removesuffix("\n").count("\n") + 1
        if lines <= _MAX_SHOWN_LINES and len(text) <= _MAX_SHOWN_CHARS:
            return text
        stand_in = f"[Paste {len(self._pastes) + 1}: {counted(lines, 'line')}]"
        self._pastes[stand_in] = text
        return stand_in
