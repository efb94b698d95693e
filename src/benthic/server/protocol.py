"""Translates a run's ordinary stream events into the thread protocol's, which `useStream` reads.

The same stored events always give the same notices in the same order, so that a client can drop repeats.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AIMessageChunk
from pydantic_core import from_json

from benthic.web.routing import Json

Namespace = tuple[str, ...]
# What a run must stream for every channel to be filled. `brief` leaves the state out of the last two.
STREAM_MODES = ["values", "updates", "messages-tuple", "custom", "tools", "checkpoints", "tasks", "brief"]
# The field that grows, in each kind of block that is streamed.
_GROWING = {
    "text": "text",
    "reasoning": "reasoning",
    "tool_call_chunk": "args",
    "server_tool_call_chunk": "args",
}
_ARGUMENTS_GROWTH = 1.1


class ProtocolEvent(NamedTuple):
    """One event of the protocol."""

    method: str
    namespace: Namespace
    data: Any  # a state stays as the JSON that it was stored as
    node: str | None = None

    @property
    def channel(self) -> str:
        if self.method == "custom" and isinstance(self.data.get("name"), str):
            return f"custom:{self.data['name']}"
        return self.method.partition(".")[0]


@dataclass
class _Reply:
    """A model's message, from its first chunk to its last."""

    id: str
    namespace: Namespace
    node: str | None
    task: str
    blocks: dict[Any, Json] = field(default_factory=dict)
    sent: dict[Any, int] = field(default_factory=dict)  # how much of each call's arguments
    usage: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    alias: str | None = None  # the id of its later chunks, if the provider names only the first

    def notice(self, event: str, **data: Any) -> ProtocolEvent:
        # Clients tell parallel replies apart by these: Python by the first, JavaScript by the second.
        names = {"id": self.id, "run_id": self.id}
        return ProtocolEvent("messages", self.namespace, {"event": event, **names, **data}, self.node)

    def add(self, message: AIMessage) -> Iterator[ProtocolEvent]:
        self.metadata |= message.response_metadata
        for name, count in (message.usage_metadata or {}).items():
            self.usage[name] = self.usage.get(name, 0) + count if isinstance(count, int) else count
        for given in message.content_blocks:
            block: Json = {name: value for name, value in given.items() if value is not None}
            growing = _GROWING.get(block["type"], "")
            piece = block.pop(growing, "")
            is_continued = "index" in block or (growing and isinstance(message, AIMessageChunk))
            key = (block["type"], block.pop("index", None)) if is_continued else len(self.blocks)
            if key not in self.blocks:
                self.blocks[key] = block | ({growing: ""} if growing else {})
                yield self.notice(
                    "content-block-start", index=len(self.blocks) - 1, content=dict(self.blocks[key])
                )
            self.blocks[key] |= {name: value for name, value in block.items() if value}
            if piece:
                self.blocks[key][growing] += piece
                yield from self._delta(key, growing, piece)

    def _delta(self, key: Any, growing: str, piece: str) -> Iterator[ProtocolEvent]:
        block, index = self.blocks[key], list(self.blocks).index(key)
        if growing != "args":
            yield self.notice(
                "content-block-delta", index=index, delta={"type": f"{growing}-delta", growing: piece}
            )
        # Older clients take arguments only whole. Sent each time they grow by a tenth, the cost stays linear.
        elif len(block["args"]) >= self.sent.get(key, 0) * _ARGUMENTS_GROWTH:
            self.sent[key] = len(block["args"])
            yield self.notice(
                "content-block-delta", index=index, delta={"type": "block-delta", "fields": dict(block)}
            )

    def finish(self) -> Iterator[ProtocolEvent]:
        for index, block in enumerate(self.blocks.values()):
            yield self.notice("content-block-finish", index=index, content=_finished(block))
        usage = {"usage": self.usage} if self.usage else {}
        yield self.notice("message-finish", metadata=self.metadata, **usage)


def _finished(block: Json) -> Json:
    if not block["type"].endswith("tool_call_chunk"):
        return block
    try:
        return block | {
            "type": block["type"].removesuffix("_chunk"),
            "args": from_json(block["args"] or "{}"),
        }
    except ValueError:
        return block | {"type": "invalid_tool_call", "error": "The arguments are not valid JSON."}


class Translation:
    """The notices of one run."""

    def __init__(self, run: Json, questions: Json | None = None) -> None:
        self.run = run
        self._replies: list[_Reply] = []
        self._subgraphs: dict[Namespace, str | None] = {}  # their names, while they run
        self._tool_calls: dict[str, str] = {}  # by the id of the task that makes each
        self._questions = questions or {}  # by their ids
        self._is_paused = False
        self._error: Json | None = None
        self._has_checkpoints = False
        self._held: list[ProtocolEvent] = []

    def of(self, name: str, data: bytes) -> Iterator[ProtocolEvent]:
        mode, *path = name.split("|")
        namespace = tuple(path)
        # LangGraph streams a state before its checkpoint, and clients want them the other way round.
        held, self._held = self._held, []
        if mode != "checkpoints":
            yield from held
        if namespace and namespace not in self._subgraphs:
            yield self._subgraph_started(namespace, from_json(data) if mode == "tasks" else {})
        match mode:
            case "metadata":
                yield from self._started()
            case "values":
                state = self._state(namespace, data)
                if self._has_checkpoints:
                    self._held = state
                else:
                    yield from state
            case "checkpoints":
                self._has_checkpoints = True
                yield ProtocolEvent(mode, namespace, _checkpoint(from_json(data)))
                yield from held
            case "updates":
                for node, values in self._without_questions(from_json(data)).items():
                    yield ProtocolEvent(mode, namespace, {"node": node, "values": values}, node)
            case "messages":
                yield from self._message(namespace, *from_json(data))
            case "tools":
                yield ProtocolEvent(mode, namespace, from_json(data))
            case "custom":
                yield ProtocolEvent(mode, namespace, _custom(from_json(data)))
            case "tasks":
                yield from self._task(namespace, from_json(data))
            case "error":
                self._error = from_json(data)

    def end(self, *, was_stopped: bool) -> Iterator[ProtocolEvent]:
        """Questions come only now, when the thread is free to take an answer."""
        yield from self._held
        status = "failed" if self._error else "interrupted" if was_stopped or self._is_paused else "completed"
        if status == "completed":
            yield from self._finish(self._replies)
        yield from self._break_off()
        yield from self._subgraphs_ended((), {"event": status})
        if status == "interrupted":
            for interrupt_id, value in self._questions.items():
                # JavaScript's client reads `payload`, and Python's `value`.
                yield ProtocolEvent(
                    "input.requested", (), {"interrupt_id": interrupt_id, "payload": value, "value": value}
                )
        cause = {"error": f"{self._error['error']}: {self._error['message']}"} if self._error else {}
        yield self._lifecycle(status, **cause)

    def _lifecycle(self, event: str, **more: Any) -> ProtocolEvent:
        return ProtocolEvent(
            "lifecycle", (), {"event": event, "graph_name": self.run["metadata"]["graph_id"], **more}
        )

    def _started(self) -> Iterator[ProtocolEvent]:
        yield from self._break_off()  # what an attempt that crashed had begun
        yield self._lifecycle("running")
        resume = (self.run["kwargs"]["command"] or {}).get("resume")
        if isinstance(resume, dict) and "brief" in self.run["kwargs"]["stream_mode"]:
            yield ProtocolEvent("input.answered", (), {"interrupt_ids": list(resume)})

    def _state(self, namespace: Namespace, data: bytes) -> list[ProtocolEvent]:
        state = self._without_questions(from_json(data)) if b'"__interrupt__"' in data else data
        return [ProtocolEvent("values", namespace, state)] if state else []

    def _without_questions(self, values: Any) -> Any:
        if isinstance(values, dict) and "__interrupt__" in values:
            self._is_paused = True
            self._questions |= {asked["id"]: asked["value"] for asked in values.pop("__interrupt__")}
        return values

    def _message(self, namespace: Namespace, given: Json, metadata: Json) -> Iterator[ProtocolEvent]:
        """Only what models say is streamed. Other messages arrive with the state."""
        is_chunk = given["type"] == "AIMessageChunk"
        if not is_chunk and not (given["type"] == "ai" and (given["content"] or "ls_model_type" in metadata)):
            return
        message = (AIMessageChunk if is_chunk else AIMessage).model_validate(given)
        node, task = metadata.get("langgraph_node"), metadata.get("langgraph_checkpoint_ns", "")
        is_last = not is_chunk or given.get("chunk_position") == "last"
        if not (reply := self._reply_of(given["id"], task)):
            if is_chunk and not message.content_blocks and (is_last or message.usage_metadata):
                return  # a straggler after the last chunk
            self._replies.append(reply := _Reply(given["id"], namespace, node, task))
            yield reply.notice("message-start", role="ai", metadata={"langgraph_node": node})
        yield from reply.add(message)
        if is_last:
            yield from self._finish([reply])

    def _reply_of(self, message_id: str, task: str) -> _Reply | None:
        replies = [reply for reply in self._replies if reply.task == task]
        for reply in replies:
            if message_id in (reply.id, reply.alias):
                return reply
        for reply in replies:
            if message_id.startswith("lc_run") and not (reply.alias or reply.id.startswith("lc_run")):
                reply.alias = message_id
                return reply
        return None

    def _finish(self, replies: list[_Reply]) -> Iterator[ProtocolEvent]:
        for reply in list(replies):
            self._replies.remove(reply)
            yield from reply.finish()

    def _break_off(self) -> Iterator[ProtocolEvent]:
        while self._replies:
            yield self._replies.pop().notice("error", message="The run stopped before this message ended.")

    def _task(self, namespace: Namespace, task: Json) -> Iterator[ProtocolEvent]:
        if "result" not in task:
            if task.get("tool_call_id"):
                self._tool_calls[task["id"]] = task["tool_call_id"]
        else:
            ending = {"event": "interrupted" if task["interrupts"] else "completed"}
            if error := task["error"]:
                ending = {"event": "failed", "error": error["message"] if isinstance(error, dict) else error}
            else:
                yield from self._finish([reply for reply in self._replies if reply.task.endswith(task["id"])])
            yield from self._subgraphs_ended((*namespace, f"{task['name']}:{task['id']}"), ending)
        yield ProtocolEvent("tasks", namespace, task)

    def _subgraph_started(self, namespace: Namespace, first_task: Json) -> ProtocolEvent:
        node, _, task_id = next(part for part in reversed(namespace) if not part.isdigit()).partition(":")
        name = self._subgraphs[namespace] = first_task.get("metadata", {}).get("lc_agent_name") or node
        call = self._tool_calls.get(task_id)
        cause = {"cause": {"type": "toolCall", "tool_call_id": call}} if call else {}
        return ProtocolEvent("lifecycle", namespace, {"event": "started", "graph_name": name, **cause})

    def _subgraphs_ended(self, under: Namespace, ending: Json) -> Iterator[ProtocolEvent]:
        for namespace, name in reversed(self._subgraphs.items()):
            if name and namespace[: len(under)] == under:
                self._subgraphs[namespace] = None
                yield ProtocolEvent("lifecycle", namespace, ending | {"graph_name": name})


def _checkpoint(payload: Json) -> Json:
    parent = payload["parent_checkpoint"]
    return {
        "id": payload["checkpoint"]["checkpoint_id"],
        **({"parent_id": parent["checkpoint_id"]} if parent else {}),
        **{name: payload["metadata"].get(name) for name in ("step", "source")},
    }


def _custom(written: Any) -> Json:
    """JavaScript's client reads a named event's `payload`, and Python's reads its own fields."""
    is_named = isinstance(written, dict) and isinstance(written.get("name"), str)
    return {"payload": written} | (written if is_named else {})
