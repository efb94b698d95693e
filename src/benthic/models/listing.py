"""Asks a server what it serves: the names of its models, and the window of a local one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Any

import httpx2

from benthic import network
from benthic.base.errors import BenthicError
from benthic.models.choice import ModelChoice
from benthic.models.faults import ServerError, examine, explain, scrub
from benthic.settings.providers import GATEWAYS, PROVIDERS

_WINDOW_KEYS = ("context_length", "context_window", "max_context_length", "max_model_len", "n_ctx")
_NOT_FOR_AGENTS = re.compile(
    r"embed|whisper|tts|transcribe|moderation|dall-e|image|audio|realtime|sora|rerank|guard|ocr|davinci|babbage"
)


def served_models(choice: ModelChoice) -> list[str]:
    """The names of the chat models at this choice's provider."""
    if not choice.base_url or choice.api == "package":
        return []
    path = {"anthropic": "v1/models?limit=1000", "gemini": "v1beta/models?pageSize=1000"}
    try:
        entries = _entries(_get(choice, f"{choice.base_url.rstrip('/')}/{path.get(choice.api, 'models')}", 5))
    except (httpx2.HTTPError, ServerError, ValueError) as error:
        scrub(error, choice)
        raise BenthicError(explain(examine(error), choice.spec, choice)) from error
    return [_name(entry) for entry in entries if _suits_an_agent(entry)]


def served_window(choice: ModelChoice) -> int | None:
    """How many tokens the server takes. Ollama knows only once it has loaded the model."""
    base = (choice.base_url or "").rstrip("/")
    root = base.removesuffix("/v1")
    # In turn: Ollama, llama.cpp, then vLLM and most gateways.
    local = () if PROVIDERS.get(choice.provider) in GATEWAYS else (f"{root}/api/ps", f"{root}/props")
    with suppress(httpx2.HTTPError):
        for url in (*local, f"{base}/models"):
            with suppress(ServerError, ValueError):
                if window := next(_windows(_get(choice, url, 2), choice.name), None):
                    return window
    return None


def _get(choice: ModelChoice, url: str, seconds: float) -> Any:
    with network.client(headers=choice.headers, timeout=seconds) as client:
        response = client.get(url)
    if not response.is_success:
        raise ServerError(response.text, response.status_code, response)
    return response.json()


def _entries(answer: Any) -> list[dict[str, Any]]:
    listed = answer.get("data") or answer.get("models") if isinstance(answer, dict) else answer
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


def _name(entry: dict[str, Any]) -> str:
    return str(entry.get("id") or entry.get("name") or "").removeprefix("models/")


def _suits_an_agent(entry: dict[str, Any]) -> bool:
    """Each provider has its own way to say so, if any."""
    shutdown = entry.get("shutdown_date")
    return bool(
        _name(entry)
        and not _NOT_FOR_AGENTS.search(_name(entry).lower())
        and "generateContent" in (entry.get("supportedGenerationMethods") or ["generateContent"])
        and "tools" in (entry.get("supported_parameters") or ["tools"])
        and not (isinstance(shutdown, str) and shutdown <= date.today().isoformat())
    )


def _windows(answer: Any, name: str) -> Iterator[int]:
    settings = [answer.get("default_generation_settings")] if isinstance(answer, dict) else []
    mine = [entry for entry in _entries(answer) if _name(entry) in (name, f"{name}:latest")]
    for entry in _entries([*settings, *mine]):
        yield from (entry[key] for key in _WINDOW_KEYS if isinstance(entry.get(key), int) and entry[key] > 0)
