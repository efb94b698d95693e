"""The base of our clients: a chat model that knows its `ModelChoice`, and can change it for another."""

import sys
from typing import Any, cast

import httpx2
from langchain_core.language_models import BaseChatModel, ModelProfile
from pydantic import PrivateAttr

from benthic import network
from benthic.models.choice import SAMPLING_PARAMS, ModelChoice
from benthic.models.faults import BadReply, page_title
from benthic.pricing import SPEC_KEY

NO_KEY = "none"  # given no key, a client would take its maker's from the environment, for any address
_ASSUMED_PROFILES: dict[str, dict[str, Any]] = {
    "responses": {"image_inputs": True, "max_input_tokens": 128_000},
    "anthropic": {"image_inputs": True, "max_input_tokens": 200_000},
    "gemini": {"image_inputs": True, "max_input_tokens": 1_048_576},
}


class ChosenModel(BaseChatModel):
    _choice: ModelChoice | None = PrivateAttr(default=None)

    @classmethod
    def of(cls, choice: ModelChoice) -> "ChosenModel":
        raise NotImplementedError

    def adopt(self, choice: ModelChoice) -> None:
        """Go on with another model of the same provider, or with what was learnt of the server.

        It changes this object, which graphs and subagents already hold.
        """
        self._configure(choice)
        # LangChain drops a temperature while it builds the model, before it knows the effort.
        for name in choice.params.keys() & SAMPLING_PARAMS & type(self).model_fields.keys():
            setattr(self, name, choice.sent_params.get(name))
        is_another = self._choice is not None and self._choice.name != choice.name
        self.profile = profile_for(choice, (self.of(choice) if is_another else self).profile)
        self._choice = choice
        self.metadata = (self.metadata or {}) | {SPEC_KEY: choice.spec}

    def _configure(self, choice: ModelChoice) -> None:
        """Set the fields that depend on the name, the effort and the quirks."""
        raise NotImplementedError


def choice_of(model: BaseChatModel) -> ModelChoice | None:
    """The choice that a model was built from. None if the caller or another package made it."""
    return model._choice if isinstance(model, ChosenModel) else None


def client_arguments(choice: ModelChoice, **defaults: Any) -> dict[str, Any]:
    """Arguments for LangChain's clients, so that a cut stream raises and only we retry."""
    address = {"model": choice.name, "api_key": choice.api_key or NO_KEY, "base_url": choice.base_url}
    strict = {"require_finish_signal": True, "timeout": choice.stall_seconds, "max_retries": 0}
    arguments = address | strict | defaults | choice.sent_params
    for name in defaults.keys() & choice.params.keys():
        if isinstance(defaults[name], dict) and isinstance(choice.params[name], dict):
            arguments[name] = defaults[name] | choice.params[name]
    return arguments


def chunk_timeout(choice: ModelChoice) -> float | None:
    """LangChain keeps this with `wait_for`, which can lose a cancel before Python 3.12.

    There, only the connection's own timeout notices a stall.
    """
    return choice.stall_seconds if sys.version_info >= (3, 12) else None


def http_clients(choice: ModelChoice) -> dict[str, Any]:
    """The SDKs send a key as a bearer token. Azure and some gateways read it only from a header of their own.

    That header is set here, because the model's own fields go into traces.
    """
    headers = choice.headers if choice.is_redirected else {}
    return {
        "http_client": network.client(headers=headers, event_hooks={"response": [refuse_page]}),
        "http_async_client": network.async_client(headers=headers, event_hooks={"response": [arefuse_page]}),
    }


def refuse_page(response: httpx2.Response) -> httpx2.Response:
    """A web page would pass for an empty stream. Only the body tells, since some streams are mislabelled."""
    if _claims_a_page(response) and response.read().lstrip().startswith(b"<"):
        title = page_title(response.text) or "untitled"
        raise BadReply("wrong_address", f"The server answered with a web page ({title})")
    return response


async def arefuse_page(response: httpx2.Response) -> httpx2.Response:
    if _claims_a_page(response):
        await response.aread()
    return refuse_page(response)


def _claims_a_page(response: httpx2.Response) -> bool:
    return response.is_success and "text/html" in response.headers.get("content-type", "")


def profile_for(choice: ModelChoice, langchains: ModelProfile | None) -> ModelProfile:
    """The user's word outranks our catalog, which outranks LangChain's tables."""
    abilities = choice.abilities
    ours = {
        "max_input_tokens": abilities.window,
        "max_output_tokens": abilities.output,
        "image_inputs": abilities.images,
    }
    if choice.api == "anthropic" and abilities.binds_reasoning:
        ours |= {"structured_output": True, "tool_choice": False}  # these models can't be made to call a tool
    known = {name: value for name, value in ours.items() if value is not None}
    return cast(
        ModelProfile,
        {**_ASSUMED_PROFILES.get(choice.api, {}), **(langchains or {}), **known, **choice.profile},
    )
