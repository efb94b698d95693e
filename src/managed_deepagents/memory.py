"""`define_memory`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from managed_deepagents import _checks as check

ContextT = TypeVar("ContextT")


@dataclass(frozen=True)
class MemoryLayer(Generic[ContextT]):
    """Turns a layer on. `allow` is given each run's context, and says whether that run gets the layer."""

    allow: Callable[[ContextT], bool | Awaitable[bool]] | None = None

    def __post_init__(self) -> None:
        if self.allow is not None and not callable(self.allow):
            raise TypeError("allow must be a function of the run's context.")


@dataclass(frozen=True)
class MemoryDefinition:
    kind: ClassVar[str] = "memory"
    layers: dict[str, MemoryLayer[Any]]


def define_memory(
    *,
    agent: MemoryLayer[Any] | None = None,
    user: MemoryLayer[Any] | None = None,
    scope: str | Sequence[str] | None = None,
) -> MemoryDefinition:
    """Declare memory that all callers share, or each caller's own. Export it as `memory` from memory.py."""
    layers = check.given(agent=agent, user=user)
    for name, layer in layers.items():
        if not isinstance(layer, MemoryLayer):
            raise TypeError(f"{name} must be MemoryLayer(), not {layer!r}.")
    if scope is None:
        return MemoryDefinition(layers)
    if layers:
        raise TypeError("Give scope, or agent and user, and not both.")
    names = [scope] if isinstance(scope, str) else scope
    chosen = [check.choice("scope", name, ("agent", "user", "none")) for name in names]
    return MemoryDefinition({name: MemoryLayer() for name in chosen if name != "none"})
