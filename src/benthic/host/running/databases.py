"""The database that each deployment gets on a PostgreSQL host."""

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
    url = url.difference_update_query(["options", "user", "password", "dbname", "passfile", "service"])
    return url.render_as_string(hide_password=False)


def files_needed(engine: sa.Engine) -> list[Path]:
    """List the certificates and the socket by which a deployment reaches PostgreSQL."""
    if engine.dialect.name == "sqlite":
        return []
    with engine.connect() as db:
        server = db.connection.pgconn.host.decode()
    names = ("sslrootcert", "sslcrl", "sslcert", "sslkey")
    return [
        Path(path)
        for path in (server, *(str(engine.url.query.get(name)) for name in names))
        if path[:1] == "/"
    ]


def create(engine: sa.Engine, deployment_id: str, password: str) -> None:
    """Make the role and its database. Harmless to repeat, also after a crash halfway."""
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
    drop_copy(engine, deployment_id)
    name = _name(deployment_id)
    _on_postgres(engine, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)", f"DROP ROLE IF EXISTS {name}")


def copy(engine: sa.Engine, deployment_id: str) -> None:
    name = _name(deployment_id)
    _on_postgres(
        engine,
        # PostgreSQL copies no database that is in use, and a killed process's queries may still be running.
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'",
        f"CREATE DATABASE {name}_before TEMPLATE {name} OWNER {name} ALLOW_CONNECTIONS false",
        f"REVOKE ALL ON DATABASE {name}_before FROM PUBLIC",
    )


def restore_copy(engine: sa.Engine, deployment_id: str) -> None:
    """Put the copy in the database's place, if that is still to do."""
    name = _name(deployment_id)
    if _on_postgres(engine, f"SELECT 1 FROM pg_database WHERE datname = '{name}_before'"):
        _on_postgres(
            engine,
            f"DROP DATABASE IF EXISTS {name} WITH (FORCE)",
            f"ALTER DATABASE {name}_before ALLOW_CONNECTIONS true",
            f"ALTER DATABASE {name}_before RENAME TO {name}",
        )


def drop_copy(engine: sa.Engine, deployment_id: str) -> None:
    _on_postgres(engine, f"DROP DATABASE IF EXISTS {_name(deployment_id)}_before WITH (FORCE)")


def _on_postgres(engine: sa.Engine, *statements: str) -> bool:
    """Run each by itself, and say whether the last found a row. On SQLite there is nothing to do."""
    if engine.dialect.name == "sqlite":
        return False
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        return [db.exec_driver_sql(statement).rowcount for statement in statements][-1] > 0


def scrub(file: Path) -> None:
    """SQLite leaves deleted rows readable in its free pages and its write-ahead log."""
    with closing(connect(file, isolation_level=None)) as db:
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
