"""The one place where the app's `langgraph_sdk.Auth` handlers are called."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langgraph_sdk import Auth
from starlette.exceptions import HTTPException
from starlette.requests import Request

from benthic.server.sdk_compat import authenticator, handler_for
from benthic.server.storage.filters import EVERYTHING, Scope
from benthic.server.users import User
from benthic.web.errors import Forbidden, HttpError, Unauthenticated
from benthic.web.routing import Json


class HandlerRefusal(HttpError):
    """An HTTP error that a handler raised."""

    def __init__(self, status: int, detail: Any, headers: Mapping[str, str] | None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


@contextmanager
def _refusals(failed_assertion: type[HttpError]) -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise HandlerRefusal(error.status_code, error.detail, error.headers) from error
    except AssertionError as error:
        raise failed_assertion(str(error) or "Not allowed.") from error


@dataclass
class Access:
    auth: Auth | None
    user: User | None
    authorized: bool = False

    async def authorize(self, resource: Any, action: Any, value: Json) -> Scope:
        """Asks the most specific handler, which may change `value`. With no handler, anything goes."""
        scope = EVERYTHING
        if self.auth and (handler := handler_for(self.auth, resource, action)):
            if not self.user:
                raise Forbidden("This needs an authenticated user.")
            for name in ("thread_id", "run_id", "assistant_id", "cron_id"):
                if isinstance(value.get(name), str):
                    value[name] = UUID(value[name])
            context = Auth.types.AuthContext(self.user.permissions, self.user, resource, action)
            with _refusals(Forbidden):
                verdict = await handler(ctx=context, value=value)
            if verdict is False:
                raise Forbidden(f"You may not do this ({resource}.{action}).")
            if isinstance(verdict, Mapping):
                scope = Scope(verdict)
            elif verdict is not None and verdict is not True:
                raise TypeError(
                    f"The auth handler for {resource}.{action} must return a filter, bool or None."
                )
        self.authorized = True
        return scope


async def authenticate(auth: Auth | None, request: Request) -> Access:
    if auth is None:
        return Access(None, None)
    handler = authenticator(auth)
    assert handler
    offered = {
        "request": request,
        "scope": request.scope,
        "path": request.scope["path"],
        "method": request.scope.get("method", "GET"),
        "headers": dict(request.scope["headers"]),
        "authorization": request.headers.get("authorization"),
        "path_params": request.path_params,
        "query_params": request.query_params,
    }
    wanted = inspect.signature(handler).parameters
    if "body" in wanted:
        offered["body"] = await _json_or_none(request)
    with _refusals(Unauthenticated):
        returned: Any = handler(**{name: value for name, value in offered.items() if name in wanted})
        returned = await returned if inspect.isawaitable(returned) else returned
    if not returned or not (user := User.of(returned)).is_authenticated:
        raise Unauthenticated("Not authenticated.")
    return Access(auth, user)


async def _json_or_none(request: Request) -> Any:
    try:
        return await request.json()
    except (ValueError, RecursionError):
        return None
