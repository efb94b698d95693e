"""The runtime's own tables: the hub, and the sandboxes that are in use.

A change to them needs a module in migrations/versions/.
"""

from typing import Any

import sqlalchemy as sql

from benthic.base.errors import BenthicError
from benthic.db.postgres import migrate, postgres_engine, wait_out_restarts

MIGRATIONS = "benthic.managed:migrations"
_BUSY_SECONDS = 30
tables = sql.MetaData()

commits = sql.Table(
    "hub_commits",
    tables,
    sql.Column("repo", sql.Text, primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("hash", sql.Text, nullable=False, unique=True),
    sql.Column("created", sql.Double, nullable=False),
)
# A row is one version of one file. It belongs to the commits from `since` to just before `until`.
versions = sql.Table(
    "hub_files",
    tables,
    sql.Column("repo", sql.Text, primary_key=True),
    sql.Column("path", sql.Text, primary_key=True),
    sql.Column("since", sql.Integer, primary_key=True),
    sql.Column("until", sql.Integer),
    sql.Column("content", sql.Text, nullable=False),
    sql.Index("hub_files_in_use", "repo", "until"),
)
sandboxes = sql.Table(
    "managed_sandboxes",
    tables,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("vendor", sql.Text, nullable=False),
    sql.Column("key", sql.Text, unique=True),  # whose it is; empty until its setup has succeeded
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("used", sql.Double, nullable=False),
)


def open_database(url: str) -> sql.Engine:
    try:
        if is_sqlite := url.startswith("sqlite:"):
            engine = sql.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
            sql.event.listen(engine, "connect", _use_write_ahead_log)
        else:
            engine = postgres_engine(url, pool_size=2, pool_pre_ping=True)
            wait_out_restarts(engine)
        with engine.begin() as connection:
            if is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrate(connection, MIGRATIONS, version_table="managed_format")
    except sql.exc.SQLAlchemyError as error:
        raise BenthicError(f"Can't open the hub's database: {getattr(error, 'orig', error)}") from error
    return engine


def _use_write_ahead_log(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
