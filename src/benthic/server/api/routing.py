"""What every API route goes through: authentication, validation, and a check that it was authorized."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from benthic.db.queries import Row
from benthic.server import metrics, wire
from benthic.server.access import CallerAccess, authenticate
from benthic.server.api.guard import FROM_NAMED_ORIGIN
from benthic.server.bodies import Page
from benthic.server.running.admission import Admission
from benthic.server.services import ServerServices
from benthic.server.storage.database import Database
from benthic.server.storage.filters import Scope
from benthic.web.errors import HttpError, Invalid, NotJson
from benthic.web.logs import log
from benthic.web.routing import error_response, parse_json, reply

Handler = Callable[..., Awaitable[Any]]
_UUID_PARAMETERS = ("thread_id", "run_id", "cron_id", "checkpoint_id")


class ApiCall:
    """A handler's only way to the server's data, which stays shut until the caller is authorized."""

    def __init__(self, request: Request, caller: CallerAccess, services: ServerServices) -> None:
        self.request = request
        self.caller = caller
        self.admission: Admission = services.admission  # it authorizes by itself
        self._services = services

    async def authorize(self, resource: str, action: str, /, **value: Any) -> Scope:
        return await self.caller.authorize(resource, action, value)

    async def stamped(self, resource: str, action: str, /, **value: Any) -> tuple[Scope, Row]:
        """Authorize, and also return the metadata as the auth handler left it."""
        return await self.caller.authorize(resource, action, value), value.get("metadata") or {}

    @property
    def services(self) -> ServerServices:
        if not self.caller.authorized:
            raise RuntimeError(f"{self.request.url.path} reached for data before authorizing its caller.")
        return self._services

    @property
    def database(self) -> Database:
        return self.services.database


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Handler

    @property
    def model(self) -> type[BaseModel] | None:
        """The type of the handler's `body`, which is filled from the query and the body."""
        return inspect.get_annotations(self.handler).get("body")

    def route(self, services: ServerServices) -> Route:
        model = self.model

        async def measured(request: Request) -> Response:
            began = time.monotonic()
            response = await respond(request)
            metrics.REQUESTS.labels(self.method, self.path, response.status_code).inc()
            metrics.REQUEST_SECONDS.labels(self.method, self.path).observe(time.monotonic() - began)
            return response

        async def respond(request: Request) -> Response:
            try:
                caller = await authenticate(services.application.auth, request)
                arguments: Row = {
                    name: path_parameter(name, text) for name, text in request.path_params.items()
                }
                if model:
                    arguments["body"] = model.model_validate(await _input_of(request))
                    await services.quotas.check_edit(caller.user, arguments["body"])
                answer = await self.handler(ApiCall(request, caller, services), **arguments)
                return (
                    answer
                    if isinstance(answer, Response)
                    else Response(wire.encode_streamed(answer), media_type="application/json")
                )
            except (ValidationError, HttpError, ClientDisconnect) as error:
                return error_response(request, error)
            except Exception as error:  # noqa: BLE001 - the edge of a request
                log("request failed", level=logging.ERROR, error=error, path=request.scope["path"])
                return error_response(request, RuntimeError())

        return Route(self.path, measured, methods=[self.method], name=self.handler.__name__)


class ApiRoutes(list[Endpoint]):
    def on(self, method: str, *paths: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.extend(Endpoint(method, path, handler) for path in paths)
            return handler

        return register


def path_parameter(name: str, text: str) -> str:
    try:
        return str(UUID(text)) if name in _UUID_PARAMETERS else text
    except ValueError:
        raise Invalid(f"{name}: must be a UUID.") from None


async def _input_of(request: Request) -> Any:
    query: Row = {}
    for name, text in request.query_params.multi_items():
        if text:
            query[name] = f"{query[name]},{text}" if name in query else text
    if not (body := await request.body()):
        return query
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    # Any page can send plain text with no preflight, so only pages that were named may. Studio does.
    if kind != "application/json" and not (kind == "text/plain" and request.scope.get(FROM_NAMED_ORIGIN)):
        raise NotJson("Send the body with `Content-Type: application/json`.")
    if (given := parse_json(body)) is None:
        return query
    return query | given if isinstance(given, dict) else given


def selected(row: Row, names: Sequence[str]) -> Row:
    return {name: row.get(name) for name in names} if names else row


def paged(found: Sequence[Row], body: Page) -> Response:
    headers = {"X-Pagination-Next": str(body.offset + body.limit)} if len(found) > body.limit else {}
    return reply([selected(row, body.select) for row in found[: body.limit]], headers=headers)
