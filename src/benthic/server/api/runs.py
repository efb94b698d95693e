"""Routes that start, list and cancel runs."""

from starlette.requests import ClientDisconnect
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies
from benthic.server.api.routing import Call, Routes, paged
from benthic.server.api.state import check_address
from benthic.server.storage import runs, threads
from benthic.server.storage.tables import UNFINISHED
from benthic.web.errors import NotFound
from benthic.web.routing import no_content, reply

routes = Routes()


def run_path(run: Row) -> str:
    return f"/threads/{run['thread_id']}/runs/{run['run_id']}"


async def start(call: Call, thread_id: str | None, *requests: bodies.RunCreate) -> list[Row]:
    batch = [await call.admission.admit(call.caller, thread_id, asked) for asked in requests]
    for new in batch:
        if address := new.columns["kwargs"]["checkpoint"]:
            if new.new_thread is None:
                await call.database.run(threads.head, new.scope, new.columns["thread_id"])
            await check_address(call, new.columns["thread_id"], address)
    # After a stall its caller may have given up and asked another replica, which would make two runs.
    if await call.request.is_disconnected():
        raise ClientDisconnect
    await call.services.runner.submit(batch)
    return [{name: new.columns[name] for name in runs.SHOWN} for new in batch]


@routes.on("POST", "/runs", "/threads/{thread_id}/runs")
async def create_run(call: Call, asked: bodies.RunCreate, thread_id: str | None = None) -> Response:
    [run] = await start(call, thread_id, asked)
    return reply(run, headers={"Content-Location": run_path(run)})


@routes.on("POST", "/runs/batch")
async def create_runs(call: Call, asked: bodies.RunBatch) -> list[Row]:
    return await start(call, None, *asked.root) if asked.root else []


@routes.on("GET", "/threads/{thread_id}/runs")
async def list_runs(call: Call, thread_id: str, asked: bodies.RunList) -> Response:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    return paged(await call.database.run(runs.of_thread, scope, thread_id, asked), asked)


@routes.on("GET", "/threads/{thread_id}/runs/{run_id}")
async def get_run(call: Call, thread_id: str, run_id: str) -> Row:
    scope = await call.authorize("threads", "read", thread_id=thread_id, run_id=run_id)
    return await call.database.run(runs.get, scope, thread_id, run_id)


@routes.on("DELETE", "/threads/{thread_id}/runs/{run_id}")
async def delete_run(call: Call, thread_id: str, run_id: str) -> Response:
    scope = await call.authorize("threads", "delete", thread_id=thread_id, run_id=run_id)
    await call.database.run(runs.delete, scope, thread_id, run_id)
    return no_content()


@routes.on("POST", "/threads/{thread_id}/runs/{run_id}/cancel")
async def cancel_run(call: Call, thread_id: str, run_id: str, asked: bodies.Cancel) -> Response:
    """A run that has finished is left as it is."""
    scope = await call.authorize("threads", "update", thread_id=thread_id, action=asked.action, metadata={})
    await call.database.run(runs.get, scope, thread_id, run_id)
    one = bodies.CancelMany.model_validate(
        {"thread_id": thread_id, "run_ids": [run_id], "action": asked.action}
    )
    with call.services.feeds.watch(thread_id) as watch:
        await call.services.runner.cancel(scope, one, "requested")
        while (
            asked.wait
            and (run := await call.database.run(runs.progress, run_id))
            and run["status"] in UNFINISHED
        ):
            await watch.changed()
    return Response(status_code=204 if asked.wait else 202)


@routes.on("POST", "/runs/cancel")
async def cancel_runs(call: Call, asked: bodies.CancelMany) -> Response:
    scope = await call.authorize(
        "threads", "update", thread_id=asked.thread_id, action=asked.action, metadata={}
    )
    if asked.thread_id and not await call.database.run(threads.find, scope, asked.thread_id):
        raise NotFound("Thread", asked.thread_id)
    await call.services.runner.cancel(scope, asked, "requested")
    return no_content()
