"""What a build must know of a Python project, read from its syntax trees. None of its code is run."""

import ast
import difflib
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.managed import spelling
from benthic.mda.compiler.current import check_current
from benthic.mda.compiler.limits import refuse_stray_keywords
from benthic.mda.compiler.project import DEFAULT_NAME, ProjectFacts, Selection
from benthic.mda.compiler.syntax import Module, NotLiteral, call_at, check_export
from benthic.server.allowances import KEYS, read_limits
from benthic.settings.providers import PACKAGES
from managed_deepagents import define_deep_agent, define_schedule

DECLARATION = re.compile(r"agent\.py|identity\.py|sandbox/__init__\.py|connectors/[^/_.][^/]*\.py")
SCHEDULE = re.compile(r"schedules/[^/_.][^/]*\.py")
SANDBOX_EXTRAS = ("agentcore", "daytona", "modal", "runloop")


def parse(name: str, file: Path) -> Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes(), name)
            compile(tree, name, "exec", dont_inherit=True)  # it finds more, such as a repeated keyword
    except SyntaxError as error:
        raise BenthicError(describe_syntax_error(error, name)) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise BenthicError(f"{name} can't be read as Python: {error}. Save it as UTF-8.") from error
    return Module(name, tree)


def describe_syntax_error(error: SyntaxError, name: str) -> str:
    lines = [f"{name}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"]
    if text := (error.text or "").rstrip():
        indent = len(text) - len(text.lstrip())
        lines += [f"    {text.lstrip()}", f"    {' ' * ((error.offset or 1) - 1 - indent)}^"]
    return "\n".join(lines)


def read_modules(selection: Selection, entries: list[str]) -> tuple[dict[str, Module], set[str]]:
    """The entries with all that they import from the project, and the other top-level names imported.

    Other .py files may be samples or a skill's scripts, so their syntax is none of our business.
    """
    modules: dict[str, Module] = {}
    outside = set()
    waiting = entries[::-1]
    while waiting:
        if (name := waiting.pop()) in modules:
            continue
        modules[name] = parse(name, selection.files[name])
        for parts in _imports(modules[name]):
            stems = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
            paths = [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py")]
            local = [path for path in paths if path in selection.files]
            waiting += local
            if parts and not local:
                outside.add(parts[0])
    return modules, outside


def _imports(module: Module) -> Iterator[list[str]]:
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = module.name.split("/")[: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def read_python(selection: Selection, limits_file: str | None) -> ProjectFacts:
    schedules = list(filter(SCHEDULE.fullmatch, selection.files))
    entries = [*filter(DECLARATION.fullmatch, selection.files), *schedules]
    later = list(filter(spelling.DECLARATION.fullmatch, selection.files))
    is_current = spelling.is_current(selection.root)
    modules, imported = read_modules(selection, entries + later if is_current else entries)
    notes = check_current(selection, modules) if is_current else []
    notes += [f"{file} declares nothing, and nothing imports it." for file in later if file not in modules]
    for module in modules.values():
        refuse_stray_keywords(module)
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
        generated={spelling.MARKER: b'{"format": 1}\n'} if is_current else {},
        notes=notes,
        limits=limits_config(parse(limits_file, selection.files[limits_file])) if limits_file else {},
        may_have_guests="identity.py" in modules and _mentions_guests(selection),
    )


def agent_name(modules: Mapping[str, Module], notes: list[str]) -> str:
    """Also refuses managed and misspelt fields, which would otherwise show only when the build starts."""
    check_export(modules["agent.py"], "agent", "define_deep_agent")
    module = _home_of_agent(modules)
    if spelling.factory_in(module.tree):
        names = set(_texts(module, [each["name"] for each in _definitions(module) if "name" in each]))
        if len(names) > 1:
            raise BenthicError(
                f"{module.name} gives its agent several names: {', '.join(sorted(names))}. Use one."
            )
        if names:
            return names.pop()
    call = module.call_to("define_deep_agent", "agent")
    fields = {keyword.arg: keyword for keyword in call.keywords} if call else {}
    for field, keyword in fields.items():
        if field and field not in inspect.signature(define_deep_agent).parameters:
            call_at(module, keyword, define_deep_agent, {field: None})
    if "name" in fields:
        with suppress(NotLiteral):
            name = module.literal(fields["name"].value)
            call_at(module, fields["name"], define_deep_agent, {"name": name})
            return str(name or DEFAULT_NAME)
    elif call and None not in fields:
        return DEFAULT_NAME
    notes.append(
        f"The agent's name is not written out in {module.name}, so clients call it `{DEFAULT_NAME}`."
    )
    return DEFAULT_NAME


def _definitions(module: Module) -> list[dict[str | None, ast.expr]]:
    """The keywords of each `define_deep_agent` that a factory may return."""
    defining = (call for call in module.calls() if module.imported_name(call.func) == "define_deep_agent")
    return [{keyword.arg: keyword.value for keyword in call.keywords} for call in defining]


def _home_of_agent(modules: Mapping[str, Module]) -> Module:
    for statement in modules["agent.py"].tree.body:
        if isinstance(statement, ast.ImportFrom) and any(alias.name == "agent" for alias in statement.names):
            stem = (statement.module or "").replace(".", "/")
            return modules.get(f"{stem}.py") or modules.get(f"{stem}/__init__.py") or modules["agent.py"]
    return modules["agent.py"]


def _mentions_guests(selection: Selection) -> bool:
    modules, _ = read_modules(selection, ["identity.py"])
    return any("guest" in ast.unparse(module.tree).lower() for module in modules.values())


def _literal_call(module: Module, export: str, example: str) -> tuple[ast.Call, dict[str, Any]]:
    """The call in `export = define_export(...)`, and its arguments."""
    check_export(module, export, function := f"define_{export}")
    if not (call := module.call_to(function, export)):
        raise BenthicError(
            f"{module.name} is read, not run. Write `{export} = {function}(...)` at its top level."
        )
    if call.args:
        raise module.error(call, f"name each argument, as in {function}({example}).")
    keys: list[ast.expr | None] = [ast.Constant(each.arg) if each.arg else None for each in call.keywords]
    try:
        return call, module.literal(ast.Dict(keys, [keyword.value for keyword in call.keywords]))
    except NotLiteral as error:
        raise module.error(
            error.node,
            f"`{ast.unparse(error.node)}` is not a literal. The file is read without being run, "
            "so use strings, numbers, lists, dicts and this file's top-level constants.",
        ) from None


def limits_config(module: Module) -> dict[str, Any]:
    call, values = _literal_call(module, "limits", "runs_per_minute=20")
    for other in module.calls():
        if other is not call and module.imported_name(other.func) == "define_limits":
            raise module.error(other, "this define_limits would have no effect. Put all limits in `limits`.")
    values = {name: value for name, value in values.items() if value is not None or name not in KEYS}
    call_at(module, call, read_limits, {"declared": values})
    return values


def schedule_config(module: Module) -> dict[str, Any]:
    call, values = _literal_call(module, "schedule", 'cron="0 8 * * *", prompt="..."')
    known = inspect.signature(define_schedule).parameters
    if field := min(values.keys() - known.keys(), default=None):
        hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(field, known, n=1))
        raise module.error(call, f"define_schedule has no field {field!r}.{hint}")
    config: dict[str, Any] = call_at(module, call, define_schedule, values).config
    return config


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
    if spelling.factory_in(home.tree):
        models += _texts(home, [each["model"] for each in _definitions(home) if "model" in each])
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
        if isinstance(node, ast.IfExp):
            values += _texts(module, [node.body, node.orelse])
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
