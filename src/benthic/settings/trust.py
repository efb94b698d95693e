"""A project's files grant themselves nothing: what could run code or redirect traffic waits for approval."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benthic.settings.paths import JsonStore, UserPaths

_EVERYWHERE = "*"
_ADVICE = "`dcode trust` or /trust reviews and allows them."


@dataclass(frozen=True)
class Grant:
    """Something that a project's file asks for."""

    kind: str  # in the user's words, such as "endpoint settings"
    file: Path
    content: str  # approval lapses when this changes
    details: tuple[str, ...]  # what the user is shown before approving
    everywhere: bool = False  # the file is a plugin's or the user's, so one approval holds in all projects

    @property
    def notice(self) -> str:
        return f"Skipped the {self.kind} in {self.file}. {_ADVICE}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            f"{self.kind}\0{self.file}\0{self.content}".encode(errors="replace")
        ).hexdigest()


def notices_of(grants: Sequence[Grant]) -> list[str]:
    """Those of one kind. A marketplace may bring dozens, which then share a line."""
    shared = [grant for grant in grants if grant.everywhere]
    if len(shared) < 3:
        return [grant.notice for grant in grants]
    summary = f"Skipped the {shared[0].kind} in {len(shared)} files, such as {shared[0].file}. {_ADVICE}"
    return [summary, *(grant.notice for grant in grants if not grant.everywhere)]


class Trust:
    def __init__(self, paths: UserPaths, project: Path) -> None:
        self._store = JsonStore(paths, "trust.json")
        self._project = str(project)

    def covers(self, grant: Grant) -> bool:
        return grant.digest in self._store.read().get(self._key(grant), [])

    def approve(self, grants: Iterable[Grant]) -> None:
        with self._store.update() as projects:
            for grant in grants:
                projects[self._key(grant)] = sorted({*projects.get(self._key(grant), []), grant.digest})

    def revoke(self) -> bool:
        """Withdraw all that holds in this project. Returns whether some of it held in others too."""
        with self._store.update() as projects:
            projects.pop(self._project, None)
            return bool(projects.pop(_EVERYWHERE, None))

    def _key(self, grant: Grant) -> str:
        return _EVERYWHERE if grant.everywhere else self._project
