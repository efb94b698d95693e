"""The server's tables. A change here needs a module in migrations/."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from benthic.db.queries import Moment, Serial

UNFINISHED = ("pending", "running")
_OWES_WEBHOOK = sa.text("webhook IS NOT NULL")


Id = sa.String(36)
# JSONB would reorder keys and refuse NUL, so it is only for the metadata that searches and scopes go by.
Document = sa.JSON(none_as_null=True)
Labels = Document.with_variant(JSONB(none_as_null=True), "postgresql")

schema = sa.MetaData()


def _required(name: str, kind: Any, *rest: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *rest, nullable=False, **options)


def _owner(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def _assistant_settings() -> list[sa.Column[Any]]:
    return [
        _required("graph_id", sa.Text),
        _required("name", sa.Text),
        sa.Column("description", sa.Text),
        _required("metadata", Labels),
        _required("config", Document),
        _required("context", Document),
        _required("created_at", Moment),
    ]


assistants = sa.Table(
    "assistants",
    schema,
    sa.Column("assistant_id", Id, primary_key=True),
    _required("version", sa.Integer),
    _required("is_default", sa.Boolean),
    sa.Column("is_sole", sa.Boolean),  # of a graph that was its app's only one when last served
    _required("updated_at", Moment),
    *_assistant_settings(),
)

assistant_versions = sa.Table(
    "assistant_versions",
    schema,
    sa.Column("assistant_id", Id, _owner("assistants.assistant_id"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    *_assistant_settings(),
)

# In each table the large columns come last, so that SQLite reads the others without them.
threads = sa.Table(
    "threads",
    schema,
    sa.Column("thread_id", Id, primary_key=True),
    _required("resting_status", sa.Text),  # its status whenever it has no unfinished run
    _required("hidden", sa.Boolean),  # made for a stateless run, or being deleted
    sa.Column("holder", sa.Text, index=True),  # who is editing its state; no run may start meanwhile
    sa.Column("ttl_minutes", sa.Float),
    sa.Column("keeps_latest", sa.Boolean),  # when it expires, only its history goes
    sa.Column("expires_at", Moment, index=True),
    _required("created_at", Moment, index=True),
    _required("updated_at", Moment, index=True),
    _required("state_updated_at", Moment),
    sa.Column("graph_id", sa.Text),
    sa.Column("assistant_id", Id),
    _required("metadata", Labels),
    _required("config", Document),
    sa.Column("error", Document),
    _required("interrupts", Document),
    sa.Column("values", Document),
    sa.Index("ix_threads_metadata", "metadata", postgresql_using="gin"),
)

# On SQLite, what searches by metadata go by. Triggers on `threads` fill it.
thread_labels = sa.Table(
    "thread_labels",
    schema,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, primary_key=True),
    sa.Column("is_whole", sa.Boolean, primary_key=True),  # the key has this string, and nothing else
    sa.Column("thread_id", Id, _owner("threads.thread_id"), primary_key=True, index=True),
    sqlite_with_rowid=False,
)

runs = sa.Table(
    "runs",
    schema,
    sa.Column("position", Serial, primary_key=True),  # the order of acceptance, whatever the clock does
    _required("run_id", Id, unique=True),
    _required("thread_id", Id, _owner("threads.thread_id")),
    _required("assistant_id", Id),
    _required("graph_id", sa.Text),
    sa.Column("cron_id", Id),
    _required("status", sa.Text),
    _required("multitask_strategy", sa.Text),
    sa.Column("cancel_action", sa.Text),
    sa.Column("cancel_reason", sa.Text),
    _required("claims", sa.Integer),  # times it left the queue
    _required("attempt", sa.Integer),  # times it was entered; more than `claims` after a crash
    sa.Column("owner", sa.Text),  # the replica that is executing it
    _required("start_at", Moment),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    sa.Column("events_expire_at", Moment, index=True),
    sa.Column("error", Document),
    sa.Column("caller", Document),
    _required("metadata", Document),
    _required("kwargs", Document),
    sa.Column("webhook", sa.Text),  # until its delivery has begun
    sa.Index("ix_runs_webhook", "status", sqlite_where=_OWES_WEBHOOK, postgresql_where=_OWES_WEBHOOK),
    sa.Index("ix_runs_queue", "status", "position"),
    sa.Index("ix_runs_thread", "thread_id", "status", "position"),
)

events = sa.Table(
    "events",
    schema,
    sa.Column("thread_id", Id, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    _required("run_id", Id, _owner("runs.run_id")),
    _required("name", sa.Text),
    _required("data", sa.LargeBinary),
    sa.Column("size", sa.Integer),  # of the event, if `data` is only a patch
    sa.Column("base", sa.BigInteger),  # the sequence of the event that the patch changes
    sa.Index("ix_events_run", "run_id", "sequence"),
)

crons = sa.Table(
    "crons",
    schema,
    sa.Column("cron_id", Id, primary_key=True),
    _required("assistant_id", Id, _owner("assistants.assistant_id")),
    sa.Column("thread_id", Id, index=True),
    _required("declared", sa.Boolean),  # by the app's crons.json
    _required("schedule", sa.Text),
    sa.Column("timezone", sa.Text),
    _required("enabled", sa.Boolean),
    _required("on_run_completed", sa.Text),
    sa.Column("end_time", Moment),
    sa.Column("next_run_date", Moment),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    sa.Column("caller", Document),
    _required("metadata", Labels),
    _required("payload", Document),
)

# The ticks that have fired lately, so that none fires twice, in whatever order they come.
cron_ticks = sa.Table(
    "cron_ticks",
    schema,
    sa.Column("tick", Moment, primary_key=True),
    sa.Column("cron_id", Id, primary_key=True),
)

checkpoints = sa.Table(
    "thread_checkpoints",
    schema,
    sa.Column("thread_id", sa.Text, primary_key=True),
    sa.Column("checkpoint_ns", sa.Text, primary_key=True),
    sa.Column("checkpoint_id", Id, primary_key=True),
    sa.Column("parent_id", Id),
    sa.Column("run_id", Id),
    _required("channels", Document),  # those whose values it holds
    _required("metadata", Document),
    _required("type", sa.Text),
    _required("data", sa.LargeBinary),
    sa.Column("base_id", Id),  # if `data` is a patch, the earlier checkpoint of this run that it changes
)

checkpoint_writes = sa.Table(
    "thread_writes",
    schema,
    sa.Column("position", Serial, primary_key=True),
    _required("thread_id", sa.Text),
    _required("checkpoint_ns", sa.Text),
    _required("checkpoint_id", Id),
    sa.Column("run_id", Id),
    _required("task_id", sa.Text),
    _required("task_path", sa.Text),
    _required("idx", sa.Integer),
    _required("channel", sa.Text),
    sa.Column("type", sa.Text),  # none if it was withdrawn
    _required("data", sa.LargeBinary),
    sa.Index("ix_thread_writes_checkpoint", "thread_id", "checkpoint_ns", "checkpoint_id"),
)


def _total(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
    return _required(name, kind, server_default="0")


def _model_totals() -> list[sa.Column[Any]]:
    counts = ("model_calls", "unpriced_calls", "input_tokens", "output_tokens")
    return [*map(_total, counts), _total("cost", sa.Double)]  # of the calls that have a price


# A record outlives its run and its thread.
run_records = sa.Table(
    "run_records",
    schema,
    sa.Column("position", Serial, primary_key=True),
    _required("run_id", Id, unique=True),
    _required("thread_id", Id),
    _required("graph_id", sa.Text),
    sa.Column("cron_id", Id),
    sa.Column("caller", sa.Text),
    sa.Column("revision", sa.Integer),
    _required("outcome", sa.Text),  # "pending" also while it runs
    _required("created_at", Moment, index=True),
    _required("hour", sa.Integer),  # of `created_at`, counted from 1970, to group by
    sa.Column("ms", sa.BigInteger),  # from when it was due
    *_model_totals(),
    _total("tool_calls"),
    _total("tool_errors"),
    sa.Column("error", Document),
)

run_spans = sa.Table(
    "run_spans",
    schema,
    sa.Column("run_id", Id, _owner("run_records.run_id"), primary_key=True),
    sa.Column("id", sa.String(16), primary_key=True),
    sa.Column("parent", sa.String(16)),
    _required("attempt", sa.Integer),
    _required("kind", sa.Text),
    _required("name", sa.Text),
    _required("start_ms", sa.Double),
    sa.Column("ms", sa.BigInteger),  # none until it has ended
    _required("outcome", sa.Text),
    sa.Column("input_tokens", sa.BigInteger),
    sa.Column("output_tokens", sa.BigInteger),
    sa.Column("cost", sa.Double),
    _required("estimated", sa.Boolean),
    sa.Column("error", Document),
    sqlite_with_rowid=False,
)

# A run's spans summed by model, so that a report takes no longer for runs of many steps.
run_models = sa.Table(
    "run_models",
    schema,
    sa.Column("run_id", Id, _owner("run_records.run_id"), primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    _required("created_at", Moment),
    sa.Column("ms", sa.BigInteger),
    _required("failed", sa.Boolean),
    *_model_totals(),
    sqlite_with_rowid=False,
)

# What callers have used of their limits.
charges = sa.Table(
    "charges",
    schema,
    sa.Column("meter", sa.Text, primary_key=True),
    sa.Column("charge_id", sa.Text, primary_key=True),
    _required("amount", sa.Double),
    _required("expires_at", Moment, index=True),
    sa.Column("held_until", Moment),  # while the amount is only set aside
)

# Heartbeats, on PostgreSQL.
replicas = sa.Table(
    "replicas",
    schema,
    sa.Column("replica_id", Id, primary_key=True),
    _required("seen_at", Moment),
)
