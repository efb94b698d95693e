"""What we record on messages. Marks are stored with the thread and never sent to a provider.

Since all that shapes a request is in the message log, a resume or a rewind needs no other state.
"""

import uuid
from typing import Any, TypedDict, Unpack

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage


class Marks(TypedDict, total=False):
    typed: int  # a user's message: how many characters at its end they typed themselves
    steers: bool  # a user's message: it was sent during a turn, and began none
    note: str  # a message of ours in the user's role: what kind it is
    briefing: dict[str, Any]  # the system prompt in force from here on
    told: dict[str, str]  # parts of the briefing, as this note updated them
    compaction: dict[str, Any]  # this note stands in for what came before it
    model: str  # a reply: who may be sent its reasoning and signatures again
    repairs: list[str]  # a reply: what the provider refused in the messages before it
    earlier: int  # a reply: how many characters at its start are from the replies that it completes
    paused: bool  # a reply: the provider goes on with it when it is sent back
    halt: str  # a tool result: why a hook ends the turn here


def marks_of(message: BaseMessage) -> Marks:
    marks: Marks = message.response_metadata.get("benthic", {})
    return marks


def mark(message: BaseMessage, **marks: Unpack[Marks]) -> None:
    message.response_metadata["benthic"] = {**marks_of(message), **marks}


def note(kind: str, text: str, marks: Marks | None = None) -> HumanMessage:
    metadata = {"benthic": {"note": kind, **(marks or {})}}
    return HumanMessage(f"<note>{text}</note>", id=str(uuid.uuid4()), response_metadata=metadata)


def is_from_user(message: BaseMessage) -> bool:
    return message.type == "human" and "note" not in marks_of(message)


def put_before(reply: AIMessage, earlier: str) -> None:
    """Make the last reply of a turn hold the whole answer, since programs read only that one."""
    content = reply.content
    reply.content = (
        earlier + content if isinstance(content, str) else [{"type": "text", "text": earlier}, *content]
    )
    mark(reply, earlier=len(earlier))


def as_written(reply: AIMessage) -> AIMessage:
    """Undo `put_before`, in a copy."""
    if not (length := marks_of(reply).get("earlier")):
        return reply
    return reply.model_copy(
        update={"content": reply.content[length if isinstance(reply.content, str) else 1 :]}
    )
