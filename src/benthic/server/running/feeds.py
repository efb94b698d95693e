"""Carries a run's events to whoever follows it: from memory at once, and from the database later."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from benthic.server import metrics
from benthic.server.storage import events, patches
from benthic.server.storage.database import EVENTS, THREAD, Database, Replicas
from benthic.server.storage.events import Event
from benthic.server.storage.leases import LeaseLost, RunLease
from benthic.web.errors import Unavailable

SAVE_EVERY_SECONDS = 0.04
QUIET_SECONDS = 5.0
STALLED_SECONDS = 1.0
RECENT_BYTES = 8 * 2**20


class Watch:
    def __init__(self, feeds: "Feeds", result_of: str | None) -> None:
        self.result_of = result_of
        self.result: bytes | None = None  # of that run, if it succeeded on this replica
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


class _Recent:
    """The events that were last rebuilt from patches. Readers share them, and the next patch needs one."""

    def __init__(self) -> None:
        self._data: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._bytes = 0

    def get(self, run_id: str, sequence: int) -> bytes | None:
        return self._data.get((run_id, sequence))

    def keep(self, event: Event, data: bytes) -> bytes:
        key = event.run_id, event.sequence
        self._bytes += 0 if key in self._data else len(data)
        data = self._data.setdefault(key, data)
        while self._bytes > RECENT_BYTES and len(self._data) > 1:
            self._bytes -= len(self._data.popitem(last=False)[1])
        return data


class Feeds:
    """Followers pull at their own pace, so a slow one costs a page of memory and holds up no run."""

    def __init__(self, database: Database, replicas: Replicas) -> None:
        self.database = database
        self.replicas = replicas
        self.run_followers = 0
        self.closed = False
        self.writers: dict[str, Writer] = {}
        self._recent = _Recent()
        self._watches: dict[str, dict[Watch, bool]] = {}

    @contextmanager
    def watch(
        self,
        thread_id: str,
        *,
        every_event: bool = False,
        for_a_run: bool = False,
        result_of: str | None = None,
    ) -> Iterator[Watch]:
        watch = Watch(self, result_of)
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

    def hand_over(self, saved: Sequence[Event]) -> None:
        """Gives a run's result, once it is committed, to those who wait here. That spares them reading it."""
        for event in saved:
            if event.name == events.RESULT:
                for watch in self._watches.get(event.thread_id, ()):
                    if watch.result_of == event.run_id:
                        watch.result = event.data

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
            return await self._read_saved(thread_id, run_id, after)
        unsaved = writer.unsaved_after(after)
        if after >= writer.saved:
            return unsaved
        return await self._read_saved(thread_id, run_id, after) or unsaved

    async def _read_saved(self, thread_id: str, run_id: str | None, after: int) -> list[Event]:
        page = []
        for event in await self.database.run(events.after, thread_id, run_id, after):
            if not event.patch:
                page.append(event)
            elif data := await self._data_of(event):
                page.append(event._replace(data=data, patch=None))
            else:  # its run has just expired, or been deleted
                return await self._read_saved(thread_id, run_id, after)
        return page

    async def _data_of(self, event: Event) -> bytes | None:
        data = self._recent.get(event.run_id, event.sequence)
        if not data and (patch := event.patch):
            base = self._recent.get(event.run_id, patch.base) if patch.base else b""
            data = None if base is None else patches.apply(base, patch.data)
        data = data or await self.database.run(events.rebuild, event.thread_id, event.sequence)
        return data and self._recent.keep(event, data)

    async def pieces(self, event: Event) -> AsyncGenerator[bytes]:
        """A large event's data, a page at a time. It is let go of while the reader stalls, and read again."""
        size, held = len(event.data), [event.data]
        event = event._replace(data=b"", patch=None)
        for start in range(0, size, events.PAGE_BYTES):
            held = held or [await self._read_again(event)]
            letting_go = asyncio.get_running_loop().call_later(STALLED_SECONDS, held.clear)
            try:
                yield held[0][start : start + events.PAGE_BYTES]
            finally:
                letting_go.cancel()

    async def _read_again(self, event: Event) -> bytes:
        writer = self.writers.get(event.thread_id)
        if writer:
            for unsaved in writer.unsaved_after(event.sequence - 1):
                if unsaved.sequence == event.sequence:
                    return unsaved.data
        if data := await self._data_of(event):
            return data
        raise Unavailable("The event is no longer kept.")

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
        self._patcher = patches.Patcher[int]()
        self._saving: asyncio.Task[None] | None = None
        feeds.writers[lease.thread_id] = self

    def write(self, name: str, data: bytes) -> None:
        self._unsaved.append(self.stamp(name, data))
        self._saving = self._saving or asyncio.create_task(self._save_soon())
        self._feeds.wake(self._thread_id, only_an_event=True)

    def stamp(self, name: str, data: bytes) -> Event:
        self.sequence += 1
        patch = self._patcher.patch("values" if name == events.RESULT else name, self.sequence, data)
        return Event(self._thread_id, self.sequence, self.run_id, name, data, patch)

    def unsaved_after(self, sequence: int) -> list[Event]:
        skipped = max(0, sequence + 1 - self._unsaved[0].sequence) if self._unsaved else 0
        later = list(islice(self._unsaved, skipped, skipped + events.PAGE))
        return later[: events.page_length(len(event.data) for event in later)]

    async def _save_soon(self) -> None:
        try:
            while self._unsaved:
                await asyncio.sleep(SAVE_EVERY_SECONDS)
                await self._save()
                self._feeds.replicas.tell(EVENTS + self._thread_id)
        except (LeaseLost, Unavailable):
            pass  # the attempt meets the same when it next saves
        finally:
            self._saving = None

    async def _save(self) -> None:
        batch = list(self._unsaved)
        await self._feeds.database.run(events.append, self._lease, batch)
        for _ in batch:
            self.saved = self._unsaved.popleft().sequence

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
