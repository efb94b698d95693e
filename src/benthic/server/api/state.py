"""Routes for a thread's state. It is always read through the graph, which alone can replay delta channels."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.errors import InvalidUpdateError

from benthic.db.queries import Row
from benthic.server import bodies, graphs, wire
from benthic.server.api.routing import ApiCall, ApiRoutes
from benthic.server.graphs import Graph
from benthic.server.storage import checkpoints, threads
from benthic.server.storage.filters import Scope
from benthic.server.storage.leases import EditLease, under
from benthic.web.errors import Invalid, NotFound, Unavailable
from benthic.web.routing import Json

routes = ApiRoutes()


def _config(call: ApiCall, thread: Row) -> RunnableConfig | None:
    """None for a thread that no graph has run on, and whose metadata names none."""
    graph_id = thread["graph_id"] or thread["metadata"].get("graph_id")
    if not isinstance(graph_id, str):
        return None
    own = {"thread_id": thread["thread_id"], "assistant_id": thread["assistant_id"], "graph_id": graph_id}
    return graphs.runnable(
        {"configurable": thread["config"].get("configurable", {})}, call.caller.user, **own
    )


def _at(config: RunnableConfig, address: Json) -> RunnableConfig:
    return {"configurable": config["configurable"] | address}


async def check_address(call: ApiCall, thread_id: str, address: Json) -> None:
    if not (checkpoint_id := address.get("checkpoint_id")):
        return
    if not await call.database.run(checkpoints.exists, thread_id, address["checkpoint_ns"], checkpoint_id):
        raise NotFound("Checkpoint", checkpoint_id)


def _shown(snapshot: Any, names: Sequence[str]) -> Json:
    state = wire.state(snapshot)
    if not names:
        return state
    chosen = {name: state[name] for name in names if name in state}
    keys = [name.removeprefix("values.") for name in names if name.startswith("values.")]
    if keys and "values" not in chosen and isinstance(state["values"], dict):
        chosen["values"] = {key: state["values"][key] for key in keys if key in state["values"]}
    return chosen


async def read_state(call: ApiCall, thread: Row, body: bodies.StateQuery) -> Json:
    await check_address(call, thread["thread_id"], address := body.address())
    if not (config := _config(call, thread)):
        return _shown(None, body.select)
    async with call.services.graphs.open(config, "threads.read") as graph:
        try:
            return _shown(await graph.aget_state(_at(config, address), subgraphs=body.subgraphs), body.select)
        except ValueError as error:  # no such subgraph
            raise Invalid(str(error)) from error


@routes.on("POST", "/threads/{thread_id}/state/checkpoint")
@routes.on("GET", "/threads/{thread_id}/state", "/threads/{thread_id}/state/{checkpoint_id}")
async def get_state(
    call: ApiCall, thread_id: str, body: bodies.StateQuery, checkpoint_id: Any = None
) -> Json:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    body.checkpoint_id = checkpoint_id or body.checkpoint_id
    return await read_state(call, await call.database.run(threads.head, scope, thread_id), body)


@routes.on("POST", "/threads/{thread_id}/history")
@routes.on("GET", "/threads/{thread_id}/history")
async def get_history(call: ApiCall, thread_id: str, body: bodies.HistoryQuery) -> list[Json]:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    if not (config := _config(call, await call.database.run(threads.head, scope, thread_id))):
        return []
    before: Any = body.before
    if isinstance(before, dict):
        before = bodies.Checkpoint.model_validate(before.get("configurable", before)).checkpoint_id
    async with call.services.graphs.open(config, "threads.read") as graph:
        history = graph.aget_state_history(
            _at(config, body.address()),
            filter=body.metadata,
            before={"configurable": {"checkpoint_id": before}} if before else None,
            limit=body.limit,
        )
        try:
            return [_shown(snapshot, body.select) async for snapshot in history]
        except ValueError as error:  # no such subgraph, or a key that can't be searched by
            raise Invalid(str(error)) from error


@asynccontextmanager
async def editing(call: ApiCall, scope: Scope, thread_id: str) -> AsyncIterator[tuple[Graph, RunnableConfig]]:
    """Holds the thread, so that no run starts on it meanwhile."""
    services, changes = call.services, {}
    lease = EditLease(thread_id, f"{services.replicas.me}/{uuid4().hex}")
    with services.feeds.watch(thread_id) as watch:
        while not (thread := await call.database.run(threads.hold, scope, lease)):
            await watch.changed()
    try:
        if not (config := _config(call, thread)):
            raise Invalid("No graph has run on this thread. Start a run, or put `graph_id` in its metadata.")
        async with services.graphs.open(config, "threads.update") as graph:
            try:
                with under(lease):
                    yield graph, config
            except (InvalidUpdateError, LookupError, NotImplementedError, TypeError, ValueError) as error:
                raise Invalid(f"The graph refused this update: {error}") from error
            changes = wire.thread_summary(await graph.aget_state(config))
            changes["graph_id"] = config["configurable"]["graph_id"]
    finally:
        await _release(call, lease, changes)
        services.feeds.notify(thread_id)
        services.runner.wake()


async def _release(call: ApiCall, lease: EditLease, changes: Row) -> None:
    """However long the database is away: nobody else frees a live replica's hold."""
    while True:
        with suppress(Unavailable):
            return await call.database.run(threads.release, lease, changes)


@routes.on("POST", "/threads/{thread_id}/state")
async def update_state(call: ApiCall, thread_id: str, body: bodies.StateUpdate) -> Json:
    scope = await call.authorize("threads", "update", thread_id=thread_id, metadata={})
    async with editing(call, scope, thread_id) as (graph, config):
        await check_address(call, thread_id, address := {"checkpoint_ns": ""} | body.address())
        saved = wire.checkpoint(await graph.aupdate_state(_at(config, address), body.values, body.as_node))
    assert saved
    return {"checkpoint": saved, "configurable": saved, "checkpoint_id": saved["checkpoint_id"]}
