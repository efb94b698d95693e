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
from benthic.workspace.pseudo_terminal import COLUMNS, ROWS
from benthic.workspace.shell import CommandResult, Job, KeptJob, Output, Status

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
_ON_A_TERMINAL = {
    **_UNATTENDED,
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], "vi"),  # not one with a window
    **dict.fromkeys(["HISTFILE", "NODE_REPL_HISTORY"], ""),  # the histories are the user's
    "GIT_TERMINAL_PROMPT": "1",
    "TERM": "xterm",
    "LINES": str(ROWS),
    "COLUMNS": str(COLUMNS),
    "PYTHON_BASIC_REPL": "1",  # the newer one indents lines that are indented already
}


@dataclass(frozen=True)
class Wrapper:
    """A program that confines bash. It must pass on open descriptors and start no session of its own."""

    argv: Sequence[str]
    env: Mapping[str, str]  # in place of the shell's own


class LocalShell:
    def __init__(self, env: Mapping[str, str], new_log: Callable[[Path], CommandLog] = CommandLog) -> None:
        """`env` is the environment that the agent was launched with, without any value from `.env`."""
        self._new_log = new_log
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
        terminal: bool = False,
        detach: threading.Event | None = None,
        wrapper: Wrapper | None = None,
    ) -> CommandResult:
        if "\0" in command:
            raise BenthicError(r"bash can't run a command that holds a NUL byte. Write it as printf '\0'.")
        if cancelled.is_set():
            return CommandResult("interrupted", None, 0, Output("", 0, 0, None), cwd, None)
        if (background or terminal) and self._is_full():
            raise BenthicError(f"{MAX_RUNNING_JOBS} jobs are running, which is the limit. Stop one first.")
        running = self._spawn(command, cwd, log_dir, terminal, wrapper or self._unwrapped)
        deadline, goes_on = time.monotonic() + timeout, background

        def report() -> None:
            if text := running.log.take_live():
                on_output(text)

        def given_up() -> bool:
            report()
            is_detached = detach and detach.is_set() and not self._is_full()
            return is_detached or cancelled.is_set() or time.monotonic() >= deadline

        try:
            running.release()
            if terminal:
                running.settle(given_up)
            else:
                _wait(running.shell_exited, deadline, given_up)
            if not running.shell_exited.is_set():
                if cancelled.is_set():
                    running.stop("interrupted")
                elif background or terminal or (detach and not self._is_full()):
                    goes_on = True
                else:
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
        status = _status(running, over=job_id is None or not goes_on)
        exit_code = running.exit_code if status == "exited" else None
        output = running.take()
        if job_id is None:
            running.log.remove_if_all_taken()
        final_cwd = cwd if background else running.final_cwd
        return CommandResult(
            status, exit_code, running.seconds, output, final_cwd, job_id, _awaits_input(running)
        )

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path) and os.access(path, os.X_OK)

    def jobs(self) -> list[Job]:
        with self._lock:
            return [_describe(job_id, running) for job_id, running in self._jobs.items()]

    def read_job(self, job_id: int, wait: float, cancelled: threading.Event) -> tuple[Job, Output]:
        running = self._job(job_id)
        deadline, given_up = _limit(wait, cancelled)
        # A prompt that has been read already is not what the caller waits for.
        _wait(running.ended, deadline, lambda: given_up() or bool(running.terminal and running.log.has_news))
        if running.terminal:
            running.settle(given_up)
        return _read(job_id, running)

    def write_job(
        self, job_id: int, text: str, wait: float, cancelled: threading.Event
    ) -> tuple[Job, Output]:
        running = self._job(job_id)
        if not running.terminal:
            raise BenthicError(f"Job {job_id} has no terminal to type into.")
        running.type(text, _limit(wait, cancelled)[1], cancelled)
        return _read(job_id, running)

    def stop_job(self, job_id: int) -> None:
        self._job(job_id).stop("interrupted")

    def keep_jobs(self) -> list[KeptJob]:
        with self._lock:
            kept = {job_id: job for job_id, job in self._jobs.items() if not (job.ended.is_set() or job.kept)}
            for job in kept.values():
                job.keep()
        return [KeptJob(job_id, job.command, job.session, job.log.path) for job_id, job in kept.items()]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            commands = [each for each in self._running if not each.kept]
            jobs = [each for each in self._jobs.values() if not each.kept]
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

    def _is_full(self) -> bool:
        return sum(job.status == "background" for job in self.jobs()) >= MAX_RUNNING_JOBS

    def _spawn(self, command: str, cwd: str, log_dir: Path, terminal: bool, wrapper: Wrapper) -> LocalCommand:
        bash = [*wrapper.argv, self._bash]
        env = {**wrapper.env, **(_ON_A_TERMINAL if terminal else _UNATTENDED)}
        kind = {"on_terminal": terminal, "confined": wrapper is not self._unwrapped}
        with self._lock:
            if self._closed:
                raise BenthicError("The agent is shutting down, so the command was not run.")
            running = LocalCommand(command, cwd, log_dir, self._new_log, env, bash, self._watchdog, **kind)
            self._running = [each for each in self._running if not each.ended.is_set()] + [running]
        return running

    def _job(self, job_id: int) -> LocalCommand:
        with self._lock:
            if job_id in self._jobs:
                return self._jobs[job_id]
            known = ", ".join(map(str, self._jobs)) or "none"
        raise BenthicError(f"There is no job {job_id}; jobs end with the agent. Current jobs: {known}.")


def _limit(seconds: float, cancelled: threading.Event) -> tuple[float, Callable[[], bool]]:
    deadline = time.monotonic() + seconds
    return deadline, lambda: cancelled.is_set() or time.monotonic() >= deadline


def _wait(event: threading.Event, deadline: float, given_up: Callable[[], bool]) -> None:
    while not event.wait(min(_TICK_SECONDS, max(0, deadline - time.monotonic()))):
        if given_up():
            return


def _read(job_id: int, running: LocalCommand) -> tuple[Job, Output]:
    job = _describe(job_id, running)  # first, so that an ended job comes with its last output
    output = running.take()
    if job.status != "background":
        running.log.remove_if_all_taken()
    return job, output


def _awaits_input(running: LocalCommand) -> bool:
    return bool(running.terminal and running.terminal.awaits_input and not running.ended.is_set())


def _status(running: LocalCommand, over: bool) -> Status:
    return (running.stopped_as or "exited") if over else "background"


def _describe(job_id: int, running: LocalCommand) -> Job:
    status = _status(running, over=running.ended.is_set())
    exit_code = running.exit_code if status == "exited" and not running.outlived_shell else None
    return Job(
        job_id,
        running.command,
        running.cwd,
        status,
        exit_code,
        running.seconds,
        terminal=running.terminal is not None,
        awaits_input=_awaits_input(running),
        confined=running.confined,
    )
