"""A project's files grant themselves nothing: what could run code or redirect traffic waits for approval."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benthic.settings.paths import JsonStore, UserPaths


@dataclass(frozen=True)
class Grant:
    """Something that a project's file asks for."""

    kind: str  # in the user's words, such as "endpoint settings"
    file: Path
    content: str  # approval lapses when this changes
    details: tuple[str, ...]  # what the user is shown before approving

    @property
    def notice(self) -> str:
        return f"Skipped the {self.kind} in {self.file}. `dcode trust` or /trust reviews and allows them."

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            f"{self.kind}\0{self.file}\0{self.content}".encode(errors="replace")
        ).hexdigest()


class Trust:
    def __init__(self, paths: UserPaths, project: Path) -> None:
        self._store = JsonStore(paths, "trust.json")
        self._project = str(project)

    def covers(self, grant: Grant) -> bool:
        return grant.digest in self._store.read().get(self._project, [])

    def approve(self, grants: Iterable[Grant]) -> None:
        with self._store.update() as projects:
            projects[self._project] = sorted({*projects.get(self._project, []), *(g.digest for g in grants)})

    def revoke(self) -> None:
        with self._store.update() as projects:
            projects.pop(self._project, None)
