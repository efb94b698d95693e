"""Records a session's turns in the background, and holds up a tool call only while it must."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.text import visible
from benthic.policy.actions import CallExternal, Patch, RunCommand, Write, writes_in
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.tools.base import CallContext, Tool, ToolResult, WrappedTool
from benthic.undo import pruning
from benthic.undo.pruning import UndoSettings
from benthic.undo.tracker import FREE_SCAN_SECONDS, Tracker, TurnState
from benthic.undo.vault import REFUSED_LINK
from benthic.workspace.files import Stopped

FAILED = "Undo may not cover all of this turn."
LOST = "Undo can't bring back what was just removed or overwritten:"
SLOW_SECONDS = 1.0
_MAX_NAMED = 10
_RUN_AGAIN = "Undo had given large and ignored files a second link. Run that again, or use its -f option."
_GENTLE_SECONDS = 0.3  # while the first request is being built, a scan leaves it the interpreter
_SETTLE_DELAY_SECONDS = 0.1
_STRAGGLER_SECONDS = 5  # for a stopped command to die
_JOB = "A background job ran during the turn, so its changes can't be told from any that you made meanwhile."


@dataclass
class _Turn:
    state: TurnState
    notify: Callable[[str], None]
    earlier_jobs: Set[int]
    calls: int = 0  # running now
    started_calls: int = 0
    told: int = 0  # how many of its gaps
    timer: threading.Timer | None = None
    over: bool = False
    snapshot: Future[None] | None = None
    failure: str | None = None  # why the last try at a snapshot failed
    awaited: bool = False  # by the gate
    warned: bool = False  # the gate knows that there is no snapshot
    changed: threading.Condition = field(default_factory=threading.Condition)


class Recorder:
    def __init__(self, settings: UndoSettings, thread: str, running_jobs: Callable[[], Set[int]]) -> None:
        self._settings = settings
        self._tracker = Tracker(settings, thread)
        self._running_jobs = running_jobs
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="snapshot")
        self._turn: _Turn | None = None
        self._last: Future[Any] | None = None
        self._closed = False
        self._told: set[str] = set()  # a gap that lasts is told once a session

    @property
    def in_turn(self) -> bool:
        return self._turn is not None

    def warm(self) -> None:
        """Take the first snapshot, which is the slow one, before any turn needs it."""
        self._snapshot(_Turn(TurnState("", ""), lambda text: None, frozenset()))

    def begin_turn(self, turn_id: str, title: str, notify: Callable[[str], None]) -> None:
        """`notify` is called from other threads."""
        self._turn = _Turn(TurnState(turn_id, title), notify, self._running_jobs())
        self._snapshot(self._turn)

    def end_turn(self) -> Future[Any] | None:
        """What is left to do, if the turn ran a changing tool."""
        turn, self._turn = self._turn, None
        if turn is None:
            return None
        with turn.changed:
            turn.over = True
            if turn.timer:
                turn.timer.cancel()
        if not turn.started_calls:
            return None

        def finish() -> None:
            with turn.changed:
                turn.changed.wait_for(lambda: not turn.calls, _STRAGGLER_SECONDS)
            self._tracker.finish(turn.state)

        self._last = self._submit(turn, finish)
        self._worker.submit(pruning.tidy, self._settings, self._check_open)
        return self._last

    def why_no_snapshot(self) -> str | None:
        """Tell the gate why a command could not be undone. Of a slow snapshot, `running` learns later."""
        turn = self._turn
        if turn is None or turn.snapshot is None:
            return None
        turn.awaited = True
        if not wait([turn.snapshot], SLOW_SECONDS).done:
            return None
        reason = self._why_no_snapshot(turn)
        turn.warned = bool(reason)
        return reason

    def _why_no_snapshot(self, turn: _Turn) -> str | None:
        if turn.failure:
            return f"There is no snapshot to undo it with. {turn.failure}"
        return self._tracker.why_no_snapshot(turn.state)

    def avoid_links(self) -> bool:
        """Hold files by other means for the rest of the turn. False if that would change nothing."""
        guard = self._turn and self._turn.state.guard
        return bool(guard and guard.avoid_links())

    def wait(self) -> None:
        """Until every ended turn is recorded."""
        if self._last:
            self._last.result()

    def close(self) -> None:
        self.end_turn()
        self._closed = True
        self._worker.shutdown()
        self._tracker.store.close()

    @contextmanager
    def writing(
        self, files: Iterable[str], cancelled: threading.Event, on_slow: Callable[[], None]
    ) -> Iterator[None]:
        turn = self._turn
        if turn is None:
            yield
            return
        state, paths = turn.state, list[str]()

        def before() -> None:
            for path in files:
                paths.extend(self._tracker.before_write(state, path, self._check_open))

        def after() -> None:
            if paths:
                self._tracker.after_write(state, paths)

        with self._call(turn, before, after, cancelled, on_slow):
            yield

    @contextmanager
    def running(
        self,
        command: str,
        cancelled: threading.Event,
        on_slow: Callable[[], None],
        *,
        needs_snapshot: bool = False,
    ) -> Iterator[list[str]]:
        """Record a command. Once it has ended, the list holds what the model must be told."""
        turn, remarks = self._turn, list[str]()
        if turn is None:
            yield remarks
            return
        number = ended_ns = 0

        def before() -> None:
            nonlocal number
            with self._noting_failure(turn):
                number = self._tracker.before_command(turn.state, command, self._check_open)

        def after() -> None:
            if not number:
                return
            if lost := self._tracker.after_command(turn.state, number, ended_ns or time.time_ns()):
                names = [visible(path.removeprefix(self._settings.project + "/")) for path in lost]
                more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
                remarks.append(f"{LOST} {', '.join(names[:_MAX_NAMED])}{more}.")
                turn.notify(remarks[0])

        with self._call(turn, before, after, cancelled, on_slow):
            if needs_snapshot and not turn.warned and (reason := self._why_no_snapshot(turn)):
                raise BenthicError(
                    f"Not run. {reason} If you call it again, it will need the user's approval."
                )
            try:
                yield remarks
            finally:
                ended_ns = time.time_ns()

    @contextmanager
    def _noting_failure(self, turn: _Turn) -> Iterator[None]:
        try:
            yield
        except Stopped:
            raise
        except Exception as error:
            turn.failure = _reason(error)
            raise
        turn.failure = None

    @contextmanager
    def _call(
        self,
        turn: _Turn,
        before: Callable[[], None],
        after: Callable[[], None],
        cancelled: threading.Event,
        on_slow: Callable[[], None],
    ) -> Iterator[None]:
        edges = turn.state.activity.edges
        with turn.changed:
            turn.calls += 1
            turn.started_calls += 1
            if turn.timer:
                turn.timer.cancel()
        ready = self._submit(turn, before)
        try:
            _wait(ready, cancelled, on_slow)
            with turn.changed:
                if len(edges) % 2 == 0:
                    edges.append(time.time_ns())
            yield
        finally:
            ready.cancel()
            pending = []
            with turn.changed:
                if not self._closed:
                    pending.append(self._submit(turn, after))
                turn.calls -= 1
                turn.changed.notify_all()
                if not turn.calls and not turn.over:
                    pending += self._fall_idle(turn)
            if not cancelled.is_set():
                wait(pending)

    def _fall_idle(self, turn: _Turn) -> list[Future[None]]:
        """Close the stretch of commands, so that what the user does next is not blamed on them."""
        state, calls = turn.state, turn.started_calls
        if self._running_jobs() - turn.earlier_jobs:
            return [self._submit(turn, lambda: self._tracker.remark(state, _JOB))]
        if len(state.activity.edges) % 2:
            state.activity.edges.append(time.time_ns())
        if not state.unsettled:
            return []

        def check() -> None:
            if turn.started_calls != calls:
                raise Stopped("Another call has come.")

        def settle() -> None:
            check()
            self._tracker.settle(state, check)

        def settle_later() -> None:
            with turn.changed:
                if not turn.over:
                    self._submit(turn, settle)

        if self._tracker.scan_seconds <= FREE_SCAN_SECONDS:
            return [self._submit(turn, settle)]
        turn.timer = threading.Timer(_SETTLE_DELAY_SECONDS, settle_later)
        turn.timer.start()
        return []

    def _snapshot(self, turn: _Turn) -> None:
        gentle_until = time.monotonic() + _GENTLE_SECONDS

        def check() -> None:
            self._check_open()
            if not (turn.started_calls or turn.awaited) and time.monotonic() < gentle_until:
                time.sleep(0.001)

        def snapshot() -> None:
            if turn.started_calls or not turn.over:
                with self._noting_failure(turn):
                    self._tracker.snapshot(turn.state, check)
                pruning.tidy(self._settings, self._check_open)

        turn.snapshot = self._submit(turn, snapshot)

    def _submit(self, turn: _Turn, work: Callable[[], None]) -> Future[None]:
        def guarded() -> None:
            try:
                work()
            except Stopped:
                pass
            except Exception as error:  # noqa: BLE001 - the user is told, and the turn goes on
                failure = f"{FAILED} {_reason(error)}"
                turn.state.note_gap(failure)
                self._told.discard(failure)  # it is news in every turn
            if turn.started_calls:
                for gap in turn.state.gaps[turn.told :]:
                    if gap not in self._told:
                        self._told.add(gap)
                        turn.notify(gap)
                turn.told = len(turn.state.gaps)

        return self._worker.submit(guarded)

    def _check_open(self) -> None:
        if self._closed:
            raise Stopped("The session has ended.")


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, BenthicError) else f"{error}."


def _wait(work: Future[None], cancelled: threading.Event, on_slow: Callable[[], None]) -> None:
    slow_at: float | None = time.monotonic() + SLOW_SECONDS
    while not wait([work], timeout=0.05).done:
        if cancelled.is_set():
            raise Stopped("Not run: the user interrupted the turn.")
        if slow_at and time.monotonic() > slow_at:
            slow_at = None
            on_slow()


def undoable(tool: Tool[Any], recorder: Recorder, gate: Gate) -> Tool[Any]:
    return (_UndoableAsync if hasattr(tool, "arun") else _Undoable)(tool, recorder, gate)


class _Undoable(WrappedTool):
    def __init__(self, inner: Tool[Any], recorder: Recorder, gate: Gate) -> None:
        super().__init__(inner)
        self._recorder = recorder
        self._gate = gate

    def run(self, args: Any, context: CallContext) -> ToolResult:
        with self._recorded(context) as remarks:
            result = self.inner.run(args, context)
        return self._with_remarks(result, remarks)

    def _recorded(self, context: CallContext) -> AbstractContextManager[list[str] | None]:
        def on_slow() -> None:
            context.report_output("Waiting for a snapshot of the project, so that this can be undone.\n")

        recorder, cancelled = self._recorder, context.cancelled
        match context.action:
            case Write() | Patch():
                return recorder.writing({each.path for each in writes_in(context.action)}, cancelled, on_slow)
            case RunCommand() as action if recorder.in_turn and not self._gate.only_reads(action):
                needs_snapshot = self._gate.mode is not Mode.AUTO
                return recorder.running(action.command, cancelled, on_slow, needs_snapshot=needs_snapshot)
            case CallExternal(tool=name, read_only=False):
                return recorder.running(name, cancelled, on_slow)
        return nullcontext()

    def _with_remarks(self, result: ToolResult, remarks: list[str] | None) -> ToolResult:
        if remarks is not None and REFUSED_LINK.search(result.text) and self._recorder.avoid_links():
            remarks = [*remarks, _RUN_AGAIN]
        return replace(result, text="\n".join([result.text, *remarks])) if remarks else result


class _UndoableAsync(_Undoable):
    async def arun(self, args: Any, context: CallContext) -> ToolResult:
        inner: Any = self.inner
        recorded = await asyncio.to_thread(self._recorded, context)
        remarks = await asyncio.to_thread(recorded.__enter__)
        try:
            result: ToolResult = await inner.arun(args, context)
        finally:
            await asyncio.to_thread(recorded.__exit__, None, None, None)
        return self._with_remarks(result, remarks)
