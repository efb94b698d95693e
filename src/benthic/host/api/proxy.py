"""Passes requests to a deployment's live revision, and streams its answers back."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import httpx2
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from benthic.host.api.routing import COOKIE, SIGNED_OUT, signed_in_to
from benthic.host.running.deployment import Deployment
from benthic.host.running.instance import Instance
from benthic.host.store import accounts
from benthic.managed.identity.caller import KEY_HOLDER, KEY_NAME, OPERATOR, digest
from benthic.web.errors import HttpError, Unauthenticated
from benthic.web.routing import reply

WAIT_SECONDS = 60  # for an agent that is starting
_RECHECK_SECONDS = 2
Headers = list[tuple[bytes, bytes]]
Admission = Callable[[], Awaitable[str | None]]  # the workspace of a key or a session, while that lasts

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
# A workspace key can deploy code, so no agent gets to see one.
_NOT_PASSED_ON = {
    *_HOP_BY_HOP,
    b"x-api-key",
    b"proxy-authorization",
    OPERATOR.encode(),
    KEY_HOLDER.encode(),
    KEY_NAME.encode(),
}
_HOST_KEY = re.compile(rb"mda_[0-9a-f]{8}_")
_CHANNEL_EVENTS = re.compile(rb"/channels/[^/?]+/events(\?.*)?")
# Agents share the dashboard's origin. This gives any page of theirs an origin of its own.
_CONTAINMENT = [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]


class AgentDown(HttpError):
    status = 503


class Broken(HttpError):
    status = 502


async def serve_agent(request: Request) -> Response:
    workspace = await _workspace_of_key(request)
    deployment = request.app.state.deployed.served_at(request.path_params["name"], workspace)
    if not deployment:
        raise _stranger(workspace)
    return await forward(request, deployment, workspace, depth=2)


async def _workspace_of_key(request: Request) -> str | None:
    key = request.headers.get("x-api-key")
    return await request.app.state.services.store.run(accounts.workspace_of_key, key) if key else None


def _stranger(workspace: str | None) -> HttpError:
    """The same answer whether or not another workspace has such an agent."""
    if workspace is None:
        return Unauthenticated("Send a key of the agent's workspace as x-api-key.")
    problem = HttpError("This key's workspace has no such agent. `mda list` shows those that it has.")
    problem.status = 404
    return problem


async def forward(
    request: Request, deployment: Deployment, workspace: str | None, depth: int, *, as_operator: bool = False
) -> Response:
    """`depth` is how many parts of the path are the host's."""
    parts = request.scope["raw_path"].split(b"/", depth + 1)
    prefix, target = b"/".join(parts[: depth + 1]), b"/" + b"".join(parts[depth + 1 :])
    target += b"?" + query if (query := request.scope["query_string"]) else b""
    began, is_member = time.monotonic(), workspace == deployment.workspace
    still_admitted = partial(signed_in_to if as_operator else _workspace_of_key, request)
    while True:
        instance = deployment.live
        # Checked for the very revision that gets the request: the next one may not declare identity.
        if not is_member and not (instance and instance.facts.has_identity):
            raise _stranger(workspace)
        if not instance:
            raise AgentDown(f"{deployment.name} has no live revision. `mda list {deployment.name}` says why.")
        if target == b"/":
            about = "This is a LangGraph API. Give its address to a client, or see openapi.json below it."
            return reply({"assistant_id": instance.facts.assistant, "detail": about})
        if instance.is_up:
            with instance.asking(), suppress(httpx2.ConnectError):  # nothing was sent, so it can go again
                upstream = await _ask(instance, request, target, as_operator, is_member)
                was_slow = time.monotonic() > began + _RECHECK_SECONDS
                if is_member and was_slow and await _has_lapsed(still_admitted):
                    await upstream.aclose()
                    raise Unauthenticated(SIGNED_OUT if as_operator else "That key has been revoked.")
                _keep_redirect_within(upstream, request, prefix.decode("latin-1"))
                return _Relay(upstream, still_admitted if is_member else None)
        if deployment.is_stopping or time.monotonic() > began + WAIT_SECONDS:
            raise AgentDown(f"{deployment.name} is not running. `mda logs {deployment.name}` says why.")
        await asyncio.sleep(0.05)


async def _ask(
    instance: Instance, request: Request, target: bytes, as_operator: bool, is_member: bool
) -> httpx2.Response:
    dropped = _NOT_PASSED_ON | {b"cookie" for name in request.cookies if name.startswith(COOKIE)}
    headers = _without(request.scope["headers"], dropped) + _agents_own_keys(instance, request, target)
    headers += [(OPERATOR.encode(), instance.operator_secret.encode())] if as_operator else []
    if is_member and instance.facts.has_identity and (key := request.headers.get("x-api-key")):
        headers.append((KEY_HOLDER.encode(), f"{digest(key)} {instance.operator_secret}".encode()))
        name = await request.app.state.services.store.run(accounts.name_of_key, key)
        headers.append((KEY_NAME.encode(), quote(name).encode()))
    has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
    outgoing = httpx2.Request(
        request.method,
        "http://localhost",
        headers=headers,
        content=request.stream() if has_body else None,
        extensions={"target": target},
    )
    try:
        return await instance.transport.handle_async_request(outgoing)
    except httpx2.ConnectError:
        raise
    except httpx2.TransportError as error:
        raise Broken("The agent's process ended before it answered. Its log says why.") from error


def _agents_own_keys(instance: Instance, request: Request, target: bytes) -> Headers:
    """An app's auth, or a channel's `verify`, may look for a credential of its own in x-api-key."""
    facts, sent = instance.facts, request.scope["headers"]
    if not (facts.has_identity and (facts.graphs or _CHANNEL_EVENTS.fullmatch(target))):
        return []
    return [(name, key) for name, key in sent if name == b"x-api-key" and not _HOST_KEY.search(key)]


def _keep_redirect_within(upstream: httpx2.Response, request: Request, prefix: str) -> None:
    """Only a redirect. A run's `Location` stays as it is, since clients add that to their base URL."""
    if upstream.has_redirect_location:
        own_root = rf"(https?://{re.escape(request.url.netloc)})?/(?!/)"
        if found := re.match(own_root, location := upstream.headers["location"]):
            upstream.headers["location"] = f"{prefix}/{location[found.end() :]}"


def _without(headers: Iterable[tuple[bytes, bytes]], names: set[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


async def _has_lapsed(still_admitted: Admission) -> bool:
    """An outage of the database must not end every stream, and nothing is revoked during one."""
    with suppress(SQLAlchemyError):
        return not await still_admitted()
    return False


async def _until_lapsed(still_admitted: Admission) -> None:
    """It must ask again and again, since another process revokes keys."""
    while True:
        await asyncio.sleep(_RECHECK_SECONDS)
        if await _has_lapsed(still_admitted):
            return


class _Relay(Response):
    """Either side's going away reaches the other: a run may be cancelled by it, and a client reconnects."""

    def __init__(self, upstream: httpx2.Response, still_admitted: Admission | None) -> None:
        self._upstream, self._still_admitted = upstream, still_admitted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        sending = asyncio.create_task(self._send(self._upstream.aiter_raw(), send))
        tasks = [sending, asyncio.create_task(until_disconnected())]
        tasks += [asyncio.create_task(_until_lapsed(self._still_admitted))] if self._still_admitted else []
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait([sending])
            await self._upstream.aclose()
        if not sending.cancelled():
            with suppress(httpx2.TransportError):  # left unfinished, the reply breaks the connection
                sending.result()

    async def _send(self, chunks: AsyncIterator[bytes], send: Send) -> None:
        headers = _without(self._upstream.headers.raw, _HOP_BY_HOP | {b"date"}) + _CONTAINMENT
        await send({"type": "http.response.start", "status": self._upstream.status_code, "headers": headers})
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
