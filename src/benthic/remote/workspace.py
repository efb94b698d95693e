"""What the coding agent needs in order to work in a remote sandbox: its files, facts and skills."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benthic.base.secrets import is_secret
from benthic.base.text import one_line
from benthic.knowledge.knowledge import Knowledge
from benthic.remote.connection import Connection
from benthic.workspace.files import Deadline, Stopped
from benthic.workspace.git import project_files

MAX_SKILL_BYTES = 10_000_000
MAX_ALL_SKILLS_BYTES = 40_000_000
_SKILL_LISTING_SECONDS = 5


def describe_sandbox(sandbox: Connection, knowledge: Knowledge) -> list[str]:
    """Facts for the system prompt. It also copies over the skills whose scripts must run there."""
    facts = sandbox.facts
    kind = f"{one_line(sandbox.kind, 40)} sandbox" if sandbox.kind else "sandbox"
    lines = [
        f"Files and commands are in a remote {kind}, which has no copy of the "
        "user's files. Memory and skills stay on the user's machine, for file tools only, by whole path",
        f"Working folder, where relative paths start: {one_line(facts.cwd, 1000)}",
        f"Git root: {one_line(facts.git_root, 1000)}" if facts.git_root else "Not a git repository",
        f"System: {one_line(facts.system)}",
        f"On PATH: {one_line(', '.join(facts.programs))}",
    ]
    if facts.hides_values:
        lines.append("[hidden NAME] in output and files stands for a secret that is really there")
    return [*lines, *_copy_skills(sandbox, knowledge)]


def _copy_skills(sandbox: Connection, knowledge: Knowledge) -> Iterator[str]:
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
        root = one_line(sandbox.store("skills", copied), 1000)
        yield f"To run a skill's scripts, use the copy of its folder in {root}/"
    if too_large:
        yield f"These skills are too large to copy, so their scripts can't run: {', '.join(too_large)}"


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
