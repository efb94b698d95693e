"""Finds a project's files from a few letters of their paths."""

import heapq
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.workspace.files import Deadline, Files

MAX_FILES = 300_000
_WALK_SECONDS = 5
_FRESH_SECONDS = 3
_RESULTS = 30


class FileIndex:
    """Blocks while it lists the project, so use it from worker threads."""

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
