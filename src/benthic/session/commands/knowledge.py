"""Slash commands for memory, and those that the user's own skills and command files make."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benthic.agent.events import Notice
from benthic.base.text import counted, one_line, packaged_prompt
from benthic.knowledge.commands import expand, find_startable, startable
from benthic.knowledge.definitions import Definition
from benthic.knowledge.instructions import CLAUDE_FILE
from benthic.knowledge.knowledge import Knowledge, find_memory_file, history, memory_files
from benthic.knowledge.memories import Versions
from benthic.knowledge.skills import discover_skills, find_skill
from benthic.session.command import OWN, TYPED_COMMAND, Choice, Command, FrontEnd, Prompt, reopen
from benthic.settings.load import Settings
from benthic.settings.paths import ProjectContext


async def memory(front: FrontEnd, argument: str) -> None:
    knowledge = front.session.knowledge
    restoring = argument.partition(" ")[0] == "restore"
    name: str | None = argument.removeprefix("restore").strip() if restoring else argument
    name = name or await front.pick("Restore which file?" if restoring else "Open which file?", _files(front))
    if name and restoring:
        await _restore(front, knowledge, find_memory_file(knowledge, name))
    elif name:
        await front.edit_file(find_memory_file(knowledge, name))


async def _restore(front: FrontEnd, knowledge: Knowledge, file: Path) -> None:
    from benthic.tools.files.line_diff import diff

    choices = [Choice(number, detail=about) for number, about in history(knowledge, file)]
    if number := await front.pick(f"Earlier versions of {file.name}", choices):
        versions = Versions(knowledge.settings.paths, file)
        before = versions.current()
        versions.restore(int(number))
        front.diff(diff(str(file), *(data.decode(errors="replace") for data in (before, versions.current()))))
        front.say("Restored. What it held until now is kept as a version too.")


def _files(front: FrontEnd) -> list[Choice]:
    return [Choice(name, detail=about) for name, about in memory_files(front.session.knowledge)]


async def remember(front: FrontEnd, argument: str) -> None:
    settings = front.session.settings
    job = packaged_prompt(
        "knowledge",
        "remember",
        agent=settings.agent_dir,
        project_file=_project_file(settings.project),
        project_skills=settings.project.project_skills_dir(),
    )
    await front.send(Prompt(f"/remember {argument}".rstrip(), [job], instructs=True))


async def init(front: FrontEnd, argument: str) -> None:
    job = packaged_prompt("knowledge", "init", project_file=_project_file(front.session.settings.project))
    await front.send(Prompt(f"/init {argument}".rstrip(), [job], instructs=True))


def _project_file(project: ProjectContext) -> Path:
    """A new one goes at the root, where other agents find it too, unless it would hide a CLAUDE.md."""
    claude = project.root / CLAUDE_FILE
    usual = claude if claude.is_file() else project.root / "AGENTS.md"
    return next(reversed(project.project_agent_md_paths()), usual)


def skill_prompt(settings: Settings, name: str, arguments: str) -> Prompt:
    """The prompt for `--skill NAME`."""
    skill = find_skill(name, discover_skills(settings))
    return _prompt(skill, OWN + skill.name, arguments, settings)


def typed_prompt(settings: Settings, typed: str, piped: str, show: Callable[[Notice], None]) -> Prompt | None:
    """The prompt for a headless run's `/NAME ARGUMENTS`. None unless the user has one of that name."""
    if not (match := TYPED_COMMAND.fullmatch(typed)):
        return None
    if not (found := find_startable(match[1].lower().removeprefix(OWN), settings)):
        if not os.path.exists(f"/{match[1]}"):
            show(
                Notice(
                    f"The model gets /{match[1]} as plain text: -n starts only your own skills and commands."
                )
            )
        return None
    prompt = _prompt(found, match[1], match[2] or "", settings)
    return replace(prompt, context=[piped, *prompt.context]) if piped else prompt


def _prompt(found: Definition, name: str, arguments: str, settings: Settings) -> Prompt:
    expansion = expand(found, arguments, settings)
    typed = f"/{name} {arguments}".rstrip()
    return Prompt(typed, [expansion.context], commands=expansion.commands, instructs=True)


def own_commands(front: FrontEnd) -> list[Command[FrontEnd]]:
    found = startable(front.session.settings)
    return [_command(each, name) for name, each in sorted(found.items()) if each.active and each.in_menu]


def own_command(front: FrontEnd, name: str) -> Command[FrontEnd] | None:
    """By any of its names, even if it is broken, so that running it says why."""
    found = find_startable(name.lower().removeprefix(OWN), front.session.settings)
    return _command(found, name) if found else None


def _command(found: Definition, name: str) -> Command[FrontEnd]:
    return Command(
        name, one_line(found.description, 80), partial(_start, found, name), found.argument_hint or "[TEXT]"
    )


async def _start(found: Definition, name: str, front: FrontEnd, argument: str) -> None:
    await front.send(_prompt(found, name, argument, front.session.settings))


async def reload(front: FrontEnd, argument: str) -> None:
    await reopen(front)
    knowledge = front.session.knowledge
    found = (
        counted(sum(bool(each.text) for each in knowledge.instructions()), "instructions file"),
        counted(len(knowledge.memories.names()), "memory", "memories"),
        counted(sum(skill.active for skill in knowledge.skills()), "skill"),
        counted(len(knowledge.subagents()), "subagent"),
    )
    front.say(f"Reloaded the settings, {', '.join(found)}.")


COMMANDS = [
    Command(
        "memory",
        "Open an AGENTS.md or a memory, or restore an earlier version",
        memory,
        usage="[restore] [FILE]",
        complete=lambda front: [
            Choice("restore", detail="put an earlier version back"),
            *_files(front),
        ],
    ),
    Command("remember", "Save what this conversation taught to memory and skills", remember, usage="[TEXT]"),
    Command("init", "Study the project and draft its AGENTS.md", init, usage="[TEXT]"),
    Command("reload", "Read settings, skills and subagents again", reload),
    own_commands,
]
