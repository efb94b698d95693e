"""Between what front ends see and the messages that a thread stores."""

import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from benthic.agent import events
from benthic.agent.messages import as_written, mark, marks_of
from benthic.agent.toolbox import image_block, record_of
from benthic.base.text import well_formed
from benthic.session.prompt import Prompt


def to_message(prompt: Prompt, notes: Sequence[str]) -> HumanMessage:
    parts = [*(f"<note>{note}</note>" for note in notes), *prompt.context, prompt.text]
    text, typed = well_formed("\n\n".join(parts)), well_formed(prompt.text)
    blocks: list[Any] = [{"type": "text", "text": text}, *map(image_block, prompt.images)]
    message = HumanMessage(blocks if prompt.images else text, id=str(uuid.uuid4()))
    mark(message, typed=len(typed))
    return message


def typed_text(message: AnyMessage) -> str:
    """Empty for any message that is not the user's own."""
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
            yield events.ToolFinished(
                message.tool_call_id,
                name,
                "failed" if message.status == "error" else "ok",
                str(message.text),
                record.display,
            )
