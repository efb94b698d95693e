"""Turns a model's name, or the lack of one, into a provider, a key, an address and a reasoning effort."""

import os
import re
from collections.abc import Mapping
from dataclasses import field, replace
from enum import Enum, auto
from typing import Any, Literal, cast, get_args
from urllib.parse import urlsplit

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.models.catalog import (
    Abilities,
    abilities_of,
    nearest_effort,
    parse_effort,
    plain_name,
    version_of,
)
from benthic.settings.config import Table
from benthic.settings.load import DEFAULT_STALL_SECONDS, Configuration
from benthic.settings.providers import (
    ALIASES,
    AZURE,
    GATEWAYS,
    HOSTED,
    LOCAL,
    LOCAL_MODEL_VARIABLE,
    MAKERS,
    OLLAMA,
    OPENAI,
    PACKAGES,
    PROVIDERS,
    Provider,
    Wire,
    package_key_variable,
)

Api = Wire | Literal["replay", "package"]
DEFAULT_EFFORT = "medium"
_OLLAMA_PORT = 11434
_WHERE_KEYS_GO = "Keys are read from the environment, the project's .env and ~/.deepagents/.env."
_LEVEL_PARAMS = ("reasoning_effort", "effort", "thinking_level")
_REASONING_PARAMS = ("reasoning", "thinking", "thinking_budget", "thinking_config")
SAMPLING_PARAMS = ("temperature", "top_p", "top_k")
_LEAST_TOKENS_TO_THINK = 2048  # Claude's least budget for thinking, and as much again for the answer


class MissingKey(BenthicError):
    """No key was found. `providers` are those whose key would do."""

    def __init__(self, cause: str, providers: tuple[Provider, ...], advice: str = "") -> None:
        super().__init__(f"{cause} {_WHERE_KEYS_GO}{advice}")
        self.cause, self.providers = cause, providers


class Quirk(Enum):
    """A way in which a server departs from its wire format."""

    NO_STREAM_OPTIONS = auto()
    NO_EFFORT = auto()
    NO_SUMMARIES = auto()
    NO_EAGER_INPUT = auto()
    NO_OUTPUT_LIMIT = auto()
    ALTERNATING_ROLES = auto()
    SHORT_CALL_IDS = auto()
    REASONING_ON_EVERY_REPLY = auto()


_KNOWN_QUIRKS = {
    "deepseek": {Quirk.REASONING_ON_EVERY_REPLY},
    "mistral": {Quirk.NO_STREAM_OPTIONS, Quirk.ALTERNATING_ROLES, Quirk.SHORT_CALL_IDS},
}


@frozen
class Tuning:
    """What the user set for this run, over what config.toml says."""

    effort: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)


@frozen
class ModelChoice:
    provider: str
    name: str
    api: Api
    api_key: str | None = field(default=None, repr=False)
    key_variable: str | None = None
    key_source: str | None = None
    base_url: str | None = None
    class_path: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    profile: Mapping[str, Any] = field(default_factory=dict)
    stall_seconds: float = DEFAULT_STALL_SECONDS
    cache_ttl: str | None = None
    abilities: Abilities = field(default_factory=Abilities)
    tuning: Tuning = field(default_factory=Tuning)
    wanted_effort: str | None = None
    quirks: frozenset[Quirk] = frozenset()
    fallback: "ModelChoice | None" = None  # for a default that turns out to be gone

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def is_redirected(self) -> bool:
        """Whether the address is not the provider's own."""
        built_in = PROVIDERS.get(self.provider)
        return built_in is None or self.base_url != built_in.address

    @property
    def effort(self) -> str | None:
        """The level to send. None leaves reasoning to the server, or to the user's own parameters."""
        levels = self.abilities.efforts
        if levels == () or self.api in ("replay", "package") or self.params.keys() & _REASONING_PARAMS:
            return None
        if self._lacks_room_to_think:
            return None
        if self.wanted_effort:
            return nearest_effort(self.wanted_effort, levels) if levels else self.wanted_effort
        # Chat Completions has no common way to send Claude's signed reasoning back.
        is_unsafe = self.api == "chat" and not self.is_at_openrouter and self.is_claude
        # Unasked, Claude doesn't reason, so a parameter that rules reasoning out wins over our default.
        sets_sampling = self.is_claude and self.abilities.sampling == "unless_reasoning" and self._sampling
        if levels is None or is_unsafe or sets_sampling or Quirk.NO_EFFORT in self.quirks:
            return None
        return nearest_effort(DEFAULT_EFFORT, levels)

    @property
    def _lacks_room_to_think(self) -> bool:
        limit = self.params.get("max_tokens")
        is_small = isinstance(limit, int) and limit < _LEAST_TOKENS_TO_THINK
        return (
            is_small and self.api == "anthropic" and self.abilities.budgeted and self.wanted_effort != "none"
        )

    @property
    def _sampling(self) -> list[str]:
        return [name for name in SAMPLING_PARAMS if self.params.get(name) is not None]

    @property
    def _unsent(self) -> list[str]:
        """The sampling parameters that the model would refuse or ignore."""
        own = self.params.get("reasoning")
        level = own.get("effort") if isinstance(own, dict) else self.effort
        reasons = level != "none" and not (self.is_claude and level is None)
        takes_them = {"always": True, "unless_reasoning": not reasons, "never": False}[
            self.abilities.sampling
        ]
        return [] if takes_them or self.api == "package" else self._sampling

    @property
    def sent_params(self) -> dict[str, Any]:
        unsent = self._unsent
        return {name: value for name, value in self.params.items() if name not in unsent}

    def at_effort(self, level: str) -> "ModelChoice":
        fallback = self.fallback and self.fallback.at_effort(level)
        return replace(
            self, wanted_effort=level, tuning=replace(self.tuning, effort=level), fallback=fallback
        )

    @property
    def is_claude(self) -> bool:
        return plain_name(self.name).startswith("claude")

    @property
    def is_at_openrouter(self) -> bool:
        return self.provider == "openrouter" or urlsplit(self.base_url or "").hostname == "openrouter.ai"

    @property
    def output_limit(self) -> int | None:
        """The output limit to send to a gateway whose own default would cut a long file short."""
        is_needed = self.provider in ("together", "fireworks") and "max_tokens" not in self.params
        return 32_000 if is_needed and Quirk.NO_OUTPUT_LIMIT not in self.quirks else None

    @property
    def headers(self) -> dict[str, str]:
        """The headers of the requests that we make ourselves, with no SDK."""
        key, own = self.api_key, self.params.get("default_headers", {})
        headers = {"anthropic-version": "2023-06-01"} if self.api == "anthropic" else {}
        if key and self.api == "gemini":
            headers["x-goog-api-key"] = key
        elif key and self.api == "anthropic" and self.key_variable != "ANTHROPIC_AUTH_TOKEN":
            headers["x-api-key"] = key
        elif key and self.key_variable == "AZURE_OPENAI_API_KEY":
            headers["api-key"] = key
        elif key:
            headers["Authorization"] = f"Bearer {key}"
        return headers | dict(own)

    @property
    def effort_notice(self) -> str | None:
        """What to tell a user who doesn't get the effort, or the sampling, that they set."""
        return " ".join(filter(None, [self._about_effort(), self._about_sampling()])) or None

    def _about_sampling(self) -> str | None:
        if not self._unsent:
            return None
        names = " and ".join(f"`{name}`" for name in self._unsent)
        can_stop = self.abilities.sampling != "never" and "none" in (self.abilities.efforts or ())
        rule = "takes only at the effort none" if can_stop else "doesn't take"
        return f"Not sending {names}, which {self.name} {rule}."

    def _about_effort(self) -> str | None:
        if self._lacks_room_to_think and "thinking" not in self.params:
            return f"{self.name} can't reason while max_tokens is under {_LEAST_TOKENS_TO_THINK}."
        if self.wanted_effort in (None, self.effort) or self.api == "replay":
            return None
        if self.effort:
            return f"{self.name} has no effort {self.wanted_effort}, so it runs at {self.effort}."
        if own := self.params.keys() & _REASONING_PARAMS:
            return f"The effort is not sent, because the model's parameters set `{min(own)}`."
        if self.api == "package":
            return f"The effort is not sent to {self.provider}. Set its own parameter with --model-params."
        return f"{self.name} has no reasoning effort to set."


def choose_model(
    spec: str | None, settings: Configuration, tuning: Tuning | None = None, *, remembered: bool = False
) -> ModelChoice:
    """Resolve a model's name. `provider:` alone, or a `remembered` default, stands for the defaults."""
    models = settings.config.table("models")
    tables = models.table("providers").tables()
    configured = {
        name if ALIASES.get(name) in tables else ALIASES.get(name, name): table
        for name, table in tables.items()
    }
    spec = (spec or models.get("default", str) or _default_spec(settings)).strip()
    provider, name = _split(spec, configured, settings)
    built_in, names = PROVIDERS.get(provider), [name] if name else []
    if built_in and (not name or (remembered and name in (*built_in.defaults, *built_in.retired_defaults))):
        names += [default for default in built_in.defaults if default != name]
    if not names:
        raise BenthicError(f"{spec!r} names no model. Write provider:model, such as openai:gpt-5.2.")
    if provider == "replay":
        return ModelChoice(provider, str((settings.folder / os.path.expanduser(name)).resolve()), "replay")
    table = configured.get(provider, Table(settings.config.file, {}, f"models.providers.{provider}."))
    choice = None
    for each in reversed(names):
        choice = replace(_choose(provider, each, table, settings, tuning or Tuning()), fallback=choice)
    assert choice
    return choice


def _choose(provider: str, name: str, table: Table, settings: Configuration, tuning: Tuning) -> ModelChoice:
    built_in, base_url = PROVIDERS.get(provider), _base_url(provider, table, settings)
    api = _api(provider, name, base_url, table)
    if built_in and api != "package":
        base_url = base_url or built_in.address
    key_variable = _key_variable(provider, name, api, base_url, table, settings)
    params = _for_model(table, "params", name) | dict(tuning.params)
    levels = [] if api == "package" else _take_levels(params)
    if (cache_ttl := table.get("cache_ttl", str)) not in (None, "5m", "1h"):
        raise table.error("cache_ttl", 'must be "5m" or "1h"')
    # A local model can be given any name, and often has a famous one so that other tools accept it.
    is_local = built_in is OLLAMA and not name.endswith("cloud")
    abilities = abilities_of(name, at_gateway=built_in in GATEWAYS)
    if provider == "together" and abilities.efforts and "gpt-oss" not in name:
        abilities = replace(abilities, efforts=("none", "high"))  # it has only a switch
    return ModelChoice(
        provider,
        name,
        api,
        api_key=settings.variable(key_variable or ""),
        key_variable=key_variable,
        key_source=settings.sources.get(key_variable or ""),
        base_url=base_url,
        class_path=table.get("class_path", str),
        params=params,
        profile=_profile(table, name),
        stall_seconds=settings.config.table("retries").seconds("stall_seconds") or DEFAULT_STALL_SECONDS,
        cache_ttl=cache_ttl,
        abilities=Abilities() if is_local and abilities.window else abilities,
        tuning=tuning,
        wanted_effort=tuning.effort or _configured_effort(levels, settings),
        quirks=frozenset(_KNOWN_QUIRKS.get(provider, ())),
    )


def _default_spec(settings: Configuration) -> str:
    """A local model that was chosen outranks a gateway's key, which may be set for another program."""
    with_keys = [provider for provider in HOSTED if settings.variable(*provider.key_variables)]
    local_model = settings.variable(LOCAL_MODEL_VARIABLE)
    if with_keys and (with_keys[0] in MAKERS or not local_model):
        return f"{with_keys[0].name}:"
    if local_model:
        return f"{LOCAL.name}:{local_model}"
    raise MissingKey(
        "No API key found. Set OPENAI_API_KEY, ANTHROPIC_API_KEY or GOOGLE_API_KEY, "
        "or a gateway's, such as OPENROUTER_API_KEY.",
        (*HOSTED, LOCAL),
        "\nFor a local model, pass --model ollama:NAME. For a demo, run: dcode tour",
    )


def _split(spec: str, configured: Mapping[str, Table], settings: Configuration) -> tuple[str, str]:
    prefix, colon, rest = spec.partition(":")
    if colon and prefix in configured:
        return prefix, rest
    prefix = prefix.lower().replace("-", "_")
    prefix = ALIASES.get(prefix, prefix)
    if colon and prefix in (*PROVIDERS, *PACKAGES, "replay"):
        return prefix, rest
    # What is left is a bare name, which may hold a colon of its own, as llama3:8b does.
    for name, table in configured.items():
        if spec in table.strings("models"):
            return name, spec
    for provider in MAKERS:
        if provider.makes(spec):
            return provider.name, spec
    if settings.variable(*OPENAI.url_variables):
        return OPENAI.name, spec
    known = ", ".join(dict.fromkeys([*PROVIDERS, *configured]))
    raise BenthicError(
        f"Can't tell which provider serves {spec!r}. Write provider:model, with one of: {known}."
    )


def _key_variable(
    provider: str, name: str, api: Api, base_url: str | None, table: Table, settings: Configuration
) -> str | None:
    built_in, named = PROVIDERS.get(provider), table.strings("api_key_env")
    variables = named or (built_in.key_variables if built_in else ())
    if api == "package" and not variables:
        variables = (package_key_variable(provider),)
    found = next((variable for variable in variables if settings.variable(variable)), None)
    may_be_open = api == "package" or (api == "chat" and built_in and base_url != built_in.address)
    if not found and (named or (built_in in (*HOSTED, AZURE) and not may_be_open)):
        fixes = (built_in,) if built_in and built_in in HOSTED and not named else ()
        raise MissingKey(f"{name} needs {variables[0]}.", fixes)
    key = settings.variable(found or "") or ""
    if not (key.isascii() and key.isprintable() and " " not in key):
        raise BenthicError(f"{found} holds a space or a character that no key has. Copy the key again.")
    return found


def _base_url(provider: str, table: Table, settings: Configuration) -> str | None:
    built_in = PROVIDERS.get(provider)
    variables = table.strings("base_url_env") or (built_in.url_variables if built_in else ())
    url = settings.variable(*variables) or table.get("base_url", str)
    try:
        if built_in is OLLAMA:
            url = _ollama_url(url or OLLAMA.address)
        if url and (urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname):
            raise ValueError("it must start with http:// or https://")
        if url and urlsplit(url).port == 0:  # reading it refuses one that is no number
            raise ValueError("its port is 0")
    except ValueError as error:
        source = next((name for name in variables if settings.variable(name)), f"{table.prefix}base_url")
        raise BenthicError(f"{source} is {url!r}, which is not an address: {error}.") from error
    if built_in is AZURE and "class_path" not in table.values:
        if not url:
            raise BenthicError("azure_openai needs AZURE_OPENAI_ENDPOINT, your resource's address.")
        # The portal also shows addresses with a deployment's path. Only this API needs no version.
        return f"{url.rstrip('/')}/".partition("/openai/")[0].rstrip("/") + "/openai/v1"
    return url


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is often a bare host, and names the server's root rather than its OpenAI-style API."""
    if "://" not in host:
        host = f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:{_OLLAMA_PORT}"
    return host.rstrip("/").removesuffix("/v1") + "/v1"


def _api(provider: str, name: str, base_url: str | None, table: Table) -> Api:
    built_in, named = PROVIDERS.get(provider), table.get("api", str)
    if table.get("class_path", str) or (provider in PACKAGES and not base_url and not named):
        return "package"
    if not (base_url or (built_in and built_in.address)):
        raise table.error("base_url", "is missing. Set it to the server's address")
    if named:
        if named.lower() not in get_args(Wire):
            raise table.error("api", f"can't be {named!r}. Use one of: {', '.join(get_args(Wire))}")
        return cast(Wire, named.lower())
    if built_in is OPENAI and base_url and not OPENAI.makes(name):
        return "chat"
    if built_in:
        return built_in.wire
    # From this version on, OpenAI's models take tools only through Responses.
    return "responses" if re.match(r"gpt-\d", name) and (5, 6) <= version_of(name) < (20, 0) else "chat"


def _take_levels(params: dict[str, Any]) -> list[Any]:
    """Removes each provider's spelling of the effort. Claude's stays beside the user's own `thinking`."""
    levels = [params.pop(key) for key in _LEVEL_PARAMS if key in params]
    nested = params.get("output_config")
    if isinstance(nested, dict) and "effort" in nested and "thinking" not in params:
        levels.append(nested["effort"])
        params["output_config"] = {key: value for key, value in nested.items() if key != "effort"} or None
    return levels


def _configured_effort(in_params: list[Any], settings: Configuration) -> str | None:
    if in_params:
        return parse_effort(str(in_params[0]), "The effort in the model's parameters")
    models = settings.config.table("models")
    level = models.get("effort", str)
    return level and parse_effort(level, f"{models.file}: models.effort")


def _for_model(provider: Table, key: str, name: str) -> dict[str, Any]:
    """Values for every model of the provider, overridden by a sub-table named after this one."""
    table = provider.table(key)
    model_names = {name, *provider.strings("models")}
    shared = {key: value for key, value in table.values.items() if key not in model_names}
    return shared | dict(table.table(name).values)


def _profile(provider: Table, name: str) -> dict[str, Any]:
    profile = Table(provider.file, _for_model(provider, "profile", name), f"{provider.prefix}profile.")
    if (window := profile.get("max_input_tokens", int)) is not None and window < 1000:
        raise profile.error("max_input_tokens", "must be at least 1000")
    return dict(profile.values)
