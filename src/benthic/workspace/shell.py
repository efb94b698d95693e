"""Where commands run. A shell keeps jobs but no working folder, so many conversations can share one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

# "background": still running as a job. "log_full": ended because its output could not be stored.
Status = Literal["exited", "timed_out", "interrupted", "log_full", "background"]


@dataclass(frozen=True)
class Output:
    """Stdout and stderr together, cleaned for the model."""

    text: str
    lines: int  # both counts include what was left out
    size: int
    log: str | None  # set when `text` is only the head and the tail
    drawn: str = ""  # what a terminal was sent, in Latin-1, for an emulator to turn into text


@dataclass(frozen=True)
class Job:
    id: int
    command: str
    cwd: str
    status: Status
    exit_code: int | None  # unknown for processes that outlived their shell
    seconds: float
    terminal: bool = False
    awaits_input: bool = False
    confined: bool = False


@dataclass(frozen=True)
class KeptJob:
    id: int
    command: str
    session: int  # the ID that all its processes share
    log: str


@dataclass(frozen=True)
class CommandResult:
    status: Status
    exit_code: int | None
    seconds: float
    output: Output
    cwd: str  # the folder that the command ended in
    job_id: int | None  # set when the command, or something that it started, is still running
    awaits_input: bool = False


class Shell(Protocol):
    """Every method may be called from any thread."""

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
        """Return when bash exits, or on a `terminal` when the command waits for input, as a job.

        At `timeout` it is ended, unless `background`, `terminal` or `detach` is given: then it becomes a job.
        Setting `detach` does that at once.
        """

    def is_folder(self, path: str) -> bool:
        """Whether a command could start there."""

    def jobs(self) -> list[Job]:
        """Running and ended jobs, oldest first."""

    def read_job(self, job_id: int, wait: float, cancelled: threading.Event) -> tuple[Job, Output]:
        """Wait up to `wait` seconds for the job to end or to prompt, then give the output not yet read."""

    def write_job(
        self, job_id: int, text: str, wait: float, cancelled: threading.Event
    ) -> tuple[Job, Output]:
        """Type into a job's terminal, and read the job once it waits for more."""

    def stop_job(self, job_id: int) -> None: ...

    def keep_jobs(self) -> list[KeptJob]:
        """Let go of the running jobs, so that they outlive us. Their output goes on into their logs."""

    def close(self) -> None:
        """End every job and running command."""
