"""The agent's files and shell for Python callers, on the same code as its tools but with no gate."""

import asyncio
import base64
import posixpath
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypedDict, TypeVar

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.safe_write import MAX_WHOLE_BYTES
from benthic.tools.files.finding import SEARCH_SECONDS, find_files
from benthic.tools.files.read import take_page
from benthic.tools.files.search import Search, compile_pattern
from benthic.tools.files.text import encoding_of, text_chunks
from benthic.tools.files.write import apply, plan_edit, plan_write
from benthic.workspace.files import Deadline, Entry, Files, Stopped, read_whole, require_file
from benthic.workspace.shell import Shell

MAX_RESULTS = 10_000
COMMAND_SECONDS = 120
_FAILURES = (BenthicError, OSError)
_P = ParamSpec("_P")
_R = TypeVar("_R")


class FileInfo(TypedDict):
    path: str
    is_dir: bool
    size: int
    modified_at: str


class FileData(TypedDict):
    content: str
    encoding: Literal["utf-8", "base64"]


class GrepMatch(TypedDict):
    path: str
    line: int
    text: str


@dataclass
class LsResult:
    error: str | None = None
    entries: list[FileInfo] | None = None


@dataclass
class ReadResult:
    error: str | None = None
    file_data: FileData | None = None
    total_lines: int | None = None
    start_line: int | None = None
    end_line: int | None = None
    next_offset: int | None = None
    no_lines_requested: bool = False


@dataclass
class WriteResult:
    error: str | None = None
    path: str | None = None


@dataclass
class DeleteResult:
    error: str | None = None
    path: str | None = None


@dataclass
class EditResult:
    error: str | None = None
    path: str | None = None
    occurrences: int | None = None


@dataclass
class GrepResult:
    error: str | None = None
    matches: list[GrepMatch] | None = None
    truncated: bool = False


@dataclass
class GlobResult:
    error: str | None = None
    matches: list[FileInfo] | None = None
    truncated: bool = False
    truncation_reason: str | None = None


@dataclass
class FileUploadResponse:
    path: str
    error: str | None = None


@dataclass
class FileDownloadResponse:
    path: str
    content: bytes | None = None
    error: str | None = None


@dataclass
class ExecuteResponse:
    output: str
    exit_code: int | None = None
    truncated: bool = False


@frozen
class _Place:
    """A path in one store, and how the caller spells that store's paths."""

    files: Files
    given: str
    prefix: str | None = None

    @property
    def path(self) -> str:
        return self.files.resolve(self.given)

    def public(self, path: str) -> str:
        if self.prefix is None or not Path(path).is_relative_to(self.files.cwd):
            return path
        return posixpath.normpath(posixpath.join(self.prefix, posixpath.relpath(path, self.files.cwd)))

    def info(self, path: str, entry: Entry) -> FileInfo:
        is_dir = entry.kind == "folder"
        modified = datetime.fromtimestamp(entry.modified, UTC).isoformat()
        return FileInfo(
            path=self.public(path) + ("/" if is_dir else ""),
            is_dir=is_dir,
            size=entry.size,
            modified_at=modified,
        )


def _in_thread(
    method: Callable[Concatenate[Any, _P], _R],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _R]]:
    async def twin(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return await asyncio.to_thread(method, self, *args, **kwargs)

    return twin


class WorkspaceBackend:
    def __init__(self, files: Files, shell: Shell | None, log_dir: Path) -> None:
        self.files = files
        self.shell = shell
        self.log_dir = log_dir

    @property
    def id(self) -> str:
        return self.files.cwd

    def _place(self, path: str) -> _Place:
        return _Place(self.files, path)

    def _mounts(self, path: str | None) -> list[_Place]:
        """The other stores that appear below a folder."""
        return []

    def ls(self, path: str) -> LsResult:
        try:
            place = self._place(path)
            folder = place.path
            found = [place.info(posixpath.join(folder, e.name), e) for e in place.files.entries(folder)]
            for mount in self._mounts(path):
                if posixpath.dirname(mount.public(mount.path)) == place.public(folder):
                    found.append(mount.info(mount.path, Entry("", "folder", 0, 0)))
        except _FAILURES as error:
            return LsResult(str(error))
        by_path = {info["path"]: info for info in found}
        return LsResult(entries=[by_path[name] for name in sorted(by_path)])

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        """Text with LF line endings, or a whole binary file in base64."""
        offset = max(offset, 0)
        try:
            place = self._place(file_path)
            size = require_file(place.path, place.files.stat(place.path)).size
            if limit <= 0:
                return ReadResult(file_data={"content": "", "encoding": "utf-8"}, no_lines_requested=True)
            chunks = place.files.read(place.path)
            head = next(chunks, b"")
            encoding = encoding_of(head)
            if encoding is None:
                content = base64.b64encode(read_whole(place.files, place.path)).decode()
                return ReadResult(file_data={"content": content, "encoding": "base64"})
            page = take_page(
                text_chunks(encoding, head, chunks),
                offset,
                limit,
                max_bytes=MAX_WHOLE_BYTES,
                max_line=MAX_WHOLE_BYTES,
                count_all=size <= MAX_WHOLE_BYTES,
            )
        except _FAILURES as error:
            return ReadResult(str(error))
        if offset and not page.lines:
            return ReadResult(f"Offset {offset} is past the end of {file_path}.", total_lines=page.total)
        end = offset + len(page.lines)
        return ReadResult(
            file_data={"content": "".join(page.lines), "encoding": "utf-8"},
            total_lines=page.total,
            start_line=offset + 1 if page.lines else None,
            end_line=end or None,
            next_offset=end if page.more else None,
        )

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            place = self._place(file_path)
            apply(place.files, place.path, lambda before: plan_write(before, content))
        except _FAILURES as error:
            return WriteResult(str(error))
        return WriteResult(path=place.public(place.path))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        try:
            place = self._place(file_path)
            revision = apply(
                place.files,
                place.path,
                lambda before: plan_edit(file_path, before, old_string, new_string, replace_all),
            )
        except _FAILURES as error:
            return EditResult(str(error))
        return EditResult(path=place.public(place.path), occurrences=revision.replacements)

    def delete(self, file_path: str) -> DeleteResult:
        """A link is removed, not followed."""
        try:
            place = self._place(file_path)
            folder, name = posixpath.split(place.given.rstrip("/"))
            path = posixpath.join(place.files.resolve(folder), name)
            if name in ("", ".", "..") or Path(place.files.cwd).is_relative_to(path):
                raise BenthicError(
                    f"Won't delete {file_path!r}: name something other than the working folder."
                )
            place.files.resolve(path)  # rejects a name that no file can have
            place.files.delete(path)
        except _FAILURES as error:
            return DeleteResult(str(error))
        return DeleteResult(path=place.public(path))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        deadline = Deadline(SEARCH_SECONDS)
        matches: list[FileInfo] = []
        try:
            for place in (self._place(path or "."), *self._mounts(path)):
                found = find_files(place.files, pattern, place.path, MAX_RESULTS - len(matches), deadline)
                matches += [place.info(x, entry) for x in found.paths if (entry := place.files.stat(x))]
                if found.stopped:
                    return GlobResult(matches=matches, truncated=True, truncation_reason=found.stopped)
        except _FAILURES as error:
            return GlobResult(str(error))
        return GlobResult(matches=matches)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        """Search files. `pattern` is literal text."""
        matches: list[GrepMatch] = []
        try:
            for match in self._matches(pattern, path, glob):
                if len(matches) >= (MAX_RESULTS if max_count is None else max_count):
                    return GrepResult(matches=matches, truncated=True)
                matches.append(match)
        except Stopped:
            return GrepResult(matches=matches, truncated=True)
        except _FAILURES as error:
            return GrepResult(str(error))
        return GrepResult(matches=matches)

    def _matches(self, text: str, path: str | None, glob: str | None) -> Iterator[GrepMatch]:
        pattern = compile_pattern(text, literal=True, ignore_case=False)
        deadline = Deadline(SEARCH_SECONDS)
        for place in (self._place(path or "."), *self._mounts(path)):
            search = Search(place.files, place.path, pattern, deadline)
            for file in search.candidates(glob):
                for line in search.lines(file):
                    yield GrepMatch(path=place.public(file), line=line.number, text=line.text)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            place = self._place(path)
            place.files.update(place.path, lambda _: content)
        except _FAILURES as error:
            return FileUploadResponse(path, str(error))
        return FileUploadResponse(path)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            place = self._place(path)
            if place.files.stat(place.path) is None:
                return FileDownloadResponse(path, error="file_not_found")
            return FileDownloadResponse(path, b"".join(place.files.read(place.path)))
        except _FAILURES as error:
            return FileDownloadResponse(path, error=str(error))

    def execute(self, command: str, *, timeout: float | None = None) -> ExecuteResponse:
        """Run a command, starting in the working folder. A timeout gives exit code 124."""
        return self._execute(command, timeout, threading.Event())

    async def aexecute(self, command: str, *, timeout: float | None = None) -> ExecuteResponse:
        cancelled = threading.Event()
        try:
            return await asyncio.to_thread(self._execute, command, timeout, cancelled)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def _execute(self, command: str, timeout: float | None, cancelled: threading.Event) -> ExecuteResponse:
        if self.shell is None:
            return ExecuteResponse("This agent has no shell. Create it with enable_shell=True.", 1)
        try:
            result = self.shell.run(
                command,
                cwd=self.files.cwd,
                log_dir=self.log_dir,
                timeout=timeout or COMMAND_SECONDS,
                cancelled=cancelled,
                on_output=lambda text: None,
            )
        except _FAILURES as error:
            return ExecuteResponse(str(error), 1)
        exit_code = 124 if result.status == "timed_out" else result.exit_code
        return ExecuteResponse(result.output.text, exit_code, truncated=result.output.log is not None)

    als = _in_thread(ls)
    aread = _in_thread(read)
    awrite = _in_thread(write)
    aedit = _in_thread(edit)
    adelete = _in_thread(delete)
    aglob = _in_thread(glob)
    agrep = _in_thread(grep)
    aupload_files = _in_thread(upload_files)
    adownload_files = _in_thread(download_files)


class CompositeBackend(WorkspaceBackend):
    """A backend with others mounted at path prefixes. The longest prefix wins."""

    def __init__(
        self,
        default: WorkspaceBackend,
        routes: Mapping[str, WorkspaceBackend] | None = None,
        *,
        artifacts_root: str = "/",
    ) -> None:
        super().__init__(default.files, default.shell, default.log_dir)
        self.default = default
        self.routes = dict(routes or {})
        self.artifacts_root = artifacts_root

    @property
    def sorted_routes(self) -> list[tuple[str, WorkspaceBackend]]:
        return sorted(self.routes.items(), key=lambda route: len(route[0]), reverse=True)

    def _absolute(self, path: str) -> Path:
        return Path(posixpath.normpath(posixpath.join(self.files.cwd, path)))

    def _place(self, path: str) -> _Place:
        wanted = self._absolute(path)
        for prefix, backend in self.sorted_routes:
            mount = self._absolute(prefix)
            if wanted.is_relative_to(mount):
                return _Place(backend.files, f"./{wanted.relative_to(mount)}", str(mount))
        return _Place(self.files, path)

    def _mounts(self, path: str | None) -> list[_Place]:
        folder = self._absolute(path or ".")
        return [self._place(prefix) for prefix in self.routes if folder in self._absolute(prefix).parents]


def register_with_deepagents() -> None:
    """Make ours count as instances of its backends. A program that has not imported it can't be asking."""
    if theirs := sys.modules.get("deepagents.backends"):
        theirs.protocol.SandboxBackendProtocol.register(WorkspaceBackend)
        theirs.CompositeBackend.register(CompositeBackend)
