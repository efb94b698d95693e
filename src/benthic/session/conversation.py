"""A thread's stored messages: saving them, amending them between turns, and showing them to a front end."""

import itertools
import json
import sqlite3
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
)
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import StateSnapshot

from benthic.agent import events
from benthic.agent.events import UNANSWERED
from benthic.agent.graph import Graph
from benthic.agent.messages import as_written, failed_result, last_exchange, mark, marks_of, unanswered_calls
from benthic.agent.toolbox import as_event, image_block, record_of
from benthic.base.storage import open_sqlite, set_up, storage_error
from benthic.base.text import well_formed
from benthic.session.command import Prompt
from benthic.session.threads import FORMAT_VERSION


class ThreadSaver(SqliteSaver):
    """Saves one thread's steps. Its async methods block, which is quicker than a hop to a thread."""

    def __init__(self, file: Path) -> None:
        try:
            super().__init__(open_sqlite(file))
            set_up(self.conn, file, FORMAT_VERSION)
            self.setup()
            # With a write-ahead log this survives any crash of ours; a power cut may drop the last steps.
            self.conn.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise storage_error(file, error) from error
        self.file = file

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for checkpoint in list(self.list(config, **options)):
            yield checkpoint

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return self.get_delta_channel_history(**options)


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
            results = [failed_result(call, UNANSWERED) for call in unanswered]
            for result in results:
                mark(result, outcome="unanswered")
            return [*filter(None, [reply]), *following, *results]
        return [*filter(None, [reply]), *following] if tasks else []

    async def append(self, messages: Sequence[BaseMessage]) -> None:
        update = {"messages": [*self.unfinished_step(), *messages]}
        await self._graph.aupdate_state(self._config, update, as_node="tools")

    async def drop_from(self, message_id: str) -> None:
        dropped = itertools.dropwhile(lambda message: message.id != message_id, self.messages)
        await self.append([RemoveMessage(id=message.id or "") for message in dropped])


def to_message(prompt: Prompt, notes: Sequence[str]) -> HumanMessage:
    parts = [*(f"<note>{note}</note>" for note in notes), *prompt.context, prompt.text]
    text, typed = well_formed("\n\n".join(parts)), well_formed(prompt.text)
    blocks: list[Any] = [{"type": "text", "text": text}, *map(image_block, prompt.images)]
    message = HumanMessage(blocks if prompt.images else text, id=str(uuid.uuid4()))
    mark(message, typed=len(typed))
    if prompt.instructs:
        mark(message, instructs=True)
    return message


def typed_text(message: AnyMessage) -> str:
    """What the user typed. Empty for any message that is not the user's own."""
    length = marks_of(message).get("typed")
    return message.text[-length:] if length else ""


def to_events(messages: Sequence[AnyMessage]) -> Iterator[events.Event]:
    calls: dict[str | None, ToolCall] = {}
    for message in messages:
        if typed := typed_text(message):
            yield events.UserMessage(typed)
        elif isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
            yield events.Reply(str(as_written(message).text), not calls, False, events.Usage())
        elif isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            record, name = record_of(message), message.name or call["name"]
            subject = record.subject or json.dumps(call["args"], ensure_ascii=False)
            yield events.ToolStarted(message.tool_call_id, name, call["args"], subject)
            yield as_event(message, name)
