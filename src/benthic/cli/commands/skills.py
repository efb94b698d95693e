"""`dcode skills create|list|info|delete`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from benthic.base.console import confirm, print_table, say, warn
from benthic.base.text import one_line
from benthic.knowledge.definitions import Definition, Scope
from benthic.knowledge.skill_folders import create_skill, delete_skill, skill_to_delete
from benthic.knowledge.skills import discover_skills, find_skill
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext

_LISTED_RESOURCES = 30


def run(args: argparse.Namespace) -> int:
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    scope: Scope = "project" if args.project else "user"
    if args.action == "delete":
        return _delete(settings, skill_to_delete(settings, args.name, scope), args.force)
    if args.action == "create":
        file = create_skill(settings, args.name, scope)
        say(f"Created {file}\nWrite its description and instructions, then start it with /skill:{args.name}.")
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
    active = sorted((skill for skill in skills if skill.active), key=lambda skill: skill.name)
    if active:
        rows = [(skill.name, skill.scope, one_line(skill.description, 100)) for skill in active]
        print_table([("NAME", "FROM", "DESCRIPTION"), *rows])
    else:
        say(f"No skills are in use. Start one with `dcode skills create NAME{' --project' * project_only}`.")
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
