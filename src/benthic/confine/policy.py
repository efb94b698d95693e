"""What one confined command may touch, and the user's `[confinement]` settings for that.

Every path in a policy is absolute, with its links resolved. A project's config can't set these.

"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import field
from pathlib import Path

from benthic.base.frozen import frozen
from benthic.settings.load import Settings
from benthic.workspace.files import is_inside


@frozen
class Policy:
    """Whatever is not named here can be read and not written."""

    cwd: str
    project: str
    writable: tuple[str, ...]  # the project among them
    network: bool = False
    # Folders that the host's programs share: each gives way to a private one, or with None an empty one.
    replaced: Mapping[str, str | None] = field(default_factory=dict)
    readable: tuple[str, ...] = ()  # although inside a replaced folder
    read_only: tuple[str, ...] = ()  # although inside a writable folder
    hidden_folders: tuple[str, ...] = ()
    hidden_files: Mapping[str, str] = field(default_factory=dict)  # each with the file to show in its place
    folder_stand_in: str | None = None  # to show in place of each hidden folder, rather than an empty one
    git_folders: tuple[str, ...] = ()  # writable after all, but for what `read_only` names inside them

    def shows(self, path: str) -> bool:
        """Whether the command finds the host's own `path` there."""
        layers = {**dict.fromkeys(self.replaced, False), **dict.fromkeys(self.readable + self.writable, True)}
        innermost = enclosing(path, layers)
        return (innermost is None or layers[innermost]) and not enclosing(path, self.hidden_folders)

    def overlays(self) -> list[tuple[str, bool]]:
        """The read-only paths and git's open folders, outermost first, each with whether it is writable."""
        return sorted(
            {**dict.fromkeys(self.read_only, False), **dict.fromkeys(self.git_folders, True)}.items()
        )

    def on_host(self, path: str) -> str:
        """Where the host keeps what the command calls `path`."""
        folder = enclosing(path, self.replaced)
        if folder and (private := self.replaced[folder]) and not self.shows(path):
            return private + path[len(folder) :]
        return path

    def pinned(self) -> list[str]:
        """Folders that must keep their names, or what is protected inside them could be moved out of view."""
        folders = set()
        for path in (*self.read_only, *self.hidden_folders, *self.hidden_files):
            root = enclosing(path, self.writable)
            while root and len(path := os.path.dirname(path)) > len(root):
                folders.add(path)
        return sorted(folders)


def enclosing(path: str, folders: Iterable[str]) -> str | None:
    """The innermost of `folders` that is `path` or holds it."""
    return max((folder for folder in folders if is_inside(path, folder)), key=len, default=None)


@frozen
class ConfinementSettings:
    writable: tuple[str, ...]  # absolute, with links resolved
    network: bool


def confinement_settings(settings: Settings) -> ConfinementSettings:
    table, home = settings.config.table("confinement"), settings.paths.home
    writable = list(map(str, settings.added_dirs))
    for entry in table.strings("writable"):
        path = Path(f"{home}{entry[1:]}" if f"{entry}/".startswith("~/") else entry)
        if "\0" in entry or not path.is_absolute():
            raise table.error("writable", f"holds {entry!r}; start each path with / or ~/")
        resolved = os.path.realpath(path)
        if home.is_relative_to(resolved):
            raise table.error("writable", f"holds {entry!r}, your whole home folder; name folders inside it")
        writable.append(resolved)
    return ConfinementSettings(tuple(writable), table.get("network", bool) or False)
