"""The right to write to a thread. It is checked in the transaction of each write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import sqlalchemy as sa

from benthic.db.queries import Row
from benthic.server.storage.database import locking
from benthic.server.storage.tables import runs, threads
from benthic.web.errors import Conflict

ROWS_PER_STATEMENT = 16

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

    def insert(self, db: sa.Connection, table: sa.Table, batch: Sequence[Row], tail: str = "") -> bool:
        """Add a few rows if the lease holds, in one statement that needs no transaction. False if none was.

        `tail` is SQL that follows the condition. It knows the first row's values as `:COLUMN_0`.
        """
        statement = _guarded_insert(db.dialect.name, table, tuple(batch[0]), len(batch), tail)
        values = {f"{name}_{index}": value for index, row in enumerate(batch) for name, value in row.items()}
        return db.execute(statement, values | {"id": self.run_id, "number": self.attempt}).rowcount > 0


@cache
def _guarded_insert(
    dialect: str, table: sa.Table, names: Sequence[str], count: int, tail: str
) -> sa.TextClause:
    """As text, since SQLAlchemy would compile a list of VALUES anew each time."""
    slots = [
        [sa.bindparam(f"{name}_{row}", type_=table.c[name].type) for name in names] for row in range(count)
    ]
    values = ", ".join(f"({', '.join(f':{slot.key}' for slot in row)})" for row in slots)
    lock = "FOR NO KEY UPDATE" if dialect == "postgresql" else ""
    return sa.text(
        f"INSERT INTO {table.name} ({', '.join(names)}) SELECT * FROM (VALUES {values}) AS given WHERE EXISTS"
        f" (SELECT 1 FROM runs WHERE run_id = :id AND attempt = :number AND owner IS NOT NULL {lock}) {tail}"
    ).bindparams(*(slot for row in slots for slot in row))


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
