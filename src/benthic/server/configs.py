"""The config that a graph runs with: the client's part, cleaned, under the server's."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from benthic.server.access import User
from benthic.web.routing import Json

_RESERVED = {
    "assistant_id",
    "checkpoint_id",
    "checkpoint_map",
    "checkpoint_ns",
    "cron_id",
    "graph_id",
    "run_id",
    "thread_id",
}


def unreserved(given: Mapping[str, Any] | None, names: Collection[str] = _RESERVED) -> Json:
    """Without the keys through which the server and LangGraph tell a graph who calls and where it is."""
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


def runnable(config: Json, user: User | None, **own: Any) -> RunnableConfig:
    configurable = config.get("configurable", {}) | own
    if user:
        configurable |= {
            "langgraph_auth_user": user,
            "langgraph_auth_user_id": user.identity,
            "langgraph_auth_permissions": user.permissions,
        }
    return cast(RunnableConfig, config | {"configurable": configurable})
