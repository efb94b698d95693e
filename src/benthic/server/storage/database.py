"""What the server needs of a database, whichever it is: transactions, a store, and word of other replicas."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import sqlalchemy as sa
from langgraph.store.base import BaseStore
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
# News is a kind, followed for the first two by a thread's id.
EVENTS, THREAD, QUEUE, CANCELS, ANYTHING = "E", "T", "Q", "C", "*"


class Database(ABC):
    """Runs transactions. One runs again if it loses a race, so it must change only the database."""

    is_remote = False  # so that each transaction costs a round trip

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
    """Mark work with at most one write and no lock to keep, so that it needs no BEGIN and COMMIT."""
    UNWRAPPED.add(work)
    return work


SEARCHES: set[object] = set()
SEARCHES_AT_ONCE = 2


def searching(work: W) -> W:
    """Mark a read that may go through many rows. It gets a connection that no other work waits for."""
    SEARCHES.add(work)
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


class Liveness(NamedTuple):
    alive: set[str]
    dead: set[str]


class Replicas(ABC):
    """The processes that share the database. Each start of one has an id of its own."""

    me: str

    @abstractmethod
    async def liveness(self) -> Liveness | None:
        """Tell who is alive. None while this process has been out of touch too lately to judge."""

    @abstractmethod
    async def forget(self, replica: str) -> None:
        """Forget a dead replica, whose work has been taken over."""

    @abstractmethod
    def tell(self, notification: str) -> None:
        """A hint to the others to look at the database now. One that is lost costs only time."""

    @abstractmethod
    async def listen(self, hear: Callable[[str], None]) -> None:
        """Carries notifications both ways until it is cancelled."""


@dataclass(frozen=True)
class Backend:
    database: Database
    store: BaseStore
    replicas: Replicas
    engine_config: dict[str, Any]  # where DBOS keeps its own tables
    expire_items: Callable[[], object]
