"""Earlier versions of memory files, so that an overwrite can be taken back."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.safe_write import require_small, update_file
from benthic.base.storage import (
    locked,
)
from benthic.base.text import counted
from benthic.settings.paths import UserPaths

FORMAT_VERSION = 1
KEPT = 50  # of each file


@dataclass(frozen=True)
class Version:
    copy: Path

    @property
    def replaced_at(self) -> float:
        return self.copy.stat().st_mtime


class Versions:
    """Of one file, named with its links resolved."""

    def __init__(self, paths: UserPaths, file: Path) -> None:
        self._paths = paths
        self._file = file
        digest = hashlib.sha256(os.fsencode(file)).hexdigest()[:24]
        self._folder = paths.state / "memory-versions" / f"v{FORMAT_VERSION}" / digest

    def newest_first(self) -> list[Version]:
        return [Version(copy) for copy in sorted(self._folder.glob("[0-9]*"), reverse=True)]

    def current(self) -> bytes:
        if not self._file.is_file():
            return b""
        require_small(str(self._file), self._file.stat().st_size)
        return self._file.read_bytes()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keep what the file holds now, while no other session changes it."""
        self._paths.make_state()
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / "lock"):
            before, kept = self.current(), self.newest_first()
            # Numbered past the newest, in case the clock was set back.
            number = max([time.time_ns(), *(int(version.copy.name) + 1 for version in kept[:1])])
            copy = self._folder / f"{number:020}"
            if before:
                update_file(str(copy), lambda _: before)
            try:
                yield
            finally:
                if self.current() == before:
                    copy.unlink(missing_ok=True)
                for version in self.newest_first()[KEPT:]:
                    version.copy.unlink()

    def restore(self, number: int) -> None:
        """1 is the newest. What it replaces becomes a version in turn."""
        versions = self.newest_first()
        if not 1 <= number <= len(versions):
            raise BenthicError(f"{self._file} has {counted(len(versions), 'earlier version')}.")
        content = versions[number - 1].copy.read_bytes()
        with self.changing():
            update_file(str(self._file), lambda _: content)
