"""Anthropic Messages."""

import itertools
import json
import re

from . import anthropic_thinking, images
from .catalogue import anthropic_models
from .request import Rejection, require
from .script import pieces
from .tokens import new_id

WIRE = "anthropic"
PATH = r"/v1/messages"
NAME_PATTERN = "^[a-zA-Z0-9_-]{1,128}$"
ID_PATTERN = "^[a-zA-Z0-9_-]+$"
MAX_CACHE_MARKS = 4
MAX_REQUEST_BYTES = 32 * images.MEGABYTE
MAX_IMAGE_BASE64 = 5 * images.MEGABYTE
MAX_IMAGE_SIDE = 8000
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title", "context", "citations"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}

models = anthropic_models


def env(url, key):
    return {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url}


def check_key(request, key):
    given = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix(
        "Bearer "
    )
    require(given, "x-api-key header is required", 401)
    require(given == key, "invalid x-api-key", 401)


def error_body(status, message, code):
    kind = code or ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": new_id("req_")}


def unknown_model(name):
    return Rejection(f"model: {name}", 404)


def too_long(tokens, limit):
    return Rejection(f"prompt is too long: {tokens} tokens > {limit} maximum")


def read(request, signer):
    body = request.body
    require(len(request.raw) <= MAX_REQUEST_BYTES, "Request exceeds the maximum size", 413)
    require(request.headers.get("anthropic-version"), "anthropic-version: header is required")
    require("max_tokens" in body, "max_tokens: Field required")
    limit = request.served.max_output_tokens
    require(
        not limit or body["max_tokens"] <= limit,
        f"max_tokens: {body['max_tokens']} > {limit}, which is the maximum allowed number of output tokens "
        f"for {request.model}",
    )
    anthropic_thinking.check_settings(request)
    require(body["messages"], "messages: at least one message is required")
    _read_tools(request)
    request.add("system", *_read_blocks(request, _blocks(body.get("system")), "system", signer))
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        follows_user = index > 0 and body["messages"][index - 1]["role"] != "assistant"
        require(
            role in ("user", "assistant") or (role == "system" and follows_user),
            f'messages: Unexpected role "{role}".',
        )
        require(
            message["content"] or (role == "assistant" and index == len(body["messages"]) - 1),
            f"messages.{index}: all messages must have non-empty content except for the optional final "
            "assistant message",
        )
        where = f"messages.{index}.content"
        request.add(role, *_read_blocks(request, _blocks(message["content"]), where, signer))
    _check_pairs(body["messages"])
    _check_cache_marks(body)
    anthropic_thinking.check_binding(request, signer)


def _blocks(content):
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _read_tools(request):
    for index, tool in enumerate(request.body.get("tools") or []):
        where = f"tools.{index}.custom"
        require(
            re.fullmatch(NAME_PATTERN, tool["name"]),
            f"{where}.name: String should match pattern '{NAME_PATTERN}'",
        )
        require(tool["name"] not in request.tools, "tools: Tool names must be unique.")
        if tool.get("type", "custom") == "custom":
            schema = tool["input_schema"]
            require(schema.get("type") == "object", f"{where}.input_schema.type: Input should be 'object'")
            require(
                not schema.keys() & {"oneOf", "allOf", "anyOf"},
                f"{where}.input_schema: input_schema does not support oneOf, allOf, or anyOf "
                "at the top level",
            )
        request.tools.append(tool["name"])


def _read_blocks(request, blocks, parent, signer):
    """Check and record blocks. Yields the text ones, whose kind only the caller knows."""
    for index, block in enumerate(blocks):
        kind, where = block["type"], f"{parent}.{index}"
        require(kind in BLOCK_FIELDS, f"{where}: Input tag '{kind}' does not match any of the expected tags")
        extra = block.keys() - BLOCK_FIELDS[kind] - {"type", "cache_control"}
        require(not extra, f"{where}.{kind}.{min(extra, default='')}: Extra inputs are not permitted")
        match kind:
            case "text":
                require(block["text"], f"{where}: text content blocks must be non-empty")
                require(
                    block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text"
                )
                yield block["text"]
            case "image":
                _read_image(request, block["source"], f"{where}.image.source.base64")
            case "thinking":
                require(
                    "cache_control" not in block,
                    f"{where}.thinking.cache_control: Extra inputs are not permitted",
                )
                require("signature" in block, f"{where}.thinking.signature: Field required")
                require("thinking" in block, f"{where}.thinking.thinking: Field required")
                require(
                    signer.issued(block["signature"], block["thinking"]),
                    f"{where}: Invalid `signature` in `thinking` block",
                )
            case "redacted_thinking":
                require(signer.issued(block["data"]), f"{where}: Invalid `data` in `redacted_thinking` block")
            case "tool_use":
                require(
                    re.fullmatch(ID_PATTERN, block["id"]),
                    f"{where}.tool_use.id: String should match pattern '{ID_PATTERN}'",
                )
                require(block["name"], f"{where}.tool_use.name: String should have at least 1 character")
                require(
                    isinstance(block["input"], dict),
                    f"{where}.tool_use.input: Input should be a valid dictionary",
                )
                request.add("call", f"{block['name']} {json.dumps(block['input'])}")
            case "tool_result":
                content = block.get("content") or ""
                require(
                    content or not block.get("is_error"),
                    f"{where}.tool_result: content cannot be empty if `is_error` is true",
                )
                if not isinstance(content, str):
                    content = "\n".join(
                        _read_blocks(request, content, f"{where}.tool_result.content", signer)
                    )
                request.add("result", content)


def _read_image(request, source, where):
    media_type, size = source["media_type"], len(source["data"])
    require(
        size <= MAX_IMAGE_BASE64,
        f"{where}: image exceeds 5 MB maximum: {size} bytes > {MAX_IMAGE_BASE64} bytes",
    )
    image = images.inspect(source["data"])
    require(image, "Could not process image")
    require(
        image.media_type == media_type,
        f"{where}.data: Image does not match the provided media type {media_type}",
    )
    require(
        max(image.width, image.height) <= MAX_IMAGE_SIDE,
        f"{where}.data: At least one of the image dimensions exceed max allowed size: "
        f"{MAX_IMAGE_SIDE} pixels",
    )
    request.add_image(media_type, source["data"])


def _check_pairs(messages):
    # The API joins neighbouring messages of one role before it looks.
    turns = [
        [block for message in group for block in _blocks(message["content"])]
        for _, group in itertools.groupby(messages, key=lambda message: message["role"])
    ]
    seen, calls = set(), []
    for index, blocks in enumerate([*turns, []]):
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        for result in results:
            require(
                result in calls,
                f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: {result}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous message.",
            )
            require(
                results.count(result) == 1,
                f"messages.{index}: each tool_use must have a single result. "
                f"Found multiple `tool_result` blocks with id: {result}",
            )
        leading = {block.get("tool_use_id") for block in blocks[: len(results)]}
        missing = [call for call in calls if call not in leading]
        require(
            not missing,
            f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks immediately "
            f"after: {', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` "
            "block in the next message.",
        )
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            require(call not in seen, f"messages.{index}: `tool_use` ids must be unique")
            seen.add(call)


def _check_cache_marks(body):
    blocks = [block for message in body["messages"] for block in _blocks(message["content"])]
    nested = [inner for block in blocks for inner in _blocks(block.get("content"))]
    holders = [body, *(body.get("tools") or []), *_blocks(body.get("system")), *blocks, *nested]
    marks = sum(bool(holder.get("cache_control")) for holder in holders)
    require(
        marks <= MAX_CACHE_MARKS,
        f"A maximum of {MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {marks}.",
    )


def whole(request, reply, signer):
    content = anthropic_thinking.blocks(request, reply, signer)
    if reply.text:
        content.append({"type": "text", "text": reply.sent_text})
    for call in reply.calls:
        content.append({"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.args})
    stop_reason = "tool_use" if reply.calls else "end_turn"
    if reply.truncated:
        stop_reason = "max_tokens"
        if reply.calls:
            # Unstreamed input is always an object, so the unfinished argument is left out.
            content[-1]["input"] = dict(list(reply.calls[-1].args.items())[:-1])
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": reply.stop or stop_reason,
        "stop_details": reply.stop_details and {"type": reply.stop} | reply.stop_details,
        "stop_sequence": None,
        "usage": {
            "input_tokens": max(request.input_tokens - reply.cached_tokens, 0),
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": reply.output_tokens,
        },
    }


def stream(request, reply, signer):
    message = whole(request, reply, signer)
    stop = {name: message[name] for name in ("stop_reason", "stop_details", "stop_sequence")}
    begun = message | dict.fromkeys(stop) | {"content": [], "usage": message["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    arguments = (text for _, text in reply.sent_calls)
    for index, block in enumerate(message["content"]):
        match block["type"]:
            case "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])
                ]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            case "redacted_thinking":
                empty, deltas = {}, []
            case "text":
                empty = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
            case _:
                empty = {"input": {}}
                fragments = ["", *pieces(next(arguments))]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in fragments]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return events, [
        {"type": "message_delta", "delta": stop, "usage": message["usage"]},
        {"type": "message_stop"},
    ]


def stream_error(error, events):
    return [error_body(error.status, error.message, error.code)]
