"""Routes for assistants, and for the shape of their graphs."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from langchain_core.utils.pydantic import create_model_v2 as create_model
from pydantic import PydanticUserError
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies, graphs
from benthic.server.api.routing import ApiCall, ApiRoutes, paged
from benthic.server.graphs import Graph
from benthic.server.sdk_compat import has_handler
from benthic.server.storage import assistants, threads
from benthic.server.storage.filters import Scope
from benthic.web.errors import Forbidden, NotFound
from benthic.web.routing import Json, no_content

routes = ApiRoutes()


@routes.on("POST", "/assistants")
async def create_assistant(call: ApiCall, body: bodies.AssistantCreate) -> Row:
    assistant_id = body.assistant_id or str(uuid4())
    value: Row = body.model_dump() | {"assistant_id": assistant_id, "config": body.config.given()}
    scope = await call.caller.authorize("assistants", "create", value)
    call.services.graphs.check(value["graph_id"])
    settings = {name: value[name] for name in assistants.SETTINGS} | {"name": value["name"] or "Untitled"}
    keep = body.if_exists == "do_nothing"
    return await call.database.run(assistants.create, scope, assistant_id, settings, keep=keep)


@routes.on("POST", "/assistants/search")
async def search_assistants(call: ApiCall, body: bodies.AssistantSearch) -> Response:
    scope = await call.authorize("assistants", "search", **body.model_dump())
    return paged(await call.database.run(assistants.search, scope, call.services.graphs.sources, body), body)


@routes.on("POST", "/assistants/count")
async def count_assistants(call: ApiCall, body: bodies.AssistantFilter) -> int:
    scope = await call.authorize("assistants", "search", **body.model_dump(), limit=0, offset=0)
    return await call.database.run(assistants.count, scope, call.services.graphs.sources, body)


@routes.on("GET", "/assistants/{assistant_id}")
async def get_assistant(call: ApiCall, assistant_id: str) -> Row:
    assistant_id = call.admission.assistant_id(assistant_id)
    scope = await call.authorize("assistants", "read", assistant_id=assistant_id, metadata={})
    return await call.database.run(assistants.get, scope, assistant_id)


async def _may_change(call: ApiCall, action: str, name: str, value: Row) -> tuple[Scope, str]:
    value["assistant_id"] = assistant_id = call.admission.assistant_id(name)
    scope = await call.caller.authorize("assistants", action, value)
    is_default = await call.database.run(assistants.is_default, assistant_id)
    # Only a handler that was written for assistants, and sets no filter, can mean to allow this.
    if (
        is_default
        and (auth := call.caller.auth)
        and (scope.filter or not has_handler(auth, "assistants", action))
    ):
        raise Forbidden(
            "Every user shares a graph's default assistant. Create one of your own to change, "
            f"or allow this in an @auth.on.assistants.{action} handler."
        )
    return scope, assistant_id


@routes.on("PATCH", "/assistants/{assistant_id}")
async def update_assistant(call: ApiCall, assistant_id: str, body: bodies.AssistantUpdate) -> Row:
    value = body.model_dump() | {"config": body.config.given()}
    scope, assistant_id = await _may_change(call, "update", assistant_id, value)
    if body.graph_id is not None:
        call.services.graphs.check(body.graph_id)
    changes = {name: value[name] for name in {"metadata", *body.model_fields_set}}
    return await call.database.run(assistants.update, scope, assistant_id, changes)


@routes.on("DELETE", "/assistants/{assistant_id}")
async def delete_assistant(call: ApiCall, assistant_id: str, body: bodies.AssistantDelete) -> Response:
    scope, assistant_id = await _may_change(call, "delete", assistant_id, {})
    await call.database.run(assistants.delete, scope, assistant_id)
    if body.delete_threads:
        for thread_id in await call.database.run(threads.of_assistant, assistant_id):
            with suppress(NotFound, Forbidden):  # other people's threads stay
                thread_scope = await call.authorize("threads", "delete", thread_id=thread_id)
                await call.services.delete_thread(thread_scope, thread_id)
    return no_content()


@routes.on("POST", "/assistants/{assistant_id}/versions")
async def list_versions(call: ApiCall, assistant_id: str, body: bodies.VersionSearch) -> Response:
    assistant_id = call.admission.assistant_id(assistant_id)
    scope = await call.authorize("assistants", "read", assistant_id=assistant_id, metadata={})
    return paged(await call.database.run(assistants.versions, scope, assistant_id, body), body)


@routes.on("POST", "/assistants/{assistant_id}/latest")
async def choose_version(call: ApiCall, assistant_id: str, body: bodies.VersionChoice) -> Row:
    value = {"version": body.version, "metadata": {}}
    scope, assistant_id = await _may_change(call, "update", assistant_id, value)
    return await call.database.run(assistants.choose_version, scope, assistant_id, body.version)


@asynccontextmanager
async def _graph(call: ApiCall, assistant: Row) -> AsyncIterator[tuple[str, Graph]]:
    config, _ = graphs.merged(assistant["config"], assistant["context"], {}, {})
    names = {name: assistant[name] for name in ("graph_id", "assistant_id")}
    async with call.services.graphs.open(
        graphs.runnable(config, call.caller.user, **names), "assistants.read"
    ) as graph:
        yield assistant["graph_id"], graph


@routes.on("GET", "/assistants/{assistant_id}/graph")
async def draw_graph(call: ApiCall, assistant_id: str, body: bodies.GraphQuery) -> Json:
    async with _graph(call, await get_assistant(call, assistant_id)) as (_, graph):
        return (await graph.aget_graph(xray=body.xray)).to_json()


@routes.on("GET", "/assistants/{assistant_id}/schemas")
async def get_schemas(call: ApiCall, assistant_id: str) -> Json:
    async with _graph(call, await get_assistant(call, assistant_id)) as (graph_id, graph):
        return _schemas(graph_id, graph)


@routes.on("GET", "/assistants/{assistant_id}/subgraphs", "/assistants/{assistant_id}/subgraphs/{namespace}")
async def list_subgraphs(
    call: ApiCall, assistant_id: str, body: bodies.GraphQuery, namespace: str | None = None
) -> Json:
    async with _graph(call, await get_assistant(call, assistant_id)) as (graph_id, graph):
        found = graph.get_subgraphs(namespace=namespace, recurse=body.recurse)
        return {name: _schemas(graph_id, inner) for name, inner in found}


async def input_schema(call: ApiCall, assistant: Row) -> Any:
    async with _graph(call, assistant) as (_, graph):
        return _describable(graph.get_input_jsonschema)


def _schemas(graph_id: str, graph: Any) -> Json:
    context = _describable(lambda: graph.get_context_jsonschema())
    return {
        "graph_id": graph_id,
        "input_schema": _describable(lambda: graph.get_input_jsonschema()),
        "output_schema": _describable(lambda: graph.get_output_jsonschema()),
        "state_schema": _describable(lambda: _state_schema(graph)),
        "config_schema": context,
        "context_schema": context,
    }


def _state_schema(graph: Graph) -> Json:
    fields: Json = {name: (graph.channels[name].ValueType, None) for name in graph.stream_channels_list}  # type: ignore[union-attr]
    return create_model(graph.get_name("State"), field_definitions=fields).model_json_schema()


def _describable(schema: Callable[[], Any]) -> Any:
    """None for a type that has no JSON Schema."""
    try:
        return schema()
    except (PydanticUserError, AttributeError, TypeError, ValueError):
        return None
