"""The list of turns, undos and redos in a project, each with the changes that it made."""

import json
import os
import re
import shutil
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Literal, NamedTuple

from benthic.base.storage import (
    try_lock,
)
from benthic.undo.baseline import Baseline, Comparison, walk
from benthic.undo.store import ABSENT, SETTLED_NS, Change, Doubt, SnapshotStore, Viewer, by_path, status_of

_TICK_NS = 20_000_000  # a file's time comes from a clock that may lag ours by this much
_MOVES = re.compile(r"\b(?:mv|move)\b|--remove-source")
Kind = Literal["turn", "undo", "redo"]
Status = Literal["open", "done", "reversed", "pruned"]

RAN_COMMANDS = "What commands did in ignored folders, outside the project or over the network is not covered."
CUT_SHORT = (
    "The turn was cut short before its end was recorded, so changes made since then can't be told from its "
    "own. Check the list. Redo brings back whatever is taken."
)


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


class Record(NamedTuple):
    id: int
    kind: Kind
    thread: str
    turn: str
    title: str
    time: float
    status: Status
    reverses: list[int]
    remarks: list[str]


class Journal:
    """Use it inside `Store.use`."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store

    def add(self, kind: Kind, thread: str, turn: str, title: str, reverses: Sequence[int] = ()) -> int:
        cursor = self._store.db.execute(
            "INSERT INTO records (kind, thread, turn, title, time, status, reverses) "
            "VALUES (?, ?, ?, ?, ?, 'open', ?)",
            (kind, thread, turn, title, time.time(), json.dumps(reverses)),
        )
        assert cursor.lastrowid
        return cursor.lastrowid

    def records(self, thread: str | None = None) -> list[Record]:
        """Oldest first."""
        rows = self._store.db.execute(
            f"SELECT {', '.join(Record._fields)} FROM records WHERE thread = coalesce(?, thread) ORDER BY id",
            (thread,),
        )
        return [Record._make([*row[:-2], *map(json.loads, row[-2:])]) for row in rows]

    def changes(self, record: int) -> list[Change]:
        rows = self._store.db.execute("SELECT data FROM changes WHERE record = ? ORDER BY id", (record,))
        return [Change.from_json(json.loads(data)) for (data,) in rows]

    def append(self, record: int, changes: Iterable[Change], *, exact: bool) -> None:
        """`exact` changes were made by our own code. The others were found by comparing snapshots."""
        rows = [(record, exact, json.dumps(change)) for change in changes]
        self._store.db.executemany("INSERT INTO changes (record, exact, data) VALUES (?, ?, ?)", rows)

    def append_found(
        self, record: int, found: list[Change], baseline: Baseline, activity: CommandActivity
    ) -> None:
        if not found:
            return
        rows = self._store.db.execute(
            "SELECT data FROM changes WHERE id > ? AND record != ? AND exact ORDER BY id",
            (baseline.last_change, record),
        )
        foreign = [Change.from_json(json.loads(data)) for (data,) in rows]
        self.append(record, attribute(self._store, found, baseline, activity, foreign), exact=False)

    def last_change(self) -> int:
        return int(self._store.db.execute("SELECT coalesce(max(id), 0) FROM changes").fetchone()[0])

    def set_baseline(self, record: int, baseline: Baseline | None) -> None:
        """What to compare with if the process dies now."""
        text = baseline and baseline.to_json()
        self._store.db.execute("UPDATE records SET baseline = ? WHERE id = ?", (text, record))

    def set_status(self, records: Iterable[int], status: Status) -> None:
        self._store.db.executemany(
            "UPDATE records SET status = ? WHERE id = ? AND status != 'pruned'",
            [(status, record) for record in records],
        )

    def remark(self, record: int, text: str) -> None:
        self._store.db.execute(
            "UPDATE records SET remarks = json_insert(remarks, '$[#]', :text) "
            "WHERE id = :id AND :text NOT IN (SELECT value FROM json_each(remarks))",
            {"text": text, "id": record},
        )

    def rename_turns(self, turns: Iterable[str], new: str) -> None:
        self._store.db.executemany(
            "UPDATE records SET turn = ? WHERE turn = ?", [(new, old) for old in turns]
        )

    def others_at_work(self, record: int) -> bool:
        query = "SELECT 1 FROM records WHERE id != ? AND status = 'open' AND baseline IS NOT NULL"
        return self._store.db.execute(query, (record,)).fetchone() is not None

    def finish_turn(self, record: int, *, keep: bool = False) -> None:
        """A turn that changed nothing is dropped, unless told to `keep` it."""
        if keep or by_path(self.changes(record)):
            self.set_baseline(record, None)
            self.set_status([record], "done")
        else:
            self.delete(record)
        self._claim_file(record).unlink(missing_ok=True)

    def prune(self, record: int) -> None:
        """Its row stays, so that a rewind can say what is missing."""
        self._store.db.execute("DELETE FROM changes WHERE record = ?", (record,))
        self.set_baseline(record, None)
        self.set_status([record], "pruned")
        self._claim_file(record).unlink(missing_ok=True)
        shutil.rmtree(self.copies(record), ignore_errors=True)

    def delete(self, record: int) -> None:
        self.prune(record)
        self._store.db.execute("DELETE FROM records WHERE id = ?", (record,))

    def copies(self, record: int) -> Path:
        return self._store.folder / f"copies-{record}"

    def claim(self, record: int) -> IO[bytes]:
        """The turn counts as running until this is closed, or its process ends."""
        file = self._claim_file(record).open("ab")
        try_lock(file)
        return file

    def is_running(self, record: int) -> bool:
        try:
            with self._claim_file(record).open("rb") as file:
                return not try_lock(file)
        except FileNotFoundError:
            return False

    def recover(self, check: Callable[[], None] = lambda: None) -> None:
        """Close the turns whose process died."""
        query = "SELECT id, baseline FROM records WHERE kind = 'turn' AND status = 'open'"
        for record, text in self._store.db.execute(query).fetchall():
            if self.is_running(record):
                continue
            if text:
                baseline = Baseline.from_json(text)
                found = Comparison(self._store, Viewer(self._store), baseline, check).changes
                self.append_found(record, found, baseline, CommandActivity([0]))
                self.remark(record, CUT_SHORT)
            self.finish_turn(record)

    def _claim_file(self, record: int) -> Path:
        return self._store.folder / f"running-{record}"
