"""What a build must know of a Python project, read from its source. None of it is run."""

import ast
import difflib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from benthic.base.errors import BenthicError
from benthic.mda.compiler.facts import DEFAULT_NAME, ProjectFacts
from benthic.mda.compiler.project import Selection
from benthic.mda.compiler.source import Module, NotLiteral, read_modules
from benthic.settings.providers import PACKAGES
from managed_deepagents import define_deep_agent, define_schedule

DECLARATION = re.compile(r"agent\.py|identity\.py|sandbox/__init__\.py|connectors/[^/_.][^/]*\.py")
SCHEDULE = re.compile(r"schedules/[^/_.][^/]*\.py")
SANDBOX_EXTRAS = ("agentcore", "daytona", "modal", "runloop")


def read_python(selection: Selection) -> ProjectFacts:
    schedules = list(filter(SCHEDULE.fullmatch, selection.files))
    modules, imported = read_modules(selection, [*filter(DECLARATION.fullmatch, selection.files), *schedules])
    notes: list[str] = []
    name = agent_name(modules, notes)
    if "identity.py" in modules:
        check_export(modules["identity.py"], "identity", "define_identity")
    return ProjectFacts(
        name,
        models=_agents_models(modules),
        has_identity="identity.py" in modules,
        sandbox_vendors=sandbox_extras(modules.get("sandbox/__init__.py")),
        schedules={file: schedule_config(modules[file]) for file in schedules},
        packages=provider_packages(_all_models(modules.values())) | (imported & {"deepagents"}),
        notes=notes,
    )


def check_export(module: Module, name: str, function: str) -> None:
    if not module.may_define(name):
        raise BenthicError(f"{module.name} exports no `{name}`. Add `{name} = {function}(...)`.")


def agent_name(modules: Mapping[str, Module], notes: list[str]) -> str:
    """Also refuses managed and misspelt fields, which would otherwise show only when the build starts."""
    check_export(modules["agent.py"], "agent", "define_deep_agent")
    module = _home_of_agent(modules)
    call = module.call_to("define_deep_agent", "agent")
    fields = {keyword.arg: keyword for keyword in call.keywords} if call else {}
    for field, keyword in fields.items():
        if field and field not in inspect.signature(define_deep_agent).parameters:
            _call(module, keyword, define_deep_agent, {field: None})
    if "name" in fields:
        with suppress(NotLiteral):
            name = module.literal(fields["name"].value)
            _call(module, fields["name"], define_deep_agent, {"name": name})
            return str(name or DEFAULT_NAME)
    elif call and None not in fields:
        return DEFAULT_NAME
    notes.append(
        f"The agent's name is not written out in {module.name}, so clients call it `{DEFAULT_NAME}`."
    )
    return DEFAULT_NAME


def _home_of_agent(modules: Mapping[str, Module]) -> Module:
    for statement in modules["agent.py"].tree.body:
        if isinstance(statement, ast.ImportFrom) and any(alias.name == "agent" for alias in statement.names):
            stem = (statement.module or "").replace(".", "/")
            return modules.get(f"{stem}.py") or modules.get(f"{stem}/__init__.py") or modules["agent.py"]
    return modules["agent.py"]


def schedule_config(module: Module) -> dict[str, Any]:
    check_export(module, "schedule", "define_schedule")
    if not (call := module.call_to("define_schedule", "schedule")):
        raise BenthicError(
            f"{module.name} is read, not run. Write `schedule = define_schedule(...)` at its top level."
        )
    if call.args:
        raise module.error(call, 'name each argument, as in define_schedule(cron="0 8 * * *", prompt="...").')
    keys: list[ast.expr | None] = [ast.Constant(each.arg) if each.arg else None for each in call.keywords]
    try:
        values = module.literal(ast.Dict(keys, [keyword.value for keyword in call.keywords]))
    except NotLiteral as error:
        raise module.error(
            error.node,
            f"`{ast.unparse(error.node)}` is not a literal. Schedules are read without being run, "
            "so use strings, numbers, lists, dicts and this file's top-level constants.",
        ) from None
    known = inspect.signature(define_schedule).parameters
    if field := min(values.keys() - known.keys(), default=None):
        hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(field, known, n=1))
        raise module.error(call, f"define_schedule has no field {field!r}.{hint}")
    config: dict[str, Any] = _call(module, call, define_schedule, values).config
    return config


def _call(module: Module, node: ast.expr | ast.keyword, define: Any, values: Mapping[str, Any]) -> Any:
    try:
        return define(**values)
    except (TypeError, ValueError) as error:
        raise module.error(node, str(error)) from error


def provider_packages(models: Iterable[str]) -> set[str]:
    return {
        PACKAGES[name]
        for name, colon, _ in (each.partition(":") for each in models)
        if colon and name in PACKAGES
    }


def _agents_models(modules: Mapping[str, Module]) -> list[str]:
    home = _home_of_agent(modules)
    call = home.call_to("define_deep_agent", "agent")
    models = _texts(home, [each.value for each in (call.keywords if call else ()) if each.arg == "model"])
    for module in modules.values():
        subagents = (
            fields for fields in _tables(module) if {"name", "description", "model"} <= fields.keys()
        )
        models += [each for each in _texts(module, [fields["model"] for fields in subagents]) if ":" in each]
    return models


def _all_models(modules: Iterable[Module]) -> Iterator[str]:
    """Also those that middleware and tools name."""
    for module in modules:
        yield from _texts(module, [fields["model"] for fields in _tables(module) if "model" in fields])


def _tables(module: Module) -> Iterator[dict[Any, ast.expr]]:
    """The keywords of each call, and the items of each dict."""
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Call):
            yield {keyword.arg: keyword.value for keyword in node.keywords}
        elif isinstance(node, ast.Dict):
            items = zip(node.keys, node.values, strict=True)
            yield {key.value: value for key, value in items if isinstance(key, ast.Constant)}


def _texts(module: Module, nodes: Iterable[ast.expr]) -> list[str]:
    values = []
    for node in nodes:
        with suppress(NotLiteral):
            values.append(module.literal(node))
    return [value for value in values if isinstance(value, str)]


def sandbox_extras(module: Module | None) -> set[str]:
    if not module or not (call := module.call_to("define_sandbox", "sandbox")):
        return set()
    extras = set()
    for node in (*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "provider")):
        try:
            provider = str(module.literal(node))
        except NotLiteral:
            provider = ast.unparse(node)
        extras |= {extra for extra in SANDBOX_EXTRAS if extra in provider.lower()}
    return extras
