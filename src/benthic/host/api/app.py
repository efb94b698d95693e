"""Puts the host's routes together."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from benthic.host.api import dashboard, deployments, hub, proxy, uploads, workspaces
from benthic.host.api.routing import DASHBOARD
from benthic.host.running.fleet import Deployments
from benthic.host.running.services import HostServices
from benthic.web.errors import Forbidden, HttpError
from benthic.web.routing import error_response, refusal, reply
from benthic.web.serving import require_known_host


def build_app(services: HostServices, deployed: Deployments, names: Sequence[str]) -> Starlette:
    """`names` are those that it answers to, with * for any."""
    receiver = uploads.Uploads()
    control = [*deployments.routes, *uploads.routes]
    routes: list[BaseRoute] = [
        Route("/agents/{name}/{rest:path}", proxy.serve_agent, methods=dashboard.METHODS),
        Route("/agents/{name}", proxy.serve_agent, methods=dashboard.METHODS),
        Route("/ok", _ok),
        Route("/uploads", receiver.receive, methods=["PUT"]),
        # LangSmith's clients differ in how much of the path they expect their base URL to hold.
        *_under(["/v1", "/api/v1", ""], [*hub.routes, *workspaces.routes]),
        *_under(["", "/api-host"], control),
        *_under([f"{DASHBOARD}api"], [*deployments.routes, *dashboard.data_routes, workspaces.routes[0]]),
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
