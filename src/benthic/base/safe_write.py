"""Changes a local file so that no crash, full disk or second writer loses anything.

The lock is `flock` on the file itself. It needs no lock file, holds between threads and processes, covers
every name that the file has, and ends with the process that took it.
"""

import errno
import fcntl
import os
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from benthic.base.errors import BenthicError

WAIT_SECONDS = 20
_UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}
# A closed folder, an owner or attribute that we can't give to a new file, or a bind mount.
_CANNOT_SWAP = {errno.EACCES, errno.EPERM, errno.EINVAL, errno.EBUSY, errno.EXDEV, errno.EROFS, *_UNSUPPORTED}


class _LostRace(Exception):
    """Another writer got there first; start again from what it wrote."""


def update_file(path: str, change: Callable[[bytes | None], bytes]) -> None:
    """Replace a file with `change` of its bytes. `path` is resolved, and a regular file or absent."""
    give_up = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < give_up:
        try:
            if os.path.lexists(path):
                _change_existing(path, change)
            else:
                _create(path, change(None))
            return
        except _LostRace:
            time.sleep(0.003)
    raise BenthicError(f"Another program has {path} locked or keeps writing to it. Nothing was changed.")


def _create(path: str, data: bytes) -> None:
    folder = os.path.dirname(path)
    try:
        os.makedirs(folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise BenthicError(f"Can't create {path}: part of its folder path is a file.") from None
    with _staged(folder, data, 0o666) as (_, named):
        try:
            os.link(named(), path)  # unlike a rename, this never replaces a file that has just appeared
        except FileExistsError:
            raise _LostRace from None
        except OSError as error:
            if error.errno not in _CANNOT_SWAP:
                raise
            # This file system has no hard links. Claim the name; the next round fills it under the lock.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            raise _LostRace from None
    _sync_folder(folder)


def _change_existing(path: str, change: Callable[[bytes | None], bytes]) -> None:
    with _locked(path) as file:
        status = os.fstat(file)
        require_small(path, status.st_size)
        with open(file, "rb", closefd=False) as stream:
            old = stream.read()
        _require_unchanged(path, status)
        new = change(old)
        if new == old:
            return
        if status.st_nlink == 1:
            try:
                _swap(path, file, status, new)
                return
            except OSError as error:
                if error.errno not in _CANNOT_SWAP:
                    raise
        _overwrite(path, file, status, old, new)


@contextmanager
def _locked(path: str) -> Iterator[int]:
    read_only = BenthicError(f"{path} is read-only. Nothing was changed; make it writable first.")
    try:
        if not os.stat(path).st_mode & 0o222:  # root could open it all the same
            raise read_only
        file = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise _LostRace from None
    except PermissionError:
        raise read_only from None
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _LostRace from None
        except OSError as error:
            # Some network mounts have no locks. `_require_unchanged` still guards them.
            if error.errno not in {errno.ENOLCK, *_UNSUPPORTED}:
                raise
        yield file
    finally:
        os.close(file)


def _require_unchanged(path: str, then: os.stat_result) -> None:
    """Catches a swap that came before our lock, and editors, which take no lock."""
    try:
        now = os.stat(path)
    except FileNotFoundError:
        raise _LostRace from None
    if (now.st_ino, now.st_size, now.st_ctime_ns) != (then.st_ino, then.st_size, then.st_ctime_ns):
        raise _LostRace


def _swap(path: str, file: int, status: os.stat_result, data: bytes) -> None:
    folder = os.path.dirname(path)
    with _staged(folder, data, 0o600) as (copy, named):
        made = os.fstat(copy)
        if (made.st_uid, made.st_gid) != (status.st_uid, status.st_gid):
            os.fchown(copy, status.st_uid, status.st_gid)
        _copy_attributes(file, copy)
        os.fchmod(copy, stat.S_IMODE(status.st_mode))  # last, since chown clears set-id bits
        os.fsync(copy)
        _require_unchanged(path, status)
        os.replace(named(), path)
    _sync_folder(folder)


def _overwrite(path: str, file: int, status: os.stat_result, old: bytes, new: bytes) -> None:
    """Keeps the inode. That can't be atomic, so the old bytes are on disk elsewhere until it is done."""
    keep = _recovery_copy(path, old)
    intact = True
    try:
        _require_unchanged(path, status)
        intact = False
        try:
            _fill(file, new)
            intact = True
        finally:
            if not intact:
                _fill(file, old)
                intact = True
    except OSError as error:
        if intact:
            raise
        raise BenthicError(f"Writing {path} failed ({error.strerror}). Its old text is in {keep}.") from None
    finally:
        if intact:
            shutil.rmtree(keep)


def _recovery_copy(path: str, data: bytes) -> str:
    folder, name = os.path.split(path)
    parent = folder if os.access(folder, os.W_OK) else "/var/tmp"  # which outlives a reboot, unlike /tmp
    keep = tempfile.mkdtemp(prefix=".benthic-recovery-", dir=parent)
    try:
        with open(os.path.join(keep, name), "xb") as copy:
            _fill(copy.fileno(), data)
    except OSError:
        shutil.rmtree(keep)
        raise
    _sync_folder(keep)
    _sync_folder(parent)
    return keep


@contextmanager
def _staged(folder: str, data: bytes, mode: int) -> Iterator[tuple[int, Callable[[], str]]]:
    """A synced copy, and a function that gives its name. Linux lets it have none until then."""
    name = os.path.join(folder, f".benthic-{secrets.token_hex(8)}.tmp")
    unnamed = None
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            unnamed = os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if unnamed is None else unnamed

    def named() -> str:
        if unnamed is not None:  # `src_dir_fd` is unused, but without it Python doesn't follow the link
            os.link(f"/proc/self/fd/{file}", name, src_dir_fd=file)
        return name

    try:
        _fill(file, data)
        yield file, named
    finally:
        os.close(file)
        with suppress(FileNotFoundError):
            os.unlink(name)


def _fill(file: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file, memoryview(data)[done:], done)
    os.ftruncate(file, len(data))
    os.fsync(file)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # the change has landed, and not every file system can sync a folder
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _copy_attributes(source: int, target: int) -> None:
    """Extended attributes and access control lists."""
    if sys.platform == "darwin":
        import ctypes

        acl_and_xattr = 0b101
        if ctypes.CDLL(None, use_errno=True).fcopyfile(source, target, None, acl_and_xattr):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        try:
            wanted = {name: os.getxattr(source, name) for name in os.listxattr(source)}
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                return
            raise
        inherited = {name: os.getxattr(target, name) for name in os.listxattr(target)}
        for name in inherited.keys() - wanted.keys():
            os.removexattr(target, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(target, name, value)


MAX_WHOLE_BYTES = 50_000_000  # the largest file that is ever held in memory


def require_small(path: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise BenthicError(
            f"{path} is over {MAX_WHOLE_BYTES // 10**6} MB, too large to handle whole. Use a shell command."
        )
