"""Verifies bearer tokens: signed ones against their issuer's keys, and opaque ones by asking it."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
import jwt
from langgraph_sdk import Auth

from benthic import network
from benthic.base.errors import BenthicError
from benthic.base.storage import write_private
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import GUEST
from managed_deepagents.identity import guest_seconds

Provider = Mapping[str, Any]
Refusal = Auth.exceptions.HTTPException

MAX_TOKEN_CHARACTERS = 16_000
_TIMEOUT_SECONDS = 10
_KEYS_KEPT_SECONDS = 600
_REFETCH_SECONDS = 10  # or made-up key IDs would have us flood the issuer
_CLOCK_SKEW_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verified:
    provider: Provider
    realm: str
    claims: dict[str, Any]


class Tokens:
    def __init__(self, providers: Sequence[Provider], environment: Environment) -> None:
        self._providers = providers
        self._environment = environment
        self._guests = next((provider["guest"] for provider in providers if provider.get("guest")), None)
        self._guest_key = _guest_key(environment) if self._guests else ""
        self._keys = {id(provider): _KeySet(provider) for provider in providers}
        for provider in providers:
            if not (provider.get("audience") or provider.get("guest") or provider.get("introspect")):
                log.warning(
                    "identity.py: with no audience, tokens that %s issues to any app are accepted.",
                    provider.get("issuer", "the provider"),
                )

    @property
    def issues_guests(self) -> bool:
        return bool(self._guests and self._guests.get("issue"))

    def new_guest(self) -> str:
        assert self._guests
        now, actor = int(time.time()), self._guests.get("actor_prefix", "") + secrets.token_hex(16)
        claims = {
            "iss": GUEST,
            "sub": actor,
            "iat": now,
            "exp": now + guest_seconds(self._guests.get("ttl")),
        }
        return jwt.encode(claims, self._guest_key, "HS256")

    async def verify(self, token: str, headers: Mapping[str, str]) -> Verified:
        if len(token) > MAX_TOKEN_CHARACTERS or not re.fullmatch(r"[!-~]+", token):
            raise Refusal(401, "The bearer token is malformed.")
        provider = self._provider_for(token)
        try:
            if provider.get("guest"):
                return Verified(provider, GUEST, _decode(token, self._guest_key, ["HS256"], provider))
            async with network.async_client(timeout=_TIMEOUT_SECONDS) as client:
                if provider.get("introspect"):
                    return await self._introspect(provider, token, headers, client)
                return await self._keys[id(provider)].verify(token, client)
        except jwt.PyJWTError as error:
            raise Refusal(401, f"The bearer token was refused: {error}.") from error
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            log.error("The token provider %s failed: %r", provider.get("id") or provider.get("issuer"), error)
            raise Refusal(
                503, "The token can't be checked now, because its provider failed. Try again."
            ) from error

    def _provider_for(self, token: str) -> Provider:
        if len(self._providers) == 1:
            return self._providers[0]
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except jwt.PyJWTError:
            issuer = None
        named = [provider for provider in self._providers if issuer in _issuers(provider)]
        if fitting := named or [provider for provider in self._providers if provider.get("introspect")]:
            return fitting[0]
        raise Refusal(401, "The bearer token is from no provider that this agent accepts.")

    async def _introspect(
        self, provider: Provider, token: str, headers: Mapping[str, str], client: httpx2.AsyncClient
    ) -> Verified:
        options = provider["introspect"]
        endpoint = {"url": options.get("url")}
        if "regions" in options:
            region = options["regions"].get(headers.get(options["region_header"].lower()))
            endpoint = {"url": region} if isinstance(region, str) else region or endpoint
        if not endpoint["url"]:
            raise Refusal(401, f"{options['region_header']} must be one of: {', '.join(options['regions'])}.")
        sent = {
            name: self._expand(value)
            for name, value in {**options.get("headers", {}), **endpoint.get("headers", {})}.items()
        }
        sent |= (
            {options["header"]: token}
            if options.get("token_in") == "header"
            else {"Authorization": f"Bearer {token}"}
        )
        url = self._expand(endpoint["url"])
        reply = await client.get(url, headers=sent)
        if reply.status_code >= 500 or reply.status_code == 429:
            raise ValueError(f"HTTP {reply.status_code}")
        claims = reply.json() if reply.is_success else None
        if not isinstance(claims, dict) or claims.get("active") is False:
            raise Refusal(401, "The bearer token was refused by its provider.")
        return Verified(provider, url.partition("?")[0], claims)

    def _expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if found := self._environment.variable(match[1]):
                return found
            raise Refusal(500, f"The server can't check tokens until {match[1]} is set.")

        return re.sub(r"\$\{(\w+)\}", value, text)


class _KeySet:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = float("-inf")
        self._lock = asyncio.Lock()

    async def verify(self, token: str, client: httpx2.AsyncClient) -> Verified:
        provider, header = self._provider, jwt.get_unverified_header(token)
        algorithms = provider.get("algorithms", ["RS256"])
        if header.get("alg") not in algorithms:
            raise jwt.InvalidAlgorithmError(f"it must be signed with {' or '.join(algorithms)}")
        if not self._matching(header):
            await self._fetch(client)
        problem: jwt.PyJWTError = jwt.InvalidTokenError("its issuer has no such key")
        for key in self._matching(header):
            try:
                claims = _decode(token, jwt.PyJWK(key, header["alg"]).key, algorithms, provider)
                return Verified(provider, str(claims.get("iss", provider.get("jwks"))), claims)
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError) as error:
                problem = error
        raise problem

    def _matching(self, header: Mapping[str, Any]) -> list[dict[str, Any]]:
        fresh = self._keys if time.monotonic() - self._fetched < _KEYS_KEPT_SECONDS else []
        return [
            key
            for key in fresh
            if header.get("kid") in (None, key.get("kid")) and key.get("use", "sig") == "sig"
        ]

    async def _fetch(self, client: httpx2.AsyncClient) -> None:
        async with self._lock:
            if time.monotonic() - self._tried < _REFETCH_SECONDS:
                if self._fetched < self._tried:
                    raise ValueError("its keys could not be fetched a moment ago")
                return
            self._tried = time.monotonic()
            if not (url := self._provider.get("jwks")):
                discovery = self._provider.get("discovery_url") or (
                    f"{_issuers(self._provider)[0].rstrip('/')}/.well-known/openid-configuration"
                )
                url = await _published(client, discovery, "jwks_uri", str)
            self._keys = [key for key in await _published(client, url, "keys", list) if isinstance(key, dict)]
            self._fetched = time.monotonic()


async def _published(client: httpx2.AsyncClient, url: str, field: str, kind: type) -> Any:
    document = (await client.get(url)).raise_for_status().json()
    if not (isinstance(document, dict) and isinstance(document.get(field), kind)):
        raise ValueError(f"{url} has no {field}")
    return document[field]


def _decode(token: str, key: Any, algorithms: list[str], provider: Provider) -> dict[str, Any]:
    audience = provider.get("audience")
    return jwt.decode(
        token,
        key,
        algorithms,
        audience=audience,
        issuer=_issuers(provider) or None,
        leeway=0 if provider.get("guest") else _CLOCK_SKEW_SECONDS,
        options={"require": ["exp"], "verify_aud": bool(audience)},
    )


def _issuers(provider: Provider) -> list[str]:
    if provider.get("guest"):
        return [GUEST]
    return list(filter(None, [provider.get("issuer"), *provider.get("issuers", ())]))


def _guest_key(environment: Environment) -> str:
    if key := environment.variable("MDA_GUEST_SIGNING_KEY"):
        return key
    if not environment.is_dev:
        raise BenthicError("identity.py allows guests, so set MDA_GUEST_SIGNING_KEY to a long random text.")
    file = environment.data / "guest-key"
    if not file.exists():
        write_private(file, secrets.token_hex(32))
    return file.read_text()
