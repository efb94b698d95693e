"""The `keep_latest` strategy: drops a thread's history, and keeps its state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from benthic.db.queries import Row, now, rows
from benthic.server.storage import threads
from benthic.server.storage.checkpoints import detach
from benthic.server.storage.filters import EVERYTHING, Scope
from benthic.server.storage.tables import checkpoint_writes, checkpoints
from benthic.server.storage.tables import threads as thread_rows
from benthic.web.errors import Conflict

_IDS_PER_STATEMENT = 500


def prune(db: sa.Connection, scope: Scope, thread_id: str) -> None:
    threads.head(db, scope, thread_id, lock=True)
    if threads.is_in_use(db, thread_id):
        raise Conflict(f"Thread {thread_id} has a run in progress. Wait for it, or cancel it.")
    names = ("checkpoint_ns", "checkpoint_id", "parent_id", "channels", "metadata")
    query = sa.select(*(checkpoints.c[name] for name in names)).where(checkpoints.c.thread_id == thread_id)
    graphs: defaultdict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows(db, query):
        graphs[row["checkpoint_ns"]][row["checkpoint_id"]] = row
    writes = sa.select(checkpoint_writes.c.channel).where(checkpoint_writes.c.thread_id == thread_id)
    written = set(db.scalars(writes.distinct()))
    root_id = max(graphs.get("", ()), default=None)
    for namespace, history in graphs.items():
        latest = history[max(history)]
        # A namespace with a task's id is one call of a subgraph, and matters only until that call is over.
        is_over = ":" in namespace and latest["metadata"].get("parents", {}).get("", root_id) != root_id
        kept = [] if is_over else list(_needed(history, latest, written))
        detach(db, thread_id, namespace, kept)
        dropped = sorted(history.keys() - kept)
        for table in (checkpoints, checkpoint_writes):
            here = table.c.thread_id == thread_id, table.c.checkpoint_ns == namespace
            for start in range(0, len(dropped), _IDS_PER_STATEMENT):
                some = table.c.checkpoint_id.in_(dropped[start : start + _IDS_PER_STATEMENT])
                db.execute(table.delete().where(*here, some))
        if kept:
            oldest = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": kept[-1]}
            db.execute(checkpoints.update().filter_by(**oldest).values(parent_id=None))


def _needed(history: Mapping[str, Row], latest: Row, written: set[str]) -> Iterator[str]:
    """The latest checkpoint, and its ancestors back to the last whole copy of each delta channel."""
    counters = (one["metadata"].get("counters_since_delta_snapshot") or () for one in history.values())
    in_use = written.union(*(one["channels"] for one in history.values()))
    replayed = in_use & set().union(*counters)
    row: Row | None = latest
    while row:
        yield row["checkpoint_id"]
        replayed -= set(row["channels"])
        row = history.get(row["parent_id"]) if replayed else None


def expired(db: sa.Connection) -> list[str]:
    is_due = thread_rows.c.expires_at <= now(), thread_rows.c.keeps_latest, ~thread_rows.c.hidden
    return list(db.scalars(sa.select(thread_rows.c.thread_id).where(*is_due)))


def prune_expired(db: sa.Connection, thread_id: str) -> None:
    """The thread's next change starts its clock again."""
    prune(db, EVERYTHING, thread_id)
    db.execute(thread_rows.update().where(thread_rows.c.thread_id == thread_id).values(expires_at=None))
