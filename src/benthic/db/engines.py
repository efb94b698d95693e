"""Connections to SQLite and PostgreSQL, and changes of schema, for every part that keeps tables."""

import sqlite3
import time
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.base.storage import (
    NewerFormat,
    open_sqlite,
)

# How long work waits for a database that is restarting.
OUTAGE_SECONDS = 30.0
_MIGRATION_LOCK = 0x6D6461  # any number that all replicas agree on
_CONNECTION_DEFAULTS = {
    "client_encoding": "utf8",
    # Without these, a machine that vanishes leaves its callers waiting for many minutes.
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}


def postgres_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise BenthicError("Write the database's URL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    if "@" in (url.host or ""):  # the driver's error would show the rest of the password
        raise BenthicError("The password in the database's URL holds an @. Write that as %40.")
    return url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query})


def postgres_engine(text: str, *, idle_seconds: int = 15, **options: Any) -> sa.Engine:
    """PostgreSQL ends a transaction left open for `idle_seconds`, so a frozen process keeps no locks."""
    url = postgres_url(text)
    engine = sa.create_engine(url, hide_parameters=True, **options)

    @sa.event.listens_for(engine, "connect")
    def limit_idling(connection: Any, _record: object) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = '{idle_seconds}s'")
        connection.commit()

    try:
        with engine.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    except sa.exc.DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise BenthicError(f"Can't connect to PostgreSQL: {cause}") from error
    if encoding != "UTF8":
        raise BenthicError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")
    return engine


def wait_out_restarts(engine: sa.Engine) -> None:
    """Makes a new connection wait for the database to come back, instead of failing."""

    @sa.event.listens_for(engine, "do_connect")
    def connect(dialect: Any, _record: object, args: Any, keywords: Any) -> Any:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return dialect.connect(*args, **keywords)
            except dialect.loaded_dbapi.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)


def migrate(connection: sa.Connection, scripts: str, *, version_table: str) -> None:
    """Applies the missing Alembic scripts in the caller's transaction, so that all happen or none.

    `scripts` is a folder, or `package:folder`. On SQLite, begin that transaction with BEGIN IMMEDIATE.
    """
    from alembic import command  # slow to load, and `mda runs` only reads
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    config = Config(attributes={"connection": connection, "version_table": version_table})
    locations = {"script_location": "benthic:db", "version_locations": scripts, "path_separator": "newline"}
    for name, value in locations.items():
        config.set_main_option(name, value)
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    context = MigrationContext.configure(connection, opts={"version_table": version_table})
    if (found := context.get_current_revision()) and found not in known:
        raise NewerFormat(f"The database, in format {found},")
    command.upgrade(config, "head")


def connect(file: Path, synchronous: str = "NORMAL", **options: Any) -> sqlite3.Connection:
    """Open a server's SQLite file, with a write-ahead log."""
    connection = open_sqlite(file, **options)
    try:
        # Even NORMAL survives any crash of ours, but a power cut may drop its last commits.
        connection.executescript(
            f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}; PRAGMA foreign_keys=ON"
        )
    except sqlite3.DatabaseError as error:
        raise BenthicError(f"Can't open {file}: {error}. Restore it, or pass another --data.") from error
    return connection


def open_engine(url: str, scripts: str, version_table: str, *, one_at_a_time: bool = False) -> sa.Engine:
    """Open and migrate a database of either kind. `one_at_a_time` queues the transactions of a SQLite one."""
    if url.startswith("sqlite:"):
        file = Path(url.removeprefix("sqlite:///"))
        # With one connection, threads queue for it. With more, they sleep in SQLite's busy handler.
        pool: dict[str, Any] = {"pool_size": 1, "max_overflow": 0} if one_at_a_time else {}
        creator = partial(connect, file, "NORMAL" if one_at_a_time else "FULL")
        engine = sa.create_engine(url, creator=creator, hide_parameters=True, **pool)
    else:
        engine = postgres_engine(url, pool_pre_ping=True, pool_size=5 if one_at_a_time else 2)
    try:
        with engine.begin() as connection:
            _begin_immediately(connection)
            migrate(connection, scripts, version_table=version_table)
    except (sa.exc.SQLAlchemyError, OSError) as error:
        raise BenthicError(f"Can't open the database: {getattr(error, 'orig', error)}") from error
    if one_at_a_time:
        sa.event.listen(engine, "begin", _begin_immediately)
    return engine


def _begin_immediately(connection: sa.Connection) -> None:
    """SQLite's driver would begin only at the first write, after another process may have changed things."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
