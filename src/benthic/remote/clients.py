"""`Files` and `Shell` in a sandbox. The helper there does the work, and logs stay there."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.safe_write import WAIT_SECONDS, require_small
from benthic.base.text import visible
from benthic.remote.channel import Channel, SandboxFailed
from benthic.remote.wire import HelperReply
from benthic.workspace.files import CHUNK_BYTES, Deadline, Entry, Prefilter, read_whole, require_file
from benthic.workspace.shell import CommandResult, Job, KeptJob, Output

_FIRST_PAGE_BYTES = 4 * CHUNK_BYTES
_LARGEST_PAGE_BYTES = 32 * CHUNK_BYTES
_BATCH_FILES = 250
_FRESH_STAT_SECONDS = 0.05
_FRESH_PATH_SECONDS = 1  # one tool call resolves its path several times
# One tool call asks about its folder three times. If it goes meanwhile, the command fails to start.
_FRESH_SECONDS = 1


class _ReadAhead(threading.local):
    """What came with this thread's last reply, for its next step only."""

    stat: tuple[str, Entry | None, float] | None = None  # with the time that it arrived
    file: tuple[str, str, bytes] | None = None  # the one that a search is at, its real path and content


class RemoteFiles:
    def __init__(self, channel: Channel, cwd: str) -> None:
        self.cwd = cwd
        self._channel = channel
        self._ahead = _ReadAhead()
        self._resolved: dict[str, str] = {}
        self._resolved_at = (-1, 0.0)  # the channel's step, and the time

    def resolve(self, path: str) -> str:
        if self._ahead.file and self._ahead.file[0] == path:
            return self._ahead.file[1]
        step, when = self._resolved_at
        if step != self._channel.steps or time.monotonic() - when > _FRESH_PATH_SECONDS:
            self._resolved = {}
        known = self._resolved
        if path in known:
            return known[path]
        step = self._channel.steps
        found = self._call("resolve", path=path).value
        if not known:
            self._resolved_at = (step, time.monotonic())
        known[path] = known[found["path"]] = found["path"]
        if "stat" in found:
            self._ahead.stat = (found["path"], _entry(found["stat"]), time.monotonic())
        return str(found["path"])

    def stat(self, path: str) -> Entry | None:
        known, self._ahead.stat = self._ahead.stat, None
        if known and known[0] == path and time.monotonic() - known[2] < _FRESH_STAT_SECONDS:
            return known[1]
        return _entry(self._call("stat", path=path).value)

    def entries(self, folder: str) -> list[Entry]:
        return [Entry(*fields) for fields in self._call("entries", folder=folder).value]

    def read(self, path: str) -> Iterator[bytes]:
        # Readers tell an encoding from the first piece, so it must be the same as on a local disk.
        rest = b""
        for page in self._pages(path):
            page = rest + page
            whole = len(page) - len(page) % CHUNK_BYTES
            yield from (page[start : start + CHUNK_BYTES] for start in range(0, whole, CHUNK_BYTES))
            rest = page[whole:]
        if rest:
            yield rest

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        give_up = time.monotonic() + WAIT_SECONDS
        while True:
            old = None
            if entry := self.stat(path):
                require_small(path, require_file(path, entry).size)
                old = read_whole(self, path)
            expected = None if old is None else hashlib.sha256(old).hexdigest()
            new = change(old)
            require_small(f"The new {path}", len(new))
            if self._call("replace", path=path, expected=expected, data=new).value:
                return
            if time.monotonic() > give_up:
                raise BenthicError(f"Another program keeps writing to {path}. Nothing was changed.")

    def delete(self, path: str) -> None:
        self._call("delete", path=path)

    def move(self, source: str, target: str) -> None:
        self._call("move", source=source, target=target)

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        stream, start, more = secrets.token_hex(8), {"folder": folder}, True
        while more:
            deadline.check()
            paths, more = self._call("walk", stream=stream, tick=deadline.check, **start).value
            start = {}
            yield from paths

    def shortlist(self, paths: Sequence[str], wanted: Prefilter, deadline: Deadline) -> Iterator[str]:
        """Files that may match are fetched many at a time, as the search reaches them."""
        indexes = self._call("shortlist", paths=list(paths), tick=deadline.check, **wanted._asdict()).value
        kept = [paths[index] for index in indexes]
        try:
            while kept:
                batch = self._call("read_many", paths=kept[:_BATCH_FILES], tick=deadline.check)
                start = 0
                for path, fetched in zip(kept, batch.value, strict=False):
                    self._ahead.file = None
                    if fetched:
                        real_path, length = fetched
                        self._ahead.file = (path, real_path, batch.data[start : start + length])
                        start += length
                    yield path
                kept = kept[len(batch.value) :]
        finally:
            self._ahead.file = None

    def _pages(self, path: str) -> Iterator[bytes]:
        if self._ahead.file and self._ahead.file[0] == path:
            yield self._ahead.file[2]
            return
        stream, size = secrets.token_hex(8), _FIRST_PAGE_BYTES
        page = self._call("read", stream=stream, size=size, path=path)
        yield page.data
        while page.value:
            size = min(2 * size, _LARGEST_PAGE_BYTES)
            page = self._call("read", stream=stream, size=size)
            yield page.data

    def _call(self, operation: str, **arguments: Any) -> HelperReply:
        self._ahead.stat = self._ahead.file = None
        return self._channel.call(operation, **arguments)


def _entry(fields: list[Any] | None) -> Entry | None:
    return Entry(*fields) if fields else None


class RemoteShell:
    def __init__(self, channel: Channel, private_env: Mapping[str, str] | None = None) -> None:
        """With `private_env`, neither it nor a command appears on any command line."""
        self._channel = channel
        self._name = secrets.token_hex(8)
        self._private = {} if private_env is None else {"env": dict(private_env), "private": True}
        self._seen_folder = ("", 0.0)
        self._used = False

    def run(
        self,
        command: str,
        *,
        cwd: str,
        log_dir: Path,
        timeout: float,
        cancelled: threading.Event,
        on_output: Callable[[str], None],
        background: bool = False,
        terminal: bool = False,
        detach: threading.Event | None = None,
    ) -> CommandResult:
        if cancelled.is_set():
            return CommandResult("interrupted", None, 0, Output("", 0, 0, None), cwd, None)
        self._used, self._seen_folder = True, ("", 0.0)
        options = {"command": command, "cwd": cwd, "timeout": timeout, "background": background}
        options |= {"terminal": terminal, "detach": detach is not None, **self._private}
        fields, ends_in_folder = self._task("run", options, cancelled, on_output, detach)
        if ends_in_folder:
            self._seen_folder = (fields["cwd"], time.monotonic())
        return CommandResult(**fields | {"output": _output(fields["output"])})

    def is_folder(self, path: str) -> bool:
        seen, when = self._seen_folder
        if seen == path and time.monotonic() - when < _FRESH_SECONDS:
            return True
        if self._channel.call("is_folder", shell=self._name, path=path).value:
            self._seen_folder = (path, time.monotonic())
            return True
        return False

    def jobs(self) -> list[Job]:
        return (
            [Job(**job) for job in self._channel.call("jobs", shell=self._name).value] if self._used else []
        )

    def read_job(self, job_id: int, wait: float, cancelled: threading.Event) -> tuple[Job, Output]:
        job, output = self._task("read_job", {"job_id": job_id, "wait": wait}, cancelled)
        return Job(**job), _output(output)

    def write_job(
        self, job_id: int, text: str, wait: float, cancelled: threading.Event
    ) -> tuple[Job, Output]:
        job, output = self._task("write_job", {"job_id": job_id, "text": text, "wait": wait}, cancelled)
        return Job(**job), _output(output)

    def stop_job(self, job_id: int) -> None:
        self._channel.call("stop_job", shell=self._name, job_id=job_id)

    def keep_jobs(self) -> list[KeptJob]:
        kept = self._channel.call("keep_jobs", shell=self._name).value if self._used else []
        return [KeptJob(**job) for job in kept]

    def close(self) -> None:
        if self._used:
            with suppress(SandboxFailed):  # a sandbox that is gone has no jobs
                self._channel.call("close", shell=self._name)

    def _task(
        self,
        name: str,
        options: dict[str, Any],
        cancelled: threading.Event,
        on_output: Callable[[str], None] = lambda text: None,
        detach: threading.Event | None = None,
    ) -> Any:
        task = secrets.token_hex(8)
        unsent = {"cancel": cancelled, "detach": detach}

        def pass_on_signals() -> None:
            for signal, event in list(unsent.items()):
                if event and event.is_set():
                    del unsent[signal]
                    self._channel.call("signal", task=task, name=signal)

        try:
            reply = self._channel.call(name, shell=self._name, task=task, tick=pass_on_signals, **options)
            while True:
                live, outcome = reply.value
                if live:
                    on_output(live)
                if outcome is not None:
                    return outcome
                reply = self._channel.call("poll", task=task, tick=pass_on_signals)
        except BaseException:  # a command that we no longer follow must not go on
            with suppress(SandboxFailed):
                self._channel.call("signal", task=task, name="cancel")
            raise


def _output(fields: dict[str, Any]) -> Output:
    """Cleaned again, because whatever runs in the sandbox can speak in the helper's place."""
    return replace(Output(**fields), text=visible(fields["text"]))
