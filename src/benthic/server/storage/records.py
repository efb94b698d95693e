"""Writes run records. Their totals are always summed from their spans, so nothing can count twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from benthic.base.text import one_line, well_formed
from benthic.db.queries import Row
from benthic.server.storage.database import locking, unwrapped
from benthic.server.storage.leases import ROWS_PER_STATEMENT
from benthic.server.storage.tables import run_models, run_records, run_spans, runs


def _replacing(table: sa.Table) -> str:
    return ", ".join(f"{each.name} = excluded.{each.name}" for each in table.c if not each.primary_key)


_MAX_CALLER = 300
_INSERT = run_records.insert()
_UPDATE = run_records.update().where(run_records.c.run_id == sa.bindparam("id"))
_NOTE_REVISION = _UPDATE.where(run_records.c.outcome == "pending")
_LOCK_RUN = locking(sa.select(runs.c.attempt).where(runs.c.run_id == sa.bindparam("id")))
# A call that a limit refused was never made, and an open one may yet be refused or priced.
_MODEL_CALL = "kind = 'model' AND outcome != 'limited' AND (run_spans.ms IS NOT NULL OR :is_over)"
_SUMS = f"""
    count(*) FILTER (WHERE {_MODEL_CALL}), count(*) FILTER (WHERE {_MODEL_CALL} AND cost IS NULL),
    coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0), coalesce(sum(cost), 0)"""
_SUMMED = "model_calls, unpriced_calls, input_tokens, output_tokens, cost"
_TOTALS = f"""({_SUMMED}, tool_calls, tool_errors) = (
    SELECT {_SUMS}, count(*) FILTER (WHERE kind = 'tool'),
        count(*) FILTER (WHERE kind = 'tool' AND outcome = 'error')
    FROM run_spans WHERE run_id = :id)"""
_TALLY_RUN = sa.text(f"UPDATE run_records SET {_TOTALS} WHERE run_id = :id")
_END_AND_TALLY_RUN = sa.text(
    "UPDATE run_records SET outcome = :outcome, error = :error, ms = :ms, revision = :revision,"
    f" {_TOTALS} WHERE run_id = :id"
).bindparams(sa.bindparam("error", type_=run_records.c.error.type))
_TALLY_MODELS = sa.text(f"""
    INSERT INTO run_models (run_id, model, created_at, ms, failed, {_SUMMED})
    SELECT run_id, name, (SELECT created_at FROM run_records WHERE run_id = :id), sum(ms),
        count(*) FILTER (WHERE outcome = 'error') > 0, {_SUMS}
    FROM run_spans WHERE run_id = :id AND {_MODEL_CALL} GROUP BY run_id, name
    ON CONFLICT (run_id, model) DO UPDATE SET {_replacing(run_models)}""")


@dataclass(frozen=True)
class RecordEnding:
    changes: Row
    spans: Sequence[Row] | None = None  # those not yet stored. None if the run has none at all


def caller_of(run: Mapping[str, Any]) -> str | None:
    """Name a run's caller as an operator should see them."""
    user = run["caller"]
    return user and one_line(well_formed(str(user.get("recorded_as") or user["identity"])), _MAX_CALLER)


def begin(db: sa.Connection, run: Mapping[str, Any]) -> None:
    copied = {name: run[name] for name in ("run_id", "thread_id", "graph_id", "cron_id", "created_at")}
    hour = int(run["created_at"].timestamp()) // 3600
    db.execute(_INSERT, copied | {"caller": caller_of(run), "hour": hour, "outcome": "pending"})


@unwrapped
def add_spans(db: sa.Connection, spans: Sequence[Row]) -> None:
    """Store spans, or the ends of those that were stored while open. Harmless to repeat."""
    for start in range(0, len(spans), ROWS_PER_STATEMENT):
        batch = spans[start : start + ROWS_PER_STATEMENT]
        values = {f"{name}_{index}": value for index, row in enumerate(batch) for name, value in row.items()}
        db.execute(_upsert(len(batch)), values)


@cache
def _upsert(count: int) -> sa.TextClause:
    """As text, which both databases take. One statement of several rows costs half as much as a batch."""
    columns = run_spans.c
    values = (f"({', '.join(f':{each.name}_{row}' for each in columns)})" for row in range(count))
    return sa.text(
        f"INSERT INTO run_spans ({', '.join(columns.keys())}) VALUES {', '.join(values)}"
        f" ON CONFLICT (run_id, id) DO UPDATE SET {_replacing(run_spans)} WHERE run_spans.ms IS NULL"
    ).bindparams(*(sa.bindparam(f"error_{row}", type_=columns.error.type) for row in range(count)))


def progress(db: sa.Connection, run_id: str, revision: int | None, spans: Sequence[Row]) -> None:
    """Bring a record's totals up to date. It needs no lease: any attempt's spending counts."""
    # As an attempt's end does by its lease, or the sums of either could miss the other's spans.
    db.execute(_LOCK_RUN, {"id": run_id})
    db.execute(_NOTE_REVISION, {"id": run_id, "revision": revision})
    _tally(db, _TALLY_RUN, {"id": run_id, "is_over": False}, spans)


def end(db: sa.Connection, run_id: str, ending: RecordEnding) -> None:
    if ending.spans is None:
        db.execute(_UPDATE, ending.changes | {"id": run_id})
    else:
        _tally(db, _END_AND_TALLY_RUN, ending.changes | {"id": run_id, "is_over": True}, ending.spans)


def _tally(db: sa.Connection, update: sa.TextClause, parameters: Row, spans: Sequence[Row]) -> None:
    add_spans(db, spans)
    db.execute(update, parameters)
    db.execute(_TALLY_MODELS, parameters)


def forget(db: sa.Connection, before: datetime, most: int) -> int:
    """Delete the oldest records of runs that are over, with their spans."""
    columns = run_records.c
    old = sa.select(columns.position).where(columns.created_at < before, columns.outcome != "pending")
    return db.execute(run_records.delete().where(columns.position.in_(old.limit(most)))).rowcount
