"""A verified caller, and the keys under which what is theirs is kept. Light to import, for builds."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, NotRequired, TypedDict

BACKEND, SERVICE = "trusted_backend", "mda:service"
GUEST, KEY = "mda:guest", "mda:workspace-key"
CHANNEL = "mda:channel:"  # and the channel's name
KEY_HOLDER = "x-mda-key-holder"  # a host adds it for a key of the agent's workspace: "ID OPERATOR_SECRET"
KEY_NAME = "x-mda-key-name"  # and this, URL-encoded, for the records of runs
OPERATOR = "x-mda-operator-secret"  # a host adds it for those who have signed in to it
_USER_KEY = "mda_caller"


class Scoping(TypedDict):
    memory: Literal["actor", "tenant", "agent", "none"]
    threads: NotRequired[Literal["actor", "channel", "tenant"]]
    credentials: NotRequired[Literal["agent", "actor", "none", "custom"]]


class Identity(TypedDict):
    """What identity.py declares, once `validate_identity` has passed it."""

    ingress: dict[str, Any]
    tenancy: Literal["single", "multi"]
    scoping: Scoping
    credentials: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class Caller:
    realm: str  # who vouches for the IDs. Equal IDs in two realms are different people
    actor: str
    tenant: str | None = None
    email: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    source: str = "http"
    label: str | None = None  # the realm's short name, where a project has several
    channel: Mapping[str, Any] | None = None  # the verified delivery that the run answers

    @classmethod
    def of_user(cls, user: Any, identity: Identity) -> "Caller | None":
        """Rebuild the caller that `as_user` gave the server. Anything else is nobody."""
        try:
            caller = cls(**user[_USER_KEY])
        except (KeyError, TypeError, AttributeError):
            return None
        # A schedule is declared without knowing the tenancy.
        if caller.realm == SERVICE and identity["tenancy"] == "multi":
            return replace(caller, tenant=caller.tenant or caller.actor)
        return caller

    @property
    def is_trusted(self) -> bool:
        """The author's own backend or schedule, as against whoever holds a token."""
        return self.realm in (BACKEND, SERVICE, KEY)

    @property
    def is_person(self) -> bool:
        return (self.realm, self.actor) != (SERVICE, SCHEDULER.actor)

    @property
    def readable(self) -> str:
        """The caller as an operator sees them in the records of runs."""
        if self.realm == GUEST:
            return self.actor if self.actor.startswith("guest") else f"guest:{self.actor}"
        return "/".join(filter(None, [self.label, self.tenant, self.actor]))

    def as_user(self) -> dict[str, Any]:
        known = {"mda_actor_id": self.actor, "mda_tenant_id": self.tenant, "mda_actor_email": self.email}
        known["recorded_as"] = self.readable
        # With no empty `channel`, so that an older revision can run this caller's crons after a rollback.
        fields = {name: value for name, value in asdict(self).items() if value or name != "channel"}
        user: dict[str, Any] = {"identity": self.actor, "permissions": [], _USER_KEY: fields}
        user |= {"limited_as": self.key("actor"), "is_guest": self.realm == GUEST}
        return user | {name: value for name, value in known.items() if value}

    def key(self, scope: str) -> str:
        """The same for exactly those callers who share a tenant, or who are one actor."""
        ids = [self.tenant] if scope == "tenant" else [self.tenant, self.actor]
        return digest(self.realm, *([] if self.realm == SERVICE else ids))

    def store_prefix(self, scope: str) -> tuple[str, ...]:
        if scope == "agent":
            return ()
        ids = (self.label, self.tenant, None if scope == "tenant" else self.actor)
        # A namespace can't hold a dot, and * in one is a wildcard.
        return tuple(re.sub(r"[.*~]", lambda match: f"~{ord(match[0]):02X}", each) for each in ids if each)

    def described(self) -> dict[str, Any]:
        actor = {"type": "service" if self.realm == SERVICE else "user", "id": self.actor}
        return {
            "actor": actor | ({"email": self.email} if self.email else {}),
            **({"tenant": {"id": self.tenant}} if self.tenant else {}),
            "source": {"provider": self.source},
            **({"claims": self.claims} if self.claims else {}),
        }


SCHEDULER = Caller(SERVICE, "mda:schedule", source="schedule")


def digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return MappingProxyType({key: frozen(each) for key, each in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list) else value
