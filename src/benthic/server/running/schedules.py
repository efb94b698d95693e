"""Crons at work: those that the app declares, and what happens at a tick."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from langgraph_sdk import Auth

from benthic.base.errors import BenthicError
from benthic.db.queries import Row
from benthic.server import access, metrics
from benthic.server.access import CallerAccess
from benthic.server.bodies import CronCreate, DeclaredCron, RunCreate, RunSettings
from benthic.server.running.admission import Admission
from benthic.server.running.quotas import refusing
from benthic.server.running.runner import Runner
from benthic.server.storage import crons
from benthic.server.storage.database import Database
from benthic.web.errors import HttpError, OverLimit, Unavailable
from benthic.web.logs import log

TIMING = {"schedule", "timezone", "end_time", "enabled", "on_run_completed"}
PAYLOAD = set(RunSettings.model_fields) - {"metadata"}


def cron_columns(cron_id: str, assistant_id: str, thread_id: str | None, body: CronCreate) -> Row:
    payload = body.model_dump(include=PAYLOAD, exclude_unset=True) | {"assistant_id": assistant_id}
    ids = {"cron_id": cron_id, "assistant_id": assistant_id, "thread_id": thread_id}
    return body.model_dump(include=TIMING) | ids | {"payload": payload, "metadata": dict(body.metadata)}


def run_request(cron: Row) -> RunCreate:
    own = {
        "assistant_id": cron["assistant_id"],
        "metadata": cron["metadata"],
        "on_completion": cron["on_run_completed"],
        "if_not_exists": "create" if cron["declared"] else "reject",
    }
    return RunCreate.model_validate(cron["payload"] | own)


class Scheduler:
    def __init__(self, database: Database, admission: Admission, runner: Runner, auth: Auth | None) -> None:
        self._database = database
        self._admission = admission
        self._runner = runner
        self._auth = auth

    async def check(self, declared: Sequence[DeclaredCron]) -> list[Row]:
        """The rows for the app's crons.json."""
        wanted: dict[str, Row] = {}
        for cron in declared:
            if cron.name in wanted:
                raise BenthicError(f"crons.json has two crons named '{cron.name}'. Rename one.")
            try:
                assistant = await self._admission.assistant(CallerAccess(None, None), cron.assistant_id)
            except HttpError as problem:
                raise BenthicError(f"crons.json, '{cron.name}': {problem}") from problem
            cron_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"benthic:cron:{cron.name}"))
            columns = cron_columns(cron_id, assistant["assistant_id"], cron.thread_id, cron)
            wanted[cron.name] = columns | {"declared": True, "caller": cron.user}
        return list(wanted.values())

    async def tick(self, cron_id: str, moment: datetime) -> None:
        while True:
            try:
                return await self._fire(cron_id, moment)
            except Unavailable:
                await asyncio.sleep(1)
            except OverLimit:  # which is logged already, and not at each tick
                return metrics.TICKS.labels("skipped").inc()
            except HttpError as problem:
                metrics.TICKS.labels("skipped").inc()
                return log("cron skipped", level=logging.WARNING, cron_id=cron_id, reason=str(problem))

    async def _fire(self, cron_id: str, moment: datetime) -> None:
        """The creator is authorized anew at each tick, as for any run of theirs."""
        cron = await self._database.run(crons.advance, cron_id)
        if not cron["enabled"] or (cron["end_time"] and moment > cron["end_time"]):
            return
        caller = CallerAccess(None if cron["declared"] else self._auth, access.restored(cron["caller"]))
        run = await self._admission.admit(
            caller, cron["thread_id"], run_request(cron), cron_id, is_declared=cron["declared"]
        )
        run.columns["metadata"] |= {"cron_id": cron_id, "cron_tick": moment.astimezone(UTC).isoformat()}
        with refusing():
            cancelled = await self._database.run(crons.fire, cron_id, moment, run)
        if cancelled is not None:
            metrics.TICKS.labels("fired").inc()
            self._runner.enforce(cancelled)
