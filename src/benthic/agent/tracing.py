"""Sends runs to LangSmith, without changing the environment that the user's own programs see."""

from collections.abc import Callable
from contextvars import Context
from typing import Any

from langchain_core.tracers import LangChainTracer
from langsmith import set_runtime_overrides

from benthic.sdk_clients import langsmith_client
from benthic.settings.load import Tracing


def build_tracer(tracing: Tracing) -> LangChainTracer:
    client = langsmith_client(api_url=tracing.endpoint, api_key=tracing.api_key)
    return LangChainTracer(project_name=tracing.project, client=client)


def keep_idle_tracing_inline() -> None:
    """Stop LangSmith from changing threads around each middleware while nothing is traced."""

    async def inline(
        _default: object, context: Context, work: Callable[..., Any], /, *args: Any, **kw: Any
    ) -> Any:
        return context.run(work, *args, **kw)

    set_runtime_overrides(aio_to_thread=inline)
