"""`runtime.schedules`: the server's own crons, made and read as their owner, under the usual rules."""

import builtins
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from langgraph_sdk.client import LangGraphClient
from langgraph_sdk.errors import APIStatusError, NotFoundError

from benthic.base.errors import BenthicError
from benthic.managed.identity.caller import CHANNEL, GUEST, SCHEDULER, Caller
from benthic.managed.services import ProjectServices
from managed_deepagents import ScheduleNotFoundError, define_schedule

Json = dict[str, Any]
Owner = Mapping[str, str]
MAX_SCHEDULES = 20
_KEY = "mda_runtime_schedule"  # in a cron's metadata: the fields as the author gave them
_PATCHABLE = ("cron", "at", "timezone", "prompt", "input", "paused", "metadata", "context")
_ALTERNATIVES = {"cron": "at", "at": "cron", "prompt": "input", "input": "prompt"}
_FURTHEST = timedelta(days=364)  # a cron names no year
_EXPIRED_KEPT = timedelta(days=7)
_MOST_LISTED = 1000


class Schedules:
    def __init__(self, services: ProjectServices, caller: Caller | None, run: Mapping[str, Any]) -> None:
        self._services, self._caller, self._run = services, caller, run

    async def create(self, *, owner: Owner, new_thread: bool | None = None, **fields: Any) -> Json:
        caller, kind = self._caller, self._kind(owner)
        if caller and caller.realm == GUEST:
            raise BenthicError("A guest can't make a schedule, which would outlast the guest's token.")
        channel = caller.channel if caller else None
        if new_thread is None:
            new_thread = not (channel and kind == "user")
        if not new_thread and caller and kind == "agent" and caller.key("actor") != SCHEDULER.key("actor"):
            raise ValueError("This thread is its caller's, so the agent's schedule needs new_thread=True.")
        spec = _patched({"owner": kind, "channel": channel and channel["name"]}, fields)
        spec["target"] = channel and channel["target"]
        path = "/runs/crons" if new_thread else f"/threads/{self._run['thread_id']}/runs/crons"
        body = _cron(spec) | {"assistant_id": self._run["assistant_id"], "on_run_completed": "keep"}
        async with self._services.scheduling, self._client(kind, spec, new_thread) as client:
            await self._make_room(client, kind)
            return self._record(await client.http.post(path, json=body))

    async def list(
        self, *, owner: Owner, limit: int = 20, offset: int = 0, include_expired: bool = False
    ) -> Json:
        if limit < 1 or offset < 0:
            raise ValueError("limit must be 1 or more, and offset 0 or more.")
        async with self._client(kind := self._kind(owner)) as client:
            found = [each for each in await self._all(client, kind) if include_expired or not each["expired"]]
        end = offset + limit
        return {"items": found[offset:end], "next_offset": end if end < len(found) else None}

    async def get(self, id: str, *, owner: Owner) -> Json:
        return self._record(await self._stored(id, self._kind(owner)))

    async def update(self, id: str, patch: Mapping[str, Any], *, owner: Owner) -> Json:
        cron = await self._stored(id, kind := self._kind(owner), to_change=True)
        spec = _patched(cron["metadata"][_KEY], patch)
        async with self._client(kind, spec, not cron["thread_id"]) as client:
            return self._record(await client.http.patch(f"/runs/crons/{cron['cron_id']}", json=_cron(spec)))

    async def delete(self, id: str, *, owner: Owner) -> None:
        cron = await self._stored(id, kind := self._kind(owner), to_change=True)
        async with self._client(kind) as client:
            await client.crons.delete(cron["cron_id"])

    def _kind(self, owner: Owner) -> str:
        kind, caller = owner.get("type") if isinstance(owner, Mapping) else None, self._caller
        if kind not in ("user", "agent"):
            raise ValueError('owner must be {"type": "user"} or {"type": "agent"}.')
        if kind == "user" and not (caller and caller.is_person):
            raise BenthicError('This run has no user. Add identity.py, or use {"type": "agent"}.')
        if kind == "user" and caller and owner.get("id", caller.actor) != caller.actor:
            raise BenthicError("A run reaches only its own caller's schedules.")
        return kind

    @asynccontextmanager
    async def _client(
        self, kind: str, spec: Json | None = None, new_thread: bool = True
    ) -> AsyncIterator[LangGraphClient]:
        """A cron runs as whoever last wrote it, so that caller carries where its answers go."""
        actor = self._caller and replace(self._caller if kind == "user" else SCHEDULER, channel=None)
        # An API caller can write their own crons' metadata, and so could name any target there.
        if actor and spec and spec.get("channel") and (kind == "agent" or actor.realm.startswith(CHANNEL)):
            event = {"type": "schedule", "new_thread": new_thread}
            facts = {"name": spec["channel"], "target": spec["target"], "event": event, "raw_event": None}
            actor = replace(actor, channel=facts)
        try:
            async with self._services.client(actor and replace(actor, source="schedule")) as client:
                yield client
        except NotFoundError as error:
            raise ScheduleNotFoundError(error.message) from None
        except APIStatusError as error:
            raise BenthicError(error.message) from error

    async def _stored(self, id: str, kind: str, *, to_change: bool = False) -> Json:
        try:
            path = f"/runs/crons/{UUID(str(id))}"
        except ValueError:
            raise ScheduleNotFoundError(f"There is no schedule {id!r}.") from None
        async with self._client(kind) as client:
            cron: Json = await client.http.get(path)
        if _owner_of(cron) != kind:
            raise ScheduleNotFoundError(f"The {kind} has no schedule {id!r}.")
        if to_change and _KEY not in cron["metadata"]:
            raise BenthicError("That schedule is declared in schedules/. Change its file.")
        return cron

    async def _all(self, client: LangGraphClient, kind: str) -> builtins.list[Json]:
        crons: Any = await client.crons.search(limit=_MOST_LISTED, sort_by="created_at", sort_order="asc")
        return [self._record(cron) for cron in crons if _owner_of(cron) == kind]

    async def _make_room(self, client: LangGraphClient, kind: str) -> None:
        made = [each for each in await self._all(client, kind) if each["managed_by"] == "runtime"]
        for each in made:
            if each["expired"] and datetime.fromisoformat(each["at"]) < datetime.now(UTC) - _EXPIRED_KEPT:
                await client.crons.delete(each["id"])
        name = "MDA_MAX_USER_SCHEDULES" if kind == "user" else "MDA_MAX_AGENT_SCHEDULES"
        if not (most := self._services.environment.variable(name) or str(MAX_SCHEDULES)).isdecimal():
            raise BenthicError(f"{name} must be a whole number.")
        if sum(not each["expired"] for each in made) >= int(most):
            raise BenthicError(f"The {kind} has {most} schedules, the limit. Delete one, or raise {name}.")

    def _record(self, cron: Json) -> Json:
        declared = {"cron": cron["schedule"], "input": cron["payload"].get("input")}
        spec, kind, thread = cron["metadata"].get(_KEY, declared), _owner_of(cron), cron["thread_id"]
        usual: Json = {"timezone": cron["timezone"] or "UTC", "channel": None, "target": None, "metadata": {}}
        owner = self._caller.actor if self._caller and kind == "user" else self._services.environment.repo
        return {
            **usual,
            **spec,
            "id": cron["cron_id"],
            "owner": {"type": kind, "id": owner},
            "managed_by": "runtime" if _KEY in cron["metadata"] else "deploy",
            "thread": {"mode": "persistent", "id": thread} if thread else {"mode": "ephemeral"},
            "new_thread": not thread,
            "paused": not cron["enabled"],
            "expired": "at" in spec and datetime.fromisoformat(spec["at"]) < datetime.now(UTC),
        }


def _owner_of(cron: Json) -> str | None:
    """None for a cron that was made through the API."""
    if isinstance(spec := cron["metadata"].get(_KEY), dict):
        return spec.get("owner")
    return "agent" if cron["metadata"].get("mda_managed") else None


def _patched(spec: Json, patch: Mapping[str, Any]) -> Json:
    if unknown := patch.keys() - set(_PATCHABLE):
        raise TypeError(f"A schedule has no field {min(unknown)!r}. It takes: {', '.join(_PATCHABLE)}.")
    given = {key: value for key, value in patch.items() if value is not None}
    spec = {key: value for key, value in spec.items() if _ALTERNATIVES.get(key) not in given} | given
    if ("cron" in spec) == ("at" in spec):
        raise ValueError("A schedule needs either cron or at, and not both.")
    checked = {key: spec.get(key) for key in ("timezone", "prompt", "input", "context")}
    define_schedule(cron=spec.get("cron", "* * * * *"), **checked)
    return spec | ({"at": _minute(given["at"], spec.get("timezone"))} if "at" in given else {})


def _minute(at: str | datetime, timezone: str | None) -> str:
    """The first whole minute, in UTC, that is not before `at`."""
    moment = at if isinstance(at, datetime) else datetime.fromisoformat(at)
    moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone or "UTC")).astimezone(UTC)
    if not timedelta() < moment - datetime.now(UTC) < _FURTHEST:
        raise ValueError(f"at must be in the future, and within {_FURTHEST.days} days.")
    soonest = datetime.now(UTC) + timedelta(seconds=2)  # or the tick could pass before the cron is stored
    moment = max(moment, soonest) + timedelta(minutes=1, microseconds=-1)
    return moment.replace(second=0, microsecond=0).isoformat()


def _cron(spec: Json) -> Json:
    timing = {"schedule": spec.get("cron"), "timezone": spec.get("timezone", "UTC"), "end_time": None}
    if "at" in spec:
        at = datetime.fromisoformat(spec["at"])
        end = (at + timedelta(days=1)).isoformat()
        timing = {
            "schedule": f"{at.minute} {at.hour} {at.day} {at.month} *",
            "timezone": "UTC",
            "end_time": end,
        }
    return timing | {
        "input": spec.get("input") or {"messages": [{"role": "user", "content": spec.get("prompt")}]},
        "context": spec.get("context", {}),
        "enabled": not spec.get("paused"),
        "metadata": {_KEY: spec},
    }
