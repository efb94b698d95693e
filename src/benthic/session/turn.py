"""A running turn of a session: its graph run, its questions, and how it is stopped."""

import asyncio
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.errors import GraphRecursionError

from benthic.agent import events
from benthic.agent.graph import MAX_GRAPH_STEPS, Graph
from benthic.agent.spec import RUN_KEY, OutOfBudget, OutOfTurns, RunControl, TurnStopped
from benthic.base.errors import BenthicError
from benthic.base.storage import storage_error
from benthic.base.text import one_line
from benthic.models.faults import explanation_of
from benthic.policy.hooks import HookOutcome, Hooks
from benthic.session.command import Prompt

T = TypeVar("T")
# Long enough for a stopped command to hand back its output.
_GRACE_SECONDS = 0.8
_END_SECONDS = 5  # quitting must not wait for a slow hook


class RunningTurn:
    """One turn in progress. It is the graph's `Responder`, and passes questions to the real one."""

    def __init__(
        self,
        thread_id: str,
        control: RunControl,
        emit: Callable[[events.Event], None],
        responder: events.Responder | None,
        save_rules: Callable[[Sequence[str]], None],
    ) -> None:
        self.control = replace(control, responder=self if responder else None)
        self._config: RunnableConfig = {"configurable": {"thread_id": thread_id, RUN_KEY: self.control}}
        self._emit = emit
        self._responder = responder
        self._save_rules = save_rules
        self._running_tools: set[str] = set()
        self._task: asyncio.Task[None] | None = None
        self._question: asyncio.Future[Any] | None = None
        self._stopped_as: events.Status = "interrupted"
        self._side_work: list[asyncio.Task[None]] = []
        self._streamed: list[str] = []
        self.final_answer = ""
        self.usage = events.Usage()

    @property
    def unfinished_reply(self) -> str:
        return "".join(self._streamed)

    async def run(self, graph: Graph, messages: Sequence[AnyMessage]) -> events.Status:
        """Run the graph. Raises whatever the model or the storage raised."""
        self._task = asyncio.create_task(self._converse(graph, messages))
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
        try:
            self._task.result()
        except (asyncio.CancelledError, TurnStopped):
            return self._stopped_as
        except OutOfTurns:
            return "max_turns"
        except OutOfBudget:
            return "max_cost"
        return "done"

    def wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        """Start work that may add steering. Pieces run in order, and the turn doesn't end before them."""
        earlier = self._side_work[-1:]

        async def in_order() -> None:
            try:
                await asyncio.gather(*earlier)
                await work
            finally:
                work.close()

        self._side_work.append(asyncio.create_task(in_order()))

    def close(self) -> None:
        for task in self._side_work:
            task.cancel()

    def stop(self, status: events.Status) -> None:
        if self.control.stopped.is_set():
            return
        self._stopped_as = status
        self.control.stopped.set()
        if self._question:
            self._question.cancel()
        if self._task:
            has_results_due = self._running_tools or self._question
            asyncio.get_running_loop().call_later(_GRACE_SECONDS if has_results_due else 0, self._task.cancel)

    async def approve(self, request: events.ApprovalRequest) -> events.Decision:
        decision = await self._ask(lambda responder: responder.approve(request)) or events.Decision(False)
        if decision.approved and decision.remember:
            self._save_rules(request.rules)
        return decision

    async def answer(self, question: events.Question) -> str:
        return await self._ask(lambda responder: responder.answer(question)) or ""

    async def _ask(self, put: Callable[[events.Responder], Awaitable[T]]) -> T | None:
        """None if the turn is stopped first."""
        assert self._responder
        caught_up = asyncio.Event()  # the user must first see all that led to the question
        get_stream_writer()(caught_up)
        await caught_up.wait()
        if self.control.stopped.is_set():
            return None
        question = self._question = asyncio.ensure_future(put(self._responder))
        try:
            await asyncio.wait([question])
        finally:
            self._question = None
            question.cancel()
        return None if question.cancelled() else question.result()

    async def _converse(self, graph: Graph, messages: Sequence[AnyMessage]) -> None:
        """The only reader of LangGraph's stream. Each step is saved before the next begins."""
        while True:
            stream: Any = graph.astream(
                {"messages": list(messages)},
                self._config,
                stream_mode=["messages", "custom"],
                subgraphs=True,
                durability="sync",
            )
            async for namespace, mode, chunk in stream:
                if isinstance(chunk, asyncio.Event):
                    chunk.set()
                elif mode == "custom":
                    self._observe(chunk)
                elif not namespace and chunk[1].get("langgraph_node") == "model":
                    for event in _deltas(chunk[0]):
                        self._observe(event)
            await asyncio.gather(*self._side_work)
            if not self.control.steering:
                return
            messages = []  # what was typed while the last reply was being written goes with the next request

    def _observe(self, event: events.Event) -> None:
        if isinstance(event, events.ModelStarted | events.Reply) and event.parent is None:
            self._streamed.clear()
        match event:
            case events.TextDelta():
                self._streamed.append(event.text)
            case events.ToolStarted():
                self._running_tools.add(event.id)
            case events.ToolFinished():
                self._running_tools.discard(event.id)
            case events.Compacted():
                self.usage += event.usage
            case events.Reply():
                self.usage += event.usage
                if event.parent is None and event.final:
                    self.final_answer = event.earlier + event.text
        self._emit(event)


def _deltas(message: object) -> Iterator[events.Event]:
    if not isinstance(message, AIMessage):
        return
    for block in message.content_blocks:
        if block["type"] == "text" and block["text"]:
            yield events.TextDelta(block["text"])
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield events.ReasoningDelta(block["reasoning"])


def describe(error: BaseException, database: Path) -> str:
    if isinstance(error, BenthicError):
        return str(error)
    if explanation := explanation_of(error):
        return explanation
    if isinstance(error, sqlite3.Error):
        return str(storage_error(database, error))
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return (
            f"{error.strerror}: {error.filename or database.parent}. Check the disk's space and permissions."
        )
    if isinstance(error, GraphRecursionError):
        return f"The turn reached the limit of {MAX_GRAPH_STEPS:,} steps. Send another message to go on."
    return one_line(f"{type(error).__name__}: {error}", 600)


def why_blocked(outcome: HookOutcome) -> str | None:
    """What to tell the user if a `UserPromptSubmit` hook keeps their message from the model."""
    reasons = outcome.blocks or list(filter(None, [outcome.halt]))
    return "A hook blocked the message: " + "\n".join(reasons) if reasons else None


class SessionHooks:
    def __init__(
        self, hooks: Hooks, thread_id: str, emit: Callable[[events.Event], None], *, resumed: bool
    ) -> None:
        self._hooks = hooks
        self._thread_id = thread_id
        self._emit = emit
        self._source = "resume" if resumed else "startup"
        self._started = False
        self._start_context: list[str] = []

    async def admit(self, prompt: Prompt, stopped: threading.Event) -> Prompt | None:
        """The prompt with what hooks add to it, or None if one blocks it."""
        if not self._started:
            self._started = True
            self._start_context = (
                await self._fire("SessionStart", {"source": self._source}, stopped, self._source)
            ).context
        outcome = await self._fire("UserPromptSubmit", {"prompt": prompt.text}, stopped)
        if refusal := why_blocked(outcome):
            self._emit(events.Notice(refusal))
            return None
        added, self._start_context = [*self._start_context, *outcome.context], []
        return replace(
            prompt, context=[*(f"<note>A hook says: {text}</note>" for text in added), *prompt.context]
        )

    def ended(self) -> None:
        if self._started and self._hooks.matching("SessionEnd"):
            too_slow = threading.Event()
            timer = threading.Timer(_END_SECONDS, too_slow.set)
            timer.start()
            self._hooks.fire("SessionEnd", self._thread_id, {"reason": "other"}, too_slow)
            timer.cancel()

    async def _fire(
        self, event: str, fields: dict[str, str], stopped: threading.Event, *names: str
    ) -> HookOutcome:
        if not self._hooks.matching(event, names):
            return HookOutcome()
        outcome = await asyncio.to_thread(self._hooks.fire, event, self._thread_id, fields, stopped, names)
        for text in outcome.notices:
            self._emit(events.Notice(text))
        return outcome
