"""One project's database: contents by their hash, the stat cache and the journal.

A lock on the folder lets in one user at a time and ends with the process that took it. Each use is one
transaction, so a kill at any point leaves a store that is whole.
"""

import hashlib
import json
import os
import sqlite3
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from stat import S_IFMT, S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Literal, NamedTuple

import zstandard

from benthic.base.errors import BenthicError
from benthic.base.safe_write import MAX_WHOLE_BYTES
from benthic.base.storage import locked, open_sqlite, set_up, storage_error

Why = Literal["", "large", "ignored", "dependency", "cache", "repository", "unreadable", "special"]
# "between": changed while no tool ran. "moved": new here, but older than the turn.
# "shared": changed while another session's command ran too.
Doubt = Literal["", "between", "moved", "shared"]
REPOSITORY_NAMES = frozenset({".git", ".hg", ".svn", ".jj"})
# Some file systems keep time in steps of two seconds. Within a step, a file can change and keep its stamp.
SETTLED_NS = 2_100_000_000
TICK_NS = 20_000_000  # a file's time comes from a clock that may lag ours by this much
MIN_FREE_BYTES = 50_000_000  # a snapshot must not be what fills the disk
PLAIN_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_READ_AHEAD_BYTES = 65_536
_FILLING_CACHE_KB = 32_000


class State(NamedTuple):
    """What is at a path. A `held` file has no copy, and is saved only if it is deleted.

    What we know nothing of is `uncovered`, never `absent`: undo deletes only what was absent.
    """

    kind: Literal["absent", "file", "held", "link", "folder", "uncovered"]
    mode: int = 0  # permissions; for something uncovered, its file type
    ref: str = ""  # the stored content or listing, a link's target, or a mark that differs after a change
    why: Why = ""

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder" or (self.kind == "uncovered" and S_ISDIR(self.mode))

    @property
    def is_irreplaceable(self) -> bool:
        """Whether we have no copy of it, and nothing would make it again."""
        if self.why == "repository":
            return self.is_folder
        return self.kind == "held" or self.why in ("large", "ignored", "unreadable")

    @property
    def alone(self) -> "State":
        """A folder without its listing."""
        return self._replace(ref="") if self.kind == "folder" else self


ABSENT = State("absent")


def uncovered(why: Why, status: os.stat_result) -> State:
    return State("uncovered", S_IFMT(status.st_mode), mark(status), why)


def mark(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def held(status: os.stat_result) -> State:
    return State("held", S_IMODE(status.st_mode), identity(status))


def identity(status: os.stat_result) -> str:
    """Name a version of a file without reading it. A new link changes ctime, so that is no part of it."""
    return f"{status.st_size}_{status.st_mtime_ns}_{status.st_ino}"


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


FORMAT_VERSION = 2
WAIT_SECONDS = 300
_FORMAT_1 = """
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
_TO_FORMAT_2 = """
DELETE FROM folders;
ALTER TABLE folders ADD COLUMN ignored_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE folders ADD COLUMN has_uncopied INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD COLUMN branch TEXT NOT NULL DEFAULT '';
CREATE TABLE crowded (path BLOB PRIMARY KEY, mark TEXT NOT NULL);
CREATE TABLE twins (held TEXT NOT NULL, other TEXT NOT NULL, PRIMARY KEY (held, other)) WITHOUT ROWID;
CREATE INDEX twins_by_other ON twins (other);
CREATE TABLE commands (
    id INTEGER PRIMARY KEY, record INTEGER NOT NULL, started INTEGER NOT NULL, ended INTEGER,
    removes INTEGER NOT NULL);
CREATE INDEX commands_by_end ON commands (ended)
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

    @cached_property
    def _packer(self) -> zstandard.ZstdCompressor:
        return zstandard.ZstdCompressor(level=1)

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

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Keep the index in memory while very many files go in, or each would write one of its pages."""
        usual = self.db.execute("PRAGMA cache_size").fetchone()[0]
        self.db.execute(f"PRAGMA cache_size = -{_FILLING_CACHE_KB}")
        try:
            yield
        finally:
            self.db.execute(f"PRAGMA cache_size = {usual}")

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
            self.db.execute("INSERT INTO objects VALUES (?, ?)", (ref, self._packer.compress(data)))
        return ref

    def get(self, ref: str) -> bytes:
        row = self.db.execute("SELECT data FROM objects WHERE id = ?", (ref,)).fetchone()
        try:
            if row and content_id(data := _unpacked(row[0])) == ref:
                return data
        except (zlib.error, zstandard.ZstdError):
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

    def note_twins(self, held_ref: str, other: str) -> None:
        """Remember that a version of a file has the same bytes as another, or as a stored content."""
        if held_ref != other:
            self.db.execute("INSERT OR IGNORE INTO twins VALUES (?, ?)", (held_ref, other))

    def twins(self, ref: str) -> list[str]:
        """List every name that these bytes are known by, starting with `ref`."""
        query = """
            WITH RECURSIVE known(ref) AS (
                VALUES (?)
                UNION SELECT other FROM twins JOIN known ON held = ref
                UNION SELECT held FROM twins JOIN known ON other = ref)
            SELECT ref FROM known"""
        return [twin for (twin,) in self.db.execute(query, (ref,))]

    def _connect(self) -> sqlite3.Connection:
        db = open_sqlite(self.file)
        self._inode = self.file.stat().st_ino
        pragmas = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL"
        set_up(db, self.file, FORMAT_VERSION, f"{_FORMAT_1};{_TO_FORMAT_2}", pragmas)
        if db.execute("PRAGMA user_version").fetchone()[0] == 1:
            db.executescript(f"BEGIN; {_TO_FORMAT_2}; PRAGMA user_version = 2; COMMIT")
        db.execute("PRAGMA journal_size_limit = 4000000")
        return db


def _unpacked(stored: bytes) -> bytes:
    """Format 1 used zlib, which takes four times as long over a small file."""
    is_zstandard = stored.startswith(zstandard.FRAME_HEADER)
    return zstandard.decompress(stored) if is_zstandard else zlib.decompress(stored)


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
            return held(status)
        data = _read(path, status.st_size)
    except OSError:
        return uncovered("unreadable", status)
    if len(data) > MAX_WHOLE_BYTES:
        return uncovered("large", status)
    return State("file", S_IMODE(status.st_mode), store.put(data))


def _read(path: str, expected: int) -> bytes:
    """Read to the end, or a little past `MAX_WHOLE_BYTES`. A file object would take half as long again."""
    handle, data = os.open(path, PLAIN_READ), b""
    try:
        while len(data) <= MAX_WHOLE_BYTES and (more := os.read(handle, max(expected, len(data)) + 1)):
            data += more
    finally:
        os.close(handle)
    return data


def read_ahead(paths: Iterable[str]) -> None:
    """Have the disk fetch these regular files together, which is three times as fast as one by one."""
    if sys.platform != "linux":
        return
    for path in paths:
        with suppress(OSError):
            handle = os.open(path, PLAIN_READ)
            try:
                os.posix_fadvise(handle, 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(handle)


class Viewer:
    """Captures single paths, and reads a file again only if it may have changed."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._seen: dict[str, tuple[list[int], State]] = {}

    def look(self, path: str, *, copy: bool = True) -> State:
        settled = time.time_ns() - SETTLED_NS
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return ABSENT if is_behind_link(path) else State("uncovered", why="unreadable")
        if is_behind_link(path):
            return ABSENT
        is_file = S_ISREG(status.st_mode)
        # The `.git` of a worktree or a submodule is only a pointer.
        if not REPOSITORY_NAMES.isdisjoint((os.path.dirname(path) if is_file else path).lower().split("/")):
            return uncovered("repository", status)
        if is_file and not copy:
            return held(status)
        then, state = self._seen.get(path, ([], ABSENT))
        if then != stamp(status) or not self._store.has(state.ref):
            state = capture(self._store, path, status)
            if state.kind == "file":
                self._store.note_twins(identity(status), state.ref)
            if status.st_ctime_ns < settled:
                self._seen[path] = stamp(status), state
        return state
