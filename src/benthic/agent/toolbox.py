"""Offers our tools to LangChain, and turns a model's call into something that the gate can judge."""

import asyncio
import base64
import contextvars
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from benthic.agent.control import current_control, reporter
from benthic.agent.history import last_exchange
from benthic.agent.marks import mark, marks_of
from benthic.agent.schemas import compact_schema
from benthic.agent.sync_async import ASYNC
from benthic.base.errors import BenthicError, explain_invalid
from benthic.policy.actions import Action
from benthic.tools.base import IN_VIEW, Arguments, CallContext, Image, Tool, ToolResult

ALIASES = {"shell": "execute"}
_STORED_SUBJECT = 500


@runtime_checkable
class RunsAsync(Protocol):
    async def arun(self, args: Any, context: CallContext) -> ToolResult: ...


@dataclass(frozen=True)
class PreparedCall:
    call: ToolCall
    tool: Tool[Any]
    args: Arguments
    context: CallContext
    action: Action

    @property
    def subject(self) -> str:
        return self.tool.subject(self.args)

    def run(self) -> ToolResult:
        return self.tool.run(self.args, self.context)

    async def arun(self) -> ToolResult:
        if isinstance(self.tool, RunsAsync):
            return await self.tool.arun(self.args, self.context)
        try:
            return await ASYNC.blocking(self.run)
        except asyncio.CancelledError:
            self.context.cancelled.set()
            raise


# Set by the gate's middleware, so a built-in tool can't run without having passed it.
cleared_call: contextvars.ContextVar[PreparedCall] = contextvars.ContextVar("cleared_call")


class _Offered(BaseTool):
    def _run(self, /, *args: Any, **kwargs: Any) -> ToolMessage:
        prepared = cleared_call.get()
        return to_message(prepared.call, prepared.run(), prepared.subject)

    async def _arun(self, /, *args: Any, **kwargs: Any) -> ToolMessage:
        prepared = cleared_call.get()
        return to_message(prepared.call, await prepared.arun(), prepared.subject)


class Toolbox:
    def __init__(
        self, tools: Iterable[Tool[Any]], *, authored: Collection[str | None], accepts_images: bool
    ) -> None:
        """`authored` names the caller's own tools, which take the place of ours."""
        self._tools: dict[str, Tool[Any]] = {}
        self._authored = authored
        self._accepts_images = accepts_images
        self.offered: dict[str, BaseTool] = {}
        self.add(tools)

    def add(self, tools: Iterable[Tool[Any] | BaseTool]) -> None:
        for tool in (tool for tool in tools if tool.name not in self._authored):
            if isinstance(tool, BaseTool):
                self.offered[tool.name] = tool
                continue
            self._tools[tool.name] = tool
            schema = tool.json_schema or compact_schema(tool.arguments)
            self.offered[tool.name] = _Offered(
                name=tool.name, description=tool.description, args_schema=schema
            )

    def unaliased(self, call: ToolCall) -> ToolCall:
        name = ALIASES.get(call["name"])
        return {**call, "name": name} if name in self._tools and call["name"] not in self._authored else call

    def runs_alone(self, call: ToolCall) -> bool:
        tool = self._tools.get(self.unaliased(call)["name"])
        return tool is not None and tool.runs_alone

    def subject(self, call: ToolCall) -> str:
        """For display, even when the call is wrong."""
        with suppress(KeyError, ValidationError, BenthicError):
            tool = self._tools[call["name"]]
            return tool.subject(tool.arguments.parse(call["args"]))
        return json.dumps(call["args"], ensure_ascii=False, default=str)

    def prepare(self, call: ToolCall, messages: Sequence[AnyMessage]) -> PreparedCall | None:
        """None for a tool that is not ours."""
        tool = self._tools.get(call["name"])
        if tool is None:
            return None
        try:
            args = tool.arguments.parse(call["args"])
        except ValidationError as error:
            names = ", ".join(tool.arguments.model_fields)
            raise BenthicError(
                f"Wrong arguments ({explain_invalid(error)}). {tool.name} takes: {names}."
            ) from error
        control, report = current_control(), reporter()
        context = CallContext(
            log_dir=control.logs(),
            keep=control.keep,
            accepts_images=self._accepts_images,
            cancelled=control.stopped,
            report_output=lambda text: report("tool_output", id=call["id"], text=text),
            recall=lambda key: _recall(key, messages),
            recall_all=lambda prefix: _recall_all(prefix, messages),
            reply_id=reply.id if (reply := last_exchange(messages)[0]) else None,
        )
        action = tool.action(args, context)
        return PreparedCall(call, tool, args, replace(context, action=action), action)


def to_message(call: ToolCall, result: ToolResult, subject: str = "") -> ToolMessage:
    artifact = {"subject": subject[:_STORED_SUBJECT], "display": result.display, "notes": dict(result.notes)}
    # A file name can hold bytes that are not text, which neither storage nor a provider would take.
    text, artifact = json.loads(
        json.dumps([result.text, artifact], ensure_ascii=False).encode(errors="replace")
    )
    blocks: list[Any] = [{"type": "text", "text": text}, image_block(result.image)] if result.image else []
    message = ToolMessage(
        blocks or text or "(no output)",
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if result.failed else "success",
        artifact=artifact,
    )
    if result.halt:
        mark(message, halt=result.halt)
    return message


def image_block(image: Image) -> dict[str, str]:
    return {"type": "image", "base64": base64.b64encode(image.data).decode(), "mime_type": image.media_type}


def artifact_of(message: AnyMessage) -> dict[str, Any]:
    """Empty for the results of a caller's own tools, whose artifact may be anything."""
    artifact = getattr(message, "artifact", None)
    return (
        artifact if isinstance(artifact, dict) and {"subject", "display", "notes"} <= artifact.keys() else {}
    )


def describe_failure(error: Exception) -> str:
    if isinstance(error, BenthicError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def _recall(key: str, messages: Sequence[AnyMessage]) -> str | None:
    for message in reversed(messages):
        if message.type == "tool" and key in (notes := artifact_of(message).get("notes", ())):
            return str(notes[key])
        if key.startswith(IN_VIEW) and "compaction" in marks_of(message):
            break
    return None


def _recall_all(prefix: str, messages: Sequence[AnyMessage]) -> dict[str, str]:
    notes = (note for message in messages for note in artifact_of(message).get("notes", {}).items())
    return {key: str(value) for key, value in notes if key.startswith(prefix)}
