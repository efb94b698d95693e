"""Gives tools and middleware `runtime.identity`, and `runtime.credentials` for calling other services."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import httpx2
import jwt
from langgraph.config import get_config

from benthic import network
from benthic.base.errors import BenthicError
from benthic.langgraph_compat import add_runtime_attribute
from benthic.managed.call import authored
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller, Identity, frozen

MAX_KEPT = 1024

_KINDS = ("subagent", "mcp", "connection", "langsmith")

_KEPT_SECONDS = 15 * 60

_ASSERTION_SECONDS = 60

_TIMEOUT_SECONDS = 10

CONFIG_KEY = "__mda_identity"


class Resolver:
    def __init__(self, declared: Mapping[str, Any], environment: Environment) -> None:
        self._declared = declared
        self._secret = environment.variable("MDA_TOKEN_EXCHANGE_SECRET") or ""
        self._kept: dict[tuple[str, str], tuple[float, dict[str, Any]]] = {}
        if declared.get("endpoint") and not self._secret:
            raise BenthicError(
                "identity.py gets credentials from an endpoint, so set MDA_TOKEN_EXCHANGE_SECRET."
            )

    async def get(self, caller: Caller, target: Mapping[str, Any], *, afresh: bool) -> dict[str, Any]:
        if not (isinstance(target, Mapping) and target.get("kind") in _KINDS and target.get("name")):
            raise BenthicError(
                f"A credential's target is a dict with a name, and a kind from: {', '.join(_KINDS)}."
            )
        key = (caller.key("actor"), json.dumps(dict(target), sort_keys=True, default=str))
        expiry, credential = self._kept.pop(key, (0.0, {}))
        if afresh or expiry <= time.time():
            expiry, credential = _checked(await self._resolve(caller, target))
        self._kept[key] = expiry, credential
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return credential | {"headers": dict(credential["headers"])}

    async def _resolve(self, caller: Caller, target: Mapping[str, Any]) -> Any:
        if resolve := self._declared.get("resolve"):
            return await authored(resolve, {"identity": frozen(caller.described()), "target": dict(target)})
        now = int(time.time())
        claims = {
            "sub": caller.actor,
            "actor_id": caller.actor,
            "actor_type": caller.described()["actor"]["type"],
            "actor_issuer": caller.realm,
            "tenant_id": caller.tenant,
            "target": {key: target.get(key) for key in ("kind", "name", "intent")},
            "iat": now,
            "exp": now + _ASSERTION_SECONDS,
        }
        assertion = jwt.encode(claims, self._secret, "HS256")
        url = self._declared["endpoint"]["url"]
        try:
            async with network.async_client(timeout=_TIMEOUT_SECONDS) as client:
                reply = await client.post(
                    url,
                    json={"assertion": assertion},
                    headers={"Authorization": f"Bearer {assertion}"},
                )
            if not reply.is_success:
                raise BenthicError(
                    f"The credentials endpoint answered HTTP {reply.status_code}{network.via(url)}."
                )
            return reply.json()
        except network.Unreachable as error:
            raise BenthicError(f"The credentials endpoint failed. {error}") from error
        except (httpx2.HTTPError, ValueError) as error:
            raise BenthicError(
                f"The credentials endpoint{network.via(url)} failed: {type(error).__name__}."
            ) from error


@dataclass(frozen=True)
class Credentials:
    _resolver: Resolver
    _caller: Caller

    async def for_(
        self, target: Mapping[str, Any], options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        afresh = any((options or {}).get(name) for name in ("force_refresh", "forceRefresh"))
        return await self._resolver.get(self._caller, target, afresh=afresh)


def _checked(result: Any) -> tuple[float, dict[str, Any]]:
    headers = result.get("headers") if isinstance(result, Mapping) else None
    if not isinstance(headers, Mapping) or not all(
        isinstance(each, str) for each in (*headers, *headers.values())
    ):
        raise BenthicError('A credential must be {"headers": {NAME: TEXT}}, with an optional "expires_at".')
    if not (written := result.get("expires_at") or result.get("expiresAt")):
        return time.time() + _KEPT_SECONDS, {"headers": dict(headers)}
    try:
        moment = datetime.fromisoformat(str(written))
    except ValueError:
        raise BenthicError("A credential's expires_at must be a time such as 2030-01-31T12:00:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), {
        "headers": dict(headers),
        "expires_at": str(written),
    }


@dataclass(frozen=True)
class Identities:
    """Bound into the graph's config, under `CONFIG_KEY`, where every subagent inherits it."""

    declared: Identity
    resolver: Resolver | None


def current_caller() -> Caller | None:
    if not (identities := _identities()):
        return None
    return Caller.of_user(get_config()["configurable"].get("langgraph_auth_user"), identities.declared)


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
