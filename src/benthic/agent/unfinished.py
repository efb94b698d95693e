"""Keeps the results of finished calls when a program sends new input after a run was cut short.

LangGraph discards an unfinished step's writes before any middleware sees the input, so the graph has to act.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import END
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command


class KeepsFinishedCalls(CompiledStateGraph[Any, Any, Any, Any]):
    """`invoke`, `batch` and `stream_events` all go through these two methods."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        saver, thread = self.checkpointer, self._thread_to_extend(input, config)
        if thread and isinstance(saver, BaseCheckpointSaver):
            saved = saver.get_tuple(thread)
            if _would_lose_results(saved, config):
                self.update_state(thread, None, as_node=END)
        yield from super().stream(input, config, **options)

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        async def keep() -> None:
            saver, thread = self.checkpointer, self._thread_to_extend(input, config)
            if thread and isinstance(saver, BaseCheckpointSaver):
                saved = await saver.aget_tuple(thread)
                if _would_lose_results(saved, config):
                    await self.aupdate_state(thread, None, as_node=END)

        return _Preceded(keep, cast(AsyncGenerator[Any, Any], super().astream(input, config, **options)))

    def _thread_to_extend(self, input: Any, config: RunnableConfig | None) -> RunnableConfig | None:
        """None for a run that resumes, branches from a checkpoint, or is a step of another graph."""
        given = (self.config or {}).get("configurable", {}) | ensure_config(config)["configurable"]
        is_latest = "thread_id" in given and not (given.get("checkpoint_id") or given.get("checkpoint_ns"))
        if input is None or isinstance(input, Command) or not is_latest:
            return None
        given.pop("run_id", None)  # or LangGraph would take the run for one that is resumed
        return {"configurable": given | {"thread_id": str(given["thread_id"]), "checkpoint_ns": ""}}


def _would_lose_results(saved: CheckpointTuple | None, config: RunnableConfig | None) -> bool:
    run_id = (config or {}).get("metadata", {}).get("run_id")
    if saved is None or (run_id and run_id == saved.metadata.get("run_id")):  # the same run, which resumes
        return False
    written = (value for _, channel, value in saved.pending_writes or () if channel == "messages")
    messages = (each for value in written for each in (value if isinstance(value, list) else [value]))
    return any(isinstance(each, ToolMessage) for each in messages)


class _Preceded(AsyncGenerator[Any, Any]):
    """Not a generator around the other: at its end, asyncio would close both at once, and log an error."""

    def __init__(self, first: Callable[[], Awaitable[None]], parts: AsyncGenerator[Any, Any]) -> None:
        self._first, self._parts = [first], parts

    async def asend(self, value: Any) -> Any:
        if self._first:
            await self._first.pop()()
        return await self._parts.asend(value)

    async def athrow(self, *error: Any) -> Any:
        return await self._parts.athrow(*error)

    async def aclose(self) -> None:
        await self._parts.aclose()
