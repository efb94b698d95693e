"""What the server needs of a database besides its tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore

from benthic.server.storage.database import Database

# News is a kind, followed for the first two by a thread's id.
EVENTS, THREAD, QUEUE, CANCELS, ANYTHING = "E", "T", "Q", "C", "*"


class Liveness(NamedTuple):
    alive: set[str]
    dead: set[str]


class Replicas(ABC):
    """The processes that share the database. Each start of one has an id of its own."""

    me: str

    @abstractmethod
    async def liveness(self) -> Liveness | None:
        """None while this process has been out of touch too lately to judge the others."""

    @abstractmethod
    async def forget(self, replica: str) -> None:
        """For a dead one, whose work has been taken over."""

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
