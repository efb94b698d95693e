"""Completions for /commands, their arguments and @files."""

import asyncio
import re
from dataclasses import dataclass

from benthic.base.errors import BenthicError
from benthic.session.command import Choice
from benthic.tui.commands import CATALOG
from benthic.tui.file_index import FileIndex
from benthic.tui.terminal import Terminal

_COMMAND = re.compile(r"/([^\s/]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"]*))\Z')
_MAX_QUERY_CHARS = 300


@dataclass(frozen=True)
class _Found:
    before: str  # the text up to the cursor that they were found for
    start: int  # where the part that a choice replaces begins
    choices: list[Choice]
    is_file: bool = False


class Suggestions:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._buffer = terminal.draft.buffer
        self._files: FileIndex | None = None
        self._found = _Found("", 0, [])
        self._search: asyncio.Task[None] | None = None
        self._wanted: str | None = None
        self._moved = False
        self.index = 0
        self._buffer.on_text_changed += lambda buffer: self.update()
        self._buffer.on_cursor_position_changed += lambda buffer: self.update()

    @property
    def choices(self) -> list[Choice]:
        return self._found.choices

    def update(self) -> None:
        before = self._buffer.document.text_before_cursor
        # Walking the history must not open a list that takes over the arrow keys.
        past = self._buffer.history.get_strings()
        recalled = self._buffer.working_index < len(past) and self._buffer.text in past
        if recalled or not (_COMMAND.fullmatch(before) or _MENTION.search(before[-_MAX_QUERY_CHARS:])):
            self.close()
            return
        self._wanted = before
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._keep_up())

    def close(self) -> None:
        self._found, self._wanted = _Found("", 0, []), None

    def move(self, step: int) -> None:
        self.index, self._moved = (self.index + step) % len(self.choices), True

    def accept(self) -> None:
        """Tab. Results that are still on their way are waited for."""
        if self._search and not self._search.done():
            self._search.add_done_callback(lambda search: self._insert())
        else:
            self._insert()

    def accept_on_enter(self) -> bool:
        """Whether Enter is used up. After completing a command, it goes on to run it."""
        found, before = self._found, self._buffer.document.text_before_cursor
        if not found.choices or found.before != before:
            return False
        typed, values = before[found.start :], [choice.value for choice in found.choices]
        # Unless the user has picked one, only a file or the start of a command's name is filled in.
        guessable = found.is_file or (found.start == 0 and values[0].startswith(typed))
        if not self._moved and (not guessable or typed in ("/", "@", *values)):
            return False
        self._insert()
        return found.is_file

    def _insert(self) -> None:
        found = self._found
        if found.choices and found.before == self._buffer.document.text_before_cursor:
            value = found.choices[self.index].value
            self._buffer.delete_before_cursor(len(found.before) - found.start)
            self._buffer.insert_text(f"{value} ")

    async def _keep_up(self) -> None:
        """One search at a time, always for the latest text."""
        while (before := self._wanted) is not None:
            try:
                found = await asyncio.to_thread(self._find, before)
            except (BenthicError, OSError):
                found = _Found(before, 0, [])
            if before == self._wanted:
                self._found, self.index, self._moved = found, 0, False
                self._terminal.screen.refresh()
                return

    def _find(self, before: str) -> _Found:
        session = self._terminal.sessions.current
        if mention := _MENTION.search(before, max(0, len(before) - _MAX_QUERY_CHARS)):
            files = self._terminal.session.files
            if self._files is None or self._files.files is not files:
                self._files = FileIndex(files)
            paths = self._files.search(mention[1] or mention[2] or "")
            return _Found(before, mention.start(), [Choice(_mention(path), path) for path in paths], True)
        typed = _COMMAND.fullmatch(before)
        assert typed
        name, argument = typed[1].lower(), typed[2]
        commands = CATALOG.all(self._terminal) if session else CATALOG.fixed()
        if argument is None:
            choices = [Choice(f"/{command.name}", detail=command.summary) for command in commands.values()]
            return _Found(before, 0, _matching(choices, name, prefix="/"))
        complete = commands[name].complete if name in commands else None
        choices = list(complete(self._terminal)) if complete else []
        return _Found(before, typed.start(2), _matching(choices, argument.lower()))


def _matching(choices: list[Choice], typed: str, prefix: str = "") -> list[Choice]:
    found = [choice for choice in choices if typed in choice.value.lower()]
    return sorted(found, key=lambda choice: not choice.value.lower().startswith(prefix + typed))


def _mention(path: str) -> str:
    if re.search(r'[\s"\\]', path):
        return '@"' + re.sub(r'["\\]', r"\\\g<0>", path) + '"'
    return f"@{path}"
