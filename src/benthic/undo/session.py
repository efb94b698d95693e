"""Undo, as sessions and front ends use it. This module imports nothing from the engine."""

import asyncio
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from typing import Any

from benthic.base.text import one_line
from benthic.settings.load import Settings
from benthic.tools.base import Tool
from benthic.tools.display import Diff
from benthic.undo import wording
from benthic.undo.history import History, NothingToDo, Outcome, Plan
from benthic.undo.line_merge import merge
from benthic.undo.recorder import FAILED, Recorder
from benthic.undo.settings import UndoSettings
from benthic.undo.tool import undoable
from benthic.workspace.shell import Shell

_END_SECONDS = 0.5  # what takes longer goes on in the background
_NOTES = "undo-notes.txt"


class Undo:
    """Takes back the turns of one thread or, with None, of the whole project. Its methods block."""

    def __init__(self, settings: Settings, thread_id: str | None = None) -> None:
        self._settings = UndoSettings.of(settings)
        self._paths = settings.paths
        self._thread_id = thread_id
        self._cwd = str(settings.project.user_cwd)

    def plan_undo(self) -> Plan:
        return self._history().plan_undo()

    def plan_redo(self) -> Plan:
        return self._history().plan_redo()

    def plan_rewind(self, turn_ids: Collection[str]) -> Plan:
        return self._history().plan_rewind(turn_ids)

    def preview(self, plan: Plan) -> list[str]:
        with self._history().contents() as read:
            return wording.preview(plan, read, self._cwd)

    def apply(self, plan: Plan) -> Outcome:
        outcome = self._history().apply(plan)
        if outcome.done:
            self._tell_model(plan.thread, wording.for_model(plan, outcome, self._cwd))
        return outcome

    def report(self, plan: Plan, outcome: Outcome) -> list[str]:
        return wording.report(plan, outcome, self._cwd)

    def diffs(self, *, whole_session: bool) -> list[Diff | str]:
        """A line of text stands for each change that has no lines to show."""
        history = self._history()
        changes = history.changes(last_only=not whole_session)
        with history.contents() as read:
            return wording.diffs(changes, read, self._cwd)

    def conversation_rewound(self, last_kept: str | None, dropped: Collection[str]) -> None:
        if self._thread_id:
            self._tell_model(self._thread_id, wording.REWOUND)
        with suppress(NothingToDo):
            self._history().fold_into(last_kept or "", dropped)

    def _tell_model(self, thread_id: str, line: str) -> None:
        """Through a file, so that it waits for a thread that isn't open now. The thread may be gone."""
        with suppress(OSError), (self._paths.thread(thread_id) / _NOTES).open("ab") as notes:
            notes.write(line.encode() + b"\n")

    def _history(self) -> History:
        if not self._settings.enabled:
            raise NothingToDo("Undo is off. To turn it on, remove undo.enabled from your config.toml.")
        return History(self._settings.folder, self._thread_id, merge)


class SessionUndo(Undo):
    """Also records the turns."""

    def __init__(self, settings: Settings, thread_id: str, shell: Shell, *, remote: bool = False) -> None:
        super().__init__(settings, thread_id)
        self._remote = remote

        def running_jobs() -> set[int]:
            return {job.id for job in shell.jobs() if job.status == "background"}

        self._recorder = Recorder(self._settings, thread_id, running_jobs)
        self._notes = self._paths.thread(thread_id) / _NOTES
        self._told: set[str] = set()

    def wrap(self, tool: Tool[Any]) -> Tool[Any]:
        return undoable(tool, self._recorder)

    def running_hook(self) -> AbstractContextManager[None]:
        """What a hook changes, as a formatter does, is part of the turn."""
        return self._recorder.running("", threading.Event(), lambda: None)

    def warm(self) -> None:
        if self._settings.enabled:
            self._recorder.warm()

    def begin_turn(self, turn_id: str, text: str, notify: Callable[[str], None]) -> None:
        """Returns at once. `notify` is called on this event loop."""
        loop = asyncio.get_running_loop()

        def tell(notice: str) -> None:
            if notice not in self._told or notice.startswith(FAILED):
                self._told.add(notice)
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(notify, notice)

        if self._settings.enabled:
            self._recorder.begin_turn(turn_id, one_line(text, 80), tell)

    async def end_turn(self) -> None:
        if work := self._recorder.end_turn():
            await asyncio.wait([asyncio.wrap_future(work)], timeout=_END_SECONDS)

    def take_notes(self) -> list[str]:
        """What the model has yet to hear of undos and redos, whichever process made them."""
        try:
            taken = self._notes.replace(self._notes.with_suffix(".sent"))
        except FileNotFoundError:
            return []
        return taken.read_text(encoding="utf-8", errors="replace").splitlines()

    def close(self) -> None:
        self._recorder.close()

    def _history(self) -> History:
        if self._remote:
            raise NothingToDo(
                "Changes in a remote sandbox are not recorded, so they can't be shown or undone."
            )
        self._recorder.wait()
        return super()._history()
