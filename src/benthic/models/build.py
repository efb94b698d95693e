"""Builds the LangChain chat model for a choice. Only the provider in use is imported."""

import hashlib
import importlib
import math
from pathlib import Path
from typing import Any, cast

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from pydantic import ValidationError

from benthic.base.errors import BenthicError, explain_invalid
from benthic.models.catalog import plain_name
from benthic.models.choice import ModelChoice
from benthic.models.chosen import ChosenModel, choice_of, profile_for
from benthic.settings.providers import PACKAGES

_CLIENTS = {
    "responses": "ResponsesModel",
    "chat": "ChatCompletionsModel",
    "anthropic": "AnthropicModel",
    "gemini": "GeminiModel",
}
# Other packages' classes that take Claude's cache mark as an argument, and place it themselves.
_PLACE_CACHE_MARKS = {"ChatBedrock", "ChatBedrockConverse", "ChatAnthropicVertex"}


def build_model(choice: ModelChoice) -> BaseChatModel:
    try:
        if choice.api == "replay":
            from benthic.models.scripted import ReplayModel

            return ReplayModel.load(Path(choice.name))
        if choice.api == "package":
            return _from_package(choice)
        module = importlib.import_module(f"benthic.models.{choice.api}")
        model: ChosenModel = getattr(module, _CLIENTS[choice.api]).of(choice)
        model.adopt(choice)
    except BenthicError:
        raise
    except Exception as error:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else error
        raise BenthicError(f"Can't set up {choice.spec}: {cause}") from error
    return model


def _from_package(choice: ModelChoice) -> BaseChatModel:
    given = {"model": choice.name, "api_key": choice.api_key, "base_url": choice.base_url}
    arguments = {name: value for name, value in given.items() if value} | dict(choice.params)
    model = _package_model(choice, arguments)
    # Only an instance tells which class LangChain picks, and so which of our limits it takes.
    limits = {"timeout": math.ceil(choice.stall_seconds)}
    if choice.is_claude and choice.abilities.output:  # Claude needs one, and packages default to a few pages
        limits["max_tokens"] = choice.abilities.output
    for name, field in type(model).model_fields.items():
        spellings = {name, field.alias or name}
        if spellings & limits.keys() and not spellings & choice.params.keys():
            arguments[field.alias or name] = limits[min(spellings & limits.keys())]
    model = _package_model(choice, arguments)
    model.profile = profile_for(choice, model.profile)
    return model


def _package_model(choice: ModelChoice, arguments: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    try:
        if not choice.class_path:
            return cast(BaseChatModel, init_chat_model(model_provider=choice.provider, **arguments))
        module, _, name = choice.class_path.partition(":")
        return cast(BaseChatModel, getattr(importlib.import_module(module), name)(**arguments))
    except (ImportError, AttributeError) as error:
        package = PACKAGES.get(choice.provider, "PACKAGE")
        raise BenthicError(
            f"{choice.provider} needs {choice.class_path or package}, which is not installed. "
            f"Install Benthic again with `--with {package}`, or run `pip install {package}` beside it."
        ) from error


def accepts_images(model: BaseChatModel) -> bool:
    return bool((model.profile or {}).get("image_inputs"))


def model_name(model: BaseChatModel) -> str:
    return str(
        getattr(model, "model_name", None) or getattr(model, "model", None) or getattr(model, "model_id", "")
    )


def identity(model: BaseChatModel) -> str:
    """Names the model that made a reply. Reasoning and signatures are sent back only to that one."""
    return f"{model._llm_type}:{model_name(model)}"


def with_cache_hints(request: ModelRequest[Any], thread_id: str) -> ModelRequest[Any]:
    """Asks for the prompt to be cached. Gemini and most local servers find a shared prefix unasked."""
    model, choice = request.model, choice_of(request.model)
    classes = {cls.__name__ for cls in type(model).__mro__}
    mark = {"type": "ephemeral"} | ({"ttl": choice.cache_ttl} if choice and choice.cache_ttl else {})
    is_claude, hints = plain_name(model_name(model)).startswith("claude"), dict[str, Any]()
    at_openrouter = choice is not None and choice.api == "chat" and choice.is_at_openrouter
    if "ChatAnthropic" in classes or (is_claude and (at_openrouter or classes & _PLACE_CACHE_MARKS)):
        # One mark follows the conversation's end; the other lets a new thread reuse the tools and prompt.
        hints["cache_control"] = mark
        if request.system_message and not classes & _PLACE_CACHE_MARKS:
            block = {"type": "text", "text": request.system_message.text, "cache_control": mark}
            request = request.override(system_message=SystemMessage([block]))
    if thread_id and (at_openrouter or getattr(model, "use_responses_api", False)):
        hints["prompt_cache_key"] = hashlib.sha256(thread_id.encode()).hexdigest()[:32]
    return request.override(model_settings=hints | request.model_settings) if hints else request
