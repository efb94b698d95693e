"""The one place where the app's `langgraph_sdk.Auth` handlers are called, and the user that they return."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from langgraph_sdk import Auth
from starlette.exceptions import HTTPException
from starlette.requests import Request

from benthic.server import wire
from benthic.server.sdk_compat import authenticator, handler_for
from benthic.server.storage.filters import EVERYTHING, Scope
from benthic.web.errors import Forbidden, HttpError, Unauthenticated
from benthic.web.routing import Json


class User:
    """What `@auth.authenticate` returned. Extra fields read as items or as attributes.

    It is not a `Mapping`, so that no serializer writes out its fields, which may hold tokens.
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        identity = fields.get("identity")
        if not isinstance(identity, str) or not identity:
            raise TypeError("The @auth.authenticate handler must return a user with an `identity` string.")
        self._fields = {"display_name": identity, "is_authenticated": True, "permissions": [], **fields}

    @classmethod
    def of(cls, returned: Any) -> Self:
        if isinstance(returned, str):
            return cls({"identity": returned})
        if isinstance(returned, Mapping):
            return cls(returned)
        own = {name: value for name, value in getattr(returned, "__dict__", {}).items() if name[0] != "_"}
        standard = ("identity", "display_name", "is_authenticated", "permissions")
        return cls(own | {name: getattr(returned, name) for name in standard if hasattr(returned, name)})

    @property
    def identity(self) -> str:
        return str(self._fields["identity"])

    @property
    def display_name(self) -> str:
        return str(self._fields["display_name"])

    @property
    def is_authenticated(self) -> bool:
        return bool(self._fields["is_authenticated"])

    @property
    def permissions(self) -> Sequence[str]:
        return list(self._fields["permissions"] or ())

    def get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(key, default)

    def keys(self) -> list[str]:
        return list(self._fields)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(name)
        return self._fields[name]

    def __repr__(self) -> str:
        return f"User({self.identity!r})"


def stored(user: User | None) -> dict[str, Any] | None:
    return wire.plain(dict(user)) if user else None


def restored(fields: Mapping[str, Any] | None) -> User | None:
    return User(fields) if fields else None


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
class CallerAccess:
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


async def authenticate(auth: Auth | None, request: Request) -> CallerAccess:
    if auth is None:
        return CallerAccess(None, None)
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
    return CallerAccess(auth, user)


async def _json_or_none(request: Request) -> Any:
    try:
        return await request.json()
    except (ValueError, RecursionError):
        return None
