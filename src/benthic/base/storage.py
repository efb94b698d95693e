"""What every store of ours is made with: lock files, private files, and SQLite files with a format number."""

import fcntl
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from benthic.base.errors import BenthicError


class Busy(BenthicError):
    """Another process holds the lock."""


class NewerFormat(BenthicError):
    def __init__(self, what: object) -> None:
        super().__init__(f"{what} was written by a newer Benthic. Upgrade to use it.")


def try_lock(file: IO[Any] | int, *, shared: bool = False) -> bool:
    """Take the file's lock if it is free. It ends when the file is closed, or with this process."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(
    path: Path,
    busy: str | None = None,
    *,
    wait: float = 0,
    shared: bool = False,
    check: Callable[[], None] = lambda: None,
) -> Iterator[IO[str]]:
    """Hold a lock file. Given `busy`, raise that after `wait` seconds; `check` may raise sooner."""
    with path.open("a") as lock:
        if busy is None:
            fcntl.flock(lock, fcntl.LOCK_EX)
        give_up = time.monotonic() + wait
        while busy and not try_lock(lock, shared=shared):
            check()
            if time.monotonic() >= give_up:
                raise Busy(busy)
            time.sleep(0.01)
        yield lock


def write_private(file: Path, text: str) -> None:
    """Replace a file, whole or not at all, with one that only this user can read."""
    handle, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with open(handle, "wb") as stream:
            stream.write(text.encode(errors="backslashreplace"))
            stream.flush()
            os.fsync(handle)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)  # it may hold keys


def open_sqlite(file: Path, **options: Any) -> sqlite3.Connection:
    """Connect to a SQLite file, which is made private if it is new."""
    if not file.exists():  # closing a file that is open already would drop SQLite's locks on it
        file.touch(mode=0o600)
    connection: sqlite3.Connection = sqlite3.connect(file, timeout=30, check_same_thread=False, **options)
    return connection


def set_up(db: sqlite3.Connection, file: Path, version: int, tables: str = "", pragmas: str = "") -> None:
    """Give a new database its `pragmas`, `tables` and format number. Close and refuse a newer one."""

    def is_new() -> bool:
        found: int = db.execute("PRAGMA user_version").fetchone()[0]
        if found > version:
            raise NewerFormat(file)
        return not found

    try:
        if is_new():
            db.executescript(f"{pragmas}; BEGIN IMMEDIATE")
            if is_new():  # another process may have got here first
                for statement in (*tables.split(";"), f"PRAGMA user_version = {version}"):
                    db.execute(statement)
            db.commit()
    except BaseException:
        db.close()
        raise


def storage_error(
    what: object, error: sqlite3.Error, if_damaged: str = "Restore it from a backup, or move it away"
) -> BenthicError:
    # An error that Python raises itself has no code. A code's high bits only add detail.
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    fix = if_damaged if damaged else "Check the disk's space and permissions"
    return BenthicError(f"Can't use {what}: {error}. {fix}.")
