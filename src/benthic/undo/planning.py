"""Decides what taking changes back would do to the files as they are now. Nothing here touches them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from benthic.undo.capture import Viewer
from benthic.undo.states import ABSENT, Change, State, by_path
from benthic.undo.store import SnapshotStore

# From a base and two versions of it to one with the changes of both, or None.
Merge = Callable[[bytes, bytes, bytes], bytes | None]

CHANGED_SINCE = "it has changed since"
_DOUBTS = {
    "between": "it was last changed while no tool was running",
    "moved": "it may have been moved here, and be the only copy",
}
_NO_COPY = {
    "large": "it is too large to copy",
    "ignored": "it is ignored",
    "cache": "it is ignored",
    "repository": "commits and branches are never touched",
    "unreadable": "it can't be read",
    "special": "it is a pipe, socket or device",
}
_DATABASE_PARTS = ("-wal", "-shm", "-journal")


class Left(NamedTuple):
    path: str
    reason: str
    wanted: State = ABSENT  # what it would have become


class UndoPlanner:
    def __init__(
        self, store: SnapshotStore, merge: Merge, wanted: Iterable[Change], *, resuming: bool = False
    ) -> None:
        """`wanted` leads, in order, from what the files were to what they should become."""
        self._store = store
        self._merge = merge
        self._resuming = resuming
        self._viewer = Viewer(store)
        self._steps: dict[str, Change] = {}
        self._left: dict[str, Left] = {}
        self.merged: set[str] = set()  # paths that keep somebody else's changes

        chains = by_path(wanted)
        spellings = Counter(map(_folded, chains))
        for path, chain in chains.items():
            # Where case doesn't count, a file renamed from `a` to `A` answers to both names.
            alias = spellings[_folded(path)] > 1 and not _is_spelled_so(path)
            self._follow(path, ABSENT if alias else self._viewer.look(path), chain)
        self._keep_databases_whole()
        self._keep_occupied_folders()
        self._require_folders()
        self.steps = sorted(self._steps.values())
        self.left = sorted(self._left.values())
        self.merged &= self._steps.keys()

    def _follow(self, path: str, now: State, chain: list[Change]) -> None:
        goal = chain[-1].after
        if now == goal and goal.kind != "uncovered":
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
        if state != now:
            self._steps[path] = Change(path, now, state)

    def _take(self, change: Change, state: State) -> State | str:
        """The state after one more change, or why it can't be made."""
        base, goal = change.before, change.after
        if why := goal.why or base.why:
            what = "deleted" if base == ABSENT else "created" if goal == ABSENT else "changed"
            return goal if state == goal == ABSENT else f"{what}, but {_NO_COPY[why]}"
        if state == goal:
            return goal
        if change.doubt:
            return _DOUBTS[change.doubt]
        half_made = state == ABSENT or (state.kind == "folder" and "folder" in (base.kind, goal.kind))
        if state == base or (self._resuming and half_made and base.kind != goal.kind):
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
        data = self._merge(*map(self._store.get, (base, ours, theirs)))
        return None if data is None else self._store.put(data)

    def _leave(self, path: str, reason: str) -> None:
        self._left[path] = Left(path, reason, self._steps.pop(path).after)

    def _keep_databases_whole(self) -> None:
        """SQLite's files are damaged if some go back and others don't."""
        for path in list(self._left):
            main = next((path.removesuffix(end) for end in _DATABASE_PARTS if path.endswith(end)), path)
            for part in (main, *(main + end for end in _DATABASE_PARTS)):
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
