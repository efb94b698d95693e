"""Messages in the Chat Completions format, as each server needs them."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from benthic.models.catalog import plain_name
from benthic.models.chat_stream import IN_CONTENT_PARTS, IN_THINK_TAGS
from benthic.models.choice import ModelChoice, Quirk

_UNSIGNED = "skip_thought_signature_validator"  # Google's stand-in, for calls that another model made
_BRIDGE = AIMessage("I have the results.")


def to_wire(message: BaseMessage, choice: ModelChoice) -> dict[str, Any]:
    if message.type == "tool":
        assert isinstance(message, ToolMessage)
        return {
            "role": "tool",
            "tool_call_id": _call_id(message.tool_call_id, choice),
            "content": message.text,
        }
    if isinstance(message, AIMessage):
        return _reply(message, choice)
    content = message.content if isinstance(message.content, str) else list(map(_part, message.content))
    return {"role": "system" if message.type == "system" else "user", "content": content}


def alternating(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Arrange messages for a server that takes a user's message only after a reply."""
    before = None
    for kind, group in itertools.groupby(messages, lambda message: message.type):
        run = list(group)
        if kind == "human" and before == "tool":
            yield _BRIDGE
        yield from [_joined(run)] if kind == "human" and len(run) > 1 else run
        before = kind


def with_cache_mark(wire: dict[str, Any], mark: dict[str, str]) -> dict[str, Any]:
    content = wire["content"]
    *earlier, last = [_part(content)] if isinstance(content, str) else content
    return wire | {"content": [*earlier, last | {"cache_control": mark}]}


def _joined(messages: Sequence[BaseMessage]) -> HumanMessage:
    if all(isinstance(message.content, str) for message in messages):
        return HumanMessage("\n\n".join(message.text for message in messages))
    contents = ([each.content] if isinstance(each.content, str) else each.content for each in messages)
    return HumanMessage([block for content in contents for block in content])


def _reply(reply: AIMessage, choice: ModelChoice) -> dict[str, Any]:
    """Reasoning goes back in the field that it came in."""
    wire: dict[str, Any] = {"role": "assistant", "content": reply.text}
    kept = reply.additional_kwargs
    reasoning, field = kept.get("reasoning_content", ""), kept.get("reasoning_field")
    if kept.get("reasoning_details"):
        wire["reasoning_details"] = kept["reasoning_details"]
    elif field == IN_THINK_TAGS:
        wire["content"] = f"<think>{reasoning}</think>\n\n{reply.text}"
    elif field == IN_CONTENT_PARTS:
        thinking = {"type": "thinking", "thinking": [_part(reasoning)]}
        wire["content"] = [thinking, _part(reply.text)] if reply.text else [thinking]
    elif field:
        wire[field] = reasoning
    if Quirk.REASONING_ON_EVERY_REPLY in choice.quirks:
        wire["reasoning_content"] = reasoning
    if reply.tool_calls:
        wire["tool_calls"] = _calls(reply, choice)
        is_signed = kept.get("extra_content") or kept.get("reasoning_details")
        if plain_name(choice.name).startswith("gemini") and not is_signed:
            _add_stand_in_signature(wire, choice)
    return wire


def _calls(reply: AIMessage, choice: ModelChoice) -> list[dict[str, Any]]:
    calls = []
    for call in reply.tool_calls:
        function = {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}
        extra = reply.additional_kwargs.get("extra_content", {}).get(call["id"])
        entry = {"id": _call_id(call["id"] or "", choice), "type": "function", "function": function}
        calls.append(entry | ({"extra_content": extra} if extra else {}))
    return calls


def _add_stand_in_signature(wire: dict[str, Any], choice: ModelChoice) -> None:
    if choice.is_at_openrouter:
        signature = {"type": "reasoning.encrypted", "data": _UNSIGNED, "format": "google-gemini-v1"}
        wire["reasoning_details"] = [signature | {"id": wire["tool_calls"][0]["id"], "index": 0}]
    else:
        for call in wire["tool_calls"]:
            call["extra_content"] = {"google": {"thought_signature": _UNSIGNED}}


def _call_id(id: str, choice: ModelChoice) -> str:
    if Quirk.SHORT_CALL_IDS not in choice.quirks or re.fullmatch("[a-zA-Z0-9]{9}", id):
        return id
    return hashlib.sha256(id.encode()).hexdigest()[:9]


def _part(block: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if block["type"] != "image":
        return block
    url = block.get("url") or f"data:{block['mime_type']};base64,{block['base64']}"
    return {"type": "image_url", "image_url": {"url": url}}
