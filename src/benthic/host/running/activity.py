"""How a host asks a revision for its schedules, run records and metrics.

The revision's process reads its own tables, since only its own Benthic knows them.
"""

import asyncio
import hmac
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx2
import sqlalchemy as sa
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from benthic.db.queries import Row, first, rows
from benthic.managed.identity.caller import BACKEND, KEY_HOLDER, OPERATOR, Caller
from benthic.server.records import reading
from benthic.server.records.queries import RunsQuery, UsageQuery
from benthic.server.storage import tables
from benthic.web.routing import MB, reply

_PREFIX = "/_host/"
_MAX_BYTES, _ANSWER_SECONDS = 16 * MB, 10


class ListedSchedule(BaseModel):
    cron_id: str
    name: str | None
    schedule: str
    timezone: str | None
    next_run_date: AwareDatetime | None
    enabled: bool | None = None


class Activity(BaseModel):
    """Hosts and revisions of different versions exchange this, so a new field needs a default."""

    schedules: list[ListedSchedule] | None = None  # None if the revision didn't say


class RevisionTooOld(Exception):
    pass


class RevisionSilent(Exception):
    pass


class _OperatorRoute(Route):
    """Exists only for the host, and for those whom the host has found to hold a key of the workspace."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        if match == Match.NONE:
            return match, found
        headers, secret = Headers(scope=scope), os.environ.get("MDA_OPERATOR_SECRET", "")
        proof = headers.get(OPERATOR) or headers.get(KEY_HOLDER, "").partition(" ")[2]
        is_operator = secret and hmac.compare_digest(proof.encode(), secret.encode())
        return (match, found) if is_operator else (Match.NONE, {})


def operator_routes(data: Path, database_url: str | None) -> list[Route]:
    """Return the routes by which a revision's process tells its host."""
    engine = cache(lambda: reading.open_tables(data, database_url))

    def route(path: str, read: Callable[[sa.Connection, Row], Row | None]) -> Route:
        def respond(request: Request) -> Response:
            with engine().connect() as db:
                return reply(read(db, {**request.query_params, **request.path_params}) or {})

        return _OperatorRoute(_PREFIX + path, respond)

    return [
        route("activity", lambda db, _: {"schedules": _schedules(db)}),
        route("runs", lambda db, given: reading.list_runs(db, RunsQuery(**given))),
        route("runs/{run_id}", lambda db, given: reading.get_run(db, given["run_id"])),
        route("usage", lambda db, given: reading.usage(db, UsageQuery(**given))),
        route("runs/{run_id}/thread", lambda db, given: _thread_of(db, given["run_id"])),
        _OperatorRoute("/metrics", lambda _: Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)),
    ]


def _schedules(db: sa.Connection) -> list[Row]:
    crons = tables.crons.c
    planned = sa.select(crons.cron_id, crons.schedule, crons.timezone, crons.next_run_date, crons.metadata)
    planned = planned.add_columns(crons.enabled)
    schedules = rows(db, planned.order_by(crons.next_run_date.nulls_last()).limit(200))
    for schedule in schedules:
        schedule["name"] = (name := schedule.pop("metadata").get("mda_schedule")) and str(name)
    return schedules


def _thread_of(db: sa.Connection, run_id: str) -> Row:
    """Whose thread a run was in, so that the dashboard can open it as that actor, or say why it can't.

    It names only a trusted backend's actor, as whom an operator may chat anyway.
    A thread has only a hash of its owner, and a record has TENANT/ACTOR, where either may hold a slash.
    """
    run_records, threads = tables.run_records, tables.threads
    joined = run_records.join(threads, threads.c.thread_id == run_records.c.thread_id)
    query = sa.select(run_records.c.caller, threads.c.metadata).select_from(joined)
    if not (found := first(db, query.where(run_records.c.run_id == run_id))):
        return {"exists": False}
    name = found["caller"] or ""
    splits = [Caller(BACKEND, name[at + 1 :], name[:at]) for at, each in enumerate(name) if each == "/"]
    for caller in (Caller(BACKEND, name), *splits):
        if found["metadata"].get("owner") in (caller.key("actor"), caller.key("tenant")):
            return {"exists": True, "actor": caller.actor, "tenant": caller.tenant}
    return {"exists": True}


async def ask(transport: httpx2.AsyncHTTPTransport, secret: str, path: str, query: Row | None = None) -> Row:
    request = httpx2.Request(
        "GET", f"http://localhost{_PREFIX}{path}", params=query, headers={OPERATOR: secret}
    )
    with suppress(httpx2.TransportError, TimeoutError, ValueError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            answer, body = await transport.handle_async_request(request), bytearray()
            try:
                async for chunk in answer.aiter_raw():
                    body += chunk
                    if len(body) > _MAX_BYTES:
                        break
            finally:
                await answer.aclose()
        if answer.status_code == 404:
            raise RevisionTooOld
        if answer.is_success and isinstance(told := from_json(body), dict):
            return told
    raise RevisionSilent


async def ask_revision(transport: httpx2.AsyncHTTPTransport, operator_secret: str) -> Activity:
    """Return what it says, or nothing if it is down or too old to be asked."""
    with suppress(RevisionTooOld, RevisionSilent, ValidationError):
        return Activity.model_validate(await ask(transport, operator_secret, "activity"))
    return Activity()
