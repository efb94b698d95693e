"""Every use of LangGraph's private names. `tests/test_private_names.py` fails when one of them moves."""

from collections.abc import Callable
from typing import Any

from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

messages_delta_reducer = _messages_delta_reducer
STRICT_RESUME_KEY = "__pregel_strict_resume"
RESUME_CHANNEL = "__resume__"
NULL_TASK_ID = "00000000-0000-0000-0000-000000000000"


def add_runtime_attribute(name: str, read: Callable[[object], Any]) -> None:
    """Give every `runtime` a property. LangGraph makes these objects itself, with no hook for adding one."""
    for kind in (Runtime, ToolRuntime):
        setattr(kind, name, property(read))
