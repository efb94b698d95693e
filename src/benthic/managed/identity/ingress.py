"""Finds out who sent a request."""

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from starlette.requests import HTTPConnection

from benthic.base.errors import BenthicError
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import BACKEND, OPERATOR, SCHEDULER, SERVICE, Caller
from benthic.managed.identity.tokens import Refusal, Tokens

SECRET, ACTOR, TENANT = "x-mda-ingress-secret", "x-mda-actor-id", "x-mda-tenant-id"
MAX_ID_CHARACTERS = 512
_DEVELOPER, _DEVELOPER_TENANT = "mda:local-dev", "mda:local-dev-tenant"


class Ingress:
    def __init__(self, identity: Mapping[str, Any], environment: Environment) -> None:
        http = identity["ingress"]["http"]
        self._is_multi = identity["tenancy"] == "multi"
        self._is_dev = environment.is_dev
        self._secret = environment.variable("MDA_INGRESS_SECRET")
        self._operator_secret = environment.variable("MDA_OPERATOR_SECRET")
        self._providers = [] if http == BACKEND else http["providers"]
        self.tokens = Tokens(self._providers, environment) if self._providers else None
        if not (self.tokens or self._secret or self._is_dev):
            raise BenthicError(
                "identity.py trusts a backend, so set MDA_INGRESS_SECRET to a long random text."
            )

    async def caller(self, request: HTTPConnection) -> Caller:
        headers = request.headers
        for name in (SECRET, OPERATOR, ACTOR, TENANT, "authorization"):
            if len(headers.getlist(name)) > 1:  # a proxy may have added its own to one that the client sent
                raise Refusal(401, f"The request has more than one {name} header.")
        if OPERATOR in headers and "authorization" not in headers:
            if not _matches(headers[OPERATOR], self._operator_secret):
                raise Refusal(401, f"{OPERATOR} is not the server's MDA_OPERATOR_SECRET.")
            return SCHEDULER if headers.get(ACTOR) == SCHEDULER.actor else self._test_caller(headers)
        if SECRET not in headers and "authorization" not in headers and self._is_dev and _is_local(request):
            return self._test_caller(headers)
        if self.tokens:
            return await self._by_token(self.tokens, headers)
        if not _matches(headers.get(SECRET, ""), self._secret):
            raise Refusal(401, f"{SECRET} is missing or is not the server's MDA_INGRESS_SECRET.")
        return self._by_headers(headers, None)

    def _test_caller(self, headers: Mapping[str, str]) -> Caller:
        if ACTOR in headers:
            return self._by_headers(headers, _DEVELOPER_TENANT)
        return Caller(SERVICE, _DEVELOPER, _DEVELOPER_TENANT if self._is_multi else None)

    def _by_headers(self, headers: Mapping[str, str], usual_tenant: str | None) -> Caller:
        actor, tenant = (_as_sent(headers.get(name, "")) for name in (ACTOR, TENANT))
        return Caller(
            BACKEND,
            _checked(actor, f"The header {ACTOR}"),
            _checked(tenant or usual_tenant, f"The header {TENANT}") if self._is_multi else None,
        )

    async def _by_token(self, tokens: Tokens, headers: Mapping[str, str]) -> Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Refusal(401, "Send a token as `Authorization: Bearer TOKEN`.")
        verified = await tokens.verify(token.strip(), headers)
        names = verified.provider["claims"]
        actor, tenant, email = (
            verified.claims.get(names.get(key, "")) for key in ("actor", "tenant", "email")
        )
        return Caller(
            verified.realm,
            _checked(actor, f"The token's claim {names['actor']!r}"),
            _checked(tenant, "The token's tenant claim") if self._is_multi else None,
            email if isinstance(email, str) else None,
            verified.claims,
            label=self._label(verified.provider, verified.realm),
        )

    def _label(self, provider: Mapping[str, Any], realm: str) -> str | None:
        def has_several_realms(each: Mapping[str, Any]) -> bool:
            names_issuers = each.get("issuer") or each.get("guest") or each.get("introspect")
            return "issuers" in each or "regions" in each.get("introspect", ()) or not names_issuers

        if has_several_realms(provider):
            return realm
        return str(provider["id"]) if len(self._providers) > 1 else None


def _matches(header: str, secret: str | None) -> bool:
    return bool(secret and hmac.compare_digest(header.encode("latin-1"), secret.encode()))


def _checked(value: object, what: str) -> str:
    text = str(value) if type(value) in (str, int) else ""
    if not text.strip():
        raise Refusal(401, f"{what} is missing.")
    if (
        len(text) > MAX_ID_CHARACTERS
        or not text.isprintable()
        or (text.startswith("mda:") and text != _DEVELOPER_TENANT)
    ):
        raise Refusal(
            401, f"{what} must be up to {MAX_ID_CHARACTERS} printable characters, and not start with mda:."
        )
    return text


def _as_sent(header: str) -> str:
    """Starlette reads every header as Latin-1."""
    with suppress(UnicodeDecodeError):
        return header.encode("latin-1").decode()
    return header


def _is_local(request: HTTPConnection) -> bool:
    with suppress(ValueError):
        return request.client is not None and ipaddress.ip_address(request.client.host).is_loopback
    return False
