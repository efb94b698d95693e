"""The part of the hub that a project owns: its instructions, its skills and perhaps its org memory."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.hub.store import Changes, Hub, revise
from benthic.knowledge import definitions
from benthic.knowledge.definitions import MAX_DESCRIPTION, Definition
from benthic.knowledge.skills import FILE_NAME, skills_section
from benthic.knowledge.texts import Unreadable
from benthic.settings.paths import find_file

INSTRUCTIONS, SKILLS, ORG_MEMORY = "instructions.md", "skills/", "org-memory/"
MAX_BYTES = 50_000_000
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", ".git", ".venv")

log = logging.getLogger(__name__)


def sync(hub: Hub, repo: str, root: Path) -> str | None:
    """Make the repo's copy match the project, and return the commit. Callers' memory is never touched."""
    owned = (INSTRUCTIONS, SKILLS, *([ORG_MEMORY] if (root / ORG_MEMORY).is_dir() else []))
    local = read_context(root)
    return revise(hub, repo, lambda stored: mirror(stored, local, owned))


def mirror(stored: Mapping[str, str], local: Mapping[str, str], owned: tuple[str, ...]) -> Changes:
    """What makes the stored files under these prefixes the same as the local ones."""
    return {
        path: local.get(path)
        for path in (*stored, *local)
        if path.startswith(owned) and local.get(path) != stored.get(path)
    }


class Context:
    """Instructions and skills as one commit has them, so that they always fit the running code."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = {
            f"/{path}": text for path, text in files.items() if path.startswith((INSTRUCTIONS, SKILLS))
        }
        self.instructions = files.get(INSTRUCTIONS, "").replace("\r\n", "\n").strip()
        self._skills = list(_skills(self.files))

    def skills_section(self, folders: Sequence[str]) -> str:
        return skills_section(
            [skill for skill in self._skills if any(map(skill.folder.is_relative_to, folders))]
        )


def _skills(files: Mapping[str, str]) -> Iterator[Definition]:
    for path, text in files.items():
        file = Path(path)
        if file.name.upper() != FILE_NAME.upper() or any(
            str(above / FILE_NAME) in files for above in file.parents[1:]
        ):
            continue
        try:
            document = definitions.parse(text.replace("\r\n", "\n"))
            if not (description := one_line(document.text("description"), MAX_DESCRIPTION)):
                raise Unreadable("it needs a `description:` between two --- lines at its top")
        except Unreadable as reason:
            log.warning("Skipped the skill %s: %s.", path[1:], reason)
            continue
        name = one_line(document.word("name") or file.parent.name, 64)
        manual = document.word("disable-model-invocation").lower() in ("true", "yes")
        yield Definition(name, "project", file.parent, file, description, manual=manual)


def read_context(root: Path) -> dict[str, str]:
    found = {
        file.relative_to(root).as_posix(): file
        for name in (SKILLS, ORG_MEMORY)
        for file in _walk(root / name)
    }
    if instructions := find_file(root, INSTRUCTIONS):
        found[INSTRUCTIONS] = instructions
    texts, room = {}, MAX_BYTES
    for path, file in found.items():
        if not file.resolve().is_relative_to(root) or not file.is_file():
            log.warning("Skipped %s: it is not a file inside the project.", path)
            continue
        if not path.isprintable():
            log.warning("Skipped %r: its name has a character that can't be printed.", path)
            continue
        if (room := room - file.stat().st_size) < 0:
            raise BenthicError(
                f"{path} takes instructions and skills past {MAX_BYTES // 10**6} MB. Remove large files."
            )
        if (text := as_text(file.read_bytes())) is not None:
            texts[path] = text.removeprefix("\ufeff")
        elif path == INSTRUCTIONS:
            raise BenthicError(f"{INSTRUCTIONS} is not UTF-8. Save it as UTF-8.")
        else:
            log.warning("Skipped %s: the hub holds only UTF-8 text.", path)
    return texts


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _SKIPPED_FOLDERS]
        yield from (Path(parent, name) for name in names if name != ".env" and not name.startswith(".env."))


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None
