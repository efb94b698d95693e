"""Where each deployment keeps its threads: in its folder, or in a PostgreSQL database of its own."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from psycopg import sql

from benthic.base.errors import BenthicError
from benthic.db.engines import connect


def _name(deployment_id: str) -> str:
    return f"mda_{deployment_id.replace('-', '')}"


def url_of(engine: sa.Engine, deployment_id: str, password: str) -> str | None:
    """With a role of its own, so that it can read neither the host's tables nor another deployment's."""
    if engine.dialect.name == "sqlite":
        return None
    name = _name(deployment_id)
    url = engine.url.set(drivername="postgresql", username=name, password=password, database=name)
    url = url.difference_update_query(["options", "user", "password", "dbname"])
    return url.render_as_string(hide_password=False)


def create(engine: sa.Engine, deployment_id: str, password: str) -> None:
    """Harmless to repeat, also after a crash halfway."""
    if engine.dialect.name == "sqlite":
        return
    name = _name(deployment_id)
    try:
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            if not db.scalar(sa.text("SELECT 1 FROM pg_roles WHERE rolname = :name"), {"name": name}):
                db.exec_driver_sql(f"CREATE ROLE {name} LOGIN PASSWORD {sql.quote(password)}")
            if not db.scalar(sa.text("SELECT 1 FROM pg_database WHERE datname = :name"), {"name": name}):
                db.exec_driver_sql(f"GRANT {name} TO CURRENT_USER")
                db.exec_driver_sql(f"CREATE DATABASE {name} OWNER {name}")
            db.exec_driver_sql(f"REVOKE ALL ON DATABASE {name} FROM PUBLIC")
    except sa.exc.DBAPIError as error:
        raise BenthicError(
            f"Can't make the deployment's database: {str(error.orig).splitlines()[0]}. "
            "The role in the host's --database-url needs CREATEDB and CREATEROLE."
        ) from None


def drop(engine: sa.Engine, deployment_id: str) -> None:
    if engine.dialect.name != "sqlite":
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.exec_driver_sql(f"DROP DATABASE IF EXISTS {_name(deployment_id)} WITH (FORCE)")
            db.exec_driver_sql(f"DROP ROLE IF EXISTS {_name(deployment_id)}")


def scrub(file: Path) -> None:
    """SQLite leaves deleted rows readable in its free pages and its write-ahead log."""
    with closing(connect(file, isolation_level=None)) as db:
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
