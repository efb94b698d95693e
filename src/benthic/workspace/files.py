"""Where files live. Tools do all their I/O through `Files`, so that they behave alike on any store."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from benthic.base.errors import BenthicError

CHUNK_BYTES = 256 * 1024
MAX_WHOLE_BYTES = 50_000_000  # the largest file that is ever held in memory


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
    def __init__(self, seconds: float, cancelled: threading.Event | None = None) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds
        self._cancelled = cancelled

    def check(self) -> None:
        if self._cancelled is not None and self._cancelled.is_set():
            raise Stopped("Interrupted.")
        if time.monotonic() > self._end:
            raise Stopped(f"Stopped after {self._seconds:g} seconds.")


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
        """The files below `folder` that git would not ignore, relative to it, in a fixed order."""

    def shortlist(
        self,
        paths: Sequence[str],
        needles: Sequence[str],
        ignore_case: bool,
        deadline: Deadline,
        regex: str = "",
    ) -> Iterable[str]:
        """Speed up a search by dropping paths in which no line matches `regex`.

        Each match holds one of `needles`, which are ASCII strings, unless there are none.
        Returning all of `paths` is always right.
        """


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


def require_small(path: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise BenthicError(
            f"{path} is over {MAX_WHOLE_BYTES // 10**6} MB, too large to handle whole. Use a shell command."
        )


def read_whole(files: Files, path: str) -> bytes:
    data = bytearray()
    for chunk in files.read(path):
        data += chunk
        require_small(path, len(data))
    return bytes(data)
