"""Imports a project's declarations. Whatever goes wrong in one is reported with its file and line."""

import importlib
import inspect
import sys
import traceback
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from benthic.base.errors import BenthicError
from benthic.managed import spelling
from benthic.managed.identity.caller import SCHEDULER, Identity
from managed_deepagents import (
    DeepAgentDefinition,
    HttpChannel,
    McpServersDefinition,
    MemoryDefinition,
    SandboxDefinition,
)
from managed_deepagents.connectors.langsmith import LangSmithConnector, validate_langsmith_connector
from managed_deepagents.identity import IdentityDefinition

T = TypeVar("T")
_MAKERS = {"agent": "define_deep_agent", "identity": "define_identity", "sandbox": "define_sandbox"}
_MAKERS |= {"memory": "define_memory", "mcp": "define_mcp", "channel": "channels.http"}


@dataclass(frozen=True)
class Declarations:
    agent: DeepAgentDefinition
    identity: Identity | None
    sandbox: SandboxDefinition | None
    connectors: dict[str, Any]  # by file
    reword: Callable[[str], str] = str  # puts an error in the terms of the project's language
    close: Callable[[], None] = lambda: None
    is_current: bool = False  # whether it is written for 0.9, as all below need
    factory: Callable[[Any], Any] | None = None  # with one, `agent` is empty until a run calls it
    memory: MemoryDefinition | None = None  # with none, identity's scoping decides
    channels: dict[str, HttpChannel] = field(default_factory=dict)  # by name


def load_declarations(root: Path) -> Declarations:
    if sys.path[:1] != [str(root)]:
        sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    factory = _factory(root)
    agent = DeepAgentDefinition({}) if factory else _exported(root, "agent.py", "agent", DeepAgentDefinition)
    if agent is None:
        raise BenthicError(f"no agent entry file found in {root}. Add agent.py.")
    identity = _exported(root, "identity.py", "identity", IdentityDefinition)
    config = cast(Identity, identity.config) if identity else None
    sandbox = _exported(root, "sandbox/__init__.py", "sandbox", SandboxDefinition)
    files = (f"connectors/{file.name}" for file in sorted(root.glob("connectors/*.py")))
    connectors = {
        file: _connector(root, file, config)
        for file in files
        if not file.startswith(("connectors/_", "connectors/."))
    }
    declared = Declarations(agent, config, sandbox, connectors, factory=factory)
    return _with_current(root, declared) if factory or spelling.is_current(root) else declared


def _factory(root: Path) -> Callable[[Any], Any] | None:
    value = getattr(_import(root, "agent.py"), "agent", None) if (root / "agent.py").is_file() else None
    if not callable(value):
        return None
    try:
        inspect.signature(value).bind(None)
    except TypeError:
        raise BenthicError("agent.py: a factory takes one argument. Write `def agent(runtime)`.") from None
    return cast(Callable[[Any], Any], value)


def _with_current(root: Path, declared: Declarations) -> Declarations:
    identity = declared.identity
    memory = _exported(root, spelling.MEMORY, "memory", MemoryDefinition)
    check_memory(spelling.MEMORY, memory, identity)
    if not (identity and identity["scoping"]["memory"] != "none"):
        memory = memory or MemoryDefinition({})
    elif memory:
        raise BenthicError('identity.py scopes the memory too. Set its scoping.memory to "none".')
    mcp = _exported(root, spelling.MCP, "mcp", McpServersDefinition)
    files = (f"channels/{file.name}" for file in sorted(root.glob("channels/*.py")))
    channels = {
        Path(file).stem: channel
        for file in filter(spelling.DECLARATION.fullmatch, files)
        if (channel := _exported(root, file, "channel", HttpChannel))
    }
    if channels and not (identity and identity["tenancy"] == "single"):
        raise BenthicError(f"channels/{min(channels)}.py needs an identity.py with a single tenant.")
    connectors = declared.connectors | ({spelling.MCP: mcp} if mcp else {})
    return replace(declared, is_current=True, memory=memory, channels=channels, connectors=connectors)


def check_memory(file: str, memory: MemoryDefinition | None, identity: Identity | None) -> None:
    if memory and "user" in memory.layers and not identity:
        raise BenthicError(f"{file}: user memory needs identity.py, to tell the users apart.")


def _exported(root: Path, file: str, name: str, kind: type[T]) -> T | None:
    if not (root / file).is_file():
        return None
    value = getattr(_import(root, file), name, None)
    if not isinstance(value, kind):
        raise BenthicError(f"{file} must export `{name}`: write {name} = {_MAKERS[name]}(...).")
    return value


def _connector(root: Path, file: str, identity: Identity | None) -> Any:
    module = _import(root, file)
    exports = (getattr(module, name, None) for name in ("connector", "mcp", "langsmith"))
    found = next((each for each in exports if getattr(each, "__mda_connector__", False)), None)
    if found is None:
        raise BenthicError(
            f"{file} must export a connector as `mcp` or `connector`. A helper's name must start with _."
        )
    if isinstance(found, LangSmithConnector):
        try:
            validate_langsmith_connector(found, identity)
        except ValueError as error:
            raise BenthicError(f"{file}: {error}") from error
    return found


def _import(root: Path, file: str) -> Any:
    name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    try:
        module = importlib.import_module(name)
    except Exception as error:
        raise explained(root, file, error) from error
    if Path(module.__file__ or "").resolve() != (root / file).resolve():
        raise BenthicError(
            f"{file} is hidden by another module named {name}: {module.__file__ or 'a folder'}."
        )
    return module


def explained(root: Path, file: str, error: Exception) -> BenthicError:
    reason = error.msg if isinstance(error, SyntaxError) else str(error)
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    kind = "" if "managed_deepagents" in raised_in.parts else f"{type(error).__name__}: "
    return BenthicError(f"{_place(root, error) or file}: {kind}{reason}")


def _place(root: Path, error: Exception) -> str | None:
    """The innermost line of the author's own."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for file, line in reversed(places):
        if Path(file).is_relative_to(root) and "site-packages" not in file:
            return f"{Path(file).relative_to(root)}:{line}"
    return None


def cron_entry(name: str, assistant: str, schedule: Mapping[str, Any]) -> dict[str, Any]:
    """An entry of crons.json, from the config of a `define_schedule`."""
    asked = {"messages": [{"role": "user", "content": schedule.get("prompt")}]}
    thread = schedule.get("thread", {})
    entry = {
        "name": name,
        "assistant_id": assistant,
        "schedule": schedule["cron"],
        "timezone": schedule.get("timezone", "UTC"),
        "input": schedule.get("input", asked),
        "metadata": {"mda_managed": True, "mda_schedule": name, "owner": SCHEDULER.key("actor")},
        "config": {
            "configurable": {"mda_schedule": {"name": name, "deliver_to": schedule.get("deliver_to")}}
        },
        "user": SCHEDULER.as_user(),
    } | ({"context": schedule["context"]} if "context" in schedule else {})
    if thread.get("mode") == "persistent":
        return entry | {"thread_id": _thread_id(thread["id"])}
    return entry | {"on_run_completed": "delete"}


def _thread_id(written: str) -> str:
    """The server's IDs are UUIDs, so any other name stands for a fixed one."""
    try:
        return str(uuid.UUID(written))
    except ValueError:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"mda-schedule:{written}"))
