"""AGENTS.md files, the user's and the project's, and the folders of the named agents that hold them."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.knowledge.texts import Unreadable, missing_grant, read_text, real
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths, find_file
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
    """Load the AGENTS.md files, from the most general to the most specific."""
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


_CONTENTS = (FILE_NAME, "memories", "skills", "agents")


def create_agent_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("memories", "skills"):
        with suppress(FileExistsError):
            (folder / name).mkdir()
    if not find_file(folder, FILE_NAME):
        (folder / FILE_NAME).touch()


def agent_folders(paths: UserPaths) -> list[Path]:
    """Other programs keep folders there too, so an agent's is known by what it holds."""
    return [
        folder
        for folder in sorted(paths.root.glob("[!.]*"))
        if any(os.path.exists(folder / name) for name in _CONTENTS)
    ]


def reset_agent(paths: UserPaths, name: str, source_name: str | None) -> Path | None:
    """Clear its memory, or replace that with a copy of another's. Returns where the old memory went."""
    folder = paths.agent(name)
    with tempfile.TemporaryDirectory(dir=paths.make_state()) as staging:
        if source_name is not None:
            _copy_memory(_source(paths, source_name, folder), Path(staging))
        old = _memory_of(folder)
        backup = move_to_backup(paths, f"agent-{name}", old) if old else None
        folder.mkdir(mode=0o700, exist_ok=True)
        for copy in Path(staging).iterdir():
            shutil.move(copy, folder / copy.name)
    create_agent_folder(folder)
    return backup


def move_to_backup(paths: UserPaths, label: str, items: Iterable[Path]) -> Path:
    """Into a new folder, which is returned. A link is moved, not what it leads to."""
    backups = paths.make_state() / "backups"
    backups.mkdir(exist_ok=True)
    backup = Path(tempfile.mkdtemp(prefix=f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-", dir=backups))
    for item in items:
        shutil.move(item, backup / item.name)
    return backup


def _memory_of(folder: Path) -> list[Path]:
    items = [find_file(folder, FILE_NAME), folder / "memories"]
    return [item for item in items if item and os.path.lexists(item)]


def _source(paths: UserPaths, name: str, destination: Path) -> Path:
    source = paths.agent(name)
    if not source.is_dir():
        raise BenthicError(f"There is no agent {name!r} to copy from. See `dcode list`.")
    if real(source) == real(destination):
        raise BenthicError("--target names the agent that would be reset. Name another one to copy from.")
    return source


def _copy_memory(source: Path, destination: Path) -> None:
    """Follows links, or the two agents would go on sharing the files behind them."""
    try:
        for item in _memory_of(source):
            if item.is_dir():
                shutil.copytree(item, destination / item.name, ignore_dangling_symlinks=True)
            else:
                shutil.copy2(item, destination / item.name)
    except OSError as error:
        raise BenthicError(f"Can't copy the memory in {source}, so nothing was reset: {error}") from error
