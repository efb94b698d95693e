"""Keeps each attempt's record up to date, and tells the metrics, the traces and a budget of its calls.

A model call is saved as soon as it ends, so that a crash loses no money. All else is saved within a second.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from benthic.db.queries import Row, now
from benthic.pricing import load_prices
from benthic.server import metrics
from benthic.server.records.settings import RecordSettings
from benthic.server.records.spans import Span, SpanHandler, SpanWatcher
from benthic.server.storage import records
from benthic.server.storage.database import Database
from benthic.server.storage.runs import Run
from benthic.web.logs import log

if TYPE_CHECKING:
    from benthic.server.records.tracing import TraceExporter

LAST_REPLY_SECONDS = 0.04  # how long it waits to share the round trip that ends its run
SAVE_SECONDS = 1.0

_span_handler: ContextVar[BaseCallbackHandler | None] = ContextVar("span_handler", default=None)
register_configure_hook(_span_handler, inheritable=True)


class Records:
    """What the recorders of one server share."""

    def __init__(self, database: Database, settings: RecordSettings) -> None:
        self.database, self.settings = database, settings
        self.tracing: TraceExporter | None = None
        if settings.exports_spans:
            from benthic.server.records import tracing

            self.tracing = tracing.TraceExporter(settings)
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


class RunRecorder:
    def __init__(
        self, shared: Records, run: Run, run_data: Callable[[], object], budget: SpanWatcher | None
    ) -> None:
        self._shared, self._run = shared, run
        self._loop = asyncio.get_running_loop()
        self._trace = shared.tracing.of(run) if shared.tracing else None
        watchers: list[SpanWatcher] = [self, self._trace] if self._trace else [self]
        self.spans = SpanHandler([budget, *watchers] if budget else watchers, run_data)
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
        token = _span_handler.set(self.spans)
        try:
            yield
        finally:
            _span_handler.reset(token)

    def opened(self, span: Span) -> None:
        self._has_spans = True
        self._unsaved.append(span)

    def closed(self, span: Span) -> None:
        self._unsaved.append(span)
        metrics.count_call(self._run["graph_id"], span)
        if span.kind == "model" or self._is_over:
            self._loop.call_soon_threadsafe(self._save_after, span, context=Context())

    async def ending(self, outcome: str, error: BaseException | None = None) -> records.RecordEnding:
        """What to store in the transaction that ends the attempt."""
        self._timer.cancel()
        self.spans.stop_all()
        await self._settled()
        self._is_over = True
        ms = max(0, round((now() - self._run["start_at"]).total_seconds() * 1000))
        self._ending = {"outcome": outcome, "error": error and self.spans.cause_of(error)}
        changes = self._ending | {"ms": None if outcome == "pending" else ms}
        spans = self._rows(set(self._unsaved.copy())) if self._has_spans else None
        return records.RecordEnding(changes | {"revision": self._shared.settings.revision}, spans)

    def close(self, *, is_stored: bool) -> None:
        """An attempt that lost its run may store no outcome, but what it spent still counts."""
        self._timer.cancel()
        self._is_over = True
        self.spans.stop_all()
        if self._has_spans and not is_stored:
            self._save_soon(True)
        if self._trace:
            self._trace.end(**self._ending)

    async def _settled(self) -> None:
        while self._saves:
            await asyncio.wait(self._saves)

    def _save_after(self, span: Span) -> None:
        if span.may_be_last and self._shared.database.is_remote and not self._is_over:
            self._loop.call_later(LAST_REPLY_SECONDS, self._save_unless_over)
        else:
            self._save_soon(self._is_over)

    def _save_unless_over(self) -> None:
        if not self._is_over:
            self._save_soon(False)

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
