"""Checks a reply before any of its calls can run."""

import json
import re
import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from benthic.agent.events import Usage
from benthic.agent.messages import as_written, failed_result, mark
from benthic.base.text import well_formed
from benthic.models.chat_stream import IN_THINK_TAGS

_TRUNCATED = (
    "Not run: your reply hit the output limit, so the arguments may be incomplete. "
    "Send less at a time, such as a short file followed by edits."
)
_NOT_JSON = "Not run: the arguments were not a valid JSON object. Send the call again."
_CODE = re.compile(r"(```+|~~~+)[^`\n]*\n.*?(^[ \t>]*\1|\Z)|`[^`\n]+`", re.DOTALL | re.MULTILINE)
# How the common chat templates open a call, up to the tool's name.
_CALL_MARKUP = re.compile(
    r"""(?:<(?:tool_call|function_call|tool_use|tools?)>|\[TOOL_CALLS\]|<\|python_tag\|>)\s*(?:\[?\s*\{\s*"name"\s*:\s*")?(?=\w)"""
    r"""|<function[= ](?:name=)?"?|invoke name="|<\|tool_call_begin\|>\s*functions\.|\bto=functions\."""
    r"|<\uff5ctool\u2581call\u2581begin\uff5c>(?:function<\uff5ctool\u2581sep\uff5c>)?"
)


def mend(reply: AIMessage, previous: AIMessage | None = None) -> bool:
    """Take out what no store or reader should get. Returns whether the reply is still as it came."""
    parts = [reply.content, reply.tool_calls, reply.invalid_tool_calls, reply.additional_kwargs]
    mended: list[Any] = well_formed(parts)
    # Some templates open the <think> block themselves, or the reply before was cut inside it.
    if isinstance(text := mended[0], str) and "reasoning_content" not in reply.additional_kwargs:
        reasoning, closed, answer = text.partition("</think>" if _only_thought(previous) else "\n</think>\n")
        if closed and "<think>" not in reasoning and "```" not in reasoning:
            mended[0], mended[3] = answer.lstrip(), mended[3] | {"reasoning_content": reasoning}
    reply.content, reply.tool_calls, reply.invalid_tool_calls, reply.additional_kwargs = mended
    return mended == parts


def _only_thought(reply: AIMessage | None) -> bool:
    if reply is None or reply.tool_calls or as_written(reply).text:
        return False
    return reply.additional_kwargs.get("reasoning_field") == IN_THINK_TAGS


def printed_call(text: str, tools: Collection[str | None]) -> str | None:
    """The name of a tool that the model tried to call in its text, where the server found no call."""
    prose = _CODE.sub("", text)
    for opening in _CALL_MARKUP.finditer(prose):
        if (name := re.match(r"[\w-]+", prose[opening.end() : opening.end() + 128])) and name[0] in tools:
            return name[0]
    # Others print nothing but the call's JSON. With a description, it is the tool's schema.
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        printed = json.loads(re.sub(r"\A(```\w*|<tool_call>)|(```|</tool_call>)\Z", "", text.strip()))
        call = printed[0] if isinstance(printed, list) else printed
        if call["name"] in tools and call.keys() & {"arguments", "parameters"} and "description" not in call:
            return str(call["name"])
    return None


def refuse_unsound_calls(reply: AIMessage, replay_to: str | None, *, truncated: bool) -> list[ToolMessage]:
    """Answer the calls that must not run. LangChain closes cut-off JSON, which would write half a file."""
    malformed = [
        ToolCall(name=call["name"] or "unnamed", args={}, id=call["id"]) for call in reply.invalid_tool_calls
    ]
    reply.tool_calls, reply.invalid_tool_calls = [*reply.tool_calls, *malformed], []
    seen: set[str | None] = {None, ""}
    renamed = False
    for call in reply.tool_calls:
        if call["id"] in seen:
            call["id"], renamed = f"call_{uuid.uuid4().hex}", True
        seen.add(call["id"])
    if truncated:
        return [failed_result(call, _TRUNCATED) for call in reply.tool_calls]
    if replay_to and not (malformed or renamed):  # only a whole, untouched reply may go back as it came
        mark(reply, model=replay_to)
    return [failed_result(call, _NOT_JSON) for call in malformed]


def usage_of(reply: AIMessage) -> Usage:
    return Usage.of(reply.usage_metadata or {})
