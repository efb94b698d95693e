"""The folders of named agents: making, listing and resetting them."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.knowledge.instructions import FILE_NAME
from benthic.knowledge.texts import real
from benthic.settings.paths import UserPaths, find_file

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
