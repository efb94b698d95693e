"""Tells the changes that a turn's commands made from those that only happened meanwhile."""

import os
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from benthic.undo.baseline import Baseline, walk
from benthic.undo.capture import SETTLED_NS, status_of
from benthic.undo.states import ABSENT, Change, Doubt
from benthic.undo.store import SnapshotStore

_TICK_NS = 20_000_000  # a file's time comes from a clock that may lag ours by this much
_MOVES = re.compile(r"\b(?:mv|move)\b|--remove-source")


@dataclass
class CommandActivity:
    """When a turn's tools were at work."""

    edges: list[int] = field(default_factory=list)  # start, end, start, ...
    may_move: bool = False

    def note_command(self, command: str) -> None:
        self.may_move = self.may_move or bool(_MOVES.search(command))

    def was_idle(self, time_ns: int) -> bool:
        position = bisect_left(self.edges, time_ns)
        return position % 2 == 0 and position == bisect_left(self.edges, time_ns + _TICK_NS)


def attribute(
    store: SnapshotStore,
    changes: Iterable[Change],
    baseline: Baseline,
    activity: CommandActivity,
    foreign: Iterable[Change],
) -> list[Change]:
    """`foreign` is what other sessions are known to have written since the baseline."""
    found = {change.path: change for change in changes}
    for other in foreign:
        if other.path in found and found[other.path].before == other.before:
            found[other.path] = found[other.path]._replace(before=other.after)

    @cache
    def earlier_contents() -> set[str]:
        states = [state for _, state in walk(store, "", baseline.tree)]
        return {state.ref for state in [*states, *baseline.files.values()]}

    device = _device_on_our_clock(store)

    def doubt(change: Change) -> Doubt:
        status = status_of(change.path) if change.after != ABSENT else None
        if status is None or change.after.is_folder:  # a folder's time is that of the last change inside it
            return ""
        precise = status.st_dev == device
        earlier = baseline.time_ns - (_TICK_NS if precise else SETTLED_NS)
        if precise and status.st_ctime_ns > earlier and activity.was_idle(status.st_ctime_ns):
            return "between"
        # It may be the only copy of a file from outside. Unpacking keeps old times too, but makes a new file,
        # as does a move from another disk.
        old = change.after.kind == "file" and status.st_mtime_ns < earlier
        if old and (activity.may_move or _birth_ns(change.path, status) < earlier):
            return "" if change.after.ref in earlier_contents() else "moved"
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
    return [c._replace(doubt="moved") if moved and arrival(c.path) in moved else c for c in judged]


def _device_on_our_clock(store: SnapshotStore) -> int | None:
    """A disk may keep another time, or a coarser one. We can test only the one we write to."""
    probe, start = store.folder / "lock", time.time_ns()
    probe.touch()
    status = probe.stat()
    agrees = start - _TICK_NS < status.st_ctime_ns <= time.time_ns() and status.st_ctime_ns % 10**9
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
