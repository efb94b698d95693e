"""What our HTTP routes share: reading a body within limits, and answering in JSON."""

import codecs
from collections.abc import AsyncIterator, Mapping
from typing import Any

from langgraph.types import Send
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from benthic.base.secrets import hide_secrets
from benthic.base.text import well_formed
from benthic.web.errors import HttpError, Invalid, TooLarge

Json = dict[str, Any]
MB = 2**20
MAX_NESTING = 100


def _unknown(value: Any) -> Any:
    if isinstance(value, BaseException):
        return failure(value)
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy
        return value.tolist()
    return None  # not its repr, which may show a key


ENCODING: Json = {"fallback": _unknown, "bytes_mode": "base64", "inf_nan_mode": "null", "by_alias": False}


def encode(value: Any) -> bytes:
    try:
        return to_json(value, **ENCODING)
    except PydanticSerializationError as error:
        raise ValueError(f"A value can't be sent as JSON: {error}") from error


def failure(error: BaseException) -> Json:
    return {
        "error": type(error).__name__,
        "message": well_formed(hide_secrets(str(error))),
    }


def _is_deeper(value: Any, levels: int) -> bool:
    layer = [value]
    for _ in range(levels + 1):
        if not (nested := [one for one in layer if isinstance(one, dict | list)]):
            return False
        layer = [inner for one in nested for inner in (one.values() if isinstance(one, dict) else one)]
    return True


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, media_type="application/json")


def refusal(problem: HttpError) -> Response:
    headers = {"Retry-After": "1"} if problem.status in (429, 503) else None
    return reply({"detail": problem.args[0]}, problem.status, problem.headers or headers)


def no_content() -> Response:
    return Response(status_code=204)


def describe(error: ValidationError) -> str:
    """Fields and causes, without the values, which may be secret."""
    causes = [
        f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()[:5]
    ]
    return "; ".join(causes)


def require_within(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"The body is larger than {limit // MB} MB.")


async def limited(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body in pieces, refused as soon as it is known to be over `limit` bytes."""
    require_within(int(request.headers.get("content-length", 0)), limit)
    size = 0
    async for chunk in request.stream():
        require_within(size := size + len(chunk), limit)
        yield chunk


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in limited(request, limit)])


def parse_json(body: bytes) -> Any:
    try:
        value = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from error
    if _is_deeper(value, MAX_NESTING):
        raise Invalid(f"The body is nested more than {MAX_NESTING} levels deep.")
    return value


def error_response(_: object, error: Exception) -> Response:
    """The answer to a request that raised. It also serves as a Starlette exception handler."""
    match error:
        case HttpError():
            return refusal(error)
        case ValidationError():
            return refusal(Invalid(describe(error)))
        case HTTPException():
            return reply({"detail": error.detail}, error.status_code, error.headers)
        case ClientDisconnect():
            return Response(status_code=400)
    return reply({"detail": "Internal error. The log has the cause."}, 500)
