"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "1"
down_revision = None

DOCUMENT = sa.JSON()
LABELS = sa.JSON().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    op.create_table(
        "assistants",
        sa.Column("assistant_id", sa.String(length=36), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("is_default", sa.Boolean(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("graph_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text()),
        sa.Column("metadata", LABELS, nullable=False),
        sa.Column("config", DOCUMENT, nullable=False),
        sa.Column("context", DOCUMENT, nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("assistant_id"),
    )
    op.create_table(
        "threads",
        sa.Column("thread_id", sa.String(length=36), nullable=False),
        sa.Column("resting_status", sa.Text(), nullable=False),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("ttl_minutes", sa.Float()),
        sa.Column("expires_at", sa.DateTime()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("state_updated_at", sa.DateTime(), nullable=False),
        sa.Column("graph_id", sa.Text()),
        sa.Column("assistant_id", sa.String(length=36)),
        sa.Column("metadata", LABELS, nullable=False),
        sa.Column("config", DOCUMENT, nullable=False),
        sa.Column("error", DOCUMENT),
        sa.Column("interrupts", DOCUMENT, nullable=False),
        sa.Column("values", DOCUMENT),
        sa.PrimaryKeyConstraint("thread_id"),
    )
    op.create_index("ix_threads_created_at", "threads", ["created_at"])
    op.create_index("ix_threads_expires_at", "threads", ["expires_at"])
    op.create_index("ix_threads_holder", "threads", ["holder"])
    op.create_index("ix_threads_metadata", "threads", ["metadata"], postgresql_using="gin")
    op.create_index("ix_threads_updated_at", "threads", ["updated_at"])
    op.create_table(
        "assistant_versions",
        sa.Column("assistant_id", sa.String(length=36), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("graph_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text()),
        sa.Column("metadata", LABELS, nullable=False),
        sa.Column("config", DOCUMENT, nullable=False),
        sa.Column("context", DOCUMENT, nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["assistant_id"], ["assistants.assistant_id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("assistant_id", "version"),
    )
    op.create_table(
        "crons",
        sa.Column("cron_id", sa.String(length=36), nullable=False),
        sa.Column("assistant_id", sa.String(length=36), nullable=False),
        sa.Column("thread_id", sa.String(length=36)),
        sa.Column("declared", sa.Boolean(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text()),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("on_run_completed", sa.Text(), nullable=False),
        sa.Column("end_time", sa.DateTime()),
        sa.Column("next_run_date", sa.DateTime()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("caller", DOCUMENT),
        sa.Column("metadata", LABELS, nullable=False),
        sa.Column("payload", DOCUMENT, nullable=False),
        sa.ForeignKeyConstraint(["assistant_id"], ["assistants.assistant_id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("cron_id"),
    )
    op.create_index("ix_crons_thread_id", "crons", ["thread_id"])
    op.create_table(
        "runs",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.String(length=36), nullable=False),
        sa.Column("thread_id", sa.String(length=36), nullable=False),
        sa.Column("assistant_id", sa.String(length=36), nullable=False),
        sa.Column("graph_id", sa.Text(), nullable=False),
        sa.Column("cron_id", sa.String(length=36)),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("multitask_strategy", sa.Text(), nullable=False),
        sa.Column("cancel_action", sa.Text()),
        sa.Column("cancel_reason", sa.Text()),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("start_at", sa.DateTime(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("events_expire_at", sa.DateTime()),
        sa.Column("error", DOCUMENT),
        sa.Column("caller", DOCUMENT),
        sa.Column("metadata", DOCUMENT, nullable=False),
        sa.Column("kwargs", DOCUMENT, nullable=False),
        sa.ForeignKeyConstraint(["thread_id"], ["threads.thread_id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("position"),
        sa.UniqueConstraint("run_id"),
    )
    op.create_index("ix_runs_events_expire_at", "runs", ["events_expire_at"])
    op.create_index("ix_runs_queue", "runs", ["status", "position"])
    op.create_index("ix_runs_thread", "runs", ["thread_id", "status", "position"])
    op.create_table(
        "events",
        sa.Column("thread_id", sa.String(length=36), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("run_id", sa.String(length=36), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.run_id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("thread_id", "sequence"),
    )
    op.create_index("ix_events_run", "events", ["run_id", "sequence"])
    op.create_table(
        "cron_ticks",
        sa.Column("tick", sa.DateTime(), primary_key=True),
        sa.Column("cron_id", sa.String(length=36), primary_key=True),
    )
    op.create_table(
        "thread_checkpoints",
        sa.Column("thread_id", sa.Text(), primary_key=True),
        sa.Column("checkpoint_ns", sa.Text(), primary_key=True),
        sa.Column("checkpoint_id", sa.String(length=36), primary_key=True),
        sa.Column("parent_id", sa.String(length=36)),
        sa.Column("run_id", sa.String(length=36)),
        sa.Column("channels", DOCUMENT, nullable=False),
        sa.Column("metadata", DOCUMENT, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "thread_writes",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("checkpoint_ns", sa.Text(), nullable=False),
        sa.Column("checkpoint_id", sa.String(length=36), nullable=False),
        sa.Column("run_id", sa.String(length=36)),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("task_path", sa.Text(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("type", sa.Text()),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_index(
        "ix_thread_writes_checkpoint", "thread_writes", ["thread_id", "checkpoint_ns", "checkpoint_id"]
    )
    op.create_table(
        "replicas",
        sa.Column("replica_id", sa.String(length=36), primary_key=True),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
    )
