"""OpenAI Responses. Nothing is stored, so every request must carry its whole history."""

import time

from . import openai_common as common
from .catalogue import openai_models, version
from .request import Rejection, require
from .script import pieces
from .tokens import new_id

WIRE = "responses"
PATH = r"/v1/responses"
KINDS = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
INPUT_PARTS = ("input_text", "input_image", "input_file")
OUTPUT_PARTS = ("output_text", "refusal")

env, check_key, error_body = common.env, common.check_key, common.error_body
models = openai_models


def unknown_model(name):
    return Rejection(f"The requested model '{name}' does not exist.", code="model_not_found")


def too_long(tokens, limit):
    return Rejection(
        "Your input exceeds the context window of this model. Please adjust your input and try again.",
        code="context_length_exceeded",
    )


def read(request, signer):
    body = request.body
    require(
        "reasoning_effort" not in body,
        "Unsupported parameter: 'reasoning_effort'. This parameter has moved to 'reasoning.effort'.",
        code="unsupported_parameter",
    )
    common.check_effort(request, _asked_reasoning(request).get("effort"), "reasoning.effort")
    previous = body.get("previous_response_id")
    require(
        not previous, f"Previous response with id '{previous}' not found.", code="previous_response_not_found"
    )
    require(body.get("input"), "Missing required parameter: 'input'.", code="missing_required_parameter")
    for index, tool in enumerate(body.get("tools") or []):
        if tool["type"] == "function":
            common.read_function(request, tool, f"tools[{index}]")
    if body.get("instructions"):
        request.add("system", body["instructions"])

    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    items = [{"type": "message"} | item for item in items]
    _check_ids(items)
    _check_pairs(items)
    _check_reasoning_is_there(items, signer)
    for index, item in enumerate(items):
        where = f"input[{index}]"
        match item["type"]:
            case "message":
                allowed = OUTPUT_PARTS if item["role"] == "assistant" else INPUT_PARTS
                request.add(KINDS[item["role"]], *_read_content(request, item["content"], allowed))
            case "function_call":
                common.check_length(item["call_id"], f"{where}.call_id", 64)
                common.check_name(item["name"], f"{where}.name")
                common.check_string(item["arguments"], f"{where}.arguments")
                request.add("call", f"{item['name']} {item['arguments']}")
            case "function_call_output":
                request.add("result", "\n".join(_read_content(request, item["output"], INPUT_PARTS)))
            case "reasoning":
                _check_reasoning(item, items[index + 1 : index + 2], body.get("store") is not False, signer)
            case other:
                raise Rejection(f"Invalid value: '{other}' for '{where}.type'.", code="invalid_value")


def _asked_reasoning(request):
    return request.body.get("reasoning") or {}


def _reasons(request):
    usual = request.served.default_effort or ("none" if version(request.model) < (5, 5) else "medium")
    return (_asked_reasoning(request).get("effort") or usual) != "none"


def _check_ids(items):
    seen = set()
    for index, item in enumerate(items):
        if item_id := item.get("id"):
            prefix = ID_PREFIXES.get(item["type"], "")
            common.check_length(item_id, f"input[{index}].id", 64)
            require(
                item_id.startswith(prefix),
                f"Invalid 'input[{index}].id': '{item_id}'. Expected an ID that begins with '{prefix}'.",
                code="invalid_value",
            )
            require(item_id not in seen, f"Duplicate item found with id {item_id}.")
            seen.add(item_id)


def _check_pairs(items):
    waiting = []
    for item in items:
        if item["type"] == "function_call":
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            call_id = item["call_id"]
            require(
                call_id in waiting, f"No tool call found for function call output with call_id {call_id}."
            )
            waiting.remove(call_id)
        elif waiting and item.get("role") == "user":
            break
    if waiting:
        raise Rejection(f"No tool output found for function call {waiting[0]}.")


def _check_reasoning_is_there(items, signer):
    ids = {item.get("id") for item in items}
    for item in items:
        needed = signer.came_after.get(item.get("id"))
        require(
            needed is None or needed in ids,
            f"Item '{item.get('id')}' of type '{item['type']}' was provided without its required "
            f"'reasoning' item: '{needed}'.",
        )


def _check_reasoning(item, following, store, signer):
    item_id = item.get("id", "")
    require("summary" in item, "Missing required parameter: 'summary'.", code="missing_required_parameter")
    if item.get("encrypted_content"):
        require(
            signer.issued(item["encrypted_content"]),
            f"The encrypted content for item {item_id} could not be verified.",
            code="invalid_encrypted_content",
        )
    else:
        require(
            store,
            f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false. "
            "Try again with `store` set to true, or remove this item from your input.",
            404,
        )
    require(
        following and following[0].get("role", "assistant") == "assistant",
        f"Item '{item_id}' of type 'reasoning' was provided without its required following item.",
    )


def _read_content(request, content, allowed):
    if isinstance(content, str):
        return [content]
    for part in content:
        require(
            part["type"] in allowed,
            f"Invalid value: '{part['type']}'. Supported values are: {', '.join(map(repr, allowed))}.",
            code="invalid_value",
        )
        if part["type"] == "input_image":
            common.read_image(request, part["image_url"])
    return [part["text"] for part in content if part["type"].endswith("_text")]


def whole(request, reply, signer):
    incomplete = reply.stop or ("max_output_tokens" if reply.truncated else None)
    return {
        "id": new_id("resp_", 48),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "incomplete" if incomplete else "completed",
        "incomplete_details": {"reason": incomplete} if incomplete else None,
        "error": None,
        "output": _output(request, reply, signer),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": request.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": request.input_tokens + reply.output_tokens,
        },
    }


def _output(request, reply, signer):
    def item(kind, **fields):
        return {"type": kind, "id": new_id(f"{ID_PREFIXES[kind]}_", 48), **fields}

    items = []
    if reply.reasoning and _reasons(request):
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append(item("reasoning", summary=summary if _asked_reasoning(request).get("summary") else []))
        if "reasoning.encrypted_content" in (request.body.get("include") or []):
            items[-1]["encrypted_content"] = signer.sign()
    spent_on_reasoning = reply.truncated and items
    if reply.text or reply.refusal or not (reply.calls or spent_on_reasoning):
        part = {"type": "output_text", "text": reply.sent_text, "annotations": []}
        if reply.refusal:
            part = {"type": "refusal", "refusal": reply.refusal}
        items.append(item("message", role="assistant", content=[part], status="completed"))
    for name, arguments in reply.sent_calls:
        items.append(
            item("function_call", call_id=new_id("call_"), name=name, arguments=arguments, status="completed")
        )
    if items[0].get("encrypted_content"):
        signer.came_after |= {each["id"]: items[0]["id"] for each in items[1:]}
    if reply.truncated:
        items[-1]["status"] = "incomplete"
    return items


def stream(request, reply, signer):
    response = whole(request, reply, signer)
    begun = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(response["output"]):
        empty, steps = _item_steps(item)
        at = {"output_index": index}
        events.append(("output_item.added", at | {"item": item | empty}))
        events += [(kind, at | {"item_id": item["id"]} | fields) for kind, fields in steps]
        events.append(("output_item.done", at | {"item": item}))
    events.append((response["status"], {"response": response}))
    numbered = [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(events)
    ]
    return numbered[:-1], numbered[-1:]


def stream_error(error, events):
    fields = {"code": error.code or "server_error", "message": error.message}
    failed = events[0]["response"] | {"status": "failed", "error": fields}
    event = {
        "response.failed": {"type": "response.failed", "response": failed},
        "error": {"type": "error", "param": None, **fields},
        "nested error": {"type": "error", **error_body(error.status, error.message, fields["code"])},
    }[error.event]
    return [event | {"sequence_number": len(events)}]


def _item_steps(item):
    """The fields of an item that start out empty, and the events that fill them."""
    match item["type"]:
        case "reasoning":
            at = {"summary_index": 0}
            steps = [
                step
                for part in item["summary"]
                for step in _part_steps(part, "reasoning_summary_part", "reasoning_summary_text", at)
            ]
            return {"summary": [], "encrypted_content": None}, steps
        case "message":
            (part,) = item["content"]
            steps = _part_steps(part, "content_part", part["type"], {"content_index": 0})
            return {"content": [], "status": "in_progress"}, steps
    steps = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces(item["arguments"])]
    steps.append(("function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}))
    return {"arguments": "", "status": "in_progress"}, steps


def _part_steps(part, part_event, text_event, at):
    field = "refusal" if part["type"] == "refusal" else "text"
    return [
        (f"{part_event}.added", at | {"part": part | {field: ""}}),
        *((f"{text_event}.delta", at | {"delta": piece}) for piece in pieces(part[field])),
        (f"{text_event}.done", at | {field: part[field]}),
        (f"{part_event}.done", at | {"part": part}),
    ]
