"""Slash commands for memory and skills."""

from functools import partial
from pathlib import Path

from benthic.base.text import counted, one_line, packaged_prompt
from benthic.knowledge.knowledge import Knowledge, find_memory_file, history, memory_files
from benthic.knowledge.memories import Versions
from benthic.knowledge.skills import skill_prompt
from benthic.session.command import Choice, Command, FrontEnd, Prompt, reopen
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
    await front.send(Prompt(f"/remember {argument}".rstrip(), [job]))


async def init(front: FrontEnd, argument: str) -> None:
    job = packaged_prompt("knowledge", "init", project_file=_project_file(front.session.settings.project))
    await front.send(Prompt(f"/init {argument}".rstrip(), [job]))


def _project_file(project: ProjectContext) -> Path:
    """A new one goes at the root, where other agents find it too."""
    return next(reversed(project.project_agent_md_paths()), project.root / "AGENTS.md")


async def start_skill(name: str, front: FrontEnd, argument: str) -> None:
    await front.send(Prompt(*skill_prompt(front.session.settings, name, argument)))


def skill_commands(front: FrontEnd) -> list[Command[FrontEnd]]:
    return [
        Command(
            f"skill:{skill.name.lower()}",
            one_line(skill.description, 80),
            partial(start_skill, skill.name),
            usage="[TEXT]",
        )
        for skill in front.session.knowledge.skills()
        if skill.active
    ]


async def reload(front: FrontEnd, argument: str) -> None:
    await reopen(front)
    knowledge = front.session.knowledge
    found = (
        counted(sum(bool(each.text) for each in knowledge.instructions()), "AGENTS.md file"),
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
    skill_commands,
]
