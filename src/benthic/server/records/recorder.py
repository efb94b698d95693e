"""Keeps each attempt's record up to date, and tells the metrics, the traces and a meter of its calls.

A model call is saved as soon as it ends, so that a crash loses no money. All else is saved within a second.
"""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from benthic.db.queries import Row, now
from benthic.pricing import load_prices
from benthic.server import metrics
from benthic.server.records.settings import RecordSettings
from benthic.server.records.spans import NarrowHandler, Span, SpanHandler, SpanWatcher
from benthic.server.storage import records
from benthic.server.storage.database import Database
from benthic.server.storage.runs import Run
from benthic.web.logs import log

if TYPE_CHECKING:
    from benthic.server.records.tracing import Tracing

SAVE_SECONDS = 1.0

_span_handler: ContextVar[BaseCallbackHandler | None] = ContextVar("span_handler", default=None)
_meter_handler: ContextVar[BaseCallbackHandler | None] = ContextVar("meter_handler", default=None)
register_configure_hook(_span_handler, inheritable=True)
register_configure_hook(_meter_handler, inheritable=True)


class Meter(Protocol):
    """Is told of each model call of one attempt. Its methods run in worker threads, one at a time.

    They may block, as `Database.run_blocking` does. A call that has ended is told before the next starts.
    """

    def starting(self, call: Span) -> None:
        """Raise to refuse the call. `call.name` is the model, and `call.given` its messages."""

    def ended(self, call: Span) -> None:
        """Once for each call that wasn't refused, however it ended. `call.cost` is None if unknown."""


class Records:
    """What the recorders of one server share."""

    def __init__(self, database: Database, settings: RecordSettings) -> None:
        self.database, self.settings = database, settings
        self.meter_for: Callable[[Run], Meter | None] = lambda run: None
        self.tracing: Tracing | None = None
        if settings.exports_spans:
            from benthic.server.records import tracing

            self.tracing = tracing.Tracing(settings)
        self._prices: asyncio.Future[None] | None = None

    def prices(self) -> asyncio.Future[None]:
        """Load the price list, once and off the event loop."""
        self._prices = self._prices or asyncio.get_running_loop().run_in_executor(None, load_prices)
        return self._prices

    async def forget_old(self, most: int) -> int:
        return await self.database.run(records.forget, now() - timedelta(days=self.settings.days), most)

    def close(self) -> None:
        if self.tracing:
            self.tracing.close()


class Recorder:
    def __init__(self, shared: Records, run: Run, run_data: Callable[[], object]) -> None:
        self._shared, self._run = shared, run
        self._loop = asyncio.get_running_loop()
        self._trace = shared.tracing.of(run) if shared.tracing else None
        watchers: list[SpanWatcher] = [self, self._trace] if self._trace else [self]
        self._spans = SpanHandler(watchers, run_data)
        meter = shared.meter_for(run)
        self._meter = _MeterHandler(meter, self._spans) if meter else None
        self._unsaved: deque[Span] = deque()
        self._saves: set[asyncio.Task[None]] = set()
        self._has_spans = run["attempt"] > 1
        self._is_over = False
        self._ending: Row = {"outcome": "stopped", "error": None}
        self._is_tallied = False
        self._timer = self._loop.call_later(SAVE_SECONDS, self._tick)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Record the calls that are made within, in any task or thread."""
        tokens = _span_handler.set(self._spans), _meter_handler.set(self._meter)
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)

    def opened(self, span: Span) -> None:
        self._has_spans = True
        self._unsaved.append(span)

    def closed(self, span: Span) -> None:
        self._unsaved.append(span)
        metrics.count_call(self._run["graph_id"], span)
        if span.kind == "model" and self._meter:
            self._meter.ended.append(span)
        if span.kind == "model" or self._is_over:
            self._loop.call_soon_threadsafe(self._save_soon, self._is_over, context=Context())

    async def ending(self, outcome: str, error: BaseException | None = None) -> records.Ending:
        """What to store in the transaction that ends the attempt."""
        self._timer.cancel()
        self._spans.stop_all()
        await self._settled()
        self._is_over = True
        ms = max(0, round((now() - self._run["start_at"]).total_seconds() * 1000))
        self._ending = {"outcome": outcome, "error": error and self._spans.cause_of(error)}
        changes = self._ending | {"ms": None if outcome == "pending" else ms}
        spans = self._rows(set(self._unsaved.copy())) if self._has_spans else None
        return records.Ending(changes | {"revision": self._shared.settings.revision}, spans)

    def close(self, *, is_stored: bool) -> None:
        """An attempt that lost its run may store no outcome, but what it spent still counts."""
        self._timer.cancel()
        self._is_over = True
        self._spans.stop_all()
        if self._has_spans and not is_stored:
            self._save_soon(True)
        if self._trace:
            self._trace.end(**self._ending)

    async def _settled(self) -> None:
        while self._saves:
            await asyncio.wait(self._saves)
        if self._meter and self._meter.ended:
            await asyncio.to_thread(self._meter.catch_up)

    def _tick(self) -> None:
        if self._unsaved or not self._is_tallied:
            self._save_soon(True)
        self._timer = self._loop.call_later(SAVE_SECONDS, self._tick)

    def _save_soon(self, tally: bool) -> None:
        self._saves.add(task := asyncio.create_task(self._save(tally)))
        task.add_done_callback(self._saves.discard)

    async def _save(self, tally: bool) -> None:
        taken = {self._unsaved.popleft() for _ in range(len(self._unsaved))}
        database, run_id = self._shared.database, self._run["run_id"]
        self._is_tallied = tally
        try:
            if tally:
                await database.run(
                    records.progress, run_id, self._shared.settings.revision, self._rows(taken)
                )
            elif taken:
                await database.run(records.add_spans, self._rows(taken))
            if self._meter and self._meter.ended:
                await asyncio.to_thread(self._meter.catch_up)
        except Exception as error:  # noqa: BLE001 - the run goes on, and the next save tries again
            self._unsaved.extend(taken)
            log("record not saved", level=logging.WARNING, error=error, run_id=run_id)

    def _rows(self, spans: set[Span]) -> list[Row]:
        due = self._run["start_at"].timestamp()
        return [
            {
                "run_id": self._run["run_id"],
                "id": span.id,
                "parent": span.parent and span.parent.id,
                "attempt": self._run["attempt"],
                "kind": span.kind,
                "name": span.name.strip(":"),
                "start_ms": max(0.0, (span.began - due) * 1000),
                "ms": span.ms,  # read before the rest, as it is set after them
                "outcome": span.outcome,
                "error": span.error,
                "input_tokens": span.usage and span.usage.input_tokens,
                "output_tokens": span.usage and span.usage.output_tokens,
                "cost": span.cost,
                "estimated": span.is_estimate,
            }
            for span in sorted(spans, key=lambda span: span.began)
        ]


class _MeterHandler(NarrowHandler):
    """Not inline, so LangChain calls it in a worker thread, after the span has been opened."""

    raise_error = True
    ignore_llm = True  # or each token would take that trip too

    def __init__(self, meter: Meter, spans: SpanHandler) -> None:
        self._meter, self._spans = meter, spans
        self._turn = threading.RLock()
        self._allowed: set[Span] = set()
        self.ended: deque[Span] = deque()

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **_: Any) -> None:
        with self._turn:
            try:
                self.catch_up()
                if span := self._spans.open.get(run_id):
                    self._meter.starting(span)
                    self._allowed.add(span)
            except Exception as error:
                self._spans.on_llm_error(error, run_id=run_id)
                raise

    def catch_up(self) -> None:
        with self._turn:
            while self.ended:
                if (span := self.ended.popleft()) in self._allowed:
                    self._allowed.remove(span)
                    self._meter.ended(span)
