"""A thread's stored messages, read and amended between turns."""

import itertools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from benthic.agent.events import UNANSWERED
from benthic.agent.graph import Graph
from benthic.agent.messages import failed_result, last_exchange, unanswered_calls


class Conversation:
    def __init__(self, graph: Graph, config: RunnableConfig, state: StateSnapshot) -> None:
        self._graph = graph
        self._config = config
        self._state = state
        self.messages: list[AnyMessage] = state.values.get("messages", [])

    @classmethod
    async def load(cls, graph: Graph, thread_id: str) -> "Conversation":
        config: Any = {"configurable": {"thread_id": thread_id}}
        return cls(graph, config, await graph.aget_state(config))

    def unfinished_step(self) -> list[AnyMessage]:
        """What a step that was cut short had already produced. New input would otherwise discard it."""
        reply, following = last_exchange(self.messages)
        unanswered, tasks = unanswered_calls(self.messages), {task.name for task in self._state.tasks}
        # A thread of the first format may have been left at an interrupt.
        asked = {request["id"] for request in self._state.values.get("pending_approvals", ())}
        if "tools" not in tasks and any(call["id"] in asked for call in unanswered):
            return [
                *filter(None, [reply]),
                *following,
                *(failed_result(call, UNANSWERED) for call in unanswered),
            ]
        return [*filter(None, [reply]), *following] if tasks else []

    async def append(self, messages: Sequence[BaseMessage]) -> None:
        update = {"messages": [*self.unfinished_step(), *messages]}
        await self._graph.aupdate_state(self._config, update, as_node="tools")

    async def drop_from(self, message_id: str) -> None:
        dropped = itertools.dropwhile(lambda message: message.id != message_id, self.messages)
        await self.append([RemoveMessage(id=message.id or "") for message in dropped])
