"""Hands queued runs to the engine, stops them when asked, and takes over those of dead replicas."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from benthic.db.queries import Row, now
from benthic.server import limits, metrics
from benthic.server.bodies import CancelMany
from benthic.server.graphs import Graphs
from benthic.server.records.recorder import Records
from benthic.server.running.attempt import Attempt
from benthic.server.running.budget import Budget
from benthic.server.running.engine import Claim, Engine
from benthic.server.running.feeds import Feeds
from benthic.server.running.quotas import Quotas, refusing
from benthic.server.storage import claims, runs, threads
from benthic.server.storage.database import CANCELS, QUEUE, Database, Replicas
from benthic.server.storage.filters import Scope
from benthic.server.storage.leases import LeaseLost
from benthic.web.logs import log

RETRY_SECONDS = 2.0
REVIEW_SECONDS = 1.0
PARKING_SECONDS = 3.0
# A busy replica lets runs gather for this long, since those that are claimed together start more cheaply.
GATHERING_SECONDS = 0.01
BUSY_RUNS = 4


class Runner:
    def __init__(
        self,
        database: Database,
        replicas: Replicas,
        graphs: Graphs,
        feeds: Feeds,
        records: Records,
        quotas: Quotas,
    ) -> None:
        self._database = database
        self._replicas = replicas
        self._graphs = graphs
        self._feeds = feeds
        self._records = records
        self._quotas = quotas
        self._starting: set[tuple[str, int]] = set()  # claims on their way through the engine
        self._executing: Counter[tuple[str, int]] = Counter()
        self._attempts: set[Attempt] = set()
        self._stirred = asyncio.Event()
        self._review_at = 0.0
        self._retired = False
        self._dispatching = False
        metrics.RUNNING.set_function(lambda: len(self._attempts))

    @property
    def _room(self) -> int:
        if self._retired or not self._dispatching:
            return 0
        return max(0, limits.RUNNING_RUNS - len(self._starting) - len(self._executing))

    def wake(self) -> None:
        """Something that this replica did may have made a run ready."""
        self.look()
        if not self._room:
            self._replicas.tell(QUEUE)

    def look(self, *, for_cancels: bool = False) -> None:
        self._stirred.set()
        if for_cancels:
            self._review_at = 0.0

    async def submit(self, batch: Sequence[runs.NewRun]) -> None:
        with refusing():
            self.enforce(await self._database.run(runs.accept, batch))

    async def cancel(self, scope: Scope, body: CancelMany, reason: str) -> list[Row]:
        cancelled = await self._database.run(runs.cancel_matching, scope, body, reason)
        self.enforce(cancelled)
        return cancelled

    def enforce(self, cancelled: Sequence[Row]) -> None:
        """Acts on a change to the queue that has been committed."""
        actions = {run["run_id"]: run["cancel_action"] for run in cancelled}
        if actions:
            for attempt in self._attempts:
                if action := actions.pop(attempt.lease.run_id, None):
                    attempt.stop(action)
        for run in cancelled:
            self._feeds.notify(run["thread_id"])
        if actions:
            self._replicas.tell(CANCELS)
            self.look(for_cancels=True)
        self.wake()

    async def dispatch(self, engine: Engine) -> None:
        self._dispatching = True
        while True:
            self._stirred.clear()
            try:
                if time.monotonic() >= self._review_at:
                    await self._review()
                delay = await self._start_ready(engine)
            except Exception as error:  # noqa: BLE001 - a full disk, say, must not stop the queue for good
                log("queue failed", level=logging.ERROR, error=error)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._stirred.wait()
            if len(self._executing) >= BUSY_RUNS:
                await asyncio.sleep(GATHERING_SECONDS)

    async def _start_ready(self, engine: Engine) -> float:
        """Returns how long to rest, if nothing happens."""
        if not self._room:
            return REVIEW_SECONDS
        ready, due = await self._database.run(claims.claim, self._replicas.me, self._room)
        if ready:
            await self._hand_over(engine, [(run["run_id"], run["claims"]) for run in ready])
        return min(REVIEW_SECONDS, (due - now()).total_seconds()) if due else REVIEW_SECONDS

    async def _hand_over(self, engine: Engine, claimed: Sequence[Claim]) -> None:
        self._starting.update(claimed)
        try:
            await engine.submit(claimed)
        except Exception:
            self._starting.difference_update(claimed)  # the next review puts them back
            raise

    async def _review(self) -> None:
        """Brings what this replica is doing in line with what the database says that it has."""
        self._review_at = time.monotonic() + REVIEW_SECONDS
        attempts, starting = list(self._attempts), set(self._starting)
        owned = {run["run_id"]: run for run in await self._database.run(claims.owned, self._replicas.me)}
        for attempt in attempts:
            run = owned.get(attempt.lease.run_id)
            if not run or run["attempt"] != attempt.lease.attempt:
                attempt.stop("park")  # its lease is gone, so it only stops
            elif run["cancel_action"]:
                attempt.stop(run["cancel_action"])
        held = {(run["run_id"], run["claims"]) for run in owned.values()}
        self._starting -= starting - held
        # Claims whose reply was lost with a connection, or that the engine refused.
        for run_id, claim in held - self._starting - self._executing.keys():
            await self._database.run(claims.requeue, run_id, claim, self._replicas.me)

    async def execute(self, run_id: str, claim: int) -> None:
        """A run's workflow. If the database fails under it, it goes again as it would after a crash."""
        self._starting.discard((run_id, claim))
        self._executing[run_id, claim] += 1
        try:
            while True:
                try:
                    return await self._attempt(run_id, claim)
                except LeaseLost:
                    log("run taken over", level=logging.WARNING, run_id=run_id)
                    return None
                except Exception as error:  # noqa: BLE001 - giving up would leave the thread busy for ever
                    log("run not saved", level=logging.ERROR, error=error, run_id=run_id)
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._executing -= Counter([(run_id, claim)])
            self.wake()

    async def _attempt(self, run_id: str, claim: int) -> None:
        await asyncio.shield(self._records.prices())
        if self._retired:
            await self._database.run(claims.requeue, run_id, claim, self._replicas.me)
        elif entered := await self._database.run(claims.enter, run_id, claim, self._replicas.me):
            budget = Budget.of(self._quotas, entered[0])
            attempt = Attempt(*entered, self._database, self._graphs, self._feeds, self._records, budget)
            self._attempts.add(attempt)
            try:
                await attempt.execute()
            finally:
                self._attempts.remove(attempt)

    def retire(self) -> None:
        """Starts nothing more. What is running goes on."""
        self._retired = True
        self.wake()

    def reinstate(self) -> None:
        self._retired = False
        self.look()

    async def drain(self, grace: float) -> None:
        """Lets runs finish for `grace` seconds, and parks the rest for another replica or the next start."""
        self.retire()
        await until(self._is_idle, grace)
        for attempt in self._attempts:
            attempt.stop("park")
        await until(self._is_idle, PARKING_SECONDS)

    def _is_idle(self) -> bool:
        return not self._starting and not self._executing


async def until(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


async def take_over(database: Database, replicas: Replicas, engine: Engine) -> bool:
    """Whether anything was freed. Any number of replicas may do this at once."""
    # Read before the liveness, or a replica that joined in between would seem to be missing.
    owners = await database.run(claims.owners)
    if not (liveness := await replicas.liveness()):
        return False
    metrics.REPLICAS.set(len(liveness.alive))
    dead = liveness.dead | (owners - liveness.alive)
    for replica in dead:
        # From this commit on it can save nothing, should it only have been frozen.
        orphans = await database.run(claims.disown, replica)
        await database.run(threads.release_all, replica)
        recovered = await engine.recover(replica)
        for run in orphans:
            if (run["run_id"], run["claims"]) not in recovered:  # it died before telling DBOS
                await database.run(claims.requeue, run["run_id"], run["claims"], None)
        await replicas.forget(replica)
        if orphans:
            metrics.TAKEN_OVER.inc(len(orphans))
            log("replica lost", level=logging.WARNING, replica=replica, runs=len(orphans))
    return bool(await database.run(claims.requeue_unwanted) or dead)
