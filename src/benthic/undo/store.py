"""One project's database: contents by their hash, the stat cache and the journal.

A lock on the folder lets in one user at a time and ends with the process that took it. Each use is one
transaction, so a kill at any point leaves a store that is whole.
"""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.storage import (
    locked,
    open_sqlite,
    set_up,
    storage_error,
)
from benthic.undo.states import State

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
