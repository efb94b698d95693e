"""Tokens for other services, named in a declaration and read from the server's variables when needed."""

import base64
import os
import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

from managed_deepagents import _checks as check


class ConnectionNotFoundError(LookupError):
    pass


# Only LangSmith's credential store raises these. They are here for code that catches them.
class CredentialStoreError(RuntimeError):
    pass


class InvalidAgentAuthEndpointError(CredentialStoreError):
    pass


class CredentialAuthorizationRequiredError(RuntimeError):
    pass


@dataclass(frozen=True)
class ConnectionReference:
    """Await it for the token."""

    slug: str

    @property
    def variable(self) -> str:
        return "MDA_CONNECTION_" + re.sub(r"\W", "_", self.slug).upper()

    def value(self) -> str:
        of_dev = os.environ.get(self.variable.replace("CONNECTION", "DEV", 1))
        if token := (os.environ.get("MDA_LOCAL_DEV") == "1" and of_dev) or os.environ.get(self.variable):
            return token
        raise ConnectionNotFoundError(
            f"The connection {self.slug} has no token. Set {self.variable} in the project's .env."
        )

    def __await__(self) -> Generator[Any, None, str]:
        async def read() -> str:
            return self.value()

        return read().__await__()


@dataclass(frozen=True)
class ConnectionHeader:
    connection: ConnectionReference
    username: str | None = None

    def value(self) -> str:
        if self.username is None:
            return f"Bearer {self.connection.value()}"
        return "Basic " + base64.b64encode(f"{self.username}:{self.connection.value()}".encode()).decode()


def get(slug: str, owner: Mapping[str, object]) -> ConnectionReference:
    """Name a token of the agent's own: `connections.get("docs", {"type": "agent"})`."""
    if check.choice("The owner's type", check.table("owner", owner).get("type"), ("agent", "user")) == "user":
        raise ValueError(
            f"The connection {slug} is each user's own, and only LangSmith holds such grants. Use "
            '{"type": "agent"} for one token, or declare credentials in identity.py for one a caller.'
        )
    return ConnectionReference(check.text("slug", slug))


async def resolve(slug: str, owner: Mapping[str, object]) -> str:
    return get(slug, owner).value()


async def resolve_deployment_secret(slug: str) -> str:
    return ConnectionReference(slug).value()


def bearer(connection: ConnectionReference) -> ConnectionHeader:
    return ConnectionHeader(checked("bearer's argument", connection))


def basic(username: str, connection: ConnectionReference) -> ConnectionHeader:
    if ":" in check.text("username", username):
        raise ValueError("username can't hold a colon.")
    return ConnectionHeader(checked("basic's connection", connection), username)


def checked(field: str, connection: object) -> ConnectionReference:
    if not isinstance(connection, ConnectionReference):
        raise ValueError(f"{field} must be connections.get(...).")
    return connection


def with_tokens(value: Any) -> Any:
    """A sandbox's `proxy_config`, with each header's connection replaced by what is sent."""
    if isinstance(value, list | tuple):
        return [with_tokens(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    if isinstance(value.get("value"), ConnectionReference | ConnectionHeader):
        return {**value, "type": "opaque", "value": value["value"].value()}
    return {key: with_tokens(each) for key, each in value.items()}
