"""Gemini generateContent and streamGenerateContent."""

import itertools
import json
import re

from . import images
from .catalogue import gemini_models, version
from .request import Rejection, require
from .script import Reply, pieces
from .tokens import decode_base64, new_id

WIRE = "gemini"
PATH = r"/v1(?:beta|alpha)?/models/(?P<model>[^:/]+):(?:generateContent|(?P<stream>streamGenerateContent))"
NAME_PATTERN = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
SKIP_SIGNATURE = "skip_thought_signature_validator"
MAX_REQUEST_BYTES = 20 * images.MEGABYTE
LEVELS = ("MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH")
IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")
SCHEMA_TYPES = ("STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL")
SCHEMA_FIELDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "example", "anyOf"),
    *("items", "minItems", "maxItems", "minLength", "maxLength", "pattern", "minimum", "maximum"),
    *("properties", "required", "minProperties", "maxProperties", "propertyOrdering"),
}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}

models = gemini_models


def env(url, key):
    return {"GOOGLE_API_KEY": key, "GOOGLE_GEMINI_BASE_URL": url}


def check_key(request, key):
    given = request.headers.get("x-goog-api-key")
    require(given, "Method doesn't allow unregistered callers. Please use API Key.", 403)
    require(given == key, "API key not valid. Please pass a valid API key.")


def error_body(status, message, code):
    return {"error": {"code": status, "message": message, "status": code or STATUSES.get(status, "UNKNOWN")}}


def unknown_model(name):
    return Rejection(
        f"models/{name} is not found for API version v1beta, or is not supported for generateContent. "
        "Call ModelService.ListModels to see the list of available models and their supported methods.",
        404,
    )


def too_long(tokens, limit):
    return Rejection(
        f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit})."
    )


def _camel(fields):
    """The API takes field names in either style, and the SDK sends a mix."""
    return {re.sub("_([a-z])", lambda found: found[1].upper(), name): value for name, value in fields.items()}


def read(request, signer):
    body = _camel(request.body)
    require(
        len(request.raw) <= MAX_REQUEST_BYTES,
        f"Request payload size exceeds the limit: {MAX_REQUEST_BYTES} bytes.",
    )
    _check_generation(request)
    require(not request.stream or "alt=sse" in request.path, "This server streams only with alt=sse.")
    require(body.get("contents"), "* GenerateContentRequest.contents: contents is not specified")
    for index, tool in enumerate(body.get("tools") or []):
        for position, function in enumerate(_camel(tool).get("functionDeclarations", [])):
            _read_function(request, _camel(function), f"tools[{index}].function_declarations[{position}]")
    request.add("system", *(part["text"] for part in (body.get("systemInstruction") or {}).get("parts", [])))

    turns = []
    for index, content in enumerate(body["contents"]):
        role, parts = content.get("role", "user"), [_camel(part) for part in content.get("parts") or []]
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        require(parts, f"* GenerateContentRequest.contents[{index}].parts: contents.parts must not be empty.")
        require(
            role == "model" or any(part.get("text") != "" for part in parts),
            "Unable to submit request because it must have a text parameter.",
        )
        for part in parts:
            _read_part(request, part, "user" if role == "user" else "assistant", signer)
        turns.append((role, parts))
    _check_pairs(turns)
    if _signs_calls(request.model):
        _check_calls_are_signed(turns)
    if version(request.model) >= (3, 5):
        _check_call_ids(turns, signer)


def _generation(request):
    return _camel(_camel(request.body).get("generationConfig") or {})


def _thinking(request):
    return _camel(_generation(request).get("thinkingConfig") or {})


def _check_generation(request):
    thinking, is_old = _thinking(request), version(request.model) < (3, 0)
    if level := thinking.get("thinkingLevel"):
        require(
            thinking.get("thinkingBudget") is None,
            "You can only set only one of thinking budget and thinking level.",
        )
        require(not is_old, "Thinking level is not supported for this model.")
        require(
            level.upper() in LEVELS and request.served.takes(level.lower()),
            f"Thinking level {level.upper()} is not supported for this model.",
        )
    require(
        thinking.get("thinkingBudget") != 0 or "-pro" not in request.model,
        "Budget 0 is invalid. This model only works in thinking mode.",
    )
    # Google's guides say to leave the field out, but nothing shows that a count of 1 is refused.
    require(
        is_old or _generation(request).get("candidateCount", 1) == 1,
        "Multiple candidates is not enabled for this model",
    )


def _read_function(request, function, where):
    name = function["name"]
    require(
        re.fullmatch(NAME_PATTERN, name),
        f"* GenerateContentRequest.{where}.name: Invalid function name. Must start with a letter or an "
        "underscore. Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), "
        "or dashes (-), with a maximum length of 128.",
    )
    require(name not in request.tools, f"Duplicate function declaration found: {name}")
    request.tools.append(name)
    if full_schema := function.get("parametersJsonSchema"):
        field = f"* GenerateContentRequest.{where}.parameters_json_schema"
        require(not function.get("parameters"), f"{field}: must not be set when parameters is set.")
        require(full_schema.get("type", "object") == "object", f"{field}: must describe an object.")
    if function.get("parameters"):
        _check_schema(function["parameters"], f"{where}.parameters")


def _check_schema(schema, where):
    schema = _camel(schema)
    invalid, field = "Invalid JSON payload received. Unknown name", f"* GenerateContentRequest.{where}"
    for name in schema:
        require(name in SCHEMA_FIELDS, f"{invalid} \"{name}\" at '{where}': Cannot find field.")
    kind = schema.get("type", "")
    require(
        isinstance(kind, str),
        f"{invalid} \"type\" at '{where}': Proto field is not repeating, cannot start list.",
    )
    kind = kind.upper()
    require(kind in SCHEMA_TYPES or (not kind and "anyOf" in schema), f"{field}.type: must be specified")
    require(kind != "ARRAY" or schema.get("items"), f"{field}.items: missing field.")
    for name, owner in (
        ("properties", "OBJECT"),
        ("required", "OBJECT"),
        ("items", "ARRAY"),
        ("enum", "STRING"),
    ):
        require(kind == owner or not schema.get(name), f"{field}.{name}: only allowed for {owner} type")
    for index, value in enumerate(schema.get("enum", [])):
        require(isinstance(value, str), f"Invalid value at '{where}.enum[{index}]' (TYPE_STRING), {value}")
        require(value, f"{field}.enum[{index}]: cannot be empty")
    properties = schema.get("properties", {})
    for index, name in enumerate(schema.get("required", [])):
        require(name in properties, f"{field}.required[{index}]: property is not defined")
    for name, inner in properties.items():
        _check_schema(inner, f"{where}.properties[{name}]")
    for index, inner in enumerate(schema.get("anyOf", [])):
        _check_schema(inner, f"{where}.any_of[{index}]")
    if schema.get("items"):
        _check_schema(schema["items"], f"{where}.items")


def _read_part(request, part, kind, signer):
    if signature := part.get("thoughtSignature"):
        skipped = signature == SKIP_SIGNATURE or decode_base64(signature) == SKIP_SIGNATURE.encode()
        require(skipped or signer.issued(signature), "Corrupted thought signature.")
    if "functionCall" in part:
        call = part["functionCall"]
        request.add("call", f"{call['name']} {json.dumps(call.get('args', {}))}")
    elif "functionResponse" in part:
        result = part["functionResponse"]
        require(
            result.get("name"),
            "* GenerateContentRequest.contents.parts.function_response.name: Name cannot be empty.",
        )
        request.add("result", _result_text(result["response"]))
        for inner in result.get("parts") or []:
            require(
                version(request.model) >= (3, 0),
                "Multimodal function responses are not supported for this model.",
            )
            _read_part(request, _camel(inner), kind, signer)
    elif "inlineData" in part:
        _read_media(request, _camel(part["inlineData"]))
    elif "text" in part:
        if not part.get("thought"):
            request.add(kind, part["text"])
    else:
        require(
            signature or "fileData" in part,
            "* GenerateContentRequest.contents.parts.data: required oneof field 'data' must have one "
            "initialized field",
        )


def _result_text(response):
    output = next(iter(response.values())) if response.keys() in ({"output"}, {"error"}) else response
    if isinstance(output, list) and all(isinstance(block, dict) and "text" in block for block in output):
        return "\n".join(block["text"] for block in output)
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def _read_media(request, blob):
    media_type = blob["mimeType"]
    if not media_type.startswith("image/"):
        return
    require(media_type in IMAGE_TYPES, f"Unsupported MIME type: {media_type}")
    image = images.inspect(blob["data"])
    require(image and image.media_type == media_type, "Unable to process input image.")
    request.add_image(media_type, blob["data"])


def _having(parts, field):
    return [part for part in parts if field in part]


def _check_pairs(turns):
    calls = 0
    for index, (_, parts) in enumerate([*turns, ("user", [])]):
        results = len(_having(parts, "functionResponse"))
        require(
            calls or not results,
            "Please ensure that function response turn comes immediately after a function call turn.",
        )
        require(
            results == calls,
            "Please ensure that the number of function response parts is equal to the number of function "
            "call parts of the function call turn.",
        )
        calls = len(_having(parts, "functionCall"))
        require(
            index or not calls,
            "Please ensure that function call turn comes immediately after a user turn or after a function "
            "response turn.",
        )


def _check_call_ids(turns, signer):
    """Gemini does not refuse results that lack their calls' ids. It answers with nothing."""
    for (_, asked), (_, answered) in itertools.pairwise(turns):
        calls = _having(asked, "functionCall")
        ids = {part["functionCall"].get("id") for part in calls}
        answered_ids = {part["functionResponse"].get("id") for part in _having(answered, "functionResponse")}
        lost = None in ids and signer.issued(calls[0].get("thoughtSignature") or "")
        if lost or ids != answered_ids:
            raise Rejection("A functionResponse lacks the id of its call.", 200, reply=Reply())


def _signs_calls(model):
    return model.startswith("gemini") and version(model) >= (3, 0)


def _check_calls_are_signed(turns):
    """Only the current turn counts, and only the first call of each step in it."""
    for index, (role, parts) in reversed(list(enumerate(turns))):
        if role == "user" and not _having(parts, "functionResponse"):
            return
        for part in _having(parts, "functionCall")[:1]:
            require(
                part.get("thoughtSignature"),
                "Function call is missing a thought_signature in functionCall parts. This is required for "
                "tools to work correctly. Additional data, function call "
                f"`default_api:{part['functionCall']['name']}` , position {index + 1}.",
            )


def whole(request, reply, signer):
    if reply.block_reason:
        return _blocked(request, reply)
    parts = _parts(request, reply, signer, lambda text: [text] if text else [])
    return _finish(_response(request, new_id(""), parts or [{"text": ""}]), request, reply)


def stream(request, reply, signer):
    if reply.block_reason:
        return [], [_blocked(request, reply)]
    response_id = new_id("")
    events = [_response(request, response_id, [part]) for part in _parts(request, reply, signer, pieces)]
    return events, [_finish(_response(request, response_id, [{"text": ""}]), request, reply)]


def stream_error(error, events):
    return [error_body(error.status, error.message, error.code)]


def _blocked(request, reply):
    usage = {"promptTokenCount": request.input_tokens, "totalTokenCount": request.input_tokens}
    return {"promptFeedback": {"blockReason": reply.block_reason}, "usageMetadata": usage}


def _parts(request, reply, signer, split):
    # Gemini sends a call whole or not at all.
    finished = reply.calls[:-1] if reply.truncated else reply.calls
    calls = [
        {"functionCall": {"id": new_id("", 8), "name": call.name, "args": call.args}} for call in finished
    ]
    if calls and _signs_calls(request.model):
        calls[0]["thoughtSignature"] = signer.sign()
    shown = reply.reasoning if _thinking(request).get("includeThoughts") else ""
    thoughts = [{"text": piece, "thought": True} for piece in split(shown)]
    return [*thoughts, *({"text": piece} for piece in split(reply.sent_text)), *calls]


def _response(request, response_id, parts):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    return {"candidates": [candidate], "modelVersion": request.model, "responseId": response_id}


def _finish(response, request, reply):
    response["candidates"][0]["finishReason"] = reply.stop or ("MAX_TOKENS" if reply.truncated else "STOP")
    response["usageMetadata"] = {
        "promptTokenCount": request.input_tokens,
        "cachedContentTokenCount": reply.cached_tokens,
        "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
        "thoughtsTokenCount": reply.reasoning_tokens,
        "totalTokenCount": request.input_tokens + reply.output_tokens,
    }
    return response
