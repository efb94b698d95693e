"""The routes that a project adds to the agent server. Each finds out for itself who is calling."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benthic.managed import channels
from benthic.managed.call import authored
from benthic.managed.identity.caller import Caller, Identity, frozen
from benthic.managed.identity.tokens import Refusal
from benthic.managed.langsmith import Capabilities
from benthic.managed.services import ProjectServices, require_own_server
from managed_deepagents.connectors.langsmith import LangSmithConnector


def build_app(services: ProjectServices) -> Starlette:
    routes = _Routes(services)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(services.close)

    return Starlette(routes=routes.all, lifespan=lifespan)


class _Routes:
    def __init__(self, services: ProjectServices) -> None:
        self._services, self._ingress = services, services.ingress
        self._identity = services.declared.identity
        self._tokens = self._ingress.tokens if self._ingress else None
        self.all: list[Route] = []
        self.add("GET", "/identity", self._describe)
        self.add("GET", "/identity/me", self._me)
        self.add("POST", "/identity/guest", self._guest)
        self.add("GET", "/memories", self._memories)
        self.add("GET", "/memories/{path:path}", self._memory)
        for name in services.declared.channels:
            require_own_server(f"channels/{name}.py")
            self.add("POST", f"/channels/{name}/events", partial(channels.receive, services, name))
        connectors = services.declared.connectors.values()
        if granted := [
            one for each in connectors if isinstance(each, LangSmithConnector) for one in each.capabilities
        ]:
            capabilities = Capabilities(granted, services.environment, self._identity, self.caller)
            self.add("POST", "/connectors/langsmith/capabilities/{id:path}", capabilities.serve)
        for connector in (each for each in connectors if hasattr(each, "http")):
            router = _Router(self, f"/connectors/{connector.kind}", is_public=False)
            connector.http(_HttpContext(router, self._identity, self.identity_of))

    def add(self, method: str, path: str, handler: Callable[[Request], Any]) -> None:
        async def endpoint(request: Request) -> Response:
            try:
                result = await handler(request)
            except Refusal as refusal:
                return JSONResponse({"detail": refusal.detail}, refusal.status_code)
            return (
                result
                if isinstance(result, Response)
                else JSONResponse(result, headers={"Cache-Control": "no-store"})
            )

        self.all.append(Route(path, endpoint, methods=[method]))

    async def caller(self, request: Request) -> Caller | None:
        return await self._ingress.caller(request) if self._ingress else None

    async def identity_of(self, request: Request) -> Any:
        caller = await self.caller(request)
        return caller and frozen(caller.described())

    async def _describe(self, request: Request) -> Any:
        return {
            "ingress": self._ingress and self._ingress.mode,
            "tenancy": self._identity and self._identity["tenancy"],
            "guests": bool(self._tokens and self._tokens.issues_guests),
            "test_callers": bool(self._identity and self._services.environment.is_dev),
        }

    async def _me(self, request: Request) -> Any:
        caller, identity = await self.caller(request), self._identity
        prefix = caller.store_prefix(identity["scoping"]["memory"]) if caller and identity else ()
        return {"identity": caller and caller.described(), "store_prefix": prefix}

    async def _guest(self, request: Request) -> Any:
        if not (self._tokens and self._tokens.issues_guests):
            raise Refusal(
                404, "This agent has no guests. To allow them, add providers.guest() in identity.py."
            )
        if admit := getattr(request.app.state, "admit_guest", None):  # only our own server counts them
            await admit()
        return {"token": self._tokens.new_guest()}

    async def _memories(self, request: Request) -> Any:
        return {"files": await asyncio.to_thread(self._services.memory(await self.caller(request)).contents)}

    async def _memory(self, request: Request) -> Any:
        path, files = f"/memories/{request.path_params['path']}", (await self._memories(request))["files"]
        if path not in files:
            raise Refusal(404, "There is no such memory file.")
        return {"path": path, "content": files[path]}


@dataclass(frozen=True)
class _Router:
    """What an author's own connector adds its routes to."""

    _routes: _Routes
    _prefix: str
    is_public: bool

    @property
    def public(self) -> "_Router":
        return _Router(self._routes, self._prefix, is_public=True)

    def _add(self, method: str, path: str, handler: Callable[..., Any]) -> None:
        self._routes.add(method, f"{self._prefix}/{path.lstrip('/')}", partial(self._serve, handler))

    async def _serve(self, handler: Callable[..., Any], request: Request) -> Any:
        identity = None if self.is_public else await self._routes.identity_of(request)
        arguments = (request, identity)[: len(inspect.signature(handler).parameters)]
        return await authored(handler, *arguments)

    get, post = partialmethod(_add, "GET"), partialmethod(_add, "POST")
    put, delete = partialmethod(_add, "PUT"), partialmethod(_add, "DELETE")


@dataclass(frozen=True)
class _HttpContext:
    router: _Router
    identity: Identity | None
    require_identity: Callable[[Request], Any]
