"""The coding agent's system prompt: how to work, and facts about this machine and project.

It is fixed when a thread starts, so that caches hit. Changes arrive as notes.
"""

import datetime
import difflib
import hashlib
import os
import platform
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from itertools import accumulate
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from benthic.agent.messages import marks_of, note
from benthic.agent.spec import PromptText
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line, packaged_prompt, visible
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.settings.load import Settings
from benthic.workspace.files import Files
from benthic.workspace.shell import Shell

INTERACTIVE = "The user is at the terminal and reads Markdown."
HEADLESS = (
    "Nobody can answer questions in this run. Make sensible assumptions, finish the job, and state them."
)
SUBAGENT = "Another agent gave you this job and will see only your last message. Nobody can answer questions."

_PROGRAMS = (
    "git",
    "python",
    "python3",
    "uv",
    "pytest",
    "node",
    "npm",
    "cargo",
    "go",
    "java",
    "make",
    "gcc",
    "rg",
)
_LISTING_BYTES = 200
_GIT_SECONDS = 1
# Nobody approved this, so nothing that a repository's own config names may run. Filters can't be off.
_GIT_STATE = r"""exec 2>/dev/null; export GIT_OPTIONAL_LOCKS=0 GIT_NO_LAZY_FETCH=1
git config --show-scope --get-regexp '^(filter\.|.*\.promisor|extensions\.partialclone)' \
  | grep -qE '^(local|worktree)' && exit 1
state=$(git -c core.fsmonitor= -c color.status=never status --short --branch --ignore-submodules) || exit 1
echo "$state" | LC_ALL=C awk 'NR == 1 || (size += length + 2) <= 200 { print; next } { more++ }
  END { print (more ? "and " more " more" : NR == 1 ? "No changes" : "") }'
git log --no-show-signature --no-color -3 --format='%h %<(50,trunc)%s'; exit 0"""


@frozen
class StoredPrompt:
    instructions: str
    read_facts: Callable[[], Mapping[str, str]]  # named parts that may change: the date, memory, skills
    initial_facts: Callable[[], str] = field(default=lambda: "")  # said once, and not kept up to date

    def for_request(self, messages: Sequence[AnyMessage], given: str) -> PromptText:
        stored = self._stored_in(messages)
        fixed = stored or {
            "instructions": self._digest,
            "outset": self.initial_facts(),
            "facts": dict(self.read_facts()),
        }
        text = "\n\n".join(filter(None, [self.instructions, *fixed["facts"].values(), fixed["outset"]]))
        return PromptText(text, fixed["facts"], None if stored else fixed)

    def _stored_in(self, messages: Sequence[AnyMessage]) -> dict[str, Any] | None:
        """None for a new thread, or one that began under other instructions."""
        for message in reversed(messages):
            if fixed := marks_of(message).get("briefing"):
                return fixed if fixed["instructions"] == self._digest else None
        return None

    def update(self, messages: Sequence[AnyMessage]) -> HumanMessage | None:
        if self._stored_in(messages) is None:
            return None
        known: dict[str, str] = {}
        for message in messages:
            marks = marks_of(message)
            known = dict(marks["briefing"]["facts"]) if "briefing" in marks else known | marks.get("told", {})
        facts = self.read_facts()
        changed = {
            name: facts.get(name, "")
            for name in known | dict(facts)
            if known.get(name, "") != facts.get(name, "")
        }
        if not changed:
            return None
        parts = (_change(name, known.get(name, ""), text) for name, text in changed.items())
        text = "\n\n".join(["Your briefing has changed; - lines no longer hold, + lines are new.", *parts])
        return note("briefing", text, {"told": changed})

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.instructions.encode(errors="replace")).hexdigest()[:16]


def _change(name: str, old: str, new: str) -> str:
    if not new:
        return f"{name}: that whole part no longer applies."
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))[2:]
    return "\n".join([f"In {name}:", *(line for line in lines if not line.startswith("@@"))])


def instructions(audience: str) -> str:
    return packaged_prompt("agent", "agent", audience=audience)


def plan_mode() -> str:
    return packaged_prompt("agent", "plan_mode")


def local_machine(settings: Settings, *, has_shell: bool) -> list[str]:
    project = settings.project
    root = "the same" if project.root == project.user_cwd else one_line(str(project.root), 1000)
    facts = [
        f"Working folder, where relative paths start: {one_line(str(project.user_cwd), 1000)}",
        f"Git root: {root}" if project.project_root else "Not a git repository",
        f"System: {platform.system()} {platform.machine()}",
    ]
    facts += [f"Also part of the project: {one_line(str(folder), 1000)}" for folder in settings.added_dirs]
    if has_shell:
        path = settings.launch_env.get("PATH", os.defpath)
        facts.append(f"On PATH: {', '.join(name for name in _PROGRAMS if shutil.which(name, path=path))}")
    return facts


def environment(machine: Sequence[str], settings: Settings, gate: Gate, *, has_shell: bool) -> str:
    facts = [*machine, f"Date: {datetime.date.today()}", f"Your profile: {settings.agent_name}"]
    if has_shell and gate.mode is Mode.HEADLESS and not gate.allow_list.allows_all:
        facts.append(f"Commands that you may run: {gate.allow_list.describe()}")
    return "\n".join(["# Environment", *(f"- {fact}" for fact in facts)])


def git_state(shell: Shell, cwd: str, log_dir: Path) -> str:
    """The branch, what is uncommitted and the last commits. Empty outside a repository, or if git is slow."""
    try:
        result = shell.run(
            _GIT_STATE,
            cwd=cwd,
            log_dir=log_dir,
            timeout=_GIT_SECONDS,
            cancelled=threading.Event(),
            on_output=lambda text: None,
        )
    except (OSError, BenthicError):
        return ""
    lines = [visible(line[:200].rstrip()) for line in result.output.text.splitlines() if line]
    return "\n".join(["At the start, git showed:", *lines]) if result.exit_code == 0 else ""


def folder_listing(files: Files) -> str:
    try:
        entries = files.entries(files.cwd)
    except (OSError, BenthicError):
        return ""
    names = [
        one_line(entry.name, _LISTING_BYTES) + ("/" if entry.kind == "folder" else "")
        for entry in entries
        if entry.name[0] != "."
    ]
    # Only a whole name is of use. Folders and short names, such as Makefile, say most about a project.
    names.sort(key=lambda name: (not name.endswith("/"), len(name), name))
    sizes = accumulate(len(name.encode(errors="replace")) + 2 for name in names)
    count = sum(size <= _LISTING_BYTES for size in sizes)
    more = [f"and {len(names) - count} more"] if count < len(names) else []
    listed = ", ".join([*sorted(names[:count]), *more])
    # Last in the prompt, since small models look for files under the last path that they read.
    return (
        f"At the start, the working folder held: {listed or 'nothing'}\n"
        f"Unless the user gives another path, their files are in the working folder: "
        f"{one_line(files.cwd, 1000)}"
    )
