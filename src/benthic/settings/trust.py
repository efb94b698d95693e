"""A project's files grant themselves nothing: what could run code or redirect traffic waits for approval."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from benthic.base.frozen import frozen
from benthic.settings.paths import JsonStore, UserPaths, main_checkout

_EVERYWHERE = "*"
_ADVICE = "`dcode trust` or /trust reviews and allows them."


@frozen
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
    """A repository's worktrees share its trust, wherever they hold the same content."""

    def __init__(self, paths: UserPaths, project: Path) -> None:
        self._store = JsonStore(paths, "trust.json")
        self._project = project
        self._main = main_checkout(project)

    def covers(self, grant: Grant) -> bool:
        projects, (key, digest) = self._store.read(), self._entry(grant)
        # Earlier versions stored a worktree's trust under its own path.
        return digest in projects.get(key, []) or grant.digest in projects.get(str(self._project), [])

    def approve(self, grants: Iterable[Grant]) -> None:
        with self._store.update() as projects:
            for key, digest in map(self._entry, grants):
                projects[key] = sorted({*projects.get(key, []), digest})

    def revoke(self) -> bool:
        """Withdraw all that holds in this repository. Returns whether some of it held in others too."""
        with self._store.update() as projects:
            for key in [key for key in projects if key != _EVERYWHERE]:
                if main_checkout(Path(key)) == self._main:
                    del projects[key]
            return bool(projects.pop(_EVERYWHERE, None))

    def _entry(self, grant: Grant) -> tuple[str, str]:
        """The key and digest that a grant is stored by: those of its like in the main checkout."""
        if grant.everywhere:
            return _EVERYWHERE, grant.digest
        if self._main != self._project and grant.file.is_relative_to(self._project):
            here, there = f"{self._project}/", f"{self._main}/"
            content = grant.content
            for old, new in {here: there, json.dumps(here)[1:-1]: json.dumps(there)[1:-1]}.items():
                content = content.replace(old, new)
            grant = replace(grant, file=self._main / grant.file.relative_to(self._project), content=content)
        return str(self._main), grant.digest
