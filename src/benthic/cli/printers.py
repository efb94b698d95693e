"""Shows a headless run's events: as text for people, or as JSON lines for programs."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from benthic.agent import events
from benthic.base.console import say, warn
from benthic.base.text import counted, one_line, visible
from benthic.pricing import dollars
from benthic.session.cost import Tally
from benthic.tools.display import diff_text, diffs_in, outcome_line

JSON_FORMAT_VERSION = 1
_ENDINGS = {
    "interrupted": "Interrupted.",
    "timeout": "Stopped by --timeout.",
    "max_cost": "Stopped by --max-cost.",
    "max_turns": "Stopped by --max-turns.",
}
_DIFF_LINES = 20
_SLOW_TOOLS = ("execute", "task")  # announced when they start; the rest when they end


class Printer:
    """Writes only what must reach the user however the output is formatted, all of it on stderr."""

    def __init__(self) -> None:
        self._subjects: dict[str, str] = {}
        self._tally = Tally()
        self.resume_flags: Sequence[str] = ()  # what a thread doesn't remember
        self.how_to_go_on: Callable[[str], str] = self._resume_command

    def __call__(self, event: events.Event) -> None:
        self._tally.observe(event)
        self.show(event)
        match event:
            case events.TurnStarted(model=model) if model.startswith("replay:"):
                warn("note: The model is scripted: its turns are read from a file. The tools are real.")
            case events.ToolStarted():
                self._subjects[event.id] = f"{event.name} {one_line(event.subject, 120)}"
            case events.ToolFinished():
                subject = self._subjects.pop(event.id, event.name)
                if event.flag:
                    warn(f"refused: {subject} (to allow it, pass {event.flag})")
                for diff in diffs_in(event.display):
                    if diff.get("memory"):
                        warn(f"note: Saved to memory: {diff['path']} ({outcome_line(diff, '')})")
            case events.Reply(truncated=True, final=True):
                warn("note: The reply hit the model's output limit.")
            case events.Notice():
                warn(f"note: {event.text}")
            case events.TurnEnded(status="error"):
                warn(f"error: {event.error}")
            case events.TurnEnded() if event.status in _ENDINGS:
                hint = f" To go on: {self.how_to_go_on(event.thread_id)}" if event.thread_id else ""
                warn(_ENDINGS[event.status] + hint)

    def show(self, event: events.Event) -> None:
        raise NotImplementedError

    def _resume_command(self, thread_id: str) -> str:
        return shlex.join(["dcode", "-r", thread_id, "-n", "continue", *self.resume_flags])


class AnswerPrinter(Printer):
    def show(self, event: events.Event) -> None:
        if isinstance(event, events.TurnEnded) and event.answer:
            say(event.answer.rstrip())
        elif isinstance(event, events.TurnStarted) and event.tracing:
            warn(f"✓ LangSmith tracing: '{event.tracing}'")


class JsonPrinter(Printer):
    def __init__(self, *, stream: bool) -> None:
        super().__init__()
        self._stream = stream

    def show(self, event: events.Event) -> None:
        if not self._stream and isinstance(
            event, events.TextDelta | events.ReasoningDelta | events.ToolOutput
        ):
            return
        fields = {"type": events.type_of(event), **asdict(event)}
        if isinstance(event, events.TurnEnded):
            fields |= {"type": "result", "cost_usd": self._tally.cost, "schema_version": JSON_FORMAT_VERSION}
        print(json.dumps(fields), flush=True)


class ProgressPrinter(Printer):
    def __init__(self, *, stream: bool) -> None:
        super().__init__()
        self._stream = stream
        self._mid_line = False
        self._last_call: str | None = None

    def show(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted():
                model = "scripted model" if event.model.startswith("replay:") else event.model
                self._aside(f"{model} · {event.cwd} · thread {event.thread_id}")
                if event.tracing:
                    self._aside(f"✓ LangSmith tracing: '{event.tracing}'")
            case events.TextDelta() if self._stream:
                self._write(event.text)
            case events.Reply(parent=None):
                self._write("" if self._stream else event.text)
                self._end_line()
            case events.Notice() | events.ModelStarted(parent=None):
                self._end_line()  # such as a retry, after a reply that broke off
            case events.ToolStarted() if event.name in _SLOW_TOOLS:
                self._aside(f"● {event.name} {one_line(event.subject, 120)}", event.parent)
                self._last_call = event.id
            case events.ToolFinished():
                self._finished(event)
            case events.TurnEnded() if event.turns:
                self._aside(" · ".join(self._totals(event)))

    def _totals(self, ended: events.TurnEnded) -> Iterator[str]:
        usage, cost = ended.usage, self._tally.cost
        yield counted(ended.turns, "model call")
        if usage.input_tokens:
            cached = f"{usage.cache_read_tokens:,} cached"
            yield f"{usage.input_tokens:,} tokens in ({cached}), {usage.output_tokens:,} out"
        if cost is not None:
            yield dollars(cost)

    def _finished(self, event: events.ToolFinished) -> None:
        if event.id != self._last_call:
            self._aside(f"● {self._subjects.get(event.id, event.name)}", event.parent)
        self._last_call = None
        self._aside(f"  └ {outcome_line(event.display, event.text)}", event.parent)
        details: list[str] = []
        if diffs_in(event.display):
            details = diff_text(event.display).splitlines()
        elif event.display and event.display["kind"] == "command":
            details = event.display["tail"].splitlines()
        for line in details[:_DIFF_LINES]:
            self._aside(f"    {line[:200]}", event.parent)
        if len(details) > _DIFF_LINES:
            self._aside(f"    … {counted(len(details) - _DIFF_LINES, 'more line')}", event.parent)

    def _write(self, text: str) -> None:
        if text:
            print(visible(text), end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _aside(self, text: str, parent: str | None = None) -> None:
        self._end_line()
        line = ("    " if parent else "") + visible(text)
        print(f"\x1b[2m{line}\x1b[0m" if self._dim else line, flush=True)

    @property
    def _dim(self) -> bool:
        return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
