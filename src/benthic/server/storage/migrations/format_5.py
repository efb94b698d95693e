"""Adds run records, with one for each run that has yet to finish."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def _totals() -> list[sa.Column[Any]]:
    counts = ("model_calls", "unpriced_calls", "input_tokens", "output_tokens")
    return [*(_zero(name, sa.BigInteger()) for name in counts), _zero("cost", sa.Double())]


def _zero(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default="0")


def _of_run() -> sa.Column[Any]:
    owner = sa.ForeignKey("run_records.run_id", ondelete="CASCADE")
    return sa.Column("run_id", sa.String(36), owner, primary_key=True)


def upgrade() -> None:
    records = op.create_table(
        "run_records",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("run_id", sa.String(36), nullable=False, unique=True),
        sa.Column("thread_id", sa.String(36), nullable=False),
        sa.Column("graph_id", sa.Text(), nullable=False),
        sa.Column("cron_id", sa.String(36)),
        sa.Column("caller", sa.Text()),
        sa.Column("revision", sa.Integer()),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False, index=True),
        sa.Column("hour", sa.Integer(), nullable=False),
        sa.Column("ms", sa.BigInteger()),
        *_totals(),
        _zero("tool_calls", sa.BigInteger()),
        _zero("tool_errors", sa.BigInteger()),
        sa.Column("error", sa.JSON()),
    )
    op.create_table(
        "run_spans",
        _of_run(),
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("parent", sa.String(16)),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("start_ms", sa.Double(), nullable=False),
        sa.Column("ms", sa.BigInteger()),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger()),
        sa.Column("output_tokens", sa.BigInteger()),
        sa.Column("cost", sa.Double()),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("error", sa.JSON()),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_models",
        _of_run(),
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("ms", sa.BigInteger()),
        sa.Column("failed", sa.Boolean(), nullable=False),
        *_totals(),
        sqlite_with_rowid=False,
    )
    unfinished = sa.text(
        "SELECT run_id, thread_id, graph_id, cron_id, caller, created_at FROM runs"
        " WHERE status IN ('pending', 'running') ORDER BY position"
    ).columns(caller=sa.JSON(), created_at=sa.DateTime())
    for run in op.get_bind().execute(unfinished).mappings().all():
        hour = (run["created_at"].toordinal() - 719_163) * 24 + run["created_at"].hour  # since 1970
        own = {"caller": (run["caller"] or {}).get("identity"), "outcome": "pending", "hour": hour}
        op.get_bind().execute(records.insert(), dict(run) | own)
