"""`Files` over a project's context, the memory in the hub and a thread's own files. None of it is on disk."""

import base64
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState
from langgraph.channels.delta import DeltaChannel

from benthic.base.errors import BenthicError
from benthic.hub.store import Changes, Hub, revise
from benthic.managed.context import ORG_MEMORY, as_text
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller
from benthic.settings.keys import key_in
from benthic.workspace.files import Deadline, Entry, is_inside, require_file, require_folder

Stored = dict[str, Any]  # content, encoding, modified_at, revision
OVERFLOW = "/large_tool_results"
MAX_FILES, MAX_THREAD_BYTES = 1000, 20_000_000
USER, AGENT, ORG = "/memories/user/", "/memories/agent/", "/memories/org/"
MEMORY = (USER, AGENT)
HOT = "AGENTS.md"
MAX_FILE_BYTES, MAX_MEMORY_BYTES = 200_000, 5_000_000
MAX_PATH_CHARACTERS = 1000
_READ_ONLY = ("/instructions.md/", "/skills/", "/memories/")


def _merge(files: Mapping[str, Stored] | None, updates: Sequence[Any]) -> dict[str, Stored]:
    """Clients write here too, and may give a file as plain text."""
    merged = dict(files or {})
    for update in updates:
        if isinstance(update, Mapping):
            for name, value in update.items():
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
    """A thread's files during one call, which must put `changes` in the state when it ends."""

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
            # What we keep there must not crowd out the agent's files, nor the folder escape the limits.
            counts_all = is_inside(path, OVERFLOW)
            others = [
                file
                for name, file in self.step.files.items()
                if name != path and (counts_all or not is_inside(name, OVERFLOW))
            ]
            if (
                len(others) >= MAX_FILES
                or len(data) + sum(len(file["content"]) for file in others) > MAX_THREAD_BYTES
            ):
                raise BenthicError(
                    f"Not saved: a thread holds at most {MAX_FILES:,} files "
                    f"and {MAX_THREAD_BYTES // 10**6} MB."
                )
            self._put(path, data)

    def keep(self, name: str, data: bytes) -> str:
        """Store a result or a history that is too large to show, and give its path."""
        ending = b"\n[The rest was too large to keep.]" if len(data) > MAX_THREAD_BYTES else b""
        with self.step.lock:
            self._put(f"{OVERFLOW}/{name}", data[:MAX_THREAD_BYTES] + ending)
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


@dataclass(frozen=True)
class Memory:
    hub: Hub
    environment: Environment
    scopes: Mapping[str, str]  # by mount: whose memory is there. One of agent, tenant and actor
    caller: Caller | None

    def contents(self) -> dict[str, str]:
        """By the paths that the agent uses."""
        files = _mounted(self.hub.read(self.environment.repo).files, ORG_MEMORY, ORG)
        for mount in self.scopes:
            repo, folder = self._place(mount)
            files = {mount + HOT: ""} | _mounted(self.hub.read(repo).files, folder, mount) | files
        return files

    def _place(self, mount: str) -> tuple[str, str]:
        """The repo, and the folder in it."""
        repo, scope = self.environment.repo, self.scopes[mount]
        if scope == "agent":
            return repo, "memories/agent/"
        assert self.caller
        return f"{repo}--{'t' if scope == 'tenant' else 'u'}--{self.caller.key(scope)}", ""

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        if not self.scopes:
            raise BenthicError("Not saved: this agent has no memory that outlasts the conversation.")
        if not (mount := next(filter(path.startswith, self.scopes), None)):
            raise BenthicError(f"Memory is in {' and '.join(self.scopes)}, so {path} is read-only.")
        repo, folder = self._place(mount)

        def revised(stored: Mapping[str, str]) -> Changes:
            files = _mounted(stored, folder, mount)
            before = files.pop(path, "" if path == mount + HOT else None)
            data = change(None if before is None else before.encode())
            if (text := as_text(data)) is None:
                raise BenthicError("Not saved: memory holds only text.")
            if key := key_in(text, self.environment.settings, known=before or ""):
                raise BenthicError(f"Not saved: the text holds {key}. Keys never go in memory.")
            total = len(data) + sum(len(other.encode()) for other in files.values())
            if len(data) > MAX_FILE_BYTES or len(files) >= MAX_FILES or total > MAX_MEMORY_BYTES:
                raise BenthicError(
                    f"Not saved: memory holds {MAX_FILES:,} files of up to {MAX_FILE_BYTES // 1000} kB, "
                    f"and {MAX_MEMORY_BYTES // 10**6} MB in all. Shorten what is there."
                )
            return {folder + path.removeprefix(mount): text}

        revise(self.hub, repo, revised)


def _mounted(files: Mapping[str, str], folder: str, mount: str) -> dict[str, str]:
    return {
        mount + path.removeprefix(folder): text for path, text in files.items() if path.startswith(folder)
    }


def is_mounted(path: str) -> bool:
    """Whether the path stays here when there is a sandbox."""
    return f"{path}/".startswith((*_READ_ONLY, f"{OVERFLOW}/"))


class Mounts:
    """All the files that one call sees. It reads each store once, and again after a write."""

    cwd = "/"

    def __init__(self, context: Mapping[str, str], memory: Memory, thread: ThreadFiles) -> None:
        self._context, self._memory, self._thread = context, memory, thread
        self._read: dict[str, str | bytes] | None = None

    def resolve(self, path: str) -> str:
        if len(path) > MAX_PATH_CHARACTERS or not path.isprintable():
            raise BenthicError(f"A path can have up to {MAX_PATH_CHARACTERS:,} printable characters.")
        return posixpath.normpath("/" + path.lstrip("/"))

    def stat(self, path: str) -> Entry | None:
        name = posixpath.basename(path)
        if path in self._files():
            return Entry(name, "file", len(self._bytes(path)), 0)
        return Entry(name, "folder", 0, 0) if path == "/" or any(self._below(path)) else None

    def entries(self, folder: str) -> list[Entry]:
        require_folder(folder, self.stat(folder))
        names = {below.partition("/")[0] for below in self._below(folder)}
        return [entry for name in names if (entry := self.stat(posixpath.join(folder, name)))]

    def read(self, path: str) -> Iterator[bytes]:
        require_file(path, self.stat(path))
        return iter([self._bytes(path)])

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        if f"{path}/".startswith(_READ_ONLY) and not path.startswith(MEMORY):
            raise BenthicError(f"{path} is read-only.")
        if entry := self.stat(path):
            require_file(path, entry)
        for above in map(str, PurePosixPath(path).parents):
            if above in self._files():
                raise BenthicError(f"{above} is a file, so it can't hold another.")
        self._read = None
        (self._memory if path.startswith(MEMORY) else self._thread).update(path, change)

    def delete(self, path: str) -> None:
        raise BenthicError("A served agent's files can't be deleted.")

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        return iter(sorted(self._below(folder)))

    def _files(self) -> dict[str, str | bytes]:
        if self._read is None:
            # A client can put any path in the thread's state, but not pass it off as a skill or a memory.
            own = {
                path: data
                for path, data in self._thread.contents().items()
                if not f"{path}/".startswith(_READ_ONLY)
            }
            self._read = {**own, **self._context, **self._memory.contents()}
        return self._read

    def _below(self, folder: str) -> Iterator[str]:
        prefix = posixpath.join(folder, "")
        return (path.removeprefix(prefix) for path in self._files() if path.startswith(prefix))

    def _bytes(self, path: str) -> bytes:
        content = self._files()[path]
        return content.encode(errors="replace") if isinstance(content, str) else content
