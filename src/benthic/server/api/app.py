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

from benthic.server.access import authenticate
from benthic.server.api import assistants, crons, runs, state, store, streams, threads
from benthic.server.api.guard import Guard
from benthic.server.api.routing import Endpoint
from benthic.server.application import Http
from benthic.server.services import ServerServices
from benthic.web.errors import HttpError
from benthic.web.routing import Json, error_response, refusal, reply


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
        *routes(api, only_health=http.disable_meta, has_auth=bool(services.application.auth)),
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


def routes(api: Sequence[Endpoint], *, only_health: bool, has_auth: bool) -> list[Route]:
    found = [_fixed("/ok", lambda: {"ok": True})]
    if only_health:
        return found
    found += [_fixed("/info", _info), _fixed("/openapi.json", lambda: _openapi(api))]
    # An app with auth has callers who should not learn how busy the others are.
    return found if has_auth else [*found, Route("/metrics", _metrics)]


async def _metrics(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


def _fixed(path: str, make: Callable[[], Json]) -> Route:
    made = cache(make)

    async def respond(_: Request) -> Response:
        return reply(made())

    return Route(path, respond)


def _info() -> Json:
    return {
        "version": version("benthic"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True},
        "host": {"kind": "self-hosted"},
    }


def _openapi(api: Sequence[Endpoint]) -> Json:
    models = dict.fromkeys(endpoint.model for endpoint in api if endpoint.model)
    _, described = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    paths: Json = {}
    for endpoint in api:
        path = endpoint.path.replace(":path", "")
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, path, described["$defs"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Benthic agent server", "version": version("benthic")},
        "paths": paths,
        "components": {"schemas": described.get("$defs", {})},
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
