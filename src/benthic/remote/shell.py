"""`Shell` in a sandbox. Logs stay there, where both `read_file` and commands can reach them."""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from benthic.base.text import visible
from benthic.remote.channel import Channel
from benthic.remote.transport import SandboxFailed
from benthic.workspace.shell import CommandResult, Job, Output

# One tool call asks about its folder three times. If it goes meanwhile, the command fails to start.
_FRESH_SECONDS = 1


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
    ) -> CommandResult:
        if cancelled.is_set():
            return CommandResult("interrupted", None, 0, Output("", 0, 0, None), cwd, None)
        self._used, self._seen_folder = True, ("", 0.0)
        options = {"command": command, "cwd": cwd, "timeout": timeout, "background": background}
        fields, ends_in_folder = self._task("run", options | self._private, cancelled, on_output)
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
        job, output = self._task("read_job", {"job_id": job_id, "wait": wait}, cancelled, lambda text: None)
        return Job(**job), _output(output)

    def stop_job(self, job_id: int) -> None:
        self._channel.call("stop_job", shell=self._name, job_id=job_id)

    def close(self) -> None:
        if self._used:
            with suppress(SandboxFailed):  # a sandbox that is gone has no jobs
                self._channel.call("close", shell=self._name)

    def _task(
        self, name: str, options: dict[str, Any], cancelled: threading.Event, on_output: Callable[[str], None]
    ) -> Any:
        task = secrets.token_hex(8)
        told = False

        def pass_on_cancellation() -> None:
            nonlocal told
            if cancelled.is_set() and not told:
                told = True
                self._channel.call("cancel", task=task)

        try:
            reply = self._channel.call(
                name, shell=self._name, task=task, tick=pass_on_cancellation, **options
            )
            while True:
                live, outcome = reply.value
                if live:
                    on_output(live)
                if outcome is not None:
                    return outcome
                reply = self._channel.call("poll", task=task, tick=pass_on_cancellation)
        except BaseException:  # a command that we no longer follow must not go on
            with suppress(SandboxFailed):
                self._channel.call("cancel", task=task)
            raise


def _output(fields: dict[str, Any]) -> Output:
    """Cleaned again, because whatever runs in the sandbox can speak in the helper's place."""
    return Output(visible(fields["text"]), fields["lines"], fields["size"], fields["log"])
