"""A thread's own files. They are part of its state, so they are copied, rewound and deleted with it."""

import base64
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState
from langgraph.channels.delta import DeltaChannel

from benthic.base.errors import BenthicError
from benthic.managed.context import as_text

Stored = dict[str, Any]  # content, encoding, modified_at, revision
OVERFLOW = "/large_tool_results"
MAX_FILES, MAX_BYTES = 1000, 20_000_000


def _merge(files: Mapping[str, Stored] | None, updates: Sequence[Any]) -> dict[str, Stored]:
    """Clients write here too, and may give a file as plain text."""
    merged = dict(files or {})
    for update in updates:
        for name, value in update.items() if isinstance(update, Mapping) else ():
            path = "/" + str(name).lstrip("/")
            if value is None:
                merged.pop(path, None)
            elif not _is_outdated(value, merged.get(path)):
                merged[path] = _normal(value, merged.get(path))
    return merged


def _is_outdated(value: Any, stored: Stored | None) -> bool:
    """Parallel calls finish in any order."""
    revision = value.get("revision") if isinstance(value, Mapping) else None
    return stored is not None and isinstance(revision, int) and revision < stored["revision"]


def _normal(value: Any, stored: Stored | None) -> Stored:
    file = dict(value) if isinstance(value, Mapping) else {"content": value}
    content = file.get("content", "")
    file["content"] = "\n".join(map(str, content)) if isinstance(content, list) else str(content)
    if not isinstance(file.get("revision"), int):
        file["revision"] = stored["revision"] + 1 if stored else 1
    return {"encoding": "utf-8"} | file


class FilesState(AgentState[Any]):
    files: NotRequired[Annotated[dict[str, Stored], DeltaChannel(_merge, snapshot_frequency=1000)]]


class StepWrites:
    """What the calls of one reply have written, which the graph's state shows only once all are done."""

    def __init__(self, files: Mapping[str, Stored]) -> None:
        self.files = dict(files)
        self.lock = threading.RLock()


class ThreadFiles:
    """For one model or tool call, which must put `changes` in the state when it ends."""

    def __init__(self, step: StepWrites, parent: "ThreadFiles | None" = None) -> None:
        """`parent` belongs to the `task` call that this one is part of."""
        self.step = step
        self._parent = parent
        self.changes: dict[str, Stored] = {}

    def contents(self) -> dict[str, str | bytes]:
        with self.step.lock:
            return {path: _content(file) for path, file in self.step.files.items()}

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        with self.step.lock:
            before = _content(self.step.files[path]) if path in self.step.files else None
            data = change(before.encode(errors="replace") if isinstance(before, str) else before)
            others = [
                file
                for name, file in self.step.files.items()
                if name != path and not name.startswith(OVERFLOW)
            ]
            if (
                len(others) >= MAX_FILES
                or len(data) + sum(len(file["content"]) for file in others) > MAX_BYTES
            ):
                raise BenthicError(
                    f"Not saved: a thread holds at most {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB."
                )
            self._put(path, data)

    def keep(self, name: str, data: bytes) -> str:
        """For results and histories that are too large to show."""
        ending = b"\n[The rest was too large to keep.]" if len(data) > MAX_BYTES else b""
        with self.step.lock:
            self._put(f"{OVERFLOW}/{name}", data[:MAX_BYTES] + ending)
        return f"{OVERFLOW}/{name}"

    def adopt(self, files: Mapping[str, Stored]) -> None:
        with self.step.lock:
            for path, file in files.items():
                if not _is_outdated(file, self.step.files.get(path)):
                    self.step.files[path] = self.changes[path] = file
            if self._parent:
                self._parent.adopt(files)

    def _put(self, path: str, data: bytes) -> None:
        text = as_text(data)
        file = (
            {"content": text}
            if text is not None
            else {"content": base64.b64encode(data).decode(), "encoding": "base64"}
        )
        self.adopt(
            {path: _normal(file | {"modified_at": datetime.now(UTC).isoformat()}, self.step.files.get(path))}
        )


def _content(file: Stored) -> str | bytes:
    content: str = file["content"]
    try:
        return base64.b64decode(content) if file["encoding"] == "base64" else content
    except ValueError:
        return content
