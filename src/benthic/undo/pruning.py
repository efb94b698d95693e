"""Where snapshots go, and keeping those of all projects within their age and their room."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths
from benthic.undo import scan
from benthic.undo.baseline import Baseline
from benthic.undo.journal import Journal
from benthic.undo.scan import Coverage
from benthic.undo.store import Change, SnapshotStore, State, store_folder
from benthic.undo.vault import SPARE, Vault

DEFAULT_DISK_MB = 2000
KEEP_DAYS = 30
_DAY = 86_400
_Drop = Callable[[SnapshotStore], None]


def snapshots_folder(paths: UserPaths) -> Path:
    return paths.state / "snapshots"


@frozen
class UndoSettings:
    enabled: bool
    max_bytes: int  # for all projects together
    project: str
    folder: Path
    scopes: tuple[Coverage, ...]  # the first that fits is used

    @classmethod
    def of(cls, settings: Settings) -> "UndoSettings":
        table = settings.config.table("undo")
        megabytes = table.get("max_disk_mb", int)
        if megabytes is not None and megabytes < 1:
            raise table.error("max_disk_mb", "must be 1 or more. To turn undo off, set undo.enabled = false")
        max_bytes = (megabytes or DEFAULT_DISK_MB) * 10**6
        cwd, private = str(settings.project.user_cwd), str(settings.paths.state.resolve())
        roots = scan.possible_roots(str(settings.project.root), cwd, str(settings.paths.home))
        scopes = tuple(
            Coverage(root, cwd, private, file_bytes, max_bytes // 2)
            for root in roots
            for file_bytes in (scan.FILE_BYTES, scan.SMALL_FILE_BYTES)
        )
        if scopes and settings.added_dirs:
            scopes = (scopes[0]._replace(added=tuple(map(str, settings.added_dirs))), *scopes)
        project = roots[0] if roots else cwd
        folder = store_folder(snapshots_folder(settings.paths), project)
        return cls(table.get("enabled", bool) is not False, max_bytes, project, folder, scopes)


def tidy(settings: UndoSettings, check: Callable[[], None]) -> None:
    """Old turns go once a day. Getting back under the cap is not put off, and `check` doesn't stop it."""
    snapshots = settings.folder.parent
    marker = snapshots / "pruned"
    if not marker.exists():
        marker.touch()
    _make_room(settings)
    if time.time() - marker.stat().st_mtime > _DAY:
        for folder in _stores(snapshots):
            check()
            _shrink(folder, _drop_expired)
        marker.touch()


def forget_thread(snapshots: Path, thread: str) -> None:
    for folder in _stores(snapshots):
        with _opened(folder, wait=10) as store:
            if store and (records := Journal(store).records(thread)):
                for record in records:
                    Journal(store).delete(record.id)
                _collect(store)


def disk_use(snapshots: Path, *, spare_recent: bool = False) -> int:
    """Add up the room that snapshots take. A held file takes none until ours is its last name."""
    size = 0
    for folder, subfolders, names in os.walk(snapshots):
        subfolders[:] = [name for name in subfolders if not name.startswith("guard-")]
        is_vault = os.path.basename(folder) == "vault"
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                if status.st_nlink == 1 and not (spare_recent and is_vault and _is_recent(name, status)):
                    size += status.st_size
    return size


def _is_recent(name: str, status: os.stat_result) -> bool:
    """A deleted file gets a day whatever its size, or the next turn would cost its only copy.

    Spare copies don't, since each turn can add one. A turn's fit into half of the allowance.
    """
    return not name.endswith(SPARE) and time.time() - status.st_ctime < _DAY


def _make_room(settings: UndoSettings) -> None:
    use = partial(disk_use, settings.folder.parent, spare_recent=True)
    if use() <= settings.max_bytes:
        return
    for folder, drop in _cheapest_first(settings):
        _shrink(folder, drop)
        if use() <= settings.max_bytes * 0.9:  # or the next turn would prune again
            return


def _cheapest_first(settings: UndoSettings) -> Iterator[tuple[Path, _Drop]]:
    """Unused copies, files that can never fit, other projects' snapshots, and then the oldest turns."""
    folders = _stores(settings.folder.parent)
    yield settings.folder, lambda store: None
    yield from ((folder, partial(_drop_oversized, limit=settings.max_bytes)) for folder in folders)
    yield from ((folder, _drop_cache) for folder in folders if folder != settings.folder)
    times = []
    for folder in folders:
        with _opened(folder) as store:
            records = [r for r in Journal(store).records() if r.status != "pruned"] if store else []
        times += [(r.time, folder) for r in (records[:-1] if folder == settings.folder else records)]
    times.sort()
    step = len(times) // 10 + 1
    for start in range(0, len(times), step):
        newest = {folder: when for when, folder in times[start : start + step]}
        yield from ((folder, partial(_drop_records, until=when)) for folder, when in newest.items())


def _drop_oversized(store: SnapshotStore, limit: int) -> None:
    files = [(file, file.lstat()) for file in Vault(store).folder.glob("*")]
    old = [
        (file, status) for file, status in files if status.st_nlink == 1 and not _is_recent(file.name, status)
    ]
    size = sum(status.st_size for _, status in old)
    for file, status in sorted(old, key=lambda pair: pair[1].st_ctime):
        if size > limit // 2:
            file.unlink()
            size -= status.st_size


def _drop_expired(store: SnapshotStore) -> None:
    until = time.time() - KEEP_DAYS * _DAY
    _drop_records(store, until)
    if (store.folder / "lock").stat().st_mtime < until:
        _drop_cache(store)


def _drop_records(store: SnapshotStore, until: float) -> None:
    journal = Journal(store)
    for record in journal.records():
        if record.time <= until and record.status != "pruned" and not journal.is_running(record.id):
            journal.prune(record.id)


def _drop_cache(store: SnapshotStore) -> None:
    for table in ("folders", "stamps", "fitting", "crowded"):
        store.db.execute(f"DELETE FROM {table}")


def _shrink(folder: Path, drop: _Drop) -> None:
    with _opened(folder) as store:
        if store:
            drop(store)
            _collect(store)


def _collect(store: SnapshotStore) -> None:
    """Delete every object that nothing refers to, and give the space back."""
    db = store.db
    pending = [State("folder", ref=ref) for (ref,) in db.execute("SELECT listing FROM folders")]
    used = {
        state[2]
        for (files,) in db.execute("SELECT files FROM stamps")
        for _, state in json.loads(files).values()
    }
    held = set()
    for (data,) in db.execute("SELECT data FROM changes"):
        change = Change.from_json(json.loads(data))
        used |= {change.before.ref, change.after.ref}
        held |= {state.ref for state in (change.before, change.after) if state.kind == "held"}
    for (text,) in db.execute("SELECT baseline FROM records WHERE baseline IS NOT NULL"):
        baseline = Baseline.from_json(text)
        pending += [baseline.tree, *baseline.files.values()]
    opened = set()  # apart from `used`, since a file can hold the very bytes of a listing
    while pending:
        state = pending.pop()
        used.add(state.ref)
        if state.kind == "folder" and state.ref not in opened:
            opened.add(state.ref)
            pending += (store.listing(state) or {}).values()
    unused = [row for row in db.execute("SELECT id FROM objects") if row[0] not in used]
    db.executemany("DELETE FROM objects WHERE id = ?", unused)
    twins = {twin for ref in held for twin in store.twins(ref)}
    strays = [row for row in db.execute("SELECT DISTINCT held FROM twins") if row[0] not in twins]
    db.executemany("DELETE FROM twins WHERE held = ?", strays)
    db.commit()
    Journal(store).sweep_vault()
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _stores(snapshots: Path) -> list[Path]:
    """The one that was used longest ago comes first."""
    locks = sorted(snapshots.glob("*/lock"), key=lambda lock: lock.stat().st_mtime)
    return [lock.parent for lock in locks]


@contextmanager
def _opened(folder: Path, wait: float = 1) -> Iterator[SnapshotStore | None]:
    """None for a store that is busy, damaged or newer, which must not keep the rest from shrinking."""
    entered = False
    try:
        with closing(SnapshotStore(folder)) as store, store.use(wait=wait):
            entered = True
            yield store
    except BenthicError:
        if not entered:
            yield None
