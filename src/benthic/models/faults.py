"""Reads a provider's error, from inside a stream or outside: what it says, and what could help."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import urlsplit

from langchain_core import exceptions

from benthic import network
from benthic.base.text import one_line
from benthic.models.choice import ModelChoice, Quirk
from benthic.settings.providers import PROVIDERS

Kind = Literal[
    "transient",
    "unreachable",
    "quota",
    "key",
    "unknown_model",
    "wrong_address",
    "refused",
    "overflow",  # more tokens than the window
    "too_large",  # more bytes than the server takes
    "images",
    "reasoning",
    "other",
]
OVERFLOWS = ("overflow", "too_large")  # a compaction cures these


class ServerError(exceptions.ModelError):
    """An error body, with no status if it came inside a stream."""

    def __init__(self, body: Any, status_code: int | None, response: Any = None) -> None:
        self.body, self.status_code, self.response = body, status_code, response
        super().__init__(_said(body) or f"The server answered {status_code or 'with an error'}")


class BadReply(exceptions.ModelError):
    """The provider answered, but with a refusal or a broken reply."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True)
class Fault:
    kind: Kind
    message: str
    text: str = ""  # all that the provider said, codes included
    status: int | None = None
    retry_after: float | None = None
    window: int | None = None  # the model's real context window, if an overflow names it
    request_id: str | None = None


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_QUOTA = _any_of(
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_(hard_limit|error)|usage limits",
    r"spend_limit_exceeded|usage_not_included|PerDay|limit: 0\b|Request too large for",
)
_POLICY = _any_of(r"invalid_prompt|(cyber|bio|content)_policy|policy_violation|'content_filter'|was flagged")
_KEY = _any_of(r"authentication_error|permission_error|invalid_api_key|API key")
_THROTTLED = _any_of(r"rate[_ ]?limit|slow_down|throttl|too many requests|too many tokens, please wait")
_OVERFLOW = _any_of(
    r"context[_ ](length|window|size|limit)|(prompt|input|messages) (is )?too long|too_many_prompt_tokens",
    r"input tokens? (count|exceeded)|maximum (number of tokens|prompt length|allowed input length)",
    r"reduce the length of the messages|token count of \d+ exceeds|exceeds max length|too many tokens",
    r"model token limit|token limit exceeded|range of input length",
)
_TOO_LARGE = _any_of(r"request_too_large|payload size exceeds|body exceeds \d+ bytes")
_WINDOW = _any_of(
    r"(?:maximum (?:context|prompt) length is|tokens >|tokens allowed|n_ctx\W+|input length of"
    r"|context (?:size|length|window)(?: of| is)?|exceeds the limit of|token limit)\W*(\d[\d,]{2,})"
)
_REASONING = _any_of(
    r"thinking|thought.?signature|encrypted.content|reasoning_(content|details)|\breasoning'"
)
_IMAGES = _any_of(
    r"\bimages?\b|'\w*image_(?!url)|invalid_image|image_url(\W+expected| is)",
    r"multimodal|content\W+must be a string",
)
_IMAGES_UNSUPPORTED = _any_of(r"(support|required for) image input|image input is not supported")
_UNKNOWN_MODEL = _any_of(
    r"model_(not_found|decommissioned|not_available)|invalid[_ ]model|not a valid model|DeploymentNotFound",
    r"\bmodels?\b.{0,120}(not found|not exist|no longer (available|supported)|retired|decommissioned)",
    r"unknown model|supported (API )?model names|no endpoints found for",
)
_BAD_CALL = _any_of(r"tool_use_failed|output_parse_failed")  # Groq's; a second try often works
_BAD_REQUEST = _any_of(r"'(invalid_request_error|not_found_error|invalid_\w+|image_\w+|\w+_image\w*)'")
_WAIT = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s)")
_BROKEN_STREAMS = {"TransportError", "APIError", "APIStatusError", "ServerError", "TimeoutError"}


def examine(error: BaseException) -> Fault:
    if isinstance(error, BadReply):
        return Fault(error.kind, one_line(str(error), 600))
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    if unreachable := network.unreachable_behind(error):
        return Fault("other" if unreachable.permanent else "unreachable", str(unreachable).rstrip("."))
    body = next(filter(None, map(_body, causes)), None)
    text, status, headers = _evidence(body, error), _status(causes, body), _headers(causes)
    kind = _kind(causes, status, text)
    if kind in ("transient", "other") and (told := headers.get("x-should-retry")) in ("true", "false"):
        kind = "transient" if told == "true" else "other"
    window = _WINDOW.search(text)
    return Fault(
        kind,
        one_line(_said(body) or _message(causes), 600).rstrip("."),
        text,
        status,
        _retry_after(headers, text),
        int(window[1].replace(",", "")) if window else None,
        headers.get("request-id") or headers.get("x-request-id"),
    )


def _evidence(body: Any, error: BaseException) -> str:
    """The provider's words and codes. The rest of a body may quote the conversation."""
    inner = body.get("error", body) if isinstance(body, dict) else None
    fields = inner if isinstance(inner, dict) else {}
    codes = [fields[name] for name in ("code", "type", "status", "param", "details") if fields.get(name)]
    window = f" n_ctx {fields['n_ctx']}" if "n_ctx" in fields else ""
    return f"{_said(body) or error} {codes}{window}"[:20_000]


def _kind(causes: list[BaseException], status: int | None, text: str) -> Kind:
    error, classes = causes[0], {cls.__name__ for cause in causes for cls in type(cause).__mro__}
    # LangChain's own client for OpenAI raises a bare ValueError for a failure inside the stream.
    is_broken = bool(classes & _BROKEN_STREAMS) or bool(re.search(r"No generation|ResponseError\(", text))
    if not (status or is_broken or isinstance(error, exceptions.ModelError) or "ClientError" in classes):
        return "other"
    is_rejected = (
        status not in (408, 409, 429) and status < 500 if status else bool(_BAD_REQUEST.search(text))
    )
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if _POLICY.search(text):
        return "refused"
    if status == 429 or _BAD_CALL.search(text) or (_THROTTLED.search(text) and not is_rejected):
        return "transient"
    if isinstance(error, exceptions.ContextOverflowError) or _OVERFLOW.search(text):
        return "overflow"
    if status == 413 or _TOO_LARGE.search(text):
        return "too_large"
    if _IMAGES_UNSUPPORTED.search(text):
        return "images"
    if not is_rejected:
        if not status and re.search("authentication_error|permission_error", text):
            return "key"
        return "transient" if status or is_broken or getattr(error, "is_retryable", False) else "other"
    if status != 401 and _UNKNOWN_MODEL.search(text):
        return "unknown_model"
    if status in (401, 403) or _KEY.search(text):
        return "key"
    if status == 404 and "model" in text.lower():
        return "unknown_model"
    if _REASONING.search(text):
        return "reasoning"
    return "wrong_address" if status == 404 else "images" if _IMAGES.search(text) else "other"


def _status(causes: list[BaseException], body: Any) -> int | None:
    """Inside a stream the response's own is 200, and the body may hold the real one."""
    inner = body.get("error", body) if isinstance(body, dict) else None
    codes = [getattr(cause, name, None) for cause in causes for name in ("status_code", "code")]
    codes += [inner.get("status_code"), inner.get("code")] if isinstance(inner, dict) else []
    return next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)


def _body(error: BaseException) -> Any:
    body = getattr(error, "body", None) or getattr(error, "details", None)
    return body[0] if isinstance(body, list) and body else body


def _headers(causes: list[BaseException]) -> Any:
    responses = (getattr(cause, "response", None) for cause in causes)
    return next(filter(None, (getattr(response, "headers", None) for response in responses)), {})


def _said(body: Any, depth: int = 0) -> str:
    """The human part of an error body. Gateways nest their upstream's body, often as text."""
    if depth > 8:
        return ""
    if isinstance(body, list):
        return "; ".join(filter(None, (_said(item, depth + 1) for item in body[:3])))
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            return _said(json.loads(body), depth + 1) or body
        title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)  # a proxy's or a load balancer's page
        return title[1] if title else body
    if not isinstance(body, dict):
        return ""
    if isinstance(body.get("loc"), list):  # FastAPI's complaint about one field
        return f"{'.'.join(map(str, body['loc']))}: {body.get('msg')}"
    parts = (_said(body.get(key), depth + 1) for key in ("error", "message", "detail", "msg"))
    upstream = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
    return ": ".join(filter(None, [next(filter(None, parts), ""), _said(upstream, depth + 1)]))


def _message(causes: list[BaseException]) -> str:
    error = causes[0]
    if isinstance(error, exceptions.IncompleteStreamError) or "No generation" in str(error):
        return "The reply was cut off"
    if "Timeout" in type(error).__name__:
        return "The server went silent"
    for cause in causes:
        if any(cls.__name__ == "TransportError" for cls in type(cause).__mro__):
            return f"The connection broke: {str(cause) or type(cause).__name__}"
    return str(error) if isinstance(error, exceptions.ModelError) else f"{type(error).__name__}: {error}"


def _retry_after(headers: Any, text: str) -> float | None:
    with suppress(TypeError, ValueError):
        return max(0, float(headers.get("retry-after-ms")) / 1000)
    with suppress(TypeError, ValueError):
        return max(0, float(headers.get("retry-after")))
    with suppress(TypeError, ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after")).timestamp() - time.time())
    if wait := _WAIT.search(text):
        return int(wait[1] or 0) * 60 + float(wait[2]) / (1000 if wait[3] == "ms" else 1)
    return None


# What a server says of a quirk, the formats in which that can arise, and how the next request differs.
_COMPLAINTS = (
    (Quirk.NO_STREAM_OPTIONS, "chat", r"stream_options|include_usage", "without stream_options"),
    (
        Quirk.ALTERNATING_ROLES,
        "chat",
        r"role \W*user\W* after role|roles must alternate",
        "with roles in turn",
    ),
    (Quirk.SHORT_CALL_IDS, "chat", r"call id.{0,120}length (of )?9", "with short call IDs"),
    (Quirk.REASONING_ON_EVERY_REPLY, "chat", r"reasoning_content.{0,60}(passed back|missing)", "with it"),
    (Quirk.NO_OUTPUT_LIMIT, "chat", r"max_(new_)?tokens", "with no output limit"),
    (Quirk.NO_SUMMARIES, "responses", r"reasoning[. ]summar", "without summaries of the reasoning"),
    (Quirk.NO_EAGER_INPUT, "anthropic", r"eager_input_streaming", "without eager input streaming"),
    (
        Quirk.NO_EFFORT,
        "chat responses anthropic gemini",
        r"effort\b|thinking[_ ]?(level|budget)|adaptive thinking|not support\W+(thinking|reasoning)",
        "with no reasoning effort",
    ),
)


def way_round(fault: Fault, choice: ModelChoice) -> tuple[ModelChoice, str] | None:
    """A choice that avoids what the server refused, and what to tell the user of it."""
    if fault.kind == "unknown_model" and choice.fallback:
        following = replace(choice.fallback, quirks=choice.quirks)
        return following, f"{choice.name} is not served ({fault.message}). Using {following.name} instead."
    for quirk, apis, complaint, change in _COMPLAINTS:
        if choice.api in apis.split() and re.search(complaint, fault.text, re.IGNORECASE):
            adapted = replace(choice, quirks=choice.quirks | {quirk})
            is_futile = (
                quirk in choice.quirks
                or (quirk is Quirk.NO_EFFORT and adapted.effort == choice.effort)
                or (quirk is Quirk.NO_OUTPUT_LIMIT and adapted.output_limit == choice.output_limit)
            )
            if not is_futile:
                return adapted, f"{fault.message}. Trying again {change}."
    return None


class Explanation(str):
    """One line with a failure's cause and fix. It is a note on the provider's own exception."""


def explanation_of(error: BaseException) -> str | None:
    notes = getattr(error, "__notes__", ())
    return next((str(note) for note in notes if isinstance(note, Explanation)), None)


def explain(fault: Fault, name: str, choice: ModelChoice | None) -> Explanation:
    advice = _advice(fault, choice) if choice else ""
    request = f"(Request {one_line(fault.request_id, 80)})" if fault.request_id else ""
    line = " ".join(filter(None, [f"{choice.spec if choice else name}: {fault.message}.", advice, request]))
    return Explanation(without_key(line, choice))


def without_key(text: str, choice: ModelChoice | None) -> str:
    """Some servers echo the key that they refuse."""
    key = choice.api_key if choice else None
    return text.replace(key, "(your key)") if key and len(key) >= 8 else text


def _advice(fault: Fault, choice: ModelChoice) -> str:
    address = choice.base_url or ""
    host = urlsplit(address).netloc.rpartition("@")[2]
    route = f"{host}{network.via(address)}" if host else ""
    match fault.kind:
        case "key":
            source = f" in {choice.key_source}" if choice.key_source else ""
            return f"Check {choice.key_variable or 'whether the server needs a key'}{source}."
        case "quota":
            return "Add credit or raise the limit, or choose another model."
        case "unknown_model":
            built_in = PROVIDERS.get(choice.provider)
            others = [name for name in (built_in.defaults if built_in else ()) if name != choice.name]
            offer = f", or choose another, such as {others[0]}" if others and not choice.is_redirected else ""
            return f"Check the model's name{offer}. /model lists those that are served."
        case "wrong_address":
            return f"Check the path in the address of {route}, and the wire format ({choice.api})."
        case "refused":
            return "Rephrase the request, or choose another model."
        case "transient" if fault.retry_after and fault.retry_after >= 60:
            return f"It asks for a wait of {fault.retry_after / 60:,.0f} min."
        case "transient":
            return f"The request went to {route}. Try again later." if route else "Try again later."
    return ""
