"""Puts a host's routes together, and runs it in this process until it is told to stop."""

import asyncio
import os
import resource
import shutil
import socket
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvloop
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from benthic.base.children import Watchdog
from benthic.host.api import dashboard, deployments, hub, proxy, records, uploads, workspaces
from benthic.host.api.routing import DASHBOARD
from benthic.host.folder import DataFolder
from benthic.host.isolation import Isolation
from benthic.host.running.deployment import HostServices
from benthic.host.running.registry import Deployments
from benthic.host.store.accounts import SecretCipher
from benthic.host.store.database import HostStore
from benthic.hub.store import DatabaseHub, open_database
from benthic.web import logs
from benthic.web.errors import Forbidden, HttpError
from benthic.web.routing import error_response, refusal, reply
from benthic.web.serving import GracefulServer, is_exposed, listen, require_known_host, url_of

_THREADS = 64
_LONGEST_SOCKETS_FOLDER = 88  # a socket's whole path must fit in 104 bytes


def serve(
    folder: DataFolder,
    hostname: str,
    port: int,
    database_url: str | None,
    allowed_hosts: Sequence[str],
    on_ready: Callable[[HostServices], object],
) -> None:
    logs.configure("text", "info")
    os.umask(0o077)
    with suppress(ValueError, OSError):  # each open stream takes two
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        listener = stack.enter_context(listen(hostname, port))
        store = stack.enter_context(closing(HostStore(folder, database_url)))
        vault = store.transact(SecretCipher, folder)
        isolation = Isolation(folder, store)
        isolation.prepare()
        hub = DatabaseHub(open_database(database_url or f"sqlite:///{folder.path / 'hub.db'}"))
        sockets = _sockets_folder(folder, stack)
        watchdog = stack.enter_context(closing(Watchdog()))
        services = HostServices(folder, store, vault, hub, url_of(listener), sockets, watchdog, isolation)
        names = ["*"] if is_exposed(listener) and not allowed_hosts else [hostname, *allowed_hosts]
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(_serve(services, listener, names, on_ready))


def _sockets_folder(folder: DataFolder, stack: ExitStack) -> Path:
    if len(bytes(sockets := folder.path / "sockets")) > _LONGEST_SOCKETS_FOLDER:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mda-", dir="/tmp"))).resolve()
    shutil.rmtree(sockets, ignore_errors=True)
    sockets.mkdir()
    return sockets


async def _serve(
    services: HostServices,
    listener: socket.socket,
    names: Sequence[str],
    on_ready: Callable[[HostServices], object],
) -> None:
    loop, deployed = asyncio.get_running_loop(), Deployments(services)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    server = _Server(build_app(services, deployed, names), deployed)
    await deployed.start()
    services.folder.announce(services.url)
    on_ready(services)
    await server.serve([listener])


class _Server(GracefulServer):
    def __init__(self, app: ASGIApp, deployed: Deployments) -> None:
        super().__init__(app, lifespan="off", ws="none", timeout_graceful_shutdown=2)
        self._deployed = deployed

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._deployed.stop()  # first, since their last runs need the hub
        await super().shutdown(sockets)


def build_app(services: HostServices, deployed: Deployments, names: Sequence[str]) -> Starlette:
    """`names` are those that it answers to, with * for any."""
    receiver = uploads.Uploads()
    control = [*deployments.routes, *records.routes, *uploads.routes]
    routes: list[BaseRoute] = [
        Route("/agents/{name}/{rest:path}", proxy.serve_agent, methods=dashboard.METHODS),
        Route("/agents/{name}", proxy.serve_agent, methods=dashboard.METHODS),
        Route("/ok", _ok),
        Route("/uploads", receiver.receive, methods=["PUT"]),
        # LangSmith's clients differ in how much of the path they expect their base URL to hold.
        *_under(["/v1", "/api/v1", ""], [*hub.routes, *workspaces.routes]),
        *_under(["", "/api-host"], control),
        *_under([f"{DASHBOARD}api"], [*deployments.routes, *dashboard.data_routes, workspaces.routes[0]]),
        *_under([f"{DASHBOARD}api"], records.routes),
        *dashboard.routes,
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_KnownNames, names)],
        exception_handlers=dict.fromkeys(
            (HttpError, HTTPException, ClientDisconnect, Exception), error_response
        ),
    )
    app.state.services, app.state.deployed, app.state.uploads = services, deployed, receiver
    return app


def _under(prefixes: Sequence[str], routes: Sequence[Route]) -> list[Route]:
    return [
        Route(prefix + route.path, route.endpoint, methods=route.methods)
        for prefix in prefixes
        for route in routes
    ]


async def _ok(_: Request) -> Response:
    return reply({"ok": True})


class _KnownNames:
    """Keeps out a web page that points its own name at loopback, to reach an agent that takes guests."""

    def __init__(self, app: ASGIApp, names: Sequence[str]) -> None:
        self._app, self._names = app, names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            require_known_host(Headers(scope=scope).get("host", ""), self._names)
        except Forbidden as problem:
            return await refusal(problem)(scope, receive, send)
        return await self._app(scope, receive, send)
