"""The two channels between a running graph and whoever drives it: a control going in, reports coming out."""

import atexit
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.config import get_config, get_stream_writer

from benthic.base.errors import BenthicError
from benthic.tools.overflow import store

CONTROL_KEY = "benthic_control"
Report = Callable[..., None]

# Inside a subagent, the ID of the `task` call that started it.
parent_call: ContextVar[str | None] = ContextVar("parent_call", default=None)


class Stopped(BenthicError):
    pass


class OutOfTurns(BenthicError):
    pass


@dataclass
class RunControl:
    """Passed in `config["configurable"][CONTROL_KEY]`, and shared with subagents."""

    log_dir: Path | None = None
    max_turns: int | None = None
    turns: int = 0
    stopped: threading.Event = field(default_factory=threading.Event)
    steering: deque[HumanMessage] = field(default_factory=deque)
    # Stores bytes under a name and gives the path, for an agent that can't read this machine's disk.
    keep: Callable[[str, bytes], str] | None = None
    reports: bool = True

    def logs(self) -> Path:
        return self.log_dir or scratch_folder()

    def save(self, name: str, data: bytes) -> str:
        """Put what is too large to show where the agent can read it, and return the path."""
        return self.keep(name, data) if self.keep else store(self.logs(), name, data)

    def begin_model_call(self) -> None:
        if self.stopped.is_set():
            raise Stopped("Interrupted.")
        if self.max_turns is not None and self.turns >= self.max_turns:
            raise OutOfTurns(f"Stopped at the limit of {self.max_turns} model turns (--max-turns).")
        self.turns += 1


# Outranks the config, which for a served agent comes from its caller.
imposed_control: ContextVar[RunControl | None] = ContextVar("imposed_control", default=None)


def current_control() -> RunControl:
    control = imposed_control.get() or get_config().get("configurable", {}).get(CONTROL_KEY)
    return control or RunControl()


def current_thread() -> str:
    return str(get_config().get("configurable", {}).get("thread_id", ""))


@cache
def scratch_folder() -> Path:
    """Where logs go when no thread folder was given. Removed when the program ends."""
    folder = tempfile.mkdtemp(prefix="benthic-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()


def reporter() -> Report:
    """Return a function that puts plain JSON on the graph's `custom` stream, from any thread."""
    if not current_control().reports:
        return lambda kind, **fields: None
    write, parent = get_stream_writer(), parent_call.get()

    def report(kind: str, **fields: Any) -> None:
        write({"benthic": kind, "parent": parent, **fields})

    return report
