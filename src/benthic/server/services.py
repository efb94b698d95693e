"""The parts of a running server, and their start, upkeep and stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from benthic.base.errors import BenthicError
from benthic.server import metrics
from benthic.server.application import Application
from benthic.server.bodies import CancelMany
from benthic.server.graphs import Graphs
from benthic.server.records.recorder import Records
from benthic.server.records.settings import RecordSettings
from benthic.server.running.admission import Admission
from benthic.server.running.engine import Engine, detached
from benthic.server.running.feeds import Feeds
from benthic.server.running.quotas import Quotas
from benthic.server.running.runner import Runner, take_over, until
from benthic.server.running.schedules import Scheduler
from benthic.server.storage import assistants, charges, crons, events, pruning, runs, threads
from benthic.server.storage.database import ANYTHING, CANCELS, EVENTS, QUEUE, Backend
from benthic.server.storage.filters import EVERYTHING, Scope
from benthic.server.storage.saver import Saver
from benthic.server.webhooks import Webhooks
from benthic.web.errors import Conflict, Invalid, NotFound
from benthic.web.logs import log

WATCH_EVERY_SECONDS = 1
WEBHOOKS_EVERY_SECONDS = 0.5
SWEEP_EVERY_SECONDS = 10
SWEEP_BATCH = 100


class ServerServices:
    def __init__(
        self,
        application: Application,
        backend: Backend,
        private_hosts: Sequence[str],
        recording: RecordSettings,
    ) -> None:
        self.application = application
        self.database, self.store, self.replicas = backend.database, backend.store, backend.replicas
        saver = Saver(self.database)
        if application.serde:
            saver.serde = JsonPlusSerializer(**application.serde)
        self.graphs = Graphs(application.graphs, saver, self.store)
        self.webhooks = Webhooks(self.database, application, private_hosts)
        self.feeds = Feeds(self.database, self.replicas)
        self.quotas = Quotas(self.database, application.limits)
        self.admission = Admission(self.database, self.graphs, application.thread_ttl, self.quotas)
        self.records = Records(self.database, recording)
        self.runner = Runner(self.database, self.replicas, self.graphs, self.feeds, self.records, self.quotas)
        self._schedules = Scheduler(self.database, self.admission, self.runner, application.auth)
        self._engine = Engine(
            backend.engine_config, self.replicas.me, self.runner.execute, self._schedules.tick
        )
        self._expire_items = backend.expire_items
        self._tasks: list[asyncio.Task[None]] = []

    async def prepare(self) -> None:
        """Get ready to answer requests. Nothing runs yet."""
        descriptions = {name: source.description for name, source in self.application.graphs.items()}
        self.graphs.former_names = await self.database.run(assistants.ensure_defaults, descriptions)
        for cron in self.application.crons:
            try:
                if cron.webhook:
                    self.webhooks.check(cron.webhook)
            except Invalid as problem:
                raise BenthicError(f"crons.json, '{cron.name}': {problem}") from problem
        self._declared = await self._schedules.check(self.application.crons)
        self._tasks.append(detached(self.replicas.listen(self._hear)))

    async def activate(self) -> None:
        """Makes the app's crons the declared ones, and begins to take runs."""
        await self.database.run(crons.declare, self._declared)
        self.runner.reinstate()
        if not self._engine.launched:
            self._launch()
        await self.reschedule()
        log("active", replica=self.replicas.me)

    def _launch(self) -> None:
        self._engine.launch()
        self.records.prices()
        self._tasks += [
            detached(self.runner.dispatch(self._engine)),
            detached(_repeat("takeover", self._watch_replicas, WATCH_EVERY_SECONDS)),
            detached(_repeat("webhooks", self.webhooks.hand_over, WEBHOOKS_EVERY_SECONDS)),
            detached(_repeat("sweep", self._sweep, SWEEP_EVERY_SECONDS)),
        ]

    async def stop(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        log("draining", grace=grace)
        await self.runner.drain(grace)
        liveness = await self.replicas.liveness()
        if liveness and len(liveness.alive) > 1:  # the runs that our clients follow go on there
            await until(lambda: not self.feeds.run_followers, deadline - time.monotonic())
        self.feeds.close()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def close_engine(self) -> None:
        self._engine.close()

    def _hear(self, notification: str) -> None:
        if notification in (QUEUE, CANCELS, ANYTHING):
            self.runner.look(for_cancels=notification != QUEUE)
        else:
            self.feeds.wake(notification[1:], only_an_event=notification[0] == EVENTS)
        if notification == ANYTHING:
            self.feeds.wake_all()

    async def reschedule(self, cron_id: str | None = None) -> None:
        await self._engine.schedule(lambda: self.database.run(crons.active, cron_id), cron_id)

    async def delete_thread(self, scope: Scope, thread_id: str) -> None:
        """Stops its runs first, so that nothing writes to it afterwards."""
        with self.feeds.watch(thread_id) as watch:
            await self.database.run(threads.hide, scope, thread_id)
            await self.runner.cancel(
                EVERYTHING, CancelMany(thread_id=thread_id, status="all"), "thread_deleted"
            )
            while await self.database.run(threads.is_in_use, thread_id):
                await watch.changed()
        await self._erase([thread_id])

    async def _erase(self, thread_ids: Sequence[str]) -> None:
        await self.database.run(threads.delete, thread_ids)
        for thread_id in thread_ids:
            self.feeds.notify(thread_id)

    async def _watch_replicas(self) -> None:
        if await take_over(self.database, self.replicas, self._engine):
            self.runner.wake()
        metrics.WAITING.set(await self.database.run(runs.waiting))

    async def _sweep(self) -> None:
        """In small batches, between which requests are served."""
        await self.webhooks.hand_over()  # before their runs go with an expired thread
        for thread_id in await self.database.run(pruning.expired):
            with suppress(Conflict, NotFound):
                await self.database.run(pruning.prune_expired, thread_id)
            await asyncio.sleep(0)
        while expired := await self.database.run(threads.hide_expired, SWEEP_BATCH):
            await self._erase(expired)
            await asyncio.sleep(0)
        while await self.database.run(events.drop_expired, SWEEP_BATCH):
            await asyncio.sleep(0)
        while await self.records.forget_old(SWEEP_BATCH):
            await asyncio.sleep(0)
        while await self._engine.forget_finished(SWEEP_BATCH) == SWEEP_BATCH:
            pass
        await self.database.run(crons.forget_old_ticks)
        await self.database.run(charges.forget_expired)
        await asyncio.to_thread(self._expire_items)
        await self.reschedule()


async def _repeat(name: str, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except Exception as error:  # noqa: BLE001 - the next round tries again
            log(f"{name} failed", level=logging.WARNING, error=error)
        await asyncio.sleep(seconds)
