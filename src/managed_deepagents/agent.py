"""`define_deep_agent`."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from managed_deepagents import _checks as check
from managed_deepagents.connectors.mcp import McpServersDefinition
from managed_deepagents.memory import MemoryDefinition
from managed_deepagents.sandbox import SandboxDefinition

DECISIONS = ("approve", "edit", "reject", "respond")
_MANAGED = {
    "system_prompt": "Write it in instructions.md.",
    "instructions": "Write them in instructions.md.",
    "skills": "Put each one in skills/NAME/SKILL.md.",
    "memory": "It is mounted at /memories/user/. Scope it in identity.py, or pass disable_memory=True.",
    "mcp": "Declare servers in tools/mcp.py.",
    "sandbox": "Declare it in sandbox/__init__.py.",
    "limits": "Declare them in limits.py.",
    "backend": "For a disk and a shell, declare a sandbox in sandbox/__init__.py.",
    "store": "The server provides it, and tools reach it as runtime.store.",
    "checkpointer": "The server saves every thread.",
}
SELECTIONS = ("instructions", "skills", "mcp", "sandbox", "memory")
in_factory = ContextVar("in_factory", default=False)  # only there may a definition make selections
_FIELDS = (
    *("model", "tools", "middleware", "subagents", "permissions", "interrupt_on", "response_format"),
    *("context_schema", "debug", "name", "cache", "disable_memory", "metadata"),
)
_SUBAGENT_KEYS = (
    *("name", "description", "system_prompt", "model", "tools", "middleware", "interrupt_on"),
    *("permissions", "response_format", "skills", "mode"),
)
_COMPILED_KEYS = ("name", "description", "runnable", "mode")
_REMOTE_KEYS = ("name", "description", "graph_id", "url", "headers", "webhook", "update_strategy")


@dataclass(frozen=True)
class DeepAgentDefinition:
    kind: ClassVar[str] = "deep-agent"
    config: dict[str, Any]  # only what was set
    disable_memory: bool = False
    selections: dict[str, Any] = field(default_factory=dict)  # None turns the project's own off


def define_deep_agent(
    *,
    model: Any = None,
    tools: Sequence[Any] | None = None,
    middleware: Sequence[Any] = (),
    subagents: Sequence[Mapping[str, Any]] | None = None,
    permissions: Sequence[Any] | None = None,
    interrupt_on: Mapping[str, Any] | None = None,
    response_format: Any = None,
    context_schema: type[Any] | None = None,
    debug: bool = False,
    name: str | None = None,
    cache: Any = None,
    disable_memory: bool | None = False,
    metadata: Mapping[str, Any] | None = None,
    **unknown: Any,
) -> DeepAgentDefinition:
    """Declare the project's agent. Export the result as `agent` from agent.py.

    Called by a factory, `def agent(runtime)`, it also takes instructions, skills, mcp, sandbox and memory.
    """
    selections = {key: unknown.pop(key) for key in SELECTIONS if key in unknown and in_factory.get()}
    _check_selections(check.given(**selections))
    for key in unknown:
        if key in _MANAGED:
            other = " To choose for each run, set it inside `def agent(runtime)`." * (key in SELECTIONS)
            raise TypeError(f"{key} is managed by the runtime and can't be set here. {_MANAGED[key]}{other}")
        raise TypeError(f"define_deep_agent has no field {key!r}.{check.suggestion(key, _FIELDS)}")
    for key, value in check.given(disable_memory=disable_memory, debug=debug).items():
        if not isinstance(value, bool):
            raise TypeError(f"{key} must be True or False, not {value!r}.")
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}.")
    config = check.given(
        model=model,
        tools=tools,
        middleware=middleware or None,
        subagents=subagents,
        permissions=permissions,
        interrupt_on=interrupt_on,
        response_format=response_format,
        context_schema=context_schema,
        debug=debug or None,
        name=None if name is None else check.text("name", name),
        cache=cache,
        metadata=metadata,
    )
    _check_agent("", config)
    names = [
        _check_subagent(f"subagents[{index}]", each)
        for index, each in enumerate(_list("subagents", subagents or ()))
    ]
    check.texts("subagents", names, may_be_empty=True)
    return DeepAgentDefinition(config, bool(disable_memory), selections)


def _check_selections(selected: Mapping[str, Any]) -> None:
    for key, kind in (("instructions", str), ("sandbox", SandboxDefinition), ("memory", MemoryDefinition)):
        if key in selected and not isinstance(selected[key], kind):
            raise TypeError(f"{key} must be {'text' if kind is str else f'define_{key}(...)'}, or None.")
    if "memory" in selected and any(layer.allow for layer in selected["memory"].layers.values()):
        raise TypeError("memory can't use allow here. Leave a layer out of the runs that shouldn't have it.")
    if not all(isinstance(each, McpServersDefinition) for each in _list("mcp", selected.get("mcp", ()))):
        raise TypeError("mcp must be a list of define_mcp(...).")
    for index, skill in enumerate(_list("skills", selected.get("skills", ()))):
        if not isinstance(skill, str):
            values = check.table(f"skills[{index}]", skill, ("name", "description", "markdown", "files"))
            for key in ("name", "description", "markdown"):
                check.text(f"skills[{index}].{key}", values.get(key))
            for path in (values["name"], *check.headers(f"skills[{index}].files", values.get("files", {}))):
                if {"", ".", ".."} & set(path.split("/")):
                    raise ValueError(f"skills[{index}] has {path!r}. Use a relative path with no `..`.")


def permission_fields(rule: Any, field: str = "permissions") -> dict[str, Any]:
    """A rule is a dict, or an object of the same shape such as `FilesystemPermission`."""
    keys = ("operations", "paths", "mode")
    values = rule if isinstance(rule, Mapping) else {key: getattr(rule, key, None) for key in keys}
    return {"mode": "allow"} | check.table(field, values, keys)


def _check_agent(prefix: str, config: Mapping[str, Any]) -> None:
    for key in ("tools", "middleware"):
        _list(prefix + key, config.get(key, ()))
    for index, rule in enumerate(_list(f"{prefix}permissions", config.get("permissions", ()))):
        _check_permission(f"{prefix}permissions[{index}]", rule)
    for tool, review in check.table(f"{prefix}interrupt_on", config.get("interrupt_on", {})).items():
        if not isinstance(review, bool):
            field = f"{prefix}interrupt_on[{tool!r}]"
            values = check.table(field, review, ("allowed_decisions", "description", "args_schema", "when"))
            for decision in check.texts(f"{field}.allowed_decisions", values.get("allowed_decisions")):
                check.choice(f"{field}.allowed_decisions", decision, DECISIONS)


def _check_permission(field: str, rule: Any) -> None:
    values = permission_fields(rule, field)
    check.choice(f"{field}.mode", values["mode"], ("allow", "deny", "interrupt"))
    for operation in check.texts(f"{field}.operations", values.get("operations")):
        check.choice(f"{field}.operations", operation, ("read", "write"))
    for path in check.texts(f"{field}.paths", values.get("paths")):
        if not path.startswith("/") or ".." in path.split("/"):
            raise ValueError(f"{field}.paths has {path!r}. Start each with /, and use no `..`.")


def _check_subagent(field: str, subagent: Any) -> str:
    present = check.table(field, subagent)
    keys = (
        _COMPILED_KEYS if "runnable" in present else _REMOTE_KEYS if "graph_id" in present else _SUBAGENT_KEYS
    )
    values = check.table(field, subagent, keys)
    check.text(f"{field}.description", values.get("description"))
    check.choice(f"{field}.mode", values.get("mode", "isolated"), ("isolated",))
    for folder in check.texts(f"{field}.skills", values.get("skills", ()), may_be_empty=True):
        if not f"{folder}/".startswith("/skills/"):
            raise ValueError(f"{field}.skills has {folder!r}. Name /skills/ or a folder in it.")
    _check_agent(f"{field}.", values)
    return check.text(f"{field}.name", values.get("name"))


def _list(field: str, value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{field} must be a list, not {type(value).__name__}.")
    return value
