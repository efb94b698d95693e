"""`dcode`'s sandbox adapters, set up from a declaration."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benthic.base.errors import BenthicError
from benthic.managed.environment import Environment
from benthic.managed.sandboxes.temporary import TemporarySandbox
from benthic.remote.options import VendorNeeds
from benthic.remote.sandbox import VendorSandbox
from benthic.remote.vendors import langsmith, vendor_class
from benthic.settings.load import Configuration

TEMPORARY = "temporary"
DEFAULT_IDLE_SECONDS = 1800
# LangSmith stops an idle sandbox itself, and keeps its disk for this long afterwards.
_STOPPED_KEPT_SECONDS = 3600
_KEYS = {"langsmith": "LANGSMITH_SANDBOX_API_KEY", "daytona": "DAYTONA_API_KEY", "runloop": "RUNLOOP_API_KEY"}
_OWN_OPTIONS = ("scope", "api_key", "default_timeout", "template_name", "snapshot_id")


def adapter(vendor: str, options: Mapping[str, Any], environment: Environment) -> VendorSandbox:
    if vendor == TEMPORARY:
        return TemporarySandbox(environment)
    settings = environment.settings
    if "api_key" in options and vendor in _KEYS:
        settings = replace(settings, variables={**settings.variables, _KEYS[vendor]: options["api_key"]})
    try:
        return _LangSmith(settings, options) if vendor == "langsmith" else vendor_class(vendor)(settings)
    except ImportError as error:
        raise BenthicError(
            f"The {vendor} sandbox needs the package {error.name}. Add it to pyproject.toml."
        ) from None
    except VendorNeeds as needs:
        raise BenthicError(f"The {vendor} sandbox needs {needs}.") from None


def kept_seconds(vendor: str, options: Mapping[str, Any]) -> float:
    """How long after its last use a sandbox is deleted."""
    idle: int = options.get("idle_ttl_seconds", DEFAULT_IDLE_SECONDS)
    stopped: int = options.get("delete_after_stop_seconds", _STOPPED_KEPT_SECONDS)
    return idle + (stopped or math.inf) if vendor == "langsmith" else idle


def is_gone(error: BaseException) -> bool:
    """Unlike a vendor that is down for a moment, which must not cost a thread its files."""
    text = f"{type(error).__name__} {error}".lower().replace(" ", "")
    return any(sign in text for sign in ("notfound", "nosuch", "terminated", "shutdown"))


class _LangSmith(langsmith.LangSmithSandbox):
    def __init__(self, settings: Configuration, options: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._options: dict[str, Any] = {"delete_after_stop_seconds": _STOPPED_KEPT_SECONDS}
        self._options |= {key: value for key, value in options.items() if key not in _OWN_OPTIONS}
        minutes = math.ceil(options.get("idle_ttl_seconds", DEFAULT_IDLE_SECONDS) / 60)  # it takes whole ones
        self._options["idle_ttl_seconds"] = minutes * 60

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self._box = self._client.create_sandbox(
            snapshot=image or self._snapshot, wait_for_ready=False, **self._options
        )
        self.id = self._box.name
