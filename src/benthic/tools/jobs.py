"""What the tools remember of a shell's jobs: their screens, and whose ending nobody has read yet."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from benthic.workspace.local_command import HEAD_CHARACTERS, MAX_LOG_BYTES, TAIL_CHARACTERS, join_ends
from benthic.workspace.shell import Job, Output, Shell

if TYPE_CHECKING:
    from benthic.tools.screen import EmulatedScreen

LOG_FULL = f"its output passed the log's limit of {MAX_LOG_BYTES // 1_000_000} MB or filled the disk."


class Jobs:
    """Any thread may use it. A slow command becomes a job only where a session has it `supervised`."""

    def __init__(self, shell: Shell, *, supervised: bool = False) -> None:
        self.shell = shell
        self.fate = ""  # what the model is told, with each new job, of how long it will last
        self.unread: set[int] = set()  # jobs whose ending the model doesn't know
        self._supervised = supervised
        self._lock = threading.Lock()
        self._in_foreground: set[threading.Event] = set()
        self._readers: Counter[int] = Counter()
        self._screens: dict[int | None, EmulatedScreen] = {}
        self._peeked: dict[int | None, Output] = {}

    @property
    def can_detach(self) -> bool:
        return bool(self._in_foreground)

    def detach(self) -> None:
        """Make jobs of the commands that are running now."""
        for event in self._in_foreground.copy():
            event.set()

    @contextmanager
    def detachable(self) -> Iterator[threading.Event | None]:
        event = threading.Event()
        self._in_foreground.add(event)
        try:
            yield event if self._supervised else None
        finally:
            self._in_foreground.remove(event)

    @contextmanager
    def reading(self, job_id: int) -> Iterator[None]:
        """An ending is no news while a call is about to report it."""
        with self._lock:
            self._readers[job_id] += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers[job_id] -= 1

    def unread_endings(self) -> list[Job]:
        unread = self.unread.copy()
        jobs = self.shell.jobs() if unread else []
        # Whoever stopped a job knows of it. A sandbox's jobs are lost if its helper is killed.
        self.unread -= unread - {job.id for job in jobs if job.status != "interrupted"}
        ended = (job for job in jobs if job.status != "background")
        return [job for job in ended if not self._readers[job.id] and job.id in self.unread]

    def peek(self, job_id: int) -> str:
        """Give an ended job's unread output, and keep it for the next read."""
        output = self.shell.read_job(job_id, 0, threading.Event())[1]
        self._peeked[job_id] = output = self.as_text(job_id, output, goes_on=False)
        return output.text

    def as_text(self, job_id: int | None, output: Output, *, goes_on: bool) -> Output:
        """Turn what a shell gave into all that the model has not read."""
        output, peeked = self._emulated(job_id, output, goes_on), self._peeked.pop(job_id, None)
        if peeked is None or goes_on:  # a sandbox's new helper gives out the same IDs again
            return output
        return replace(output, text=peeked.text + output.text, log=peeked.log or output.log)

    def _emulated(self, job_id: int | None, output: Output, goes_on: bool) -> Output:
        """Put what a command drew on its terminal through its emulator."""
        if not output.drawn and job_id not in self._screens:
            return output
        from benthic.tools.screen import EmulatedScreen

        with self._lock:
            screen = self._screens.pop(job_id, None) or EmulatedScreen()
            if goes_on:
                self._screens[job_id] = screen
            text, cursor = screen.show(output.drawn), screen.cursor
        is_long = len(text) > HEAD_CHARACTERS + TAIL_CHARACTERS
        if is_long:
            text = join_ends(text, text, f"Whole log: {output.log}" if output.log else "too long")
        place = cursor and "[That is its screen. The cursor is in row {}, column {}.]".format(*cursor)
        text = "\n".join(filter(None, [text, place, output.text]))
        return replace(output, text=text, drawn="", log=output.log if is_long else None)


def state_of(job: Job) -> str:
    """To follow the job's name."""
    if job.awaits_input:
        return "is waiting for input."
    return {
        "background": f"is running, for {job.seconds:.0f} s so far.",
        "exited": "has ended." if job.exit_code is None else f"ended with exit code {job.exit_code}.",
        "log_full": f"was stopped: {LOG_FULL}",
    }.get(job.status, "was stopped.")
