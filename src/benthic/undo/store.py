"""One project's database: contents by their hash, the stat cache and the journal.

A lock on the folder lets in one user at a time and ends with the process that took it. Each use is one
transaction, so a kill at any point leaves a store that is whole.
"""

import hashlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_IFMT, S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Literal, NamedTuple

from benthic.base.errors import BenthicError
from benthic.base.safe_write import MAX_WHOLE_BYTES
from benthic.base.storage import (
    locked,
    open_sqlite,
    set_up,
    storage_error,
)

Why = Literal["", "large", "ignored", "cache", "repository", "unreadable", "special"]
# "between": changed while no tool ran. "moved": new here, but older than the turn.
Doubt = Literal["", "between", "moved"]
REPOSITORY_NAMES = frozenset({".git", ".hg", ".svn", ".jj"})
# Some file systems keep time in steps of two seconds. Within a step, a file can change and keep its stamp.
SETTLED_NS = 2_100_000_000


class State(NamedTuple):
    """What we have no copy of is `uncovered`, never `absent`: undo deletes only what was absent."""

    kind: Literal["absent", "file", "link", "folder", "uncovered"]
    mode: int = 0  # permissions; for something uncovered, its file type
    ref: str = ""  # the stored content or listing, a link's target, or a mark that differs after a change
    why: Why = ""

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder" or (self.kind == "uncovered" and S_ISDIR(self.mode))

    @property
    def alone(self) -> "State":
        """A folder without its listing."""
        return self._replace(ref="") if self.kind == "folder" else self


ABSENT = State("absent")


def uncovered(why: Why, status: os.stat_result) -> State:
    return State("uncovered", S_IFMT(status.st_mode), mark(status), why)


def mark(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


class Change(NamedTuple):
    path: str  # absolute
    before: State
    after: State
    doubt: Doubt = ""  # why this may not be the agent's to take back

    @classmethod
    def from_json(cls, row: list[Any]) -> "Change":
        return cls(row[0], State(*row[1]), State(*row[2]), row[3])

    def reversed(self) -> "Change":
        return self._replace(before=self.after, after=self.before)


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Each path's changes in order, joined where nobody else changed it in between."""
    chains: dict[str, list[Change]] = {}
    for change in changes:
        chain = chains.setdefault(change.path, [])
        last = chain[-1] if chain else None
        if last and last.after == change.before and not last.doubt and not change.doubt:
            change = change._replace(before=chain.pop().before)
        if change.before != change.after:
            chain.append(change)
    return {path: chain for path, chain in sorted(chains.items()) if chain}


FORMAT_VERSION = 1
WAIT_SECONDS = 300
_TABLES = """
CREATE TABLE objects (id TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE folders (
    path BLOB PRIMARY KEY, key BLOB NOT NULL, listing TEXT NOT NULL, bytes INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE stamps (path BLOB PRIMARY KEY, files TEXT NOT NULL);
CREATE TABLE fitting (scope TEXT PRIMARY KEY);
CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, thread TEXT NOT NULL, turn TEXT NOT NULL,
    title TEXT NOT NULL, time REAL NOT NULL, status TEXT NOT NULL, reverses TEXT NOT NULL,
    remarks TEXT NOT NULL DEFAULT '[]', baseline TEXT);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, record INTEGER NOT NULL,
    exact INTEGER NOT NULL, data TEXT NOT NULL);
CREATE INDEX changes_by_record ON changes (record)
"""


def store_folder(snapshots: Path, project: str) -> Path:
    return snapshots / hashlib.sha256(os.fsencode(project)).hexdigest()[:20]


def content_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:40]


class SnapshotStore:
    """For one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = folder / "store.db"
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._repair = f"Delete {folder} to start afresh"

    @property
    def db(self) -> sqlite3.Connection:
        assert self._db, "only inside `use`"
        return self._db

    @contextmanager
    def use(
        self, check: Callable[[], None] = lambda: None, *, durable: bool = False, wait: float = WAIT_SECONDS
    ) -> Iterator[None]:
        """What is `durable` outlives a power cut too. `check` may raise to give up waiting."""
        if not self.file.exists() or self.file.stat().st_ino != self._inode:  # new, or deleted by the user
            self.close()
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy = "Another session is using this project's snapshots. Wait for it, or end it."
        with locked(self.folder / "lock", busy, wait=wait, check=check):
            try:
                self._db = self._db or self._connect()
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                with self._db:
                    yield
            except sqlite3.Error as error:
                raise storage_error(f"the snapshots in {self.file}", error, self._repair) from error

    def sync(self) -> None:
        """Make all that is committed durable."""
        with self.use(durable=True):
            self.db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")  # any write will do

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def has(self, ref: str) -> bool:
        return self.db.execute("SELECT 1 FROM objects WHERE id = ?", (ref,)).fetchone() is not None

    def put(self, data: bytes) -> str:
        ref = content_id(data)
        if not self.has(ref):
            self.db.execute("INSERT INTO objects VALUES (?, ?)", (ref, zlib.compress(data, 1)))
        return ref

    def get(self, ref: str) -> bytes:
        row = self.db.execute("SELECT data FROM objects WHERE id = ?", (ref,)).fetchone()
        try:
            if row and content_id(data := zlib.decompress(row[0])) == ref:
                return data
        except zlib.error:
            pass
        raise BenthicError(f"A saved copy in {self.file} is missing or damaged. {self._repair}.")

    def put_listing(self, entries: dict[str, State]) -> str:
        return self.put(json.dumps(entries, sort_keys=True, separators=(",", ":")).encode())

    def listing(self, state: State) -> dict[str, State] | None:
        """What is directly below a path, or None if that is not known."""
        if not state.is_folder:
            return {}
        if state.kind == "uncovered" or not state.ref:
            return None
        return {name: State(*entry) for name, entry in json.loads(self.get(state.ref)).items()}

    def _connect(self) -> sqlite3.Connection:
        db = open_sqlite(self.file)
        self._inode = self.file.stat().st_ino
        set_up(db, self.file, FORMAT_VERSION, _TABLES, "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
        db.execute("PRAGMA journal_size_limit = 4000000")
        return db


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
