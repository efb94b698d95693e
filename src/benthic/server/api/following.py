"""Follows a thread's stored events for a subscriber of the thread protocol, and numbers what it sends."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import suppress

from benthic.db.queries import Row
from benthic.server import bodies
from benthic.server.api.routing import ApiCall
from benthic.server.protocol import ProtocolEvent, Translation
from benthic.server.services import ServerServices
from benthic.server.storage import events, runs, threads
from benthic.server.storage.filters import Scope
from benthic.server.storage.tables import UNFINISHED
from benthic.web.errors import NotFound
from benthic.web.routing import Json, encode

# A stored event's notices are numbered within this many slots. Any further ones share the last.
_SLOTS = 32
# Python's client drops what it has not yet read of its main stream once a second stream tells of a question.
_QUESTION_LAG_SECONDS = 0.1


def _origin(thread: Row) -> int:
    """Events are numbered by the clock. Counted from here, their slots fit JavaScript's integers."""
    return int(thread["created_at"].timestamp() - 60) * 10**6


def _seq(thread: Row, sequence: int, slot: int) -> int:
    return max(0, (sequence - _origin(thread)) * _SLOTS + min(slot, _SLOTS - 1))


def open_questions(thread: Row) -> Json:
    return {asked["id"]: asked["value"] for task in thread["interrupts"].values() for asked in task}


async def latest_seq(services: ServerServices, thread: Row) -> int:
    return _seq(thread, await services.feeds.latest(thread["thread_id"]), _SLOTS)


def _is_wanted(notice: ProtocolEvent, wish: bodies.Subscription) -> bool:
    if notice.channel not in wish.channels and notice.method not in wish.channels:
        return False
    return not wish.namespaces or any(_is_under(notice.namespace, top, wish.depth) for top in wish.namespaces)


def _is_under(namespace: Sequence[str], prefix: Sequence[str], depth: int | None) -> bool:
    """Whether it is at most `depth` levels below the prefix, whose parts may leave out a task's id."""
    levels = len(namespace) - len(prefix)
    if levels < 0 or (depth is not None and levels > depth):
        return False
    return all(part in (own, own.partition(":")[0]) for part, own in zip(prefix, namespace, strict=False))


class Follower:
    """Reads a thread's stored events as the protocol's: those of its current or last run, and all later."""

    def __init__(self, services: ServerServices, scope: Scope, thread: Row) -> None:
        self._feeds, self._database = services.feeds, services.database
        self._scope = scope
        self._thread, self._thread_id = thread, thread["thread_id"]
        self._after = 0
        self._translation: Translation | None = None
        self._ended: str | None = None  # the last run whose end was told

    @classmethod
    async def of(cls, call: ApiCall, thread_id: str) -> "Follower":
        scope = await call.authorize("threads", "read", thread_id=thread_id)
        return cls(call.services, scope, await call.database.run(threads.head, scope, thread_id))

    async def messages(
        self, since: int | None, wishes: Callable[[], Iterable[bodies.Subscription]]
    ) -> AsyncGenerator[list[tuple[str, int, bytes]]]:
        """Batches of method, seq and JSON. An empty one marks a quiet spell."""
        with self._feeds.watch(self._thread_id, every_event=True) as watch:
            await self._rewind(since)
            # It ends when the thread is deleted, or passes out of the caller's scope.
            while (thread := await self._find()) and not thread["hidden"]:
                self._thread, before, batch = thread, self._after, []
                async for run, slot, notice in self._read():
                    seq = _seq(self._thread, self._after, slot)
                    if seq <= (since or -1) or not any(_is_wanted(notice, wish) for wish in wishes()):
                        continue
                    batch.append((notice.method, seq, _encoded(notice, run, seq, slot)))
                is_second = all(set(wish.channels) <= {"lifecycle", "input"} for wish in wishes())
                if is_second and any(method == "input.requested" for method, _, _ in batch):
                    await asyncio.sleep(_QUESTION_LAG_SECONDS)
                if batch or (self._after == before and not await watch.changed()):
                    yield batch

    async def _find(self) -> Row | None:
        return await self._database.run(threads.find, self._scope, self._thread_id)

    async def _runs(self, status: bodies.RunStatus | None = None) -> list[Row]:
        page = bodies.RunList(limit=1, status=status)
        return await self._database.run(runs.of_thread, self._scope, self._thread_id, page)

    async def _rewind(self, since: int | None) -> None:
        """Goes to the start of a run, since a notice depends on the events before it."""
        self._after = latest = await self._feeds.latest(self._thread_id)
        if since:
            position = min(latest, since // _SLOTS + _origin(self._thread))
            run_ids = [e.run_id for e in await self._feeds.read(self._thread_id, None, position - 1)]
        else:
            run_ids = [run["run_id"] for run in await self._runs("running") or await self._runs()]
        if run_ids and (first := await self._feeds.read(self._thread_id, run_ids[0], 0)):
            self._after = first[0].sequence - 1

    async def _read(self) -> AsyncGenerator[tuple[Row, int, ProtocolEvent]]:
        """The next notices, each with its run and its slot in the event that `_after` numbers."""
        batch = await self._feeds.read(self._thread_id, None, self._after)
        for event in batch:
            if self._translation and self._translation.run["run_id"] != event.run_id:
                for item in self._abandon(self._translation):
                    yield item
            self._after = event.sequence
            if not (translation := self._translation or await self._begin(event.run_id)):
                continue
            if event.name == events.DONE:
                progress = await self._database.run(runs.progress, event.run_id)
                notices = translation.end(was_stopped=not progress or progress["status"] == "interrupted")
                self._translation, self._ended = None, event.run_id
            else:
                notices = translation.of(event.name, event.data)
            for slot, notice in enumerate(notices):
                yield translation.run, slot, notice
        if not batch and (translation := await self._cut_off()):
            for item in self._abandon(translation):
                yield item

    async def _begin(self, run_id: str) -> Translation | None:
        with suppress(NotFound):  # rolled back
            run = await self._database.run(runs.get, self._scope, self._thread_id, run_id)
            self._translation = Translation(run)
        return self._translation

    async def _cut_off(self) -> Translation | None:
        """A run that is over with no event to say so.

        It was rolled back, or cancelled before it began, or its question has outlived its events.
        """
        if self._translation:
            run_id = self._translation.run["run_id"]
            if self._feeds.is_writing(self._thread_id, run_id):
                return None
            progress = await self._database.run(runs.progress, run_id)
            return None if progress else self._translation
        questions = open_questions(self._thread)
        run = next(iter(await self._runs()), None)
        if run and run["run_id"] != self._ended and (run["status"] == "interrupted" or questions):
            progress = await self._database.run(runs.progress, run["run_id"])
            if progress and progress["status"] not in UNFINISHED and not progress["events_expire_at"]:
                return Translation(run, questions)
        return None

    def _abandon(self, translation: Translation) -> list[tuple[Row, int, ProtocolEvent]]:
        self._translation, self._ended = None, translation.run["run_id"]
        self._after = max(self._after, _origin(self._thread))
        notices = enumerate(translation.end(was_stopped=True), _SLOTS)
        return [(translation.run, slot, notice) for slot, notice in notices]


def _encoded(notice: ProtocolEvent, run: Row, seq: int, slot: int) -> bytes:
    moment = time.time() if run["status"] in UNFINISHED else run["updated_at"].timestamp()
    # JavaScript's client learns an event's run from an id of this form.
    head = {"type": "event", "event_id": f"synth:{run['run_id']}:{seq}:{slot}", "seq": seq}
    params = {"namespace": notice.namespace, "timestamp": int(moment * 1000) + 1}
    params |= {"node": notice.node} if notice.node else {}
    data = notice.data if isinstance(notice.data, bytes) else encode(notice.data)
    return b'%s,"data":%s}}' % (encode(head | {"method": notice.method, "params": params})[:-2], data)
