"""Keeps the fields of a log line that reports a run."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("host_logs", sa.Column("run", sa.JSON(none_as_null=True)))
