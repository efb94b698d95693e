"""`/skill:NAME` and `/reload`."""

from functools import partial

from benthic.base.text import counted, one_line
from benthic.knowledge.skills import skill_prompt
from benthic.session.command import Command, FrontEnd
from benthic.session.prompt import Prompt
from benthic.session.reopening import reopen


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


COMMANDS = [Command("reload", "Read settings, skills and subagents again", reload), skill_commands]
