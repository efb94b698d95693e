"""Turns a session's events into the protocol's updates, and sends them in order."""

import asyncio
import itertools
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import acp
from acp import schema

from benthic.agent import events
from benthic.agent.events import ApprovalRequest, ToolFinished, ToolStarted
from benthic.base.text import fenced, one_line, visible
from benthic.tools.display import Diff, Diffs, label, outcome_line, shows_all

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$]")
SHOWN_CHARACTERS = 20_000  # of one result
_KINDS = {
    "read": ("read_file", "read_job"),
    "edit": ("write_file", "edit_file", "apply_patch"),
    "search": ("ls", "glob", "grep", "search_memory"),
    "execute": ("execute", "write_job", "stop_job"),
    "fetch": ("web_search", "fetch_url", "http_request"),
    "think": ("task", "write_todos"),
}
_HUNK = re.compile(r"^@@ -\d+,\d+ \+(\d+),\d+ @@\n", re.MULTILINE)
_OUTPUT_SECONDS = 0.2  # an update replaces all of a call's output, so they are spaced out


def escaped(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(visible(line).split()))


def block(text: str, language: str = "") -> str:
    return fenced(visible(text), language)


def plain(text: str) -> str:
    return block(text) if "\n" in text.strip() else escaped(text)


def table(rows: Sequence[Sequence[str]], header: Sequence[str] | None) -> str:
    heading = header or [""] * len(rows[0])
    lines = (heading, ["---"] * len(heading), *rows)
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)


class Outbox:
    def __init__(self, client: acp.Client) -> None:
        self.session_id = ""
        self._client = client
        self._updates: asyncio.Queue[Any] = asyncio.Queue()
        self._sending: asyncio.Task[None] | None = None

    def open(self) -> None:
        """Until this is called, updates wait."""
        self._sending = self._sending or asyncio.create_task(self._send_all())

    def put(self, update: Any) -> None:
        self._updates.put_nowait(update)

    async def flush(self) -> None:
        await self._updates.join()

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send_all(self) -> None:
        while True:
            update = await self._updates.get()
            with suppress(ConnectionError, ValueError):  # the editor has gone, or JSON can't hold it
                await self._client.session_update(session_id=self.session_id, update=update)
            self._updates.task_done()


def heading(call: ToolStarted | ApprovalRequest, cwd: str) -> dict[str, Any]:
    """The fields that name a call."""
    kind = next((kind for kind, names in _KINDS.items() if call.name in names), "other")
    kind = "edit" if call.name == "execute" and call.subject.startswith("apply_patch ") else kind
    title = call.subject if call.name == "execute" else f"{label(call.name)} {call.subject}"
    file = call.args.get("file_path") if kind in ("read", "edit") else None
    return {
        "tool_call_id": call.id,
        "title": one_line(title) + (" (subagent)" if call.parent else ""),
        "kind": kind,
        "raw_input": call.args,
        "locations": [schema.ToolCallLocation(path=_absolute(file, cwd))] if isinstance(file, str) else [],
    }


def preview(request: ApprovalRequest, cwd: str) -> list[Any]:
    """Everything that the call would run or change, since the title may be cut short."""
    shown, args = request.preview, request.args_to_show
    content: list[Any] = [text(plain(request.reason))]
    if shown and (shown["kind"] == "diff" or shown["kind"] == "diffs"):
        content += diffs(shown, cwd)
        args = {} if shows_all(shown) else args
    elif shown:
        content.append(text(plain(outcome_line(shown, ""))))
    if request.name == "execute" and isinstance(args.get("command"), str):
        content.append(text(block(args.pop("command"), "sh")))
    if args:
        content.append(text(block(json.dumps(args, ensure_ascii=False, indent=2), "json")))
    return content


def result(end: ToolFinished, cwd: str) -> list[Any]:
    if end.display and end.display["kind"] == "diffs":
        return diffs(end.display, cwd)
    if end.display and end.display["kind"] == "diff" and end.display["diff"]:
        return diffs(end.display, cwd)
    left_out = len(end.text) - SHOWN_CHARACTERS
    more = f"\n[{left_out:,} more characters]" if left_out > 0 else ""
    return [text(block(end.text[:SHOWN_CHARACTERS] + more))]


def diffs(diff: Diff | Diffs, cwd: str) -> list[Any]:
    """One for each hunk: a thread keeps hunks, not whole files."""
    if diff["kind"] == "diffs":  # the protocol's diffs can't say that a file moves or goes
        return [
            part
            for each in diff["diffs"]
            for part in (text(escaped(f"{each['path']}: {outcome_line(each, '')}")), *diffs(each, cwd))
        ]
    path = _absolute(diff["path"], cwd)
    return [
        schema.FileEditToolCallContent(
            path=path, old_text=None if diff["created"] else _side(hunk, "-"), new_text=_side(hunk, "+")
        )
        for hunk in _HUNK.split(diff["diff"])[2::2]
    ]


def text(content: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=content))


def _side(hunk: str, sign: str) -> str:
    lines = hunk.split("\n")
    return "".join(
        line[1:] + ("" if following.startswith("\\ No newline") else "\n")
        for line, following in itertools.pairwise(lines)
        if line[0] in (" ", sign)
    )


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(path)))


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
                    self.end_call(call_id, "failed", [text("Stopped.")])

    def say(self, text: str) -> None:
        self.write(plain(text))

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
            self._put(schema.ToolCallStart(status=status, **heading(call, self.cwd)))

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
        self.end_call(end.id, "completed" if end.status == "ok" else "failed", result(end, self.cwd))
        if end.display and end.display["kind"] == "todos" and end.parent is None:
            entries = [schema.PlanEntry(priority="medium", **todo) for todo in end.display["todos"]]
            self._put(schema.AgentPlanUpdate(entries=entries))

    def _add_output(self, output: events.ToolOutput) -> None:
        self._output[output.id] = (self._output.get(output.id, "") + output.text)[-SHOWN_CHARACTERS:]
        if output.id not in self._unsent_output:
            self._unsent_output.add(output.id)
            asyncio.get_running_loop().call_later(_OUTPUT_SECONDS, self._send_output, output.id)

    def _send_output(self, call_id: str) -> None:
        self._unsent_output.discard(call_id)
        if output := self._output.get(call_id):
            content: list[Any] = [text(block(output))]
            self._put(schema.ToolCallProgress(tool_call_id=call_id, content=content))
