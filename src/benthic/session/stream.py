"""The only reader of LangGraph's stream: chunks in, events out."""

from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt

from benthic.agent import events
from benthic.agent.factory import Graph

_REPORTS: dict[str, Callable[..., events.Event]] = {
    "model_started": events.ModelStarted,
    "reply": lambda usage, **fields: events.Reply(usage=events.Usage(**usage), **fields),
    "tool_started": events.ToolStarted,
    "tool_output": events.ToolOutput,
    "tool_finished": events.ToolFinished,
    "compacted": lambda usage, **fields: events.Compacted(usage=events.Usage(**usage), **fields),
    "notice": lambda text, parent: events.Notice(text),
}


async def run_until_pause(
    graph: Graph, given: Any, config: RunnableConfig, emit: Callable[[events.Event], None]
) -> list[Interrupt]:
    """Run the graph, saving each step before the next, and return whatever it stopped to ask."""
    interrupts: dict[str, Interrupt] = {}
    stream: Any = graph.astream(
        given, config, stream_mode=["messages", "custom", "updates"], subgraphs=True, durability="sync"
    )
    async for namespace, mode, chunk in stream:
        if mode == "custom" and isinstance(chunk, dict) and chunk.get("benthic") in _REPORTS:
            emit(
                to_event(chunk["benthic"], **{key: value for key, value in chunk.items() if key != "benthic"})
            )
        elif mode == "messages" and not namespace and chunk[1].get("langgraph_node") == "model":
            for event in _deltas(chunk[0]):
                emit(event)
        elif mode == "updates" and not namespace:
            interrupts |= {interrupt.id: interrupt for interrupt in chunk.get("__interrupt__", ())}
    return list(interrupts.values())


def to_event(kind: str, parent: str | None = None, **fields: Any) -> events.Event:
    return _REPORTS[kind](parent=parent, **fields)


def _deltas(message: object) -> Iterator[events.Event]:
    if not isinstance(message, AIMessage):
        return
    for block in message.content_blocks:
        if block["type"] == "text" and block["text"]:
            yield events.TextDelta(block["text"])
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield events.ReasoningDelta(block["reasoning"])
