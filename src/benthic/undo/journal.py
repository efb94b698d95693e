"""The list of turns, undos and redos in a project, each with the changes that it made."""

import json
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Literal, NamedTuple

from benthic.base.storage import try_lock
from benthic.undo.baseline import Baseline, Comparison
from benthic.undo.blame import REMOVES, CommandActivity, OtherCommand, attribute
from benthic.undo.store import Change, SnapshotStore, Viewer, by_path
from benthic.undo.vault import Vault, displaced, guard_folder

Kind = Literal["turn", "undo", "redo"]
Status = Literal["open", "done", "reversed", "pruned"]

RAN_COMMANDS = (
    "What commands did to git, to dependencies, outside the project or over the network is not covered."
)
CUT_SHORT = (
    "The turn was cut short before its end was recorded, so changes made since then can't be told from its "
    "own. Check the list. Redo brings back whatever is taken."
)


class Record(NamedTuple):
    id: int
    kind: Kind
    thread: str
    turn: str
    title: str
    time: float
    status: Status
    branch: str  # that the project was on when the turn ended
    reverses: list[int]
    remarks: list[str]


class Journal:
    """Use it inside `Store.use`."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._vault = Vault(store)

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
            "SELECT data FROM changes WHERE id > ? AND record != ? ORDER BY id",
            (baseline.last_change, record),
        )
        foreign = [Change.from_json(json.loads(data)) for (data,) in rows]
        others = self._other_commands(record, baseline.time_ns)
        changes = attribute(self._store, found, baseline, activity, foreign, others)
        self.append(record, changes, exact=False)
        self._vault.take_from_guard(record, changes)

    def start_command(self, record: int, command: str) -> int:
        """Let other sessions know that a command is running."""
        cursor = self._store.db.execute(
            "INSERT INTO commands (record, started, removes) VALUES (?, ?, ?)",
            (record, time.time_ns(), bool(REMOVES.search(command))),
        )
        assert cursor.lastrowid
        return cursor.lastrowid

    def end_command(self, number: int, time_ns: int) -> None:
        self._store.db.execute("UPDATE commands SET ended = ? WHERE id = ?", (time_ns, number))

    def _other_commands(self, record: int, since: int) -> list[OtherCommand]:
        rows = self._store.db.execute(
            "SELECT record, started, ended, removes FROM commands "
            "WHERE (ended > ? OR ended IS NULL) AND record != ?",
            (since, record),
        )
        return [
            OtherCommand(started, ended or time.time_ns(), bool(removes))
            for other, started, ended, removes in rows
            if ended or self.is_running(other)
        ]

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

    def finish_turn(self, record: int, branch: str = "", *, keep: bool = False) -> None:
        """Close a turn. One that changed nothing is dropped, unless told to `keep` it."""
        if keep or by_path(self.changes(record)):
            self.set_baseline(record, None)
            self.set_status([record], "done")
            self._store.db.execute("UPDATE records SET branch = ? WHERE id = ?", (branch, record))
        else:
            self.delete(record)
        self._store.db.commit()  # before the guard's links go
        self._release(record)
        self.sweep_vault()

    def sweep_vault(self) -> None:
        """Let go of the held files that no undo or redo would bring back."""

        def needed() -> set[str]:
            query = (
                "SELECT record, data FROM changes JOIN records ON record = records.id "
                "WHERE (status = 'open' OR (status = 'done' AND kind != 'redo')) "
                "AND instr(data, '\"held\"') ORDER BY changes.id"
            )
            records: dict[int, list[Change]] = {}
            for record, data in self._store.db.execute(query):
                records.setdefault(record, []).append(Change.from_json(json.loads(data)))
            refs: set[str] = set()
            for record in self.records():
                changes = records.get(record.id, [])
                if record.status == "open":  # a move that was cut short has its file in neither place
                    refs |= {change.before.ref for change in changes}
                refs |= displaced(change for chain in by_path(changes).values() for change in chain)
            return {twin for ref in refs for twin in self._store.twins(ref)}

        self._vault.sweep(needed)

    def prune(self, record: int) -> None:
        """Its row stays, so that a rewind can say what is missing."""
        self._store.db.execute("DELETE FROM changes WHERE record = ?", (record,))
        self.set_baseline(record, None)
        self.set_status([record], "pruned")
        self._store.db.execute("DELETE FROM commands WHERE record = ?", (record,))
        self._release(record)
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
            self.finish_turn(record, keep=bool(text))

    def _release(self, record: int) -> None:
        self._claim_file(record).unlink(missing_ok=True)
        shutil.rmtree(guard_folder(self._store, record), ignore_errors=True)

    def _claim_file(self, record: int) -> Path:
        return self._store.folder / f"running-{record}"
