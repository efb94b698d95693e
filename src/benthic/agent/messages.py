"""The message log: what we mark on messages, and how the stored log becomes one that a provider accepts.

Marks are stored with the thread and never sent. All that shapes a request is in them, so a resume or a
rewind needs no other bookkeeping.
"""

import hashlib
import uuid
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from benthic.agent.events import CUT_OFF, Outcome
from benthic.models.memo import Memo, exchanges

M = TypeVar("M", bound=BaseMessage)

NO_IMAGES, NO_REASONING = "images", "reasoning"  # repairs
MAX_IMAGES = 20  # past this, providers take only small ones
MAX_IMAGE_BYTES = 16_000_000  # in base64, together; Gemini takes requests of 20 MiB
_IMAGE_TYPES = ("image", "image_url")
_MENDED: Memo[tuple[bool, list[AnyMessage]]] = Memo()


class FrontPart(TypedDict, total=False):
    """One of the things that a clearing sends in place of the old messages."""

    id: str  # a message that stays
    calls: list[str]  # if that is a reply, the calls that stay with it
    log: str
    summary: str


class Clearing(TypedDict):
    until: str  # the ID of the oldest reply that is still sent whole
    front: list[FrontPart]
    left_out: int  # tokens, by this clearing and those before it
    rewritten: int  # tokens that it made the provider cache again


class Marks(TypedDict, total=False):
    typed: int  # a user's message: how many characters at its end they typed themselves
    steers: bool  # a user's message: it was sent during a turn, and began none
    instructs: bool  # a user's message: what is attached to it is a skill or a command
    note: str  # a message of ours in the user's role: what kind it is
    briefing: dict[str, Any]  # the system prompt in force from here on
    told: dict[str, str]  # parts of the briefing, as this note updated them
    compaction: dict[str, Any]  # this note stands in for what came before it
    clearing: Clearing  # a reply: what its request left out, as later ones do
    asked_at: int  # a reply: when its request was sent, in seconds since 1970
    model: str  # a reply: who may be sent its reasoning and signatures again
    repairs: list[str]  # a reply: what the provider refused in the messages before it
    earlier: int  # a reply: how many characters at its start are from the replies that it completes
    paused: bool  # a reply: the provider goes on with it when it is sent back
    halt: str  # a tool result: why a hook ends the turn here
    quotes_user: bool  # a tool result: it holds what the user said about the call
    outcome: Outcome  # a tool result that isn't the tool's own
    reason: str  # a rejected call's result: what the user gave as the reason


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


def for_request(
    messages: Sequence[AnyMessage],
    *,
    model: str,
    accepts_images: bool,
    repairs: Collection[str] = (),
    images_in_results: bool = False,
) -> list[AnyMessage]:
    """Give each tool call one result, directly after it, and leave out what this model would refuse."""
    parts = []
    refused = frozenset(repairs if accepts_images else (*repairs, NO_IMAGES))
    for exchange in reversed(list(exchanges(messages))):  # a repair holds for all that came before it
        parts.append(_exchange(exchange, model, refused, images_in_results))
        if exchange and (earlier := marks_of(exchange[0]).get("repairs")):
            refused = refused.union(earlier)
    return _with_few_images([message for part in reversed(parts) for message in part])


def images_to_drop(messages: Sequence[AnyMessage]) -> int:
    """How many of the oldest images are left out. Half go at a time, to spare the cache."""
    kept: deque[int] = deque()
    dropped = 0
    for image in (image for message in messages if message.type != "ai" for image in images_in(message)):
        address = image.get("image_url")
        kept.append(
            len(image.get("base64") or (address["url"] if isinstance(address, dict) else address or ""))
        )
        if len(kept) > MAX_IMAGES or sum(kept) > MAX_IMAGE_BYTES:
            while len(kept) > 1 and (len(kept) > MAX_IMAGES // 2 + 1 or sum(kept) > MAX_IMAGE_BYTES // 2):
                kept.popleft()
                dropped += 1
    return dropped


def failed_result(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")


def last_exchange(messages: Sequence[AnyMessage]) -> tuple[AIMessage | None, Sequence[AnyMessage]]:
    """The newest reply, and the messages after it."""
    for index in range(len(messages) - 1, -1, -1):
        reply = messages[index]
        if isinstance(reply, AIMessage):
            return reply, messages[index + 1 :]
    return None, messages


def unanswered_calls(messages: Sequence[AnyMessage]) -> list[ToolCall]:
    reply, following = last_exchange(messages)
    answered = {message.tool_call_id for message in following if isinstance(message, ToolMessage)}
    return [call for call in reply.tool_calls if call["id"] not in answered] if reply else []


def images_in(message: BaseMessage) -> list[Any]:
    if isinstance(message.content, str):
        return []
    return [
        block for block in message.content if isinstance(block, dict) and block.get("type") in _IMAGE_TYPES
    ]


def _exchange(
    exchange: Sequence[AnyMessage], model: str, refused: frozenset[str], images_in_results: bool
) -> Sequence[AnyMessage]:
    reply = exchange[0] if exchange and exchange[0].type == "ai" else None
    following = exchange[reply is not None :]
    if reply is None:
        return _mended(None, following, model, refused, images_in_results)[1]
    inputs = (following, model, refused, images_in_results)
    keeps_reply, rest = _MENDED.get(reply, inputs, lambda: _mended(reply, *inputs))
    return [reply, *rest] if keeps_reply else rest


def _mended(
    reply: AIMessage | None,
    following: Sequence[AnyMessage],
    model: str,
    refused: frozenset[str],
    images_in_results: bool,
) -> tuple[bool, list[AnyMessage]]:
    """Whether the reply can be sent as it is, and the other messages to send."""
    stored = {message.tool_call_id: message for message in following if message.type == "tool"}
    others: list[AnyMessage] = [message for message in following if message.type != "tool"]
    request: list[AnyMessage] = []
    keeps_reply = False
    written = reply and as_written(reply)
    if written and (written.tool_calls or written.text.strip() or marks_of(written).get("paused")):
        results = [
            stored.get(call["id"] or "") or failed_result(call, CUT_OFF) for call in written.tool_calls
        ]
        if marks_of(written).get("model") != model or NO_REASONING in refused:
            written, results = _portable(written, results)
        keeps_reply = written is reply
        if not keeps_reply and (written.content or written.tool_calls):
            request.append(written)
        images = [image for result in results for image in images_in(result)]
        if images and (NO_IMAGES in refused or not images_in_results):
            # Chat Completions takes no image in a tool result, and every API takes one from the user.
            results = [_without_images(result, "[The image follows.]") for result in results]
            others.insert(
                0, HumanMessage([{"type": "text", "text": "Images from the calls above:"}, *images])
            )
        request += results
    if NO_IMAGES in refused:
        others = [
            _without_images(message, "[Left out: this model can't take the image.]") for message in others
        ]
    return keeps_reply, request + others


def _portable(reply: AIMessage, results: list[ToolMessage]) -> tuple[AIMessage, list[ToolMessage]]:
    """Only the words and the calls, under IDs that every provider takes."""
    ids = [
        "call_" + hashlib.sha256(f"{reply.id} {call['id']}".encode()).hexdigest()[:24]
        for call in reply.tool_calls
    ]
    calls = [
        ToolCall(name=call["name"], args=call["args"], id=new)
        for call, new in zip(reply.tool_calls, ids, strict=True)
    ]
    renamed = [
        result.model_copy(update={"tool_call_id": new}) for result, new in zip(results, ids, strict=True)
    ]
    return AIMessage(reply.text.strip(), tool_calls=calls), renamed


def _with_few_images(request: list[AnyMessage]) -> list[AnyMessage]:
    to_drop = images_to_drop(request)
    for index, message in enumerate(request):
        if to_drop <= 0:
            break
        if message.type != "ai" and (images := images_in(message)):
            text = {"type": "text", "text": f"{message.text}\n[Older images were left out.]"}
            request[index] = message.model_copy(update={"content": [text, *images[to_drop:]]})
            to_drop -= len(images)
    return request


def _without_images(message: M, note: str) -> M:
    return (
        message.model_copy(update={"content": f"{message.text}\n{note}"}) if images_in(message) else message
    )
