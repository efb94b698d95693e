"""Saves files that are too large or too many to copy from being deleted.

While a turn runs commands, a `Guard` holds each such file by a reflink, a hard link or an open descriptor.
What a command deletes then moves to the `Vault`, and the rest is let go. Only a reflink outlives a write in
place, so a held file is named after its size and time, and is never used once they differ. A file that a
command seems about to write into also gets a spare copy.
"""

import errno
import fcntl
import os
import re
import resource
import shutil
import sys
import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from heapq import nlargest
from math import inf
from pathlib import Path
from stat import S_ISREG

from benthic.base.errors import BenthicError
from benthic.undo.at_risk import FilesAtRisk
from benthic.undo.store import (
    ABSENT,
    MIN_FREE_BYTES,
    PLAIN_READ,
    TICK_NS,
    Change,
    SnapshotStore,
    State,
    identity,
    mark,
    status_of,
)
from benthic.undo.watch import FolderWatch

MAX_DESCRIPTORS = 512
ALWAYS_CHECKED = 500  # the largest files are looked at after each command, and the others only on a hint
SPARE = ".spare"  # ends the name of such a copy
MAX_SPARES = 200  # in a turn
DATABASE_BYTES = 100_000_000  # of those that no command names, since every turn pays for them
_CLONE_BYTES = 1_000_000  # below this, a reflink costs too much more than a hard link
_FICLONE = 0x40049409
# These refuse a file that has a second name.
_COMPRESSORS = re.compile(r"\b(?:g(?:un)?zip|(?:un)?(?:pigz|xz|lzma|compress)|[lp]?b(?:un)?zip2)\b")
REFUSED_LINK = re.compile(r"has \d+ other links?|more than one hard link")


class Vault:
    """The files that undo or redo would bring back. Use it inside `SnapshotStore.use`."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self.folder = store.folder / "vault"

    def find(self, ref: str) -> Path | None:
        """Return an intact file with this content."""
        files = (self.folder / (twin + end) for end in ("", SPARE) for twin in self._store.twins(ref))
        return next((file for file in files if _is_intact(status_of(str(file)), file.name)), None)

    def add(self, source: str, name: str) -> None:
        file = self.folder / name
        if not _is_intact(status_of(str(file)), name):
            self.folder.mkdir(exist_ok=True)
            file.unlink(missing_ok=True)
            duplicate(source, str(file))

    def fetch(self, ref: str, target: str) -> None:
        """Put a saved file at a new path: the very file if we have it, or else a copy with a new time."""
        if (saved := self.find(ref)) is None:
            raise BenthicError("its saved version is gone")
        if identity(saved.lstat()) == saved.name:
            with suppress(OSError):
                os.link(saved, target)
                return
        if not _clone(str(saved), target):
            with saved.open("rb") as stream:
                _copy(stream.fileno(), target)
        os.utime(target)  # with the old time and a reused inode, it could pass for another file

    def take_from_guard(self, record: int, changes: Iterable[Change]) -> None:
        for ref in displaced(changes):
            for name in (ref, ref + SPARE):
                held = f"{guard_folder(self._store, record)}/{name}"
                if _is_intact(status_of(held), ref):
                    self.add(held, name)
                    break

    def sweep(self, needed: Callable[[], Container[str]]) -> None:
        if names := os.listdir(self.folder) if self.folder.exists() else []:
            wanted = needed()
            for name in names:
                if name.removesuffix(SPARE) not in wanted:
                    (self.folder / name).unlink()


def displaced(changes: Iterable[Change]) -> set[str]:
    """The held files that these changes took away, and did not merely move."""
    gone, arrived = set(), set()
    for change in changes:
        if change.before.kind == "held":
            gone.add(change.before.ref)
        if not change.doubt:
            arrived.add(change.after.ref)
    return gone - arrived


def guard_folder(store: SnapshotStore, record: int) -> Path:
    return store.folder / f"guard-{record}"


class Guard:
    """Holds one turn's uncopied files, and notices the loss of any that can't be brought back."""

    def __init__(self, folder: Path, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._database_bytes = DATABASE_BYTES
        self._spared: set[str] = set()
        self._avoids_links = False
        self._folder = folder
        self._watched: dict[str, State] = {}
        self._at_risk = FilesAtRisk(())
        self._checked: list[str] = []
        self._watch = FolderWatch(())
        self._original: set[str] | None = None  # the turn's own files are no loss
        self._gone: dict[str, str] = {}  # where each moved file was; it may yet be written to
        self._linked: set[str] = set()
        self._copied: set[str] = set()
        self._open: dict[str, int] = {}
        self._clones = True

    def __contains__(self, ref: object) -> bool:
        return ref in self._linked or ref in self._open or ref in self._copied

    def hold(self, uncopied: Mapping[str, State]) -> list[str]:
        """Hold the files of a new snapshot. Returns those that could not be held."""
        self._watched = dict(uncopied)
        self._at_risk = FilesAtRisk(uncopied)
        self._checked = nlargest(ALWAYS_CHECKED, uncopied, key=lambda path: _weight(uncopied[path]))
        self._watch.close()
        self._watch = FolderWatch(uncopied.keys() - self._checked)
        if self._original is None:
            self._original = {_key(path, state) for path, state in uncopied.items()}
        new = {
            state.ref: path
            for path, state in uncopied.items()
            if state.kind == "held" and state.ref not in self
        }
        if not new:
            return []
        self._folder.mkdir(exist_ok=True)
        now = time.time_ns()
        if any(abs(now - int(ref.split("_")[1])) < TICK_NS for ref in new):
            time.sleep(TICK_NS / 1e9)  # or a write could leave the file's time as it is
        unlinked = [ref for ref, path in new.items() if not self._link(path, ref)]
        return [
            new[ref]
            for ref in sorted(unlinked, key=_size, reverse=True)
            if not self._hold_open(new[ref], ref)
        ]

    def prepare_for(self, command: str) -> None:
        for path in self._at_risk.named_in(command):
            self._spare(path, inf)
        for path in self._at_risk.databases:
            self._database_bytes -= self._spare(path, self._database_bytes)
        if self._avoids_links or _COMPRESSORS.search(command):
            self._exchange_links(command)

    def _spare(self, path: str, limit: float) -> int:
        """Copy a file as the turn found it, if there is room. Returns the bytes that this took."""
        ref = self._watched.get(path, ABSENT).ref
        if ref in self._spared or ref in self._copied or ref not in (self._original or ()):
            return 0
        if len(self._spared) >= MAX_SPARES or _size(ref) > min(limit, self._spare_bytes):
            return 0
        try:
            with open(os.open(path, PLAIN_READ), "rb") as stream:
                if identity(os.fstat(stream.fileno())) != ref:
                    return 0
                _copy(stream.fileno(), f"{self._folder}/{ref}{SPARE}")
        except OSError:  # a loss is then told as any other
            return 0
        self._spared.add(ref)
        self._spare_bytes -= _size(ref)
        return _size(ref)

    def _exchange_links(self, command: str) -> None:
        """Hold files by descriptors instead, since the command would refuse one that has a second link."""
        linked = [(path, state.ref) for path, state in self._watched.items() if state.ref in self._linked]
        linked.sort(key=lambda file: (os.path.basename(file[0]) not in command, -_size(file[1])))
        for path, _ in linked[:MAX_DESCRIPTORS]:
            self.unlink(path)

    def avoid_links(self) -> bool:
        """Treat each later command as one that refuses links. False if there are none."""
        self._avoids_links = True
        return bool(self._linked)

    def unlink(self, path: str) -> None:
        """Give a file its own link count back, if a descriptor can hold it instead."""
        ref = self._watched.get(path, ABSENT).ref
        status = status_of(path) if ref in self._linked else None
        # With a third name there is nothing to gain, and that name would look as if it had just changed.
        if status and status.st_nlink == 2 and self._hold_open(path, ref):
            self._linked.remove(ref)
            (self._folder / ref).unlink(missing_ok=True)

    def forget(self, path: str) -> None:
        """Stop watching a file of which there is now a copy."""
        self._watched.pop(path, None)

    def losses(self) -> list[str]:
        """Save what only a descriptor holds, and return what has been destroyed since the last call."""
        spoiled = [ref for ref in self._gone if not _is_intact(status_of(f"{self._folder}/{ref}"), ref)]
        lost = [self._gone.pop(ref) for ref in spoiled if ref not in self._spared]
        for path in self._watched.keys() & [*self._checked, *self._watch.touched()]:
            state, status = self._watched[path], status_of(path)
            if status and _is_unharmed(path, state, status):
                continue
            del self._watched[path]
            saved = state.kind == "held" and self._rescue(state.ref)
            if _key(path, state) not in (self._original or ()) or state.ref in self._spared:
                continue
            if not saved:
                lost.append(path)
            elif os.lstat(f"{self._folder}/{state.ref}").st_nlink > 1:
                self._gone.setdefault(state.ref, path)
        return sorted(set(lost))

    def close(self) -> None:
        """Close the descriptors. The links go when the journal closes the turn."""
        self._watch.close()
        while self._open:
            os.close(self._open.popitem()[1])

    def _link(self, path: str, ref: str) -> bool:
        held = f"{self._folder}/{ref}"
        if self._clones and _size(ref) > _CLONE_BYTES:
            self._clones = _clone(path, held)
            if self._clones:
                self._copied.add(ref)
                return True
        try:
            os.link(path, held, follow_symlinks=False)
        except OSError:
            return False
        self._linked.add(ref)
        return True

    def _hold_open(self, path: str, ref: str) -> bool:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self._open) >= min(MAX_DESCRIPTORS, limit // 2 if limit > 0 else MAX_DESCRIPTORS):
            return False
        status = status_of(path)
        if status is None or identity(status) != ref:
            return False
        try:
            self._open[ref] = os.open(path, PLAIN_READ)
        except OSError:
            return False
        return True

    def _rescue(self, ref: str) -> bool:
        held = f"{self._folder}/{ref}"
        if ref in self._open:
            file = self._open.pop(ref)
            try:
                with suppress(OSError):
                    if _is_intact(os.fstat(file), ref):
                        _copy(file, held)
                        self._copied.add(ref)
            finally:
                os.close(file)
        return _is_intact(status_of(held), ref)


def _key(path: str, state: State) -> str:
    return state.ref if state.kind == "held" else path


def _size(ref: str) -> int:
    return int(ref.partition("_")[0])


def _weight(state: State) -> float:
    return _size(state.ref) if state.kind == "held" else inf


def _is_intact(status: os.stat_result | None, ref: str) -> bool:
    if status is None or not S_ISREG(status.st_mode):
        return False
    return ref.startswith(f"{status.st_size}_{status.st_mtime_ns}_")


def _is_unharmed(path: str, state: State, status: os.stat_result) -> bool:
    if state.kind == "held":
        return (now := identity(status)) == state.ref or is_longer_log(path, state.ref, now)
    return state.why == "repository" or mark(status) == state.ref


def is_longer_log(path: str, old: str, new: str) -> bool:
    """Whether a held log has only grown, as a running server's does all the time."""
    same_file = old.rpartition("_")[2] == new.rpartition("_")[2]
    return path.endswith(".log") and same_file and _size(new) > _size(old)


def duplicate(source: str, target: str) -> None:
    """Give a file a second name or, failing that, copy it with its time."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        with open(os.open(source, PLAIN_READ), "rb") as stream:
            _copy(stream.fileno(), target)


def _copy(source: int, target: str) -> None:
    status = os.fstat(source)
    if shutil.disk_usage(os.path.dirname(target)).free < status.st_size + MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        try:
            while data := os.pread(source, 1 << 20, stream.tell()):
                stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
            if mark(os.fstat(source)) != mark(status):
                raise OSError(errno.EBUSY, "It changed while it was being copied")
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # last: only now is it intact
        except OSError:
            os.unlink(target)
            raise


def _clone(source: str, target: str) -> bool:
    """Make a reflink with the source's time, where the file system has them."""
    if sys.platform == "darwin":
        import ctypes

        no_follow = 1
        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), no_follow)
    try:
        with (
            open(os.open(source, PLAIN_READ), "rb") as old,
            open(target, "xb") as new,
        ):
            fcntl.ioctl(new, _FICLONE, old.fileno())
            status = os.fstat(old.fileno())
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    except OSError:
        with suppress(OSError):
            os.unlink(target)
        return False
    return True
