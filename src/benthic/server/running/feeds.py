"""Carries a run's events to whoever follows it: from memory at once, and from the database later."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from benthic.server import metrics
from benthic.server.storage import events
from benthic.server.storage.database import EVENTS, THREAD, Database, Replicas
from benthic.server.storage.events import Event
from benthic.server.storage.leases import LeaseLost, RunLease
from benthic.web.errors import Unavailable

SAVE_EVERY_SECONDS = 0.04
QUIET_SECONDS = 5.0


class Watch:
    def __init__(self, feeds: "Feeds") -> None:
        self._feeds = feeds
        self.stirred = asyncio.Event()

    async def changed(self) -> bool:
        """Waits for news of the thread since the last call. False after a quiet spell."""
        if self._feeds.closed:
            raise Unavailable("The server is stopping.")
        with suppress(TimeoutError):
            async with asyncio.timeout(QUIET_SECONDS):
                await self.stirred.wait()
        stirred = self.stirred.is_set()
        self.stirred.clear()
        return stirred


class Feeds:
    """Followers pull at their own pace, so a slow one costs no memory and holds up no run."""

    def __init__(self, database: Database, replicas: Replicas) -> None:
        self.database = database
        self.replicas = replicas
        self.run_followers = 0
        self.closed = False
        self.writers: dict[str, Writer] = {}
        self._watches: dict[str, dict[Watch, bool]] = {}

    @contextmanager
    def watch(self, thread_id: str, *, every_event: bool = False, for_a_run: bool = False) -> Iterator[Watch]:
        watch = Watch(self)
        self.run_followers += for_a_run
        metrics.FOLLOWERS.inc()
        self._watches.setdefault(thread_id, {})[watch] = every_event
        try:
            yield watch
        finally:
            self.run_followers -= for_a_run
            metrics.FOLLOWERS.dec()
            del self._watches[thread_id][watch]
            if not self._watches[thread_id]:
                del self._watches[thread_id]

    def notify(self, thread_id: str) -> None:
        """Wakes the thread's followers on every replica."""
        self.wake(thread_id)
        self.replicas.tell(THREAD + thread_id)

    def wake_all(self) -> None:
        for thread_id in self._watches:
            self.wake(thread_id)

    def wake(self, thread_id: str, *, only_an_event: bool = False) -> None:
        for watch, every_event in self._watches.get(thread_id, {}).items():
            if every_event or not only_an_event:
                watch.stirred.set()

    def is_writing(self, thread_id: str, run_id: str) -> bool:
        return thread_id in self.writers and self.writers[thread_id].run_id == run_id

    async def read(self, thread_id: str, run_id: str | None, after: int) -> list[Event]:
        """The next events of a run, or with no `run_id` of all of the thread's runs."""
        writer = self.writers.get(thread_id)
        if not writer or run_id not in (None, writer.run_id):
            return await self.database.run(events.after, thread_id, run_id, after)
        unsaved = writer.unsaved_after(after)
        if after >= writer.saved:
            return unsaved
        return await self.database.run(events.after, thread_id, run_id, after) or unsaved

    async def latest(self, thread_id: str) -> int:
        if writer := self.writers.get(thread_id):
            return writer.sequence
        return await self.database.run(events.last_sequence, thread_id)

    def close(self) -> None:
        self.closed = True
        self.wake_all()


class Writer:
    """One attempt's events. They are saved in batches, as a commit for each token would cost too much."""

    def __init__(self, feeds: Feeds, lease: RunLease, last_sequence: int) -> None:
        self._feeds = feeds
        self._lease = lease
        self._thread_id = lease.thread_id
        self.run_id = lease.run_id
        self.saved = last_sequence
        # Starting from the clock, no number comes again that a client saw and a crash kept from being saved.
        self.sequence = max(last_sequence, time.time_ns() // 1000)
        self._unsaved: deque[Event] = deque()
        self._saving: asyncio.Task[None] | None = None
        feeds.writers[lease.thread_id] = self

    def write(self, name: str, data: bytes) -> None:
        self._unsaved.append(self.stamp(name, data))
        self._saving = self._saving or asyncio.create_task(self._save_soon())
        self._feeds.wake(self._thread_id, only_an_event=True)

    def stamp(self, name: str, data: bytes) -> Event:
        self.sequence += 1
        return Event(self._thread_id, self.sequence, self.run_id, name, data)

    def unsaved_after(self, sequence: int) -> list[Event]:
        skipped = max(0, sequence + 1 - self._unsaved[0].sequence) if self._unsaved else 0
        return list(islice(self._unsaved, skipped, None))

    async def _save_soon(self) -> None:
        try:
            while self._unsaved:
                await asyncio.sleep(SAVE_EVERY_SECONDS)
                batch = list(self._unsaved)
                await self._feeds.database.run(events.append, self._lease, batch)
                for _ in batch:
                    self.saved = self._unsaved.popleft().sequence
                self._feeds.replicas.tell(EVENTS + self._thread_id)
        except (LeaseLost, Unavailable):
            pass  # the attempt meets the same when it next saves
        finally:
            self._saving = None

    def rest(self) -> list[Event]:
        """What is still to be saved, for the transaction that ends the attempt."""
        if self._saving:
            self._saving.cancel()
        return list(self._unsaved)

    def close(self) -> None:
        self.rest()
        if self._feeds.writers.get(self._thread_id) is self:
            del self._feeds.writers[self._thread_id]
        self._feeds.notify(self._thread_id)
