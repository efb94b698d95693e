"""The files as they were last seen, and what has changed since."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from benthic.undo.repositories import as_pointer_file
from benthic.undo.scan import Coverage, ProjectTooLarge, Scan
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, Viewer, held, identity, mark, status_of
from benthic.workspace.files import is_inside


@dataclass
class Baseline:
    scope: Coverage | None = None  # None when only `files` are covered
    tree: State = ABSENT
    time_ns: int = 0  # when the scan began
    last_change: int = 0  # the journal's newest entry at that time
    # Paths that the file tools wrote. They may be anywhere, and are newer than `tree`.
    files: dict[str, State] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps([self.scope, self.tree, self.time_ns, self.last_change, self.files])

    @classmethod
    def from_json(cls, text: str) -> "Baseline":
        scope, tree, time_ns, last_change, files = json.loads(text)
        states = {path: State(*state) for path, state in files.items()}
        return cls(scope and Coverage(*scope), State(*tree), time_ns, last_change, states)

    def in_tree(self, store: SnapshotStore, path: str) -> State | None:
        """None where the snapshot knows nothing."""
        root = self.scope and next((root for root in self.scope.roots if is_inside(path, root)), None)
        if self.scope is None or not root:
            return None
        state, names = self.tree, path[len(root) :].split("/")[1:]
        for name in names if self.scope.top else [root, *names]:
            if (listing := store.listing(state)) is None:
                return None
            state = listing.get(name, ABSENT)
        return None if state.kind == "uncovered" else state.alone


class Comparison:
    """Scans again, and finds what differs from a baseline."""

    def __init__(
        self, store: SnapshotStore, viewer: Viewer, baseline: Baseline, check: Callable[[], None]
    ) -> None:
        self._store = store
        self._viewer = viewer
        self._check = check
        self.changes: list[Change] = []
        self.tree: State | None = None  # set if it is complete, and so can be the next baseline
        self.seconds = 0.0
        self.uncopied: dict[str, State] = {}
        if scope := baseline.scope:
            try:
                scan = Scan(store, scope, check)
                self.tree = now = scan.whole()
                self.seconds, self.uncopied = scan.seconds, scan.uncopied
            except ProjectTooLarge:
                now = self._known_part(scope, scope.top, baseline.tree)
            found = self._differences(scope, scope.top, baseline.tree, now)
            self.changes = [change for change in found if change.path not in baseline.files]
        self.files = {path: viewer.look(path) for path in baseline.files}
        self.changes += [
            Change(path, then, self.files[path])
            for path, then in baseline.files.items()
            if then != self.files[path]
        ]

    def _differences(self, scope: Coverage, path: str, before: State, after: State) -> Iterator[Change]:
        if before == after:
            return
        if ABSENT in (before, after):
            before, after = as_pointer_file(self._store, before), as_pointer_file(self._store, after)
        if before.kind == "held":
            if after.kind != "held" and (status := status_of(path)) and identity(status) == before.ref:
                if after.kind == "file":  # only the rules changed, and from now on it goes by its content
                    self._store.note_twins(before.ref, after.ref)
                after = held(status)
        elif (before.kind, after.kind) == ("file", "held"):
            after = self._viewer.look(path)
        elif after.kind == "uncovered" and before.kind not in ("absent", "uncovered"):
            after = self._look_closer(scope, path, before, after)
        if before.kind == "uncovered" and after != ABSENT:
            status = status_of(path)
            if before.ref in (after.ref, status and mark(status)):  # only the rules changed
                return
        if before.kind == "folder" and not before.ref and after.kind != "folder":
            before = State("uncovered", why="unreadable")
        if before.alone != after.alone and "cache" not in (before.why, after.why):
            yield Change(path, before.alone, after.alone)
        old, new = self._store.listing(before), self._store.listing(after)
        if old is not None and new is not None:
            for name in sorted(old.keys() | new.keys()):
                yield from self._differences(
                    scope, os.path.join(path, name), old.get(name, ABSENT), new.get(name, ABSENT)
                )

    def _look_closer(self, scope: Coverage, path: str, before: State, after: State) -> State:
        """What we have a copy of stays covered, though it has grown."""
        if not after.is_folder or after.why == "repository":
            return self._viewer.look(path)
        if after.why == "ignored":
            return self._known_part(scope, path, before, ignored=True)
        try:
            return Scan(self._store, scope, self._check).below(path)
        except ProjectTooLarge:
            return self._known_part(scope, path, before)

    def _known_part(self, scope: Coverage, path: str, before: State, *, ignored: bool = False) -> State:
        known = {inner for inner, _ in walk(self._store, path, before)}
        return Scan(self._store, scope, self._check, only=known).below(path, ignored=ignored)


def walk(store: SnapshotStore, path: str, state: State) -> Iterator[tuple[str, State]]:
    pending = [(path, state)]
    while pending:
        path, state = pending.pop()
        yield path, state
        pending += [(os.path.join(path, name), each) for name, each in (store.listing(state) or {}).items()]
