"""The limits that an app declares for its callers, as `limits` in langgraph.json. Light, for builds."""

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Allowance:
    """None is no limit. A `total_` is for all together, and the others are for each caller or each run."""

    runs_per_minute: int | None = None
    dollars_per_day: float | None = None
    steps_per_run: int | None = None
    input_bytes: int | None = None
    total_runs_per_minute: int | None = None
    total_dollars_per_day: float | None = None


NAMES = tuple(each.name for each in fields(Allowance))
GUEST_NAMES = (*NAMES, "new_per_minute")
KEYS = (*NAMES, "guests", "prices")
GUEST_DEFAULTS = {
    "runs_per_minute": 10,
    "dollars_per_day": 1,
    "steps_per_run": 25,
    "input_bytes": 32_000,
    "total_runs_per_minute": 60,
    "total_dollars_per_day": 10,
    "new_per_minute": 30,
}
_LARGEST = 10**9
_SMALLEST_INPUT_BYTES = 100  # the JSON around an empty message takes half of that


@dataclass(frozen=True)
class Limits:
    everyone: Allowance = Allowance()
    guests: Allowance = Allowance()  # with the defaults filled in
    new_guests_per_minute: int = GUEST_DEFAULTS["new_per_minute"]
    prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # dollars per million tokens
    declares_dollars: bool = False

    def price_of(self, model_spec: str) -> Mapping[str, float] | None:
        return self.prices.get(model_spec) or self.prices.get(model_spec.partition(":")[2])


def read_limits(declared: object) -> Limits:
    """Check a declaration and fill in the guests' defaults. A `ValueError` names the mistake and its fix."""
    given = _table("limits", declared, KEYS)
    everyone = {name: _amount(name, given[name]) for name in NAMES if name in given}
    guests = _table("guests", given.get("guests", {}), GUEST_NAMES)
    guests = {name: _amount(f"guests.{name}", value) for name, value in guests.items()}
    _require_reachable(everyone | {f"guests.{name}": value for name, value in guests.items()})
    filled = {name: _guests_default(name, everyone) for name in GUEST_NAMES}
    for name in ("runs_per_minute", "dollars_per_day"):  # or a default would undo what was written
        filled[f"total_{name}"] = max(filled[f"total_{name}"], guests.get(name, 0))
    filled |= guests
    new_per_minute = filled.pop("new_per_minute")
    prices = {name: _price(name, each) for name, each in _table("prices", given.get("prices", {})).items()}
    has_dollars = any("dollars" in name for name in (*everyone, *guests))
    return Limits(Allowance(**everyone), Allowance(**filled), new_per_minute, prices, has_dollars)


def _guests_default(name: str, everyone: Mapping[str, float]) -> Any:
    """Guests get at most half of a total, so that they can't use up what signed-in callers need."""
    ceiling = everyone.get(name, math.inf)
    if name == "total_dollars_per_day":
        ceiling /= 2
    elif name == "total_runs_per_minute" and name in everyone:
        ceiling = max(1, ceiling // 2)
    return min(GUEST_DEFAULTS[name], ceiling)


def _require_reachable(amounts: Mapping[str, float]) -> None:
    for name, amount in amounts.items():
        scope, dot, own = name.rpartition(".")
        for wider in (own, f"{scope}{dot}total_{own}", f"total_{own}"):
            if amount > amounts.get(wider, math.inf):
                raise ValueError(
                    f"{name} is {amount}, which nobody could reach while {wider} is {amounts[wider]}. "
                    "Lower the first, or raise the second."
                )


def _table(name: str, value: object, keys: Collection[str] | None = None) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict, not {value!r}.")
    for key in value:
        if keys is not None and key not in keys:
            close = difflib.get_close_matches(str(key).lower(), keys, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            if key == "new_per_minute" or "guest" in str(key).lower():
                hint = f" Those of guests go in guests, which takes: {', '.join(GUEST_NAMES)}."
            raise ValueError(f"{name} has no key {key!r}.{hint} It takes: {', '.join(keys)}.")
    return value


def _amount(name: str, value: Any) -> Any:
    is_money = "dollars" in name
    if type(value) not in ((int, float) if is_money else (int,)) or not 0 < value <= _LARGEST:
        kind = "a number" if is_money else "a whole number"
        otherwise = "the default" if name.startswith("guests.") else "no limit"
        raise ValueError(
            f"{name} must be {kind} above 0 and up to {_LARGEST:,}, not {value!r}. "
            f"For {otherwise}, leave it out."
        )
    if name.endswith("input_bytes") and value < _SMALLEST_INPUT_BYTES:
        raise ValueError(f"{name} is {value}, which no message fits. Give at least {_SMALLEST_INPUT_BYTES}.")
    return value


def _price(model: str, value: object) -> Mapping[str, float]:
    rates = _table(f"prices[{model!r}]", value, ("input", "output"))
    if len(rates) < 2 or not all(
        type(each) in (int, float) and 0 <= each <= _LARGEST for each in rates.values()
    ):
        raise ValueError(
            f"prices[{model!r}] needs input and output, each in dollars for a million tokens, 0 or more."
        )
    return rates
