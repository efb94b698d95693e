"""Narrows down which of very many files a command may have touched, so that the rest need no look."""

import sys
from collections.abc import Iterable
from contextlib import suppress


class FolderWatch:
    """Watches the files' folders with inotify, which has queued a command's events by the time it ends.

    A folder that can't be watched, as on macOS or past the system's limit, always counts as touched.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._unwatched: dict[str, list[str]] = {}
        self._watched: dict[int, list[str]] = {}
        self._inotify = None
        for file in files:
            self._unwatched.setdefault(file.rpartition("/")[0], []).append(file)
        if sys.platform != "linux" or not self._unwatched:
            return
        from inotify_simple import INotify, flags, masks

        harms = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.DELETE | masks.MOVE
        with suppress(OSError):
            self._inotify = INotify()
            for folder in list(self._unwatched):
                number = self._inotify.add_watch(folder, harms)
                self._watched.setdefault(number, []).extend(self._unwatched.pop(folder))

    def touched(self) -> list[str]:
        """List the files in each folder where something has happened since the last call."""
        numbers = {event.wd for event in self._inotify.read(timeout=0)} if self._inotify else set()
        if not numbers <= self._watched.keys():  # the queue overflowed
            numbers = set(self._watched)
        groups = [*self._unwatched.values(), *(self._watched[number] for number in numbers)]
        return [file for files in groups for file in files]

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
