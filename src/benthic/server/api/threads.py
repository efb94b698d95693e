"""Routes for threads."""

import re
from contextlib import suppress
from typing import Any
from uuid import uuid4

from langgraph.types import StateUpdate
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies
from benthic.server.api.routing import ApiCall, ApiRoutes, paged
from benthic.server.api.state import editing
from benthic.server.running.attempt import command
from benthic.server.storage import pruning, threads
from benthic.web.errors import HttpError, NotFound
from benthic.web.routing import no_content

routes = ApiRoutes()


@routes.on("POST", "/threads")
async def create_thread(call: ApiCall, body: bodies.ThreadCreate) -> Row:
    thread_id = body.thread_id or str(uuid4())
    value = body.model_dump(include={"metadata", "if_exists", "ttl"}, exclude_none=True)
    scope, metadata = await call.stamped("threads", "create", thread_id=thread_id, **value)
    columns = {"metadata": metadata} | (
        body.ttl.columns() if body.ttl else call.services.application.thread_ttl
    )
    is_new = await call.database.run(
        threads.create, scope, thread_id, columns, keep=body.if_exists != "raise"
    )
    if not is_new:
        scope = await call.authorize("threads", "read", thread_id=thread_id)
    elif body.supersteps:
        steps = [[_state_update(update) for update in step.updates] for step in body.supersteps]
        try:
            async with editing(call, scope, thread_id) as (graph, config):
                await graph.abulk_update_state(config, steps)
        except HttpError:
            await call.services.delete_thread(scope, thread_id)
            raise
    return await call.database.run(threads.get, scope, thread_id)


def _state_update(update: bodies.Update) -> StateUpdate:
    values: Any = command(update.command.model_dump()) if update.command else update.values
    return StateUpdate(values, update.as_node)


@routes.on("POST", "/threads/search")
async def search_threads(call: ApiCall, body: bodies.ThreadSearch) -> Response:
    scope = await call.authorize("threads", "search", **body.model_dump())
    found = await call.database.run(threads.search, scope, body)
    if body.extract:
        for thread in found:
            thread["extracted"] = {name: _extract(thread, path) for name, path in body.extract.items()}
        body.select += ["extracted"] if body.select else []
    return paged(found, body)


def _extract(value: Any, path: str) -> Any:
    """Follows a path such as `values.messages[-1].content`."""
    try:
        for index, key in re.findall(r"\[(-?\d{1,9})\]|([^.\[\]]+)", path):
            value = value[key or int(index)]
    except (LookupError, TypeError):
        return None
    return value


@routes.on("POST", "/threads/count")
async def count_threads(call: ApiCall, body: bodies.ThreadFilter) -> int:
    scope = await call.authorize("threads", "search", **body.model_dump(), limit=0, offset=0)
    return await call.database.run(threads.count, scope, body)


@routes.on("POST", "/threads/prune")
async def prune_threads(call: ApiCall, body: bodies.Prune) -> Row:
    scopes = {one: await call.authorize("threads", "delete", thread_id=one) for one in body.thread_ids}
    pruned = 0
    for thread_id, scope in scopes.items():
        with suppress(NotFound):
            if body.strategy == "keep_latest":
                await call.database.run(pruning.prune, scope, thread_id)
            else:
                await call.services.delete_thread(scope, thread_id)
            pruned += 1
    return {"pruned_count": pruned}


@routes.on("GET", "/threads/{thread_id}")
async def get_thread(call: ApiCall, thread_id: str) -> Row:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    return await call.database.run(threads.get, scope, thread_id)


@routes.on("PATCH", "/threads/{thread_id}")
async def update_thread(call: ApiCall, thread_id: str, body: bodies.ThreadUpdate) -> Row | Response:
    scope, metadata = await call.stamped("threads", "update", thread_id=thread_id, metadata=body.metadata)
    ttl = body.ttl.columns() if body.ttl else {}
    thread = await call.database.run(threads.update, scope, thread_id, metadata, ttl)
    return no_content() if call.request.headers.get("prefer") == "return=minimal" else thread


@routes.on("DELETE", "/threads/{thread_id}")
async def delete_thread(call: ApiCall, thread_id: str) -> Response:
    scope = await call.authorize("threads", "delete", thread_id=thread_id)
    await call.services.delete_thread(scope, thread_id)
    return no_content()


@routes.on("POST", "/threads/{thread_id}/copy")
async def copy_thread(call: ApiCall, thread_id: str) -> Row:
    readable = await call.authorize("threads", "read", thread_id=thread_id)
    copy_id, metadata = str(uuid4()), (await call.database.run(threads.head, readable, thread_id))["metadata"]
    scope, metadata = await call.stamped(
        "threads", "create", thread_id=copy_id, metadata=metadata, if_exists="raise"
    )
    return await call.database.run(threads.copy, readable, thread_id, scope, copy_id, metadata)
