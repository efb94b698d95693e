"""The subcommands for agents, memory and skills."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from benthic.base.console import confirm, print_table, say, warn
from benthic.base.errors import UsageError
from benthic.base.text import one_line
from benthic.knowledge.definitions import Definition, Scope
from benthic.knowledge.instructions import agent_folders, reset_agent
from benthic.knowledge.knowledge import Knowledge, find_memory_file, history, memory_files
from benthic.knowledge.memories import Memories, Versions
from benthic.knowledge.skills import create_skill, delete_skill, discover_skills, find_skill, skill_to_delete
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext, UserPaths

_LISTED_RESOURCES = 30


def run_list(args: argparse.Namespace) -> int:
    rows = [
        (folder.name, str(len(Memories(folder / "memories").names())), str(folder))
        for folder in agent_folders(UserPaths(Path.home().resolve()))
    ]
    if rows:
        print_table([("AGENT", "MEMORIES", "FOLDER"), *rows])
    else:
        say("No agents yet. Each is made when it first starts: `dcode`, or `dcode --agent NAME`.")
    return 0


def run_reset(args: argparse.Namespace) -> int:
    if args.agent is None:
        raise UsageError("Name the agent to reset with --agent NAME. See `dcode list`.")
    paths = UserPaths(Path.home().resolve())
    if args.target is None and not paths.agent(args.agent).exists():
        say(f"There is no agent {args.agent!r}, so there is nothing to clear. See `dcode list`.")
        return 0
    backup = reset_agent(paths, args.agent, args.target)
    if args.target is None:
        say(f"Cleared the memory of {args.agent}. Its skills and subagents were kept.")
    else:
        say(f"{args.agent} now has a copy of the memory of {args.target}.")
    if backup:
        say(f"Its old AGENTS.md and memories are in {backup}")
    return 0


def run_memory(args: argparse.Namespace) -> int:
    """`dcode memory list|history|restore`."""
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    knowledge = Knowledge(settings)
    if args.action == "history":
        print_table(history(knowledge, find_memory_file(knowledge, args.file)))
    elif args.action == "restore":
        file = find_memory_file(knowledge, args.file)
        Versions(settings.paths, file).restore(args.number)
        say(f"Restored {file}. What it held until now is kept as a version too.")
    else:
        say(f"Memories are kept in {knowledge.memories.folder}")
        for name, about in memory_files(knowledge):
            say(f"  {name}: {about}")
    return 0


def run_skills(args: argparse.Namespace) -> int:
    """`dcode skills create|list|info|delete`."""
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    scope: Scope = "project" if args.project else "user"
    if args.action == "delete":
        return _delete(settings, skill_to_delete(settings, args.name, scope), args.force)
    if args.action == "create":
        file = create_skill(settings, args.name, scope)
        say(f"Created {file}\nWrite its description and instructions, then start it with /{args.name}.")
        for skill in discover_skills(settings):
            if skill.name == args.name and skill.status:
                warn(f"note: {skill.status}")
        return 0
    skills = [skill for skill in discover_skills(settings) if skill.scope == "project" or not args.project]
    if args.action == "info":
        _show(find_skill(args.name, skills))
    else:
        _list(skills, args.project)
    return 0


def _list(skills: Sequence[Definition], project_only: bool) -> None:
    flag = " --project" if project_only else ""
    active = sorted((skill for skill in skills if skill.active), key=lambda skill: skill.name)
    if active:
        rows = [(skill.name, skill.scope, one_line(skill.description, 100)) for skill in active]
        print_table([("NAME", "FROM", "DESCRIPTION"), *rows])
    else:
        say(f"No skills are in use. Start one with `dcode skills create NAME{flag}`.")
    if unused := [skill.status for skill in skills if skill.status]:
        say("\n" + "\n".join(unused))


def _show(skill: Definition) -> None:
    if skill.skipped:
        say(f"Name: {skill.name}\n{skill.status}")
        return
    resources = sorted(
        name + ("/" if os.path.isdir(skill.folder / name) else "")
        for name in os.listdir(skill.folder)
        if skill.folder / name != skill.file and not name.startswith(".")
    )
    more = ", …" if len(resources) > _LISTED_RESOURCES else ""
    say(f"Name: {skill.name}\nDescription: {skill.description}\nFrom: {skill.scope}\nFile: {skill.file}")
    say(f"Resources: {', '.join(resources[:_LISTED_RESOURCES]) or 'none'}{more}")
    if skill.status:
        say(skill.status)
    say("\n" + skill.body())


def _delete(settings: Settings, skill: Definition, force: bool) -> int:
    if not force and not confirm(f"Delete {one_line(str(skill.folder), 1000)}?"):
        warn("Nothing was deleted. To delete without being asked, pass --force.")
        return 1
    if skill.folder.is_symlink():
        target = os.readlink(skill.folder)
        skill.folder.unlink()
        say(f"Deleted the link {skill.folder}. What it led to, {target}, is untouched.")
    else:
        say(f"Deleted {skill.folder}. A backup is in {delete_skill(settings, skill)}")
    return 0
