"""Tells which of the changes between two snapshots are a turn's own, and which may be somebody else's."""

import os
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from benthic.undo.baseline import Baseline, walk
from benthic.undo.store import (
    ABSENT,
    SETTLED_NS,
    TICK_NS,
    Change,
    Doubt,
    SnapshotStore,
    State,
    Viewer,
    held,
    identity,
    status_of,
)

_MOVES = re.compile(r"\b(?:mv|move)\b|--remove-source")
REMOVES = re.compile(r"\b(?:rm|rmdir|mv|unlink|clean|delete|remove|rmtree|gzip|gunzip|bzip2|xz)\b")


class OtherCommand(NamedTuple):
    """When another session ran a command."""

    started: int
    ended: int
    removes: bool


@dataclass
class CommandActivity:
    """When a turn's tools were at work."""

    edges: list[int] = field(default_factory=list)  # start, end, start, ...
    may_move: bool = False
    removes: bool = False
    guarded: Container[str] = ()  # the files that the turn has held

    def note_command(self, command: str) -> None:
        self.may_move = self.may_move or bool(_MOVES.search(command))
        self.removes = self.removes or bool(REMOVES.search(command))

    def overlaps(self, other: OtherCommand) -> bool:
        position = bisect_left(self.edges, other.started)
        return position % 2 == 1 or position != bisect_left(self.edges, other.ended)

    def was_idle(self, time_ns: int) -> bool:
        position = bisect_left(self.edges, time_ns)
        return position % 2 == 0 and position == bisect_left(self.edges, time_ns + TICK_NS)


def attribute(
    store: SnapshotStore,
    changes: Iterable[Change],
    baseline: Baseline,
    activity: CommandActivity,
    foreign: Iterable[Change],
    other_commands: Sequence[OtherCommand],
) -> list[Change]:
    """Mark each doubtful change. `foreign` is what other sessions have recorded since the baseline."""
    found = {change.path: change for change in changes}
    rivals = [other for other in other_commands if activity.overlaps(other)]
    disputed = []
    for other in foreign:
        if other.doubt == "between" or other.path not in found or found[other.path].before != other.before:
            continue
        if other.doubt == "shared":
            if not rivals or (other.after == ABSENT and _only_we_remove(activity, rivals)):
                continue
            disputed.append(other)
        found[other.path] = found[other.path]._replace(before=other.after)

    @cache
    def earlier_contents() -> set[str]:
        states = [state for _, state in walk(store, "", baseline.tree)]
        return {_content_key(state) for state in [*states, *baseline.files.values()]}

    def was_here(change: Change, status: os.stat_result) -> bool:
        """Whether the project held these bytes before, as a copied file or as a held one."""
        known = earlier_contents()
        if _content_key(change.after) in known or _content_key(held(status)) in known:
            return True
        return change.after.kind == "held" and Viewer(store).look(change.path).ref in known

    device = _device_on_our_clock(store)

    def doubt(change: Change) -> Doubt:
        if change.after == ABSENT:  # it has no time, so the commands' words are all there is to go by
            return "shared" if rivals and not _only_we_remove(activity, rivals) else ""
        status = status_of(change.path)
        if status is None:
            return ""
        precise = status.st_dev == device
        times = (status.st_ctime_ns, status.st_mtime_ns)
        if any(not precise or r.started - TICK_NS <= when <= r.ended for r in rivals for when in times):
            return "shared"
        if change.after.is_folder:  # a folder's time is that of the last change inside it
            return ""
        earlier = baseline.time_ns - (TICK_NS if precise else SETTLED_NS)
        # A guard, ours or another session's, changes ctime with every link that it makes or drops.
        linked = other_commands or identity(status) in activity.guarded
        changed = status.st_mtime_ns if linked else status.st_ctime_ns
        if precise and changed > earlier and activity.was_idle(changed):
            # So close to the snapshot, only the snapshot can say which came first.
            return "" if changed <= baseline.time_ns and was_here(change, status) else "between"
        # It may be the only copy of a file from outside. Unpacking keeps old times too, but makes a new file,
        # as does a move from another disk.
        old = change.after.kind in ("file", "held") and status.st_mtime_ns < earlier
        if old and (activity.may_move or _birth_ns(change.path, status) < earlier):
            return "" if was_here(change, status) else "moved"
        return ""

    def arrival(path: str) -> str:
        """The outermost folder that came with this path. What was moved in stays together."""
        while (folder := found.get(os.path.dirname(path))) and not folder.before.is_folder:
            path = folder.path
        return path

    judged = [
        change._replace(doubt=doubt(change)) for change in found.values() if change.before != change.after
    ]
    moved = {arrival(change.path) for change in judged if change.doubt == "moved"}
    return disputed + [c._replace(doubt="moved") if moved and arrival(c.path) in moved else c for c in judged]


def _content_key(state: State) -> str:
    """For a held file, its size and time, which a copy keeps too."""
    return state.ref.rpartition("_")[0] if state.kind == "held" else state.ref


def _only_we_remove(activity: CommandActivity, rivals: Sequence[OtherCommand]) -> bool:
    return activity.removes and not any(rival.removes for rival in rivals)


def _device_on_our_clock(store: SnapshotStore) -> int | None:
    """A disk may keep another time, or a coarser one. We can test only the one we write to."""
    probe, start = store.folder / "lock", time.time_ns()
    probe.touch()
    status = probe.stat()
    agrees = start - TICK_NS < status.st_ctime_ns <= time.time_ns() and status.st_ctime_ns % 10**9
    return status.st_dev if agrees else None


def _birth_ns(path: str, status: os.stat_result) -> int:
    """0 where the system doesn't say."""
    if sys.platform == "darwin":
        seconds, nanoseconds = 0, int(status.st_birthtime * 10**9)
    else:
        import ctypes
        import struct

        at_cwd, no_follow, birth_time, offset = -100, 0x100, 0x800, 80  # from statx(2)
        result = ctypes.create_string_buffer(256)
        statx = getattr(ctypes.pythonapi, "statx", None)
        if statx is None or statx(at_cwd, os.fsencode(path), no_follow, birth_time, result):
            return 0
        known = struct.unpack_from("I", result)[0] & birth_time
        seconds, nanoseconds = struct.unpack_from("qI", result, offset) if known else (0, 0)
    return int(seconds * 10**9 + nanoseconds)
