"""Carries out the steps of an undo or a redo, each only if its path is still as the plan found it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_IRWXU

from benthic.base.errors import BenthicError
from benthic.undo.planning import CHANGED_SINCE, Left
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, Viewer, identity, is_behind_link
from benthic.undo.vault import Vault

# Always the same name, so that finishing an interrupted undo can clear it away.
STAGING_NAME = ".benthic-undo.tmp"


def restore(store: SnapshotStore, steps: Sequence[Change]) -> list[Left]:
    """Returns the steps that failed. `steps` are sorted by path."""
    viewer = Viewer(store)
    failed: dict[str, Left] = {}
    removals = [step._replace(after=ABSENT) for step in reversed(steps) if _must_clear(step)]
    rest = [step._replace(before=ABSENT) if _must_clear(step) else step for step in steps]
    goals = {step.path: step.after for step in steps}
    # All are saved first, since one step may bring back what another takes away.
    for step in steps:
        if step.before.kind == "held" and step.before.ref != step.after.ref:
            with _noting_failure(failed, step):
                _require_unchanged(viewer, step)
                Vault(store).add(step.path, step.before.ref)
    for step in [*removals, *(step for step in rest if step.after != ABSENT)]:
        if step.path not in failed:
            with _noting_failure(failed, step._replace(after=goals[step.path])):
                _apply(store, viewer, step)
    return list(failed.values())


@contextmanager
def _noting_failure(failed: dict[str, Left], step: Change) -> Iterator[None]:
    try:
        yield
    except (OSError, BenthicError) as error:
        reason = error.strerror if isinstance(error, OSError) else None
        failed[step.path] = Left(step.path, (reason or str(error)).removesuffix("."), step.after)


def _require_unchanged(viewer: Viewer, step: Change) -> None:
    if is_behind_link(step.path) or viewer.look(step.path, copy=step.before.kind != "held") != step.before:
        raise BenthicError(CHANGED_SINCE)


def clear_staging(steps: Sequence[Change]) -> None:
    for path in {os.path.join(os.path.dirname(step.path), STAGING_NAME) for step in steps}:
        if not is_behind_link(path):
            with suppress(OSError):
                os.unlink(path)


def _must_clear(step: Change) -> bool:
    return step.before != ABSENT and (step.after == ABSENT or step.before.is_folder != step.after.is_folder)


def _apply(store: SnapshotStore, viewer: Viewer, step: Change) -> None:
    path, before, after, _ = step
    _require_unchanged(viewer, step)
    if before.kind == after.kind and (
        after.kind == "folder" or (after.kind == "held" and before.ref == after.ref)
    ):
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
                _require_unchanged(viewer, step)
                if after.kind != "link":
                    store.note_twins(identity(os.lstat(staged)), after.ref)
                os.replace(staged, path)


@contextmanager
def _staged(store: SnapshotStore, path: str, before: State, after: State) -> Iterator[str]:
    folder = os.path.dirname(path)
    staged = os.path.join(folder, STAGING_NAME)
    try:
        if after.kind == "link":
            os.symlink(after.ref, staged)
            _own_like(staged, folder)
        elif after.kind == "held":
            Vault(store).fetch(after.ref, staged)
            os.chmod(staged, after.mode)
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
