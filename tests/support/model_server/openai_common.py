"""What the Responses and Chat Completions formats share."""

import re

from . import images
from .request import Rejection, require

NAME_PATTERN = "^[a-zA-Z0-9_-]+$"
MAX_IMAGE_BYTES = 20 * images.MEGABYTE


def env(url, key):
    return {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{url}/v1"}


def check_key(request, key):
    given = request.headers.get("authorization")
    require(given, "You didn't provide an API key.", 401)
    require(given == f"Bearer {key}", "Incorrect API key provided.", 401, "invalid_api_key")


def error_body(status, message, code):
    kind = "invalid_request_error"
    if code == "insufficient_quota":
        kind = code
    elif status == 429:
        kind, code = "requests", code or "rate_limit_exceeded"
    elif status >= 500:
        kind = "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def check_effort(request, effort, where):
    efforts = request.served.efforts
    require(
        effort is None or efforts != (),
        f"Unsupported parameter: '{where}' is not supported with this model.",
        code="unsupported_parameter",
    )
    require(
        request.served.takes(effort),
        f"Unsupported value: '{effort}' is not supported with the '{request.model}' model. "
        f"Supported values are: {', '.join(map(repr, efforts or ()))}.",
        code="unsupported_value",
    )


def check_length(text, where, limit):
    require(
        text,
        f"Invalid '{where}': empty string. Expected a string with minimum length 1.",
        code="empty_string",
    )
    require(
        len(text) <= limit,
        f"Invalid '{where}': string too long. Expected a string with maximum length {limit}, "
        f"but got a string with length {len(text)} instead.",
        code="string_above_max_length",
    )


def check_name(name, where):
    check_length(name, where, 64)
    require(
        re.fullmatch(NAME_PATTERN, name),
        f"Invalid '{where}': string does not match pattern. "
        f"Expected a string that matches the pattern '{NAME_PATTERN}'.",
        code="invalid_value",
    )


def check_string(value, where):
    require(isinstance(value, str), f"Invalid type for '{where}': expected a string.", code="invalid_type")


def read_function(request, function, where):
    name = function["name"]
    check_name(name, f"{where}.name")
    require(name not in request.tools, f"Invalid '{where}.name': duplicate function name '{name}'.")
    require(
        (function.get("parameters") or {}).get("type", "object") == "object",
        f"Invalid schema for function '{name}': schema must be a JSON Schema of 'type: \"object\"'.",
        code="invalid_function_parameters",
    )
    request.tools.append(name)


def read_image(request, url):
    # A URL that is not inline would have to be fetched, which a test must not ask for.
    inline = re.fullmatch(r"data:(image/[\w.+-]+);base64,(.*)", url, re.DOTALL)
    if not inline:
        raise Rejection(
            "Expected a base64-encoded data URL with an image MIME type.", code="invalid_image_url"
        )
    media_type, encoded = inline.groups()
    require(
        len(encoded) * 3 // 4 <= MAX_IMAGE_BYTES,
        "You uploaded an unsupported image. Please make sure your image is below 20 MB in size.",
        code="image_too_large",
    )
    image = images.inspect(encoded)
    require(
        image and image.media_type == media_type,
        "The image data you provided does not represent a valid image. Please check your input and try again "
        "with one of the supported image formats: ['image/jpeg', 'image/png', 'image/gif', 'image/webp'].",
        code="invalid_value",
    )
    request.add_image(media_type, encoded)
