"""Tells when the files that make up a build have changed."""

import os
from collections.abc import Generator
from pathlib import Path

import watchfiles

from benthic.base.errors import BenthicError
from benthic.mda.compiler.project import select_files

TICK_MILLISECONDS = 200
# A running agent, or `mda dev | tee`, writes these. Reloading for them would never end.
_WRITTEN_BY_RUNS = (".log", ".out", ".db", ".sqlite", ".sqlite3", "-wal", "-shm", "-journal")


class Watcher:
    """Watches only the folders that a build reads: a .venv alone can use up the system's watches."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._events: Generator[object, None, None] | None = None
        self._folders = [root]
        self._seen = self._look()

    def changed(self) -> bool:
        """Waits one tick at most, or until a burst of changes has ended."""
        starting = self._events is None
        if self._events is None:
            self._events = watchfiles.watch(
                *self._folders,
                watch_filter=None,
                recursive=False,
                rust_timeout=TICK_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        try:
            happened = bool(next(self._events))
        except FileNotFoundError:  # a folder went before it could be watched
            happened = True
        if not (happened or starting):  # a new watch has missed what came before it
            return False
        before, folders = self._seen, self._folders
        self._seen = self._look()
        if happened or folders != self._folders:  # a folder may be new, or have been replaced
            self.close()
        return self._seen != before

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _look(self) -> object:
        if not self._root.is_dir():
            raise BenthicError(
                f"project root {self._root} is not a directory any more. Start again where it is now."
            )
        try:
            selection = select_files(self._root)
        except (BenthicError, OSError) as error:
            self._folders = [folder for folder in self._folders if folder.is_dir()]
            return str(error)  # the build reports it
        self._folders = selection.folders
        stats = selection.stats
        if (env := self._root / ".env").is_file():
            stats[".env"] = env.stat()
        outputs = [os.fstat(1), os.fstat(2)]
        return selection.left_out, {
            name: (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)
            for name, status in stats.items()
            if not name.endswith(_WRITTEN_BY_RUNS)
            and not any(os.path.samestat(status, out) for out in outputs)
        }
