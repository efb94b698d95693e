"""Assembles one reply from a Chat Completions stream, trusting neither IDs, indexes nor the finish reason."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk

from benthic.models.faults import ServerError

MAX_REPLY_BYTES = 200_000_000
_UNREADABLE = "not JSON"  # in place of broken arguments, which LangChain would otherwise close and run
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
IN_THINK_TAGS, IN_CONTENT_PARTS = "<think>", "content"  # other places that reasoning comes in
_OPEN, _CLOSE = "<think>", "</think>"


@dataclass
class _Call:
    index: object
    id: str | None
    name: str
    pieces: list[str] = field(default_factory=list)
    extra: Any = None

    def is_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.arguments() is not None

    def arguments(self) -> str | None:
        """Parse a call's arguments. None unless they are a whole JSON object."""
        text = "".join(self.pieces).strip() or "{}"
        try:
            value = json.loads(text, strict=False)
            if isinstance(value, str):  # encoded twice
                text, value = value, json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return None
        return text if isinstance(value, dict) else None


class _ThinkTags:
    """Parts a `<think>` block that opens the text from the answer after it, wherever the chunks are cut."""

    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._held = ""

    def split(self, piece: str, *, is_last: bool = False) -> tuple[str, str]:
        """The reasoning and the answer that are certain by now."""
        text, self._held, reasoning = self._held + piece, "", ""
        if self._place == "start":
            if _OPEN.startswith(text.lstrip()) and text.lstrip() != _OPEN and not is_last:
                self._held = text
                return "", ""
            self._place = "inside" if text.lstrip().startswith(_OPEN) else "answer"
            text = text.lstrip().removeprefix(_OPEN) if self._place == "inside" else text
        if self._place == "inside":
            reasoning, closed, text = text.partition(_CLOSE)
            start = reasoning.rfind("<")
            if closed:
                self._place = "after"
            elif start >= 0 and _CLOSE.startswith(reasoning[start:]) and not is_last:
                reasoning, self._held = reasoning[:start], reasoning[start:]
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        return reasoning, text


class ReplyStream:
    def __init__(self, model: str) -> None:
        self._model = model
        self._partial_line: list[bytes] = []
        self._data_lines: list[str] = []
        self._size = 0
        self._calls: list[_Call] = []
        self._finish_reason: str | None = None
        self._usage: dict[str, Any] = {}
        self._think_tags = _ThinkTags()
        self._reasoning_field: str | None = None
        self._reasoning_details: list[dict[str, Any]] = []
        self._refusal = ""

    def feed(self, data: bytes) -> Iterator[AIMessageChunk]:
        """Text and reasoning come out as they arrive. Calls wait for `end`."""
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise ServerError({"message": "The reply is over 200 MB"}, 400)
        *whole, rest = data.split(b"\n")
        for ending in whole:
            line = b"".join([*self._partial_line, ending]).decode(errors="replace").strip()
            self._partial_line.clear()
            yield from self._line(line)
        self._partial_line.append(rest)

    def feed_whole(self, body: bytes) -> Iterator[AIMessageChunk]:
        """Take in the whole reply of a server that doesn't stream."""
        yield from self._event(body.decode(errors="replace"))

    def end(self) -> Iterator[AIMessageChunk]:
        yield from self.feed(b"\n\n")
        if self._finish_reason is None:
            raise IncompleteStreamError
        yield from self._content("", is_last=True)
        ids: list[str] = []
        for call in self._calls:
            ids.append(call.id if call.id and call.id not in ids else f"call_{uuid.uuid4().hex[:24]}")
        pairs = list(zip(ids, self._calls, strict=True))
        extras = {
            "extra_content": {id: call.extra for id, call in pairs if call.extra},
            "reasoning_field": self._reasoning_field,
            "reasoning_details": self._reasoning_details,
            "refusal": self._refusal,
        }
        yield AIMessageChunk(
            content="",
            tool_call_chunks=[
                tool_call_chunk(name=call.name, args=call.arguments() or _UNREADABLE, id=id, index=index)
                for index, (id, call) in enumerate(pairs)
            ],
            additional_kwargs={key: value for key, value in extras.items() if value},
            response_metadata={"finish_reason": self._finish_reason, "model_name": self._model},
            usage_metadata=_usage(self._usage) if self._usage else None,
            chunk_position="last",
        )

    def _line(self, line: str) -> Iterator[AIMessageChunk]:
        """An event's data may span lines, up to a blank one. Some servers send no blank lines."""
        if line.startswith("data:") and (payload := line[5:].strip()):
            self._data_lines.append(payload)
            if len(self._data_lines) == 1:
                with suppress(IncompleteStreamError):
                    yield from self._event(payload)
                    self._data_lines.clear()
        elif not line and self._data_lines:
            yield from self._event("\n".join(self._data_lines))
            self._data_lines.clear()

    def _event(self, payload: str) -> Iterator[AIMessageChunk]:
        if payload == "[DONE]":
            self._finish_reason = self._finish_reason or "stop"
            return
        try:
            event = dict(json.loads(payload))
        except (ValueError, TypeError) as error:
            raise IncompleteStreamError from error
        if event.get("error") or event.get("object") == "error":
            raise ServerError(event, None)
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        if choices := event.get("choices"):
            choice = choices[0]
            if choice.get("error"):
                raise ServerError(choice["error"], None)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            yield from self._delta(choice.get("delta") or choice.get("message") or {})

    def _delta(self, delta: dict[str, Any]) -> Iterator[AIMessageChunk]:
        for fragment in delta.get("tool_calls") or ():
            self._add(fragment)
        self._refusal += delta.get("refusal") or ""
        details = [detail for detail in delta.get("reasoning_details") or () if isinstance(detail, dict)]
        for detail in details:
            self._add_detail(detail)
        if name := next((name for name in _REASONING_FIELDS if delta.get(name)), None):
            yield from self._reasoning(str(delta[name]), name)
        else:
            readable = "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
            yield from self._reasoning(readable, "reasoning")
        content = delta.get("content")
        if isinstance(content, list):
            for part in content:
                yield from self._reasoning(_text(part.get("thinking")), IN_CONTENT_PARTS)
        yield from self._content(_text(content))

    def _reasoning(self, text: str, field: str) -> Iterator[AIMessageChunk]:
        if text:
            self._reasoning_field = self._reasoning_field or field
            yield AIMessageChunk(content="", additional_kwargs={"reasoning_content": text})

    def _content(self, piece: str, *, is_last: bool = False) -> Iterator[AIMessageChunk]:
        reasoning, text = self._think_tags.split(piece, is_last=is_last)
        yield from self._reasoning(reasoning, IN_THINK_TAGS)
        if text:
            yield AIMessageChunk(content=text)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter sends a block of text in pieces, and its signature last. Encrypted ones come whole."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and is_same and not last.get("signature"):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._reasoning_details.append(dict(detail))

    def _add(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        index, id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        newest_first = self._calls[::-1]
        by_id = [call for call in newest_first if id and call.id == id]
        by_index = [call for call in newest_first if index is not None and call.index == index]
        both = [call for call in by_id if call in by_index]
        call = next(iter(both or by_id or by_index or newest_first), None)
        if call and arguments.lstrip().startswith("{") and name in (None, call.name) and call.is_whole():
            # The same call again in full, or the real arguments after an empty stand-in, is not another call.
            if (
                index == call.index
                and id in (None, call.id)
                and call.arguments() in ("{}", arguments.strip())
            ):
                call.pieces.clear()
            else:
                name, call = call.name, None
        if call is None or (name and _starts_another(call, index, id, name, arguments)):
            call = _Call(index, id, name or "")
            self._calls.append(call)
        call.name, call.extra = call.name or name or "", fragment.get("extra_content") or call.extra
        call.pieces += [arguments] if arguments else []


def _starts_another(call: _Call, index: object, id: str | None, name: str, arguments: str) -> bool:
    """Some servers repeat the name on every fragment, so a name alone doesn't begin a call."""
    if call.name and name != call.name:
        return True
    if index != call.index and (not id or id != call.id) and arguments.lstrip()[:1] in ("", "{"):
        return True
    return call.is_whole() and (id != call.id or index != call.index)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return content or ""


def _usage(usage: dict[str, Any]) -> UsageMetadata:
    read = usage.get("prompt_tokens") or 0
    # Some servers count reasoning only in the total.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
    details = usage.get("prompt_tokens_details") or {}
    cached = (
        details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    )
    return UsageMetadata(
        input_tokens=read,
        output_tokens=written,
        total_tokens=read + written,
        input_token_details={
            "cache_read": cached or 0,
            "cache_creation": details.get("cache_write_tokens") or 0,
        },
    )
