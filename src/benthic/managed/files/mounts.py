"""`Files` over context, memory and a thread's files. None of it is on the server's disk."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath

from benthic.base.errors import BenthicError
from benthic.managed.files.memory import USER, Memory
from benthic.managed.files.thread import OVERFLOW, ThreadFiles
from benthic.workspace.files import Deadline, Entry, require_file, require_folder

MAX_PATH_CHARACTERS = 1000
_READ_ONLY = ("/instructions.md/", "/skills/", "/memories/")


def is_mounted(path: str) -> bool:
    """Whether the path stays here when there is a sandbox."""
    return f"{path}/".startswith((*_READ_ONLY, f"{OVERFLOW}/"))


class Mounts:
    """For one call. It reads each store once, and again after a write."""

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
        if f"{path}/".startswith(_READ_ONLY) and not path.startswith(USER):
            raise BenthicError(f"{path} is read-only.")
        if entry := self.stat(path):
            require_file(path, entry)
        for above in map(str, PurePosixPath(path).parents):
            if above in self._files():
                raise BenthicError(f"{above} is a file, so it can't hold another.")
        self._read = None
        (self._memory if path.startswith(USER) else self._thread).update(path, change)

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
