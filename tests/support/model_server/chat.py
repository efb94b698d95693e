"""Reads a Chat Completions request by the rules that all dialects share."""

from . import openai_common as common
from .request import require

MAX_TOOLS = 128
KINDS = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def read(request, extra_parts):
    body = request.body
    _check_not_empty(body["messages"], "messages")
    _check_not_empty(body.get("tools"), "tools")
    for index, tool in enumerate(body.get("tools") or []):
        require(index < MAX_TOOLS, "Invalid 'tools': array too long.", code="array_above_max_length")
        common.read_function(request, tool["function"], f"tools[{index}].function")

    waiting = []
    for index, message in enumerate(body["messages"]):
        where = f"messages[{index}]"
        texts = _read_content(request, message, where, extra_parts)
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in waiting,
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
                "with 'tool_calls'.",
            )
            waiting.remove(message["tool_call_id"])
            request.add("result", "\n".join(texts))
        else:
            _check_answered(waiting)
            request.add(KINDS[message["role"]], *texts)
            waiting = _read_calls(request, message.get("tool_calls"), f"{where}.tool_calls")
    _check_answered(waiting)


def _check_not_empty(items, where):
    message = f"Invalid '{where}': empty array. Expected an array with minimum length 1."
    require(items != [], message, code="empty_array")


def _check_answered(waiting):
    require(
        not waiting,
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
        f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(waiting)}",
    )


def _read_content(request, message, where, extra_parts):
    content = message.get("content")
    if content is None:
        require(message.get("tool_calls"), "Invalid value for 'content': expected a string, got null.")
        return []
    if isinstance(content, str):
        return [content]
    _check_not_empty(content, f"{where}.content")
    for part in content:
        require(
            part["type"] in ("text", "image_url", "input_audio", "refusal", "file", *extra_parts),
            f"Invalid value: '{part['type']}'. "
            "Supported values are: 'text', 'image_url', 'input_audio', 'refusal', and 'file'.",
            code="invalid_value",
        )
        if part["type"] == "image_url":
            require(
                message["role"] == "user",
                f"Invalid '{where}'. Image URLs are only allowed for messages with role 'user', "
                f"but this message with role '{message['role']}' contains an image URL.",
                code="invalid_value",
            )
            common.read_image(request, part["image_url"]["url"])
    return [part["text"] for part in content if part["type"] == "text"]


def _read_calls(request, calls, where):
    _check_not_empty(calls, where)
    ids = []
    for index, call in enumerate(calls or []):
        function = call["function"]
        common.check_length(call["id"], f"{where}[{index}].id", 40)
        common.check_name(function["name"], f"{where}[{index}].function.name")
        common.check_string(function["arguments"], f"{where}[{index}].function.arguments")
        require(
            call["id"] not in ids, f"Invalid parameter: Duplicate value for 'tool_call_id' of '{call['id']}'."
        )
        request.add("call", f"{function['name']} {function['arguments']}")
        ids.append(call["id"])
    return ids
