"""Gives tools and middleware `runtime.backend`, `.channel`, `.schedules` and `.server_info.principal`."""

import asyncio
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import ServerInfo

from benthic.agent.backend import CompositeBackend, WorkspaceBackend
from benthic.agent.spec import scratch_folder
from benthic.langgraph_compat import add_runtime_attribute
from benthic.managed.channels import channel_of
from benthic.managed.identity.caller import Caller, frozen
from benthic.managed.identity.runtime import current_caller
from benthic.managed.sandboxes.pool import TEMPORARY
from benthic.managed.schedules import Schedules
from benthic.managed.scope import current_thread_id, sandbox_key
from benthic.managed.services import ProjectServices, current_services
from managed_deepagents import schedules

_OPERATIONS = (
    *("ls", "read", "write", "edit", "delete", "glob", "grep"),
    *("upload_files", "download_files", "execute"),
)


class SandboxBackend:
    """The files and shell of one thread's sandbox, which starts on first use."""

    def __init__(self, services: ProjectServices, caller: Caller | None, thread_id: str) -> None:
        self._services, self._key = services, partial(sandbox_key, services, caller, thread_id)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _OPERATIONS:
            return partial(self._perform, name)
        if name.removeprefix("a") in _OPERATIONS:
            return partial(asyncio.to_thread, self._perform, name[1:])
        raise AttributeError(f"runtime.backend has no {name}. It has: {', '.join(_OPERATIONS)}.")

    def _perform(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        services = self._services
        assert services.sandboxes
        with services.sandboxes.use(self._key(), services.context) as box:
            backend = WorkspaceBackend(box.files, box.connection.shell(), scratch_folder())
            if box.vendor == TEMPORARY:  # it can't make a folder at the root
                backend = CompositeBackend(backend, {"/workspace/": backend})
            return getattr(backend, operation)(*args, **kwargs)


def add_runtime_fields() -> None:
    add_runtime_attribute("backend", lambda _: _backend())
    add_runtime_attribute("channel", lambda _: channel_of(_services(), current_caller()))
    add_runtime_attribute("schedules", lambda _: _schedules())
    schedules.of_current_run = _schedules
    for name in ("principal", "subject", "link", "source"):
        setattr(ServerInfo, name, property(partial(_view, name)))


def _services() -> ProjectServices:
    if services := current_services():
        return services
    raise AttributeError("This field of the runtime exists only during a managed agent's run.")


def _backend() -> SandboxBackend | None:
    services = _services()
    return SandboxBackend(services, current_caller(), current_thread_id()) if services.sandboxes else None


def _schedules() -> Schedules:
    return Schedules(_services(), current_caller(), get_config()["configurable"])


def _view(name: str, _info: ServerInfo) -> SimpleNamespace | None:
    if not (caller := current_caller()):
        return None
    person = caller.actor if caller.is_person else None
    views: dict[str, dict[str, Any]] = {
        "principal": {
            "id": caller.actor,
            "kind": "person" if person else "service",
            "claims": frozen(caller.claims),
        },
        "subject": {
            "authority": "user" if person else "agent",
            "agent_id": _services().environment.repo,
            "user_id": person,
        },
        "link": {"status": "not_required", "from_": None, "to": None},
        "source": {"provider": caller.source, "thread_id": current_thread_id()},
    }
    return SimpleNamespace(**views[name])
