"""Routes that start, list and cancel runs."""

from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies
from benthic.server.api.routing import ApiCall, ApiRoutes, paged, selected
from benthic.server.api.state import check_address
from benthic.server.storage import runs, threads
from benthic.server.storage.filters import Scope
from benthic.server.storage.tables import UNFINISHED
from benthic.web.errors import NotFound
from benthic.web.routing import no_content, reply

routes = ApiRoutes()


def run_path(run: Row) -> str:
    return f"/threads/{run['thread_id']}/runs/{run['run_id']}"


async def admit(call: ApiCall, thread_id: str | None, body: bodies.RunCreate) -> runs.NewRun:
    new = await call.admission.admit(call.caller, thread_id, body)
    if body.webhook:
        call.services.webhooks.check(body.webhook)
    take_headers(call, new.columns["kwargs"])
    return new


def take_headers(call: ApiCall, settings: Any) -> None:
    """Puts the app's `configurable_headers` in a run's or a cron's config."""
    if not (choice := call.services.application.http.configurable_headers):
        return
    configurable = settings.setdefault("config", {}).setdefault("configurable", {})
    # A body can't stand in for a header, which may be a proxy's to set.
    for given in (configurable, settings.get("context", {})):
        for name in [name for name in given if "_" not in name and choice.takes(name)]:
            del given[name]
    configurable |= {name: text for name, text in call.request.headers.items() if choice.takes(name)}


async def start(call: ApiCall, thread_id: str | None, *requests: bodies.RunCreate) -> list[Row]:
    batch = [await admit(call, thread_id, body) for body in requests]
    for new in batch:
        if address := new.columns["kwargs"]["checkpoint"]:
            if new.new_thread is None:
                await call.database.run(threads.head, new.scope, new.columns["thread_id"])
            await check_address(call, new.columns["thread_id"], address)
    # After a stall its caller may have given up and asked another replica, which would make two runs.
    if await call.request.is_disconnected():
        raise ClientDisconnect
    await call.services.runner.submit(batch)
    return [selected(dict(new.columns), runs.SHOWN) for new in batch]


@routes.on("POST", "/runs", "/threads/{thread_id}/runs")
async def create_run(call: ApiCall, body: bodies.RunCreate, thread_id: str | None = None) -> Response:
    [run] = await start(call, thread_id, body)
    return reply(run, headers={"Content-Location": run_path(run)})


@routes.on("POST", "/runs/batch")
async def create_runs(call: ApiCall, body: bodies.RunBatch) -> list[Row]:
    return await start(call, None, *body.root) if body.root else []


@routes.on("GET", "/threads/{thread_id}/runs")
async def list_runs(call: ApiCall, thread_id: str, body: bodies.RunList) -> Response:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    return paged(await call.database.run(runs.of_thread, scope, thread_id, body), body)


@routes.on("GET", "/threads/{thread_id}/runs/{run_id}")
async def get_run(call: ApiCall, thread_id: str, run_id: str) -> Row:
    scope = await call.authorize("threads", "read", thread_id=thread_id, run_id=run_id)
    return await call.database.run(runs.get, scope, thread_id, run_id)


@routes.on("DELETE", "/threads/{thread_id}/runs/{run_id}")
async def delete_run(call: ApiCall, thread_id: str, run_id: str) -> Response:
    scope = await call.authorize("threads", "delete", thread_id=thread_id, run_id=run_id)
    await call.database.run(runs.delete, scope, thread_id, run_id)
    return no_content()


@routes.on("POST", "/threads/{thread_id}/runs/{run_id}/cancel")
async def cancel_run(call: ApiCall, thread_id: str, run_id: str, body: bodies.Cancel) -> Response:
    """A run that has finished is left as it is."""
    scope = await call.authorize("threads", "update", thread_id=thread_id, action=body.action, metadata={})
    await call.database.run(runs.get, scope, thread_id, run_id)
    await _cancel(call, scope, bodies.CancelMany(thread_id=thread_id, run_ids=[run_id], **body.model_dump()))
    return Response(status_code=204 if body.wait else 202)


@routes.on("POST", "/runs/cancel")
async def cancel_runs(call: ApiCall, body: bodies.CancelMany) -> Response:
    scope = await call.authorize(
        "threads", "update", thread_id=body.thread_id, action=body.action, metadata={}
    )
    if body.thread_id and not await call.database.run(threads.find, scope, body.thread_id):
        raise NotFound("Thread", body.thread_id)
    await _cancel(call, scope, body)
    return no_content()


async def _cancel(call: ApiCall, scope: Scope, body: bodies.CancelMany) -> None:
    cancelled = await call.services.runner.cancel(scope, body, "requested")
    if not body.wait:
        return
    for each in cancelled:
        thread_id, run_id = each["thread_id"], each["run_id"]
        with call.services.feeds.watch(thread_id) as watch:
            while (run := await call.database.run(runs.progress, run_id)) and run["status"] in UNFINISHED:
                await watch.changed()
