"""A session's jobs: telling the user and the model when one ends, and what becomes of them at exit."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from langchain_core.messages import AnyMessage, HumanMessage

from benthic.agent.messages import marks_of, note
from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.confine.shell import ConfinedShell
from benthic.tools.jobs import Jobs, state_of
from benthic.tools.masking import Masker
from benthic.workspace.shell import Job, KeptJob, Shell

_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 0.25, 3
_TAIL_LINES, _TAIL_CHARACTERS = 20, 1500


class SessionJobs(Jobs):
    def __init__(
        self, shell: Shell, confined: ConfinedShell | None, mask: Masker, notify: Callable[[str], None]
    ) -> None:
        """`confined` is None in a remote sandbox."""
        super().__init__(shell, supervised=True)
        self._confined = confined
        self._mask = mask
        self._notify = notify
        self._keeps: bool | None = None  # None while more turns may follow
        self._announced: set[int] = set()
        self._notes: dict[int, HumanMessage] = {}
        self._watcher: asyncio.Task[None] | None = None

    def exit_after_turn(self, *, keep: bool) -> None:
        """Say that the next turn is the only one, and whether the jobs are to outlive it."""
        self._keeps = keep
        self.fate = (
            "Jobs go on after your final answer, so stop those that aren't wanted."
            if keep
            else "Jobs are ended at your final answer, unless the user runs this again with --keep-jobs."
        )

    def running(self) -> list[Job]:
        return [job for job in self.shell.jobs() if job.status == "background"]

    def watch(self) -> None:
        """Call on the event loop when a job may have started."""
        if self.unread and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())

    async def news(self, messages: Sequence[AnyMessage]) -> list[HumanMessage]:
        """Notes for the model's next request. Each is offered until it is in the conversation."""
        stored = {message.id for message in messages} if self._notes else ()
        self.unread -= {job_id for job_id, told in self._notes.items() if told.id in stored}
        self._notes = {}
        # Another note asks for something, and has to stay the last word.
        if self.unread and "note" not in marks_of(messages[-1]):
            for job in await self._announce():
                output = await asyncio.to_thread(self._last_output, job)
                self._notes[job.id] = note("job", f"{self._name(job)} {state_of(job)} {output}")
        return list(self._notes.values())

    async def end_turn(self) -> None:
        if self._keeps is None:
            return
        if self._watcher:
            self._watcher.cancel()  # nothing may follow the run's result
        await self._announce()
        try:
            for text in await asyncio.to_thread(self._keep if self._keeps else self._end):
                self._notify(text)
        except (BenthicError, OSError) as error:
            self._notify(f"The jobs could not be {'kept' if self._keeps else 'listed'}. {error}")

    def close(self) -> None:
        self.unread.clear()

    async def _watch(self) -> None:
        while self.unread - self._announced:
            await asyncio.sleep(_LOCAL_POLL_SECONDS if self._confined else _REMOTE_POLL_SECONDS)
            await self._announce()

    async def _announce(self) -> list[Job]:
        """Tell the user of each ending once, and return those that the model doesn't know."""
        ended: list[Job] = []
        with suppress(BenthicError, OSError):  # the next call will say what is wrong with the sandbox
            ended = await asyncio.to_thread(self.unread_endings)
        for job in ended:
            if job.id not in self._announced:
                self._announced.add(job.id)
                self._notify(f"{self._name(job)} {state_of(job)}")
        return ended

    def _last_output(self, job: Job) -> str:
        try:
            unread = self._mask(self.peek(job.id)).rstrip()  # before the cut, which could split a secret
        except (BenthicError, OSError):
            return "read_job gives any output that you have not seen."
        if not unread:
            return "It has no new output."
        tail = "\n".join(unread[-_TAIL_CHARACTERS:].split("\n")[-_TAIL_LINES:])
        lead = (
            "Its new output:"
            if tail == unread
            else "The end of its new output, which read_job gives in full:"
        )
        # A note speaks in the user's role, so what a program printed must not seem to end its quotation.
        quoted = re.sub(r"(?i)<(?=/(output|note)\b)", "&lt;", tail)
        return f"{lead}\n<output>\n{quoted}\n</output>"

    def _keep(self) -> list[str]:
        shell = self._confined if self._confined and self._confined.ready else self.shell
        where = "" if self._confined else " in the sandbox"
        return [
            f"{self._name(job)} goes on{where}, with its output in {one_line(job.log, 1000)}. "
            f"To end it: pkill -s {job.session}"
            for job in shell.keep_jobs()
        ]

    def _end(self) -> list[str]:
        return [
            f"{self._name(job)} was ended with the run. To leave it running, pass --keep-jobs."
            for job in self.running()
        ]

    def _name(self, job: Job | KeptJob) -> str:
        return f"Job {job.id} ({one_line(self._mask(job.command), 80)})"
