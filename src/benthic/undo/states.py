"""What a path holds at one moment, and how that changed."""

import os
from collections.abc import Iterable
from stat import S_IFMT, S_ISDIR
from typing import Any, Literal, NamedTuple

Why = Literal["", "large", "ignored", "cache", "repository", "unreadable", "special"]
# "between": changed while no tool ran. "moved": new here, but older than the turn.
Doubt = Literal["", "between", "moved"]


class State(NamedTuple):
    """What we have no copy of is `uncovered`, never `absent`: undo deletes only what was absent."""

    kind: Literal["absent", "file", "link", "folder", "uncovered"]
    mode: int = 0  # permissions; for something uncovered, its file type
    ref: str = ""  # the stored content or listing, a link's target, or a mark that differs after a change
    why: Why = ""

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder" or (self.kind == "uncovered" and S_ISDIR(self.mode))

    @property
    def alone(self) -> "State":
        """A folder without its listing."""
        return self._replace(ref="") if self.kind == "folder" else self


ABSENT = State("absent")


def uncovered(why: Why, status: os.stat_result) -> State:
    return State("uncovered", S_IFMT(status.st_mode), mark(status), why)


def mark(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


class Change(NamedTuple):
    path: str  # absolute
    before: State
    after: State
    doubt: Doubt = ""  # why this may not be the agent's to take back

    @classmethod
    def from_json(cls, row: list[Any]) -> "Change":
        return cls(row[0], State(*row[1]), State(*row[2]), row[3])

    def reversed(self) -> "Change":
        return self._replace(before=self.after, after=self.before)


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Each path's changes in order, joined where nobody else changed it in between."""
    chains: dict[str, list[Change]] = {}
    for change in changes:
        chain = chains.setdefault(change.path, [])
        last = chain[-1] if chain else None
        if last and last.after == change.before and not last.doubt and not change.doubt:
            change = change._replace(before=chain.pop().before)
        if change.before != change.after:
            chain.append(change)
    return {path: chain for path, chain in sorted(chains.items()) if chain}
