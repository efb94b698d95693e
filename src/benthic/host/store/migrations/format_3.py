"""Finds log lines by run and by level, and notes where a log was cut."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("host_logs", sa.Column("run_id", sa.Text))
    lines = sa.table("host_logs", sa.column("run", sa.JSON), sa.column("run_id"))
    reports = lines.update().where(lines.c.run.is_not(None))
    op.execute(reports.values(run_id=lines.c.run["run_id"].as_string()))
    op.drop_column("host_logs", "run")  # the line's text has all that it held
    op.create_index("ix_host_logs_level", "host_logs", ["revision_id", "kind", "level", "id"])
    op.create_index("ix_host_logs_run", "host_logs", ["revision_id", "kind", "run_id"])
    op.create_table(
        "host_log_cuts",
        sa.Column("revision_id", sa.Text, sa.ForeignKey("host_revisions.id", ondelete="CASCADE")),
        sa.Column("kind", sa.Text),
        sa.Column("level", sa.Text),
        sa.Column("until", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("revision_id", "kind", "level"),
    )
    # A log that is full has lost lines of any level.
    for level in ("INFO", "WARNING", "ERROR"):
        op.execute(
            f"INSERT INTO host_log_cuts SELECT revision_id, kind, '{level}', min(time) FROM host_logs "
            "GROUP BY revision_id, kind HAVING count(*) >= 10000"
        )
