"""Makes and removes skills' folders."""

import os
import re
from pathlib import Path

from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import packaged_prompt
from benthic.knowledge.agents import move_to_backup
from benthic.knowledge.definitions import Definition, Scope
from benthic.knowledge.skills import FILE_NAME, discover_skills, find_skill
from benthic.knowledge.texts import real
from benthic.settings.load import Settings

_STANDARD_NAME = re.compile(r"(?=.{1,64}$)[^\W_]+(-[^\W_]+)*")


def create_skill(settings: Settings, name: str, scope: Scope) -> Path:
    if not _STANDARD_NAME.fullmatch(name) or name != name.lower():
        raise UsageError(
            f"{name!r} can't be a skill's name. Use up to 64 lower-case letters and digits, "
            "with single hyphens between words, as in code-review."
        )
    root = settings.project.project_skills_dir() if scope == "project" else settings.agent_dir / "skills"
    folder = root / name
    _require_in_place(folder, scope, settings)
    if os.path.lexists(folder):
        raise BenthicError(f"{folder} exists already. Edit it, or choose another name.")
    folder.mkdir(parents=True)
    # Unquoted, other programs would take a name such as `2024` or `no` for a number or a truth value.
    text = packaged_prompt(
        "knowledge", "new_skill", name=f'"{name}"', title=name.replace("-", " ").capitalize()
    )
    (folder / FILE_NAME).write_text(text + "\n", encoding="utf-8")
    return folder / FILE_NAME


def skill_to_delete(settings: Settings, name: str, scope: Scope) -> Definition:
    skills = discover_skills(settings)
    other = find_skill(name, skills)
    try:
        skill = find_skill(name, [skill for skill in skills if skill.scope == scope])
    except UsageError:
        fix = "Pass --project" if scope == "user" else "Leave out --project"
        raise UsageError(f"{other.name} is a {other.scope} skill, in {other.folder}. {fix}.") from None
    _require_in_place(skill.folder, scope, settings)
    return skill


def delete_skill(settings: Settings, skill: Definition) -> Path:
    """Returns where it went."""
    return move_to_backup(settings.paths, "skill", [skill.folder]) / skill.folder.name


def _require_in_place(folder: Path, scope: Scope, settings: Settings) -> None:
    if scope == "project" and not real(folder.parent).is_relative_to(settings.project.root):
        raise BenthicError(
            f"{folder.parent} leads to {real(folder.parent)}, outside the project. Make the change there."
        )
