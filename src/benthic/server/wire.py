"""LangGraph's values as the JSON that clients expect."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import PregelTask, StateSnapshot
from pydantic_core import from_json, to_json, to_jsonable_python

from benthic.base.text import well_formed
from benthic.web.routing import ENCODING, Json, encode

_IN_HEX: Json = {**ENCODING, "bytes_mode": "hex"}
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


def encode_streamed(value: Any) -> bytes:
    """Like `encode`, for a graph's own values.

    Bytes are in standard base64. Half a surrogate pair is replaced, as a model's chunk can end in one.
    """
    # Pydantic writes only URL-safe base64, and has no hook for bytes. Those strings differ in hex.
    encoded, in_hex = _encode(value, ENCODING), _encode(value, _IN_HEX)
    if in_hex == encoded or in_hex.count(b'"') != encoded.count(b'"'):
        return encoded
    pieces = zip(encoded.split(b'"'), in_hex.split(b'"'), strict=True)
    return b'"'.join(own if own == other else own.translate(_TO_STANDARD_BASE64) for own, other in pieces)


def _encode(value: Any, options: Json) -> bytes:
    try:
        return to_json(value, **options)
    except ValueError:
        return encode(well_formed(to_jsonable_python(value, **options)))


def plain(value: Any) -> Any:
    return from_json(encode_streamed(value))


def brief(event: Json) -> Json:
    """A `tasks` or `checkpoints` event without the state, which would be stored again at each step."""
    kept = {name: value for name, value in event.items() if name not in ("values", "tasks", "input")}
    given = event.get("input")
    call = given.get("tool_call") if isinstance(given, dict) else given
    call = call[0] if isinstance(call, list) and call else call
    if isinstance(call, dict) and call.get("type") == "tool_call":
        kept["tool_call_id"] = call.get("id")
    return kept | ({"result": None} if "result" in event else {})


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
