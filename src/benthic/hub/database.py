"""The runtime's own tables: the hub, and the sandboxes that are in use.

A change to them needs a module in migrations/.
"""

import sqlalchemy as sql

from benthic.db.engines import open_engine, wait_out_restarts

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
    engine = open_engine(url, "benthic.hub:migrations", "managed_format")
    if engine.dialect.name == "postgresql":
        wait_out_restarts(engine)
    return engine
