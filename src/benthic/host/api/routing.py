"""What every control route goes through: who is calling, and whether what they sent is valid."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benthic.host.running.fleet import Deployments
from benthic.host.running.services import HostServices
from benthic.host.store import accounts
from benthic.web.errors import Forbidden, Invalid, NotFound, Unauthenticated
from benthic.web.routing import MB, describe, parse_json, read_body, reply

COOKIE = "mda_session"
DASHBOARD = "/o/"
Handler = Callable[..., Any]


@dataclass(frozen=True)
class ControlCall:
    request: Request
    services: HostServices
    deployed: Deployments
    workspace: str
    only_repo: str | None = None  # a revision may use its own repo and its callers', and nothing else

    @property
    def base_url(self) -> str:
        """The host as this caller reached it."""
        return f"{self.request.url.scheme}://{self.request.url.netloc}"


async def authenticate(request: Request) -> ControlCall:
    services, deployed = request.app.state.services, request.app.state.deployed
    if request.scope["path"].startswith(DASHBOARD):
        refuse_other_sites(request)
        token = request.cookies.get(COOKIE, "")
        if not (workspace := await services.store.run(accounts.workspace_of_session, token)):
            raise Unauthenticated("You are signed out. Reload the page to sign in.")
        return ControlCall(request, services, deployed, workspace)
    key = request.headers.get("x-api-key", "")
    if scope := services.hub_keys.get(key):
        return ControlCall(request, services, deployed, *scope)
    if not (workspace := await services.store.run(accounts.workspace_of_key, key)):
        raise Unauthenticated("Send a key of this host as x-api-key. `mda host keys create` makes one.")
    if request.headers.get("x-tenant-id", workspace) != workspace:
        raise Forbidden(f"This key belongs to the workspace {workspace}, and not to the tenant id you gave.")
    return ControlCall(request, services, deployed, workspace)


def refuse_other_sites(request: Request) -> None:
    """SameSite lets the cookie go with a request from another port of the same machine."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        raise Forbidden("Other sites may not call the dashboard.")


async def input_of(request: Request, megabytes: int = 1) -> Any:
    """The query and the JSON body, as one."""
    sent = parse_json(await read_body(request, megabytes * MB) or b"{}")
    return dict(request.query_params) | sent if isinstance(sent, dict) else sent


class ControlRoutes(list[Route]):
    def on(
        self, method: str, *paths: str, for_revisions: bool = False, megabytes: int = 1
    ) -> Callable[[Handler], Handler]:
        """A handler's `body` is filled from the request. One that isn't async runs in a thread."""

        def register(handler: Handler) -> Handler:
            model = inspect.get_annotations(handler).get("body")

            async def respond(request: Request) -> Response:
                call, arguments = await authenticate(request), dict(request.path_params)
                if call.only_repo and not for_revisions:
                    raise Forbidden("A revision's key opens only its own part of the hub.")
                if not all(text.isprintable() for text in arguments.values()):
                    raise NotFound("Path", ascii(request.scope["path"]))
                try:
                    if model:
                        arguments["body"] = model.model_validate(await input_of(request, megabytes))
                except ValidationError as error:
                    raise Invalid(describe(error)) from None
                if inspect.iscoroutinefunction(handler):
                    return _response(await handler(call, **arguments))
                return await asyncio.to_thread(lambda: _response(handler(call, **arguments)))

            self.extend(Route(path, respond, methods=[method]) for path in paths)
            return handler

        return register


def _response(answer: Any) -> Response:
    return answer if isinstance(answer, Response) else reply(answer, headers={"cache-control": "no-store"})
