"""A Python module's syntax tree, and the values that can be read from it without running it."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from benthic.base.errors import BenthicError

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

    def calls(self) -> Iterator[ast.Call]:
        return (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))

    def imported_name(self, node: ast.expr) -> str:
        """The dotted name within managed_deepagents, however that was imported. Any other name gives ""."""
        first, dot, rest = ast.unparse(node).partition(".")
        origin = self._origins.get(first) or self._origins.get("*", "").replace("*", first)
        package, _, name = f"{origin}{dot}{rest}".partition(".")
        return name if package == "managed_deepagents" else ""

    @cached_property
    def _origins(self) -> dict[str, str]:
        origins: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                origins |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        return {name: each for name, each in origins.items() if name != "*" or "managed_deepagents" in each}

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


def check_export(module: Module, name: str, function: str) -> None:
    if not module.may_define(name):
        raise BenthicError(f"{module.name} exports no `{name}`. Add `{name} = {function}(...)`.")


def call_at(module: Module, node: ast.expr | ast.keyword, define: Any, values: Mapping[str, Any]) -> Any:
    try:
        return define(**values)
    except (TypeError, ValueError) as error:
        raise module.error(node, str(error)) from error
