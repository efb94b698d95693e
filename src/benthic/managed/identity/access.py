"""Finds out who sent a request, and what they may do. What no rule here allows is refused."""

import hmac
import ipaddress
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

from langgraph_sdk import Auth
from starlette.requests import HTTPConnection

from benthic.base.errors import BenthicError
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import (
    BACKEND,
    GUEST,
    KEY,
    KEY_HOLDER,
    KEY_NAME,
    OPERATOR,
    SCHEDULER,
    SERVICE,
    Caller,
    Identity,
    digest,
)
from benthic.managed.identity.tokens import Refusal, Tokens
from managed_deepagents.identity import WORKSPACE_KEY

SECRET, ACTOR, TENANT = "x-mda-ingress-secret", "x-mda-actor-id", "x-mda-tenant-id"
USER = "x-mda-user-id"  # the same as ACTOR
MAX_ID_CHARACTERS = 512
_DEVELOPER, _DEVELOPER_TENANT = "mda:local-dev", "mda:local-dev-tenant"


class Ingress:
    def __init__(self, identity: Identity, environment: Environment) -> None:
        http = identity["ingress"]["http"]
        self._is_multi = identity["tenancy"] == "multi"
        self._is_dev = environment.is_dev
        self._secret = environment.variable("MDA_INGRESS_SECRET")
        self._operator_secret = environment.variable("MDA_OPERATOR_SECRET")
        self._providers = [] if isinstance(http, str) else http["providers"]
        self.tokens = Tokens(self._providers, environment) if self._providers else None
        self.mode: str = "validated_token" if self.tokens else http
        self._keys = (environment.variable("MDA_API_KEYS") or "").replace(",", " ").split()
        self._vouched: dict[str, Caller] = {}
        if self.mode == WORKSPACE_KEY and not (self._keys or self._operator_secret or self._is_dev):
            raise BenthicError(
                "identity.py takes workspace keys, and no host is here to check them. "
                "Set MDA_API_KEYS to the keys that callers may send, with commas between them."
            )
        if self.mode == BACKEND and not (self._secret or self._is_dev):
            raise BenthicError(
                "identity.py trusts a backend, so set MDA_INGRESS_SECRET to a long random text."
            )

    @contextmanager
    def vouching_for(self, caller: Caller) -> Iterator[dict[str, str]]:
        """Headers with which this process calls its own server as `caller`, until the block ends."""
        ticket = f"Own {secrets.token_hex(32)}"
        self._vouched[ticket] = caller
        try:
            yield {"authorization": ticket}
        finally:
            del self._vouched[ticket]

    async def caller(self, request: HTTPConnection) -> Caller:
        headers = request.headers
        for name in (SECRET, OPERATOR, KEY_HOLDER, ACTOR, USER, TENANT, "authorization"):
            if len(headers.getlist(name)) > 1:  # a proxy may have added its own to one that the client sent
                raise Refusal(401, f"The request has more than one {name} header.")
        if ACTOR in headers and headers.get(USER, headers[ACTOR]) != headers[ACTOR]:
            raise Refusal(401, f"{ACTOR} and {USER} name different callers. Send one of them.")
        if caller := self._vouched.get(headers.get("authorization", "")):
            return caller
        if OPERATOR in headers and "authorization" not in headers:
            if not _matches(headers[OPERATOR], self._operator_secret):
                raise Refusal(401, f"{OPERATOR} is not the server's MDA_OPERATOR_SECRET.")
            return SCHEDULER if headers.get(ACTOR) == SCHEDULER.actor else self._test_caller(headers)
        if SECRET not in headers and "authorization" not in headers and self._is_dev and _is_local(request):
            return self._test_caller(headers)
        if self.tokens:
            return await self._by_token(self.tokens, headers)
        if self.mode == WORKSPACE_KEY:
            return self._by_key(headers)
        if not _matches(headers.get(SECRET, ""), self._secret):
            raise Refusal(401, f"{SECRET} is missing or is not the server's MDA_INGRESS_SECRET.")
        return self._by_headers(headers, None)

    def _test_caller(self, headers: Mapping[str, str]) -> Caller:
        if ACTOR in headers or USER in headers:
            return self._by_headers(headers, _DEVELOPER_TENANT)
        return Caller(SERVICE, _DEVELOPER, _DEVELOPER_TENANT if self._is_multi else None)

    def _by_headers(self, headers: Mapping[str, str], usual_tenant: str | None) -> Caller:
        naming = USER if USER in headers else ACTOR
        actor, tenant = (_as_sent(headers.get(name, "")) for name in (naming, TENANT))
        return Caller(
            BACKEND,
            _checked(actor, f"The header {naming}"),
            _checked(tenant or usual_tenant, f"The header {TENANT}") if self._is_multi else None,
        )

    def _by_key(self, headers: Mapping[str, str]) -> Caller:
        holder, _, proof = headers.get(KEY_HOLDER, "").partition(" ")
        if _matches(proof, self._operator_secret):
            return Caller(KEY, f"key-{holder}")
        if any(_matches(key := headers.get("x-api-key", ""), each) for each in self._keys):
            return Caller(KEY, f"key-{digest(key)}")
        raise Refusal(401, "Send a key of the agent's workspace, or one in its MDA_API_KEYS, as x-api-key.")

    def key_named(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Name a verified key for the records of runs: as its host does, or by its place in MDA_API_KEYS."""
        if _matches(headers.get(KEY_HOLDER, "").partition(" ")[2], self._operator_secret):
            return {"recorded_as": f"key:{unquote(headers[KEY_NAME])}"} if KEY_NAME in headers else {}
        for place, key in enumerate(self._keys, 1):
            if _matches(headers.get("x-api-key", ""), key):
                return {"recorded_as": f"key:{place}"}
        return {}  # this process vouches for its holder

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


def thread_owner(caller: Caller, identity: Identity) -> str:
    return caller.key(identity["scoping"].get("threads") or "actor")


def build_auth(identity: Identity, ingress: Ingress, scheduled_threads: Collection[str]) -> Auth:
    auth = Auth()

    @auth.authenticate
    async def authenticate(request: Any) -> dict[str, Any]:
        caller = await ingress.caller(request)
        return caller.as_user() | (ingress.key_named(request.headers) if caller.realm == KEY else {})

    @auth.on
    async def authorize(ctx: Any, value: Any) -> Any:
        caller = Caller.of_user(ctx.user, identity)
        if caller is None:
            return False
        # Until its first run, a schedule's thread doesn't exist, and would belong to whoever made it.
        if caller.realm != SERVICE and str(value.get("thread_id")).lower() in scheduled_threads:
            raise Refusal(404, "That thread belongs to a schedule.")
        match ctx.resource, ctx.action:
            case "threads", "create_run":
                _check_run(caller, value.get("kwargs") or {})
                return _owned(ctx.action, value, thread_owner(caller, identity))
            case "threads", _:
                return _owned(ctx.action, value, thread_owner(caller, identity))
            case "crons", "create" if caller.realm == GUEST:
                raise Refusal(
                    403, "A guest can't make a cron, which would run on after the token has expired."
                )
            case "crons", _:  # one runs as whoever made it, so it is theirs alone
                _check_run(caller, value.get("payload") or {})
                return _owned(ctx.action, value, caller.key("actor"))
            case "store", _:
                return _check_namespace(caller.store_prefix(identity["scoping"]["memory"]), value)
            case "assistants", "read" | "search":
                return True
        raise Refusal(403, "Callers can't change assistants: the project defines its agent.")

    return auth


def _owned(action: str, value: dict[str, Any], owner: str) -> dict[str, str]:
    if action in ("create", "update", "create_run"):
        if value.get("metadata") is None:
            value["metadata"] = {}
        value["metadata"]["owner"] = owner  # in place, since a server may keep its own reference
    return {"owner": owner}


def _check_run(caller: Caller, run: dict[str, Any]) -> None:
    if not caller.is_trusted:
        if run.get("webhook"):
            raise Refusal(403, "Only a trusted backend may have the server call a webhook.")
        if "events" in (run.get("stream_mode") or ()):  # they hold each whole request to the model
            raise Refusal(403, "Only a trusted backend may stream events. Use messages-tuple or updates.")
    # A tool that reads these must not take a client's word for them.
    for values in ((run.get("config") or {}).get("configurable"), run.get("context")):
        if isinstance(values, dict):
            for key in list(values):
                if key == "mda_schedule" and caller.source == "schedule":
                    continue
                if key in ("actor_id", "tenant_id") or key.startswith(("mda_", "x-mda-")):
                    del values[key]


def _check_namespace(prefix: tuple[str, ...], value: Mapping[str, Any]) -> bool:
    if tuple(value.get("namespace") or ())[: len(prefix)] != prefix:
        raise Refusal(403, f"Your store namespaces start with {list(prefix)}.")
    return True
