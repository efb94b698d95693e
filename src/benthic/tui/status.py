"""What is going on: the banner, the spinner, running calls, the todo list and the line under the prompt."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from benthic.agent.events import Status, ToolStarted
from benthic.base.frozen import frozen
from benthic.base.text import counted, duration, one_line
from benthic.policy.modes import Mode
from benthic.pricing import dollars
from benthic.session.launch import Launch
from benthic.tools.display import TodoItem, label
from benthic.tui import blocks
from benthic.tui.lines import Line, clip, from_home, line_width, paragraph, short_count
from benthic.tui.screen import Screen

if TYPE_CHECKING:
    from benthic.session.session import Session

TITLE: Line = [("class:accent bold", "≋ "), ("bold", "Benthic")]
_MODE_LOOKS = {
    Mode.ASK: ("", "ask"),
    Mode.PLAN: ("class:accent bold", "plan"),
    Mode.AUTO: ("class:caution bold", "auto-approve"),
}
_SPINNER = "·•●•"
_SPIN_SECONDS = 0.2
_KEPT_OUTPUT = 4000
_TODO_ROWS = 8


def fact_lines(facts: Mapping[str, str], width: int) -> list[Line]:
    rows = (paragraph(fact, width, marker=("dim", f"  {name:<6}  ")) for name, fact in facts.items())
    return [line for row in rows for line in row]


def banner(launch: Launch, width: int) -> list[Line]:
    settings = launch.settings
    facts = {
        "model": launch.model.spec,
        "agent": settings.agent_name,
        "folder": from_home(settings.project.user_cwd, settings.paths.home),
    }
    if launch.thread:
        facts["thread"] = launch.thread.id
    lines = [TITLE, *fact_lines(facts, width)]
    if launch.tracing:
        lines += paragraph(
            f"LangSmith tracing: '{launch.tracing.project}'", width, marker=("class:good", "✓ ")
        )
    return lines


def status_line(mode: Mode, session: "Session | None", width: int) -> Line:
    line: Line = [("", "  "), _MODE_LOOKS.get(mode, ("class:good bold", mode.value))]
    line += [("dim", f" · {fact}") for fact in (_figures(session) if session else ["starting"])]
    model, effort = (session.model.name, session.model.effort) if session else ("", None)
    for extra in (effort and f"effort {effort}", model, "shift+tab toggles auto-approve"):
        if extra and line_width([*line, ("", f" · {extra}")]) <= width:
            line.append(("dim", f" · {extra}"))
    return clip(line, width)


def _figures(session: "Session") -> list[str]:
    used, window, usage = session.context_tokens, session.context_window, session.tally.usage
    figures = [f"context {used / window:.0%}" if window else f"context {short_count(used)}"]
    figures.append(f"{short_count(usage.input_tokens + usage.output_tokens)} tokens")
    if (cost := session.tally.cost) is not None:
        figures.append(dollars(cost))
    return figures


@dataclass
class RunningCall:
    call: ToolStarted
    since: float = field(default_factory=time.monotonic)
    output: str = ""
    steps: int = 0  # this and `latest` follow a subagent's calls
    latest: ToolStarted | None = None

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-_KEPT_OUTPUT:]


@frozen
class TurnEnding:
    status: Status


class TurnActivity:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._labels: list[tuple[str, float]] = []
        self.calls: dict[str, RunningCall] = {}
        self.todos: Sequence[TodoItem] = ()
        self.steering: list[str] = []
        self.queued: list[str] = []
        self.ended: TurnEnding | None = None  # of the last piece of work, until a key is pressed
        self.seen_at = 0.0  # when one last was
        self.can_background: Callable[[], bool] = lambda: False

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
        facts = [counted(running.steps, "call")] if running.steps else []
        if seconds >= 2:
            facts.append(duration(seconds))
        if seconds >= 5 and running.call.name == "execute" and self.can_background():
            facts.append("ctrl+b backgrounds it")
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
