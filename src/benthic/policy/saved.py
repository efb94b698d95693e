"""What the user's answers leave behind: the rules of each repository, and one default for all projects."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from benthic.settings.paths import JsonStore, UserPaths, main_checkout


class SavedRules:
    """A repository's worktrees share its rules. Those saved under one worktree's own path hold there too."""

    def __init__(self, paths: UserPaths, project: Path) -> None:
        self._store = JsonStore(paths, "rules.json")
        self._project = str(project)
        self._repository = str(main_checkout(project))

    def load(self) -> frozenset[str]:
        projects = self._store.read()
        return frozenset([*projects.get(self._repository, ()), *projects.get(self._project, ())])

    def change(self, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> frozenset[str]:
        removed = set(remove)
        with self._store.update() as projects:
            projects[self._repository] = [*projects.get(self._repository, ()), *add]
            for key in projects.keys() & {self._repository, self._project}:
                projects[key] = sorted(set(projects[key]) - removed)
        return self.load()


class Default(StrEnum):
    """How a session starts when no mode is given."""

    CONFINED = "confined"
    READS = "reads"
    ASK = "ask"


DEFAULTS = {
    Default.CONFINED: "work in confined mode: edits and sandboxed commands run unasked",
    Default.READS: "allow read-only commands and subagents",
    Default.ASK: "ask about every command",
}


class SavedDefault:
    def __init__(self, paths: UserPaths) -> None:
        self._store = JsonStore(paths, "approvals.json")

    def load(self) -> Default | None:
        """None until the user has been offered the choice."""
        saved = self._store.read().get("default")
        return next((each for each in Default if each == saved), None)

    def save(self, default: Default) -> None:
        with self._store.update() as entries:
            entries["default"] = default
