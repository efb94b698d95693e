"""What is going on right now: the spinner, running calls, the todo list and queued messages."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from benthic.agent.events import ToolStarted
from benthic.base.text import counted, duration, one_line
from benthic.tools.display import TodoItem, label
from benthic.tui import blocks
from benthic.tui.lines import Line, clip
from benthic.tui.screen import Screen

_SPINNER = "·•●•"
_SPIN_SECONDS = 0.2
_KEPT_OUTPUT = 4000
_TODO_ROWS = 8


@dataclass
class RunningCall:
    call: ToolStarted
    since: float = field(default_factory=time.monotonic)
    output: str = ""
    steps: int = 0  # this and `latest` follow a subagent's calls
    latest: ToolStarted | None = None

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-_KEPT_OUTPUT:]


class Activity:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._labels: list[tuple[str, float]] = []
        self.calls: dict[str, RunningCall] = {}
        self.todos: Sequence[TodoItem] = ()
        self.steering: list[str] = []
        self.queued: list[str] = []

    @contextmanager
    def spinner(self, label: str) -> Iterator[None]:
        entry = (label, time.monotonic())
        self._labels.append(entry)
        self._screen.refresh()
        try:
            yield
        finally:
            self._labels.remove(entry)
            self._screen.refresh()

    def lines(self, width: int) -> list[Line]:
        running = [running for running in self.calls.values() if running.call.parent is None]
        groups = [
            [line for call in running for line in self._call(call, width, 5 if len(running) < 3 else 1)],
            self._progress(width),
            self.waiting(width),
        ]
        return [line for group in groups if group for line in ([], *group)]

    def waiting(self, width: int) -> list[Line]:
        return [clip([("dim", "↳ "), ("", text)], width) for text in (*self.steering, *self.queued)]

    def _call(self, running: RunningCall, width: int, rows: int) -> list[Line]:
        seconds = time.monotonic() - running.since
        facts = ([counted(running.steps, "call")] if running.steps > 0 else []) + (
            [duration(seconds)] if seconds >= 2 else []
        )
        lines = [blocks.call_line(("class:accent", "○ "), running.call, ("dim", ", ".join(facts)), width)]
        if latest := running.latest:
            return lines + blocks.output_tail(f"{label(latest.name)} {one_line(latest.subject)}", width, 1)
        return lines + blocks.output_tail(running.output, width, rows)

    def _progress(self, width: int) -> list[Line]:
        if not self._labels:
            return []
        self._screen.refresh_in(_SPIN_SECONDS)
        label, since = self._labels[-1]
        seconds = time.monotonic() - since
        glyph = _SPINNER[int(seconds / _SPIN_SECONDS) % len(_SPINNER)]
        facts = f" {duration(seconds)} · esc to interrupt"
        lines = [clip([("class:accent", f"{glyph} "), ("class:accent", f"{label}…"), ("dim", facts)], width)]
        unfinished = [number for number, todo in enumerate(self.todos) if todo["status"] != "completed"]
        if unfinished:
            first = max(0, min(unfinished[0] - 1, len(self.todos) - _TODO_ROWS))
            lines += blocks.todo_list(self.todos[first : first + _TODO_ROWS], width)
        return lines
