"""Puts the API, the app's custom routes and the guard together."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from benthic.server.access import authenticate
from benthic.server.api import assistants, crons, meta, runs, state, store, streams, threads
from benthic.server.api.guard import Guard
from benthic.server.api.routing import Endpoint
from benthic.server.application import Http
from benthic.server.services import ServerServices
from benthic.web.errors import HttpError
from benthic.web.routing import Json, error_response, refusal


def endpoints(http: Http) -> list[Endpoint]:
    groups = [
        (http.disable_runs, [*crons.routes, *runs.routes, *streams.routes]),
        (http.disable_threads, [*threads.routes, *state.routes]),
        (http.disable_assistants, assistants.routes),
        (http.disable_store, store.routes),
    ]
    return [endpoint for disabled, group in groups if not disabled for endpoint in group]


def build_app(services: ServerServices, extra_routes: Sequence[BaseRoute], hosts: Sequence[str]) -> Guard:
    http = services.application.http
    app = services.application.custom or Starlette(exception_handlers={HTTPException: error_response})
    app.add_exception_handler(HttpError, error_response)
    custom_routes = list(app.router.routes)
    api = endpoints(http)
    app.router.routes[:] = [
        *extra_routes,
        *custom_routes,
        *(endpoint.route(services) for endpoint in api),
        *meta.routes(api, only_health=http.disable_meta, has_auth=bool(services.application.auth)),
    ]
    if http.enable_custom_route_auth:
        app.user_middleware.append(Middleware(_CustomRouteAuth, services, extra_routes, custom_routes))
    if not http.cors:
        return Guard(app, hosts, None)
    exposed = ["Content-Location", "Location", "X-Pagination-Next", *http.cors.expose_headers]
    cors: Json = http.cors.model_dump() | {"expose_headers": exposed}
    return Guard(CORSMiddleware(app, **cors), hosts, http.cors)


class _CustomRouteAuth:
    def __init__(
        self, app: ASGIApp, services: ServerServices, public: Sequence[BaseRoute], custom: Sequence[BaseRoute]
    ) -> None:
        self._app = app
        self._auth = services.application.auth
        self._public = public
        self._custom = custom

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _matches(self._public, scope) or not _matches(self._custom, scope):
            return await self._app(scope, receive, send)
        heard: list[Message] = []  # what the auth handler reads of the body, the route must get too

        async def listen() -> Message:
            heard.append(await receive())
            return heard[-1]

        async def replay() -> Message:
            return heard.pop(0) if heard else await receive()

        try:
            caller = await authenticate(self._auth, Request({**scope, "type": "http"}, listen))
        except HttpError as problem:
            return await refusal(problem)(scope, receive, send)
        scope["user"] = caller.user
        scope["auth"] = AuthCredentials(caller.user.permissions if caller.user else [])
        return await self._app(scope, replay, send)


def _matches(routes: Sequence[BaseRoute], scope: Scope) -> bool:
    return any(route.matches(scope)[0] == Match.FULL for route in routes)
