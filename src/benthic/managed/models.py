"""The model that a project names, and the cache for its replies."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.caches import BaseCache
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult, Generation
from langgraph.cache.base import BaseCache as GraphCache

from benthic.agent.sync_async import AroundModel, CallModel, Io
from benthic.base.errors import BenthicError
from benthic.models.build import build_model
from benthic.models.choice import MissingKey, choose_model
from benthic.pricing import SPEC_KEY
from benthic.settings.load import Configuration

log = logging.getLogger(__name__)


def declared_model(declared: Any, cache: Any, settings: Configuration) -> BaseChatModel:
    model = declared if isinstance(declared, BaseChatModel) else _named(declared, settings)
    if cache is None:
        return model
    if not isinstance(cache, BaseCache | GraphCache | bool):
        raise BenthicError("agent.py: cache must be a LangChain or LangGraph cache, such as InMemoryCache().")
    return model.model_copy(update={"cache": _Replies(cache) if isinstance(cache, GraphCache) else cache})


class ShareCache(AroundModel):
    """A hint that differs for each thread would keep a cached reply from being found in another."""

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        settings = {key: value for key, value in request.model_settings.items() if key != "prompt_cache_key"}
        return await call(request.override(model_settings=settings))


def _named(name: Any, settings: Configuration) -> BaseChatModel:
    if not isinstance(name, str | None):
        raise BenthicError("agent.py: model must be a chat model, or a name such as openai:gpt-5.5.")
    try:
        return build_model(choose_model(name, settings))
    except MissingKey as error:
        problem = f"{error.cause} Put it in the project's .env, or in the server's environment."
        log.warning("Runs will fail: %s", problem)
        return _Keyless(problem=problem, metadata={SPEC_KEY: name})  # or a limit would blame its price
    except BenthicError as error:
        raise BenthicError(f"agent.py: model: {error}") from error


class _Keyless(BaseChatModel):
    """Lets the server start, so that threads can be read and the author sees the reason on each run."""

    problem: str

    @property
    def _llm_type(self) -> str:
        return "keyless"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise BenthicError(self.problem)


class _Replies(BaseCache):
    """Keeps a model's replies in a LangGraph cache."""

    _NAMESPACE = ("model-replies",)

    def __init__(self, cache: GraphCache[Any]) -> None:
        self._cache = cache

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        key = self._key(prompt, llm_string)
        messages = self._cache.get([key]).get(key)
        return None if messages is None else [ChatGeneration(message=message) for message in messages]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        messages = [each.message for each in return_val if isinstance(each, ChatGeneration)]
        self._cache.set({self._key(prompt, llm_string): (messages, None)})

    def clear(self, **kwargs: Any) -> None:
        self._cache.clear([self._NAMESPACE])

    def _key(self, prompt: str, llm_string: str) -> tuple[tuple[str, ...], str]:
        return self._NAMESPACE, hashlib.sha256(f"{llm_string}\0{prompt}".encode(errors="replace")).hexdigest()
