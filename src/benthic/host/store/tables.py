"""The host's tables. A change here needs a module in migrations/."""

from typing import Any

import sqlalchemy as sa

from benthic.db.queries import Moment, Serial

schema = sa.MetaData()


def _required(name: str, kind: Any, *rest: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *rest, nullable=False, **options)


def _owner(name: str, column: str) -> sa.Column[Any]:
    return _required(name, sa.Text, sa.ForeignKey(column, ondelete="CASCADE"))


# One sealed value, by which a wrong secret key is noticed at the start.
seal = sa.Table("host_seal", schema, sa.Column("proof", sa.Text, primary_key=True))

workspaces = sa.Table(
    "host_workspaces",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    _required("created_at", Moment),
    sa.Column("secrets", sa.Text),  # sealed, like every column of that name
)

keys = sa.Table(
    "host_keys",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    _owner("workspace", "host_workspaces.id"),
    _required("hash", sa.Text, unique=True),
    _required("name", sa.Text),
    _required("created_at", Moment),
    sa.Column("revoked_at", Moment),
)

sessions = sa.Table(
    "host_sessions",
    schema,
    sa.Column("hash", sa.Text, primary_key=True),
    _owner("key_id", "host_keys.id"),
    _required("expires_at", Moment),
)

deployments = sa.Table(
    "host_deployments",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    _owner("workspace", "host_workspaces.id"),
    _required("name", sa.Text),
    _required("slug", sa.Text, unique=True),  # what follows /agents/
    _required("type", sa.Text),
    sa.Column("live_revision", sa.Text),
    _required("secrets", sa.Text),  # for a first revision that brings none
    _required("database_password", sa.Text),  # sealed
    _required("deleting", sa.Boolean),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    sa.UniqueConstraint("workspace", "name"),
)

revisions = sa.Table(
    "host_revisions",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    _owner("deployment_id", "host_deployments.id"),
    _required("number", sa.Integer),
    sa.Column("restores", sa.Integer),  # the number of the revision that it is a copy of
    _required("build", sa.Text),  # the name of its folder, which its copies share
    _required("status", sa.Text),
    sa.Column("problem", sa.Text),
    _required("secrets", sa.Text),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    sa.UniqueConstraint("deployment_id", "number"),
)

logs = sa.Table(
    "host_logs",
    schema,
    sa.Column("id", Serial, primary_key=True),
    _owner("revision_id", "host_revisions.id"),
    _required("kind", sa.Text),  # build or deploy
    _required("time", Moment),
    _required("level", sa.Text),
    _required("message", sa.Text),
    sa.Column("run_id", sa.Text),  # of the run that wrote it
    sa.Index("ix_host_logs_revision", "revision_id", "kind", "id"),
    sa.Index("ix_host_logs_level", "revision_id", "kind", "level", "id"),
    sa.Index("ix_host_logs_run", "revision_id", "kind", "run_id"),
    sqlite_autoincrement=True,  # a reader that follows by id must never see one again
)

# Up to when a log's lines of one level have been deleted.
log_cuts = sa.Table(
    "host_log_cuts",
    schema,
    _owner("revision_id", "host_revisions.id"),
    _required("kind", sa.Text),
    _required("level", sa.Text),
    _required("until", Moment),
    sa.PrimaryKeyConstraint("revision_id", "kind", "level"),
)

# A repo's files are in the hub's own tables, under its id.
repos = sa.Table(
    "host_repos",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    _owner("workspace", "host_workspaces.id"),
    _required("handle", sa.Text),
    _required("type", sa.Text),
    sa.Column("description", sa.Text),
    sa.Column("readme", sa.Text),
    _required("tags", sa.JSON),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    sa.UniqueConstraint("workspace", "handle"),
)
