"""Conditions on JSON columns: a client's search, and the scope that authorization allows."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from benthic.server import wire
from benthic.web.errors import Forbidden

Condition = sa.ColumnElement[bool]
Containing = Callable[[sa.Column[Any], Mapping[str, Any]], Condition]


def containing(column: sa.Column[Any], wanted: Mapping[str, Any]) -> Condition:
    return _Contains(column, json.dumps(wanted)) if wanted else sa.true()


@dataclass(frozen=True)
class Scope:
    """The rows that a caller may reach, as an auth handler's filter on their metadata."""

    filter: Mapping[str, Any]

    def on(self, metadata: sa.Column[Any], containing: Containing = containing) -> Condition:
        return _allowing(metadata, wire.plain(self.filter), containing) if self.filter else sa.true()

    def require(self, metadata: Mapping[str, Any]) -> None:
        """Nobody may write a row that is outside their own scope: it would land in another's."""
        if self.filter and not allows(wire.plain(metadata), wire.plain(self.filter)):
            raise Forbidden("The metadata would put this outside of what you may access.")


EVERYTHING = Scope({})


def _allowing(column: sa.Column[Any], rules: Mapping[str, Any], containing: Containing) -> Condition:
    """`allows`, as SQL."""
    conditions: list[Condition] = []
    for key, rule in rules.items():
        if key == "$or":
            conditions.append(sa.or_(sa.false(), *(_allowing(column, inner, containing) for inner in rule)))
        elif key == "$and":
            conditions += [_allowing(column, inner, containing) for inner in rule]
        else:
            conditions += [_passing(column, key, *test, containing) for test in _tests(rule).items()]
    return sa.and_(sa.true(), *conditions)


def _passing(column: sa.Column[Any], key: str, test: str, wanted: Any, containing: Containing) -> Condition:
    if test == "$contains":
        return containing(column, {key: wanted if isinstance(wanted, list) else [wanted]})
    if test != "$eq":
        return sa.false()
    contained = containing(column, {key: wanted})
    return (
        contained & _Equals(column, json.dumps({key: wanted}))
        if isinstance(wanted, dict | list)
        else contained
    )


class _Contains(FunctionElement[bool]):
    name, type, inherit_cache = "json_contains", sa.Boolean(), True


class _Equals(FunctionElement[bool]):
    """The first object has the same values as the second, under the keys of the second."""

    name, type, inherit_cache = "json_equals", sa.Boolean(), True


@compiles(_Contains)
@compiles(_Equals)
def _as_function(element: Any, compiler: Any, **options: Any) -> str:
    return f"{element.name}({compiler.process(element.clauses, **options)})"


@compiles(_Contains, "postgresql")
@compiles(_Equals, "postgresql")
def _as_operator(element: Any, compiler: Any, **options: Any) -> str:
    sides = [compiler.process(side, **options) for side in element.clauses]
    if not isinstance(next(iter(element.clauses)).type.dialect_impl(compiler.dialect), JSONB):
        # One NUL, in any row, would fail the whole search.
        sides = [rf"replace(({side})::text, '\u0000', '\ufffd')" for side in sides]
    whole, part = (f"({side})::jsonb" for side in sides)
    if isinstance(element, _Contains):
        return f"({whole} @> {part})"
    return f"({whole} || {part} = {whole})"


def _tests(rule: Any) -> Mapping[str, Any]:
    return rule if isinstance(rule, dict) and any(name[:1] == "$" for name in rule) else {"$eq": rule}


def contains(value: Any, wanted: Any) -> bool:
    """Containment as PostgreSQL's `@>` defines it."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            k in value and contains(value[k], v) for k, v in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and all(any(contains(v, one) for v in value) for one in wanted)
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _same(value: Any, wanted: Any) -> bool:
    """Equality as JSON has it, where true is not 1."""
    if value != wanted:
        return False
    if isinstance(value, dict):
        return all(_same(inner, wanted[key]) for key, inner in value.items())
    return all(map(_same, value, wanted)) if isinstance(value, list) else contains(value, wanted)


def allows(metadata: Mapping[str, Any], rules: Mapping[str, Any]) -> bool:
    return all(_holds(metadata, key, rule) for key, rule in rules.items())


def _holds(metadata: Mapping[str, Any], key: str, rule: Any) -> bool:
    if key in ("$or", "$and"):
        return (any if key == "$or" else all)(allows(metadata, inner) for inner in rule)
    if key not in metadata:
        return False
    value = metadata[key]
    return all(
        (name == "$eq" and _same(value, wanted))
        or (name == "$contains" and contains(value, wanted if isinstance(wanted, list) else [wanted]))
        for name, wanted in _tests(rule).items()
    )


SQLITE_FUNCTIONS = {
    "json_equals": lambda value, wanted: _same(json.loads(value) | json.loads(wanted), json.loads(value)),
    "json_contains": lambda value, wanted: contains(json.loads(value or "null"), json.loads(wanted)),
}
