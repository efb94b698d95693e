"""Routes for threads."""

import re
from contextlib import suppress
from typing import Any
from uuid import uuid4

from langgraph.types import StateUpdate
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies
from benthic.server.api.routing import Call, Routes, paged
from benthic.server.api.state import editing
from benthic.server.running.attempt import command
from benthic.server.storage import threads
from benthic.web.errors import NotFound, Problem
from benthic.web.routing import no_content

routes = Routes()


@routes.on("POST", "/threads")
async def create_thread(call: Call, asked: bodies.ThreadCreate) -> Row:
    thread_id = asked.thread_id or str(uuid4())
    value = asked.model_dump(include={"metadata", "if_exists", "ttl"}, exclude_none=True)
    scope, metadata = await call.stamped("threads", "create", thread_id=thread_id, **value)
    columns = {
        "metadata": metadata,
        "ttl_minutes": asked.ttl.ttl if asked.ttl else call.services.application.thread_ttl,
    }
    is_new = await call.database.run(
        threads.create, scope, thread_id, columns, keep=asked.if_exists != "raise"
    )
    if not is_new:
        scope = await call.authorize("threads", "read", thread_id=thread_id)
    elif asked.supersteps:
        steps = [[_state_update(update) for update in step.updates] for step in asked.supersteps]
        try:
            async with editing(call, scope, thread_id) as (graph, config):
                await graph.abulk_update_state(config, steps)
        except Problem:
            await call.services.delete_thread(scope, thread_id)
            raise
    return await call.database.run(threads.get, scope, thread_id)


def _state_update(update: bodies.Update) -> StateUpdate:
    values: Any = command(update.command.model_dump()) if update.command else update.values
    return StateUpdate(values, update.as_node)


@routes.on("POST", "/threads/search")
async def search_threads(call: Call, asked: bodies.ThreadSearch) -> Response:
    scope = await call.authorize("threads", "search", **asked.model_dump())
    found = await call.database.run(threads.search, scope, asked)
    if asked.extract:
        for thread in found:
            thread["extracted"] = {name: _extract(thread, path) for name, path in asked.extract.items()}
        asked.select += ["extracted"] if asked.select else []
    return paged(found, asked)


def _extract(value: Any, path: str) -> Any:
    """Follows a path such as `values.messages[-1].content`."""
    try:
        for index, key in re.findall(r"\[(-?\d{1,9})\]|([^.\[\]]+)", path):
            value = value[key or int(index)]
    except (LookupError, TypeError):
        return None
    return value


@routes.on("POST", "/threads/count")
async def count_threads(call: Call, asked: bodies.ThreadFilter) -> int:
    scope = await call.authorize("threads", "search", **asked.model_dump(), limit=0, offset=0)
    return await call.database.run(threads.count, scope, asked)


@routes.on("POST", "/threads/prune")
async def prune_threads(call: Call, asked: bodies.Prune) -> Row:
    scopes = {one: await call.authorize("threads", "delete", thread_id=one) for one in asked.thread_ids}
    pruned = 0
    for thread_id, scope in scopes.items():
        with suppress(NotFound):
            await call.services.delete_thread(scope, thread_id)
            pruned += 1
    return {"pruned_count": pruned}


@routes.on("GET", "/threads/{thread_id}")
async def get_thread(call: Call, thread_id: str) -> Row:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    return await call.database.run(threads.get, scope, thread_id)


@routes.on("PATCH", "/threads/{thread_id}")
async def update_thread(call: Call, thread_id: str, asked: bodies.ThreadUpdate) -> Row | Response:
    scope, metadata = await call.stamped("threads", "update", thread_id=thread_id, metadata=asked.metadata)
    minutes = asked.ttl.ttl if asked.ttl else None
    thread = await call.database.run(threads.update, scope, thread_id, metadata, minutes)
    return no_content() if call.request.headers.get("prefer") == "return=minimal" else thread


@routes.on("DELETE", "/threads/{thread_id}")
async def delete_thread(call: Call, thread_id: str) -> Response:
    scope = await call.authorize("threads", "delete", thread_id=thread_id)
    await call.services.delete_thread(scope, thread_id)
    return no_content()


@routes.on("POST", "/threads/{thread_id}/copy")
async def copy_thread(call: Call, thread_id: str) -> Row:
    readable = await call.authorize("threads", "read", thread_id=thread_id)
    copy_id, metadata = str(uuid4()), (await call.database.run(threads.head, readable, thread_id))["metadata"]
    scope, metadata = await call.stamped(
        "threads", "create", thread_id=copy_id, metadata=metadata, if_exists="raise"
    )
    return await call.database.run(threads.copy, readable, thread_id, scope, copy_id, metadata)
