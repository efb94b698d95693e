"""One `Files` over two stores: a few folders stay on this machine, and all else is in a sandbox."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.workspace.files import Deadline, Files, MountedFiles, is_inside


class RoutedFiles(MountedFiles):
    """A link can't lead from one store into the other, nor out of the local folders."""

    def __init__(self, default: Files, local_folders: Iterable[str | Path], local: Files) -> None:
        """An item of `local_folders` may be a single file. A link counts only if its target is listed too."""
        self.cwd = default.cwd
        self._default = default
        self._local = local
        self.local_folders = tuple(map(os.path.abspath, local_folders))
        self._local_home = local.resolve("~")

    def resolve(self, path: str) -> str:
        spelled = self._local_home + path[1:] if path.startswith("~/") else path
        if self._is_local(spelled):
            return self._confined(spelled)
        resolved = self._default.resolve(path)
        if self._is_local(resolved):
            raise BenthicError(
                f"{path} leads to {resolved}, which is on the user's machine and not in the sandbox. "
                "Name it by that whole path."
            )
        return resolved

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        store = self.store_of(folder)
        found = store.walk(folder, deadline)
        if store is self._local:
            return found
        # What the sandbox has at a local folder's path can't be opened, so it isn't listed.
        inside = [path for path in self.local_folders if is_inside(path, folder)]
        hidden = tuple(f"{os.path.relpath(path, folder)}/" for path in inside)
        return (name for name in found if not f"{name}/".startswith(hidden))

    def store_of(self, path: str) -> Files:
        if not self._is_local(path):
            return self._default
        self._confined(path)
        return self._local

    def _confined(self, path: str) -> str:
        resolved = self._local.resolve(path)
        if not self._is_local(resolved):
            raise BenthicError(
                f"{path} leads out of the folders on the user's machine that a sandboxed agent may use."
            )
        return resolved

    def _is_local(self, path: str) -> bool:
        plain = os.path.normpath(path)
        return any(is_inside(plain, folder) for folder in self.local_folders)
