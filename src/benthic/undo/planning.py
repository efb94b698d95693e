"""Plans what taking changes back would do to the files as they are now."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from benthic.tools.files.line_diff import changes, split_lines
from benthic.undo.at_risk import DATABASE_PARTS
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, Viewer, by_path
from benthic.undo.vault import Vault, is_longer_log

CHANGED_SINCE = "it has changed since"
_DOUBTS = {
    "between": "it was last changed while no tool was running",
    "moved": "it may have been moved here, and be the only copy",
    "shared": "another session's command was running too, and may have made this change",
}
_ONLY_COPY = "it may hold the only copy of what can't be brought back"
_NO_COPY = {
    "large": "it is too large to copy",
    "ignored": "it is ignored, and was not copied",
    "dependency": "dependencies are not covered",
    "cache": "caches are not covered",
    "repository": "commits and branches are never touched",
    "unreadable": "it can't be read",
    "special": "it is a pipe, socket or device",
}


class Left(NamedTuple):
    path: str
    reason: str
    wanted: State = ABSENT  # what it would have become


class UndoPlanner:
    def __init__(self, store: SnapshotStore, wanted: Iterable[Change], *, resuming: bool = False) -> None:
        """`wanted` leads, in order, from what the files were to what they should become."""
        self._store = store
        self._resuming = resuming
        self._viewer = Viewer(store)
        self._vault = Vault(store)
        self._steps: dict[str, Change] = {}
        self._left: dict[str, Left] = {}
        self.merged: set[str] = set()  # paths that keep somebody else's changes

        chains = by_path(wanted)
        spellings = Counter(map(_folded, chains))
        for path, chain in chains.items():
            # Where case doesn't count, a file renamed from `a` to `A` answers to both names.
            alias = spellings[_folded(path)] > 1 and not _is_spelled_so(path)
            copy = not _is_only_held(chain)
            self._follow(path, ABSENT if alias else self._viewer.look(path, copy=copy), chain)
        if self._find_held_files() or _destroyed_uncovered(chains.values()):
            self._keep_new_files()
        self._keep_databases_whole()
        self._keep_occupied_folders()
        self._require_folders()
        self.steps = sorted(self._steps.values())
        self.left = sorted(self._left.values())
        self.merged &= self._steps.keys()

    def _follow(self, path: str, now: State, chain: list[Change]) -> None:
        goal = chain[-1].after
        if self._same(now, goal) and goal.kind != "uncovered":
            return
        state = now
        for change in chain:
            outcome = self._take(change, state)
            if isinstance(outcome, State):
                state = outcome
                continue
            self._left[path] = Left(path, outcome, goal)
            if not change.doubt:
                return
        if not self._same(state, now):
            self._steps[path] = Change(path, now, state)

    def _same(self, one: State, other: State) -> bool:
        if one == other or "held" not in (one.kind, other.kind) or one.mode != other.mode:
            return one == other
        return {one.kind, other.kind} <= {"held", "file"} and other.ref in self._store.twins(one.ref)

    def _find_held_files(self) -> bool:
        """Find each held file that is wanted, where it was saved, moved or copied. True if any is lost."""
        present = {s.before.ref: s.before for s in self._steps.values() if s.before.kind in ("held", "file")}
        lost = any(
            wanted.kind == "held" and reason == CHANGED_SINCE and not self._vault.find(wanted.ref)
            for path, reason, wanted in self._left.values()
            if not path.endswith(".log")
        )
        for path, before, after, _ in list(self._steps.values()):
            if after.kind != "held" or after.ref in present or self._vault.find(after.ref):
                continue
            twins = self._store.twins(after.ref)
            sources = [present[ref] for ref in twins if ref in present]
            sources += [State("file", ref=ref) for ref in twins if self._store.has(ref)]
            if sources:
                self._steps[path] = Change(path, before, sources[0]._replace(mode=after.mode))
            elif before.kind == "held" and is_longer_log(path, after.ref, before.ref):
                self._leave(path, "it has grown, and was not copied")
            else:
                self._leave(path, f"{'deleted' if before == ABSENT else 'overwritten'}, and there is no copy")
                lost = True
        return lost

    def _keep_new_files(self) -> None:
        """Delete nothing, since an archive or a copy may be all that is left. A move still goes back."""
        moving = {step.after.ref for step in self._steps.values() if step.after.kind == "held"}
        for path, before, after, _ in list(self._steps.values()):
            deletes = before.kind in ("file", "held", "link") and (after == ABSENT or after.is_folder)
            if deletes and before.ref not in moving:
                self._leave(path, _ONLY_COPY)

    def _take(self, change: Change, state: State) -> State | str:
        """The state after one more change, or why it can't be made."""
        base, goal = change.before, change.after
        if why := goal.why or base.why:
            what = "deleted" if base == ABSENT else "created" if goal == ABSENT else "changed"
            return goal if state == goal == ABSENT else f"{what}, but {_NO_COPY[why]}"
        if self._same(state, goal):
            return goal
        if change.doubt:
            return _DOUBTS[change.doubt]
        half_made = state == ABSENT or (state.kind == "folder" and "folder" in (base.kind, goal.kind))
        if self._same(state, base) or (self._resuming and half_made and base.kind != goal.kind):
            return goal
        if state.kind == goal.kind == "folder":
            return state
        if state.kind == base.kind == goal.kind == "file":
            ref = self._merged(base.ref, state.ref, goal.ref)
            if ref:
                self.merged.add(change.path)
                return State("file", goal.mode if state.mode == base.mode else state.mode, ref)
        return "it has been deleted since" if state == ABSENT else CHANGED_SINCE

    def _merged(self, base: str, ours: str, theirs: str) -> str | None:
        if ours in (base, theirs) or theirs == base:
            return theirs if ours == base else ours
        data = merge(*map(self._store.get, (base, ours, theirs)))
        return None if data is None else self._store.put(data)

    def _leave(self, path: str, reason: str) -> None:
        self._left[path] = Left(path, reason, self._steps.pop(path).after)

    def _keep_databases_whole(self) -> None:
        """SQLite's files are damaged if some go back and others don't."""
        for path in list(self._left):
            main = next((path.removesuffix(end) for end in DATABASE_PARTS if path.endswith(end)), path)
            for part in (main, *(main + end for end in DATABASE_PARTS)):
                if part != path and part in self._steps:
                    self._leave(part, f"it belongs with {os.path.basename(path)}")

    def _keep_occupied_folders(self) -> None:
        for step in sorted(self._steps.values(), reverse=True):
            if step.before.kind != "folder" or step.after.kind == "folder":
                continue
            kept = [path for path in _children(step.path) if not self._goes(path)]
            if kept == [f"{step.path}/__pycache__"]:  # it shouldn't keep a new package in place
                cache = [
                    Change(path, self._viewer.look(path), ABSENT) for path in [*kept, *_children(kept[0])]
                ]
                bytecode = all(c.before.kind == "file" and c.path.endswith(".pyc") for c in cache[1:])
                if bytecode and cache[0].before.kind == "folder":
                    self._steps |= {change.path: change for change in cache}
                    continue
            if kept:
                self._leave(step.path, "it holds other files")

    def _goes(self, path: str) -> bool:
        return path in self._steps and self._steps[path].after == ABSENT

    def _require_folders(self) -> None:
        """Nothing is put below a link or a file. A folder that is merely gone is made again."""
        folders: dict[str, bool] = {"/": True}

        def can_hold_files(path: str) -> bool:
            if path not in folders:
                state = self._steps[path].after if path in self._steps else self._viewer.look(path)
                folders[path] = can_hold_files(os.path.dirname(path)) and (state.is_folder or state == ABSENT)
                if folders[path] and state == ABSENT:
                    if path in self._steps:
                        del self._steps[path]
                    else:
                        self._steps[path] = Change(path, ABSENT, State("folder", 0o755))
            return folders[path]

        for step in sorted(self._steps.values()):
            if step.after != ABSENT and not can_hold_files(os.path.dirname(step.path)):
                self._leave(step.path, "a link or a file has taken the place of its folder")


def _is_only_held(chain: list[Change]) -> bool:
    kinds = {state.kind for change in chain for state in (change.before, change.after)}
    return "held" in kinds and "file" not in kinds


def _destroyed_uncovered(chains: Iterable[list[Change]]) -> bool:
    """Whether these changes, which lead backwards, want something back that was never covered."""
    changes = [change for chain in chains for change in chain if change.doubt != "between"]
    moved = {change.before for change in changes if change.after == ABSENT}
    return any(
        goal.kind == "uncovered" and goal.is_irreplaceable and goal not in moved
        for _, base, goal, _ in changes
        if not base.why == goal.why == "repository"
    )


def _children(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:  # then removing it fails too, and says why
        return []


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _is_spelled_so(path: str) -> bool:
    while path != "/":
        path, name = os.path.split(path)
        with suppress(OSError):
            if name not in os.listdir(path):
                return False
    return True


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """A three-way merge. None unless at least one untouched line lies between any two changes that differ."""
    if any(b"\0" in data for data in (base, ours, theirs)):
        return None
    # Latin-1 gives each byte back as it was, whatever the real encoding.
    old, *versions = (split_lines(data.decode("latin-1")) for data in (base, ours, theirs))
    edits = {
        (change.start, change.end, "".join(new[change.new_start : change.new_end]))
        for new in versions
        for change in changes(old, new)
    }
    pieces: list[str] = []
    position = 0
    for start, end, text in sorted(edits):
        if pieces and start <= position:
            return None
        pieces += [*old[position:start], text]
        position = end
    return "".join(pieces + old[position:]).encode("latin-1")
