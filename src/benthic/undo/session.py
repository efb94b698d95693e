"""Undo as sessions and front ends use it, and its wording for user and model. It imports no engine."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from benthic.base.text import counted, one_line
from benthic.policy.gate import Gate
from benthic.settings.load import Settings
from benthic.tools.base import Tool
from benthic.tools.display import Diff
from benthic.tools.files.line_diff import diff
from benthic.tools.files.text import Document, printable
from benthic.undo.history import History, NothingToDo, Outcome, Plan
from benthic.undo.planning import Left
from benthic.undo.pruning import UndoSettings
from benthic.undo.recorder import Recorder, undoable
from benthic.undo.store import ABSENT, Change, State
from benthic.workspace.shell import Shell

_END_SECONDS = 0.5  # what takes longer goes on in the background
_NOTES = "undo-notes.txt"
REWOUND = "The user went back to this point, dropping later turns. Files may differ from what you last saw."
MAX_LISTED = 200
_MAX_FOR_MODEL = 30
_MAX_DIFFED_BYTES = 2_000_000
Read = Callable[[State], bytes]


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
            return preview(plan, read, self._cwd)

    def apply(self, plan: Plan) -> Outcome:
        outcome = self._history().apply(plan)
        if outcome.done:
            self._tell_model(plan.thread, for_model(plan, outcome, self._cwd))
        return outcome

    def report(self, plan: Plan, outcome: Outcome) -> list[str]:
        return report(plan, outcome, self._cwd)

    def diffs(self, *, whole_session: bool) -> list[Diff | str]:
        """A line of text stands for each change that has no lines to show."""
        history = self._history()
        changes = history.changes(last_only=not whole_session)
        with history.contents() as read:
            return diffs(changes, read, self._cwd)

    def conversation_rewound(self, last_kept: str | None, dropped: Collection[str]) -> None:
        if self._thread_id:
            self._tell_model(self._thread_id, REWOUND)
        with suppress(NothingToDo):
            self._history().fold_into(last_kept or "", dropped)

    def _tell_model(self, thread_id: str, line: str) -> None:
        """Through a file, so that it waits for a thread that isn't open now. The thread may be gone."""
        with suppress(OSError), (self._paths.thread(thread_id) / _NOTES).open("ab") as notes:
            notes.write(line.encode() + b"\n")

    def _history(self) -> History:
        if not self._settings.enabled:
            raise NothingToDo("Undo is off. To turn it on, remove undo.enabled from your config.toml.")
        return History(self._settings.folder, self._settings.project, self._thread_id)


class SessionUndo(Undo):
    """Also records the turns."""

    def __init__(
        self, settings: Settings, thread_id: str, shell: Shell, gate: Gate, *, remote: bool = False
    ) -> None:
        super().__init__(settings, thread_id)
        self._remote = remote

        def running_jobs() -> set[int]:
            return {job.id for job in shell.jobs() if job.status == "background"}

        self._recorder = Recorder(self._settings, thread_id, running_jobs)
        self._gate = gate
        gate.why_no_snapshot = self._recorder.why_no_snapshot
        self._notes = self._paths.thread(thread_id) / _NOTES

    def wrap(self, tool: Tool[Any]) -> Tool[Any]:
        return undoable(tool, self._recorder, self._gate)

    @contextmanager
    def running_hook(self) -> Iterator[None]:
        """What a hook changes, as a formatter does, is part of the turn."""
        with self._recorder.running("", threading.Event(), lambda: None):
            yield

    def warm(self) -> None:
        if self._settings.enabled:
            self._recorder.warm()

    def begin_turn(self, turn_id: str, text: str, notify: Callable[[str], None]) -> None:
        """Returns at once. `notify` is called on this event loop."""
        loop = asyncio.get_running_loop()

        def tell(notice: str) -> None:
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


def preview(plan: Plan, read: Read, cwd: str) -> list[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(plan.time))
    if plan.resumes and not plan.reverses:
        opposite = "redo" if plan.kind == "undo" else "undo"
        lines = [f'Take back the interrupted {opposite} of "{plan.title}" ({when}):']
    elif plan.resumes:
        lines = [f'Finish the interrupted {plan.kind} of "{plan.title}" ({when}):']
    elif plan.kind == "redo":
        lines = [f'Redo "{plan.title}" (undone {when}):']
    else:
        later = f" and {counted(len(plan.reverses) - 1, 'later turn')}" if len(plan.reverses) > 1 else ""
        lines = [f'Undo "{plan.title}" ({when}){later}:']
    # Deletions first, so that a long list can't hide them.
    steps = sorted(plan.steps, key=lambda step: step.after != ABSENT)
    for step in steps[:MAX_LISTED]:
        verb = "delete" if step.after == ABSENT else "recreate" if step.before == ABSENT else "restore"
        changed = _diff(step, read, cwd)
        details = [f"+{changed['added']} -{changed['removed']}"] if changed else []
        details += _other_details(step)
        if step.path in plan.merged:
            details.append("keeps the changes made since")
        lines.append(f"  {verb:8} {_name(step, cwd)}" + (f" ({', '.join(details)})" if details else ""))
    lines += _more(steps) if steps else ["  No file would change."]
    return lines + _left("Left as it is:", plan.left, cwd) + plan.remarks


def report(plan: Plan, outcome: Outcome, cwd: str) -> list[str]:
    verb, opposite = ("Undid", "Redo") if plan.kind == "undo" else ("Redid", "Undo")
    lines = [f"{verb} {counted(len(outcome.done), 'change')}. {opposite} takes that back."]
    if not outcome.done:
        lines = ["No file was changed."]
    lines += _left("Could not be changed:", outcome.failed, cwd)
    if not outcome.finished:
        lines.append(f"Fix that and {plan.kind} again to finish.")
    copies = list(outcome.copies.items())
    for path, copy in copies[:MAX_LISTED]:
        lines.append(f"The version of {_short(path, cwd)} that was not put back: {printable(str(copy))}")
    return lines + _more(copies)


def for_model(plan: Plan, outcome: Outcome, cwd: str) -> str:
    """Tell the model, in one line, what an undo or a redo changed."""

    def listed(paths: list[str]) -> str:
        rest = len(paths) - _MAX_FOR_MODEL
        return ", ".join(_short(path, cwd) for path in paths[:_MAX_FOR_MODEL]) + (
            f" and {rest} more" if rest > 0 else ""
        )

    turns = f'the turn "{plan.title}"' + (" and all later ones" if len(plan.reverses) > 1 else "")
    what = "undid the file changes" if plan.kind == "undo" else "brought back the undone file changes"
    text = f"The user {what} of {turns}. Changed on disk: {listed([step.path for step in outcome.done])}."
    if left := [left.path for left in [*plan.left, *outcome.failed]]:
        text += f" Left as they were: {listed(left)}."
    return text + " Read files again before relying on them."


def diffs(changes: Sequence[Change], read: Read, cwd: str) -> list[Diff | str]:
    shown: list[Diff | str] = []
    for change in changes[:MAX_LISTED]:
        changed, details = _diff(change, read, cwd), _other_details(change)
        if change.before.why == change.after.why == "repository":
            shown.append(f"{_name(change, cwd)}: git's history or branch changed")
        elif details or not changed:
            verb = (
                "deleted" if change.after == ABSENT else "created" if change.before == ABSENT else "changed"
            )
            shown.append(f"{_name(change, cwd)}: {', '.join([verb, *details])}")
        if changed:
            shown.append(changed | {"deleted": change.after == ABSENT})
    return [*shown, *_more(changes)]


def _diff(change: Change, read: Read, cwd: str) -> Diff | None:
    if {"uncovered", "held"} & {change.before.kind, change.after.kind}:
        return None
    old, new = read(change.before), read(change.after)
    if old == new or max(len(old), len(new)) > _MAX_DIFFED_BYTES:
        return None
    before, after = Document.parse(old), Document.parse(new)
    if before is None or after is None or before.text == after.text:
        return None
    return diff(_short(change.path, cwd), None if change.before == ABSENT else before.text, after.text)


def _other_details(change: Change) -> list[str]:
    before, after = change.before, change.after
    if why := before.why or after.why:
        return [f"not covered: {why}"]
    if after.kind == "link":
        return [f"a link to {printable(after.ref)}"]
    if before.kind == after.kind and before.mode != after.mode:
        return [f"mode {before.mode:o} to {after.mode:o}"]
    old, new = ("file" if state.kind == "held" else state.kind for state in (before, after))
    if old != new and ABSENT not in (before, after):
        return [f"a {new} in place of a {old}"]
    return []


def _left(heading: str, left: Sequence[Left], cwd: str) -> list[str]:
    lines = [f"  {_short(path, cwd)}: {reason}" for path, reason, _ in left[:MAX_LISTED]]
    return [heading, *lines, *_more(left)] if left else []


def _more(items: Sequence[object]) -> list[str]:
    return [f"  and {len(items) - MAX_LISTED:,} more"] if len(items) > MAX_LISTED else []


def _name(change: Change, cwd: str) -> str:
    state = change.before if change.after == ABSENT else change.after
    return _short(change.path, cwd) + ("/" if state.is_folder else "")


def _short(path: str, cwd: str) -> str:
    return printable(path.removeprefix(cwd.rstrip("/") + "/"))
