"""Holds one attempt to its caller's steps and dollars. Each model call needs leave, and is charged after.

The records see and price the calls. This adds the wait before one starts.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphRecursionError

from benthic.base.text import counted
from benthic.pricing import SPEC_KEY, Usage, price
from benthic.server import access
from benthic.server.graphs import Graph
from benthic.server.records.recorder import RunRecorder
from benthic.server.records.spans import NarrowHandler, Span
from benthic.server.running.open_calls import answer_open_calls
from benthic.server.running.quotas import Quotas, explain, report
from benthic.server.storage import charges
from benthic.server.storage.charges import Exhausted, Meter
from benthic.server.storage.runs import Run
from benthic.web.errors import LimitReached
from benthic.web.logs import log
from benthic.web.routing import Json, encode

HELD_OUTPUT_TOKENS = 8192
TOKENS_PER_SECOND = 100  # what a model is taken to have written, if it doesn't say
STAND_IN_PRICE = {"input": 5, "output": 25}
GRAPH_STEPS_PER_STEP = 20
_CHARACTERS_PER_TOKEN = 3
_FIX = "The agent's author can give one as `prices` in its limits."
_POLL_SECONDS = 0.2
_THREAD_WAIT_SECONDS = 60  # the calls that it waits for may need its thread

# LangChain calls these in this order, and after the recorder's, whose module has been imported by now.
_async_gate: ContextVar[BaseCallbackHandler | None] = ContextVar("async_gate", default=None)
_blocking_gate: ContextVar[BaseCallbackHandler | None] = ContextVar("blocking_gate", default=None)
register_configure_hook(_async_gate, inheritable=True)
register_configure_hook(_blocking_gate, inheritable=True)
# It would log each refusal as a fault of the callback's.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: "LimitReached(" not in record.getMessage()
)


@dataclass
class _Call:
    id: str
    span: Span
    most: Usage  # what is set aside for
    dollars: float
    holding: Future[bool] | None = None  # of a call that waits without blocking
    began: float | None = None
    is_streamed: bool = False

    def begin(self) -> None:
        self.began = time.monotonic()
        self.span.began = time.time()  # the wait for leave is not the model's time


class Budget:
    def __init__(self, quotas: Quotas, run: Run) -> None:
        user = access.restored(run["caller"])
        prefix, own = quotas.allowance(user)
        self._run, self._database, self._declared = run, quotas.database, quotas.declared
        self._dollars = [meter for meter in quotas.meters(user) if meter.counts_dollars]
        steps = own.steps_per_run
        self._steps = Meter(f"{prefix}steps_per_run", run["run_id"], steps) if steps else None
        self._meters = [*filter(None, [self._steps]), *self._dollars]
        self._loop = asyncio.get_running_loop()
        self._calls: dict[Span, _Call] = {}
        self._writes: set[Future[Any]] = set()
        self._caps_graph = False
        self._reason: str | None = None  # once there is one, no call starts

    @classmethod
    def of(cls, quotas: Quotas, run: Run) -> Self | None:
        """None for a run that has nothing to count."""
        budget = cls(quotas, run)
        return budget if budget._meters or quotas.declared.prices else None

    @asynccontextmanager
    async def enforcing(self, recorder: RunRecorder) -> AsyncIterator[None]:
        """Gate the model calls that are made within, in any task or thread."""
        self._spans = recorder.spans
        if not self._meters:
            yield
            return
        if self._dollars and self._run["attempt"] > 1:
            await self._database.run(charges.forfeit, self._dollars, self._run["run_id"])
        tokens = _async_gate.set(_AsyncGate(self)), _blocking_gate.set(_BlockingGate(self))
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)
            self._spans.stop_all()
            # So that the caller's next request is judged by what this run spent.
            await asyncio.gather(*map(asyncio.wrap_future, self._writes.copy()), return_exceptions=True)

    def capped(self, graph: Graph, config: RunnableConfig) -> RunnableConfig:
        """Bound a graph that loops without calling a model."""
        wanted = config.get("recursion_limit") or (graph.config or {}).get("recursion_limit")
        most = self._steps and int(self._steps.limit) * GRAPH_STEPS_PER_STEP
        if not most or (wanted and wanted <= most):
            return config
        self._caps_graph = True
        return config | {"recursion_limit": most}

    async def verdict(
        self, graph: Graph, config: RunnableConfig, error: BaseException | None
    ) -> BaseException | None:
        """The error that the run ends with. A graph may have caught a refusal, or wrapped it."""
        if self._steps and self._caps_graph and isinstance(error, GraphRecursionError):
            self._reach(self._steps)
        if not self._reason:
            return error
        await answer_open_calls(graph, config, self._reason)
        return LimitReached(self._reason)

    async def await_leave(self, call_id: UUID, details: Json) -> None:
        while call := self._unstarted(call_id, details):
            call.holding = self._write(self._database.run(charges.hold, self._meters, call.id, call.dollars))
            try:
                if await asyncio.shield(asyncio.wrap_future(call.holding)):
                    call.begin()
                    return
            except Exhausted as full:
                self._reach(full.meter, full)
            else:
                await asyncio.sleep(_POLL_SECONDS)

    def wait_for_leave(self, call_id: UUID, details: Json) -> None:
        give_up = time.monotonic() + (0 if _is_on(self._loop) else _THREAD_WAIT_SECONDS)
        while call := self._unstarted(call_id, details):
            try:
                if self._database.run_blocking(charges.hold, self._meters, call.id, call.dollars):
                    call.begin()
                elif time.monotonic() < give_up:
                    time.sleep(_POLL_SECONDS)
                else:
                    busy = "Other runs hold the rest of today's spending limit. Try again in a moment."
                    self._end(self._dollars[0], busy)
            except Exhausted as full:
                self._reach(full.meter, full)

    def _unstarted(self, call_id: UUID, details: Json) -> _Call | None:
        """Return a call that has yet to get leave. Raises if it won't."""
        if not (span := self._spans.open.get(call_id)):
            self._refuse(call_id)
        if span not in self._calls and not self._reason:
            most, charge_id = _estimate(span, details), f"{self._run['run_id']} {span.id}"
            self._calls[span] = _Call(charge_id, span, most, self._price(most, span.name))
            self._calls[span].is_streamed = self._will_stream(details)
        if (call := self._calls.get(span)) and call.began is not None:
            return None
        if self._reason:
            self._refuse(call_id)
        return call

    def _will_stream(self, details: Json) -> bool:
        """Our own clients always do in such a run. Any other model shows it by its first chunk."""
        modes = self._run["kwargs"]["stream_mode"]
        return SPEC_KEY in (details.get("metadata") or {}) and any("messages" in mode for mode in modes)

    def _refuse(self, call_id: UUID) -> NoReturn:
        refusal = LimitReached(self._reason or "The run has ended.")
        self._spans.on_llm_error(refusal, run_id=call_id)  # LangChain won't, as the call never began
        raise refusal

    def _reach(self, meter: Meter, full: Exhausted | None = None) -> None:
        if full and meter.counts_dollars:
            return self._end(meter, explain(full))
        steps = counted(int(meter.limit), "step")
        return self._end(meter, f"This run reached its limit of {steps}. Send another message to go on.")

    def _end(self, meter: Meter, reason: str) -> None:
        if not self._reason:
            self._reason = reason
            report(meter.name, meter.limit, "ended")

    def note_streamed(self, call_id: UUID) -> None:
        if (span := self._spans.open.get(call_id)) and (call := self._calls.get(span)):
            call.is_streamed = True

    def opened(self, span: Span) -> None:
        pass

    def closed(self, span: Span) -> None:
        """Is told before the record is, so that a declared price shows there too."""
        if span.usage and span.usage.input_tokens and (rates := self._declared.price_of(span.name)):
            span.cost = _at(rates, span.usage)
        if not (call := self._calls.pop(span, None)) or not self._dollars:
            return
        if call.began is None:  # it was never sent
            span.usage, span.cost, span.is_estimate = Usage(), 0.0, False
        dollars = self._cost(span, call)
        if call.holding:
            self._write(self._settle(call, dollars))
        elif call.began is not None:  # it blocked, and its next call may come before the loop has a turn
            self._database.run_blocking(charges.settle, self._dollars, call.id, dollars)

    async def _settle(self, call: _Call, dollars: float) -> None:
        assert call.holding
        with suppress(Exhausted):
            if await asyncio.wrap_future(call.holding):
                await self._database.run(charges.settle, self._dollars, call.id, dollars)

    def _write(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        """On the server's loop, where a cancelled call can't cut it short."""
        self._writes.add(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        future.add_done_callback(self._writes.discard)
        return future

    def _cost(self, span: Span, call: _Call) -> float:
        if call.began is None:
            return 0
        if span.usage and span.outcome == "success":
            return self._price(span.usage, span.name) if span.cost is None else span.cost
        # Only a stream that is closed stops the provider, and a thread can't be made to close one.
        if span.outcome == "stopped" and not (call.is_streamed and call.holding):
            return call.dollars
        written = min(round((time.monotonic() - call.began) * TOKENS_PER_SECOND), call.most.output_tokens)
        return max(span.cost or 0, self._price(Usage(call.most.input_tokens, written), span.name))

    def _price(self, usage: Usage, model: str) -> float:
        if not self._dollars:
            return 0
        if rates := self._declared.price_of(model):
            return _at(rates, usage)
        if (known := price(usage, model)) is not None:
            return known
        if self._declared.declares_dollars:
            self._end(
                self._dollars[0], f"{_unpriced(model)}, so the agent's spending limits can't count it. {_FIX}"
            )
        else:
            _warn_of_stand_in(model)
        return _at(STAND_IN_PRICE, usage)


class _AsyncGate(NarrowHandler):
    """Waits without a thread. LangChain heeds it only in an async call, and the other gate takes the rest."""

    run_inline = raise_error = True

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    async def on_chat_model_start(self, *_: Any, run_id: UUID, **details: Any) -> None:
        await self._budget.await_leave(run_id, details)

    on_llm_start = on_chat_model_start

    def on_llm_new_token(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._budget.note_streamed(run_id)


class _BlockingGate(NarrowHandler):
    run_inline = raise_error = True

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def on_chat_model_start(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._budget.wait_for_leave(run_id, details)

    on_llm_start = on_chat_model_start


def _is_on(loop: asyncio.AbstractEventLoop) -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False


def _estimate(span: Span, details: Json) -> Usage:
    tools = encode((details.get("invocation_params") or {}).get("tools"))
    prompt = count_tokens_approximately(span.given, chars_per_token=_CHARACTERS_PER_TOKEN)
    output = (details.get("metadata") or {}).get("ls_max_tokens") or HELD_OUTPUT_TOKENS
    return Usage(prompt + len(tools) // _CHARACTERS_PER_TOKEN, min(output, HELD_OUTPUT_TOKENS))


def _at(rates: Mapping[str, float], usage: Usage) -> float:
    return (usage.input_tokens * rates["input"] + usage.output_tokens * rates["output"]) / 10**6


def _unpriced(model: str) -> str:
    return f"The model {model} has no known price"


@cache
def _warn_of_stand_in(model: str) -> None:
    counted_at = "${input} for a million tokens in and ${output} out".format(**STAND_IN_PRICE)
    log(f"{_unpriced(model)}, so guests' limits count it at {counted_at}. {_FIX}", level=logging.WARNING)
