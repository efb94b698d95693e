"""Keeps the calls of one reply in order. LangGraph starts them all at once, but only reads may overlap."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langgraph.errors import GraphInterrupt

from benthic.agent.events import Decision
from benthic.agent.messages import last_exchange, unanswered_calls

# After a restart, calls that had already finished never start again, so waiting for a start needs a bound.
_START_SECONDS = 2.0
_REMEMBERED_REPLIES = 1024


@dataclass
class Place:
    """One call's place in its reply."""

    alone: bool
    earlier: Sequence["Place"]
    count: int = 1  # of the reply's calls
    started: Future[None] = field(default_factory=Future)
    ended: Future[None] = field(default_factory=Future)
    decided: Future[None] = field(default_factory=Future)  # it has no question to ask any more
    rejection_of_the_rest: Decision | None = None
    result: ToolMessage | None = None
    paused: bool = False

    @property
    def position(self) -> int:
        return len(self.earlier) + 1

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for other in self._blockers():
            if wait([other.started], max(0, deadline - time.monotonic())).done:
                other.ended.result()
        self._pause_if_behind()

    async def await_(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for other in self._blockers():
            await asyncio.wait(
                [asyncio.wrap_future(other.started)], timeout=max(0, deadline - time.monotonic())
            )
            if other.started.done():
                await asyncio.shield(asyncio.wrap_future(other.ended))
        self._pause_if_behind()

    async def earlier_decided(self) -> None:
        """Calls that run side by side are still asked about in their order."""
        for other in self.earlier:
            await asyncio.shield(asyncio.wrap_future(other.decided))

    def mark_decided(self) -> None:
        if not self.decided.done():
            self.decided.set_result(None)

    def earlier_rejection(self) -> Decision | None:
        return next(filter(None, (other.rejection_of_the_rest for other in self.earlier)), None)

    def _pause_if_behind(self) -> None:
        """Behind a call that waits for an answer, this one waits too, with no question of its own."""
        if any(other.paused for other in self.earlier if self.alone or other.alone):
            raise GraphInterrupt(())

    def earlier_results(self) -> list[ToolMessage]:
        """Results of changes made by earlier calls, which the graph's state doesn't hold yet."""
        return [other.result for other in self.earlier if other.alone and other.result]

    def _blockers(self) -> list["Place"]:
        return [other for other in self.earlier if (self.alone or other.alone) and not other.ended.done()]


class CallOrder:
    def __init__(self, runs_alone: Callable[[ToolCall], bool]) -> None:
        self._runs_alone = runs_alone
        self._replies: dict[object, dict[str | None, Place]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def place(self, thread: object, call: ToolCall, messages: Sequence[AnyMessage]) -> Iterator[Place]:
        reply, _ = last_exchange(messages)
        key = (thread, reply and reply.id)
        with self._lock:
            places = self._replies.get(key) or self._register(key, unanswered_calls(messages))
            place = places.setdefault(call["id"], Place(self._runs_alone(call), ()))
            if place.started.done():  # the answer has come, so all that paused are about to run again
                for again in (other for other in places.values() if other.paused or other is place):
                    again.started, again.ended, again.paused = Future(), Future(), False
            place.started.set_result(None)
        try:
            yield place
        except GraphInterrupt:
            place.paused = True
            raise
        finally:
            with self._lock:
                place.mark_decided()
                place.ended.set_result(None)
                if all(other.ended.done() and not other.paused for other in places.values()):
                    self._replies.pop(key, None)

    def _register(self, key: object, calls: Sequence[ToolCall]) -> dict[str | None, Place]:
        if len(self._replies) >= _REMEMBERED_REPLIES:  # replies whose question was never answered
            del self._replies[next(iter(self._replies))]
        places = self._replies[key] = {}
        for call in calls:
            places[call["id"]] = Place(self._runs_alone(call), tuple(places.values()), len(calls))
        return places
