"""Turns a session's events into scrollback."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.text import counted, duration, one_line
from benthic.tools.display import Display, diffs_in, outcome_line
from benthic.tui import blocks
from benthic.tui.lines import Line, paragraph
from benthic.tui.screen import Screen
from benthic.tui.status import RunningCall, TurnActivity

if TYPE_CHECKING:
    from benthic.tui.markdown import MarkdownStream

_DIFF_ROWS = 40
_OUTPUT_ROWS = 5
_REPLAYED_TURNS = 3
_REPLAYED_EVENTS = 80
_ENDINGS = {
    "interrupted": "Interrupted. Finished work is kept.",
    "timeout": "Stopped at the time limit.",
    "max_cost": "Stopped at --max-cost. To go on, quit and resume with `dcode -r`.",
    "max_turns": "Stopped at --max-turns. Send a message to go on.",
}


class Transcript:
    def __init__(self, screen: Screen, activity: TurnActivity) -> None:
        self._screen = screen
        self._activity = activity
        self._reply: MarkdownStream | None = None
        self._reasoning = ""
        self._step_began = 0.0
        self._after_one_liner = False
        self._todos_changed = False
        self._folded: Callable[[int], list[Line]] | None = None
        self._asked: dict[str, events.ApprovalRequest] = {}
        self.reviewed: dict[str, Display | None] = {}  # previews that an approval left in scrollback
        self.rejected: dict[str, str] = {}  # the reason that the user gave
        self.folds_output = True
        screen.before_frame.append(self._print_final_text)

    def print(self, lines: Sequence[Line], *, gap: bool = True) -> None:
        self._print_final_text()
        self._screen.print(lines, gap=gap)
        self._after_one_liner = False

    def asked_about(self, request: events.ApprovalRequest) -> str:
        """Have a call's outcome shown, whoever made it. Returns the task of the subagent that did."""
        self._asked[request.id] = request
        task = self._activity.calls.get(request.parent or "")
        return task.call.subject if task else ""

    def unfold(self) -> None:
        if self._folded:
            self.print(self._folded(self._screen.width))

    def live_lines(self, width: int) -> list[Line]:
        if self._reasoning:
            return [[], *paragraph(self._reasoning[-600:].strip(), width, "dim italic")[-2:]]
        return self._reply.tail(width) if self._reply else []

    def show(self, event: events.Event) -> None:
        width, calls = self._screen.width, self._activity.calls
        match event:
            case events.UserMessage():
                self.print(blocks.said(event.text, width))
            case events.ModelStarted(parent=None):
                self._begin_step(event.steering)
            case events.ReasoningDelta():
                self._reasoning += event.text
            case events.TextDelta():
                self._add_text(event.text)
            case events.Reply(parent=None):
                if not self._reply:
                    self._add_text(event.text)
                self._end_reply()
                if event.truncated:
                    self.print(blocks.warning("The reply hit the model's output limit.", width))
            case events.ToolStarted() if event.id not in calls:
                calls[event.id] = RunningCall(event)
                if task := calls.get(event.parent or ""):
                    task.steps, task.latest = task.steps + 1, event
            case events.ToolOutput() if event.id in calls:
                calls[event.id].add_output(event.text)
            case events.ToolFinished() if event.id in calls:
                self._finish_call(calls.pop(event.id).call, event)
            case events.Notice():
                self.print(blocks.warning(event.text, width))
            case events.TurnEnded():
                self._end_turn(event)
        self._screen.refresh()

    def replay(self, history: Sequence[events.Event], advice: str) -> None:
        """Show the last turns. `advice` says how to see the others."""
        starts = [number for number, event in enumerate(history) if isinstance(event, events.UserMessage)]
        first = max(min(starts[-_REPLAYED_TURNS:], default=0), len(history) - _REPLAYED_EVENTS)
        if first:
            self.print([[("dim", f"Earlier steps are not shown. {advice}")]])
        self._activity.todos = ()
        for event in history[first:]:
            self.show(event)
        self._print_todos()

    def _begin_step(self, steering: int) -> None:
        if self._reply:
            self._reply = None
            self.print([[("dim", "That reply broke off. Starting it again.")]])
        self._reasoning, self._step_began = "", time.monotonic()
        for text in self._activity.steering[:steering]:
            self.show(events.UserMessage(text))
        del self._activity.steering[:steering]

    def _add_text(self, text: str) -> None:
        from benthic.tui.markdown import MarkdownStream

        self._fold_reasoning()
        if text:
            self._reply = self._reply or MarkdownStream()
            self._reply.add(text)

    def _print_final_text(self) -> None:
        if self._reply and (lines := self._reply.take(self._screen.width)):
            self._screen.print(lines, gap=False)
            self._after_one_liner = False

    def _end_reply(self) -> None:
        self._fold_reasoning()
        reply, self._reply = self._reply, None
        if reply:
            self.print(reply.finish(self._screen.width), gap=False)

    def _fold_reasoning(self) -> None:
        reasoning, self._reasoning = self._reasoning.strip(), ""
        if reasoning:
            self._folded = lambda width: paragraph(reasoning, width, "dim italic")
            seconds = duration(max(1, time.monotonic() - self._step_began))
            self.print([[("dim italic", f"Thought for {seconds}"), ("dim", " · ctrl+o shows it")]])

    def _finish_call(self, call: events.ToolStarted, end: events.ToolFinished) -> None:
        display, width, was_asked = end.display, self._screen.width, self._asked.pop(end.id, None)
        reason = self.rejected.pop(end.id, end.reason if end.outcome == "rejected" else None)
        if end.status == "refused" and reason is not None:
            self.print(blocks.rejected_call(call, reason, width))
            return
        if end.outcome == "cut_off" and not display:
            self.print([blocks.stopped_call(call, width)])
            return
        if end.status == "refused" and (was_asked or end.outcome == "unanswered"):
            self.print(blocks.finished_call(call, end, width, refused="not run"))
            return
        if end.parent and not diffs_in(display):
            if was_asked or end.status == "refused" or call.name == "execute":
                self.print(blocks.finished_call(call, end, width), gap=not self._after_one_liner)
                self._after_one_liner = True
            return
        if display and display["kind"] == "todos":
            self._activity.todos, self._todos_changed = display["todos"], True
            return
        lines = blocks.finished_call(call, end, width)
        reviewed = self.reviewed.pop(end.id, None)
        if display and (display["kind"] == "diff" or display["kind"] == "diffs") and display != reviewed:
            diff = display
            lines += blocks.diff_lines(diff, width, _DIFF_ROWS)
            if more := sum(max(0, each["diff"].count("\n") - _DIFF_ROWS) for each in diffs_in(diff)):
                lines += self._fold(counted(more, "more line"), lambda width: blocks.diff_lines(diff, width))
        elif display and display["kind"] == "command" and not self.folds_output:
            lines += blocks.whole_output(end.text, width) if display["tail"] else []
        elif display and display["kind"] == "command":
            lines += blocks.output_tail(display["tail"], width, _OUTPUT_ROWS)
            if end.text.count("\n") > _OUTPUT_ROWS:
                lines += self._fold("more output", lambda width: blocks.whole_output(end.text, width))
        self.print(lines, gap=not (self._after_one_liner and len(lines) == 1))
        self._after_one_liner = len(lines) == 1

    def _fold(self, what: str, whole: Callable[[int], list[Line]]) -> list[Line]:
        self._folded = whole
        return [[("dim", f"  … {what} · ctrl+o shows all")]]

    def _print_todos(self) -> None:
        if self._todos_changed and (todos := list(self._activity.todos)):
            done = outcome_line({"kind": "todos", "todos": todos}, "")
            heading = [("class:accent", "● "), ("bold", "Todos"), ("dim", f" · {done}")]
            self.print([heading, *blocks.todo_list(todos, self._screen.width)])
        self._todos_changed = False

    def _end_turn(self, end: events.TurnEnded) -> None:
        width = self._screen.width
        self._end_reply()
        for running in self._activity.calls.values():
            self.print([blocks.stopped_call(running.call, width)])
        for asked in self._asked.values():
            if asked.id not in self._activity.calls:
                call = events.ToolStarted(asked.id, asked.name, asked.args, asked.subject)
                self.print([blocks.call_line(("class:caution", "○ "), call, ("dim", "not run"), width)])
        self._activity.calls.clear()
        self._activity.steering.clear()
        self._asked.clear()
        self.reviewed.clear()
        self.rejected.clear()
        self._print_todos()
        if end.error:
            self.print(blocks.error(one_line(end.error, 600), width))
        elif end.status in _ENDINGS:
            self.print(blocks.warning(_ENDINGS[end.status], width))
