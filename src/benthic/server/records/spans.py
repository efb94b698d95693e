"""Times and prices the model and tool calls of one attempt, as a LangChain callback.

LangChain finds the callback in a context variable, so it also sees a call with callbacks of its own.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from benthic.base.text import one_line
from benthic.pricing import SPEC_KEY, Usage, price
from benthic.server.records.causes import cause_of, is_limit
from benthic.web.logs import log, log_tool_failure
from benthic.web.routing import Json

_MAX_NAME = 200


@dataclass(eq=False)
class Span:
    id: str
    kind: Literal["model", "tool"]
    name: str  # of a model, `provider:model`
    parent: "Span | None"  # the tool call that it was made in
    given: Any = field(repr=False)  # the messages or arguments, until the call ends. They are never stored
    began: float = field(default_factory=time.time)
    tools: Any = field(default=None, repr=False)  # the schemas that a model was sent
    ms: int | None = None
    outcome: str = "running"
    error: Json | None = None
    usage: Usage | None = None
    cost: float | None = None
    is_estimate: bool = False
    may_be_last: bool = False  # a reply that asks for no tool, outside any


class SpanWatcher(Protocol):
    """Is told in the call's own thread, which may be the event loop's, and so must not block."""

    def opened(self, span: Span) -> None: ...

    def closed(self, span: Span) -> None: ...


class NarrowHandler(BaseCallbackHandler):
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True


_latest_tool: ContextVar[Span | None] = ContextVar("latest_tool", default=None)


class SpanHandler(NarrowHandler):
    run_inline = True
    ignore_agent = False  # which covers tools

    def __init__(self, watchers: Sequence[SpanWatcher], run_data: Callable[[], object]) -> None:
        self.open: dict[UUID, Span] = {}
        self._watchers = watchers
        self._run_data = run_data
        self._models: set[str] = set()
        self._last_request: Any = None
        self._last_reply: tuple[Any, float] = (None, 0.0)

    def cause_of(self, error: BaseException, span: Span | None = None) -> Json:
        given = [each.given for each in (span, *self.open.copy().values()) if each]
        data = [self._run_data(), self._last_request, self._last_reply[0], given]
        return cause_of(error, data, " ".join(self._models.copy()))

    def stop_all(self) -> None:
        """End the calls that were left behind, as a tool in a thread is by a cancel."""
        for call_id, span in reversed(self.open.copy().items()):
            (self.on_tool_error if span.kind == "tool" else self.on_llm_error)(
                asyncio.CancelledError(), run_id=call_id
            )

    def _begin(self, kind: Literal["model", "tool"], name: str, given: Any, call: Json) -> Span:
        parent = _latest_tool.get() or self.open.get(call["parent_run_id"])
        while parent and parent.ms is not None:  # an earlier call in the same task
            parent = parent.parent
        span = Span(call["run_id"].hex[-16:], kind, one_line(name, _MAX_NAME), parent, given)
        self.open[call["run_id"]] = span
        for watcher in self._watchers:
            watcher.opened(span)
        return span

    def _end(self, span: Span, error: BaseException | None = None) -> None:
        ms = max(0, round((time.time() - span.began) * 1000))
        outcome = "error" if span.error else outcome_of(error)
        if error and outcome in ("error", "limited"):
            span.error = self.cause_of(error, span)
        span.outcome, span.given, span.ms = outcome, None, ms
        for watcher in self._watchers:
            watcher.closed(span)

    def on_tool_start(self, serialized: Json, input_str: str, **call: Any) -> None:
        _latest_tool.set(self._begin("tool", (serialized or {}).get("name") or "tool", input_str, call))

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if span := self.open.pop(run_id, None):
            if getattr(output, "status", None) == "error":  # its text is a message of the thread
                span.error = {"type": "ToolError", "message": "The tool's result was an error.", "at": None}
                log("tool returned an error", level=logging.INFO, tool=span.name)
            self._end(span)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if span := self.open.pop(run_id, None):
            self._end(span, error)
            if span.outcome == "error":
                log_tool_failure(span.name, error)

    def on_chat_model_start(self, serialized: Json, messages: list[Any], **call: Any) -> None:
        self._last_request = messages
        span = self._begin("model", _model_spec(call.get("metadata") or {}), messages[0], call)
        self._models.add(span.name)
        span.tools = (call.get("invocation_params") or {}).get("tools")

    def on_llm_start(self, serialized: Json, prompts: list[str], **call: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **call)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if not (span := self.open.pop(run_id, None)):
            return
        reply, (earlier, earlier_began) = _reply_in(response), self._last_reply
        # A model that wraps another hands on a reply that has been counted.
        if reply is not None and reply is earlier and earlier_began > span.began:
            span.usage, span.cost = Usage(), 0.0
        else:
            _price(span, reply, (response.llm_output or {}).get("token_usage"))
            self._last_reply = reply, span.began
        span.may_be_last = not (span.parent or getattr(reply, "tool_calls", None))
        self._end(span)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **call: Any) -> None:
        if not (span := self.open.pop(run_id, None)):
            return
        partial = _reply_in(call.get("response"))
        _price(span, partial)
        written = [partial] if partial and (partial.content or getattr(partial, "tool_calls", None)) else []
        if span.usage is None and (written or outcome_of(error) == "stopped"):
            # A provider charges for a reply that was cut off, but reports the tokens only at its end.
            prompt = count_tokens_approximately(span.given) + len(str(span.tools or "")) // 4
            span.usage = Usage(prompt, count_tokens_approximately(written))
            span.cost, span.is_estimate = price(span.usage, span.name), True
        elif span.usage is None:
            span.usage, span.cost = Usage(), 0.0
        self._end(span, error)


def outcome_of(error: BaseException | None) -> str:
    if isinstance(error, GraphInterrupt):
        return "waiting"
    if error is None or isinstance(error, GraphBubbleUp):
        return "success"
    if isinstance(error, asyncio.CancelledError | GeneratorExit):
        return "stopped"
    return "limited" if is_limit(error) else "error"


def _model_spec(metadata: Json) -> str:
    return str(
        metadata.get(SPEC_KEY) or f"{metadata.get('ls_provider', '')}:{metadata.get('ls_model_name', '')}"
    )


def _reply_in(response: LLMResult | None) -> Any:
    generations = response.generations[0] if response and response.generations else []
    return getattr(generations[0], "message", None) if generations else None


def _price(span: Span, reply: Any, older_form: Any = None) -> None:
    reported = getattr(reply, "usage_metadata", None)
    if reported and reported.get("total_cost") == 0:  # how LangChain marks a reply from its cache
        span.usage, span.cost = Usage(), 0.0
        return
    if reported:
        span.usage = Usage.of(reported)
    elif isinstance(older_form, dict) and older_form.get("prompt_tokens"):
        span.usage = Usage(older_form["prompt_tokens"], older_form.get("completion_tokens") or 0)
    else:
        return
    span.cost = price(span.usage, span.name)
    # An alias, such as the name of a deployment on Azure, has no price. The reply names the real model.
    if span.cost is None and (answered := reply and reply.response_metadata.get("model_name")):
        span.cost = price(span.usage, f"{span.name.partition(':')[0]}:{answered}")
