"""The shape of a tool. Tools are plain blocking code and know nothing of the engine."""

import json
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from enum import Enum
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, field_validator

from benthic.base.frozen import frozen
from benthic.base.text import counted, well_formed
from benthic.policy.actions import Action
from benthic.tools.display import Display, TodoItem

MAX_SHOWN_CHARACTERS = 30_000


class Note(Enum):
    """The kinds of fact that a result can leave for later calls. Each value starts a stored key."""

    SEEN = "seen:"  # the version of a file that the conversation knows
    INSTRUCTIONS = "instructions:"  # an AGENTS.md that the model was shown; a compaction forgets these
    FOLDER = "cwd:"  # the shell's folder
    ASYNC_TASK = "async_task:"
    CHANGED_BY_SUBAGENT = "changed:"

    def key(self, name: object) -> str:
        return f"{self.value}{name}"

    def names_in(self, notes: Mapping[str, str]) -> list[str]:
        return [key.removeprefix(self.value) for key in notes if key.startswith(self.value)]


class Arguments(BaseModel):
    # A misspelt parameter must not fall back to its default in silence.
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _from_json_text(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Some models send a list or an object as text. Text that the field takes is left as it is."""
        try:
            return validate(value)
        except ValidationError:
            if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
                raise
            return validate(json.loads(value, strict=False))

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        # Some models send null for each parameter that they mean to leave out.
        return cls.model_validate({name: value for name, value in given.items() if value is not None})


@frozen
class Image:
    media_type: str
    data: bytes


@frozen
class ToolResult:
    text: str
    display: Display | None = None
    failed: bool = False
    images: Sequence[Image] = ()
    # Stored with the result, so that later calls in this conversation can `recall` them, after a resume too.
    notes: Mapping[str, str] = field(default_factory=dict)
    halt: str | None = None  # why a hook ends the turn here
    changed: Sequence[str] | None = None  # for a write, the files that now differ, which may be none
    ran_command: bool = False
    goes_on: bool = False  # the command is still running, as a job
    todos: list[TodoItem] | None = None  # the new task list


@frozen
class CallContext:
    """What one call may know of the conversation that made it."""

    log_dir: Path  # private to the thread; made on first use
    accepts_images: bool = False
    cancelled: threading.Event = field(default_factory=threading.Event)
    report_output: Callable[[str], None] = lambda text: None
    recall: Callable[[str], str | None] = lambda key: None
    recall_all: Callable[[Note], list[str]] = lambda kind: []  # the newest note under each key
    keep: Callable[[str, bytes], str] | None = None  # stores a file, where `log_dir` is out of reach
    reply_id: str | None = None  # of the model's reply that made the call
    action: Action | None = None  # in `preview` and `run`, what the gate judged
    call_id: str = ""
    mask: Callable[[str], str] = lambda text: text  # for text that is saved, which a result is anyway
    unmask: Callable[[str, str], str] = lambda quote, original: quote
    read_cleared: Callable[[str], ToolResult] | None = None  # gives back a step that left the context

    def save(self, name: str, data: bytes) -> str:
        """Put what is too large to show where the agent can read it, and return the path."""
        return self.keep(name, data) if self.keep else store(self.log_dir, name, data)


ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)


class Tool(ABC, Generic[ArgumentsT]):
    """Something that the model can call. A `BenthicError` or `OSError` reaches the model as a failure."""

    name: str
    description: str
    arguments: type[ArgumentsT]
    runs_alone = False  # it changes things, so it keeps its place among the calls of a reply
    json_schema: dict[str, Any] | None = None  # offered to the model in place of that of `arguments`

    @abstractmethod
    def subject(self, args: ArgumentsT) -> str:
        """What the call is about, for a one-line display: a path, a pattern, a command."""

    @abstractmethod
    def action(self, args: ArgumentsT, context: CallContext) -> Action:
        """What `run` would do, for the gate."""

    def preview(self, args: ArgumentsT, context: CallContext) -> Display | None:
        """What `run` would change, for an approval. Changes nothing."""
        return None

    @abstractmethod
    def run(self, args: ArgumentsT, context: CallContext) -> ToolResult: ...


class WrappedTool(Tool[Any]):
    """Looks like another tool and passes everything on to it. Subclasses add to `run`."""

    def __init__(self, inner: Tool[Any]) -> None:
        self.inner = inner
        self.name, self.description = inner.name, inner.description
        self.arguments, self.json_schema = inner.arguments, inner.json_schema
        self.runs_alone = inner.runs_alone

    def subject(self, args: Any) -> str:
        return self.inner.subject(args)

    def action(self, args: Any, context: CallContext) -> Action:
        return self.inner.action(args, context)

    def preview(self, args: Any, context: CallContext) -> Display | None:
        return self.inner.preview(args, context)

    def run(self, args: Any, context: CallContext) -> ToolResult:
        return self.inner.run(args, context)


def store(folder: Path, name: str, data: bytes) -> str:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / name
    file.touch(mode=0o600)
    file.write_bytes(data)
    return str(file)


def save_result(data: bytes, suffix: str, save: Callable[[str, bytes], str]) -> str:
    return save(f"result-{uuid.uuid4().hex[:12]}{suffix}", data)


def within_limit(text: str, context: CallContext) -> str:
    if len(text) <= MAX_SHOWN_CHARACTERS:
        return text
    text = context.mask(text)
    path = save_result(well_formed(text).encode(), ".txt", context.save)
    shown = text[:MAX_SHOWN_CHARACTERS]
    line = shown.count("\n") + 1
    return f"{shown}\n[Cut in line {line}, of {counted(len(text), 'character')} in all. Whole text: {path} ]"
