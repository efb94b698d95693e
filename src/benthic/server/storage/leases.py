"""The right to write to a thread. It is checked in the transaction of each write."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import sqlalchemy as sa

from benthic.server.storage.database import locking
from benthic.server.storage.tables import runs, threads
from benthic.web.errors import Conflict

# The row stays locked until the commit, so a takeover comes wholly before the write or wholly after.
_RUN_IS_OURS = locking(
    sa.select(runs.c.attempt).where(
        runs.c.run_id == sa.bindparam("id"),
        runs.c.attempt == sa.bindparam("number"),
        runs.c.owner.is_not(None),
    )
)
_HOLD_IS_OURS = locking(
    sa.select(threads.c.holder).where(
        threads.c.thread_id == sa.bindparam("id"), threads.c.holder == sa.bindparam("token")
    )
)


class LeaseLost(Conflict):
    def __init__(self) -> None:
        super().__init__("This work has ended, or another replica took it over, so it may save nothing more.")


@dataclass(frozen=True)
class RunLease:
    thread_id: str
    run_id: str
    attempt: int

    def check(self, db: sa.Connection) -> None:
        if db.scalar(_RUN_IS_OURS, {"id": self.run_id, "number": self.attempt}) is None:
            raise LeaseLost


@dataclass(frozen=True)
class EditLease:
    thread_id: str
    holder: str  # the replica's id, a slash, and something random
    run_id = None

    def check(self, db: sa.Connection) -> None:
        if db.scalar(_HOLD_IS_OURS, {"id": self.thread_id, "token": self.holder}) is None:
            raise LeaseLost


Lease = RunLease | EditLease
current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


@contextmanager
def under(lease: Lease) -> Iterator[None]:
    """The checkpoints of a graph that runs within, in any task or thread, are saved under this lease."""
    token = current_lease.set(lease)
    try:
        yield
    finally:
        current_lease.reset(token)
