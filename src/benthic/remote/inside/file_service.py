"""`LocalFiles`, in steps that each fit one message."""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.remote.inside import prefilter
from benthic.remote.inside.hiding import Hider
from benthic.remote.wire import HelperReply
from benthic.workspace.files import Deadline, Entry, require_file
from benthic.workspace.local_files import LocalFiles

MAX_OPEN_STREAMS = 64  # a reader may stop at any point without telling us
SEARCH_SECONDS = 60
PREFILTER_SECONDS = 10
_PAGE_PATHS = 50_000
_PAGE_SECONDS = 1
_BATCH_BYTES = 1_000_000


class _Changed(Exception):
    pass


class FileService:
    def __init__(self, cwd: str, home: str, hider: Hider) -> None:
        os.environ["HOME"] = home
        self._files = LocalFiles(Path(cwd))
        self.cwd = self._files.cwd
        self._hider = hider
        self._streams: dict[str, Iterator[Any]] = {}

    def operations(self) -> dict[str, Callable[..., HelperReply]]:
        names = "resolve stat entries read read_many replace delete move walk shortlist look store"
        return {name: getattr(self, name) for name in names.split()}

    def resolve(self, path: str) -> HelperReply:
        """Adds the `stat` that nearly always comes next."""
        resolved = self._files.resolve(path)
        try:
            return HelperReply({"path": resolved, "stat": _fields(self._files.stat(resolved))})
        except OSError:
            return HelperReply({"path": resolved})

    def stat(self, path: str) -> HelperReply:
        return HelperReply(_fields(self._files.stat(path)))

    def entries(self, folder: str) -> HelperReply:
        return HelperReply([_fields(entry) for entry in self._files.entries(folder)])

    def read(self, stream: str, size: int, path: str | None = None) -> HelperReply:
        """At least `size` bytes, unless the file ends. The value says whether more may follow."""
        chunks = self._resume(stream) if path is None else self._chunks(path)
        page = bytearray()
        for chunk in chunks:
            page += chunk
            if len(page) >= size:
                self._suspend(stream, chunks)
                return HelperReply(True, bytes(page))
        return HelperReply(False, bytes(page))

    def read_many(self, paths: list[str]) -> HelperReply:
        """The first few files, each as its real path and length, or None if it must be read alone."""
        found: list[tuple[str, int] | None] = []
        data = bytearray()
        for path in paths:
            try:
                small = require_file(path, self._files.stat(path)).size <= _BATCH_BYTES
                content = b"".join(self._chunks(path)) if small else None
            except (OSError, BenthicError):
                content = None
            found.append(None if content is None else (self._files.resolve(path), len(content)))
            data += content or b""
            if len(data) >= _BATCH_BYTES:
                break
        return HelperReply(found, bytes(data))

    def replace(self, path: str, expected: str | None, data: bytes = b"") -> HelperReply:
        """Replace a file. False if the file's digest is no longer `expected`."""

        def change(old: bytes | None) -> bytes:
            if expected != (None if old is None else hashlib.sha256(self._hider.mask(old)).hexdigest()):
                raise _Changed
            return self._hider.restore(data, old or b"")

        try:
            self._files.update(path, change)
        except _Changed:
            return HelperReply(False)
        return HelperReply(True)

    def delete(self, path: str) -> HelperReply:
        self._files.delete(path)
        return HelperReply()

    def move(self, source: str, target: str) -> HelperReply:
        self._files.move(source, target)
        return HelperReply()

    def walk(self, stream: str, folder: str | None = None) -> HelperReply:
        paths = self._resume(stream) if folder is None else self._files.walk(folder, Deadline(SEARCH_SECONDS))
        page, until = [], time.monotonic() + _PAGE_SECONDS
        for path in paths:
            page.append(path)
            if len(page) == _PAGE_PATHS or time.monotonic() > until:
                self._suspend(stream, paths)
                return HelperReply([page, True])
        return HelperReply([page, False])

    def shortlist(self, paths: list[str], needles: list[str], ignore_case: bool, regex: str) -> HelperReply:
        # A process of its own, because a slow pattern can't be stopped in any other way.
        try:
            printed = subprocess.run(
                [sys.executable, "-I", "-S", "-X", "utf8", prefilter.__file__],
                input=json.dumps([paths, needles, ignore_case, regex]).encode(),
                capture_output=True,
                timeout=PREFILTER_SECONDS,
            ).stdout
        except subprocess.TimeoutExpired as expired:
            printed = expired.output or b""
        ruled_out = set(map(int, printed.split(b"\n")[:-1]))
        return HelperReply([index for index in range(len(paths)) if index not in ruled_out])

    def look(self, questions: list[tuple[str, str]], most_names: int) -> HelperReply:
        """Answers for the shell rules: `listdir`, or a function of `os.path`."""

        def answer(question: str, path: str) -> Any:
            if question != "listdir":
                return getattr(os.path, question)(path)
            try:
                with os.scandir(path) as listing:
                    return [entry.name for entry in islice(listing, most_names)]
            except OSError:
                return []

        return HelperReply([answer(*each) for each in questions])

    def store(self, files: list[tuple[str, int, int]], data: bytes = b"") -> HelperReply:
        """Write files, each given by path, mode and length."""
        start = 0
        for path, mode, length in files:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data[start : start + length])
            os.chmod(path, mode)
            start += length
        return HelperReply()

    def _chunks(self, path: str) -> Iterator[bytes]:
        return self._hider.mask_stream(self._files.read(path))

    def _suspend(self, stream: str, rest: Iterator[Any]) -> None:
        self._streams[stream] = rest
        for oldest in list(self._streams)[:-MAX_OPEN_STREAMS]:
            self._streams.pop(oldest, None)

    def _resume(self, stream: str) -> Iterator[Any]:
        rest = self._streams.pop(stream, None)
        if rest is None:
            raise BenthicError("Reading from the sandbox was cut off. Try again.")
        return rest


def _fields(entry: Entry | None) -> tuple[Any, ...] | None:
    return astuple(entry) if entry else None
