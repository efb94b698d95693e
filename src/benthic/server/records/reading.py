"""Lists, shows and sums run records. It needs only a connection, so `mda` can read a server's tables too."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benthic.db.engines import postgres_engine
from benthic.db.queries import Row, first, rows
from benthic.server.records.queries import RunsQuery, UsageQuery
from benthic.server.storage.tables import UNFINISHED, run_models, run_records, run_spans, runs

MAX_SPANS = 10_000
_TOTALS = ("model_calls", "unpriced_calls", "input_tokens", "output_tokens", "cost")
_records = run_records.c
# Only the queue knows whether an unfinished run is under way, which saves each run a write.
_IN_QUEUE = sa.select(runs.c.status).where(runs.c.run_id == _records.run_id).scalar_subquery()
_OUTCOME = sa.case((_records.outcome == "pending", _IN_QUEUE), else_=_records.outcome)
_RECORD = sa.select(
    *(
        _OUTCOME.label(each.name) if each.name == "outcome" else each
        for each in _records
        if each.name != "hour"
    )
)


def open_tables(data: Path, database_url: str | None) -> sa.Engine:
    """Connect to a server's database, without making or migrating it."""
    if database_url:
        return postgres_engine(database_url, poolclass=sa.NullPool)
    return sa.create_engine(sa.URL.create("sqlite", database=str(data / "server.db")), poolclass=sa.NullPool)


def list_runs(db: sa.Connection, query: RunsQuery) -> Row:
    wanted = {"caller": query.caller, "thread_id": query.thread, "revision": query.revision}
    conditions = [_records[name] == value for name, value in wanted.items() if value is not None]
    conditions += _period(run_records, query)
    if query.outcome in UNFINISHED:
        conditions += [_records.outcome == "pending", _IN_QUEUE.in_([query.outcome])]
    elif query.outcome:
        conditions.append(_records.outcome == query.outcome)
    if query.ending:
        conditions.append(_records.run_id.endswith(query.ending))
    if query.before is not None:
        conditions.append(_records.position < query.before)
    found = rows(db, _RECORD.where(*conditions).order_by(_records.position.desc()).limit(query.limit + 1))
    cursor = str(found[query.limit - 1]["position"]) if len(found) > query.limit else None
    return {"runs": [_shown(record) for record in found[: query.limit]], "next": cursor}


def get_run(db: sa.Connection, run_id: str) -> Row | None:
    if not (record := first(db, _RECORD.where(_records.run_id == run_id))):
        return None
    query = sa.select(*(each for each in run_spans.c if each.name != "run_id"))
    query = query.where(run_spans.c.run_id == run_id).order_by(run_spans.c.start_ms)
    spans = rows(db, query.limit(MAX_SPANS + 1))
    attempt = db.scalar(sa.select(runs.c.attempt).where(runs.c.run_id == run_id, runs.c.status == "running"))
    for span in spans:
        span["start_ms"] = round(span["start_ms"])
        if span["ms"] is None:  # it is still going, unless the server died under it
            span["outcome"] = "running" if span["attempt"] == attempt else "stopped"
    return _shown(record) | {"spans": spans[:MAX_SPANS], "spans_cut": len(spans) > MAX_SPANS}


def usage(db: sa.Connection, query: UsageQuery) -> Row:
    """Sum runs. Times come in order, and callers and models with the dearest first."""
    table = run_models if query.by == "model" else run_records
    keys = {"model": run_models.c.model, "caller": _records.caller, "hour": _records.hour}
    key = (keys | {"day": _records.hour // sa.literal_column("24", sa.Integer)})[query.by].label("key")
    failed = run_models.c.failed if query.by == "model" else _records.outcome == "error"
    # SQLite has no percentiles, and one string of times is far quicker to fetch than a row for each.
    times = sa.func.aggregate_strings(sa.cast(table.c.ms, sa.Text), ",").label("times")
    groups = sa.select(key, *_sums(table, failed), times).where(*_period(table, query)).group_by(key)
    is_time = query.by in ("day", "hour")
    order = [key.desc()] if is_time else [sa.desc("cost"), sa.desc("input_tokens"), sa.desc("runs"), key]
    found = rows(db, groups.order_by(*order).limit(query.limit + 1))
    shown = [_summed(group, query.by) for group in found[: query.limit]]
    total = sa.select(*_sums(run_records, _records.outcome == "error")).where(*_period(run_records, query))
    return {
        "rows": shown[::-1] if is_time else shown,
        "more": len(found) > query.limit,
        "total": _priced(rows(db, total)[0]),
    }


def _sums(table: sa.Table, failed: sa.ColumnElement[bool]) -> list[sa.ColumnElement[Any]]:
    return [
        sa.func.count().label("runs"),
        sa.func.count().filter(failed).label("errors"),
        *(
            sa.cast(sa.func.coalesce(sa.func.sum(table.c[name]), 0), table.c[name].type).label(name)
            for name in _TOTALS
        ),
    ]


def _period(table: sa.Table, query: RunsQuery | UsageQuery) -> list[sa.ColumnElement[bool]]:
    since = [table.c.created_at >= query.since] if query.since else []
    return since + ([table.c.created_at < query.until] if query.until else [])


def _shown(record: Row) -> Row:
    del record["position"]
    return _priced(record) | {"created_at": record["created_at"].isoformat(timespec="milliseconds")}


def _summed(group: Row, by: str) -> Row:
    times = sorted(json.loads(f"[{group.pop('times') or ''}]"))
    for percent in (50, 95):
        group[f"p{percent}_ms"] = times[math.ceil(len(times) * percent / 100) - 1] if times else None
    if by == "day":
        group["key"] = f"{datetime.fromtimestamp(group['key'] * 86_400, UTC):%Y-%m-%d}"
    elif by == "hour":
        group["key"] = f"{datetime.fromtimestamp(group['key'] * 3600, UTC):%Y-%m-%dT%H}:00:00Z"
    return _priced(group)


def _priced(totals: Row) -> Row:
    """Calls of which none has a price cost something unknown, which is not nothing."""
    is_unknown = totals["unpriced_calls"] and not totals["cost"]
    return totals | {"cost": None if is_unknown else round(totals["cost"], 10)}
