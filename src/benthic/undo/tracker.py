"""Works out what each turn's tools change. `Recorder` runs all of this in one background thread.

A file tool's change is taken exactly, from just before and after the call. What commands change is found by
comparing snapshots. A stretch of commands is `unsettled` until that comparison is made; whatever changes
outside such a stretch is somebody else's work.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import IO

from benthic.base.text import counted
from benthic.undo.baseline import Baseline, Comparison
from benthic.undo.blame import CommandActivity
from benthic.undo.journal import RAN_COMMANDS, Journal
from benthic.undo.pruning import UndoSettings
from benthic.undo.repositories import Head
from benthic.undo.scan import ProjectTooLarge, Scan, TooMany
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, Viewer, status_of
from benthic.undo.vault import Guard, guard_folder

FREE_SCAN_SECONDS = 0.002
_IDLE_PER_SCAN = 20  # a scan before a command may add a twentieth to the time that passed anyway
Check = Callable[[], None]


@dataclass
class TurnState:
    id: str
    title: str
    record: int = 0  # made by the first changing call
    claim: IO[bytes] | None = None
    baseline: Baseline = field(default_factory=Baseline)
    activity: CommandActivity = field(default_factory=CommandActivity)
    writing: Counter[str] = field(default_factory=Counter)
    uncopied: dict[str, State] = field(default_factory=dict)  # in the baseline
    guard: Guard | None = None
    unsettled: bool = False
    ran_command: bool = False  # which may have changed what no snapshot shows
    gaps: list[str] = field(default_factory=list)  # what the user must be told is not covered

    def note_gap(self, text: str) -> None:
        if text not in self.gaps:
            self.gaps.append(text)


class Tracker:
    def __init__(self, settings: UndoSettings, thread: str) -> None:
        self.store = SnapshotStore(settings.folder)
        self.scan_seconds = 0.0
        self._settings = settings
        self._thread = thread
        self._journal = Journal(self.store)
        self._viewer = Viewer(self.store)
        self._scopes = list(settings.scopes)
        self._too_large = ""
        self._scanned_at = 0.0
        self._synced_tree = ABSENT

    def snapshot(self, turn: TurnState, check: Check) -> None:
        with self.store.use(check):
            (self.store.folder / "lock").touch()  # pruning goes by when a project was last opened
            self._journal.recover(check)  # before this turn's changes could be taken for a dead one's
            self._rescan(turn, check)

    def before_write(self, turn: TurnState, path: str, check: Check) -> list[str]:
        """Returns the paths to pass to `after_write`: the file, and the folders that will be made for it."""
        paths = [path]
        while not os.path.lexists(folder := os.path.dirname(paths[-1])):
            paths.append(folder)
        if turn.guard:  # with a second name, it could not be replaced in one step
            turn.guard.unlink(path)
        if (status := status_of(path)) and status.st_nlink > 1:  # only a scan finds its other names
            self._unsettle(turn, check)
        self._open_record(turn, check)
        baseline = turn.baseline
        with self.store.use(check, durable=True):
            now = {each: self._viewer.look(each) for each in paths if not turn.writing[each]}
            if turn.unsettled:
                then = {each: baseline.files.get(each) or baseline.in_tree(self.store, each) for each in now}
                found = [
                    Change(each, old, now[each])
                    for each, old in then.items()
                    if old and old not in (now[each], self._viewer.look(each, copy=False))
                ]
                self._journal.append_found(turn.record, found, baseline, turn.activity)
            baseline.files |= now
            turn.writing.update(paths)
            self._save(turn)
        if turn.guard and baseline.files[path].kind != "held":
            turn.guard.forget(path)
        return paths

    def after_write(self, turn: TurnState, paths: list[str]) -> None:
        files = turn.baseline.files
        if not turn.writing:  # the turn ended first
            return
        turn.writing -= Counter(paths)
        with self.store.use():
            changes = [Change(path, files[path], self._viewer.look(path)) for path in set(paths)]
            self._journal.append(turn.record, (c for c in changes if c.before != c.after), exact=True)
            files |= {change.path: change.after for change in changes}
            self._save(turn)

    def before_command(self, turn: TurnState, command: str, check: Check) -> int:
        """Get ready for a command, or for a hook if it is empty. Returns a number for `after_command`."""
        turn.activity.note_command(command)
        turn.ran_command = turn.ran_command or bool(command)
        self._unsettle(turn, check)
        if turn.guard:
            turn.guard.prepare_for(command)
        with self.store.use(check):
            return self._journal.start_command(turn.record, command)

    def after_command(self, turn: TurnState, number: int, ended_ns: int) -> list[str]:
        """Return what the command destroyed that undo can't bring back."""
        lost = turn.guard.losses() if turn.guard else []
        with self.store.use():
            self._journal.end_command(number, ended_ns)
        return lost

    def why_no_snapshot(self, turn: TurnState) -> str | None:
        return None if turn.baseline.scope else self._gap(turn.baseline)

    def _unsettle(self, turn: TurnState, check: Check) -> None:
        if turn.unsettled:
            return
        self._open_record(turn, check)
        with self.store.use(check):
            idle = time.monotonic() - self._scanned_at
            affordable = self.scan_seconds <= max(FREE_SCAN_SECONDS, idle / _IDLE_PER_SCAN)
            if affordable or not self.store.has(turn.baseline.tree.ref):  # or pruned by another session
                self._rescan(turn, check)
            files = turn.baseline.files
            files |= {path: self._viewer.look(path) for path in files if not turn.writing[path]}
            self._journal.remark(turn.record, RAN_COMMANDS)
            self._journal.set_baseline(turn.record, turn.baseline)
        turn.unsettled = True
        if gap := self._gap(turn.baseline):
            turn.note_gap(gap)
        self._guard(turn)
        if turn.baseline.tree != self._synced_tree:
            self.store.sync()
            self._synced_tree = turn.baseline.tree

    def _guard(self, turn: TurnState) -> None:
        turn.guard = turn.guard or Guard(guard_folder(self.store, turn.record), self._settings.max_bytes // 2)
        turn.activity.guarded = turn.guard
        copied = {path for path, state in turn.baseline.files.items() if state.kind != "held"}
        unheld = turn.guard.hold({path: s for path, s in turn.uncopied.items() if path not in copied})
        if unheld := [path for path in unheld if os.path.lexists(path)]:
            turn.note_gap(
                f"Undo can't guard {counted(len(unheld), 'large or ignored file')} against deletion, such as "
                f"{unheld[0]}: no link to them can be made in {self.store.folder}."
            )
        for path, state in turn.uncopied.items():
            if state.why == "ignored":
                turn.note_gap(f"Undo doesn't cover commands in {path}: there are too many ignored files.")

    def settle(self, turn: TurnState, check: Check) -> None:
        if not turn.unsettled:
            return
        with self.store.use(check):
            start, last_change = time.time_ns(), self._journal.last_change()
            now = Comparison(self.store, self._viewer, turn.baseline, check)
            self._journal.append_found(turn.record, now.changes, turn.baseline, turn.activity)
            self._journal.set_baseline(turn.record, None)
            baseline = Baseline(files=now.files)
            if now.tree:
                baseline = Baseline(turn.baseline.scope, now.tree, start, last_change, now.files)
                self.scan_seconds, self._scanned_at = now.seconds, time.monotonic()
                turn.uncopied = now.uncopied
                self._drop_covered(baseline, turn)
        turn.baseline, turn.unsettled = baseline, False

    def remark(self, turn: TurnState, text: str) -> None:
        with self.store.use():
            self._journal.remark(turn.record, text)

    def finish(self, turn: TurnState) -> None:
        """If this fails, the turn is closed later like one whose process died."""
        try:
            self.after_write(turn, list(turn.writing.elements()))
            if turn.guard and turn.unsettled:
                turn.guard.losses()  # a background job may have deleted what only a descriptor holds
            self.settle(turn, lambda: None)
            if turn.record:
                with self.store.use():
                    for gap in turn.gaps:
                        self._journal.remark(turn.record, gap)
                    branch = Head.of(f"{self._settings.project}/.git").branch
                    self._journal.finish_turn(turn.record, branch, keep=turn.ran_command or bool(turn.gaps))
        finally:
            if turn.guard:
                turn.guard.close()
            if turn.claim:
                turn.claim.close()

    def _open_record(self, turn: TurnState, check: Check) -> None:
        if not turn.record:
            with self.store.use(check):
                record = self._journal.add("turn", self._thread, turn.id, turn.title)
                turn.claim = self._journal.claim(record)
            turn.record = record

    def _save(self, turn: TurnState) -> None:
        baseline: Baseline | None = turn.baseline
        if not turn.unsettled:
            files = {path: turn.baseline.files[path] for path in turn.writing}
            baseline = Baseline(files=files) if files else None
        self._journal.set_baseline(turn.record, baseline)

    def _rescan(self, turn: TurnState, check: Check) -> None:
        baseline = Baseline(files=turn.baseline.files)
        while self._scopes:
            start = time.time_ns()
            scan = Scan(self.store, self._scopes[0], check)
            try:
                tree = scan.whole()
            except ProjectTooLarge as error:
                self._too_large = str(error)
                failed = self._scopes.pop(0)
                if isinstance(error, TooMany):  # leaving out more of the large files would not help
                    self._scopes = [scope for scope in self._scopes if scope.roots != failed.roots]
                continue
            baseline = replace(baseline, scope=self._scopes[0], tree=tree, time_ns=start)
            baseline.last_change = self._journal.last_change()
            self.scan_seconds, self._scanned_at = scan.seconds, time.monotonic()
            turn.uncopied = scan.uncopied
            break
        self.store.db.commit()
        self._drop_covered(baseline, turn)
        turn.baseline = baseline

    def _drop_covered(self, baseline: Baseline, turn: TurnState) -> None:
        baseline.files = {
            path: state
            for path, state in baseline.files.items()
            if turn.writing[path]
            or (known := baseline.in_tree(self.store, path)) is None
            or known.kind == "held"
        }

    def _gap(self, baseline: Baseline) -> str | None:
        project, scope = self._settings.project, baseline.scope
        if scope is None:
            reason = self._too_large or "it is your home folder, or holds it"
            return f"In {project}, undo covers the file tools but not commands, because {reason}."
        if scope.roots != (wanted := self._settings.scopes[0].roots):
            everything = " and ".join(wanted)
            return f"Undo covers commands only in {scope.root}, not all of {everything}: {self._too_large}."
        return None
