"""Our client for Chat Completions, whose servers bend the format in ways that other clients drop."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Self

import httpx2
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from benthic import network
from benthic.models.chat_messages import alternating, to_wire, with_cache_mark
from benthic.models.chat_stream import ReplyStream
from benthic.models.choice import ModelChoice, Quirk
from benthic.models.chosen import ChosenModel, arefuse_page, refuse_page
from benthic.models.faults import ServerError
from benthic.models.memo import Memo


class ChatCompletionsModel(ChosenModel):
    model: str

    @classmethod
    def of(cls, choice: ModelChoice) -> Self:
        return cls(model=choice.name)

    def _configure(self, choice: ModelChoice) -> None:
        self.model = choice.name

    @property
    def choice(self) -> ModelChoice:
        assert self._choice
        return self._choice

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "effort": self.choice.effort}

    @property
    def _llm_type(self) -> str:
        return "openai-compatible"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[Any, AIMessage]:
        reasons = self.choice.effort not in (None, "none")
        if reasons and (self.choice.is_claude or self.choice.provider == "deepseek"):
            tool_choice = None  # they refuse a forced call while they reason
        choice = {"tool_choice": "required" if tool_choice == "any" else tool_choice} if tool_choice else {}
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **choice, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reply = ReplyStream(self.model)
        with self._client.stream(**self._request(messages, stop, kwargs)) as response:
            if _is_stream(response):
                for data in response.iter_bytes():
                    yield from _generations(reply.feed(data))
            else:
                yield from _generations(reply.feed_whole(_checked(response, response.read())))
        yield from _generations(reply.end())

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = ReplyStream(self.model)
        async with self._async_client.stream(**self._request(messages, stop, kwargs)) as response:
            if _is_stream(response):
                async for data in response.aiter_bytes():
                    for chunk in _generations(reply.feed(data)):
                        yield chunk
            else:
                for chunk in _generations(reply.feed_whole(_checked(response, await response.aread()))):
                    yield chunk
        for chunk in _generations(reply.end()):
            yield chunk

    def _request(
        self, messages: list[BaseMessage], stop: list[str] | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        choice, options = self.choice, dict(options)
        headers = {"Content-Type": "application/json", **choice.headers}
        if session := options.pop(
            "prompt_cache_key", None
        ):  # keeps a thread with the upstream that has its cache
            headers["x-session-id"] = session
        encoded = self._encode(messages, options.pop("cache_control", None))
        head = _json(_fields(choice, {"stop": stop} | options))
        return {
            "method": "POST",
            "url": f"{(choice.base_url or '').rstrip('/')}/chat/completions",
            "headers": headers,
            "content": b'%s,"messages":[%s]}' % (head[:-1], b",".join(encoded)),
            "timeout": httpx2.Timeout(choice.stall_seconds, connect=15),
        }

    def _encode(self, messages: list[BaseMessage], cache_mark: dict[str, str] | None) -> list[bytes]:
        choice = self.choice
        if Quirk.ALTERNATING_ROLES in choice.quirks:
            messages = list(alternating(messages))
        encoded = [
            self._encoded.get(message, (message.content, choice.quirks), partial(_encoded, message, choice))
            for message in messages
        ]
        if cache_mark:
            encoded[-1] = _json(with_cache_mark(to_wire(messages[-1], choice), cache_mark))
        return encoded

    @cached_property
    def _encoded(self) -> Memo[bytes]:
        return Memo()

    @cached_property
    def _client(self) -> httpx2.Client:
        return network.client(event_hooks={"response": [refuse_page]})

    @cached_property
    def _async_client(self) -> httpx2.AsyncClient:
        return network.async_client(event_hooks={"response": [arefuse_page]})


def _fields(choice: ModelChoice, options: dict[str, Any]) -> dict[str, Any]:
    """All of the body but the messages."""
    params = {name: value for name, value in choice.sent_params.items() if name != "default_headers"}
    extra = params.pop("extra_body", {})
    ours = {"model": choice.name, "max_tokens": choice.output_limit, **_reasoning_fields(choice)}
    if Quirk.NO_STREAM_OPTIONS not in choice.quirks:
        ours["stream_options"] = {"include_usage": True}
    fields = ours | params | extra | {name: value for name, value in options.items() if value is not None}
    fields["stream_options"] = fields.get("stream_options") or None  # TOML has false, but no null
    return {name: value for name, value in fields.items() if value is not None} | {"stream": True}


def _reasoning_fields(choice: ModelChoice) -> dict[str, Any]:
    effort = choice.effort
    if effort is None:
        return {}
    if choice.is_at_openrouter:
        return {"reasoning": {"effort": effort}}
    if choice.provider == "together" and "gpt-oss" not in choice.name:
        return {"reasoning": {"enabled": effort != "none"}}
    if choice.provider == "deepseek":
        on = {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
        return {"thinking": {"type": "disabled"}} if effort == "none" else on
    return {"reasoning_effort": effort}


def _encoded(message: BaseMessage, choice: ModelChoice) -> bytes:
    return _json(to_wire(message, choice))


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _generations(chunks: Iterator[Any]) -> Iterator[ChatGenerationChunk]:
    return (ChatGenerationChunk(message=chunk) for chunk in chunks)


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and "application/json" not in response.headers.get("content-type", "")


def _checked(response: httpx2.Response, body: bytes) -> bytes:
    if response.is_success:
        return body
    try:
        parsed = json.loads(body)
    except ValueError:
        parsed = (
            body[:2000].decode(errors="replace").strip() or f"{response.status_code} {response.reason_phrase}"
        )
    raise ServerError(parsed, response.status_code, response)
