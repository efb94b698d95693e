"""An agent server, through the LangGraph SDK: signing in, its graphs and threads, and its errors in words."""

import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from typing import Any

import httpx
from langgraph_sdk.client import LangGraphClient
from langgraph_sdk.errors import APIStatusError, AuthenticationError, NotFoundError, PermissionDeniedError

from benthic import network
from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.base.text import duration, one_line
from benthic.sdk_clients import async_httpx_client
from benthic.settings.paths import JsonStore, UserPaths

_TIMEOUT = httpx.Timeout(120, connect=10)  # a stream has a heartbeat, and `mda dev` holds requests to reload
_LISTED = 100
_HOW_TO_SIGN_IN = {
    "trusted_backend": "Pass --user ID, and --secret-env VARIABLE unless the project's .env has it.",
    "validated_token": "Pass --token-env VARIABLE.",
}


@frozen
class Destination:
    url: str
    kind: str  # in words, for the banner
    flags: str  # what `mda chat` needs to come back to it
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    as_guest: bool = False
    caller: str = ""

    def command(self, thread_id: str) -> str:
        return " ".join(filter(None, ["mda chat", self.flags, "-t", shlex.quote(thread_id)]))


class ServerClient:
    def __init__(self, place: Destination) -> None:
        self.url, self.place, self.caller = place.url, place, place.caller
        self._ids: dict[str, str] = {}  # of assistants, by the names that runs take
        headers = {name.encode(): value.encode() for name, value in place.headers.items()}
        self._http = async_httpx_client(base_url=place.url, headers=headers, timeout=_TIMEOUT)
        self.client = LangGraphClient(self._http)
        self._identity: dict[str, Any] = {}

    async def sign_in(self, paths: UserPaths) -> None:
        """Learn how the agent knows its callers, and become its guest if there is no other way in."""
        with self.explaining():
            with suppress(APIStatusError, ValueError):  # only a managed agent has this route
                self._identity = dict(await self.client.http.get("/identity"))
            has_a_way = "authorization" in self.place.headers or self._identity.get("test_callers")
            if self.place.as_guest or (self._identity.get("guests") and not has_a_way):
                await self._be_guest(JsonStore(paths, "keys/guests.json"))
            elif "x-mda-actor-id" in self.place.headers and not self._takes_a_user():
                raise UsageError("This agent doesn't trust a backend to name its user, so leave out --user.")

    def _takes_a_user(self) -> bool:
        """Unless the server says otherwise."""
        identity = self._identity
        return not identity or identity.get("test_callers") or identity.get("ingress") == "trusted_backend"

    async def _be_guest(self, tokens: JsonStore) -> None:
        """The token is kept, since a new one is a new caller with no threads."""
        self.caller = "a guest"
        if token := tokens.read().get(self.url):
            self._http.headers["authorization"] = f"Bearer {token}"
            with suppress(AuthenticationError):
                await self.client.http.get("/identity/me")
                return
            del self._http.headers["authorization"]
        token = (await self.client.http.post("/identity/guest", json=None))["token"]
        self._http.headers["authorization"] = f"Bearer {token}"
        with tokens.update() as entries:
            entries[self.url] = token

    async def assistants(self, wanted: str | None) -> list[str]:
        """The one that is named, or else the graphs to choose from."""
        found: list[Any] = []
        with self.explaining(), suppress(PermissionDeniedError):
            try:
                found = await self.client.assistants.search(limit=_LISTED)
            except NotFoundError as error:
                raise BenthicError(f"{self.explain(error)} Is that an agent's address?") from error
        self._ids = {each["graph_id"]: each["assistant_id"] for each in found}
        graphs = sorted(self._ids)
        if wanted and graphs and wanted not in graphs and not _is_id(wanted):
            raise UsageError(f"{self.url} has no graph {wanted!r}. It has: {', '.join(graphs)}.")
        if not (wanted or graphs):
            raise UsageError(f"{self.url} lists no graphs. Name one with --assistant.")
        return [wanted] if wanted else graphs

    async def input_fields(self, assistant: str) -> list[str]:
        """Empty if the server can't tell."""
        if self._identity:  # a managed agent
            return ["messages"]
        with suppress(APIStatusError):
            schemas = await self.client.assistants.get_schemas(self._ids.get(assistant, assistant))
            return list((schemas["input_schema"] or {}).get("properties", ()))
        return []

    async def is_ours(self) -> bool:
        with suppress(APIStatusError):
            return "benthic_version" in await self.client.http.get("/info")
        return False

    async def graph_of(self, thread_id: str) -> str | None:
        """Raises if the caller has no such thread."""
        with self.explaining(), suppress(NotFoundError):
            if _is_id(thread_id):
                return ((await self.client.threads.get(thread_id))["metadata"] or {}).get("graph_id")
        raise BenthicError(f"{self.url} has no thread {thread_id} for this caller. /threads lists them.")

    async def threads(self) -> list[Any]:
        with self.explaining():
            return await self.client.threads.search(
                limit=_LISTED,
                sort_by="updated_at",
                sort_order="desc",
                select=["thread_id", "metadata", "status", "updated_at"],
            )

    async def aclose(self) -> None:
        await self.client.aclose()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise BenthicError(self.explain(error)) from error
        except (ValueError, KeyError, TypeError) as error:
            raise BenthicError(
                f"{self.url} doesn't answer like an agent server ({one_line(repr(error))})."
            ) from error

    def explain(self, error: httpx.HTTPError) -> str:
        if not isinstance(error, httpx.HTTPStatusError):
            return network.explain(error, self.url)
        response, body = error.response, getattr(error, "body", None)
        status, wait = response.status_code, response.headers.get("retry-after", "")
        told = (body.get("detail") or body.get("message")) if isinstance(body, dict) else None
        detail = one_line(str(told or response.reason_phrase), 1000).removesuffix(".") + "."
        if status == 429:
            wait = "" if "try again" in detail.lower() else wait
            return f"Refused: {detail}" + (
                f" Try again in {duration(int(wait))}." if wait.isdecimal() else ""
            )
        if status == 401:
            usual = "Pass --key-env VARIABLE or --token-env VARIABLE."
            detail += f" {_HOW_TO_SIGN_IN.get(self._identity.get('ingress') or '', usual)}"
        return f"{self.url} answered {status}: {detail}"


def is_passing(error: httpx.HTTPError) -> bool:
    """Whether a restart or a bad network can explain it."""
    return not isinstance(error, httpx.HTTPStatusError) or error.response.status_code in (429, 502, 503, 504)


def _is_id(text: str) -> bool:
    try:
        return bool(uuid.UUID(text))
    except ValueError:
        return False
