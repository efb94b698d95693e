"""Takes a snapshot: a tree of listings by their hash, in which only what has changed costs anything."""

import hashlib
import json
import marshal
import os
import shutil
import time
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import islice
from stat import S_IMODE, S_ISDIR, S_ISREG
from typing import NamedTuple

from benthic.base.errors import BenthicError
from benthic.undo.repositories import repository_state
from benthic.undo.store import (
    ABSENT,
    MIN_FREE_BYTES,
    REPOSITORY_NAMES,
    SETTLED_NS,
    SnapshotStore,
    State,
    Viewer,
    capture,
    content_id,
    held,
    is_behind_link,
    mark,
    read_ahead,
    stamp,
    status_of,
    uncovered,
)
from benthic.workspace.files import Stopped, is_inside, outermost
from benthic.workspace.git import IgnoreFile, git_file, is_ignored

_COMMIT_BYTES = 16_000_000
_MANY_FILES = 30_000  # from here on, their index outgrows SQLite's cache
_READ_AHEAD_FILES = 2000  # of one folder, since nothing can stop it meanwhile
_Statuses = dict[str, os.stat_result]

FILE_BYTES = 10_000_000  # larger files are held, not copied
SMALL_FILE_BYTES = 1_000_000  # the same in a heavy project
IGNORED_BYTES = 16_000_000  # copied from the top folder, and again from all others; the rest is held
_BYTES_PER_FILE = 4000  # what copying any file costs, so that the allowance also limits their number
MAX_ENTRIES = 500_000
MAX_IGNORED_ENTRIES = 500_000  # apart from the others
MAX_DEPTH = 200

# Made again on demand, so undo doesn't cover them.
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".parcel-cache", ".turbo"}
)
_DEPENDENCIES = frozenset(
    {"node_modules", "bower_components", ".venv", ".tox", ".nox", ".gradle", ".next", ".nuxt", ".terraform"}
)
# These names can be a project's own too, so they count only if ignored.
_DEPENDENCIES_IF_IGNORED = frozenset(
    {"vendor", "Pods", ".pixi", ".direnv", ".pnpm-store", ".dart_tool", ".svelte-kit", ".angular"}
)
GENERATED_MARKERS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"})


class Coverage(NamedTuple):
    root: str
    cwd: str  # covered even where it is ignored
    private: str  # our own state, never covered
    file_bytes: int
    total_bytes: int
    added: Sequence[str] = ()  # folders elsewhere that count as part of the project

    @property
    def roots(self) -> tuple[str, ...]:
        return outermost([self.root, *self.added])

    @property
    def top(self) -> str:
        """Where the tree starts. With added folders that is "", whose listing has each root by its path."""
        return "" if self.added else self.root


def possible_roots(root: str, cwd: str, home: str) -> list[str]:
    """Home and what is above it hold too much that other programs change all the time."""
    return [folder for folder in dict.fromkeys([root, cwd]) if not is_inside(home, folder)]


class Rules(NamedTuple):
    files: tuple[IgnoreFile, ...] = ()  # nearest first
    key: str = ""  # differs if the rules do
    ignores_all: bool = False  # below an ignored folder

    def inside(self, folder: str, names: set[str]) -> "Rules":
        """`folder` has a final slash."""
        rules = self
        if self.ignores_all:
            return rules
        if ".git" in names:  # a repository answers to its own rules alone
            rules = Rules()._with(folder, git_file(folder + ".git/info/exclude"))
        if ".gitignore" in names:
            rules = rules._with(folder, git_file(folder + ".gitignore"))
        return rules

    def ignores_file(self, path: str, name: str) -> bool:
        return self.ignores_all or is_ignored(self.files, path, name, False)

    def folder_verdict(self, path: str, name: str) -> bool | None:
        """True to ignore, False to keep, None where no rule speaks."""
        verdicts = (file.verdict(path, name, True) for file in self.files)
        return next((verdict for verdict in verdicts if verdict is not None), None)

    def _with(self, folder: str, content: bytes) -> "Rules":
        key = content_id(os.fsencode(f"{self.key}\0{folder}\0") + content)
        return Rules((_compiled(folder, content), *self.files), key)


_IGNORED = Rules(key="ignored", ignores_all=True)
_compiled = lru_cache(maxsize=4096)(IgnoreFile)


class ProjectTooLarge(BenthicError):
    """The tree is past a limit."""


class TooMany(ProjectTooLarge):
    """That limit is the number of files."""


class _Crowded(Exception):
    """The ignored folders hold too many files to look at before each command."""


class Scan:
    """One pass over a tree. With `only`, other paths are listed but not copied, and no limit applies."""

    def __init__(
        self,
        store: SnapshotStore,
        scope: Coverage,
        check: Callable[[], None],
        only: Container[str] | None = None,
    ) -> None:
        self._store = store
        self._scope = scope
        self._check = check
        self._only = only
        self._settled = time.time_ns() - SETTLED_NS
        self._cached = {row[0]: row[1:] for row in store.db.execute("SELECT * FROM folders")}
        self._copying = True
        self._entries = self._bytes = self._uncommitted = 0
        self._ignored_entries = self._ignored_bytes = 0
        self._extra_seconds = 0.0
        self.uncopied: dict[str, State] = {}  # what a command could destroy for good
        self.seconds = 0.0  # what a pass would cost if nothing had changed

    def whole(self) -> State:
        db, root = self._store.db, self._scope.top
        scope = [json.dumps(self._scope._replace(cwd=""))]
        has_many = False
        if not db.execute("SELECT 1 FROM fitting WHERE scope = ?", scope).fetchone():
            self._copying = False  # weigh it first, so that a heavy tree is not half copied
            self.below(root)
            has_many = self._entries > _MANY_FILES
            self._copying, self._entries, self._bytes, self._extra_seconds = True, 0, 0, 0
            self._ignored_entries = self._ignored_bytes = 0
            db.execute("INSERT INTO fitting VALUES (?)", scope)
        start = time.monotonic()
        try:
            with self._store.filling() if has_many else nullcontext():
                state = self.below(root)
        except ProjectTooLarge:
            db.execute("DELETE FROM fitting WHERE scope = ?", scope)
            raise
        self.seconds = time.monotonic() - start - self._extra_seconds
        if self._cached:  # folders that are gone
            for table in ("folders", "stamps"):
                db.executemany(f"DELETE FROM {table} WHERE path = ?", zip(self._cached))
        return state

    def below(self, folder: str, *, ignored: bool = False) -> State:
        if not folder:
            roots = {root: state for root in self._scope.roots if (state := self.below(root)) != ABSENT}
            return State("folder", ref=self._store.put_listing(roots) if self._copying else "")
        status = status_of(folder)
        if status is None or not S_ISDIR(status.st_mode) or is_behind_link(folder):
            return Viewer(self._store).look(folder)
        try:
            return self._folder(folder, status, _IGNORED if ignored else Rules(), 0)
        except Stopped:
            self._store.db.commit()  # the next pass goes on from here
            raise

    def _folder(self, path: str, status: os.stat_result, rules: Rules, depth: int) -> State:
        start = time.monotonic()
        self._check()  # it may pause
        self._extra_seconds += time.monotonic() - start
        mode = S_IMODE(status.st_mode)
        try:
            found = _statuses(path)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return State("folder", mode)
        names = set(found)
        if depth and names & GENERATED_MARKERS and not is_inside(self._scope.cwd, path):
            return uncovered("dependency", status)
        if not rules.ignores_all:
            self._entries += len(found)
        elif self._only is None:
            self._ignored_entries += len(found)
            if self._ignored_entries > MAX_IGNORED_ENTRIES:
                raise _Crowded
        rules = rules.inside(path + "/", names)
        entries: dict[str, State] = {}
        for name in [name for name, s in found.items() if S_ISDIR(s.st_mode) or name == ".git"]:
            entry = self._subfolder(f"{path}/{name}", name, found.pop(name), rules, depth + 1)
            if entry != ABSENT:
                entries[name] = entry

        stamps = [(s.st_mtime_ns, s.st_size, s.st_mode, s.st_ino) for s in found.values()]
        ctimes = [s.st_ctime_ns for s in found.values()]
        facts = [list(found), stamps, [(name, *entry) for name, entry in entries.items()], rules.key]

        def key_given(ignored_bytes: int) -> bytes:
            """Each turn's links change the ctime of held files, which is no part of their state."""
            times = ctimes if ignored_bytes or not rules.ignores_all else []
            if self._only is not None or max(times, default=0) >= self._settled:
                return b""
            return hashlib.sha256(marshal.dumps([facts, times, self._scope.file_bytes], 2)).digest()

        cached = self._cached.pop(os.fsencode(path), None) if self._copying else None
        if cached and cached[0] and cached[0] == key_given(cached[3]):
            _, listing, size, ignored_bytes, has_uncopied = cached
            self._count(size)
            self._ignored_bytes += ignored_bytes
            state = State("folder", mode, listing)
            if has_uncopied:
                self._note_uncopied(path, self._store.listing(state) or {})
            return state

        left_out, ignored_bytes = self._left_out(path, found, rules, depth)
        entries |= left_out
        found = {name: status for name, status in found.items() if name not in left_out}
        size = sum(s.st_size for s in found.values())
        self._count(size)
        self._ignored_bytes += ignored_bytes
        if not self._copying:
            return State("folder", mode)
        start = time.monotonic()
        entries |= self._copy(path, found)
        listing = self._store.put_listing(entries)
        row = (key_given(ignored_bytes), listing, size, ignored_bytes, self._note_uncopied(path, entries))
        if cached != row:
            self._store.db.execute(
                "REPLACE INTO folders VALUES (?, ?, ?, ?, ?, ?)", (os.fsencode(path), *row)
            )
        self._extra_seconds += time.monotonic() - start
        return State("folder", mode, listing)

    def _subfolder(self, path: str, name: str, status: os.stat_result, rules: Rules, depth: int) -> State:
        if name.lower() in REPOSITORY_NAMES:
            return repository_state(path, status)
        if path == self._scope.private:
            return uncovered("cache", status)._replace(ref="")
        verdict = rules.folder_verdict(path, name)
        generated = verdict is not False and (name in CACHES or name in _DEPENDENCIES)
        generated = generated or bool(verdict and name in _DEPENDENCIES_IF_IGNORED)
        if (verdict or generated) and is_inside(self._scope.cwd, path):
            verdict, rules = False, Rules()
        elif generated:
            return uncovered("cache" if name in CACHES else "dependency", status)
        if depth > MAX_DEPTH or (self._only is not None and path not in self._only):
            return uncovered("large", status)
        if verdict:
            return self._ignored_folder(path, status, depth)
        return self._folder(path, status, rules, depth)

    def _ignored_folder(self, path: str, status: os.stat_result, depth: int) -> State:
        """Scan an ignored folder, unless it is so crowded that the rest of the project would pay for it."""
        db, row = self._store.db, (os.fsencode(path), mark(status))
        if not db.execute("SELECT 1 FROM crowded WHERE path = ? AND mark = ?", row).fetchone():
            counts = self._entries, self._bytes, self._ignored_entries, self._ignored_bytes
            try:
                return self._folder(path, status, _IGNORED, depth)
            except _Crowded:
                self._entries, self._bytes, self._ignored_entries, self._ignored_bytes = counts
                self.uncopied = {p: state for p, state in self.uncopied.items() if not is_inside(p, path)}
                db.execute("REPLACE INTO crowded VALUES (?, ?)", row)
        return uncovered("ignored", status)

    def _left_out(
        self, folder: str, files: _Statuses, rules: Rules, depth: int
    ) -> tuple[dict[str, State], int]:
        """Choose the files not to copy. Also returns how much the others take of `IGNORED_BYTES`."""
        left_out, costs = {}, {}
        for name, status in files.items():
            path, size = f"{folder}/{name}", status.st_size
            is_setting = name[0] == "." and size <= SMALL_FILE_BYTES and not rules.ignores_all
            if self._only is not None and path not in self._only:
                left_out[name] = uncovered("large", status)
            elif size > self._scope.file_bytes:
                left_out[name] = held(status)
            elif S_ISREG(status.st_mode) and not is_setting and rules.ignores_file(path, name):
                costs[name] = size + _BYTES_PER_FILE
        room, spent = IGNORED_BYTES - (self._ignored_bytes if depth else 0), 0
        if rules.ignores_all and sum(costs.values()) > room:  # a few files of a data set are not worth it
            room = 0
        for name in sorted(costs, key=costs.__getitem__):
            if spent + costs[name] <= room:
                spent += costs[name]
            else:
                left_out[name] = held(files[name])
        return left_out, spent

    def _note_uncopied(self, folder: str, entries: dict[str, State]) -> bool:
        found = {f"{folder}/{name}": state for name, state in entries.items() if state.is_irreplaceable}
        self.uncopied |= found
        return bool(found)

    def _copy(self, folder: str, files: _Statuses) -> dict[str, State]:
        db, key = self._store.db, os.fsencode(folder)
        row = db.execute("SELECT files FROM stamps WHERE path = ?", (key,)).fetchone()
        known = json.loads(row[0]) if row else {}
        entries, settled = {}, {}
        new = (name for name, status in files.items() if name not in known and S_ISREG(status.st_mode))
        read_ahead(f"{folder}/{name}" for name in islice(new, _READ_AHEAD_FILES))
        for name, status in files.items():
            current = stamp(status)
            if name in known and known[name][0] == current:
                entries[name] = State(*known[name][1])
            else:
                self._check()
                entries[name] = capture(self._store, f"{folder}/{name}", status)
                self._uncommitted += status.st_size + 1000
                if self._uncommitted > _COMMIT_BYTES:
                    db.commit()
                    self._uncommitted = 0
                    if shutil.disk_usage(self._store.folder).free < MIN_FREE_BYTES:
                        raise BenthicError(f"The disk that holds {self._store.folder} is nearly full.")
            if status.st_ctime_ns < self._settled and entries[name].kind == "file":
                settled[name] = [current, list(entries[name])]
        if settled != known:
            db.execute("REPLACE INTO stamps VALUES (?, ?)", (key, json.dumps(settled, separators=(",", ":"))))
        return entries

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._only is not None:
            return
        if self._entries > MAX_ENTRIES:
            raise TooMany(f"it has over {MAX_ENTRIES:,} files")
        if self._bytes > self._scope.total_bytes:
            raise ProjectTooLarge("it would take over half of the space that undo.max_disk_mb allows")


def _statuses(folder: str) -> _Statuses:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        found = {}
        for name in os.listdir(handle):
            try:  # noqa: SIM105 - `suppress` would cost a fifth of the scan
                found[name] = os.lstat(name, dir_fd=handle)
            except FileNotFoundError:
                pass
        return found
    finally:
        os.close(handle)
