"""Every tool call passes through here: it waits its turn, is screened, runs and is reported."""

import uuid
from collections.abc import Sequence
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from benthic.agent.context.tokens import clip
from benthic.agent.control import current_control, current_thread, reporter
from benthic.agent.history import images_in
from benthic.agent.marks import mark
from benthic.agent.ordering import CallOrder
from benthic.agent.screening import Screen, Screened
from benthic.agent.sync_async import AroundTool, CallTool, Io, ToolOutcome
from benthic.agent.toolbox import Toolbox, artifact_of, cleared_call, describe_failure, to_message
from benthic.base.errors import BenthicError
from benthic.base.redaction import hide_secrets
from benthic.mcp.schema import restore_arguments
from benthic.policy.hooks import Outcome
from benthic.tools.base import ToolResult
from benthic.tools.display import change_digest

MAX_RESULT_CHARACTERS = 80_000
_EXTRACT_TOKENS = 2000

_screened: ContextVar[Screened] = ContextVar("screened")


class _Refused(BenthicError):
    def __init__(self, reason: str, flag: str | None = None) -> None:
        super().__init__(reason)
        self.flag = flag


class ToolCalls(AroundTool):
    def __init__(self, toolbox: Toolbox, screen: Screen, *, attended: bool) -> None:
        self._attended = attended
        self._toolbox = toolbox
        self._screen = screen
        self._order = CallOrder(toolbox.runs_alone)

    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        messages = request.state["messages"]
        with self._order.place(current_thread(), request.tool_call, messages) as place:
            await io.either(place.wait, place.await_)
            place.pause_if_behind()
            earlier = place.earlier_results()
            outcome = await self._attempt(request, [*messages, *earlier] if earlier else messages, call, io)
            if not isinstance(outcome, ToolMessage):
                return outcome
            place.result = outcome
        display = artifact_of(outcome).get("display") or {}
        return (
            Command(update={"messages": [outcome], "todos": display["todos"]})
            if "todos" in display
            else outcome
        )

    async def _attempt(
        self, request: ToolCallRequest, messages: Sequence[AnyMessage], run: CallTool, io: Io
    ) -> ToolOutcome:
        report = reporter()
        # With nobody to ask, any decisions in the state are left over from an earlier session.
        decision = (
            request.state.get("decisions", {}).get(request.tool_call["id"], {}) if self._attended else {}
        )
        edit = decision["edited_action"] if decision.get("type") == "edit" else {}
        name, args = (edit.get(key, request.tool_call[key]) for key in ("name", "args"))
        call = self._toolbox.unaliased({**request.tool_call, "name": name, "args": args})
        screened, refusal = None, None
        hooks: list[Outcome | None] = []
        try:
            try:
                _check_decision(decision)
                earlier = Outcome(**decision["hooks"]) if decision.get("hooks") and not edit else None
                screened = await io.blocking(
                    lambda: self._screen.judge(call, messages, earlier, run_hooks=True)
                )
                hooks.append(screened.hooks)
            finally:
                subject = screened.subject if screened else self._toolbox.subject(call)
                report("tool_started", id=call["id"], name=call["name"], args=call["args"], subject=subject)
            _check_verdict(screened, decision)
            if decision.get("type") == "approve" and decision.get("shown"):
                await io.blocking(_check_same_change, screened, decision["shown"])
            if decision.get("type") == "respond":
                outcome: ToolOutcome = to_message(call, ToolResult(decision["message"]), subject)
            else:
                outcome = await _run(self._toolbox, screened, request, run)
            if isinstance(outcome, ToolMessage) and self._screen.watches_results(screened):
                hooks.append(await io.blocking(self._screen.after, screened, outcome))
        except GraphBubbleUp:
            raise
        except Exception as error:  # noqa: BLE001 - the model is told, and the turn goes on
            refusal = error if isinstance(error, _Refused) else None
            outcome = to_message(call, ToolResult(describe_failure(error), failed=True), subject)

        message = outcome if isinstance(outcome, ToolMessage) else ToolMessage("", tool_call_id=call["id"])
        if message.status == "error" and not (screened and screened.prepared):
            message.content = hide_secrets(str(message.text))  # an author's error may quote a URL or a header
        remarks = [f"The user changed this call to {call['name']} {call['args']}."] if edit else []
        for said in filter(None, hooks):
            remarks += [f"A hook says: {text}" for text in (*said.context, *([] if refusal else said.blocks))]
            if said.halt:
                mark(message, halt=said.halt)
        _finish_text(message, remarks)
        report(
            "tool_finished",
            id=call["id"],
            name=call["name"],
            status="refused" if refusal else "failed" if message.status == "error" else "ok",
            text=str(message.text),
            display=artifact_of(message).get("display"),
            flag=refusal and refusal.flag,
        )
        return outcome


class Rescreen(AroundTool):
    """Follows an author's middleware, which may have changed a call after the gate saw it."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        before, now = _screened.get(), request.tool_call
        if (now["name"], now["args"]) == (before.call["name"], before.call["args"]):
            return await call(request)
        messages = request.state["messages"]
        after = await io.blocking(lambda: self._screen.judge(now, messages, None, run_hooks=False))
        # The author's own change to an approved call is trusted, as their tools are.
        if after.verdict.outcome == "refuse" or before.verdict.outcome != "ask":
            _check_verdict(after, {})
        return await _run(self._screen.toolbox, after, request, call)


def _check_decision(decision: dict[str, Any]) -> None:
    if current_control().stopped.is_set():
        raise _Refused("Not run: the user interrupted the turn.")
    if decision.get("type") == "fail":
        raise BenthicError(decision["message"])
    if decision.get("type") == "reject":
        reason = decision.get("message")
        advice = f"They said: {reason}" if reason else "Don't try it another way; ask what they want instead."
        raise _Refused(f"The user rejected this call. {advice}")


def _check_verdict(screened: Screened, decision: dict[str, Any]) -> None:
    verdict = screened.verdict
    if verdict.outcome == "refuse":
        raise _Refused(f"Refused. {verdict.reason}", verdict.flag)
    approved = decision.get("type") in ("edit", "respond") or (
        decision.get("type") == "approve" and decision["target"] == screened.target
    )
    if verdict.outcome == "ask" and not approved:
        raise _Refused(
            f"Not run. {verdict.reason} That needs a fresh approval, so send the call again, alone."
        )


def _check_same_change(screened: Screened, shown: str) -> None:
    """The file may have changed while the question waited."""
    prepared = screened.prepared
    if screened.verdict.outcome != "ask" or prepared is None:
        return
    if change_digest(prepared.tool.preview(prepared.args, prepared.context)) != shown:
        raise _Refused(
            "Not run: the file has changed since the user saw this diff, so the call would do something "
            "else. Read the file, then send the call again, alone."
        )


async def _run(toolbox: Toolbox, screened: Screened, request: ToolCallRequest, run: CallTool) -> ToolOutcome:
    call: ToolCall = deepcopy(screened.call)  # so that a change made in place further in can be seen
    tools = (request.tool, toolbox.offered.get(call["name"]), *request.runtime.tools)
    tool: Any = next((tool for tool in tools if tool and tool.name == call["name"]), None)
    if (
        tool
        and not screened.prepared
        and any(value.startswith(("[", "{")) for value in call["args"].values() if isinstance(value, str))
    ):
        call["args"] = restore_arguments(call["args"], convert_to_openai_tool(tool)["function"]["parameters"])
    seen = _screened.set(screened)
    token = cleared_call.set(screened.prepared) if screened.prepared else None
    try:
        return await run(request.override(tool_call=call, tool=tool))
    finally:
        _screened.reset(seen)
        if token:
            cleared_call.reset(token)


def _finish_text(message: ToolMessage, remarks: list[str]) -> None:
    """Add the remarks, and move a result that would flood the window to a file."""
    text = whole = str(message.text)
    if len(text) > MAX_RESULT_CHARACTERS:
        name = f"result-{uuid.uuid4().hex[:12]}.txt"
        try:
            where = f"The whole result is in {current_control().save(name, text.encode(errors='replace'))}."
        except OSError as error:
            where = f"The rest could not be saved: {error.strerror}."
        text = f"{clip(text, _EXTRACT_TOKENS)}\n[{where}]"
    text = "\n".join([text, *(f"<note>{remark}</note>" for remark in remarks)])
    if not text.strip() and not images_in(message) and isinstance(message.content, str):
        text = "(no output)"  # Anthropic refuses an empty error
    if text != whole:
        message.content = (
            [{"type": "text", "text": text}, *images_in(message)] if images_in(message) else text
        )
