"""All that one agent knows in one project. Every answer reflects the files as they are now."""

import time
from contextlib import suppress
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line, packaged_prompt
from benthic.knowledge import instructions
from benthic.knowledge.definitions import Definition, discover_subagents
from benthic.knowledge.instructions import Instructions, create_agent_folder
from benthic.knowledge.memories import Memories, Version, Versions
from benthic.knowledge.skills import discover_skills, skill_roots, skills_section
from benthic.knowledge.texts import real
from benthic.settings.load import Settings
from benthic.settings.trust import Grant
from benthic.workspace.files import Deadline, Stopped
from benthic.workspace.git import project_files

_SKIPS_TOLD = 3
_LINK_SEARCH_SECONDS = 10


class Knowledge:
    def __init__(self, settings: Settings, *, memory: bool = True, skills: bool = True) -> None:
        self.settings = settings
        self.has_memory = memory
        self._has_skills = skills
        self.memories = Memories(settings.agent_dir / "memories")

    def start(self) -> list[str]:
        """Make the agent's folder if it is missing, and return what the user should be told."""
        try:
            if self.has_memory or self._has_skills:
                create_agent_folder(self.settings.agent_dir)
        except OSError as error:
            return [f"Can't create {error.filename}: {error.strerror}.", *self.notices()]
        return self.notices()

    def instructions(self) -> list[Instructions]:
        return instructions.at_start(self.settings) if self.has_memory else []

    def skills(self) -> list[Definition]:
        """Those that are skipped or shadowed too."""
        return discover_skills(self.settings) if self._has_skills else []

    def subagents(self) -> list[Definition]:
        return [definition for definition in discover_subagents(self.settings) if definition.active]

    def sections(self) -> dict[str, str]:
        """Pieces of the system prompt, in order, by name. The same until a file changes."""
        sections = {}
        if self.has_memory:
            sections["Memory"] = packaged_prompt("knowledge", "memory", agent=self.settings.agent_dir)
            sections["Saved memories"] = f"Saved memories:\n{self.memories.index() or '(none)'}"
        for each in self.instructions():
            if each.text:
                sections[one_line(str(each.file), 1000)] = each.section
        if listed := skills_section(self.skills()):
            sections["Skills"] = listed
        return sections

    def notices(self) -> list[str]:
        notices = [each.notice for each in self.instructions() if each.notice]
        for kind, found in (("skill", self.skills()), ("subagent", discover_subagents(self.settings))):
            skipped = [each for each in found if each.skipped and not each.is_plain_folder]
            notices += [
                f"Skipped the {kind} {each.folder}: {each.skipped}." for each in skipped[:_SKIPS_TOLD]
            ]
            if more := len(skipped[_SKIPS_TOLD:]):
                hint = " See `dcode skills list`." if kind == "skill" else ""
                notices.append(f"Skipped {more} more.{hint}")
        return notices

    def untrusted(self) -> list[Grant]:
        """Every link that waits for `dcode trust`. Walks the whole project to find those in subfolders."""
        root = self.settings.project.root
        found: list[Instructions | Definition]
        found = [*self.instructions(), *self.skills(), *discover_subagents(self.settings)]
        with suppress(Stopped):
            for name in project_files(str(root), str(root), Deadline(_LINK_SEARCH_SECONDS)):
                if name.endswith(f"/{instructions.FILE_NAME}"):
                    files = instructions.met_at(root / name, self.settings)
                    found += [instructions.in_project(file, self.settings) for file in files]
        return list(dict.fromkeys(each.grant for each in found if each.grant))

    def local_folders(self) -> list[Path]:
        """Where memory and skills are, which never move to a sandbox. A linked file stands for itself."""
        root = self.settings.project.root
        places = [self.settings.agent_dir, self.memories.folder, self.settings.agent_dir / "AGENTS.md"]
        places += [root / ".deepagents", *(folder for _, folder in skill_roots(self.settings))]
        # Of the project's links, only those in use are followed: the others are not approved.
        followed = [place for place in places if not place.is_relative_to(root)]
        if self.has_memory:  # /init and /remember name these, and what they save must outlast the sandbox
            loaded = [each.file for each in self.instructions() if each.text]
            places += [root / instructions.FILE_NAME, *loaded]
            followed += loaded
        for skill in self.skills():
            followed += [skill.folder, skill.file] if skill.file and skill.active else []
        every = dict.fromkeys([*places, *map(real, followed)])
        return [place for place in every if not any(parent in every for parent in place.parents)]


def memory_files(knowledge: Knowledge) -> list[tuple[str, str]]:
    """List the memory files, AGENTS.md first: a name for `find_memory_file`, and a line about each."""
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
    """List a file's earlier versions: a number and a line about each."""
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
