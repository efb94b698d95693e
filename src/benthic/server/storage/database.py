"""Transactions on the server's tables, whichever database holds them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json

from benthic.db.engines import migrate
from benthic.db.queries import Row, rows
from benthic.server.bodies import Page
from benthic.web.routing import encode

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")
Work = Callable[Concatenate[sa.Connection, P], T]

MIGRATIONS = "benthic.server.storage:migrations"
JSON_OPTIONS: Row = {
    "json_serializer": lambda value: encode(value).decode(),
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


def upgrade(db: sa.Connection) -> None:
    migrate(db, MIGRATIONS, version_table="server_format")


def locking(query: sa.Select[Any], **options: Any) -> sa.Select[Any]:
    """Keeps other writers off the rows until the commit. On SQLite every transaction does that anyway."""
    return query.with_for_update(key_share=True, **options)


def page(
    db: sa.Connection, query: sa.Select[Any], body: Page, *order: Any, ascending: bool = False
) -> list[Row]:
    """One row more than asked for, if there is one, to tell that another page follows."""
    ordered = query.order_by(*(column.asc() if ascending else column.desc() for column in order))
    return rows(db, ordered.limit(body.limit + 1).offset(body.offset))
