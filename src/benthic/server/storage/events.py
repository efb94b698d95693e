"""What runs streamed, kept for a while so that clients can catch up."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from benthic.db.queries import now
from benthic.server.storage.database import unwrapped
from benthic.server.storage.leases import RunLease
from benthic.server.storage.tables import events, runs

PAGE = 200
# Names that are the server's own, and never sent as they are.
DONE = "_done"
RESULT = "_result"


class Event(NamedTuple):
    thread_id: str
    sequence: int  # rises within a thread, with gaps
    run_id: str
    name: str
    data: bytes


# A batch whose commit was not heard of is sent again.
_INSERT = sa.text(
    "INSERT INTO events (thread_id, sequence, run_id, name, data)"
    " VALUES (:thread_id, :sequence, :run_id, :name, :data) ON CONFLICT DO NOTHING"
)
_LAST = sa.select(sa.func.max(events.c.sequence)).where(events.c.thread_id == sa.bindparam("id"))
_LATER = (
    events.select().where(events.c.sequence > sa.bindparam("after")).order_by(events.c.sequence).limit(PAGE)
)
_OF_THREAD = _LATER.where(events.c.thread_id == sa.bindparam("id"))
_OF_RUN = _LATER.where(events.c.run_id == sa.bindparam("id"))
_RESULT = sa.select(events.c.data).where(events.c.run_id == sa.bindparam("id"), events.c.name == RESULT)


def append(db: sa.Connection, lease: RunLease, batch: Sequence[Event]) -> None:
    lease.check(db)
    if batch:
        db.execute(_INSERT, [event._asdict() for event in batch])


def last_sequence(db: sa.Connection, thread_id: str) -> int:
    return db.scalar(_LAST, {"id": thread_id}) or 0


@unwrapped
def after(db: sa.Connection, thread_id: str, run_id: str | None, sequence: int) -> list[Event]:
    found = db.execute(_OF_RUN if run_id else _OF_THREAD, {"id": run_id or thread_id, "after": sequence})
    return [Event(*row) for row in found]


def result(db: sa.Connection, run_id: str) -> bytes | None:
    data: bytes | None = db.scalar(_RESULT, {"id": run_id})
    return data


def drop_expired(db: sa.Connection, most: int) -> int:
    expired = list(db.scalars(sa.select(runs.c.run_id).where(runs.c.events_expire_at <= now()).limit(most)))
    if not expired:
        return 0
    db.execute(events.delete().where(events.c.run_id.in_(expired)))
    db.execute(runs.update().where(runs.c.run_id.in_(expired)).values(events_expire_at=None))
    return len(expired)
