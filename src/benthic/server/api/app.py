"""Puts together the API, the app's custom routes, the guard, and the routes that need no caller."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from benthic.server import bodies
from benthic.server.access import authenticate
from benthic.server.api import assistants, crons, protocol, runs, state, store, streams, threads
from benthic.server.api.guard import RequestGuard
from benthic.server.api.routing import ApiCall, Endpoint
from benthic.server.application import Application
from benthic.server.manifest import Cors, Http
from benthic.server.services import ServerServices
from benthic.web.errors import HttpError
from benthic.web.routing import Json, error_response, refusal, reply

# Studio decides by this which of the LangGraph API's features to use.
API_VERSION = "0.16.7"
_OPEN_PATHS = {"/ok": "Check health", "/info": "Get versions and features", "/metrics": "Get metrics"}


async def serve_mcp(call: ApiCall) -> Response:
    from benthic.server.api.mcp import McpExchange  # the MCP SDK takes long to load

    scope = await call.authorize("assistants", "search", **bodies.AssistantSearch().model_dump())
    return McpExchange(call, scope, await call.request.body())


def endpoints(http: Http) -> list[Endpoint]:
    groups = [
        (http.disable_runs, [*crons.routes, *runs.routes, *streams.routes, *protocol.routes]),
        (http.disable_threads, [*threads.routes, *state.routes]),
        (http.disable_assistants, assistants.routes),
        (http.disable_store, store.routes),
        (http.disable_mcp or http.disable_runs, [Endpoint("POST", "/mcp", serve_mcp)]),
    ]
    return [endpoint for disabled, group in groups if not disabled for endpoint in group]


def build_app(
    services: ServerServices, extra_routes: Sequence[BaseRoute], hosts: Sequence[str], origins: Sequence[str]
) -> RequestGuard:
    http = services.application.http
    app = services.application.custom or Starlette(exception_handlers={HTTPException: error_response})
    app.add_exception_handler(HttpError, error_response)
    app.state.admit_guest = services.quotas.admit_guest
    custom_routes = list(app.router.routes)
    api = endpoints(http)
    api_routes: list[BaseRoute] = [endpoint.route(services) for endpoint in api]
    api_routes += [] if http.disable_runs else [protocol.socket_route(services)]
    app.router.routes[:] = [*extra_routes, *custom_routes, *api_routes, *routes(api, services.application)]
    public = [*extra_routes, *([] if http.enable_custom_route_auth else custom_routes)]
    if http.middleware_order == "auth_first":
        app.user_middleware.insert(0, Middleware(_EarlyAuth, services, public, custom_routes + api_routes))
    elif http.enable_custom_route_auth:
        app.user_middleware.append(Middleware(_EarlyAuth, services, public, custom_routes))
    prefix = (http.mount_prefix or "").rstrip("/")
    if not http.cors and not origins:
        return RequestGuard(app, hosts, None, prefix)
    cors = (http.cors or Cors()).model_copy(deep=True)
    cors.allow_origins += origins
    cors.expose_headers += ["Content-Location", "Location", "X-Pagination-Next", "Retry-After"]
    # A public page must ask before it calls this machine. Naming its origin is the answer, and `*` is not.
    with_cors = CORSMiddleware(app, **cors.model_dump(), allow_private_network="*" not in cors.allow_origins)
    return RequestGuard(with_cors, hosts, cors, prefix)


class _EarlyAuth:
    """Authenticates callers of the `guarded` routes ahead of the router, and puts them in the scope."""

    def __init__(
        self,
        app: ASGIApp,
        services: ServerServices,
        public: Sequence[BaseRoute],
        guarded: Sequence[BaseRoute],
    ) -> None:
        self._app = app
        self._auth = services.application.auth
        self._public = public
        self._guarded = guarded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] == "lifespan"
            or _match(self._public, scope)
            or not (found := _match(self._guarded, scope))
        ):
            return await self._app(scope, receive, send)
        heard: list[Message] = []  # what the auth handler reads of the body, the route must get too

        async def listen() -> Message:
            heard.append(await receive())
            return heard[-1]

        async def replay() -> Message:
            return heard.pop(0) if heard else await receive()

        try:
            caller = await authenticate(
                self._auth, Request({**scope, "type": "http", "path_params": found["path_params"]}, listen)
            )
        except HttpError as problem:
            return await refusal(problem)(scope, receive, send)
        scope["user"] = caller.user
        scope["auth"] = AuthCredentials(caller.user.permissions if caller.user else [])
        return await self._app(scope, replay, send)


def _match(routes: Sequence[BaseRoute], scope: Scope) -> Scope | None:
    matches = (route.matches(scope) for route in routes)
    return next(({"path_params": {}, **found} for match, found in matches if match == Match.FULL), None)


def routes(api: Sequence[Endpoint], application: Application) -> list[Route]:
    found = [_fixed(path, lambda: {"ok": True}) for path in ("/ok", "/")]
    if application.http.disable_meta:
        return found
    found.append(_fixed("/info", _info))
    # An app with auth has callers who should not learn how busy the others are.
    found += [] if application.auth else [Route("/metrics", _metrics)]
    paths = [route.path for route in found if route.path in _OPEN_PATHS]
    return [*found, _fixed("/openapi.json", lambda: _openapi(api, paths, application.security))]


async def _metrics(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


def _fixed(path: str, make: Callable[[], Json]) -> Route:
    made = cache(make)

    async def respond(_: Request) -> Response:
        return reply(made())

    return Route(path, respond)


def _info() -> Json:
    return {
        "version": API_VERSION,
        "benthic_version": version("benthic"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True},
        "host": {"kind": "self-hosted"},
    }


def _openapi(api: Sequence[Endpoint], open_paths: Sequence[str], security: Json) -> Json:
    models = dict.fromkeys(endpoint.model for endpoint in api if endpoint.model)
    _, described = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    done = {"security": [], "responses": {"200": {"description": "Done."}}}
    paths: Json = {path: {"get": {"summary": _OPEN_PATHS[path], **done}} for path in open_paths}
    for endpoint in api:
        path = endpoint.path.replace(":path", "")
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(
            endpoint, path, described.get("$defs", {})
        )
    for path, methods in security.get("paths", {}).items():
        for method, needs in methods.items():
            paths.get(path, {}).get(method.lower(), {})["security"] = needs
    return {
        "openapi": "3.1.0",
        "info": {"title": "Benthic agent server", "version": version("benthic")},
        "paths": paths,
        "components": {
            "schemas": described.get("$defs", {}),
            "securitySchemes": security.get("securitySchemes", {}),
        },
        "security": security.get("security", []),
    }


def _operation(endpoint: Endpoint, path: str, schemas: Json) -> Json:
    parameters: list[Any] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    operation = {
        "summary": endpoint.handler.__name__.replace("_", " ").capitalize(),
        "tags": [endpoint.handler.__module__.rpartition(".")[2]],
        "parameters": parameters,
        "responses": {"2XX": {"description": "Done."}, "4XX": {"description": "Refused; `detail` says why."}},
    }
    if not endpoint.model:
        return operation
    schema = schemas[name := endpoint.model.__name__]
    if endpoint.method in ("GET", "DELETE"):
        parameters += [
            {"name": field, "in": "query", "required": field in schema.get("required", ()), "schema": shape}
            for field, shape in schema["properties"].items()
        ]
        return operation
    body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
    return operation | {"requestBody": {"content": body}}
