"""The routes that need no caller: health, versions, metrics and the OpenAPI description."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benthic.server.api.routing import Endpoint
from benthic.web.routing import Json, reply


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
