"""Adds the webhook that a run still owes, and the choice to prune a thread in place of deleting it."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("threads", sa.Column("keeps_latest", sa.Boolean()))
    op.add_column("runs", sa.Column("webhook", sa.Text()))
    owed = sa.text("webhook IS NOT NULL")
    op.create_index("ix_runs_webhook", "runs", ["status"], sqlite_where=owed, postgresql_where=owed)
