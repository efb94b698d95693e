"""Every use of `langgraph_sdk`'s private names. `tests/test_private_names.py` fails when one moves."""

from collections.abc import Callable
from typing import Any

import httpx
from langgraph_sdk import Auth
from langgraph_sdk._async import client as sdk_client
from langgraph_sdk._shared.utilities import _registered_transports, configure_loopback_transports
from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime
from starlette.types import ASGIApp

from benthic.base.errors import BenthicError

ExecutionRuntime, ReadRuntime = _ExecutionRuntime, _ReadRuntime
_ACTIONS = {
    "threads": {"create", "create_run", "read", "update", "delete", "search"},
    "assistants": {"create", "read", "update", "delete", "search"},
    "crons": {"create", "read", "update", "delete", "search"},
    "store": {"put", "get", "search", "delete", "list_namespaces"},
}
_ACTIONS["*"] = set().union(*_ACTIONS.values())


def authenticator(auth: Auth) -> Callable[..., Any] | None:
    return auth._authenticate_handler


def handler_for(auth: Auth, resource: str, action: str) -> Any:
    """The most specific authorization handler, or None."""
    for key in ((resource, action), (resource, "*"), ("*", action), ("*", "*")):
        if handlers := auth._handlers.get(key):
            return handlers[-1]
    return next(iter(auth._global_handlers), None)


def has_handler(auth: Auth, resource: str, action: str) -> bool:
    """Whether one was registered for this very action."""
    return bool(auth._handlers.get((resource, action)))


def require_known_handlers(auth: Auth) -> None:
    """Refuse a handler that `handler_for` would never find: where there is none, everything is allowed."""
    for key in auth._handlers:
        match key:
            case (str(resource), str(action)) if resource in _ACTIONS:
                if action == "*" or action in _ACTIONS[resource]:
                    continue
        known = "; ".join(f"{name}: {', '.join(sorted(_ACTIONS[name]))}" for name in _ACTIONS if name != "*")
        raise BenthicError(
            f"The Auth object has a handler for {key!r}, which this server would never call. "
            f"Give it one of these resources and actions. {known}."
        )


def connect_local_clients(app: ASGIApp) -> None:
    """Make `langgraph_sdk.get_client()`, with no URL, call `app` without leaving the process."""
    served = app

    class Transport(httpx.ASGITransport):
        def __init__(self, app: Any, root_path: str) -> None:
            super().__init__(served)
            _registered_transports.clear()  # the SDK would keep every one

    configure_loopback_transports(served)  # for clients made while the app was imported
    sdk_client.get_asgi_transport = lambda: Transport  # type: ignore[attr-defined, assignment]
