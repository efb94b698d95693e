"""Gives tools and middleware `runtime.identity` and `runtime.credentials`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.config import get_config

from benthic.langgraph_compat import add_runtime_attribute
from benthic.managed.identity.caller import Caller, frozen
from benthic.managed.identity.credentials import Credentials, Resolver

CONFIG_KEY = "__mda_identity"


@dataclass(frozen=True)
class Identities:
    """Bound into the graph's config, under `CONFIG_KEY`, where every subagent inherits it."""

    declared: Mapping[str, Any]
    resolver: Resolver | None


def current_caller() -> Caller | None:
    identities = _identities()
    user = get_config()["configurable"].get("langgraph_auth_user") if identities else None
    return Caller.of_user(user, identities.declared) if identities else None


def add_runtime_attributes() -> None:
    add_runtime_attribute("identity", _identity)
    add_runtime_attribute("credentials", _credentials)


def _identities() -> Identities | None:
    try:
        found = get_config().get("configurable", {}).get(CONFIG_KEY)
    except RuntimeError:  # outside any run
        return None
    return found if isinstance(found, Identities) else None


def _identity(_runtime: object) -> Any:
    if caller := current_caller():
        return frozen(caller.described())
    raise AttributeError("runtime.identity exists only during a run, in a project that has identity.py.")


def _credentials(_runtime: object) -> Credentials:
    identities, caller = _identities(), current_caller()
    if identities and identities.resolver and caller:
        return Credentials(identities.resolver, caller)
    raise AttributeError(
        "runtime.credentials exists only during a run, where identity.py declares credentials."
    )
