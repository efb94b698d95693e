"""Which of the app's limits apply to a caller, and what the caller and the operator are told at one."""

import hashlib
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import BaseModel

from benthic.base.text import counted
from benthic.db.queries import now
from benthic.server import bodies, limits, metrics
from benthic.server.access import User
from benthic.server.allowances import Allowance, Limits
from benthic.server.storage import charges
from benthic.server.storage.charges import Exhausted, Meter
from benthic.server.storage.database import Database
from benthic.web.errors import Forbidden, OverLimit, TooLarge
from benthic.web.logs import log
from benthic.web.routing import encode

_RUN_INPUT = {"input", "command", "context", "config", "metadata"}
_QUIET_SECONDS = 60
_REASONS = {
    "runs_per_minute": "You have reached your limit of {runs} a minute.",
    "dollars_per_day": "You have reached your spending limit of ${limit:g} a day.",
    "total_runs_per_minute": "This agent has reached its limit of runs a minute{whose}.",
    "total_dollars_per_day": "This agent has reached its spending limit for today{whose}.",
    "new_per_minute": "This agent has let in as many new guests as it may in a minute.",
}


class Quotas:
    def __init__(self, database: Database, declared: Limits) -> None:
        self.declared = declared
        self.database = database

    def meters(self, user: User | None) -> list[Meter]:
        """The meters of a caller's runs and dollars. With no auth, all callers are one."""
        prefix, own = self.allowance(user)
        meters = _meters(self.declared.everyone, "", "", "total_runs_per_minute", "total_dollars_per_day")
        if prefix:
            meters += _meters(own, prefix, "", "total_runs_per_minute", "total_dollars_per_day")
        if not (own.runs_per_minute or own.dollars_per_day):
            return meters
        account = hashlib.sha256(encode(user and user.get("limited_as", user.identity))).hexdigest()[:32]
        return _meters(own, prefix, account, "runs_per_minute", "dollars_per_day") + meters

    def allowance(self, user: User | None) -> tuple[str, Allowance]:
        """A caller's own limits, after how their names begin."""
        return ("guests.", self.declared.guests) if _is_guest(user) else ("", self.declared.everyone)

    def check_run(self, user: User | None, body: bodies.RunCreate) -> None:
        self._check_size(user, body, _RUN_INPUT)
        # Delayed runs wait in the queue that all callers share, and can be timed to start together.
        if body.after_seconds > limits.GUEST_DELAY_SECONDS and _is_guest(user):
            raise Forbidden(f"A guest can delay a run by at most {limits.GUEST_DELAY_SECONDS} seconds.")

    async def check_edit(self, user: User | None, body: BaseModel) -> None:
        """What is written to a thread or an assistant is input to the runs that follow."""
        match body:
            case bodies.AssistantUpdate():
                self._check_size(user, body, {"config", "context"})
            case bodies.StateUpdate() | bodies.ThreadCreate(supersteps=[_, *_]):
                self._check_size(user, body, {"values", "supersteps"})
                await self._admit([meter for meter in self.meters(user) if not meter.counts_dollars])

    async def admit_guest(self) -> None:
        """For the route that makes guests, as `request.app.state.admit_guest`."""
        await self._admit([Meter("guests.new_per_minute", "", self.declared.new_guests_per_minute)])

    async def _admit(self, meters: Sequence[Meter]) -> None:
        if meters:
            with refusing():
                await self.database.run(charges.admit, meters)

    def _check_size(self, user: User | None, body: BaseModel, parts: set[str]) -> None:
        prefix, own = self.allowance(user)
        if not own.input_bytes:
            return
        size = sum(len(encode(part)) for part in body.model_dump(include=parts, exclude_unset=True).values())
        if size > own.input_bytes:
            report(f"{prefix}input_bytes", own.input_bytes, "refused")
            raise TooLarge(f"The input is {size:,} bytes, and the limit is {own.input_bytes:,}. Send less.")


def _is_guest(user: User | None) -> bool:
    return bool(user and user.get("is_guest"))


def _meters(allowance: Allowance, prefix: str, owner: str, *names: str) -> list[Meter]:
    return [Meter(prefix + name, owner, limit) for name in names if (limit := getattr(allowance, name))]


@contextmanager
def refusing() -> Iterator[None]:
    """Turn a full meter into the answer to a request."""
    try:
        yield
    except Exhausted as full:
        report(full.meter.name, full.meter.limit, "refused")
        raise OverLimit(explain(full), _seconds_left(full)) from None


def explain(full: Exhausted) -> str:
    """A total's amount is the operator's business, so it isn't told."""
    meter, seconds = full.meter, _seconds_left(full)
    scope, _, name = meter.name.rpartition(".")
    facts = {"limit": meter.limit, "runs": counted(int(meter.limit), "run"), "whose": scope and " for guests"}
    if seconds <= 90:
        wait = counted(seconds, "second")
    elif seconds <= 90 * 60:
        wait = counted(math.ceil(seconds / 60), "minute")
    else:
        wait = counted(math.ceil(seconds / 3600), "hour")
    return f"{_REASONS[name].format(**facts)} Try again in {wait}."


def _seconds_left(full: Exhausted) -> int:
    return max(1, math.ceil((full.until - now()).total_seconds()))


_unlogged: Counter[tuple[str, str]] = Counter()
_quiet_until: dict[tuple[str, str], float] = {}


def report(name: str, limit: float, effect: str) -> None:
    """Count a refused request or an ended run. Each limit is logged once a minute, with how often it hit."""
    metrics.LIMITED.labels(name, effect).inc()
    _unlogged[key := (name, effect)] += 1
    if time.monotonic() >= _quiet_until.get(key, 0):
        _quiet_until[key] = time.monotonic() + _QUIET_SECONDS
        times = _unlogged.pop(key)
        log("limit reached", level=logging.WARNING, limit=name, value=limit, effect=effect, times=times)
