"""What runs streamed, kept for a while so that clients can catch up."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sqlalchemy as sa

from benthic.db.queries import Row, now
from benthic.server.storage import patches
from benthic.server.storage.database import unwrapped
from benthic.server.storage.leases import ROWS_PER_STATEMENT, RunLease
from benthic.server.storage.patches import StoredPatch
from benthic.server.storage.tables import events, runs

PAGE = 200
PAGE_BYTES = 64 * 1024
# Names that are the server's own, and never sent as they are.
DONE = "_done"
RESULT = "_result"


class Event(NamedTuple):
    thread_id: str
    sequence: int  # rises within a thread, with gaps
    run_id: str
    name: str
    data: bytes
    patch: StoredPatch[int] | None = None  # what is stored in place of `data`


# A batch whose commit was not heard of is sent again.
_ONCE = "ON CONFLICT DO NOTHING"
_COLUMNS = [column.name for column in events.c]
_INSERT = sa.text(f"INSERT INTO events ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)}) {_ONCE}")
_IN_THREAD = events.c.thread_id == sa.bindparam("id")
_LAST = sa.select(sa.func.max(events.c.sequence)).where(_IN_THREAD)
_LATER = events.select().where(events.c.sequence > sa.bindparam("after")).order_by(events.c.sequence)
_SIZE = sa.func.coalesce(events.c.size, sa.func.length(events.c.data))
# The sizes of a page and its rows, for a thread and for a run.
_OF_THREAD, _OF_RUN = (
    (
        query.with_only_columns(events.c.sequence, _SIZE).limit(PAGE),
        query.where(events.c.sequence <= sa.bindparam("last")),
    )
    for query in (_LATER.where(_IN_THREAD), _LATER.where(events.c.run_id == sa.bindparam("id")))
)
_RESULT = sa.select(events.c.sequence).where(events.c.run_id == sa.bindparam("id"), events.c.name == RESULT)


def _lineage() -> sa.Select[int, int | None, bytes]:
    names = ("sequence", "base", "size", "data")
    start = sa.select(*(events.c[name] for name in names))
    line = start.where(_IN_THREAD, events.c.sequence == sa.bindparam("sequence")).cte(recursive=True)
    line = line.union_all(start.where(_IN_THREAD, events.c.sequence == line.c.base))
    return sa.select(line.c.sequence, line.c.size, line.c.data).order_by(line.c.sequence)


_LINEAGE = _lineage()


def _stored(event: Event) -> Row:
    row = {name: getattr(event, name) for name in ("thread_id", "sequence", "run_id", "name")}
    if event.patch:
        return row | {"data": event.patch.data, "size": len(event.data), "base": event.patch.base}
    return row | {"data": event.data, "size": None, "base": None}


def _loaded(row: Any) -> Event:
    event = Event(row.thread_id, row.sequence, row.run_id, row.name, row.data)
    return event if row.size is None else event._replace(data=b"", patch=StoredPatch(row.base, row.data))


def append(db: sa.Connection, lease: RunLease, batch: Sequence[Event]) -> None:
    stored = [_stored(event) for event in batch]
    if 0 < len(stored) <= ROWS_PER_STATEMENT and lease.insert(db, events, stored, _ONCE):
        return
    lease.check(db)
    if stored:
        db.execute(_INSERT, stored)


def last_sequence(db: sa.Connection, thread_id: str) -> int:
    return db.scalar(_LAST, {"id": thread_id}) or 0


def page_length(sizes: Iterable[int]) -> int:
    """How many events of these sizes a reader gets at once. A large one comes alone."""
    count = total = 0
    for size in sizes:
        total += size
        if count and (total > PAGE_BYTES or count == PAGE):
            break
        count += 1
    return count


@unwrapped
def after(db: sa.Connection, thread_id: str, run_id: str | None, sequence: int) -> list[Event]:
    """Read a page of events. One that is stored as a patch has no `data` yet."""
    sizes, page = _OF_RUN if run_id else _OF_THREAD
    place = {"id": run_id or thread_id, "after": sequence}
    if not (ahead := db.execute(sizes, place).all()):
        return []
    last = ahead[page_length(size for _, size in ahead) - 1].sequence
    return [_loaded(row) for row in db.execute(page, place | {"last": last})]


@unwrapped
def rebuild(db: sa.Connection, thread_id: str, sequence: int) -> bytes | None:
    """Get an event's data, through the patches that lead to it. None if it is gone."""
    line = db.execute(_LINEAGE, {"id": thread_id, "sequence": sequence}).all()
    if not line:
        return None
    if line[0].size is None:  # it was stored whole
        return bytes(line[0].data)
    return reduce(patches.apply, (row.data for row in line), b"")


def result(db: sa.Connection, thread_id: str, run_id: str) -> bytes | None:
    sequence = db.scalar(_RESULT, {"id": run_id})
    return rebuild(db, thread_id, sequence) if sequence else None


def drop_expired(db: sa.Connection, most: int) -> int:
    expired = list(db.scalars(sa.select(runs.c.run_id).where(runs.c.events_expire_at <= now()).limit(most)))
    if not expired:
        return 0
    db.execute(events.delete().where(events.c.run_id.in_(expired)))
    db.execute(runs.update().where(runs.c.run_id.in_(expired)).values(events_expire_at=None))
    return len(expired)
