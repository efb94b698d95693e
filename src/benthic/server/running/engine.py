"""DBOS, behind the few calls that the server needs. It re-enters runs after a crash and times crons."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import sqlalchemy as sa
from dbos import DBOS, SetWorkflowID
from dbos import error as dbos_errors

from benthic.base.errors import BenthicError
from benthic.db.queries import Row

T = TypeVar("T")
Claim = tuple[str, int]  # a run's id, and the times that it has left the queue

# A workflow resumes only under the version that began it. Ours record no steps, and so never change.
WORKFLOWS_VERSION = "1"
# A replica that was frozen asks how its workflows ended.
_KEPT = timedelta(minutes=5)
_OVER = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that inherits nothing: no workflow of ours, and no config of a graph that called the API."""
    return asyncio.create_task(work, context=contextvars.Context())


class Engine:
    """DBOS is a singleton, so a process has one."""

    def __init__(
        self,
        storage: Row,
        replica: str,
        execute: Callable[[str, int], Awaitable[None]],
        tick: Callable[[str, datetime], Coroutine[Any, Any, None]],
    ) -> None:
        self._config: Any = storage | {
            "name": "benthic",
            "application_version": WORKFLOWS_VERSION,
            "executor_id": replica,
            "scheduler_polling_interval_sec": 1.0,
            "log_level": "WARNING",
        }
        self.launched = False

        # With no step: checkpoints hold a run's progress, and we stop a graph ourselves. A step's two
        # further transactions would take a fifth of a short run's time.
        @DBOS.workflow(name="run")
        async def run_workflow(run_id: str, claim: int, *others: Claim) -> None:
            await asyncio.gather(*(execute(*each) for each in [(run_id, claim), *others]))

        @DBOS.workflow(name="tick")
        async def tick_workflow(moment: datetime, cron_id: Any) -> None:
            await detached(tick(cron_id, moment))

        self._run_workflow = run_workflow
        self._tick_workflow = tick_workflow
        self._scheduling = asyncio.Lock()

    def launch(self) -> None:
        """Call it on the event loop, where recovered workflows then run."""
        DBOS(config=self._config)
        try:
            DBOS.launch()
        except sa.exc.DBAPIError as error:
            raise BenthicError(f"Can't set up DBOS's tables: {str(error.orig).splitlines()[0]}") from error
        self.launched = True

    async def submit(self, claims: Sequence[Claim]) -> None:
        """Starts at once, with no DBOS queue: the claims on their threads have put the runs in order already.

        Runs that were claimed together share a workflow, whose records cost as much as a short run.
        """
        (run_id, claim), *others = claims
        with SetWorkflowID(f"{run_id}-{claim}"):
            await DBOS.start_workflow_async(self._run_workflow, run_id, claim, *others)

    async def recover(self, replica: str) -> set[Claim]:
        """Has the live replicas re-enter a dead one's workflows, and returns the claims in them."""
        ids = [handle.workflow_id for handle in await DBOS.recover_workflows_async([replica])]
        recovered: set[Claim] = set()
        if ids:
            for workflow in await DBOS.list_workflows_async(workflow_ids=ids, name="run"):
                if workflow.input:
                    run_id, claim, *others = workflow.input["args"]
                    recovered |= {(run_id, claim), *map(tuple, others)}
        return recovered

    async def schedule(self, read_crons: Callable[[], Awaitable[Sequence[Row]]], only: str | None) -> None:
        """Makes the schedules exactly these crons', or does so for the one with the id `only`."""
        if not self.launched:
            return  # an active replica's sweep does it
        async with self._scheduling:
            # Listed first: a schedule that another replica has just made then has its cron in `wanted`.
            schedules = await DBOS.list_schedules_async(schedule_name_prefix=only)
            wanted = {cron["cron_id"]: (cron["schedule"], cron["timezone"]) for cron in await read_crons()}
            for known in schedules:
                name = known["schedule_name"]
                if wanted.get(name) == (known["schedule"], known["cron_timezone"]):
                    del wanted[name]
                else:
                    await DBOS.delete_schedule_async(name)
            for name, (schedule, timezone) in wanted.items():
                with suppress(dbos_errors.DBOSException):  # another replica was first
                    await DBOS.create_schedule_async(
                        schedule_name=name,
                        workflow_fn=self._tick_workflow,
                        schedule=schedule,
                        cron_timezone=timezone,
                        context=name,
                    )

    async def forget_finished(self, most: int) -> int:
        before = (datetime.now(UTC) - _KEPT).isoformat()
        over = await DBOS.list_workflows_async(
            status=_OVER, end_time=before, limit=most, load_input=False, load_output=False
        )
        await DBOS.delete_workflows_async([workflow.workflow_id for workflow in over])
        return len(over)

    def close(self) -> None:
        DBOS.destroy()
