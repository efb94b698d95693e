"""Undo, redo and rewind over a project's journal. Each is planned, shown, and only then applied."""

import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import visible
from benthic.undo.journal import Journal, Kind, Record
from benthic.undo.planning import Left, UndoPlanner
from benthic.undo.repositories import Head, git_advice, tip_of
from benthic.undo.restoring import clear_staging, restore
from benthic.undo.store import Change, SnapshotStore, State, by_path
from benthic.undo.vault import Vault, duplicate

_PRUNED = "Some of these turns were pruned from the snapshots, so their changes stay."
_UNSEEN = "This turn's commands changed nothing that undo can see. Undo again to reach the turn before it."


class NothingToDo(BenthicError):
    """There is no turn to undo, or no undo to redo."""


@frozen
class Plan:
    kind: Kind
    thread: str
    title: str
    time: float
    reverses: list[int]
    resumes: int | None  # an undo or redo that was interrupted
    steps: list[Change]
    merged: set[str]
    left: list[Left]
    remarks: list[str]


@frozen
class Outcome:
    done: list[Change]
    failed: list[Left]
    finished: bool
    copies: dict[str, Path]  # of what was wanted at a path that was left


class History:
    def __init__(self, folder: Path, project: str, thread: str | None) -> None:
        """With no `thread`, it covers every thread of the project."""
        self._store = SnapshotStore(folder)
        self._journal = Journal(self._store)
        self._dot_git = f"{project}/.git"
        self._thread = thread

    def plan_undo(self) -> Plan:
        with self._records() as records:
            return self._plan(records, "undo", _in_effect(records, "turn")[-1:])

    def plan_redo(self) -> Plan:
        with self._records() as records:
            return self._plan(records, "redo", _in_effect(records, "undo")[-1:])

    def plan_rewind(self, turns: Collection[str]) -> Plan:
        with self._records() as records:
            return self._plan(records, "undo", [r for r in _in_effect(records, "turn") if r.turn in turns])

    def apply(self, plan: Plan) -> Outcome:
        with self._records() as records:
            live = _in_effect(records, "turn") + _in_effect(records, "undo")
            targets = [record for record in live if record.id in plan.reverses]
            if self._plan(records, plan.kind, targets) != plan:
                raise BenthicError("The files have changed since that preview. Nothing was done; try again.")
            record = plan.resumes or self._journal.add(plan.kind, plan.thread, "", plan.title, plan.reverses)
            if not plan.resumes:
                self._journal.append(record, plan.steps, exact=True)
            self._store.db.commit()  # both sides of every step are on disk before the first is taken

            failed = restore(self._store, plan.steps)
            # One more try may get past a full disk. After that, a path that can't be written blocks nothing.
            finished = not failed or plan.resumes is not None
            if finished:
                self._finish(records, record, plan)
            self._store.db.commit()
            failed_paths = {left.path for left in failed}
            done = [step for step in plan.steps if step.path not in failed_paths]
            copies = self._export(record, [*plan.left, *failed])
            self._journal.sweep_vault()
            return Outcome(done, failed, finished, copies)

    def changes(self, *, last_only: bool) -> list[Change]:
        """What the turns that are still in effect have changed."""
        with self._records() as records:
            turns = _in_effect(records, "turn")
            if last_only:
                turns = next(([turn] for turn in reversed(turns) if self._journal.changes(turn.id)), [])
            chains = by_path(change for turn in turns for change in self._journal.changes(turn.id))
        return [change for chain in chains.values() for change in chain if change.doubt != "between"]

    @contextmanager
    def contents(self) -> Iterator[Callable[[State], bytes]]:
        with closing(self._store), self._store.use():
            yield lambda state: self._store.get(state.ref) if state.kind == "file" else b""

    def fold_into(self, turn: str, dropped: Collection[str]) -> None:
        """Count the changes of turns that left the conversation as those of the turn before them."""
        with self._records():
            self._journal.rename_turns(dropped, turn)

    @contextmanager
    def _records(self) -> Iterator[list[Record]]:
        with closing(self._store), self._store.use(durable=True):
            self._journal.recover()
            self._store.db.commit()
            yield self._journal.records(self._thread)

    def _plan(self, records: Sequence[Record], kind: Kind, targets: Sequence[Record]) -> Plan:
        if cut := next((r for r in records if r.kind != "turn" and r.status == "open"), None):
            wanted, reverses = self._journal.changes(cut.id), cut.reverses
            clear_staging(wanted)
            if kind != cut.kind:  # take back the part that was done
                wanted, reverses = [change.reversed() for change in wanted], []
            found = UndoPlanner(self._store, wanted, resuming=True)
            return Plan(kind, cut.thread, cut.title, cut.time, reverses, cut.id, *_findings(found), [])
        if not targets:
            raise NothingToDo(
                f"There is nothing to {kind} in this {'thread' if self._thread else 'project'}."
            )
        if any(target.status == "open" for target in targets):
            raise BenthicError("The last turn is still running in another session. Wait for it, or stop it.")
        kept = [target for target in targets if target.status != "pruned"]
        if not kept:
            raise NothingToDo(f"There is nothing left to {kind}: older snapshots have been pruned.")
        changes = [change for target in kept for change in self._journal.changes(target.id)]
        wanted = [change.reversed() for change in reversed(changes)]
        found = UndoPlanner(self._store, wanted)
        remarks = list(dict.fromkeys(remark for target in kept for remark in target.remarks))
        remarks += [_PRUNED] if kept != targets else []
        remarks += [_UNSEEN] if kind == "undo" and not by_path(changes) else []
        remarks += self._on_another_branch(kept[-1], found) if changes else []
        if kind == "redo":  # an undo never touches git, so its own record says nothing of it
            wanted = [change for turn in kept[-1].reverses for change in self._journal.changes(turn)]
        remarks += git_advice(self._store, wanted, found.steps)
        first, ids = targets[0], [target.id for target in targets]
        return Plan(kind, first.thread, first.title, first.time, ids, None, *_findings(found), remarks)

    def _on_another_branch(self, turn: Record, found: UndoPlanner) -> list[str]:
        """Warn of a checkout since the turn, and refuse to use the turn up for nothing."""
        if not turn.branch or Head.of(self._dot_git).branch == turn.branch:
            return []
        ran = f"That turn ended on the branch {visible(turn.branch)}, which is not checked out now."
        unseen = all(left.wanted.why == "repository" for left in found.left)
        moved_git = any(change.path == self._dot_git for change in self._journal.changes(turn.id))
        if not found.steps and not (unseen and moved_git) and tip_of(self._dot_git, turn.branch):
            switch = shlex.join(["git", "switch", visible(turn.branch)])
            raise BenthicError(f"{ran} Undo would change nothing here. Run `{switch}` first.")
        return [ran]

    def _finish(self, records: Sequence[Record], record: int, plan: Plan) -> None:
        self._journal.set_status([record], "done" if plan.reverses else "reversed")
        self._journal.set_status(plan.reverses, "reversed")
        for undo in records:
            if undo.id in plan.reverses and undo.kind == "undo":
                self._journal.set_status(undo.reverses, "done")

    def _export(self, record: int, left: Sequence[Left]) -> dict[str, Path]:
        copies = {}
        for path, _, wanted in left:
            copy = self._journal.copies(record) / os.path.relpath(path, "/")
            try:
                if wanted.kind == "file":
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(self._store.get(wanted.ref))
                    copies[path] = copy
                elif wanted.kind == "held" and (saved := Vault(self._store).find(wanted.ref)):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.unlink(missing_ok=True)
                    duplicate(str(saved), str(copy))
                    copies[path] = copy
            except (OSError, BenthicError):
                continue  # a courtesy, which must not hide what was done
        return copies


def _in_effect(records: Sequence[Record], kind: Kind) -> list[Record]:
    """In the order in which they took effect, which for a turn that was redone is that of the redo."""
    reverses = {record.id: record.reverses for record in records}
    redone = {
        turn: redo.id
        for redo in records
        if redo.kind == "redo" and redo.status == "done"
        for undo in redo.reverses
        for turn in reverses[undo]
    }
    found = [record for record in records if record.kind == kind and record.status != "reversed"]
    return sorted(found, key=lambda record: redone.get(record.id, record.id))


def _findings(planner: UndoPlanner) -> tuple[list[Change], set[str], list[Left]]:
    return planner.steps, planner.merged, planner.left
