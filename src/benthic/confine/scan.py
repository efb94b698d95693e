"""Finds the secrets and repositories in a project before each command, reading only folders that changed."""

import os
import time
from dataclasses import dataclass, field

from benthic.base.secrets import is_secret

# What packages ship is public, and most of a project's folders are in these.
_PASSED_OVER = {"node_modules", "site-packages", "__pycache__"}
_SETTLED_NS = 2_000_000_000  # a folder that changed more lately may change again with the same timestamp


@dataclass
class ScanResult:
    secrets: list[str] = field(default_factory=list)  # and folders that can't be searched for them
    repositories: list[str] = field(default_factory=list)  # each `.git`, of any kind


@dataclass(frozen=True)
class _Listing:
    stamp: tuple[int, int] | None
    folders: list[str]
    found: ScanResult


def holds_secrets(path: str, name: str) -> bool:
    """A folder with a secret file's name, such as a virtualenv called .env, doesn't."""
    return is_secret(name) and (is_secret(f"{name}/") or not os.path.isdir(path))


class SecretScan:
    def __init__(self, project: str) -> None:
        self._project = project
        self._listings: dict[str, _Listing] = {}

    def take(self) -> ScanResult:
        found, listings = ScanResult(), {}
        pending = [self._project]
        settled = time.time_ns() - _SETTLED_NS
        while pending:
            folder = pending.pop()
            try:
                status = os.lstat(folder)
                stamp = (status.st_ino, status.st_ctime_ns)  # unlike mtime, no command can set it back
                listing = self._listings.get(folder)
                if listing is None or listing.stamp != stamp:
                    listing = self._list(folder, stamp if status.st_ctime_ns < settled else None)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found.secrets.append(folder)  # a command could make it readable again
                continue
            listings[folder] = listing
            pending += listing.folders
            found.secrets += listing.found.secrets
            found.repositories += listing.found.repositories
        self._listings = listings
        return found

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> _Listing:
        os.lstat(f"{folder}/.")  # fails for a folder that can be listed but not entered
        listing = _Listing(stamp, [], ScanResult())
        with os.scandir(folder) as entries:
            for entry in entries:
                # Only the last names matter, and matching takes time by the character.
                name = f"{os.path.basename(folder)}/{entry.name}" if "/." in folder else entry.name
                if entry.name.lower() == ".git":
                    listing.found.repositories.append(entry.path)
                elif holds_secrets(entry.path, name):
                    listing.found.secrets.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _PASSED_OVER:
                    listing.folders.append(entry.path)
        return listing
