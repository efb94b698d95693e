"""Which replica executes which run. A thread's oldest unfinished run is the only one that may start.

A run has an `owner` only while it is running, and for a moment after a takeover it has none.
"""

from datetime import datetime, timedelta
from typing import cast

import sqlalchemy as sa

from benthic.db.queries import Row, first, now, rows
from benthic.server.storage import events
from benthic.server.storage.database import locking, unwrapped
from benthic.server.storage.runs import Run
from benthic.server.storage.tables import UNFINISHED, runs, threads

UNWANTED_SECONDS = 10

_NEXT_START = sa.select(sa.func.min(runs.c.start_at)).where(
    runs.c.status == "pending", runs.c.start_at > sa.bindparam("now")
)
_queued, _earlier = runs.alias(), runs.alias()
_READY = locking(
    sa.select(_queued.c.position)
    .where(
        _queued.c.status == "pending",
        _queued.c.start_at <= sa.bindparam("now"),
        ~sa.exists().where(threads.c.thread_id == _queued.c.thread_id, threads.c.holder.is_not(None)),
        *(
            ~sa.exists().where(
                _earlier.c.thread_id == _queued.c.thread_id,
                _earlier.c.status == status,
                _earlier.c.position < _queued.c.position,
            )
            for status in UNFINISHED
        ),
    )
    .order_by(_queued.c.position)
    .limit(sa.bindparam("most")),
    skip_locked=True,
)
_CLAIM = (
    runs.update()
    .where(runs.c.position.in_(_READY))
    .values(status="running", owner=sa.bindparam("me"), claims=runs.c.claims + 1)
    .values(updated_at=sa.bindparam("now"))
    .returning(runs.c.run_id, runs.c.claims)
)
_IS_RUNNING = runs.c.status == "running"
_IS_OPEN_TO_ME = (
    runs.c.run_id == sa.bindparam("id"),
    _IS_RUNNING,
    runs.c.claims == sa.bindparam("claim"),
    runs.c.owner.is_(None) | (runs.c.owner == sa.bindparam("me")),
)
_ENTER = (
    runs.update()
    .where(*_IS_OPEN_TO_ME)
    .values(attempt=runs.c.attempt + 1, owner=sa.bindparam("me"))
    .returning(runs)
)
_OWNED = sa.select(runs.c.run_id, runs.c.claims, runs.c.attempt, runs.c.cancel_action).where(
    _IS_RUNNING, runs.c.owner == sa.bindparam("me")
)
_BACK_TO_QUEUE = runs.update().values(status="pending", owner=None)


@unwrapped
def claim(db: sa.Connection, replica: str, most: int) -> tuple[list[Row], datetime | None]:
    """Takes runs off the queue. Also tells when the next delayed one is due."""
    moment = now()
    taken = rows(db, _CLAIM, {"now": moment, "most": most, "me": replica})
    return taken, db.scalar(_NEXT_START, {"now": moment})


@unwrapped
def enter(db: sa.Connection, run_id: str, claim: int, replica: str) -> tuple[Run, int] | None:
    """Begin an attempt, which ends any earlier lease. Gives the run and the number of its last event.

    None if the claim has passed on.
    """
    run = first(db, _ENTER, {"id": run_id, "claim": claim, "me": replica})
    return (cast(Run, run), events.last_sequence(db, run["thread_id"])) if run else None


def requeue(db: sa.Connection, run_id: str, claim: int, replica: str | None) -> None:
    """Put a run back in the queue, unless another replica has it."""
    db.execute(_BACK_TO_QUEUE.where(*_IS_OPEN_TO_ME), {"id": run_id, "claim": claim, "me": replica})


@unwrapped
def owned(db: sa.Connection, replica: str) -> list[Row]:
    return rows(db, _OWNED, {"me": replica})


@unwrapped
def owners(db: sa.Connection) -> set[str]:
    """The replicas that have a run, or hold a thread."""
    running = sa.select(runs.c.owner).where(_IS_RUNNING, runs.c.owner.is_not(None))
    holding = sa.select(threads.c.holder).where(threads.c.holder.is_not(None))
    return {name.partition("/")[0] for name in db.scalars(running.union(holding))}


def disown(db: sa.Connection, replica: str) -> list[Row]:
    theirs = runs.update().where(_IS_RUNNING, runs.c.owner == replica)
    return rows(db, theirs.values(owner=None, updated_at=now()).returning(runs.c.run_id, runs.c.claims))


@unwrapped
def requeue_unwanted(db: sa.Connection) -> int:
    """Orphans that nobody entered, as when the replica that was taking them over died too."""
    stale = runs.c.updated_at < now() - timedelta(seconds=UNWANTED_SECONDS)
    return db.execute(_BACK_TO_QUEUE.where(_IS_RUNNING, runs.c.owner.is_(None), stale)).rowcount
