"""Transactions on the server's tables, whichever database holds them."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json

from benthic.base.errors import BenthicError
from benthic.db.postgres import migrate
from benthic.server import wire
from benthic.server.bodies import Page

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")
Row = dict[str, Any]
Work = Callable[Concatenate[sa.Connection, P], T]

MIGRATIONS = "benthic.server.storage:migrations"
JSON_OPTIONS: Row = {
    "json_serializer": lambda value: wire.encode(value).decode(),
    "json_deserializer": from_json,
}


class Database(ABC):
    """`work` runs again if it loses a race or its connection, so it must change nothing but the database."""

    @abstractmethod
    async def run(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """One transaction."""

    @abstractmethod
    def run_blocking(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """The same, from any thread."""

    def blames_outage(self, error: BaseException, since: float) -> bool:
        """Whether the error came of this database being away after the monotonic time `since`."""
        return False


UNWRAPPED: set[object] = set()


def unwrapped(work: W) -> W:
    """For work with at most one write and no lock to keep. PostgreSQL then skips BEGIN and COMMIT."""
    UNWRAPPED.add(work)
    return work


def connect(file: Path, **options: Any) -> sqlite3.Connection:
    """To a SQLite file."""
    # Closing a file that is open already would drop SQLite's locks on it.
    if not file.exists():
        file.touch(mode=0o600)
    connection: sqlite3.Connection = sqlite3.connect(file, timeout=30, check_same_thread=False, **options)
    try:
        # With a write-ahead log this survives any crash of ours; a power cut may drop the last commits.
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
    except sqlite3.DatabaseError as error:
        raise BenthicError(f"Can't open {file}: {error}. Restore it, or pass another --data.") from error
    return connection


def upgrade(db: sa.Connection) -> None:
    migrate(db, MIGRATIONS, version_table="server_format")


def locking(query: sa.Select[Any], **options: Any) -> sa.Select[Any]:
    """Keeps other writers off the rows until the commit. On SQLite every transaction does that anyway."""
    return query.with_for_update(key_share=True, **options)


def rows(db: sa.Connection, query: sa.Executable, parameters: Row | None = None) -> list[Row]:
    return [dict(row) for row in db.execute(query, parameters).mappings()]


def first(db: sa.Connection, query: sa.Executable, parameters: Row | None = None) -> Row | None:
    return next(iter(rows(db, query, parameters)), None)


def count(db: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()


def page(
    db: sa.Connection, query: sa.Select[Any], asked: Page, *order: Any, ascending: bool = False
) -> list[Row]:
    """One row more than asked for, if there is one, to tell that another page follows."""
    ordered = query.order_by(*(column.asc() if ascending else column.desc() for column in order))
    return rows(db, ordered.limit(asked.limit + 1).offset(asked.offset))
