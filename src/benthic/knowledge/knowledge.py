"""All that one agent knows in one project. Every answer reflects the files as they are now."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line, packaged_prompt
from benthic.knowledge import instructions
from benthic.knowledge.commands import discover_commands
from benthic.knowledge.definitions import Definition
from benthic.knowledge.instructions import Instructions, create_agent_folder
from benthic.knowledge.listing import Listing, fit
from benthic.knowledge.memories import Memories, Version, Versions
from benthic.knowledge.skills import discover_skills, skill_roots, skills_section
from benthic.knowledge.subagents import discover_subagents, unmet_wishes
from benthic.knowledge.texts import real
from benthic.settings.config import Unused
from benthic.settings.load import Settings
from benthic.settings.trust import Grant
from benthic.workspace.files import Deadline, Stopped
from benthic.workspace.git import project_files

_UNUSED_TOLD = 5
_SKIPS_TOLD = 3
_LINK_SEARCH_SECONDS = 10


class Knowledge:
    def __init__(self, settings: Settings, *, memory: bool = True, skills: bool = True) -> None:
        self.settings = settings
        self.has_memory = memory
        self.has_skills = skills
        self.memories = Memories(settings.agent_dir / "memories")

    def start(self, model: str = "") -> list[str]:
        """Make the agent's folder if it is missing, and return what the user should be told."""
        try:
            if self.has_memory or self.has_skills:
                create_agent_folder(self.settings.agent_dir)
        except OSError as error:
            return [f"Can't create {error.filename}: {error.strerror}.", *self.notices(model)]
        return self.notices(model)

    def instructions(self) -> list[Instructions]:
        return instructions.at_start(self.settings) if self.has_memory else []

    def skills(self) -> list[Definition]:
        """All skills, also those that are skipped or shadowed."""
        return discover_skills(self.settings) if self.has_skills else []

    def subagents(self) -> list[Definition]:
        return [definition for definition in discover_subagents(self.settings) if definition.active]

    def definitions(self) -> dict[str, list[Definition]]:
        """All that were found, by kind."""
        return {
            "skill": self.skills(),
            "command": discover_commands(self.settings) if self.has_skills else [],
            "subagent": discover_subagents(self.settings),
        }

    def offered_skills(self) -> list[Definition]:
        """Those that the model may choose."""
        return [skill for skill in self.skills() if skill.active and not skill.manual]

    def listing(self) -> Listing:
        return fit(self.offered_skills(), self.subagents())

    def offered_subagents(self) -> list[Definition]:
        """Each with as much of its description as the prompt has room for, which may be none."""
        subagents = self.subagents()
        skills = self.offered_skills() if subagents else []
        listed = {each.name: each.description for each in fit(skills, subagents).subagents}
        return [replace(each, description=listed.get(each.name, "")) for each in subagents]

    def sections(self) -> dict[str, str]:
        """Pieces of the system prompt, in order, by name. The same until a file changes."""
        sections = {}
        if self.has_memory:
            sections["Memory"] = packaged_prompt("knowledge", "memory", agent=self.settings.agent_dir)
            sections["Saved memories"] = f"Saved memories:\n{self.memories.index() or '(none)'}"
        for each in self.instructions():
            if each.text:
                sections[one_line(str(each.file), 1000)] = each.section
        listing = self.listing()
        if listed := "\n".join(filter(None, [skills_section(listing.skills), listing.remainder])):
            sections["Skills"] = listed
        return sections

    def notices(self, model: str = "") -> list[str]:
        """What is broken, and one line for all that is only unused. `model` is the session's."""
        notices = [each.notice for each in self.instructions() if each.notice]
        definitions = self.definitions()
        for kind, found in definitions.items():
            skipped = [each for each in found if each.skipped and not each.is_plain_folder]
            notices += [f"Skipped the {kind} {each.place}: {each.skipped}." for each in skipped[:_SKIPS_TOLD]]
            if more := len(skipped[_SKIPS_TOLD:]):
                notices.append(
                    f"Skipped {more} more. See `dcode {'skills list' if kind == 'skill' else 'doctor'}`."
                )
        if names := list(dict.fromkeys(one_line(each.name, 60) for each in self.unused(definitions, model))):
            rest = f" and {more} more" if (more := len(names[_UNUSED_TOLD:])) else ""
            notices.append(f"Not used here: {', '.join(names[:_UNUSED_TOLD])}{rest}. See `dcode doctor`.")
        return notices

    def unused(self, definitions: dict[str, list[Definition]], model: str) -> Iterator[Unused]:
        """All of the user's set-up that has no effect, though nothing is wrong with it."""
        settings = self.settings
        if self.has_memory:
            yield from instructions.passed_over(settings, self.instructions())
        yield from settings.unused
        for plugin in settings.plugins:
            for part in plugin.unsupported:
                yield Unused(
                    f"{part} in plugins", f"The plugin {plugin.name} has {part}, which is not supported."
                )
        yield from _hidden(definitions)
        for kind, found in definitions.items():
            askers: dict[str, list[str]] = {}
            for each in (each for each in found if each.active):
                for field in each.unsupported:
                    askers.setdefault(field, []).append(each.name)
            for field, names in askers.items():
                detail = f"`{field}` has no effect in these {kind}s: {one_line(', '.join(names), 300)}"
                yield Unused(f"`{field}` in {kind}s", detail)
        yield from unmet_wishes([each for each in definitions["subagent"] if each.active], model, settings)

    def untrusted(self) -> list[Grant]:
        """Every link and import that waits for `dcode trust`. Walks the project for those in subfolders."""
        root = self.settings.project.root
        found: list[Instructions | Definition]
        found = [*self.instructions(), *instructions.rules_for_paths(self.settings)]
        found += [each for definitions in self.definitions().values() for each in definitions]
        endings = tuple(f"/{name}" for name in instructions.FILE_NAMES)
        with suppress(Stopped):
            for name in project_files(str(root), str(root), Deadline(_LINK_SEARCH_SECONDS)):
                if name.endswith(endings):
                    found += instructions.met_at(root / name, self.settings)
        return list(dict.fromkeys(each.grant for each in found if each.grant))

    def local_folders(self) -> list[Path]:
        """Where memory and skills are, which never move to a sandbox. A linked file stands for itself."""
        root = self.settings.project.root
        places = [self.settings.agent_dir, self.memories.folder, self.settings.agent_dir / "AGENTS.md"]
        places += [root / ".deepagents", *(each.path for each in skill_roots(self.settings))]
        # Of the project's links, only those in use are followed: the others are not approved.
        followed = [place for place in places if not place.is_relative_to(root)]
        if self.has_memory:  # /init and /remember name these, and what they save must outlast the sandbox
            loaded = [each.file for each in self.instructions() if each.text and not each.is_imported]
            places += [root / instructions.FILE_NAME, *loaded]
            followed += loaded
        for skill in self.skills():
            followed += [skill.folder, skill.file] if skill.file and skill.active else []
        every = dict.fromkeys([*places, *map(real, followed)])
        return [place for place in every if not any(parent in every for parent in place.parents)]


def _hidden(definitions: dict[str, list[Definition]]) -> Iterator[Unused]:
    """Those that lose to another of their name. A copy is no loss, nor is a project's override."""
    winners = {each.name.lower(): each for each in definitions["skill"] if each.active}
    for each in definitions["command"]:
        if each.active and (skill := winners.get(each.name.lower())):
            detail = f"Shadowed {each.place}: the skill {skill.place} has the same name, and wins."
            yield Unused(f"the command {each.name}", detail)
    for kind, found in definitions.items():
        in_use = {each.place: each for each in found if each.active}
        for each in found:
            winner = in_use.get(each.shadowed_by) if each.shadowed_by else None
            if winner and winner.scope == each.scope and winner.description != each.description:
                yield Unused(f"a second {kind} {each.name}", f"{each.status} To use both, rename one.")


def memory_files(knowledge: Knowledge) -> list[tuple[str, str]]:
    """List the memory files, AGENTS.md first: a name for `find_memory_file`, and a line about each."""
    loaded = [
        (str(each.file), each.notice or f"in every prompt, {counted(len(each.text.splitlines()), 'line')}")
        for each in knowledge.instructions()
        if each.text or not each.is_imported
    ]
    return loaded + [(name, knowledge.memories.summary(name)) for name in knowledge.memories.names()]


def find_memory_file(knowledge: Knowledge, name: str) -> Path:
    """Find a memory by its name, with or without `.md`, or by path. It may have been deleted since."""
    settings, folder = knowledge.settings, knowledge.memories.folder
    typed = settings.project.user_cwd / os.path.expanduser(name)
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
