"""A deployment's schedules and recent runs, for the dashboard.

The revision's process reads its own tables, since only its own Benthic knows them. It soon forgets a run
that has no thread, as most scheduled ones are, so the host adds those that the log reported.
"""

import asyncio
import hmac
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import httpx2
import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benthic.db.engines import postgres_engine
from benthic.db.queries import Row, rows
from benthic.managed.identity.caller import OPERATOR
from benthic.server.storage import tables

RECENT_RUNS = 30
_PATH = "/_host/activity"
_MAX_BYTES, _ANSWER_SECONDS = 2**20, 10


class ListedSchedule(BaseModel):
    cron_id: str
    name: str | None
    schedule: str
    timezone: str | None
    next_run_date: AwareDatetime | None


class ListedRun(BaseModel):
    run_id: str
    thread_id: str
    cron_id: str | None
    status: str
    error: str | None
    created_at: AwareDatetime
    updated_at: AwareDatetime


class Activity(BaseModel):
    """Hosts and revisions of different versions exchange this, so a new field needs a default."""

    schedules: list[ListedSchedule] | None = None  # None if the revision didn't say
    runs: list[ListedRun] = []


def activity_route(data: Path, database_url: str | None) -> Route:
    """Return the route by which a revision's process tells its host."""
    secret = os.environ.get("MDA_OPERATOR_SECRET", "").encode()

    def respond(request: Request) -> Response:
        if not (secret and hmac.compare_digest(request.headers.get(OPERATOR, "").encode(), secret)):
            return Response(status_code=404)
        return Response(_read(data, database_url).model_dump_json(), media_type="application/json")

    return Route(_PATH, respond)


def _read(data: Path, url: str | None) -> Activity:
    runs, crons = tables.runs.c, tables.crons.c
    latest = sa.select(*(runs[name] for name in ListedRun.model_fields)).order_by(runs.position.desc())
    planned = sa.select(crons.cron_id, crons.schedule, crons.timezone, crons.next_run_date, crons.metadata)
    engine = postgres_engine(url) if url else sa.create_engine(f"sqlite:///{data / 'server.db'}")
    try:
        with engine.connect() as db:
            schedules = rows(db, planned.order_by(crons.next_run_date.nulls_last()).limit(200))
            stored = rows(db, latest.limit(RECENT_RUNS))
    finally:
        engine.dispose()
    for schedule in schedules:
        schedule["name"] = (name := schedule["metadata"].get("mda_schedule")) and str(name)
    for run in stored:  # only its kind: the message may quote a secret, which that in the log doesn't
        run["error"] = run["error"] and run["error"].get("error")
    return Activity.model_validate({"schedules": schedules, "runs": stored})


async def ask_revision(transport: httpx2.AsyncHTTPTransport, operator_secret: str) -> Activity:
    """Return what it says, or nothing if it is down or too old to be asked."""
    request = httpx2.Request("GET", f"http://localhost{_PATH}", headers={OPERATOR: operator_secret})
    with suppress(httpx2.TransportError, TimeoutError, ValidationError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            reply, body = await transport.handle_async_request(request), b""
            try:
                async for chunk in reply.aiter_raw():
                    if len(body := body + chunk) > _MAX_BYTES:
                        break
            finally:
                await reply.aclose()
        return Activity.model_validate_json(body)
    return Activity()


def with_logged_runs(told: Activity, lines: Sequence[Row]) -> Activity:
    """Add the runs of log lines, which come newest first."""
    by_id = {}
    for line in reversed(lines):
        began = line["time"] - timedelta(milliseconds=line["run"]["ms"])
        by_id[line["run"]["run_id"]] = ListedRun(**line["run"], created_at=began, updated_at=line["time"])
    for run in told.runs:
        if run.error and (logged := by_id.get(run.run_id)):
            run.error = logged.error or run.error
        by_id[run.run_id] = run
    newest_first = sorted(by_id.values(), key=lambda run: run.created_at, reverse=True)
    return Activity(schedules=told.schedules, runs=newest_first[:RECENT_RUNS])
