"""Threads. Their state is in the checkpoints; a row mirrors the latest, for search."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import sqlalchemy as sa

from benthic.db import queries
from benthic.db.queries import Row, first, now
from benthic.server import limits
from benthic.server.bodies import ThreadFilter, ThreadSearch
from benthic.server.storage import checkpoints, labels, titles
from benthic.server.storage.database import locking, page, searching, unwrapped
from benthic.server.storage.filters import Condition, Scope, containing
from benthic.server.storage.leases import EditLease
from benthic.server.storage.tables import UNFINISHED, crons, runs, threads
from benthic.web.errors import Conflict, NotFound

_BUSY = sa.exists().where(runs.c.thread_id == threads.c.thread_id, runs.c.status.in_(UNFINISHED))
_STATUS = sa.case((_BUSY, "busy"), else_=threads.c.resting_status).label("status")
_SHOWN = (
    "thread_id",
    "created_at",
    "updated_at",
    "state_updated_at",
    "metadata",
    "config",
    "error",
    "interrupts",
)
_PUBLIC = sa.select(*(threads.c[name] for name in _SHOWN), _STATUS)
_SAME = threads.c.thread_id == sa.bindparam("id")
_HEAD = sa.select(*(column for column in threads.c if column.name != "values")).where(_SAME)
_HEAD_LOCKED = locking(_HEAD)
_VALUES = sa.select(threads.c["values"]).where(_SAME)
_IS_HELD = threads.c.holder.is_not(None)
_INSERT = threads.insert()
_UPDATE = threads.update().where(_SAME)


def _visible(scope: Scope) -> Condition:
    return ~threads.c.hidden & scope.on(threads.c.metadata)


def find(db: sa.Connection, scope: Scope, thread_id: str, *, lock: bool = False) -> Row | None:
    """Get a thread's columns but for its values, even if it is hidden."""
    query = _HEAD_LOCKED if lock else _HEAD
    return first(db, query.where(scope.on(threads.c.metadata)) if scope.filter else query, {"id": thread_id})


def head(db: sa.Connection, scope: Scope, thread_id: str, *, lock: bool = False) -> Row:
    if (found := find(db, scope, thread_id, lock=lock)) and not found["hidden"]:
        return found
    raise NotFound("Thread", thread_id)


@unwrapped
def get(db: sa.Connection, scope: Scope, thread_id: str) -> Row:
    query = _PUBLIC.add_columns(threads.c["values"]).where(_SAME, _visible(scope))
    if found := first(db, query, {"id": thread_id}):
        return found
    raise NotFound("Thread", thread_id)


def values(db: sa.Connection, thread_id: str) -> object:
    return db.scalar(_VALUES, {"id": thread_id})


@unwrapped
def exists(db: sa.Connection, thread_id: str) -> bool:
    return first(db, _HEAD, {"id": thread_id}) is not None


def insert(db: sa.Connection, thread_id: str, columns: Row) -> Row:
    moment = now()
    row = {
        "thread_id": thread_id,
        "resting_status": "idle",
        "hidden": False,
        "ttl_minutes": None,
        "graph_id": None,
        "config": {},
        "interrupts": {},
        **dict.fromkeys(("created_at", "updated_at", "state_updated_at"), moment),
        **columns,
    }
    db.execute(_INSERT, row | {"expires_at": _expiry(row)})
    return row


def create(db: sa.Connection, scope: Scope, thread_id: str, columns: Row, *, keep: bool = False) -> bool:
    """Whether it is new."""
    if exists(db, thread_id):
        if keep and (found := find(db, scope, thread_id)) and not found["hidden"]:
            return False
        raise Conflict(f"Thread {thread_id} already exists.")
    scope.require(columns["metadata"])
    insert(db, thread_id, columns)
    return True


def copy(
    db: sa.Connection, readable: Scope, source_id: str, scope: Scope, copy_id: str, metadata: Row
) -> Row:
    source = head(db, readable, source_id, lock=True)
    kept = ("resting_status", "ttl_minutes", "graph_id", "assistant_id", "config", "error", "interrupts")
    columns = {name: source[name] for name in kept} | {"metadata": metadata, "values": values(db, source_id)}
    create(db, scope, copy_id, columns | {"keeps_latest": source["keeps_latest"]})
    checkpoints.copy(db, source_id, copy_id)
    return get(db, scope, copy_id)


def change(db: sa.Connection, thread: Row, changes: Row) -> None:
    changes = changes | {"updated_at": now()}
    if "values" in changes:
        changes["state_updated_at"] = changes["updated_at"]
    db.execute(_UPDATE, changes | {"id": thread["thread_id"], "expires_at": _expiry(thread | changes)})


def _expiry(thread: Row) -> datetime | None:
    if thread["hidden"]:
        return now() + timedelta(seconds=limits.STATELESS_RUN_KEPT_SECONDS)
    return now() + timedelta(minutes=thread["ttl_minutes"]) if thread["ttl_minutes"] else None


def update(db: sa.Connection, scope: Scope, thread_id: str, metadata: Row, ttl: Row) -> Row:
    thread = head(db, scope, thread_id, lock=True)
    metadata = thread["metadata"] | metadata
    scope.require(metadata)
    change(db, thread, {"metadata": metadata} | ttl)
    return get(db, scope, thread_id)


def hold(db: sa.Connection, scope: Scope, lease: EditLease) -> Row | None:
    """Keeps runs off the thread until `release`. None if somebody else holds it."""
    thread = head(db, scope, lease.thread_id, lock=True)
    if queries.count(db, threads, threads.c.thread_id == lease.thread_id, _BUSY):
        raise Conflict(f"Thread {lease.thread_id} has a run in progress. Wait for it, or cancel it.")
    if thread["holder"] not in (None, lease.holder):
        return None
    db.execute(_UPDATE, {"id": lease.thread_id, "holder": lease.holder})
    return thread


def release(db: sa.Connection, lease: EditLease, changes: Row) -> None:
    thread = first(db, _HEAD_LOCKED, {"id": lease.thread_id})
    if thread and thread["holder"] == lease.holder:
        change(db, thread, changes | {"holder": None})


def release_all(db: sa.Connection, replica: str) -> None:
    db.execute(threads.update().where(_IS_HELD, threads.c.holder.startswith(replica)).values(holder=None))


def _matching(db: sa.Connection, scope: Scope, body: ThreadFilter) -> list[Condition]:
    indexed = partial(labels.containing, db) if db.dialect.name == "sqlite" else containing
    conditions = [
        ~threads.c.hidden,
        scope.on(threads.c.metadata, indexed),
        indexed(threads.c.metadata, body.metadata),
        containing(threads.c["values"], body.values),
    ]
    if body.ids is not None:
        conditions.append(threads.c.thread_id.in_(body.ids))
    if body.status:
        conditions.append(_STATUS.in_([body.status]))
    return conditions


@searching
def search(db: sa.Connection, scope: Scope, body: ThreadSearch) -> list[Row]:
    query, ascending = _PUBLIC.where(*_matching(db, scope, body)), body.sort_order == "asc"
    order = _STATUS if body.sort_by == "status" else threads.c[body.sort_by], threads.c.thread_id
    if body.query:
        ordered = query.order_by(*(column if ascending else column.desc() for column in order))
        matches = titles.with_words(db, _ids(db, ordered), body.query)
        chosen = list(islice(matches, body.offset, body.offset + body.limit + 1))
        query, body = query.where(threads.c.thread_id.in_(chosen)), body.model_copy(update={"offset": 0})
    if not body.select or "values" in body.select or body.extract:
        query = query.add_columns(threads.c["values"])
    found = page(db, query, body, *order, ascending=ascending)
    return [row | {"title": titles.title_of(db, row)} for row in found] if "title" in body.select else found


@searching
def count(db: sa.Connection, scope: Scope, body: ThreadFilter) -> int:
    conditions = _matching(db, scope, body)
    if body.query:
        return sum(1 for _ in titles.with_words(db, _ids(db, _PUBLIC.where(*conditions)), body.query))
    return queries.count(db, threads, *conditions)


def _ids(db: sa.Connection, query: sa.Select[Any]) -> Sequence[str]:
    return db.scalars(query.with_only_columns(threads.c.thread_id)).all()


def of_assistant(db: sa.Connection, assistant_id: str) -> list[str]:
    return list(db.scalars(sa.select(threads.c.thread_id).where(threads.c.assistant_id == assistant_id)))


def hide(db: sa.Connection, scope: Scope, thread_id: str) -> None:
    """The first half of deleting. If a crash prevents the second, the thread expires."""
    head(db, scope, thread_id, lock=True)
    db.execute(_UPDATE, {"id": thread_id, "hidden": True, "expires_at": now()})


def is_in_use(db: sa.Connection, thread_id: str) -> bool:
    return bool(queries.count(db, threads, threads.c.thread_id == thread_id, _BUSY | _IS_HELD))


def hide_expired(db: sa.Connection, most: int) -> list[str]:
    is_doomed = threads.c.hidden | threads.c.keeps_latest.is_not(True)
    is_due = threads.c.expires_at <= now(), is_doomed, ~_BUSY, ~_IS_HELD
    due = list(
        db.scalars(locking(sa.select(threads.c.thread_id).where(*is_due).limit(most), skip_locked=True))
    )
    if not due:
        return []
    # Asked again under the lock, for a run that was accepted meanwhile.
    hiding = threads.update().where(threads.c.thread_id.in_(due), *is_due).values(hidden=True)
    return list(db.scalars(hiding.returning(threads.c.thread_id)))


def delete(db: sa.Connection, thread_ids: Sequence[str]) -> None:
    """Delete hidden threads only: another replica may have been first, and an id be in use again."""
    hidden = threads.delete().where(threads.c.thread_id.in_(thread_ids), threads.c.hidden)
    gone = list(db.scalars(hidden.returning(threads.c.thread_id)))
    checkpoints.delete(db, gone)
    db.execute(crons.delete().where(crons.c.thread_id.in_(gone), ~crons.c.declared))
