"""What an agent needs in order to work in a remote sandbox: files, a gate that looks there, and facts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benthic.base.secrets import is_secret
from benthic.base.text import one_line
from benthic.knowledge.knowledge import Knowledge
from benthic.policy.gate import Gate
from benthic.remote.connection import Connection
from benthic.workspace.files import Deadline, Stopped
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.project_files import project_files
from benthic.workspace.routed_files import RoutedFiles

MAX_SKILL_BYTES = 10_000_000
MAX_ALL_SKILLS_BYTES = 40_000_000
_SKILL_LISTING_SECONDS = 5


class RemoteWorkspace:
    """For one conversation. Closing `shell` ends its jobs and leaves the connection open."""

    def __init__(self, connection: Connection, knowledge: Knowledge, also_local: Iterable[Path] = ()) -> None:
        self._connection = connection
        folders = [*knowledge.local_folders(), *(folder.resolve() for folder in also_local)]
        self.files = RoutedFiles(connection.files, folders, LocalFiles(knowledge.settings.project.user_cwd))
        self.shell = connection.shell()
        self.machine = [*self._facts(), *self._copy_skills(knowledge)]

    def guarded_by(self, gate: Gate) -> Gate:
        facts = self._connection.facts
        zones = gate.zones.in_sandbox(facts.git_root or facts.cwd, facts.home, self.files.local_folders)
        return replace(gate, zones=zones, env=facts.env, look=self._connection.look)

    def _facts(self) -> Iterator[str]:
        facts = self._connection.facts
        yield (
            f"Files and commands are in a remote {_named(self._connection.kind)}, which has no copy of the "
            "user's files. Memory and skills stay on the user's machine, for file tools only, by whole path"
        )
        yield f"Working folder, where relative paths start: {one_line(facts.cwd, 1000)}"
        yield f"Git root: {one_line(facts.git_root, 1000)}" if facts.git_root else "Not a git repository"
        yield f"System: {one_line(facts.system)}"
        yield f"On PATH: {one_line(', '.join(facts.programs))}"
        if facts.hides_values:
            yield "[hidden NAME] in output and files stands for a secret that is really there"

    def _copy_skills(self, knowledge: Knowledge) -> Iterator[str]:
        """Commands can't reach this machine, so a skill that is more than its text is copied over."""
        copied: dict[str, tuple[int, bytes]] = {}
        too_large, room = [], MAX_ALL_SKILLS_BYTES
        for skill in knowledge.skills():
            files = _skill_files(skill.folder, min(room, MAX_SKILL_BYTES)) if skill.active else {}
            if files is None:
                too_large.append(one_line(skill.folder.name))
            elif len(files) > 1:
                room -= sum(len(content) for _, content in files.values())
                copied |= {f"{skill.folder.name}/{name}": file for name, file in files.items()}
        if copied:
            root = one_line(self._connection.store("skills", copied), 1000)
            yield f"To run a skill's scripts, use the copy of its folder in {root}/"
        if too_large:
            yield f"These skills are too large to copy, so their scripts can't run: {', '.join(too_large)}"


def sandbox_type_facts(kind: str) -> list[str]:
    """For a caller who names a kind of sandbox but passes none, and so has tools of their own for it."""
    return [
        f"The user's code belongs in a remote {_named(kind)}. "
        "The built-in file and shell tools act on the user's own machine, described here"
    ]


def _named(kind: str | None) -> str:
    return f"{one_line(kind, 40)} sandbox" if kind else "sandbox"


def _skill_files(folder: Path, room: int) -> dict[str, tuple[int, bytes]] | None:
    """None if they don't fit. Secrets, ignored files and links that lead out of the folder stay here."""
    root, files = folder.resolve(), {}
    try:
        for name in project_files(str(root), str(root), Deadline(_SKILL_LISTING_SECONDS)):
            path = (root / name).resolve()
            if not path.is_relative_to(root) or is_secret(name) or is_secret(str(path)):
                continue
            with suppress(OSError):
                status = os.stat(path)
                if (room := room - status.st_size) < 0:
                    return None
                files[name] = (status.st_mode & 0o777 | 0o600, path.read_bytes())
    except Stopped:
        return None
    except OSError:
        return {}
    return files
