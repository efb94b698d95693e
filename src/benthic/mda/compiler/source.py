"""Reads a project's Python files as syntax trees. None of them is run."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.mda.compiler.project import Selection

_MAX_LITERAL_PARTS = 100_000


class NotLiteral(Exception):
    def __init__(self, node: ast.expr) -> None:
        self.node = node


@dataclass(frozen=True)
class Module:
    name: str  # the path in the project
    tree: ast.Module

    def error(self, node: ast.expr | ast.stmt | ast.keyword, problem: str) -> BenthicError:
        return BenthicError(f"{self.name}:{node.lineno}: {problem}")

    def assigned(self, name: str, before: int | None = None) -> ast.expr | None:
        """What a plain top-level assignment last gave the name, unless a later statement may change it."""
        for statement in reversed(self.tree.body):
            if before is not None and (statement.end_lineno or 0) >= before:
                continue
            match statement:
                case ast.Assign(targets=[ast.Name(target)], value=value) if target == name:
                    return value
                case ast.AnnAssign(target=ast.Name(target), value=ast.expr() as value) if target == name:
                    return value
            if _may_change(statement, name):
                return None
        return None

    def call_to(self, function: str, export: str) -> ast.Call | None:
        """The call in `export = function(...)`, however the function was imported."""
        aliases = {function} | {
            node.asname
            for node in ast.walk(self.tree)
            if isinstance(node, ast.alias) and node.name == function
        }
        match self.assigned(export):
            case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)) as call if name in aliases:
                return call
        return None

    def may_define(self, name: str) -> bool:
        return any(_binds(node, name) for node in ast.walk(self.tree))

    def literal(self, node: ast.expr) -> Any:
        """Like `ast.literal_eval`, but it also follows top-level constants."""
        return self._literal(node, iter(range(_MAX_LITERAL_PARTS)))

    def _literal(self, node: ast.expr, budget: Iterator[int]) -> Any:
        if next(budget, None) is None:
            raise self.error(node, f"this value has more than {_MAX_LITERAL_PARTS:,} parts. Make it smaller.")
        match node:
            case ast.Constant(str() | int() | float() | None):
                return node.value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.List(items) | ast.Tuple(items):
                return [self._literal(item, budget) for item in items]
            case ast.Dict(keys, values):
                result: dict[Any, Any] = {}
                for key, value in zip(keys, values, strict=True):
                    name, content = key and self._literal(key, budget), self._literal(value, budget)
                    if not (isinstance(name, str) if key else isinstance(content, dict)):
                        raise NotLiteral(key or value)
                    result |= {name: content} if key else content
                return result
            case ast.Name(name) if constant := self.assigned(name, before=node.lineno):
                return self._literal(constant, budget)
        raise NotLiteral(node)


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id == name
        case ast.alias():
            return (node.asname or node.name) in (name, "*")
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name == name
    return False


def _may_change(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return statement.name == name
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Expr(ast.Call(func=ast.Attribute())):
                changed = node.value.func if isinstance(node.value, ast.Call) else node.value
                while isinstance(changed, ast.Subscript | ast.Attribute):
                    changed = changed.value
                if isinstance(changed, ast.Name) and changed.id == name:
                    return True
        if _binds(node, name):
            return True
    return False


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
