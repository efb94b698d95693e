"""Offers our tools to LangChain, prepares a call for the judge, and stores its result as a message."""

import asyncio
import base64
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Any, Protocol, runtime_checkable

from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from benthic.agent.context.tokens import clip
from benthic.agent.events import ToolFinished, ToolOutput
from benthic.agent.messages import images_in, last_exchange, mark, marks_of
from benthic.agent.spec import AuthoredTool, Step
from benthic.agent.sync_async import ASYNC, ToolOutcome
from benthic.base.errors import BenthicError, explain_invalid
from benthic.base.frozen import frozen
from benthic.base.text import well_formed
from benthic.mcp.schema import restore_arguments
from benthic.policy.actions import Action
from benthic.tools.base import Arguments, CallContext, Image, Note, Tool, ToolResult, save_result
from benthic.tools.display import Display, TodoItem
from benthic.tools.masking import Masker

ALIASES = {"shell": "execute"}
MAX_RESULT_CHARACTERS = 80_000
_EXTRACT_TOKENS = 2000
_STORED_SUBJECT = 500
_NOISE = ("title", "additionalProperties", "$defs", "minimum", "maximum", "minItems", "maxItems")


@runtime_checkable
class RunsAsync(Protocol):
    async def arun(self, args: Any, context: CallContext) -> ToolResult: ...


@frozen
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


class _Offered(BaseTool):
    """Stands for one of our tools. Only a copy that holds a cleared call can run."""

    cleared: Any = None

    def _run(self, /, *args: Any, **kwargs: Any) -> ToolMessage:
        return to_message(self.cleared.call, self.cleared.run(), self.cleared.subject)

    async def _arun(self, /, *args: Any, **kwargs: Any) -> ToolMessage:
        return to_message(self.cleared.call, await self.cleared.arun(), self.cleared.subject)


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool[Any]],
        authored: Sequence[AuthoredTool],
        mask: Masker,
        *,
        accepts_images: bool,
        also_taken: Collection[str | None] = (),
    ) -> None:
        """`authored` are the caller's own tools. They, and the names in `also_taken`, replace ours."""
        self.authored = authored
        self.mask = mask
        self._tools: dict[str, Tool[Any]] = {}
        self._taken = {*map(name_of, authored), *also_taken}
        self._accepts_images = accepts_images
        self.offered: dict[str, BaseTool] = {}
        self.add(tools)

    def add(self, tools: Iterable[Tool[Any] | BaseTool]) -> None:
        for tool in (tool for tool in tools if tool.name not in self._taken):
            if isinstance(tool, BaseTool):
                self.offered[tool.name] = tool
                continue
            self._tools[tool.name] = tool
            schema = tool.json_schema or compact_schema(tool.arguments)
            self.offered[tool.name] = _Offered(
                name=tool.name, description=tool.description, args_schema=schema
            )

    def schemas(self) -> list[Any]:
        return [(tool.name, tool.description, tool.args_schema) for tool in self.offered.values()]

    def unaliased(self, call: ToolCall) -> ToolCall:
        name = ALIASES.get(call["name"])
        return {**call, "name": name} if name in self._tools and call["name"] not in self._taken else call

    def runs_alone(self, call: ToolCall) -> bool:
        tool = self._tools.get(self.unaliased(call)["name"])
        return tool is not None and tool.runs_alone

    def subject(self, call: ToolCall) -> str:
        """Name what a call is about, for display, even when the call is wrong."""
        with suppress(KeyError, ValidationError, BenthicError):
            tool = self._tools[call["name"]]
            return tool.subject(tool.arguments.parse(call["args"]))
        return json.dumps(call["args"], ensure_ascii=False, default=str)

    def prepare(self, call: ToolCall, messages: Sequence[AnyMessage], step: Step) -> PreparedCall | None:
        """Parse a call and find its action. None for a tool that is not ours."""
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
        call_id = call["id"] or ""
        context = CallContext(
            log_dir=step.control.logs,
            keep=step.control.keep,
            accepts_images=self._accepts_images,
            cancelled=step.control.stopped,
            report_output=lambda text: step.emit(ToolOutput(call_id, text)),
            recall=lambda key: _recall(key, messages),
            recall_all=lambda kind: _recall_all(kind, messages),
            reply_id=reply.id if (reply := last_exchange(messages)[0]) else None,
            call_id=call_id,
            mask=self.mask,
            unmask=self.mask.unmasked,
        )
        action = tool.action(args, context)
        return PreparedCall(call, tool, args, replace(context, action=action), action)

    def mask_results(self, outcome: ToolOutcome) -> None:
        update = outcome.update if isinstance(outcome, Command) else {"messages": [outcome]}
        messages = update.get("messages") if isinstance(update, dict) else None
        for message in messages if isinstance(messages, list) else [messages]:
            if isinstance(message, ToolMessage):
                message.content, message.artifact = self.mask([message.content, message.artifact])

    def runnable(self, call: ToolCall, prepared: PreparedCall | None, known: Sequence[Any]) -> Any:
        """The LangChain tool that runs a cleared call. It may unwrap the arguments of an author's tool."""
        if prepared:
            return self.offered[call["name"]].model_copy(update={"cleared": prepared})
        first, *others = known
        candidates = (first, self.offered.get(call["name"]), *others)
        tool = next((tool for tool in candidates if tool and tool.name == call["name"]), None)
        if tool and any(
            isinstance(value, str) and value[:1] in ("[", "{") for value in call["args"].values()
        ):
            call["args"] = restore_arguments(
                call["args"], convert_to_openai_tool(tool)["function"]["parameters"]
            )
        return tool


def name_of(tool: AuthoredTool) -> str | None:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name"))
    return tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", None)


@frozen
class ResultRecord:
    """What is stored with a result besides its text. It is empty for the result of an author's tool."""

    subject: str = ""
    display: Display | None = None
    notes: Mapping[str, str] = field(default_factory=dict)
    changed: Sequence[str] | None = None
    ran_command: bool = False
    goes_on: bool = False
    todos: list[TodoItem] | None = None


def to_message(call: ToolCall, result: ToolResult, subject: str = "") -> ToolMessage:
    effects = {name: getattr(result, name) for name in ("changed", "ran_command", "goes_on", "todos")}
    stored = {"subject": subject[:_STORED_SUBJECT], "display": result.display, "notes": dict(result.notes)}
    # A file name can hold bytes that are not text, which neither storage nor a provider would take.
    text, artifact = well_formed(result.text), well_formed({**stored, "effects": effects})
    blocks: list[Any] = (
        [{"type": "text", "text": text}, *map(image_block, result.images)] if result.images else []
    )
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


def failure_message(call: ToolCall, error: Exception, subject: str) -> ToolMessage:
    return to_message(call, ToolResult(describe_failure(error), failed=True), subject)


def record_of(message: AnyMessage) -> ResultRecord:
    if not (stored := _artifact(message)):
        return ResultRecord()
    effects = stored.get("effects") or _effects_in_first_format(stored["display"] or {}, stored["notes"])
    return ResultRecord(stored["subject"], stored["display"], stored["notes"], **effects)


def as_event(result: ToolMessage, name: str) -> ToolFinished:
    text, display, failed = str(result.text), record_of(result).display, result.status == "error"
    return ToolFinished.of(result.tool_call_id, name, text, display, marks_of(result), failed=failed)


def _effects_in_first_format(display: Mapping[str, Any], notes: Mapping[str, str]) -> dict[str, Any]:
    """Results were first stored with only their display."""
    changed = Note.SEEN.names_in(notes) if display.get("kind") == "diff" else None
    return {
        "changed": changed,
        "ran_command": display.get("kind") == "command",
        "goes_on": display.get("status") == "background",
        "todos": display.get("todos"),
    }


def _artifact(message: AnyMessage) -> dict[str, Any]:
    """Empty for the result of an author's tool, whose artifact may be anything."""
    artifact = getattr(message, "artifact", None)
    return (
        artifact if isinstance(artifact, dict) and {"subject", "display", "notes"} <= artifact.keys() else {}
    )


def add_remarks(message: ToolMessage, remarks: Sequence[str], save: Callable[[str, bytes], str]) -> None:
    """Append notes to a result's text. A result that would flood the window is first moved to a file."""
    text = whole = str(message.text)
    if len(text) > MAX_RESULT_CHARACTERS:
        try:
            where = f"The whole result is in {save_result(well_formed(text).encode(), '.txt', save)}."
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


def image_block(image: Image) -> dict[str, str]:
    return {"type": "image", "base64": base64.b64encode(image.data).decode(), "mime_type": image.media_type}


def describe_failure(error: Exception) -> str:
    if isinstance(error, BenthicError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def _recall(key: str, messages: Sequence[AnyMessage]) -> str | None:
    for message in reversed(messages):
        if message.type == "tool" and key in (notes := _artifact(message).get("notes", ())):
            return str(notes[key])
        if key.startswith(Note.INSTRUCTIONS.value) and "compaction" in marks_of(message):
            break
    return None


def _recall_all(kind: Note, messages: Sequence[AnyMessage]) -> list[str]:
    notes = dict(note for message in messages for note in _artifact(message).get("notes", {}).items())
    return [str(notes[kind.key(name)]) for name in kind.names_in(notes)]


def compact_schema(model: type[BaseModel]) -> dict[str, Any]:
    """A flat JSON schema with no references, titles or null unions, which every provider accepts."""
    schema = model.model_json_schema()
    definitions = schema.get("$defs", {})

    def compact(node: dict[str, Any]) -> dict[str, Any]:
        options = [option for option in node.get("anyOf", []) if option.get("type") != "null"]
        if len(options) == 1:
            return compact(options[0] | {key: value for key, value in node.items() if key != "anyOf"})
        if "$ref" in node:
            target = definitions[node["$ref"].rpartition("/")[2]]
            return compact(target | {key: value for key, value in node.items() if key != "$ref"})
        kept = {key: value for key, value in node.items() if key not in _NOISE and value is not None}
        if "default" in kept and kept["default"] in (False, *kept.get("enum", ())[:1]):  # as a model assumes
            del kept["default"]
        if "properties" in kept:
            kept["properties"] = {name: compact(child) for name, child in kept["properties"].items()}
        if "items" in kept:
            kept["items"] = compact(kept["items"])
        return kept

    return compact(schema)
