"""Records what became of a reply's calls when a program sends new input after a run was cut short or paused.

LangGraph discards an unfinished step's writes before any middleware sees the input, so the graph has to act.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, cast

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import END
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateSnapshot

from benthic.agent.events import UNANSWERED
from benthic.agent.graph import Graph
from benthic.agent.messages import failed_result, mark, unanswered_calls


def settling_open_calls(graph: Graph) -> Graph:
    return _SettlesOpenCalls(**vars(graph))  # as LangGraph's own `copy` makes one


class _SettlesOpenCalls(CompiledStateGraph[Any, Any, Any, Any]):
    """`invoke`, `batch` and `stream_events` all go through these two methods."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        saver, thread = self.checkpointer, self._thread_to_extend(input, config)
        if thread and isinstance(saver, BaseCheckpointSaver):
            saved = _of_earlier_run(saver.get_tuple(thread), config)
            if saved and _would_lose_results(saved):
                self.update_state(thread, None, as_node=END)
            elif saved and _skips_approval(saved, input):
                self.update_state(thread, _never_ran(self.get_state(thread), input), as_node="tools")
        yield from super().stream(input, config, **options)

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        async def keep() -> None:
            saver, thread = self.checkpointer, self._thread_to_extend(input, config)
            if thread and isinstance(saver, BaseCheckpointSaver):
                saved = _of_earlier_run(await saver.aget_tuple(thread), config)
                if saved and _would_lose_results(saved):
                    await self.aupdate_state(thread, None, as_node=END)
                elif saved and _skips_approval(saved, input):
                    await self.aupdate_state(
                        thread, _never_ran(await self.aget_state(thread), input), as_node="tools"
                    )

        return _Preceded(keep, cast(AsyncGenerator[Any, Any], super().astream(input, config, **options)))

    def _thread_to_extend(self, input: Any, config: RunnableConfig | None) -> RunnableConfig | None:
        """None for a run that resumes, branches from a checkpoint, or is a step of another graph."""
        given = (self.config or {}).get("configurable", {}) | ensure_config(config)["configurable"]
        is_latest = "thread_id" in given and not (given.get("checkpoint_id") or given.get("checkpoint_ns"))
        if input is None or isinstance(input, Command) or not is_latest:
            return None
        given.pop("run_id", None)  # or LangGraph would take the run for one that is resumed
        return {"configurable": given | {"thread_id": str(given["thread_id"]), "checkpoint_ns": ""}}


def _of_earlier_run(saved: CheckpointTuple | None, config: RunnableConfig | None) -> CheckpointTuple | None:
    run_id = (config or {}).get("metadata", {}).get("run_id")
    if saved is None or (run_id and run_id == saved.metadata.get("run_id")):  # the same run, which resumes
        return None
    return saved


def _would_lose_results(saved: CheckpointTuple) -> bool:
    written = (value for _, channel, value in saved.pending_writes or () if channel == "messages")
    messages = (each for value in written for each in (value if isinstance(value, list) else [value]))
    return any(isinstance(each, ToolMessage) for each in messages)


def _skips_approval(saved: CheckpointTuple, input: Any) -> bool:
    """Whether the thread waits for decisions, and the input has no results of its own for those calls."""
    if not saved.checkpoint["channel_values"].get("pending_approvals") or not isinstance(input, dict):
        return False
    return not any(isinstance(each, ToolMessage) for each in _messages_in(input))


def _messages_in(input: dict[str, Any]) -> list[BaseMessage]:
    given = input.get("messages") or []
    try:
        return convert_to_messages(given if isinstance(given, list) else [given])
    except (NotImplementedError, ValueError):  # an `Overwrite`, or a mistake that the run will report
        return []


def _never_ran(state: StateSnapshot, input: dict[str, Any]) -> dict[str, Any]:
    """The update that closes a reply's calls. They all wait for its approvals, so none has begun."""
    messages, rewritten = state.values["messages"], {each.id for each in _messages_in(input) if each.id}
    # A reply that the input removes or replaces would leave its results behind.
    calls = [] if any(each.id in rewritten for each in messages[-1:]) else unanswered_calls(messages)
    asked = {request["id"] for request in state.values["pending_approvals"]}
    # An agent that never asks may have gone on with the thread, and left the old questions in it.
    is_waiting = any(call["id"] in asked for call in calls)
    results = [failed_result(call, UNANSWERED) for call in calls] if is_waiting else []
    for result in results:
        mark(result, outcome="unanswered")
    return {"messages": results, "pending_approvals": []}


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
