"""`web_search`, `fetch_url` and `http_request`. The HTTP and HTML libraries load on first use."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator

from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line, visible
from benthic.policy.actions import Action, Network
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult, within_limit
from benthic.tools.display import summary

if TYPE_CHECKING:
    import httpx2

    from benthic.tools.web_client import WebReply

MAX_TIMEOUT = 300
_SEARCH_TIMEOUT = 60


def web_tools(tavily_key: str | None, tavily_url: str | None = None) -> list[Tool[Any]]:
    search = [WebSearch(tavily_key, tavily_url or "https://api.tavily.com")] if tavily_key else []
    return [*search, FetchUrl(), HttpRequest()]


class WebSearchArguments(Arguments):
    query: str
    max_results: int = Field(5, ge=1, le=20)
    topic: Literal["general", "news", "finance"] = "general"
    include_raw_content: bool = False


class _Hit(BaseModel, defer_build=True):
    url: str
    title: str | None = None
    content: str | None = None
    raw_content: str | None = None
    published_date: str | None = None


class _Hits(BaseModel, defer_build=True):
    results: list[_Hit]


class WebSearch(Tool[WebSearchArguments]):
    name = "web_search"
    description = "Search the web."
    arguments = WebSearchArguments

    def __init__(self, key: str, base_url: str) -> None:
        self._key = key.strip()
        self._endpoint = base_url.rstrip("/") + "/search"

    def subject(self, args: WebSearchArguments) -> str:
        return args.query

    def action(self, args: WebSearchArguments, context: CallContext) -> Action:
        return Network(self._endpoint, searches=True)

    def run(self, args: WebSearchArguments, context: CallContext) -> ToolResult:
        from benthic.tools.web_client import deadline_of, parse_url, send

        if not re.fullmatch(r"[!-~]+", self._key):  # httpx2 would quote the key in its own error
            raise BenthicError("TAVILY_API_KEY holds a space or a character that no key has. Set it again.")
        reply = send(
            "POST",
            parse_url(self._endpoint),
            deadline_of(_SEARCH_TIMEOUT, context.cancelled),
            [("Authorization", f"Bearer {self._key}"), ("Content-Type", "application/json")],
            json.dumps(args.model_dump()).encode(),
        )
        if reply.status != 200:
            raise BenthicError(self._refusal(reply))
        if reply.cut:
            raise BenthicError("The results are too large. Ask for fewer, or without include_raw_content.")
        try:
            hits = _Hits.model_validate_json(reply.body or b"").results
        except ValidationError:
            raise BenthicError(f"{self._endpoint} did not answer with search results.") from None
        text = "\n\n".join(
            "\n".join(filter(None, [hit.title, hit.url, hit.published_date, hit.content])) for hit in hits
        )
        # After all the excerpts, so that one long page can't push the other results out.
        text += "".join(f"\n\nFull text of {hit.url}:\n{hit.raw_content}" for hit in hits if hit.raw_content)
        return ToolResult(_fit(text, context) or "No results.", summary(counted(len(hits), "result")))

    def _refusal(self, reply: "WebReply") -> str:
        detail = reply.reason
        with suppress(ValueError, LookupError, TypeError):
            detail = str(json.loads(reply.body or b"")["detail"]["error"])
        advice = {
            401: "Check TAVILY_API_KEY.",
            429: "Wait before the next search.",
            432: "The plan's searches are used up.",
            433: "The spending limit is reached.",
        }.get(reply.status, "")
        detail = one_line(detail.replace(self._key, "[key]"))
        return f"Tavily answered {reply.status}{reply.route}: {detail} {advice}".strip()


class FetchUrlArguments(Arguments):
    url: str
    timeout: int = Field(30, ge=1, le=MAX_TIMEOUT)


class FetchUrl(Tool[FetchUrlArguments]):
    name = "fetch_url"
    description = "Get a web page as Markdown."
    arguments = FetchUrlArguments

    def subject(self, args: FetchUrlArguments) -> str:
        return args.url

    def action(self, args: FetchUrlArguments, context: CallContext) -> Action:
        from benthic.tools.web_client import parse_url

        return Network(str(parse_url(args.url)))

    def run(self, args: FetchUrlArguments, context: CallContext) -> ToolResult:
        from benthic.tools.web_client import deadline_of, parse_url, send

        url, deadline = parse_url(args.url), deadline_of(args.timeout, context.cancelled)
        reply = send("GET", url, deadline, [("Accept", "text/markdown, text/html;q=0.9, */*;q=0.8")])
        text = _decode(reply)
        if text and reply.media_type in ("text/html", "application/xhtml+xml"):
            from benthic.tools.web_page import to_markdown

            text = to_markdown(text, reply.url, deadline.check) or "(no text; the page may need JavaScript)"
        heading = [] if reply.status == 200 and reply.url == str(url) else [_status_line(reply)]
        return _result(reply, heading, text, context)


class HttpRequestArguments(Arguments):
    url: str
    method: str = "GET"
    # Lists of text, because Gemini rejects an object whose keys are not declared.
    headers: list[str] | None = Field(None, description="'Name: value'")
    data: str | None = None
    params: list[str] | None = Field(None, description="'name=value'")
    timeout: int = Field(30, ge=1, le=MAX_TIMEOUT)

    @field_validator("headers", "params", mode="before")
    @classmethod
    def _accept_mapping(cls, value: object, info: ValidationInfo) -> object:
        if not isinstance(value, dict):
            return value
        separator = "=" if info.field_name == "params" else ":"
        return [
            f"{name}{separator}{item if isinstance(item, str) else json.dumps(item)}"
            for name, items in value.items()
            for item in (items if isinstance(items, list) else [items])
        ]

    @field_validator("data", mode="before")
    @classmethod
    def _accept_json(cls, value: object) -> object:
        return json.dumps(value) if isinstance(value, dict | list) else value


class HttpRequest(Tool[HttpRequestArguments]):
    name = "http_request"
    runs_alone = True
    description = "Call an HTTP API."
    arguments = HttpRequestArguments

    def subject(self, args: HttpRequestArguments) -> str:
        return f"{args.method.upper()} {args.url}"

    def action(self, args: HttpRequestArguments, context: CallContext) -> Action:
        return Network(str(self._url(args)), args.method.upper() in ("GET", "HEAD"))

    def run(self, args: HttpRequestArguments, context: CallContext) -> ToolResult:
        from benthic.tools.web_client import deadline_of, send

        headers = _pairs(args.headers, ":", "Name: value")
        headers = [(name.strip(), value.strip()) for name, value in headers]
        if args.data and not any(name.lower() == "content-type" for name, _ in headers):
            is_json = args.data.lstrip().startswith(("{", "["))
            headers.append(("Content-Type", "application/json" if is_json else "text/plain; charset=utf-8"))
        content = None if args.data is None else args.data.encode(errors="replace")
        reply = send(
            args.method, self._url(args), deadline_of(args.timeout, context.cancelled), headers, content
        )
        received = [f"{name}: {value}" for name, value in reply.headers.multi_items()]
        return _result(reply, [_status_line(reply), *received], _decode(reply), context)

    def _url(self, args: HttpRequestArguments) -> "httpx2.URL":
        from benthic.tools.web_client import parse_url

        return parse_url(args.url, _pairs(args.params, "=", "name=value"))


def _pairs(items: list[str] | None, separator: str, form: str) -> list[tuple[str, str]]:
    pairs = []
    for item in items or []:
        name, found, value = item.partition(separator)
        if not found:
            raise BenthicError(f"Write '{one_line(item)}' in the form '{form}'.")
        pairs.append((name, value))
    return pairs


def _status_line(reply: "WebReply") -> str:
    return f"{reply.status} {reply.reason} from {reply.url}{reply.route}"


def _decode(reply: "WebReply") -> str | None:
    """None for a binary body."""
    if reply.body is None:
        return None
    charset = reply.charset
    if not charset and "html" in reply.media_type:
        from bs4.dammit import EncodingDetector

        charset = EncodingDetector.find_declared_encoding(reply.body[:4096], is_html=True)
    try:
        text = reply.body.decode(charset or "utf-8", errors="replace")
    except (LookupError, ValueError):  # servers name charsets that don't exist
        text = reply.body.decode(errors="replace")
    return None if "\0" in text[:8000] else text.removeprefix("\ufeff")


def _result(reply: "WebReply", heading: list[str], text: str | None, context: CallContext) -> ToolResult:
    from benthic.tools.web_client import MAX_BODY_BYTES

    remark = ""
    if reply.moved_to:
        brief = "redirects elsewhere"
        remark = (
            f"[Not followed: a redirect to another origin. To go on, make a new call to {reply.moved_to} ]"
        )
    elif text is None:
        length = reply.headers.get("content-length", "")[:18]
        size = f", {counted(int(length), 'byte')}" if length.isdecimal() else ""
        brief = f"{one_line(reply.media_type) or 'unknown type'}{size}"
        remark = f"[Binary content ({brief}), not shown. To save it, use curl.]"
    else:
        brief = counted(len(text), "character")
        if reply.cut:
            remark = f"[Only the first {MAX_BODY_BYTES // 1_000_000} MB were read. For the rest, use curl.]"
    parts = [visible("\n".join(heading))[:8000], _fit(text or "", context), visible(remark)]
    return ToolResult(
        "\n\n".join(filter(None, parts)) or "(empty reply)",
        summary(f"{reply.status}, {brief}"),
        failed=reply.status >= 400,
    )


def _fit(text: str, context: CallContext) -> str:
    """The start of a long text, and where the whole of it is."""
    return within_limit(visible(text), context)
