"""OpenAI's Responses API, through LangChain's client."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from langchain_core.messages import BaseMessage
from langchain_openai import ChatOpenAI

from benthic.models.choice import ModelChoice, Quirk
from benthic.models.chosen import ChosenModel, chunk_timeout, client_arguments, http_clients
from benthic.models.faults import ServerError
from benthic.models.memo import Memo, each_exchange, exchanges
from benthic.settings.providers import OPENAI

_OPEN_REASONING = -1  # the index of a summary that is really the reasoning itself


class ResponsesModel(ChatOpenAI, ChosenModel):
    @classmethod
    def of(cls, choice: ModelChoice) -> Self:
        arguments = client_arguments(
            choice,
            use_responses_api=True,
            store=False,
            stream_chunk_timeout=chunk_timeout(choice),
            openai_proxy=None,
            **http_clients(choice),
        )
        model = cls(**arguments)
        for client in (model.root_client, model.root_async_client):
            _read_events_first(client)
            if choice.provider != OPENAI.name:
                # The SDK takes these from the environment for any address, and they can hold a secret.
                client.organization, client.project = choice.params.get("organization"), None
                client._custom_headers = dict(model.default_headers or {})
        return model

    def _configure(self, choice: ModelChoice) -> None:
        self.model_name, effort = choice.name, choice.effort
        if "reasoning" not in choice.params:
            shown = effort != "none" and Quirk.NO_SUMMARIES not in choice.quirks
            self.reasoning = {"effort": effort} | ({"summary": "auto"} if shown else {}) if effort else None
        if (self.reasoning or choice.abilities.efforts) and "include" not in choice.params:
            # OpenAI stores nothing for us, so reasoning must travel with the history.
            self.include = ["reasoning.encrypted_content"]

    @cached_property
    def _converted(self) -> Memo[list[Any]]:
        return Memo()

    def _get_request_payload(
        self, input_: Any, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """What LangChain would send, with each message converted once instead of at every step."""
        stock = super()._get_request_payload
        if not self.use_responses_api or self.use_previous_response_id:
            return stock(input_, stop=stop, **kwargs)

        def convert(exchange: Sequence[BaseMessage]) -> list[Any]:
            return [*_open_reasoning(exchange[0]), *stock(exchange)["input"]]

        opening, *replies = exchanges(input_)
        payload = stock(opening, stop=stop, **kwargs)
        items = [*payload["input"], *each_exchange(self._converted, replies, convert)]
        # The SDK walks through every other argument, and sends `extra_body` as it is.
        bulk = {"input": items} | ({"tools": payload.pop("tools")} if "tools" in payload else {})
        return payload | {"input": [], "extra_body": bulk | (payload.get("extra_body") or {})}


def _read_events_first(client: Any) -> None:
    """Steps in before LangChain, which flattens a failure to text and drops open models' reasoning."""
    parse = client._process_response_data

    def read(*, data: Any, **options: Any) -> Any:
        kind = data.get("type") if isinstance(data, dict) else None
        if kind == "error":
            raise ServerError(data, None, options["response"])
        response = data.get("response") if kind == "response.failed" else data
        if isinstance(response, dict) and response.get("status") == "failed":
            raise ServerError(response.get("error") or "The response failed", None, options["response"])
        if kind == "response.reasoning_text.delta":
            data |= {"type": "response.reasoning_summary_text.delta", "summary_index": _OPEN_REASONING}
        return parse(data=data, **options)

    client._process_response_data = read


def _open_reasoning(reply: BaseMessage) -> list[dict[str, Any]]:
    """Reasoning that came as plain text. LangChain sends back only the encrypted kind."""
    return [
        {
            "type": "reasoning",
            "id": block["id"],
            "summary": [],
            "content": [{"type": "reasoning_text", "text": part["text"]}],
        }
        for block in reply.content
        if isinstance(block, dict) and block.get("type") == "reasoning" and not block.get("encrypted_content")
        for part in block.get("summary", ())
        if part.get("index") == _OPEN_REASONING
    ]
