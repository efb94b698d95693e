"""Mends a thread whose last run ended among the tool calls of one reply."""

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END

from benthic.server.graphs import Graph


async def keep_finished_calls(graph: Graph, config: RunnableConfig) -> None:
    """New input discards the writes of an unfinished step, and the model would repeat what they did."""
    state = await graph.aget_state(config)
    messages = state.values.get("messages") if isinstance(state.values, dict) else None
    if isinstance(messages, list) and messages and isinstance(messages[-1], ToolMessage):
        # Without the run's id, or LangGraph would take the run for one that is resumed, and skip its input.
        unnamed = RunnableConfig(configurable=dict(config["configurable"]))
        del unnamed["configurable"]["run_id"]
        await graph.aupdate_state(unnamed, None, as_node=END)


async def answer_open_calls(graph: Graph, config: RunnableConfig, reason: str) -> None:
    """A refusal inside a tool can fail its node, and no provider takes a thread with an unanswered call."""
    state = await graph.aget_state(config)
    messages = state.values.get("messages") if isinstance(state.values, dict) else None
    if not (isinstance(messages, list) and state.next) or state.interrupts:
        return
    reply = next((each for each in reversed(messages) if not isinstance(each, ToolMessage)), None)
    answered = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    results = [
        ToolMessage(reason, tool_call_id=call["id"], name=call["name"], status="error")
        for call in (reply.tool_calls if isinstance(reply, AIMessage) else ())
        if call["id"] not in answered
    ]
    if results:
        await graph.aupdate_state(config, {"messages": results}, as_node=state.next[0])
