"""Memory as the user sees it, in `dcode memory` and `/memory` alike."""

import time
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.texts import real
from benthic.knowledge.versions import Version, Versions


def memory_files(knowledge: Knowledge) -> list[tuple[str, str]]:
    """Each file's name, as `find_memory_file` takes it, and a line about it. AGENTS.md files come first."""
    loaded = [
        (str(each.file), each.notice or f"in every prompt, {counted(len(each.text.splitlines()), 'line')}")
        for each in knowledge.instructions()
    ]
    return loaded + [(name, knowledge.memories.summary(name)) for name in knowledge.memories.names()]


def find_memory_file(knowledge: Knowledge, name: str) -> Path:
    """By a memory's name, with or without `.md`, or by path. It may have been deleted since."""
    settings, folder = knowledge.settings, knowledge.memories.folder
    typed = settings.project.user_cwd / Path(name).expanduser()
    candidates = [real(file) for file in (folder / name, folder / f"{name}.md", typed)]
    for file in candidates:
        if file.is_file() or Versions(settings.paths, file).newest_first():
            return file
    raise BenthicError(f"There is no memory or file {name!r}. Give a name or a path as it is listed.")


def history(knowledge: Knowledge, file: Path) -> list[tuple[str, str]]:
    """Each earlier version's number, and a line about it."""
    versions = Versions(knowledge.settings.paths, file).newest_first()
    if not versions:
        raise BenthicError(
            f"{file} has no earlier versions. One is kept each time that the agent changes it."
        )
    return [(str(number), _describe(version)) for number, version in enumerate(versions, 1)]


def _describe(version: Version) -> str:
    text = version.copy.read_text(encoding="utf-8-sig", errors="replace")
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(version.replaced_at))
    return f"until {when}, {counted(len(text.splitlines()), 'line')}: {one_line(text, 60)}"
