"""AGENTS.md files: the user's, the project's and those of its subfolders."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benthic.base.text import one_line
from benthic.knowledge.texts import Unreadable, missing_grant, read_text, real
from benthic.settings.load import Settings
from benthic.settings.paths import find_file
from benthic.settings.trust import Grant

FILE_NAME = "AGENTS.md"
MAX_BYTES = 100_000
# Other people's packages, and folders where an AGENTS.md is part of a skill or defines a subagent.
_NOT_THE_PROJECTS = {".git", ".deepagents", ".agents", ".claude", "node_modules", "site-packages"}


@dataclass(frozen=True)
class Instructions:
    file: Path
    text: str = ""
    notice: str | None = None
    grant: Grant | None = None

    @property
    def section(self) -> str:
        return f"<instructions file={one_line(str(self.file), 1000)!r}>\n{self.text}\n</instructions>"


def at_start(settings: Settings) -> list[Instructions]:
    """From the most general to the most specific."""
    own = find_file(settings.agent_dir, FILE_NAME)
    found = [_read(own)] if own else []
    project = settings.project
    for file in (*project.project_agent_md_paths(), *_down_to(project.user_cwd, project.root)):
        if all(real(file) != real(earlier.file) for earlier in found):
            found.append(in_project(file, settings))
    return found


def met_at(path: Path, settings: Settings) -> list[Path]:
    """The subfolders' files that apply at this file or folder, and were not loaded at the start."""
    project = settings.project
    return [file for file in _down_to(path, project.root) if not project.user_cwd.is_relative_to(file.parent)]


def in_project(file: Path, settings: Settings) -> Instructions:
    if os.path.exists(file) and (grant := missing_grant(file, settings)):
        return Instructions(file, notice=grant.notice, grant=grant)
    return _read(file)


def _down_to(path: Path, root: Path) -> Iterator[Path]:
    folder = root
    for name in path.relative_to(root).parts if path.is_relative_to(root) else ():
        if name in _NOT_THE_PROJECTS:
            return
        folder /= name
        if _holds_instructions(folder):
            yield folder / FILE_NAME


def _holds_instructions(folder: Path) -> bool:
    """By the exact name, on macOS too: docs/agents.md is a page about agents."""
    try:
        return os.path.lexists(folder / FILE_NAME) and FILE_NAME in os.listdir(folder)
    except OSError:
        return False


def _read(file: Path) -> Instructions:
    try:
        text = read_text(file, MAX_BYTES)
    except Unreadable as reason:
        return Instructions(file, notice=f"Skipped {file}: {reason}.")
    content = text.content.strip()
    if text.cut:
        limit = f"{MAX_BYTES // 1000} kB"
        return Instructions(
            file,
            f"{content}\n[Only the first {limit} are shown. Read the file for the rest.]",
            f"Loaded only the first {limit} of {file}. Move details to other files, and name those in it.",
        )
    damaged = f"Some characters of {file} could not be read. Save it as UTF-8."
    return Instructions(file, content, damaged if "\ufffd" in content else None)
