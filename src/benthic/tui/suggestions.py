"""Completions for /commands, their arguments and @files."""

import asyncio
import heapq
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.session.command import Choice
from benthic.tui.terminal import Completions, Partner, Terminal
from benthic.workspace.files import Deadline, Files

MAX_FILES = 300_000
_WALK_SECONDS = 5
_FRESH_SECONDS = 3
_RESULTS = 30
COMMAND = re.compile(r"/([^\s/]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"]*))\Z')
_MAX_QUERY_CHARS = 300


class FileIndex:
    """Finds files from a few letters of their paths. It blocks, so use it from worker threads."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._lock = threading.Lock()
        self._paths: list[str] = []
        self._lowered: list[str] = []
        self._stale_at = 0.0

    def search(self, query: str) -> list[str]:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._list()
            best = rank(query.lower().removeprefix("./"), self._lowered, _RESULTS * 2)
            paths = [self._paths[number] for number in best]
        return [path for path in paths if not is_secret(path)][:_RESULTS]

    def _list(self) -> None:
        began = time.monotonic()
        self._paths = []
        with suppress(BenthicError, OSError):  # what was found in time is still worth offering
            self._paths.extend(islice(self.files.walk(self.files.cwd, Deadline(_WALK_SECONDS)), MAX_FILES))
        self._lowered = [path.lower() for path in self._paths]
        # A large project is listed less often.
        self._stale_at = time.monotonic() + max(_FRESH_SECONDS, 50 * (time.monotonic() - began))


def rank(query: str, paths: Sequence[str], limit: int) -> list[int]:
    """The places of the best paths that hold the query's letters in order."""
    if not query:
        return list(range(min(limit, len(paths))))
    # Each step stops at the first letter that fits, so there is nothing to backtrack over.
    in_order = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, query))).match
    found = [number for number, path in enumerate(paths) if query in path]
    if len(found) < limit:
        found = [number for number, path in enumerate(paths) if in_order(path)]

    def score(number: int) -> tuple[int, int]:
        path = paths[number]
        name = path.rpartition("/")[2]
        if query in name:
            return (0 if name.startswith(query) else 1), len(path)
        return (2 if query in path else 3 if in_order(name) else 4), len(path)

    return heapq.nsmallest(limit, found, key=score)


class Suggestions:
    def __init__(self, terminal: Terminal, partner: Partner) -> None:
        self._terminal = terminal
        self._partner = partner
        self._buffer = terminal.draft.buffer
        self._found, self._before = Completions(), ""  # and the text that they were found for
        self._search: asyncio.Task[None] | None = None
        self._wanted: str | None = None
        self._moved = False
        self.index = 0
        self._buffer.on_text_changed += lambda buffer: self.update()
        self._buffer.on_cursor_position_changed += lambda buffer: self.update()

    @property
    def choices(self) -> Sequence[Choice]:
        return self._found.choices

    def update(self) -> None:
        before = self._buffer.document.text_before_cursor
        # Walking the history must not open a list that takes over the arrow keys.
        past = self._buffer.history.get_strings()
        recalled = self._buffer.working_index < len(past) and self._buffer.text in past
        if recalled or not (COMMAND.fullmatch(before) or mention_at_end(before)):
            self.close()
            return
        self._wanted = before
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._keep_up())

    def close(self) -> None:
        self._found, self._wanted = Completions(), None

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
        if not found.choices or self._before != before:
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
        if found.choices and self._before == self._buffer.document.text_before_cursor:
            value = found.choices[self.index].value
            self._buffer.delete_before_cursor(len(self._before) - found.start)
            self._buffer.insert_text(f"{value} ")

    async def _keep_up(self) -> None:
        """One search at a time, always for the latest text."""
        while (before := self._wanted) is not None:
            try:
                found = await asyncio.to_thread(self._partner.complete, before)
            except (BenthicError, OSError):
                found = Completions()
            if before == self._wanted:
                self._found, self._before, self.index, self._moved = found, before, 0, False
                self._terminal.screen.refresh()
                return


def matching(choices: list[Choice], typed: str, prefix: str = "") -> list[Choice]:
    found = [choice for choice in choices if typed in choice.value.lower()]
    return sorted(found, key=lambda choice: not choice.value.lower().startswith(prefix + typed))


def mention_at_end(text: str) -> re.Match[str] | None:
    return _MENTION.search(text, max(0, len(text) - _MAX_QUERY_CHARS))
