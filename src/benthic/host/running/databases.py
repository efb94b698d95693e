"""Where each deployment keeps its threads, and what the dashboard reads there, even while it is down."""

import re
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa
from psycopg import sql

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.db.engines import connect, postgres_engine
from benthic.db.queries import Row, rows
from benthic.host.store import logs
from benthic.server.storage import tables

RECENT_RUNS = 30
RUN_LINES = logs.Query(query="run status=", limit=RECENT_RUNS)
# A traceback may follow it.
_RUN_LINE = re.compile(
    r"run (?P<fields>status=[^\n]*?)(?: cause=(?P<cause>.*?))? ms=(?P<ms>\d{1,12})$", re.S | re.M
)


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


def read(data: Path, url: str | None, run_lines: Sequence[Row]) -> Row:
    """The server soon forgets a run that has no thread, as most scheduled ones are. Its log line stays."""
    runs, crons = tables.runs.c, tables.crons.c
    latest = sa.select(runs.run_id, runs.thread_id, runs.cron_id, runs.status, runs.error)
    dated = latest.add_columns(runs.created_at, runs.updated_at)
    planned = sa.select(crons.cron_id, crons.schedule, crons.timezone, crons.next_run_date, crons.metadata)
    engine = postgres_engine(url) if url else sa.create_engine(f"sqlite:///{data / 'server.db'}")
    try:
        with engine.connect() as db:
            schedules = rows(db, planned.order_by(crons.next_run_date.nulls_last()).limit(200))
            stored = rows(db, dated.order_by(runs.position.desc()).limit(RECENT_RUNS))
    finally:
        engine.dispose()
    for schedule in schedules:
        schedule["name"] = schedule.pop("metadata").get("mda_schedule")
    by_id = {run["run_id"]: run for run in map(_logged_run, reversed(run_lines)) if run}
    for run in stored:  # its own message may quote a secret, which that in the log doesn't
        logged = by_id.get(run["run_id"], {}).get("error")
        by_id[run["run_id"]] = run | {"error": run["error"] and (logged or run["error"].get("error"))}
    newest_first = sorted(by_id.values(), key=lambda run: run["created_at"], reverse=True)
    return {"schedules": schedules, "runs": newest_first[:RECENT_RUNS]}


def _logged_run(line: Row) -> Row | None:
    if not (found := _RUN_LINE.match(line["message"])):
        return None
    fields = dict(re.findall(r"(\w+)=(\S+)", found["fields"]))
    causes = [found["cause"], *re.findall(r"(?m)^(?:\w+\.)*(\w+: .*)", line["message"][found.end() :])]
    return {
        **{name: fields.get(name, "") for name in ("run_id", "thread_id", "status")},
        "cron_id": fields.get("cron_id"),
        "created_at": line["time"] - timedelta(milliseconds=int(found["ms"])),
        "updated_at": line["time"],
        "error": causes[-1] and one_line(causes[-1]),
    }
