"""Copies what is at one path into the store, never through a link."""

import os
import time
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from benthic.base.safe_write import MAX_WHOLE_BYTES
from benthic.undo.states import ABSENT, State, uncovered
from benthic.undo.store import SnapshotStore

REPOSITORY_NAMES = frozenset({".git", ".hg", ".svn", ".jj"})
# Some file systems keep time in steps of two seconds. Within a step, a file can change and keep its stamp.
SETTLED_NS = 2_100_000_000


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_behind_link(path: str) -> bool:
    folder = os.path.dirname(path)
    return os.path.realpath(folder) != folder


def capture(store: SnapshotStore, path: str, status: os.stat_result) -> State:
    try:
        if S_ISDIR(status.st_mode):
            return State("folder", S_IMODE(status.st_mode))
        if S_ISLNK(status.st_mode):
            return State("link", ref=os.readlink(path))
        if not S_ISREG(status.st_mode):  # merely opening a device can act on it
            return uncovered("special", status)
        if status.st_size > MAX_WHOLE_BYTES:
            return uncovered("large", status)
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            data = stream.read(status.st_size + 1)
            if len(data) > status.st_size:
                data += stream.read(MAX_WHOLE_BYTES + 1 - len(data))
    except OSError:
        return uncovered("unreadable", status)
    if len(data) > MAX_WHOLE_BYTES:
        return uncovered("large", status)
    return State("file", S_IMODE(status.st_mode), store.put(data))


class Viewer:
    """Captures single paths, and reads a file again only if it may have changed."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._seen: dict[str, tuple[list[int], State]] = {}

    def look(self, path: str) -> State:
        settled = time.time_ns() - SETTLED_NS
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return ABSENT if is_behind_link(path) else State("uncovered", why="unreadable")
        if is_behind_link(path):
            return ABSENT
        if not REPOSITORY_NAMES.isdisjoint(path.lower().split("/")):
            return uncovered("repository", status)
        then, state = self._seen.get(path, ([], ABSENT))
        if then != stamp(status) or not self._store.has(state.ref):
            state = capture(self._store, path, status)
            if status.st_ctime_ns < settled:
                self._seen[path] = stamp(status), state
        return state
