"""Takes changes back: plans what that would do to the files as they are now, then carries out each step."""

import os
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_IRWXU
from typing import NamedTuple

from benthic.base.errors import BenthicError
from benthic.tools.files.line_diff import changes, split_lines
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, Viewer, by_path, is_behind_link

# Always the same name, so that finishing an interrupted undo can clear it away.
STAGING_NAME = ".benthic-undo.tmp"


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


def restore(store: SnapshotStore, steps: Sequence[Change]) -> list[Left]:
    """Returns the steps that failed. `steps` are sorted by path."""
    viewer = Viewer(store)
    failed: dict[str, Left] = {}
    removals = [step._replace(after=ABSENT) for step in reversed(steps) if _must_clear(step)]
    rest = [step._replace(before=ABSENT) if _must_clear(step) else step for step in steps]
    goals = {step.path: step.after for step in steps}
    for step in [*removals, *(step for step in rest if step.after != ABSENT)]:
        if step.path in failed:
            continue
        try:
            _apply(store, viewer, step)
        except (OSError, BenthicError) as error:
            reason = error.strerror if isinstance(error, OSError) else None
            failed[step.path] = Left(step.path, (reason or str(error)).removesuffix("."), goals[step.path])
    return list(failed.values())


def clear_staging(steps: Sequence[Change]) -> None:
    for path in {os.path.join(os.path.dirname(step.path), STAGING_NAME) for step in steps}:
        if not is_behind_link(path):
            with suppress(OSError):
                os.unlink(path)


def _must_clear(step: Change) -> bool:
    return step.before != ABSENT and (step.after == ABSENT or step.before.is_folder != step.after.is_folder)


def _apply(store: SnapshotStore, viewer: Viewer, step: Change) -> None:
    path, before, after, _ = step

    def require_unchanged() -> None:
        if is_behind_link(path) or viewer.look(path) != before:
            raise BenthicError(CHANGED_SINCE)

    require_unchanged()
    if before.kind == after.kind == "folder":
        os.chmod(path, after.mode)
        return
    folder = os.path.dirname(path)
    with _writable(folder):
        if after == ABSENT:
            (os.rmdir if before.is_folder else os.unlink)(path)
        elif after.is_folder:
            os.mkdir(path, S_IRWXU)
            _own_like(path, folder)
            os.chmod(path, after.mode)
        else:
            # A new file, not new bytes in the old one, which a hard link may share with some other path.
            with _staged(store, path, before, after) as staged:
                require_unchanged()
                os.replace(staged, path)


@contextmanager
def _staged(store: SnapshotStore, path: str, before: State, after: State) -> Iterator[str]:
    folder = os.path.dirname(path)
    staged = os.path.join(folder, STAGING_NAME)
    try:
        if after.kind == "link":
            os.symlink(after.ref, staged)
            _own_like(staged, folder)
        else:
            with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
                stream.write(store.get(after.ref))
                stream.flush()
                _own_like(staged, path if before.kind == "file" else folder)
                if before.kind == "file":
                    with suppress(OSError):
                        shutil.copystat(path, staged)  # for its extended attributes
                    os.utime(staged)  # build tools must see a change
                os.chmod(staged, after.mode)
                os.fsync(stream.fileno())
        yield staged
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


def _own_like(path: str, model: str) -> None:
    with suppress(OSError):
        status = os.lstat(model)
        os.lchown(path, status.st_uid, status.st_gid)


@contextmanager
def _writable(folder: str) -> Iterator[None]:
    if os.access(folder, os.W_OK | os.X_OK):
        yield
        return
    mode = S_IMODE(os.lstat(folder).st_mode)
    os.chmod(folder, mode | S_IRWXU)
    try:
        yield
    finally:
        os.chmod(folder, mode)


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sets of changes, if at least one untouched line lies between any two that differ."""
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
