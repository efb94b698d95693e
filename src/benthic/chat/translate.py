"""Translates what a LangGraph server streams and stores into our events. The graph may be anybody's."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from benthic.agent import events
from benthic.base.text import fenced
from benthic.tools.display import Display, diff_text, outcome_line, summary

Json = dict[str, Any]
STREAM_MODES: Final = ("messages-tuple", "updates")
_ROLES = {"user": "human", "assistant": "ai", "AIMessageChunk": "ai"}
_SUBJECTS = ("command", "pattern", "file_path", "description", "query", "url", "path")
_TOOLS_NODE = "tools"
_LANGCHAINS_REJECTION = re.compile(r"User rejected the tool call for `[^`]*`(?: with reason: (.*))?", re.S)
UNKNOWN = "unknown "  # starts the ID of a call that we know only from a question about it


class Translator:
    """Shows each message once, whether it comes in a stream, in a repeat of one, or in a thread's state."""

    def __init__(self, emit: Callable[[events.Event], None]) -> None:
        self._emit = emit
        self.rejected: set[str] = set()  # by ID. A server words a rejection as it likes
        self.shows_chunks = True
        self._seen: set[str] = set()
        self._calls: dict[str, events.ToolStarted] = {}  # those with no result yet
        self._running: set[str] = set()  # those of them that a front end now shows
        self._parents: dict[str, str] = {}  # the `task` call, by its subagent's namespace
        self._streamed = ""
        self._streamed_by: str | None = None
        self._stored_step = -1  # a stream that is joined late repeats those up to here

    def part(self, event: str, data: Any) -> None:
        """Take one event of a run's stream."""
        kind, *namespace = event.split("|")
        scope = next((each for each in namespace if each.partition(":")[0] == _TOOLS_NODE), None)
        if kind == "metadata":  # a run begins, or begins its step again
            self._streamed, self._streamed_by = "", None
        elif event == "values":  # in a run that another client began
            for message in messages_in(data):
                if message.get("id"):
                    self._message(message, None)
        elif kind == "messages" and self.shows_chunks:
            step = data[1].get("langgraph_step")
            if namespace or step is None or step > self._stored_step:
                self._chunk(data[0], data[1], scope)
        elif kind == "updates" and isinstance(data, dict):
            for update in (each for updates in data.values() for each in _listed(updates)):
                # One with no ID could not be told from its copy in the state, so it waits for that.
                for message in messages_in(update):
                    if message["type"] == "tool" or (message["type"] == "ai" and message.get("id")):
                        self._message(message, self._parent(scope))

    def state(self, state: Json) -> None:
        """Take whatever is new in a thread's state."""
        self._stored_step = (state.get("metadata") or {}).get("step", -1)
        for position, message in enumerate(messages_in(state.get("values"))):
            self._message({**message, "id": message.get("id") or f"{position} {text_of(message)}"}, None)

    def result(self, values: Any) -> None:
        """Show what a finished run gave in place of a message."""
        for call in self.unanswered():
            if call.id.startswith(UNKNOWN):
                verdict = ("error", "Rejected.") if call.id in self.rejected else ("success", "approved")
                self._finish(self._calls.pop(call.id), {"status": verdict[0], "content": verdict[1]})
        if isinstance(values, dict) and "messages" in values:
            values = values.get("structured_response")
        if values not in (None, {}):
            self._reply(fenced(as_text(values), "json"), events.Usage(), final=True)

    def skip(self, message: Json) -> None:
        """Never show this message, which we are sending."""
        self._seen.add(_key(message))

    def unanswered(self) -> list[events.ToolStarted]:
        return list(self._calls.values())

    def reopen(self, asked_about: Iterable[events.ApprovalRequest] = ()) -> None:
        """Show the calls that have no result as running again. A subagent's may be known only as requests."""
        known = [events.ToolStarted(r.id, r.name, r.args, r.subject, r.parent) for r in asked_about]
        for call in (*self.unanswered(), *known):
            self._start(self._calls.get(call.id, call))

    def send_to(self, emit: Callable[[events.Event], None]) -> None:
        """Go on with a front end that shows no call as running."""
        self._emit = emit
        self._running.clear()

    def close(self, not_run: Collection[str] = (), *, may_go_on: bool = False) -> None:
        """End the calls that have no result, though a later run may yet give them one."""
        self._streamed = ""
        subagents_first = sorted(self.unanswered(), key=lambda call: call.parent is None)
        for call in subagents_first:
            if call.id in self._running:
                self._running.remove(call.id)
                is_safe = call.id in not_run or call.id in self.rejected
                display = summary("may still be running") if may_go_on and not is_safe else None
                ended = _finished(call, missing_result(may_have_run=not is_safe), display)
                self._emit(replace(ended, outcome="rejected") if call.id in self.rejected else ended)

    def abandon(self) -> None:
        """The thread has gone on without the results that it lacks."""
        self.close()
        self._calls.clear()

    def _chunk(self, raw: Any, metadata: Json, scope: str | None) -> None:
        message, node = _normal(raw), metadata.get("langgraph_node")
        if scope and isinstance(parent := metadata.get("task_call_id"), str):
            self._parents[scope] = parent
        if message["type"] == "tool":  # it comes as each call ends, and the update only after all
            self._message(message, self._parent(scope))
        elif raw.get("type") == "AIMessageChunk" and not (
            scope or node == _TOOLS_NODE or _key(message) in self._seen
        ):
            if (step := metadata.get("langgraph_checkpoint_ns", "")) != self._streamed_by:
                self._end_stream()
                self._emit(events.ModelStarted(0))
            self._streamed_by = step
            if reasoning := _reasoning(message):
                self._emit(events.ReasoningDelta(reasoning))
            if text := text_of(message):
                self._streamed += text
                self._emit(events.TextDelta(text))

    def _parent(self, scope: str | None) -> str | None:
        """If the server doesn't say which of several calls a step belongs to, it goes under none of them."""
        if scope and scope not in self._parents:
            leads = [call.id for call in self.unanswered() if call.parent is None]
            return leads[0] if len(leads) == 1 else scope
        return scope and self._parents[scope]

    def _message(self, message: Json, parent: str | None) -> None:
        if _key(message) in self._seen:
            return
        if message["type"] == "tool" and not (answered := self._call_of(message)):
            return
        self._seen.add(_key(message))
        marks = _marks(message)
        if message["type"] == "tool":
            assert answered
            self._finish(self._calls.pop(answered.id), message)
        elif message["type"] == "human" and "note" not in marks:
            self.abandon()
            self._emit(events.UserMessage(text_of(message)))
        elif message["type"] == "ai":
            calls, text = message.get("tool_calls") or [], text_of(message)
            earlier, usage = marks.get("earlier", 0), events.Usage.of(message.get("usage_metadata") or {})
            if parent:
                self._emit(events.Reply(text, not calls, False, usage, parent=parent))
            else:
                self._reply(text[earlier:], usage, final=not calls, earlier=text[:earlier])
            for call in calls:
                args = call.get("args") or {}
                self._start(events.ToolStarted(call["id"], call["name"], args, subject_of(args), parent))

    def _call_of(self, result: Json) -> events.ToolStarted | None:
        namesakes = (
            c for c in self.unanswered() if c.id.startswith(UNKNOWN) and c.name == result.get("name")
        )
        return self._calls.get(result.get("tool_call_id", "")) or next(namesakes, None)

    def _reply(self, text: str, usage: events.Usage, *, final: bool, earlier: str = "") -> None:
        if text and not (text.startswith(self._streamed) or self._streamed.endswith(text)):
            self._end_stream()  # the graph stored other words than its model wrote
        if text.startswith(self._streamed) and (rest := text[len(self._streamed) :]):
            self._emit(events.TextDelta(rest))
        self._streamed = ""
        self._emit(events.Reply(text, final, False, usage, earlier=earlier))

    def _end_stream(self) -> None:
        streamed, self._streamed = self._streamed, ""
        if streamed:
            self._emit(events.Reply(streamed, False, False, events.Usage()))

    def _start(self, call: events.ToolStarted) -> None:
        self._calls[call.id] = call
        if call.id not in self._running:
            self._running.add(call.id)
            self._emit(call)

    def _finish(self, call: events.ToolStarted, result: Json) -> None:
        if call.id not in self._running:
            self._emit(call)
        self._running.discard(call.id)
        artifact = result.get("artifact")
        is_ours = isinstance(artifact, dict) and {"subject", "display", "notes"} <= artifact.keys()
        display = checked_display(result["artifact"]["display"]) if is_ours else None
        ended = _finished(call, result, display)
        if ended.status == "failed" and not ended.outcome:
            told = _LANGCHAINS_REJECTION.match(ended.text)
            if told or call.id in self.rejected:
                ended = replace(ended, status="refused", outcome="rejected", reason=(told and told[1]) or "")
        self._emit(ended)


def missing_result(*, may_have_run: bool) -> Json:
    """What stands for the result of a call that has none."""
    text, outcome = (events.CUT_OFF, "cut_off") if may_have_run else (events.UNANSWERED, "unanswered")
    return {"content": text, "status": "error", "response_metadata": {"benthic": {"outcome": outcome}}}


def _finished(call: events.ToolStarted, result: Json, display: Display | None) -> events.ToolFinished:
    failed = result.get("status") == "error"
    ended = events.ToolFinished.of(
        call.id, call.name, text_of(result), display, _marks(result), failed=failed
    )
    return replace(ended, parent=call.parent)


def _marks(message: Json) -> Json:
    return dict((message.get("response_metadata") or {}).get("benthic", {}))


def messages_in(values: Any) -> Iterator[Json]:
    if isinstance(values, dict):
        yield from map(_normal, _listed(values.get("messages") or []))


def text_of(message: Mapping[str, Any]) -> str:
    def text(block: Json) -> str:
        kind = block.get("type", "")
        is_media = kind in ("image", "image_url", "file", "audio", "video")
        return block.get("text") or "" if kind == "text" else f"[{kind}]" if is_media else ""

    return "".join(map(text, _blocks(message)))


def subject_of(args: Mapping[str, Any]) -> str:
    """The argument that says most about a built-in tool's call, or else all of them."""
    named = next((args[name] for name in _SUBJECTS if isinstance(args.get(name), str)), None)
    return named or (json.dumps(args, ensure_ascii=False) if args else "")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def checked_display(display: Any) -> Display | None:
    """None for a kind that this version can't draw."""
    with suppress(KeyError, TypeError, ValueError):
        outcome_line(display, ""), diff_text(display)
        return display  # type: ignore[no-any-return]
    return None


def _normal(message: Any) -> Json:
    """A graph's own reducer may keep messages as they were written: with a role, as pairs, or as text."""
    if isinstance(message, list) and len(message) == 2:
        message = {"role": message[0], "content": message[1]}
    elif not isinstance(message, dict):
        message = {"role": "user", "content": as_text(message)}
    kind = str(message.get("role") or message.get("type"))
    return {**message, "type": _ROLES.get(kind, kind)}


def _key(message: Json) -> str:
    return f"result {message['tool_call_id']}" if "tool_call_id" in message else str(message.get("id"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _blocks(message: Mapping[str, Any]) -> list[Json]:
    blocks = _listed(message.get("content") or [])
    return [each if isinstance(each, dict) else {"type": "text", "text": as_text(each)} for each in blocks]


def _reasoning(message: Json) -> str:
    parts = (
        block.get(key) or [] for block in _blocks(message) for key in ("thinking", "reasoning", "summary")
    )
    return "".join(each.get("text") or "" for part in parts for each in _blocks({"content": part}))
