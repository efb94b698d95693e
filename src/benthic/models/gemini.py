"""Google's Gemini API, through LangChain's client."""

import ssl
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import httpx2
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_google_genai import ChatGoogleGenerativeAI

from benthic import network
from benthic.models.catalog import thinking_budget, version_of
from benthic.models.choice import ModelChoice
from benthic.models.chosen import ChosenModel, arefuse_page, client_arguments, refuse_page
from benthic.models.memo import Memo, each_exchange, exchanges


class _Uncopied:
    """The SDK makes a deep copy of its options for each request, and changes none of this."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Body(_Uncopied, dict[str, Any]):
    pass


class _Transport(_Uncopied, httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """LangChain gives the same arguments to the SDK's sync client and its async one."""

    def __init__(self) -> None:
        self._sync, self._async = network.transport(), network.async_transport()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return refuse_page(self._sync.handle_request(request))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await arefuse_page(await self._async.handle_async_request(request))


class _UnusedTls(_Uncopied, ssl.SSLContext):
    """Keeps the SDK from loading certificates, twice, for connections that our transport makes."""


class GeminiModel(ChatGoogleGenerativeAI, ChosenModel):
    @classmethod
    def of(cls, choice: ModelChoice) -> Self:
        unused = _UnusedTls(ssl.PROTOCOL_TLS_CLIENT)
        arguments = client_arguments(
            choice,
            vertexai=False,
            use_interactions_api=False,
            # Left alone, the client also sends our limit on silence as the server's limit on the whole reply.
            additional_headers={"X-Server-Timeout": "3600"},
            client_args={"transport": _Transport(), "verify": unused, "ssl": unused},
        )
        return cls(**arguments)

    def _configure(self, choice: ModelChoice) -> None:
        self.model, effort = choice.name, choice.effort
        if "include_thoughts" not in choice.params:
            self.include_thoughts = bool(choice.abilities.efforts or effort) or None
        if not choice.abilities.budgeted:
            self.reasoning_effort = effort  # type: ignore[assignment]
        elif "thinking_budget" not in choice.params:
            self.thinking_budget = thinking_budget(effort) if effort else None

    def _raise_if_stream_incomplete(self, chunks: Any) -> None:
        """A blocked prompt gets no finish reason, and must not pass for a broken connection."""
        if not any(_is_blocked(chunk) for chunk in chunks):
            super()._raise_if_stream_incomplete(chunks)

    @cached_property
    def _converted(self) -> Memo[list[Any]]:
        return Memo()

    @cached_property
    def _formatted_tools(self) -> dict[str, list[Any] | None]:
        return {}

    def _format_tools(self, tools: Any = None, functions: Any = None) -> list[Any] | None:
        if not tools or not all(isinstance(tool, dict) for tool in tools):
            return super()._format_tools(tools, functions)
        key = repr(tools)
        if key not in self._formatted_tools:
            self._formatted_tools[key] = super()._format_tools(tools)
        return self._formatted_tools[key]

    def _prepare_request(self, messages: list[BaseMessage], **kwargs: Any) -> dict[str, Any]:
        """What LangChain would send, with each message converted once instead of at every step."""
        stock = super()._prepare_request

        def convert(exchange: Sequence[BaseMessage]) -> list[Any]:
            if len(exchange) == 1:
                return _as_json(
                    stock([*exchange, HumanMessage(".")])["contents"][:-1]
                )  # none may end on a reply
            contents = _as_json(stock(list(exchange))["contents"])
            if isinstance(exchange[0], AIMessage) and exchange[1].type == "tool":
                _pair_results(exchange[0], exchange[1:], contents, with_ids=version_of(self.model) >= (3, 0))
            return contents

        opening, *replies = exchanges(messages)
        if replies and any(message.type == "human" for message in opening):
            request = stock(list(opening), **kwargs)
            contents = [*_as_json(request["contents"]), *each_exchange(self._converted, replies, convert)]
            # The SDK walks through every other argument, and sends `extra_body` as it is.
            request["config"].http_options.extra_body = _Body(contents=contents)
        else:
            request = stock(messages, **kwargs)
        if request["config"].candidate_count == 1:  # Google says to leave it out
            request["config"].candidate_count = None
        return request


def _is_blocked(chunk: ChatGenerationChunk) -> bool:
    return bool((chunk.message.response_metadata.get("prompt_feedback") or {}).get("block_reason"))


def _pair_results(
    reply: AIMessage, following: Sequence[BaseMessage], contents: list[Any], *, with_ids: bool
) -> None:
    """Ties each result to its call, and its images to it. LangChain also parses a result that is JSON."""
    model_turn, results_turn, *_ = contents
    calls = [part["functionCall"] for part in model_turn["parts"] if "functionCall" in part]
    results = (message for message in following if isinstance(message, ToolMessage))
    images, answers = [], []
    for part in results_turn["parts"]:
        if "functionResponse" not in part:  # a result's images come just before it
            images.append(part)
            continue
        result, answer = next(results), part["functionResponse"]
        answer["response"] = {"error" if result.status == "error" else "output": str(result.text)}
        answer |= ({"id": result.tool_call_id} if with_ids else {}) | ({"parts": images} if images else {})
        answers.append(part)
        images = []
    results_turn["parts"] = answers
    if with_ids:
        for sent, call in zip(calls, reply.tool_calls, strict=True):
            sent["id"] = call["id"]


def _as_json(contents: Sequence[Any]) -> list[Any]:
    # LangChain gives Google's stand-in for a signature as text, where the SDK declares bytes.
    return [
        content.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
        for content in contents
    ]
