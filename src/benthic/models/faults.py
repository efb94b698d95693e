"""Reads a provider's error, from inside a stream or outside: what it says, and what could help."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import urlsplit

from langchain_core import exceptions

from benthic import network
from benthic.base.frozen import frozen
from benthic.base.secrets import hide_secrets
from benthic.base.text import one_line
from benthic.models.choice import ModelChoice, Quirk
from benthic.settings.providers import PROVIDERS

Kind = Literal[
    "transient",
    "unreachable",
    "quota",
    "key",
    "unknown_model",
    "withheld",  # the model exists, but not for this region, account or request
    "wrong_address",
    "refused",
    "overflow",  # more tokens than the window
    "too_large",  # more bytes than the server takes
    "max_tokens",  # the output limit leaves too little of the window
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


@frozen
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
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_(hard_limit|error)",
    r"usage limits(?![\s\S]*'rate_limit_exceeded')",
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
# A server that fails for another reason, such as a lack of memory, often mentions its window too.
_PLAIN_OVERFLOW = _any_of(r"exceed\w*( [\w']+){0,4} context|context[_ ]\w+( has been)?[_ ]exceeded|too long")
_OUTPUT_TOO_LARGE = _any_of(r"max_\w*tokens\W* is too large\W*(\d*)")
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
_WITHHELD = _any_of(
    r"no endpoints (found|available) (that|matching)|Request not allowed",
    r"\b(country|region|territory|location)\b.{0,40}not supported|available in your (country|region)",
)
_BAD_CALL = _any_of(r"tool_use_failed|output_parse_failed")  # Groq's; a second try often works
_BAD_REQUEST = _any_of(r"'(invalid_request_error|not_found_error|invalid_\w+|image_\w+|\w+_image\w*)'")
_WAIT = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s)")
_BROKEN_STREAMS = {"TransportError", "APIError", "APIStatusError", "ServerError", "TimeoutError"}


def examine(error: BaseException) -> Fault:
    causes = _causes(error)
    if bad := next((cause for cause in causes if isinstance(cause, BadReply)), None):
        return Fault(bad.kind, one_line(str(bad), 600))
    if unreachable := network.unreachable_behind(error):
        return Fault("other" if unreachable.permanent else "unreachable", str(unreachable).rstrip("."))
    body = next(filter(None, map(_body, causes)), None)
    text, status, headers = _evidence(body, error), _status(causes, body), _headers(causes)
    kind = _kind(causes, status, text)
    if kind in ("transient", "other") and (told := headers.get("x-should-retry")) in ("true", "false"):
        kind = "transient" if told == "true" else "other"
    return Fault(
        kind,
        one_line(_said(body) or _message(causes), 600).rstrip("."),
        text,
        status,
        _retry_after(headers, text),
        _window(text),
        headers.get("request-id") or headers.get("x-request-id"),
    )


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    return causes


def _window(text: str) -> int | None:
    found = _WINDOW.search(text)
    return int(found[1].replace(",", "")) if found else None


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
    if "ThrottlingException" in text:  # AWS may send it as a 400
        return "transient"
    # A modest limit is also called too large when it is the conversation that fills the window.
    if (asked := _OUTPUT_TOO_LARGE.search(text)) and not 0 < int(asked[1] or 0) <= (_window(text) or 0) // 2:
        return "max_tokens"
    mentions_window = isinstance(error, exceptions.ContextOverflowError) or _OVERFLOW.search(text)
    if mentions_window and ((status or 400) < 500 or _PLAIN_OVERFLOW.search(text)):
        return "overflow"
    if status == 413 or _TOO_LARGE.search(text):
        return "too_large"
    if _IMAGES_UNSUPPORTED.search(text):
        return "images"
    if not is_rejected:
        if not status and re.search("authentication_error|permission_error", text):
            return "key"
        return "transient" if status or is_broken or getattr(error, "is_retryable", False) else "other"
    if _WITHHELD.search(text):
        return "withheld"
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
    from_aws = (response for cause in causes if isinstance(response := getattr(cause, "response", 0), dict))
    codes += [response.get("ResponseMetadata", {}).get("HTTPStatusCode") for response in from_aws]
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
        return page_title(body) or body  # a proxy's or a load balancer's page
    if not isinstance(body, dict):
        return ""
    if isinstance(body.get("loc"), list):  # FastAPI's complaint about one field
        return f"{'.'.join(map(str, body['loc']))}: {body.get('msg')}"
    parts = (_said(body.get(key), depth + 1) for key in ("error", "message", "detail", "msg"))
    upstream = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
    return ": ".join(filter(None, [next(filter(None, parts), ""), _said(upstream, depth + 1)]))


def page_title(text: str) -> str | None:
    title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
    return title[1] if title else None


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
_OF_TEMPLATES = (Quirk.ALTERNATING_ROLES, Quirk.SHORT_CALL_IDS)  # llama.cpp reports these as a 500


def way_round(fault: Fault, choice: ModelChoice) -> tuple[ModelChoice, str] | None:
    """A choice that avoids what the server refused, and what to tell the user of it."""
    if fault.kind == "unknown_model" and choice.fallback:
        following = replace(choice.fallback, quirks=choice.quirks)
        return following, f"{choice.name} is not served ({fault.message}). Using {following.name} instead."
    is_rejected = fault.kind not in ("transient", "quota", "key", "refused") and (fault.status or 400) < 500
    for quirk, apis, complaint, change in _COMPLAINTS:
        applies = is_rejected or (quirk in _OF_TEMPLATES and fault.status in (500, None))
        if applies and choice.api in apis.split() and re.search(complaint, fault.text, re.IGNORECASE):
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
    """Some servers echo the key that they refuse. Another's client has most likely read the environment."""
    if choice is None:
        return hide_secrets(text)
    key = choice.api_key
    return text.replace(key, "(your key)") if key and len(key) >= 8 else text


def scrub(error: BaseException, choice: ModelChoice | None) -> None:
    """Take the key out of the error itself, and its causes, since callers print and log them."""

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: clean(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        return without_key(value, choice) if isinstance(value, str) else value

    for cause in _causes(error):
        cause.args = tuple(map(clean, cause.args))
        vars(cause).update(
            {name: clean(value) for name, value in vars(cause).items() if clean(value) != value}
        )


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
            return f"Check the model's name{offer}. In dcode, /model lists those that are served."
        case "withheld":
            return "Choose another model or provider."
        case "max_tokens":
            return "Lower max_tokens in the model's parameters."
        case "wrong_address":
            return f"Check the path in the address of {route}, and the wire format ({choice.api})."
        case "refused":
            return "Rephrase the request, or choose another model."
        case "transient" if fault.retry_after and fault.retry_after >= 60:
            return f"It asks for a wait of {fault.retry_after / 60:,.0f} min."
        case "transient":
            return f"The request went to {route}. Try again later." if route else "Try again later."
    return ""
