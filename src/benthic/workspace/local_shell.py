"""Runs commands on this machine, each in a new bash."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.workspace.local_command import CommandLog, LocalCommand
from benthic.workspace.shell import CommandResult, Job, Output, Status

MAX_RUNNING_JOBS = 32
_TICK_SECONDS = 0.1  # between live batches and looks at `cancelled`; an exit wakes us at once

_UNATTENDED = {
    **dict.fromkeys(["PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "AWS_PAGER", "SYSTEMD_PAGER"], "cat"),
    "EDITOR": "false",
    "VISUAL": "false",
    # Git keeps the text that it proposed, so `rebase --continue` works and a bare `commit` aborts.
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GPG_TTY": "",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # or a timeout would lose what Python had printed
}


@dataclass(frozen=True)
class Wrapper:
    """A program that starts bash. It must pass on open descriptors and start no session of its own."""

    argv: Sequence[str]
    env: Mapping[str, str]  # in place of the shell's own


class LocalShell:
    def __init__(self, env: Mapping[str, str], new_log: Callable[[Path], CommandLog] = CommandLog) -> None:
        self._new_log = new_log
        """`env` is the environment that the agent was launched with, without any value from `.env`."""
        self._unwrapped = Wrapper((), dict(env))
        self._bash = shutil.which("bash", path=env.get("PATH", os.defpath)) or "/bin/bash"
        self._watchdog = Watchdog()
        self._lock = threading.Lock()
        self._running: list[LocalCommand] = []
        self._jobs: dict[int, LocalCommand] = {}
        self._closed = False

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
        wrapper: Wrapper | None = None,
    ) -> CommandResult:
        if "\0" in command:
            raise BenthicError(r"bash can't run a command that holds a NUL byte. Write it as printf '\0'.")
        if cancelled.is_set():
            return CommandResult("interrupted", None, 0, Output("", 0, 0, None), cwd, None)
        running = self._spawn(command, cwd, log_dir, background, wrapper or self._unwrapped)

        def report() -> None:
            if text := running.log.take_live():
                on_output(text)

        try:
            running.release()
            if not _wait(running.shell_exited, timeout, cancelled, report):
                if cancelled.is_set():
                    running.stop("interrupted")
                elif not background:
                    running.stop("timed_out")
        except KeyboardInterrupt:
            running.stop("interrupted")
            report()
            raise
        except BaseException:
            running.stop("interrupted")
            raise
        report()

        job_id = None
        if not running.ended.is_set():
            with self._lock:
                job_id = len(self._jobs) + 1
                self._jobs[job_id] = running
        status = _status(running, over=job_id is None or not background)
        exit_code = running.exit_code if status == "exited" else None
        output = running.log.take()
        if job_id is None:
            running.log.remove_if_all_taken()
        final_cwd = cwd if background else running.final_cwd
        return CommandResult(status, exit_code, running.seconds, output, final_cwd, job_id)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path) and os.access(path, os.X_OK)

    def jobs(self) -> list[Job]:
        with self._lock:
            return [_describe(job_id, running) for job_id, running in self._jobs.items()]

    def read_job(self, job_id: int, wait: float, cancelled: threading.Event) -> tuple[Job, Output]:
        running = self._job(job_id)
        _wait(running.ended, wait, cancelled, lambda: None)
        job = _describe(job_id, running)  # first, so that an ended job comes with its last output
        output = running.log.take()
        if job.status != "background":
            running.log.remove_if_all_taken()
        return job, output

    def stop_job(self, job_id: int) -> None:
        self._job(job_id).stop("interrupted")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            commands, jobs = self._running, list(self._jobs.values())
            self._running = []
        # Together, so that they share one grace period.
        stoppers = [threading.Thread(target=each.stop, args=["interrupted"]) for each in commands]
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()
        for job in jobs:
            job.log.remove_if_all_taken()
        self._watchdog.close()

    def _spawn(
        self, command: str, cwd: str, log_dir: Path, background: bool, wrapper: Wrapper
    ) -> LocalCommand:
        if background and sum(job.status == "background" for job in self.jobs()) >= MAX_RUNNING_JOBS:
            raise BenthicError(f"{MAX_RUNNING_JOBS} jobs are running, which is the limit. Stop one first.")
        bash = [*wrapper.argv, self._bash]
        with self._lock:
            if self._closed:
                raise BenthicError("The agent is shutting down, so the command was not run.")
            running = LocalCommand(
                command, cwd, log_dir, self._new_log, {**wrapper.env, **_UNATTENDED}, bash, self._watchdog
            )
            self._running = [each for each in self._running if not each.ended.is_set()] + [running]
        return running

    def _job(self, job_id: int) -> LocalCommand:
        with self._lock:
            if job_id in self._jobs:
                return self._jobs[job_id]
            known = ", ".join(map(str, self._jobs)) or "none"
        raise BenthicError(f"There is no job {job_id}; jobs end with the agent. Current jobs: {known}.")


def _wait(
    event: threading.Event, seconds: float, cancelled: threading.Event, tick: Callable[[], None]
) -> bool:
    deadline = time.monotonic() + seconds
    while not event.wait(min(_TICK_SECONDS, max(0, deadline - time.monotonic()))):
        if cancelled.is_set() or time.monotonic() >= deadline:
            return False
        tick()
    return True


def _status(running: LocalCommand, over: bool) -> Status:
    return (running.stopped_as or "exited") if over else "background"


def _describe(job_id: int, running: LocalCommand) -> Job:
    status = _status(running, over=running.ended.is_set())
    exit_code = running.exit_code if status == "exited" and not running.outlived_shell else None
    return Job(job_id, running.command, running.cwd, status, exit_code, running.seconds)
