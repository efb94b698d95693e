"""Checkpoints and their writes as rows. Each names the run that added it, and a run changes no other's.

So a rollback only has to delete. A large checkpoint is a patch to an earlier one of its run: whatever
removes or changes a checkpoint but keeps later ones must `detach` those first.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import sqlalchemy as sa
from langgraph.checkpoint.base import writes_sort_key

from benthic.db.queries import Row, first, rows
from benthic.langgraph_compat import MARKS_CHANNEL, NULL_TASK_ID, RESUME_CHANNEL
from benthic.server.storage import patches
from benthic.server.storage.database import unwrapped
from benthic.server.storage.filters import containing
from benthic.server.storage.leases import Lease, LeaseLost, RunLease
from benthic.server.storage.tables import checkpoint_writes as writes
from benthic.server.storage.tables import checkpoints

ANCESTORS_PER_QUERY = 100


def _place(table: Any) -> list[Any]:
    return [table.c.thread_id == sa.bindparam("thread"), table.c.checkpoint_ns == sa.bindparam("namespace")]


def _lineage() -> sa.Select[Any]:
    names = ("checkpoint_id", "parent_id", "channels")
    start = sa.select(*(checkpoints.c[name] for name in names), sa.literal_column("0").label("depth"))
    line = start.where(*_AT).cte(recursive=True)
    parent = checkpoints.alias()
    line = line.union_all(
        sa.select(*(parent.c[name] for name in names), line.c.depth + 1).where(
            *_place(parent), parent.c.checkpoint_id == line.c.parent_id, line.c.depth < ANCESTORS_PER_QUERY
        )
    )
    return sa.select(line).where(line.c.depth > 0).order_by(line.c.depth)


def _bases() -> sa.Select[Any]:
    start = sa.select(checkpoints.c.checkpoint_id, checkpoints.c.base_id, checkpoints.c.data)
    line = start.where(*_AT).cte(recursive=True)
    line = line.union_all(start.where(*_place(checkpoints), checkpoints.c.checkpoint_id == line.c.base_id))
    return sa.select(line.c.data).order_by(line.c.checkpoint_id)


_AT = [*_place(checkpoints), checkpoints.c.checkpoint_id == sa.bindparam("id")]
_ONE = checkpoints.select().where(*_AT)
_EXISTS = sa.select(checkpoints.c.checkpoint_id).where(*_AT)
_NEWEST = (
    checkpoints.select().where(*_place(checkpoints)).order_by(checkpoints.c.checkpoint_id.desc()).limit(1)
)
_ANCESTORS = _lineage()
_BASES = _bases()
_PATCHES_TO = sa.select(checkpoints.c.checkpoint_id).where(
    *_place(checkpoints),
    checkpoints.c.checkpoint_id > sa.bindparam("id"),
    checkpoints.c.base_id == sa.bindparam("id"),
)
_IF_NEW = "ON CONFLICT DO NOTHING"
_IF_BASE_IS_THERE = (
    f"AND EXISTS (SELECT 1 FROM {checkpoints.name} WHERE thread_id = :thread_id_0"
    f" AND checkpoint_ns = :checkpoint_ns_0 AND checkpoint_id = :base_id_0) {_IF_NEW}"
)
_WRITES = writes.select().where(*_place(writes)).order_by(writes.c.position)
_WRITES_OF_ONE = _WRITES.where(writes.c.checkpoint_id == sa.bindparam("id"))
_WRITES_TO_CHANNELS = _WRITES.where(
    writes.c.checkpoint_id.in_(sa.bindparam("ids", expanding=True)),
    writes.c.channel.in_(sa.bindparam("channels", expanding=True)),
)
_HAS_LOOSE_MESSAGES = sa.select(
    sa.exists().where(
        *_place(writes),
        writes.c.checkpoint_id == _NEWEST.with_only_columns(checkpoints.c.checkpoint_id).scalar_subquery(),
        writes.c.channel == "messages",
    )
)
_ADD_WRITES = writes.insert()
_COLUMNS = [column.name for column in checkpoints.c]
# The same SQL on both databases, which SQLAlchemy builds only for one or the other.
_SAVE = sa.text(
    f"INSERT INTO {checkpoints.name} ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})"
    " ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in ("channels", "metadata", "type", "data", "base_id"))
).bindparams(*(sa.bindparam(column.name, type_=column.type) for column in checkpoints.c))


def _in_force(found: Iterable[Row]) -> list[Row]:
    """Of one checkpoint's writes to the same slot the first counts, but for errors, questions and answers."""
    slots: dict[tuple[str, int], Row] = {}
    for write in found:
        if (slot := (write["task_id"], write["idx"])) not in slots or write["idx"] < 0:
            slots[slot] = write
    standing = (write for write in slots.values() if write["type"] is not None)
    return sorted(standing, key=lambda w: writes_sort_key(w["task_path"], w["task_id"], w["idx"]))


def _address(row: Row) -> Row:
    return {"thread": row["thread_id"], "namespace": row["checkpoint_ns"], "id": row["checkpoint_id"]}


def _whole(db: sa.Connection, row: Row | None) -> Row | None:
    """The checkpoint with its patches applied. None if it has just been deleted."""
    if not row or not row["base_id"]:
        return row
    line = db.scalars(_BASES, _address(row)).all()
    return row | {"data": reduce(patches.apply, line), "base_id": None} if line else None


def _with_writes(db: sa.Connection, row: Row) -> Row:
    return row | {"writes": _in_force(rows(db, _WRITES_OF_ONE, _address(row)))}


@unwrapped
def get(db: sa.Connection, thread_id: str, namespace: str, checkpoint_id: str | None) -> Row | None:
    address = {"thread": thread_id, "namespace": namespace, "id": checkpoint_id}
    row = first(db, _ONE if checkpoint_id else _NEWEST, address)
    if row and not (row := _whole(db, row)):
        return get(db, thread_id, namespace, checkpoint_id)
    return row and _with_writes(db, row)


def exists(db: sa.Connection, thread_id: str, namespace: str, checkpoint_id: str) -> bool:
    return bool(db.scalar(_EXISTS, {"thread": thread_id, "namespace": namespace, "id": checkpoint_id}))


@unwrapped
def search(
    db: sa.Connection, address: Row, metadata: Mapping[str, Any], before: str | None, most: int | None
) -> list[Row]:
    query = checkpoints.select().filter_by(**address).where(containing(checkpoints.c.metadata, metadata))
    if before:
        query = query.where(checkpoints.c.checkpoint_id < before)
    found = rows(db, query.order_by(checkpoints.c.checkpoint_id.desc()).limit(most))
    return [_with_writes(db, whole) for row in found if (whole := _whole(db, row))]


@unwrapped
def histories(
    db: sa.Connection, thread_id: str, namespace: str, checkpoint_id: str | None, channels: Sequence[str]
) -> dict[str, tuple[Row | None, list[Row]]]:
    """Find each delta channel's nearest stored value, and the writes from there on."""
    place = {"thread": thread_id, "namespace": namespace}
    checkpoint_id = checkpoint_id or (first(db, _NEWEST, place) or {}).get("checkpoint_id")
    seeds: dict[str, Row | None] = {}
    later: dict[str, list[Row]] = {channel: [] for channel in channels}  # newest first
    while checkpoint_id and (wanted := [channel for channel in channels if channel not in seeds]):
        ancestors = []
        for ancestor in rows(db, _ANCESTORS, place | {"id": checkpoint_id}):
            if unseeded := [channel for channel in wanted if channel not in seeds]:
                ancestors.append((ancestor["checkpoint_id"], unseeded))
                if held := set(unseeded) & set(ancestor["channels"]):
                    seed = first(db, _ONE, place | {"id": ancestor["checkpoint_id"]})
                    seeds |= dict.fromkeys(held, _whole(db, seed))
        found: dict[str, list[Row]] = {one: [] for one, _ in ancestors}
        for write in rows(db, _WRITES_TO_CHANNELS, place | {"ids": list(found), "channels": wanted}):
            found[write["checkpoint_id"]].append(write)
        for one, unseeded in ancestors:
            for write in reversed(_in_force(found[one])):
                if write["channel"] in unseeded:
                    later[write["channel"]].append(write)
        checkpoint_id = ancestors[-1][0] if len(ancestors) == ANCESTORS_PER_QUERY else None
    return {channel: (seeds.get(channel), later[channel][::-1]) for channel in channels}


def save(db: sa.Connection, lease: Lease | None, checkpoint: Row) -> None:
    if lease:
        lease.check(db)
    later = db.scalars(_PATCHES_TO, _address(checkpoint)).all()
    detach(db, checkpoint["thread_id"], checkpoint["checkpoint_ns"], later)
    db.execute(_SAVE, checkpoint | {"run_id": lease and lease.run_id, "base_id": None})


@unwrapped
def add(db: sa.Connection, lease: RunLease, checkpoint: Row) -> bool:
    """Save a run's new checkpoint, which may be a patch, in one round trip. If that fails, use `save`."""
    tail = _IF_BASE_IS_THERE if checkpoint.get("base_id") else _IF_NEW
    return lease.insert(db, checkpoints, [checkpoint | {"run_id": lease.run_id}], tail)


def detach(db: sa.Connection, thread_id: str, namespace: str, ids: Collection[str]) -> None:
    """Make these checkpoints readable without any of the others."""
    for one in ids:
        row = first(db, _ONE, {"thread": thread_id, "namespace": namespace, "id": one})
        if row and row["base_id"] and row["base_id"] not in ids and (whole := _whole(db, row)):
            db.execute(_SAVE, whole)


def add_writes(db: sa.Connection, lease: Lease | None, batch: Sequence[Row]) -> None:
    if lease:
        lease.check(db)
    if batch:
        db.execute(_ADD_WRITES, [write | {"run_id": lease and lease.run_id} for write in batch])


@unwrapped
def add_few_writes(db: sa.Connection, lease: RunLease, batch: Sequence[Row]) -> None:
    """`add_writes`, in one round trip."""
    if not lease.insert(db, writes, [write | {"run_id": lease.run_id} for write in batch]):
        raise LeaseLost


def newest(db: sa.Connection, thread_id: str) -> Row | None:
    """The root graph's latest checkpoint: its id, its metadata, and the run that saved it."""
    query = _NEWEST.with_only_columns(
        checkpoints.c.checkpoint_id, checkpoints.c.run_id, checkpoints.c.metadata
    )
    return first(db, query, {"thread": thread_id, "namespace": ""})


@unwrapped
def has_loose_messages(db: sa.Connection, thread_id: str) -> bool:
    """Whether a task of the root graph wrote messages in a step that never ended."""
    return bool(db.scalar(_HAS_LOOSE_MESSAGES, {"thread": thread_id, "namespace": ""}))


def _of_run(table: sa.Table, lease: RunLease) -> list[Any]:
    return [table.c.thread_id == lease.thread_id, table.c.run_id == lease.run_id]


def has_any(db: sa.Connection, lease: RunLease) -> bool:
    return bool(db.scalar(sa.select(sa.exists().where(*_of_run(checkpoints, lease)))))


def roll_back(db: sa.Connection, lease: RunLease, *, to_retry: bool = False) -> None:
    """Leaves the thread as it was before the run. A retry must still find which calls had begun."""
    lease.check(db)
    db.execute(checkpoints.delete().where(*_of_run(checkpoints, lease)))
    spared = [MARKS_CHANNEL] if to_retry else []
    db.execute(writes.delete().where(*_of_run(writes, lease), writes.c.channel.not_in(spared)))


def withdraw_answer(db: sa.Connection, lease: RunLease) -> None:
    """LangGraph would give the run's `resume` value to the next interrupt too.

    The row stays, emptied, or an earlier run's answer would count again.
    """
    lease.check(db)
    answer = writes.c.channel == RESUME_CHANNEL, writes.c.task_id == NULL_TASK_ID
    db.execute(writes.update().where(*_of_run(writes, lease), *answer).values(type=None))


def copy(db: sa.Connection, source_id: str, target_id: str) -> None:
    for table in (checkpoints, writes):
        kept = [column for column in table.c if column.name not in ("position", "thread_id", "run_id")]
        source = sa.select(sa.literal(target_id), *kept).where(table.c.thread_id == source_id)
        db.execute(
            table.insert().from_select([table.c.thread_id, *kept], source.order_by(*table.primary_key))
        )


def delete(db: sa.Connection, thread_ids: Sequence[str]) -> None:
    for table in (checkpoints, writes):
        db.execute(table.delete().where(table.c.thread_id.in_(thread_ids)))
