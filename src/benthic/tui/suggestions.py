"""Completions for /commands, their arguments and @files."""

import asyncio
import heapq
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.session.command import Choice
from benthic.tui.aliases import ALIASES
from benthic.tui.sessions import CATALOG
from benthic.tui.terminal import Terminal
from benthic.workspace.files import Deadline, Files

MAX_FILES = 300_000
_WALK_SECONDS = 5
_FRESH_SECONDS = 3
_RESULTS = 30
_COMMAND = re.compile(r"/([^\s/]*)(?: +(.*))?")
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
            others = [each for each in ALIASES if name and each.startswith(name) and each not in commands]
            choices += [Choice(f"/{each}", detail=f"The same as /{ALIASES[each]}") for each in others]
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
