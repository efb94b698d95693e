"""The words of the system prompt: facts about this machine and project, and how to work."""

import datetime
import os
import platform
import shutil
from importlib import resources
from string import Template

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.settings.load import Settings
from benthic.workspace.files import Files

INTERACTIVE = "The user is at the terminal and reads Markdown. Ask only when a wrong guess would be costly."
HEADLESS = (
    "Nobody can answer questions in this run. Make sensible assumptions, finish the job, and state them."
)
SUBAGENT = "Another agent gave you this job and will see only your last message. Nobody can answer questions."

_PROGRAMS = ("git", "python", "python3", "uv", "pytest", "node", "npm", "cargo", "go", "java", "make", "gcc")
_LISTED_ENTRIES = 30


def read_prompt(name: str) -> str:
    return (resources.files("benthic.agent") / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def instructions(audience: str) -> str:
    return Template(read_prompt("agent")).substitute(audience=audience)


def local_machine(settings: Settings, *, has_shell: bool) -> list[str]:
    project = settings.project
    facts = [
        f"Working folder, where relative paths start: {one_line(str(project.user_cwd), 1000)}",
        f"Git root: {one_line(str(project.root), 1000)}" if project.project_root else "Not a git repository",
        f"System: {platform.system()} {platform.machine()}",
    ]
    if has_shell:
        path = settings.launch_env.get("PATH", os.defpath)
        facts.append(f"On PATH: {', '.join(name for name in _PROGRAMS if shutil.which(name, path=path))}")
    return facts


def environment(machine: list[str], settings: Settings, gate: Gate, *, has_shell: bool) -> str:
    facts = [*machine, f"Date: {datetime.date.today()}", f"Your profile: {settings.agent_name}"]
    if has_shell and gate.mode is Mode.HEADLESS and not gate.allow_list.allows_all:
        facts.append(f"Commands that you may run: {gate.allow_list.describe()}")
    return "\n".join(["# Environment", *(f"- {fact}" for fact in facts)])


def folder_listing(files: Files) -> str:
    try:
        entries = files.entries(files.cwd)
    except (OSError, BenthicError):
        return ""
    names = sorted(entry.name + "/" * (entry.kind == "folder") for entry in entries if entry.name[0] != ".")
    more = f", and {len(names) - _LISTED_ENTRIES} more" if len(names) > _LISTED_ENTRIES else ""
    listed = ", ".join(one_line(name, 30) for name in names[:_LISTED_ENTRIES]) + more
    # Last in the prompt, since small models look for files under the last path that they read.
    return (
        f"At the start, the working folder held: {listed or 'nothing'}\n"
        f"Unless the user gives another path, their files are in the working folder: "
        f"{one_line(files.cwd, 1000)}"
    )
