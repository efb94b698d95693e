"""A host's data folder. Light to import."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.storage import locked, try_lock, write_private
from benthic.settings.paths import UserPaths

DEFAULT_PORT = 2025


class DataFolder:
    def __init__(self, path: Path | None = None) -> None:
        self._is_default = path is None
        self.path = (path or UserPaths(Path.home()).state / "host").resolve()
        self.address_file = self.path / "address"  # the last one, which `--local` starts a host at again
        self.uploads = self.path / "uploads"
        self._lock_file = self.path / "host.lock"

    def make(self) -> None:
        try:
            if self._is_default:
                UserPaths(Path.home()).make_state()
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BenthicError(
                f"Can't keep data in {self.path}: {error.strerror}. Pass another --data."
            ) from error

    @staticmethod
    def database_url(given: str | None) -> str | None:
        return given or os.environ.get("MDA_HOST_DATABASE_URL") or None

    def deployment(self, deployment_id: str) -> Path:
        return self.path / "deployments" / deployment_id

    def builds(self, deployment_id: str) -> Path:
        return self.deployment(deployment_id) / "builds"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.make()
        busy = f"Another host is using {self.path}. End it with `mda host stop`, or pass another --data."
        # A command that looks for the host holds the lock for an instant.
        with locked(self._lock_file, busy, wait=0.5) as lock:
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            for name in ("deployments", "uploads"):
                (self.path / name).mkdir(mode=0o700, exist_ok=True)
            try:
                yield
            finally:
                lock.truncate(0)

    def announce(self, url: str) -> None:
        write_private(self.address_file, f"{url}\n")
        with self._lock_file.open("a") as lock:
            print(url, file=lock)

    def running_pid(self) -> int | None:
        holder = self._holder()
        return int(holder[0]) if holder else None

    def running_url(self) -> str | None:
        """Never that of an earlier host, whose port another program may have taken to collect keys."""
        return next(iter(self._holder()[1:]), None)

    def _holder(self) -> list[str]:
        if not self._lock_file.exists():
            return []
        with self._lock_file.open() as lock:
            return [] if try_lock(lock, shared=True) else lock.read().split()
