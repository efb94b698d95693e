"""`define_schedule`, and the schedules that a run makes for itself."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NotRequired, Protocol, TypedDict

from managed_deepagents import _checks as check

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_CRON_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, "l ?"),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, "sun mon tue wed thu fri sat ?"),
)
_CRON_ITEM = re.compile(r"(?:\*|([\w?]+)(?:-(\w+))?)(?:/0*[1-9]\d*|#[1-5])?", re.ASCII)


class ScheduleThreadConfig(TypedDict):
    mode: Literal["ephemeral", "persistent"]
    id: NotRequired[str]


class ScheduleDeliveryTarget(TypedDict):
    channel: str
    to: dict[str, str]
    auto_post: NotRequired[bool]


class ScheduleConfig(TypedDict):
    cron: str
    timezone: NotRequired[str]
    prompt: NotRequired[str]
    input: NotRequired[Any]
    thread: NotRequired[ScheduleThreadConfig]
    deliver_to: NotRequired[ScheduleDeliveryTarget]
    context: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class ScheduleDefinition:
    kind: ClassVar[str] = "schedule"
    config: dict[str, Any]


def define_schedule(
    *,
    cron: str,
    timezone: str | None = None,
    prompt: str | None = None,
    input: Any = None,
    thread: ScheduleThreadConfig | None = None,
    deliver_to: ScheduleDeliveryTarget | None = None,
    context: Mapping[str, Any] | None = None,
) -> ScheduleDefinition:
    """Declare a run that starts by the clock. Export the result as `schedule` from schedules/NAME.py."""
    _check_cron(cron)
    if timezone is not None:
        _check_timezone(timezone)
    if (prompt is None) == (input is None):
        raise ValueError("A schedule needs either prompt or input, and not both.")
    if prompt is not None:
        check.text("prompt", prompt)
    if thread is not None:
        values = check.table("thread", thread, ("mode", "id"))
        if check.choice("thread.mode", values.get("mode"), ("ephemeral", "persistent")) == "persistent":
            check.text("thread.id", values.get("id"))
    if context is not None:
        check.table("context", context)
    return ScheduleDefinition(
        check.given(cron=cron, timezone=timezone, prompt=prompt, input=input, thread=thread)
        | check.given(deliver_to=deliver_to, context=context)
    )


class ScheduleNotFoundError(Exception):
    pass


class RuntimeSchedules(Protocol):
    """`runtime.schedules`. An owner is `{"type": "user"}`, the run's caller, or `{"type": "agent"}`."""

    async def create(self, *, owner: Mapping[str, str], **fields: Any) -> dict[str, Any]: ...
    async def list(
        self, *, owner: Mapping[str, str], limit: int = 20, offset: int = 0, include_expired: bool = False
    ) -> dict[str, Any]: ...
    async def get(self, id: str, *, owner: Mapping[str, str]) -> dict[str, Any]: ...
    async def update(
        self, id: str, patch: Mapping[str, Any], *, owner: Mapping[str, str]
    ) -> dict[str, Any]: ...
    async def delete(self, id: str, *, owner: Mapping[str, str]) -> None: ...


of_current_run: Callable[[], RuntimeSchedules] | None = None  # the server sets it


def __getattr__(name: str) -> Any:
    """`schedules.create(...)` is `runtime.schedules.create(...)`, for code that has no runtime at hand."""
    if name in ("create", "list", "get", "update", "delete") and of_current_run:
        return getattr(of_current_run(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _check_cron(cron: str) -> None:
    fields = check.text("cron", cron).lower().split()
    if len(fields) != len(_CRON_FIELDS):
        raise ValueError(f"cron is {cron!r}. It needs five fields: minute, hour, day, month and weekday.")
    for field, (name, low, high, words) in zip(fields, _CRON_FIELDS, strict=True):
        for item in field.split(","):
            match = _CRON_ITEM.fullmatch(item)
            if not match or not all(
                end in words.split() or (end.isdigit() and low <= int(end) <= high)
                for end in filter(None, match.groups())
            ):
                raise ValueError(f"cron has {item!r} for the {name}, which runs from {low} to {high}.")


def _check_timezone(timezone: str) -> None:
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(check.text("timezone", timezone))
    except (KeyError, ValueError, OSError):
        hint = check.suggestion(timezone, zoneinfo.available_timezones())
        raise ValueError(f"timezone is {timezone!r}.{hint} Use a name such as Europe/Paris.") from None
