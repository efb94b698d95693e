"""Declares a value class at a sixth of the cost of `dataclass(frozen=True)`.

That compiles six methods for each class, which was an eighth of `dcode`'s start. Here only `__init__` is
compiled, and it is the type checker that forbids assignment. So it is not for the public API's classes,
nor for modules that run in a sandbox, whose Python may be older.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Make a dataclass that is compared, hashed and shown by its fields, unless it defines those itself."""
    made: Any = dataclass(repr=False, eq=False)(cls)
    key = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))

    def is_equal(self: T, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def hashed(self: T) -> int:
        return hash(key(self))

    methods: dict[str, Callable[..., Any]] = {"__eq__": is_equal, "__hash__": hashed, "__repr__": _shown}
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _shown(value: Any) -> str:
    shown = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(shown)})"
