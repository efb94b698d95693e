"""`define_identity`: who may call, and what is kept apart between callers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from managed_deepagents import _checks as check
from managed_deepagents import _providers as providers
from managed_deepagents._providers import supabase_auth_v1_base
from managed_deepagents.auth import langsmith_api_key

__all__ = ["IdentityDefinition", "define_identity", "providers", "supabase_auth_v1_base", "validate_identity"]

# Names for authors' annotations.
JsonObject = dict[str, Any]
IdentityConfig = JsonObject
IdentityIngress = JsonObject
ScopingConfig = JsonObject
ValidatedTokenProvider = JsonObject
CredentialTarget = JsonObject
CredentialResolverConfig = JsonObject
ResolvedCredential = JsonObject
SupabaseRegion = JsonObject
RuntimeIdentity = Mapping[str, Any]
CredentialResolver = Callable[[JsonObject], Any]
Tenancy = Literal["single", "multi"]
IdentityPresetName = Literal[
    "private-assistant", "multi-tenant-saas", "shared-bot", "internal-tool", "service"
]

WORKSPACE_KEY = "workspace_key"
_PRESETS = {
    "private-assistant": ("single", {"threads": "actor", "memory": "actor", "credentials": "actor"}),
    "multi-tenant-saas": ("multi", {"threads": "actor", "memory": "tenant", "credentials": "agent"}),
    "shared-bot": ("single", {"threads": "channel", "memory": "actor", "credentials": "agent"}),
    "internal-tool": ("single", {"threads": "actor", "memory": "actor", "credentials": "agent"}),
    "service": ("single", {"memory": "agent", "credentials": "agent"}),
}
_SCOPES = {
    "memory": ("actor", "tenant", "agent", "none"),
    "threads": ("actor", "channel", "tenant"),
    "credentials": ("agent", "actor", "none", "custom"),
}
_WAYS_TO_VERIFY = ("jwks", "discover", "discovery_url", "introspect", "guest")
_PROVIDER_KEYS = ("id", "claims", "issuer", "issuers", "audience", "algorithms", *_WAYS_TO_VERIFY)
_ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class IdentityDefinitionLike(Protocol):
    @property
    def config(self) -> IdentityConfig: ...


@dataclass(frozen=True)
class IdentityDefinition:
    kind: ClassVar[str] = "identity"
    config: IdentityConfig


class _DefineIdentity:
    def __call__(
        self,
        *,
        auth: str | JsonObject | Sequence[JsonObject] | None = None,
        ingress: IdentityIngress | None = None,
        tenancy: Tenancy | None = None,
        scoping: ScopingConfig | None = None,
        credentials: CredentialResolverConfig | None = None,
    ) -> IdentityDefinition:
        """Declare the project's callers. Export the result as `identity` from identity.py.

        Give `auth` alone for callers who each have their own threads, or `ingress`, `tenancy` and `scoping`.
        """
        config = check.given(ingress=ingress, tenancy=tenancy, scoping=scoping)
        if (auth is None) == (not config):
            raise TypeError("define_identity needs either auth, or ingress, tenancy and scoping.")
        if auth is not None:
            private = {"threads": "actor", "memory": "none"}  # memory.py declares the memory
            config = {"ingress": {"http": _ingress_for(auth)}, "tenancy": "single", "scoping": private}
        config |= check.given(credentials=credentials)
        validate_identity(config)
        return IdentityDefinition(config)

    def preset(self, name: IdentityPresetName, overrides: JsonObject | None = None) -> IdentityDefinition:
        """A usual combination, with `overrides` merged into it at any depth."""
        tenancy, scoping = _PRESETS[check.choice("The preset", name, _PRESETS)]
        base = {"ingress": {"http": "trusted_backend"}, "tenancy": tenancy, "scoping": dict(scoping)}
        config = _merged(base, check.table("overrides", overrides or {}))
        validate_identity(config)
        return IdentityDefinition(config)


define_identity = _DefineIdentity()


def _ingress_for(auth: object) -> str | JsonObject:
    if isinstance(auth, str):
        check.choice("auth", auth, ("backend",))
        return "trusted_backend"
    listed = list(auth) if isinstance(auth, list | tuple) else [auth]
    if langsmith_api_key() in listed:
        if len(listed) > 1:
            raise ValueError("auth.langsmith_api_key() can't be combined with token providers.")
        return WORKSPACE_KEY
    respelt = []
    for index, provider in enumerate(listed):
        values = check.table(f"auth[{index}]", provider)
        claims = check.table(f"auth[{index}].claims", values.get("claims"), ("user", "email", "groups"))
        actor = check.text(f"auth[{index}].claims.user", claims.pop("user", None))
        respelt.append(values | {"claims": claims | {"actor": actor}})
    return {"mode": "validated_token", "providers": respelt}


def validate_identity(config: IdentityConfig) -> None:
    check.table("identity", config, ("ingress", "tenancy", "scoping", "credentials"))
    tenancy = check.choice("tenancy", config.get("tenancy"), ("single", "multi"))
    _check_ingress(check.table("ingress", config.get("ingress"), ("http",)).get("http"))
    scoping = check.table("scoping", config.get("scoping"), _SCOPES)
    for axis, scope in ({"memory": None} | scoping).items():
        if check.choice(f"scoping.{axis}", scope, _SCOPES[axis]) == "tenant" and tenancy == "single":
            raise ValueError(f'scoping.{axis} is "tenant", which needs tenancy="multi".')
    mode, credentials = scoping.get("credentials"), config.get("credentials")
    if credentials is None:
        if mode == "custom":
            raise ValueError('scoping.credentials is "custom", so credentials must say how to get them.')
    elif mode not in (None, "custom"):
        raise ValueError(
            f'credentials is used only when scoping.credentials is "custom", and it is {mode!r}.'
        )
    else:
        _check_credentials(check.table("credentials", credentials, ("resolve", "endpoint")))


def guest_seconds(ttl: object, field: str = "ttl") -> int:
    match = re.fullmatch(r"([1-9]\d{0,8})([smhd])", "24h" if ttl is None else str(ttl).strip())
    if not match:
        raise ValueError(f"{field} is {ttl!r}. Write a whole number and s, m, h or d, such as 12h.")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def _check_credentials(credentials: JsonObject) -> None:
    if len(credentials) != 1:
        raise ValueError("credentials needs either resolve or endpoint, and not both.")
    if "endpoint" in credentials:
        endpoint = check.table("credentials.endpoint", credentials["endpoint"], ("url",))
        check.url("credentials.endpoint.url", endpoint.get("url"))
    elif not callable(credentials["resolve"]):
        raise ValueError("credentials.resolve must be a function.")


def _check_ingress(http: object) -> None:
    if not isinstance(http, Mapping):
        if http == "validated_token":
            raise ValueError(
                'ingress.http must be {"mode": "validated_token", "providers": [...]} for tokens.'
            )
        if http != WORKSPACE_KEY:
            check.choice("ingress.http", http, ("trusted_backend",))
        return
    check.table("ingress.http", http, ("mode", "providers"))
    check.choice("ingress.http.mode", http.get("mode"), ("validated_token",))
    listed = http.get("providers")
    if not isinstance(listed, list | tuple) or not listed:
        raise ValueError("ingress.http.providers must be a list of one or more providers.")
    for index, provider in enumerate(listed):
        _check_provider(f"ingress.http.providers[{index}]", provider, one_of_several=len(listed) > 1)
    if len(listed) > 1:
        check.texts("ingress.http.providers", [provider["id"] for provider in listed])
    signing = [each for each in listed if not (each.get("guest") or each.get("introspect"))]
    issuers = [name for each in signing for name in {each.get("issuer"), *each.get("issuers", ())} if name]
    if issuer := next((name for name in issuers if issuers.count(name) > 1), None):
        raise ValueError(
            f"ingress.http.providers names the issuer {issuer} twice, and only the first would be used. "
            "Keep one, and give it a list as its audience."
        )
    if sum(bool(provider.get("introspect")) for provider in listed) > 1:
        raise ValueError("ingress.http.providers can hold one that introspects: such tokens name no issuer.")


def _check_provider(field: str, provider: object, *, one_of_several: bool) -> None:
    values = check.table(field, provider, _PROVIDER_KEYS)
    claims = check.table(f"{field}.claims", values.get("claims"), ("actor", "tenant", "email", "groups"))
    check.text(f"{field}.claims.actor", claims.get("actor"))
    if one_of_several and "id" not in values:
        raise ValueError(f'{field} needs an id when there are several providers: add | {{"id": "NAME"}}.')
    if not any(values.get(way) for way in _WAYS_TO_VERIFY):
        raise ValueError(f"{field} has no way to verify a token. Give one of: {', '.join(_WAYS_TO_VERIFY)}.")
    if values.get("guest"):
        guest = check.table(f"{field}.guest", values["guest"], ("issue", "ttl", "actor_prefix"))
        guest_seconds(guest.get("ttl"), f"{field}.guest.ttl")
    elif values.get("introspect"):
        _check_introspection(f"{field}.introspect", values["introspect"])
    else:
        for key in values.keys() & {"jwks", "discovery_url"}:
            check.url(f"{field}.{key}", values[key])
        if (audience := values.get("audience")) is not None:  # a blank one would turn the check off
            check.texts(f"{field}.audience", [audience] if isinstance(audience, str) else audience)
        if "issuers" in values:
            check.texts(f"{field}.issuers", values["issuers"])
        elif one_of_several or "issuer" in values or not values.keys() & {"jwks", "discovery_url"}:
            check.text(f"{field}.issuer", values.get("issuer"))
        for algorithm in check.texts(f"{field}.algorithms", values.get("algorithms", ["RS256"])):
            check.choice(f"{field}.algorithms", algorithm, _ALGORITHMS)


def _check_introspection(field: str, introspect: object) -> None:
    values = check.table(
        field, introspect, ("url", "region_header", "regions", "headers", "token_in", "header")
    )
    place = check.choice(
        f"{field}.token_in", values.get("token_in", "authorization"), ("authorization", "header")
    )
    if place == "header":
        check.text(f"{field}.header", values.get("header"))
    check.headers(f"{field}.headers", values.get("headers", {}))
    if "regions" not in values:
        check.url(f"{field}.url", values.get("url"))
        return
    check.text(f"{field}.region_header", values.get("region_header"))
    for name, region in check.table(f"{field}.regions", values["regions"]).items():
        where = f"{field}.regions[{name!r}]"
        check.url(
            where,
            region if isinstance(region, str) else check.table(where, region, ("url", "headers")).get("url"),
        )


def _merged(base: JsonObject, overrides: Mapping[str, Any]) -> JsonObject:
    merged = dict(base)
    for key, value in check.given(**overrides).items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
