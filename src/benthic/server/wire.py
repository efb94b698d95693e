"""LangGraph's values as the JSON that clients expect."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import PregelTask, StateSnapshot
from pydantic_core import from_json, to_jsonable_python

from benthic.base.text import well_formed
from benthic.web.routing import _OPTIONS, Json, _unknown, encode


def encode_streamed(value: Any) -> bytes:
    """Like `encode`, but half a surrogate pair is replaced. A model's chunk can end inside a character."""
    try:
        return encode(value)
    except ValueError:
        return encode(well_formed(to_jsonable_python(value, fallback=_unknown, **_OPTIONS)))


def plain(value: Any) -> Any:
    return from_json(encode(value))


def checkpoint(config: Mapping[str, Any] | None) -> Json | None:
    """A checkpoint's address. The rest of its config is the server's own."""
    if not config:
        return None
    given = config["configurable"]
    address = {name: given.get(name) for name in ("thread_id", "checkpoint_id", "checkpoint_map")}
    return address | {"checkpoint_ns": given.get("checkpoint_ns", "")}


def state(snapshot: StateSnapshot | None) -> Json:
    if snapshot is None or snapshot.created_at is None:
        snapshot = StateSnapshot({}, (), {}, None, None, None, (), ())
    own, parent = checkpoint(snapshot.config), checkpoint(snapshot.parent_config)
    return {
        "values": snapshot.values,
        "next": snapshot.next,
        "tasks": [_task(task) for task in snapshot.tasks],
        "interrupts": snapshot.interrupts,
        "metadata": snapshot.metadata,
        "created_at": snapshot.created_at,
        "checkpoint": own,
        "parent_checkpoint": parent,
        "checkpoint_id": own and own["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def _task(task: PregelTask) -> Json:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": task.error and (task.error if isinstance(task.error, str) else repr(task.error)),
        "interrupts": task.interrupts,
        "checkpoint": None if isinstance(inner, StateSnapshot) else checkpoint(inner),
        "state": state(inner) if isinstance(inner, StateSnapshot) else None,
        "result": task.result,
    }


def thread_summary(snapshot: StateSnapshot) -> Json:
    """The columns of a thread that mirror its latest checkpoint."""
    return {
        "values": plain(snapshot.values) if snapshot.created_at else None,
        "interrupts": plain({task.id: task.interrupts for task in snapshot.tasks if task.interrupts}),
        "resting_status": "interrupted" if snapshot.next or snapshot.interrupts else "idle",
        "error": None,
    }
