"""Where files live. Tools do all their I/O through `Files`, so that they behave alike on any store."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from benthic.base.errors import BenthicError
from benthic.base.safe_write import require_small

CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Literal["file", "folder", "other"]  # of the target, for a link
    size: int
    modified: float
    link: str | None = None


class Stopped(BenthicError):
    """Work ended early. What was found before that still holds."""


class Deadline:
    def __init__(self, seconds: float, cancelled: threading.Event | None = None, caveat: str = "") -> None:
        self._caveat = caveat
        self._seconds = seconds
        self._end = time.monotonic() + seconds
        self._cancelled = cancelled

    def check(self) -> None:
        if self._cancelled is not None and self._cancelled.is_set():
            raise Stopped(f"Interrupted. {self._caveat}".rstrip())
        if time.monotonic() > self._end:
            raise Stopped(f"Stopped after {self._seconds:g} seconds. {self._caveat}".rstrip())


class Files(Protocol):
    """Every method but `resolve` takes absolute paths. Failures are `BenthicError` or `OSError`."""

    cwd: str

    def resolve(self, path: str) -> str:
        """Make a path absolute, from `cwd` or `~`, with links resolved. It need not exist."""

    def stat(self, path: str) -> Entry | None: ...

    def entries(self, folder: str) -> list[Entry]: ...

    def read(self, path: str) -> Iterator[bytes]:
        """A regular file's bytes. Every piece but the last holds at least `CHUNK_BYTES`."""

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Store `change(current bytes, or None)` whole or not at all, with no other update in between.

        Makes parent folders. `change` may be called again after a lost race, and may raise to store nothing.
        """

    def delete(self, path: str) -> None:
        """Remove a file, a link (not its target), or a folder with all that it holds."""

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        """The files below `folder` that git would not ignore, relative to it, in a fixed order.

        A folder that can't be read is listed itself, with a final slash.
        """


class MovableFiles(Files, Protocol):
    def move(self, source: str, target: str) -> None:
        """Rename a file, which keeps its mode and owner. Makes parent folders, and replaces nothing."""


class Prefilter(NamedTuple):
    """What a store may rule files out by. Each match holds one of `needles`, unless there are none."""

    needles: list[str]  # ASCII
    ignore_case: bool
    regex: str = ""


def shortlist(files: Files, paths: Sequence[str], wanted: Prefilter, deadline: Deadline) -> Iterable[str]:
    """Drop paths of one `walk` in which no line can match, if `files` has a quick `shortlist` of its own."""
    own = getattr(files, "shortlist", None)
    return own(paths, wanted, deadline) if own and paths else paths


class MountedFiles(ABC):
    """`Files` over several stores, of which each path is in one."""

    @abstractmethod
    def store_of(self, path: str) -> Files: ...

    def stat(self, path: str) -> Entry | None:
        return self.store_of(path).stat(path)

    def entries(self, folder: str) -> list[Entry]:
        return self.store_of(folder).entries(folder)

    def read(self, path: str) -> Iterator[bytes]:
        return self.store_of(path).read(path)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        self.store_of(path).update(path, change)

    def delete(self, path: str) -> None:
        self.store_of(path).delete(path)

    def shortlist(self, paths: Sequence[str], wanted: Prefilter, deadline: Deadline) -> Iterable[str]:
        return shortlist(self.store_of(paths[0]), paths, wanted, deadline)


def is_inside(path: str, folder: str) -> bool:
    """Whether a normalized path is `folder` or below it."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """Those of these normalized paths that are not inside another."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not (kept and is_inside(path, kept[-1])):
            kept.append(path)
    return tuple(kept)


def require_file(path: str, entry: Entry | None) -> Entry:
    if entry is None:
        raise BenthicError(f"{path} does not exist.")
    if entry.kind == "folder":
        raise BenthicError(f"{path} is a folder. Name a file in it.")
    if entry.kind == "other":
        raise BenthicError(f"{path} is a pipe, socket or device, not a regular file.")
    return entry


def require_folder(path: str, entry: Entry | None) -> None:
    if entry is None:
        raise BenthicError(f"{path} does not exist.")
    if entry.kind != "folder":
        raise BenthicError(f"{path} is not a folder.")


def read_whole(files: Files, path: str) -> bytes:
    data = bytearray()
    for chunk in files.read(path):
        data += chunk
        require_small(path, len(data))
    return bytes(data)


class RoutedFiles(MountedFiles):
    """A link can't lead from one store into the other, nor out of the local folders."""

    def __init__(
        self, default: MovableFiles, local_folders: Iterable[str | Path], local: MovableFiles
    ) -> None:
        """An item of `local_folders` may be a single file. A link counts only if its target is listed too."""
        self.cwd = default.cwd
        self._default = default
        self._local = local
        self.local_folders = tuple(map(os.path.abspath, local_folders))
        self._local_home = local.resolve("~")

    def resolve(self, path: str) -> str:
        spelled = self._local_home + path[1:] if path.startswith("~/") else path
        if self._is_local(spelled):
            return self._confined(spelled)
        resolved = self._default.resolve(path)
        if self._is_local(resolved):
            raise BenthicError(
                f"{path} leads to {resolved}, which is on the user's machine and not in the sandbox. "
                "Name it by that whole path."
            )
        return resolved

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        store = self.store_of(folder)
        found = store.walk(folder, deadline)
        if store is self._local:
            return found
        # What the sandbox has at a local folder's path can't be opened, so it isn't listed.
        inside = [path for path in self.local_folders if is_inside(path, folder)]
        hidden = tuple(f"{os.path.relpath(path, folder)}/" for path in inside)
        return (name for name in found if not f"{name}/".startswith(hidden))

    def move(self, source: str, target: str) -> None:
        if (store := self.store_of(source)) is not self.store_of(target):
            raise BenthicError("A file can't be moved between the sandbox and the user's machine.")
        store.move(source, target)

    def store_of(self, path: str) -> MovableFiles:
        if not self._is_local(path):
            return self._default
        self._confined(path)
        return self._local

    def _confined(self, path: str) -> str:
        resolved = self._local.resolve(path)
        if not self._is_local(resolved):
            raise BenthicError(
                f"{path} leads out of the folders on the user's machine that a sandboxed agent may use."
            )
        return resolved

    def _is_local(self, path: str) -> bool:
        plain = os.path.normpath(path)
        return any(is_inside(plain, folder) for folder in self.local_folders)
