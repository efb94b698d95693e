"""What an agent is made of, and what a run of it carries.

The terminal, the Python API and served agents each fill in an `AgentSpec`, with their own judge, system
prompt and emitter.
"""

import asyncio
import atexit
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, HumanMessage, ToolCall
from langchain_core.tools import BaseTool
from langgraph.config import get_config, get_stream_writer
from langgraph.types import StreamWriter

from benthic.agent.events import Event, Notice, Responder
from benthic.agent.sync_async import Io
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.policy.actions import Action
from benthic.policy.gate import Verdict
from benthic.policy.hooks import Hooks
from benthic.settings.load import DEFAULT_RETRIES, Configuration
from benthic.tools.base import store

if TYPE_CHECKING:
    from benthic.agent.toolbox import Toolbox

AuthoredTool = BaseTool | Callable[..., Any] | dict[str, Any]
Middleware = AgentMiddleware[Any, Any]
Emitter = Callable[[StreamWriter, Event], None]  # puts an event on the graph's custom stream, or drops it

# Keys of `config["configurable"]`. LangGraph keeps those that start with two underscores out of checkpoints.
RUN_KEY, PARENT_KEY = "__benthic_run", "__benthic_parent"
_CLEAR_VARIABLE = "BENTHIC_CONTEXT_CLEAR"


class Judge(Protocol):
    """Decides whether a call runs, is asked about or is refused."""

    @property
    def attended(self) -> bool:
        """Whether anybody can be asked."""

    def judge(self, call: ToolCall, action: Action | None) -> Verdict:
        """Judge one call. `action` is None for a tool that the program's author passed in."""


@frozen
class PromptText:
    text: str
    parts: Mapping[str, str] = field(default_factory=dict)  # named pieces of the text, for /tokens
    to_store: dict[str, Any] | None = None  # a mark for the next message, so that later requests repeat it


class SystemPrompt(Protocol):
    """Gives the system prompt. Its methods may block."""

    def for_request(self, messages: Sequence[AnyMessage], given: str) -> PromptText:
        """Give the prompt for the messages since the last compaction. Outer middleware set `given`."""

    def update(self, messages: Sequence[AnyMessage]) -> HumanMessage | None:
        """A note on what has changed since the model was last told."""


def clears_context(settings: Configuration) -> bool:
    """Whether clearing is on. The variable is for a served agent, which has no config.toml."""
    return settings.switch(_CLEAR_VARIABLE, "context", "clear")


class TurnStopped(BenthicError):
    def __init__(self) -> None:
        super().__init__("Interrupted.")


class OutOfBudget(BenthicError):
    pass


class OutOfTurns(BenthicError):
    pass


@dataclass
class RunControl:
    """What the driver of a graph shares with all its steps, those of subagents included."""

    log_dir: Path | None = None
    max_turns: int | None = None
    responder: Responder | None = None  # with none, a question is a LangGraph interrupt
    # Stores bytes under a name and gives the path, for an agent that can't read this machine's disk.
    keep: Callable[[str, bytes], str] | None = None
    has_budget: Callable[[], bool] = lambda: True
    # Given the lead's answer, it may say why the turn can't end yet.
    objection: Callable[[str, "Step"], Awaitable[str | None]] | None = None
    # Given the lead's conversation, it may have notes for the next request.
    news: Callable[[Sequence[AnyMessage]], Awaitable[list[HumanMessage]]] | None = None
    turns: int = 0
    stopped: threading.Event = field(default_factory=threading.Event)
    steering: deque[HumanMessage] = field(default_factory=deque)
    one_question: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def logs(self) -> Path:
        return self.log_dir or scratch_folder()

    def save(self, name: str, data: bytes) -> str:
        """Put what is too large to show where the agent can read it, and return the path."""
        return self.keep(name, data) if self.keep else store(self.logs, name, data)

    def begin_model_call(self) -> None:
        if self.stopped.is_set():
            raise TurnStopped
        if self.max_turns is not None and self.turns >= self.max_turns:
            raise OutOfTurns(f"Stopped at the limit of {self.max_turns} model turns (--max-turns).")
        if not self.has_budget():
            raise OutOfBudget("Stopped at the limit of cost (--max-cost).")
        self.turns += 1


@frozen
class AgentSpec:
    model: BaseChatModel
    toolbox: "Toolbox"
    judge: Judge
    prompt: SystemPrompt
    emitter: Emitter
    interrupts: bool = False  # approvals pause the graph, since no front end is in this process
    resumable: bool = False  # its driver may run a step again after a crash
    hooks: Hooks | None = None
    max_retries: int = DEFAULT_RETRIES
    remind_to_check: bool = False
    clears: bool = True  # old steps leave the context when that lowers the bill
    default_control: Callable[[], RunControl] = RunControl  # for a run whose config has none
    outer: Sequence[Middleware] = ()  # runs around all of ours
    middle: Sequence[Middleware] = ()  # sees calls that were let through, and the uncompacted conversation
    inner: Sequence[Middleware] = ()  # runs directly around the model
    graph_options: Mapping[str, Any] = field(default_factory=dict)  # for LangChain's `create_agent`


@frozen
class Step:
    """The surroundings of one model call or tool call. Any thread may use it."""

    control: RunControl
    io: Io
    write: Callable[[Event], None]
    thread_id: str = ""
    parent: str | None = None  # in a subagent, the ID of the `task` call that started it

    @classmethod
    def in_graph(cls, spec: AgentSpec, io: Io) -> "Step":
        given = get_config().get("configurable", {})
        control = given_control() or spec.default_control()
        write = partial(spec.emitter, get_stream_writer())
        return cls(control, io, write, str(given.get("thread_id", "")), given.get(PARENT_KEY))

    def emit(self, event: Any) -> None:
        self.write(replace(event, parent=self.parent) if self.parent and hasattr(event, "parent") else event)

    def notify(self, text: str) -> None:
        self.write(Notice(text))


def given_control() -> RunControl | None:
    """The one in the running graph's config. A server's caller sends only JSON, so it can't forge one."""
    control = get_config().get("configurable", {}).get(RUN_KEY)
    return control if isinstance(control, RunControl) else None


@cache
def scratch_folder() -> Path:
    """Where logs go when no thread folder was given. Removed when the program ends."""
    folder = tempfile.mkdtemp(prefix="benthic-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()
