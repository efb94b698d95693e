"""The app's graphs and graph factories, and the config that they run with."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from dataclasses import dataclass, is_dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph_sdk.runtime import AccessContext
from pydantic import BaseModel

from benthic.base.errors import BenthicError
from benthic.server.access import User
from benthic.server.sdk_compat import ExecutionRuntime, ReadRuntime
from benthic.web.errors import Invalid
from benthic.web.routing import Json

Graph = Pregel[Any, Any, Any, Any]
_RESERVED = {
    "assistant_id",
    "checkpoint_id",
    "checkpoint_map",
    "checkpoint_ns",
    "cron_id",
    "graph_id",
    *("ls_max_tokens", "ls_model_name", "ls_provider"),  # a model call is priced by them
    "run_id",
    "thread_id",
}


@dataclass(frozen=True)
class GraphSource:
    name: str
    value: Any
    description: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.value, Pregel | StateGraph) and not callable(self.value):
            kind = type(self.value).__name__
            raise BenthicError(f"The graph '{self.name}' is a {kind}. Name a graph, or a function for one.")


class Graphs:
    def __init__(
        self, sources: dict[str, GraphSource], saver: BaseCheckpointSaver[Any], store: BaseStore
    ) -> None:
        self.sources = sources
        self.former_names: Collection[str] = ()  # of an app's only graph
        self._saver = saver
        self._store = store
        self._ready = {
            name: self._equip(name, source.value)
            for name, source in sources.items()
            if isinstance(source.value, Pregel | StateGraph)
        }

    def check(self, graph_id: str) -> str:
        """Returns the name that it has now."""
        if graph_id in self.former_names:
            return next(iter(self.sources))
        if graph_id not in self.sources:
            raise Invalid(f"There is no graph '{graph_id}'. This server has: {', '.join(self.sources)}.")
        return graph_id

    @asynccontextmanager
    async def open(
        self, config: RunnableConfig, purpose: AccessContext, context: Any = None
    ) -> AsyncIterator[Graph]:
        graph_id = self.check(config["configurable"]["graph_id"])
        if graph_id in self._ready:
            yield self._ready[graph_id]
            return
        factory = self.sources[graph_id].value
        arguments = self._arguments(factory, config, purpose, context)
        async with AsyncExitStack() as stack:
            if inspect.iscoroutinefunction(factory):
                made = await factory(**arguments)
            else:
                made = await asyncio.to_thread(factory, **arguments)
            if inspect.isawaitable(made):
                made = await made
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                made = stack.enter_context(made)
            yield self._equip(graph_id, made)

    def _arguments(
        self, factory: Any, config: RunnableConfig, purpose: AccessContext, context: Any
    ) -> dict[str, Any]:
        user = config["configurable"].get("langgraph_auth_user")
        runtime: Any
        if purpose == "threads.create_run":
            runtime = ExecutionRuntime(access_context=purpose, user=user, store=self._store, context=context)
        else:
            runtime = ReadRuntime(access_context=purpose, user=user, store=self._store)
        arguments = {}
        for name, parameter in inspect.signature(factory).parameters.items():
            if name == "runtime" or "Runtime" in str(parameter.annotation):
                arguments[name] = runtime
            elif name == "config" or "RunnableConfig" in str(parameter.annotation) or _is_needed(parameter):
                arguments[name] = config
        return arguments

    def _equip(self, graph_id: str, graph: Any) -> Graph:
        if isinstance(graph, StateGraph):
            graph = graph.compile()
        if not isinstance(graph, Pregel):
            raise TypeError(f"The function for '{graph_id}' returned a {type(graph).__name__}, not a graph.")
        return graph.copy({"checkpointer": self._saver, "store": self._store})


def _is_needed(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


def unreserved(given: Mapping[str, Any] | None, names: Collection[str] = _RESERVED) -> Json:
    """Drop the keys through which the server and LangGraph tell a graph who calls and where it is."""
    return {
        key: value
        for key, value in (given or {}).items()
        if key not in names and not key.startswith(("__", "langgraph_auth"))
    }


def merged(base: Json, base_context: Json, config: Json, context: Json) -> tuple[Json, Json]:
    """An assistant's config and context under a run's. Context is also readable as `configurable`."""
    given = config.get("configurable", {})
    configurable = base.get("configurable", {}) | base_context | given | context
    context = unreserved(
        {key: given.get(key, value) for key, value in base_context.items()} | context, names=()
    )
    metadata = base.get("metadata", {}) | config.get("metadata", {})
    cleaned = {"configurable": unreserved(configurable), "metadata": unreserved(metadata)}
    return base | config | cleaned, context


def context_for(graph: Graph, config: Json, context: Json) -> Json | None:
    """What a graph's context schema is built from: its own fields, from the context or `configurable`."""
    schema: Any = graph.context_schema
    if schema is None:
        return context or None
    if isinstance(schema, type) and (is_dataclass(schema) or issubclass(schema, BaseModel)):
        parameters = inspect.signature(schema).parameters.values()
        names = {one.name for one in parameters} | set(getattr(schema, "model_fields", ()))
        # Pydantic has its own rule for other keys.
        own = {name: value for name, value in context.items() if name in names or not is_dataclass(schema)}
        is_needed = any(map(_is_needed, parameters))
    else:
        names = {name for base in getattr(schema, "__mro__", ()) for name in inspect.get_annotations(base)}
        own, is_needed = context, False
    found = {name: value for name, value in config["configurable"].items() if name in names} | own
    # A graph whose schema has required fields may still be written to run with no context at all.
    return None if is_needed and not found else found


def runnable(config: Json, user: User | None, **own: Any) -> RunnableConfig:
    configurable = config.get("configurable", {}) | own
    if user:
        configurable.setdefault("user_id", user.identity)
        configurable |= {
            "langgraph_auth_user": user,
            "langgraph_auth_user_id": user.identity,
            "langgraph_auth_permissions": user.permissions,
        }
    return cast(RunnableConfig, config | {"configurable": configurable})
