"""Every use of LangGraph's private names. `tests/test_private_names.py` fails when one of them moves."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

messages_delta_reducer = _messages_delta_reducer
STRICT_RESUME_KEY = "__pregel_strict_resume"
CHECKPOINTER_KEY = "__pregel_checkpointer"
DURABILITY_KEY = "__pregel_durability"
# Ours. LangGraph passes over pending writes whose task it doesn't know.
MARKS_CHANNEL = "__benthic_marks"
RESUME_CHANNEL = "__resume__"
NULL_TASK_ID = "00000000-0000-0000-0000-000000000000"


def add_runtime_attribute(name: str, read: Callable[[object], Any]) -> None:
    """Give every `runtime` a property. LangGraph makes these objects itself, with no hook for adding one."""
    for kind in (Runtime, ToolRuntime):
        setattr(kind, name, property(read))


def running_checkpoints() -> tuple[BaseCheckpointSaver[Any] | None, list[RunnableConfig]]:
    """The saver of the step in progress, and its checkpoint after those of the graphs around it.

    There is no saver if nothing is saved before the run ends.
    """
    given = get_config()["configurable"]
    if given.get(DURABILITY_KEY) == "exit":
        return None, []
    addresses: list[RunnableConfig] = [
        {
            "configurable": {
                "thread_id": str(given.get("thread_id")),
                "checkpoint_ns": name,
                "checkpoint_id": id_,
            }
        }
        for name, id_ in given.get("checkpoint_map", {}).items()
    ]
    return given.get(CHECKPOINTER_KEY) or None, addresses
