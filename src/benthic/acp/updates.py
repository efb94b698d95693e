"""Turns a session's events into the protocol's updates."""

import asyncio
from typing import Any

from acp import schema
from benthic.acp import calls, markdown
from benthic.acp.outbox import Outbox
from benthic.agent import events
from benthic.base.text import one_line

_OUTPUT_SECONDS = 0.2  # an update replaces all of a call's output, so they are spaced out


class Updates:
    def __init__(self, outbox: Outbox) -> None:
        self.cwd = ""
        self.truncated = False  # the last reply hit the model's output limit
        self._put = outbox.put
        self._open_calls: set[str] = set()
        self._output: dict[str, str] = {}
        self._unsent_output: set[str] = set()
        self._streaming = False
        self._after_text = False

    def show(self, event: events.Event) -> None:
        match event:
            case events.UserMessage():
                self._after_text = False
                self._put(schema.UserMessageChunk(content=schema.TextContentBlock(text=event.text)))
            case events.ModelStarted(parent=None) if self._streaming:
                self.say("That reply broke off. Starting it again.")
            case events.ReasoningDelta():
                self._put(schema.AgentThoughtChunk(content=schema.TextContentBlock(text=event.text)))
            case events.TextDelta() if event.text:
                self._write(event.text, new_paragraph=not self._streaming)
                self._streaming = True
            case events.Reply(parent=None):
                if event.text and not self._streaming:
                    self._write(event.text, new_paragraph=True)
                self._streaming, self.truncated = False, event.truncated
            case events.ToolStarted():
                self.begin_call(event, "in_progress")
            case events.ToolOutput() if event.id in self._open_calls:
                self._add_output(event)
            case events.ToolFinished():
                self._finish_call(event)
            case events.Notice():
                self.say(event.text)
            case events.TurnEnded():
                self._streaming = False
                for call_id in list(self._open_calls):
                    self.end_call(call_id, "failed", [calls.text("Stopped.")])

    def say(self, text: str) -> None:
        self.write(markdown.plain(text))

    def write(self, text: str) -> None:
        """A paragraph of Markdown that is ours, not the model's."""
        self._streaming = False
        self._write(text, new_paragraph=True)

    def begin_message(self) -> None:
        self._after_text = self.truncated = False

    def begin_call(self, call: events.ToolStarted | events.ApprovalRequest, status: Any) -> None:
        if call.id in self._open_calls:
            self._put(schema.ToolCallProgress(tool_call_id=call.id, status=status))
        else:
            self._open_calls.add(call.id)
            self._after_text = False
            self._put(schema.ToolCallStart(status=status, **calls.heading(call, self.cwd)))

    def end_call(self, call_id: str, status: Any, content: list[Any]) -> None:
        self._open_calls.discard(call_id)
        self._output.pop(call_id, None)
        self._put(schema.ToolCallProgress(tool_call_id=call_id, status=status, content=content))

    def show_title(self, text: str) -> None:
        self._put(schema.SessionInfoUpdate(title=one_line(text, 120)))

    def _write(self, text: str, *, new_paragraph: bool) -> None:
        gap = "\n\n" if new_paragraph and self._after_text else ""  # editors join chunks end to end
        self._after_text = True
        self._put(schema.AgentMessageChunk(content=schema.TextContentBlock(text=gap + text)))

    def _finish_call(self, end: events.ToolFinished) -> None:
        self.end_call(end.id, "completed" if end.status == "ok" else "failed", calls.result(end, self.cwd))
        if end.display and end.display["kind"] == "todos" and end.parent is None:
            entries = [schema.PlanEntry(priority="medium", **todo) for todo in end.display["todos"]]
            self._put(schema.AgentPlanUpdate(entries=entries))

    def _add_output(self, output: events.ToolOutput) -> None:
        self._output[output.id] = (self._output.get(output.id, "") + output.text)[-calls.SHOWN_CHARACTERS :]
        if output.id not in self._unsent_output:
            self._unsent_output.add(output.id)
            asyncio.get_running_loop().call_later(_OUTPUT_SECONDS, self._send_output, output.id)

    def _send_output(self, call_id: str) -> None:
        self._unsent_output.discard(call_id)
        if output := self._output.get(call_id):
            content: list[Any] = [calls.text(markdown.block(output))]
            self._put(schema.ToolCallProgress(tool_call_id=call_id, content=content))
