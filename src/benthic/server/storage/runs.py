"""Runs, from acceptance to outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

import sqlalchemy as sa

from benthic.db.queries import Row, first, now, rows
from benthic.server import limits
from benthic.server.bodies import CancelMany, RunList
from benthic.server.storage import charges, checkpoints, events, records, threads
from benthic.server.storage.database import locking, page, unwrapped
from benthic.server.storage.filters import EVERYTHING, Scope
from benthic.server.storage.leases import RunLease
from benthic.server.storage.tables import UNFINISHED, runs
from benthic.server.storage.tables import threads as thread_rows
from benthic.web.errors import Conflict, NotFound, QueueFull
from benthic.web.routing import Json, encode

SHOWN = (
    "run_id",
    "thread_id",
    "assistant_id",
    "status",
    "metadata",
    "multitask_strategy",
    "cancel_reason",
    "created_at",
    "updated_at",
    "kwargs",
)

# Built once: building a statement costs more than running it.
_SAME = runs.c.run_id == sa.bindparam("id")
_IS_UNFINISHED = sa.or_(*(runs.c.status == status for status in UNFINISHED))
_INSERT = runs.insert()
_UPDATE = runs.update().where(_SAME)
_PUBLIC = sa.select(*(runs.c[name] for name in SHOWN))
_PROGRESS = sa.select(
    *(runs.c[name] for name in ("run_id", "thread_id", "status", "attempt", "claims", "cancel_action")),
    runs.c.error,
    runs.c.events_expire_at,
)
_ONE = _PROGRESS.where(_SAME)
_AHEAD = _PROGRESS.where(runs.c.thread_id == sa.bindparam("id"), _IS_UNFINISHED)
_AHEAD_LOCKED = locking(_AHEAD)
_WAITING = sa.select(sa.func.count()).where(runs.c.status == "pending")


class RunArguments(TypedDict):
    """How a run's graph is called. Clients see it as `kwargs`."""

    input: Any
    command: Json | None
    config: Json
    context: Json
    checkpoint: Json
    stream_mode: list[str]
    subgraphs: bool
    interrupt_before: Literal["*"] | list[str] | None
    interrupt_after: Literal["*"] | list[str] | None
    durability: Literal["sync", "async", "exit"]
    strict_resume: bool
    temporary: bool  # nobody can read its thread


class Run(TypedDict):
    """A row of `runs`, from its acceptance on."""

    run_id: str
    thread_id: str
    assistant_id: str
    graph_id: str
    cron_id: str | None
    status: Literal["pending", "running", "success", "error", "interrupted"]
    multitask_strategy: str
    cancel_action: str | None
    cancel_reason: str | None
    claims: int
    attempt: int
    start_at: datetime
    created_at: datetime
    updated_at: datetime
    error: Json | None
    caller: Json | None
    metadata: Json
    kwargs: RunArguments
    webhook: str | None


@dataclass(frozen=True)
class NewRun:
    columns: Run
    scope: Scope
    new_thread: Row | None  # the columns of its thread, should that not exist
    meters: Sequence[charges.Meter] = ()  # its caller's


@unwrapped
def waiting(db: sa.Connection) -> int:
    return db.execute(_WAITING).scalar_one()


def accept(db: sa.Connection, batch: Sequence[NewRun]) -> list[Row]:
    """Queues all of the runs or none. Returns the older runs that they cancel."""
    if waiting(db) + len(batch) > limits.WAITING_RUNS:
        raise QueueFull(f"{limits.WAITING_RUNS} runs are waiting already. Try again when some have finished.")
    charges.admit(db, batch[0].meters, len(batch))  # a batch has one caller
    return [displaced for new in batch for displaced in _accept(db, new)]


def _accept(db: sa.Connection, new: NewRun) -> list[Row]:
    run = new.columns
    thread_id, strategy = run["thread_id"], run["multitask_strategy"]
    if new.new_thread is not None and not threads.exists(db, thread_id):
        columns = new.new_thread | _binding(new.new_thread, run)
        new.scope.require(columns["metadata"])
        threads.insert(db, thread_id, columns)
        _insert(db, run)
        return []
    if progress(db, run["run_id"]):  # by a commit that was not heard of
        return []
    # The lock makes the order of positions the order of commits.
    thread = threads.head(db, new.scope, thread_id, lock=True)
    displaces = strategy in ("interrupt", "rollback")
    ahead = rows(db, _AHEAD_LOCKED if displaces else _AHEAD, {"id": thread_id})
    if ahead and strategy == "reject":
        raise Conflict(f"Thread {thread_id} has a run in progress. Wait, or use another multitask_strategy.")
    if strategy == "enqueue" and len(ahead) >= limits.UNFINISHED_RUNS_PER_THREAD:
        raise QueueFull(
            f"Thread {thread_id} has {len(ahead)} unfinished runs. Wait for some, or cancel them."
        )
    if not thread["graph_id"]:
        threads.change(db, thread, _binding(thread, run))
    _insert(db, run)
    return cancel(db, ahead, strategy, "multitask") if displaces else []


def _insert(db: sa.Connection, run: Run) -> None:
    db.execute(_INSERT, run)
    records.begin(db, run)


def _binding(thread: Row, run: Run) -> Row:
    """What tells which graph reads a thread's checkpoints."""
    names = {"graph_id": run["graph_id"], "assistant_id": run["assistant_id"]}
    return names | {"metadata": thread["metadata"] | names, "config": run["kwargs"]["config"]}


def cancel(db: sa.Connection, targets: Sequence[Row], action: str, reason: str) -> list[Row]:
    """Ends the runs that never began, and marks the others, which end themselves."""
    cancelled = []
    for run in targets:
        chosen = "rollback" if run["cancel_action"] == "rollback" else action
        changes = {"id": run["run_id"], "cancel_action": chosen, "cancel_reason": reason, "updated_at": now()}
        if run["claims"]:
            db.execute(_UPDATE, changes)
        elif action == "rollback":
            erase(db, run["run_id"])
        else:
            db.execute(_UPDATE, changes | {"status": "interrupted", "caller": None})
        if not run["claims"]:
            records.end(db, run["run_id"], records.RecordEnding({"outcome": "stopped"}))
        cancelled.append(run | {"cancel_action": chosen})
    return cancelled


def cancel_matching(db: sa.Connection, scope: Scope, body: CancelMany, reason: str) -> list[Row]:
    query = _PROGRESS.join(thread_rows).where(_IS_UNFINISHED, scope.on(thread_rows.c.metadata))
    if body.thread_id:
        query = query.where(runs.c.thread_id == body.thread_id)
    if body.run_ids:
        query = query.where(runs.c.run_id.in_(body.run_ids))
    if body.status in UNFINISHED:
        query = query.where(runs.c.status == body.status)
    return cancel(db, rows(db, locking(query, of=runs)), body.action, reason)


def park(
    db: sa.Connection, lease: RunLease, last_events: Sequence[events.Event], record: records.RecordEnding
) -> None:
    events.append(db, lease, last_events)
    records.end(db, lease.run_id, record)
    db.execute(_UPDATE, {"id": lease.run_id, "status": "pending", "owner": None, "updated_at": now()})


def finish(
    db: sa.Connection,
    lease: RunLease,
    run: Run,
    thread_changes: Row,
    last_events: Sequence[events.Event],
    record: records.RecordEnding,
) -> None:
    """Store a run's outcome, its last events, and what it changed in its thread."""
    thread = threads.find(db, EVERYTHING, lease.thread_id, lock=True)  # first, as `accept` does
    events.append(db, lease, last_events)
    expiry = now() + timedelta(seconds=limits.EVENTS_KEPT_SECONDS)
    changes = {"caller": None, "owner": None, "updated_at": now(), "events_expire_at": expiry}
    db.execute(_UPDATE, changes | {"id": lease.run_id, "status": run["status"], "error": run["error"]})
    records.end(db, lease.run_id, record)
    if thread:
        threads.change(db, thread, thread_changes | _binding(thread, run))


def roll_back(db: sa.Connection, lease: RunLease, record: records.RecordEnding) -> None:
    checkpoints.roll_back(db, lease)
    records.end(db, lease.run_id, record)
    erase(db, lease.run_id)


def erase(db: sa.Connection, run_id: str) -> None:
    db.execute(runs.delete().where(runs.c.run_id == run_id))


@unwrapped
def progress(db: sa.Connection, run_id: str) -> Row | None:
    return first(db, _ONE, {"id": run_id})


@unwrapped
def outcome(db: sa.Connection, run_id: str) -> Row | None:
    """Get a run's progress, and once it is over, the `result` to answer with."""
    run = progress(db, run_id)
    if not run or run["status"] in UNFINISHED:
        return run
    if not (result := events.result(db, run["thread_id"], run_id)):
        values = threads.values(db, run["thread_id"])
        result = encode({} if values is None else values)
    return run | {"result": result}


@unwrapped
def get(db: sa.Connection, scope: Scope, thread_id: str, run_id: str) -> Row:
    """Get a run, also of a hidden thread, so that a stateless run can be joined."""
    query = _PUBLIC.where(runs.c.run_id == run_id, runs.c.thread_id == thread_id)
    if threads.find(db, scope, thread_id) and (found := first(db, query)):
        return found
    raise NotFound("Run", run_id)


def of_thread(db: sa.Connection, scope: Scope, thread_id: str, body: RunList) -> list[Row]:
    if not threads.find(db, scope, thread_id):
        raise NotFound("Thread", thread_id)
    query = _PUBLIC.where(runs.c.thread_id == thread_id)
    return page(
        db, query.where(runs.c.status == body.status) if body.status else query, body, runs.c.position
    )


def delete(db: sa.Connection, scope: Scope, thread_id: str, run_id: str) -> None:
    if get(db, scope, thread_id, run_id)["status"] in UNFINISHED:
        raise Conflict(f"Run {run_id} has not finished. Cancel it first.")
    erase(db, run_id)
