"""Anthropic's Messages API, through LangChain's client."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from anthropic import Omit
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import BaseMessage, HumanMessage

from benthic.models.catalog import thinking_budget
from benthic.models.choice import ModelChoice, Quirk
from benthic.models.chosen import ChosenModel, chunk_timeout, client_arguments, http_clients
from benthic.models.memo import Memo, each_exchange, exchanges
from benthic.settings.providers import ANTHROPIC

_UNKNOWN_OUTPUT_LIMIT = 32_000  # LangChain's fallback of 4,096 is too few to write a long file
_THINKING_BETWEEN_CALLS = "interleaved-thinking-2025-05-14"


class AnthropicModel(ChatAnthropic, ChosenModel):
    @classmethod
    def of(cls, choice: ModelChoice) -> Self:
        arguments = client_arguments(
            choice,
            streaming=True,
            stream_chunk_timeout=chunk_timeout(choice),
            **http_clients(choice),
        )
        return cls(**arguments)  # a key and a token both go out as a bearer token

    def _configure(self, choice: ModelChoice) -> None:
        self.model, effort = choice.name, choice.effort
        if "max_tokens" not in choice.params:
            self.max_tokens = choice.abilities.output or _UNKNOWN_OUTPUT_LIMIT
        if "thinking" in choice.params:
            return
        self.thinking = self.reasoning_effort = None
        if effort == "none":
            self.thinking = {"type": "disabled"}
        elif effort and choice.abilities.budgeted:
            budget = min(thinking_budget(effort), (self.max_tokens or 0) // 2)
            self.thinking = {"type": "enabled", "budget_tokens": budget}
        elif effort:
            self.thinking = {"type": "adaptive", "display": "summarized"}
            self.reasoning_effort = "low" if effort == "minimal" else effort  # type: ignore[assignment]

    @cached_property
    def _converted(self) -> Memo[list[Any]]:
        return Memo()

    def _get_request_payload(
        self, input_: Any, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        payload = self._payload_from_memo(input_, stop, kwargs)
        return _for_choice(payload, self._choice) if self._choice else payload

    def _payload_from_memo(
        self, messages: Any, stop: list[str] | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        """What LangChain would send, with each message converted once instead of at every step."""
        stock = super()._get_request_payload
        # In these cases, how a message is sent depends on the others.
        if self.reuse_last_container or any(message.type == "system" for message in messages[1:]):
            return stock(messages, stop=stop, **options)

        def convert(exchange: Sequence[BaseMessage]) -> list[Any]:
            if len(exchange) > 1:
                return list(stock(exchange)["messages"])
            return list(stock([*exchange, HumanMessage(".")])["messages"][:-1])  # a last reply gets trimmed

        opening, *replies = exchanges(messages)
        payload = stock(opening, stop=stop, **options)
        payload["messages"] += each_exchange(self._converted, replies, convert)
        return payload


def _for_choice(payload: dict[str, Any], choice: ModelChoice) -> dict[str, Any]:
    if "tools" in payload and Quirk.NO_EAGER_INPUT not in choice.quirks:
        # Otherwise a long file is held back until it is whole, and the stream looks stalled.
        payload["tools"] = [
            {"eager_input_streaming": True} | tool if "input_schema" in tool else tool
            for tool in payload["tools"]
        ]
    if payload.get("thinking", {}).get("type") == "enabled":
        payload["betas"] = list(dict.fromkeys([*payload.get("betas", ()), _THINKING_BETWEEN_CALLS]))
    last = payload["messages"][-1]
    if choice.is_redirected and last["role"] == "user" and (mark := payload.pop("cache_control", None)):
        # Gateways know the mark only on a block.
        content = last["content"]
        *earlier, block = [{"type": "text", "text": content}] if isinstance(content, str) else content
        payload["messages"][-1] = last | {"content": [*earlier, block | {"cache_control": mark}]}
    if choice.provider != ANTHROPIC.name:
        # The SDK adds these for any address, and they often hold a secret.
        lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
        foreign = {line.partition(":")[0].strip(): Omit() for line in lines if ":" in line}
        own = choice.params.get("default_headers", {})
        payload["extra_headers"] = foreign | own | payload.get("extra_headers", {})
    return payload
