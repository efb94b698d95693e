"""Skills: where they live, how they are made and removed, and how the prompt and the user call on them."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import one_line, packaged_prompt
from benthic.knowledge.definitions import (
    MAX_DESCRIPTION,
    Definition,
    Layout,
    Root,
    Scope,
    discover,
    plugin_roots,
)
from benthic.knowledge.instructions import move_to_backup
from benthic.knowledge.texts import real
from benthic.settings.load import Settings

FILE_NAME = "SKILL.md"
UNSUPPORTED_FIELDS = ("allowed-tools", "model", "effort", "context", "agent", "hooks", "paths")
_LAYOUT = Layout(FILE_NAME, has_single_files=False, unsupported=UNSUPPORTED_FIELDS)
_HOLDERS = (".deepagents", ".agents", ".claude")
_DESCRIPTIONS_BUDGET = 30_000  # characters; past it, the longest descriptions are shortened
_STANDARD_NAME = re.compile(r"(?=.{1,64}$)[^\W_]+(-[^\W_]+)*")


def skill_roots(settings: Settings) -> list[Root]:
    """The folders that hold skills, in rising precedence."""
    home, project = settings.paths.home, settings.project
    roots = [
        *plugin_roots(settings, "skills"),
        Root("user", settings.agent_dir / "skills"),
        Root("user", home / ".agents" / "skills"),
        Root("project", project.project_skills_dir()),
        Root("project", project.project_agent_skills_dir()),
        Root("user", home / ".claude" / "skills"),
        Root("project", project.root / ".claude" / "skills"),
        *_roots_in(project.folders[1:]),
    ]
    # When the working folder is the home folder, these are still the user's own.
    return [root for root in roots if root.scope != "project" or Root("user", root.path) not in roots]


def _roots_in(packages: Iterable[Path]) -> list[Root]:
    return [Root("project", package / holder / "skills") for package in packages for holder in _HOLDERS]


def discover_skills(settings: Settings) -> list[Definition]:
    return discover(skill_roots(settings), _LAYOUT, settings)


def package_skills(package: Path, settings: Settings) -> list[Definition]:
    """Those that the model may use, of a subfolder that the session didn't start in."""
    found = discover(_roots_in([package]), _LAYOUT, settings)
    return [skill for skill in found if skill.active and not skill.manual]


def find_skill(name: str, skills: Sequence[Definition]) -> Definition:
    """By its name or its folder's. Prefers the one in use, but may return one that was skipped."""
    wanted = name.lower()
    named = [skill for skill in reversed(skills) if wanted in (skill.name.lower(), skill.folder.name.lower())]
    if named:
        return max(named, key=lambda skill: (skill.active, not skill.skipped, skill.name.lower() == wanted))
    close = difflib.get_close_matches(wanted, [skill.name for skill in skills], n=1)
    hint = f"Did you mean {close[0]}?" if close else "See `dcode skills list`."
    raise UsageError(f"There is no skill {name!r}. {hint}")


def skills_section(skills: Sequence[Definition]) -> str:
    offered = sorted((skill for skill in skills if skill.active and not skill.manual), key=lambda s: s.name)
    if not offered:
        return ""
    width = MAX_DESCRIPTION
    while sum(min(len(skill.description), width) for skill in offered) > _DESCRIPTIONS_BUDGET:
        width = width * 3 // 4
    lines = (
        f"- {skill.name} ({one_line(str(skill.file), 1000)}): {one_line(skill.description, width)}"
        for skill in offered
    )
    return "\n".join([packaged_prompt("knowledge", "skills"), *lines])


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
    if other.plugin:
        raise UsageError(f"{other.name} is part of a plugin. Run `dcode plugins remove {other.plugin.name}`.")
    try:
        skill = find_skill(name, [skill for skill in skills if skill.scope == scope])
    except UsageError:
        fix = "Pass --project" if scope == "user" else "Leave out --project"
        raise UsageError(f"{other.name} is a {other.scope} skill, in {other.folder}. {fix}.") from None
    _require_in_place(skill.folder, scope, settings)
    return skill


def delete_skill(settings: Settings, skill: Definition) -> Path:
    """Move a skill to the backups, and return where it went."""
    return move_to_backup(settings.paths, "skill", [skill.folder]) / skill.folder.name


def _require_in_place(folder: Path, scope: Scope, settings: Settings) -> None:
    if scope == "project" and not real(folder.parent).is_relative_to(settings.project.root):
        raise BenthicError(
            f"{folder.parent} leads to {real(folder.parent)}, outside the project. Make the change there."
        )
