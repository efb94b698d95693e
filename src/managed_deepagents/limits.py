"""`define_limits`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict

from managed_deepagents import _checks as check


class GuestLimits(TypedDict, total=False):
    """Each has a default. Here a total is for all guests together."""

    runs_per_minute: int
    dollars_per_day: float
    steps_per_run: int
    input_bytes: int
    total_runs_per_minute: int
    total_dollars_per_day: float
    new_per_minute: int


class Price(TypedDict):
    """Dollars for a million tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class LimitsDefinition:
    kind: ClassVar[str] = "limits"
    config: dict[str, Any]


def define_limits(
    *,
    runs_per_minute: int | None = None,
    dollars_per_day: float | None = None,
    steps_per_run: int | None = None,
    input_bytes: int | None = None,
    total_runs_per_minute: int | None = None,
    total_dollars_per_day: float | None = None,
    guests: GuestLimits | None = None,
    prices: Mapping[str, Price] | None = None,
) -> LimitsDefinition:
    """Declare what each caller may use, and as a total, all together. Export it as `limits` from limits.py.

    A step is a model call. The build reads and checks the file without running it, so write literal values.
    """
    return LimitsDefinition(check.given(**locals()))
