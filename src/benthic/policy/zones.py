"""Sorts paths by how much harm a write there could do."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path

from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.settings.hooks import hook_scripts
from benthic.settings.load import Settings
from benthic.workspace.files import is_inside

# Files that this agent, another one, git or a shell will run or obey the next time it starts.
_RUNS_CODE = re.compile(
    r"(^|/)(\.mcp\.json|\.deepagents/(hooks\.json|config\.toml)|\.claude/settings(\.local)?\.json|\.gitconfig"
    r"|\.(bash|zsh)rc|\.(bash_|z)?(profile|login|logout)|\.zshenv)$",
    re.IGNORECASE,
)
CONFIG_FILES = (".deepagents/.mcp.json", ".deepagents/hooks.json", ".deepagents/config.toml")
_PROJECT_CONFIG = (".mcp.json", *CONFIG_FILES)
_HOME_CONFIG = (
    *CONFIG_FILES,
    *(".deepagents/.env", ".claude/settings.json", ".gitconfig"),
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile", ".zshenv"),
)


class Zone(Enum):
    """A kind of path. Each value finishes the sentence "The file is ..."."""

    MEMORY = "in the agent's memory"
    INSTRUCTIONS = "the user's instructions for every project"
    PROJECT = "in the project"
    SECRET = "one that holds secrets"
    GIT = "inside .git"
    CONFIG = "configuration that agents or programs obey"
    OUTSIDE = "outside the project"
    HOST = "on this machine, not in the sandbox"


@frozen
class Zones:
    """Every path here, and every path asked about, is absolute with links resolved."""

    project: str
    memories: str
    instructions: str  # the global AGENTS.md
    config: tuple[str, ...]
    host: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # more folders that count as the project

    @classmethod
    def of(cls, settings: Settings, also_config: Sequence[Path] = ()) -> "Zones":
        root, home = settings.project.root, settings.paths.home
        # Resolving these protects the target too, where a config file is a link to an ordinary name.
        config = [settings.paths.root, *also_config, *(root / name for name in _PROJECT_CONFIG)]
        config += [folder / name for folder in settings.added_dirs for name in _PROJECT_CONFIG]
        config += [home / name for name in _HOME_CONFIG]
        if root in (home, *home.parents):
            config += [home / ".config", home / ".local", home / "Library"]
        config += hook_scripts(settings.hooks, root)
        memories, instructions = (
            os.path.realpath(settings.agent_dir / name) for name in ("memories", "AGENTS.md")
        )
        added = tuple(map(str, settings.added_dirs))
        return cls(str(root), memories, instructions, tuple(map(os.path.realpath, config)), added=added)

    def in_sandbox(self, project: str, home: str, local_folders: tuple[str, ...]) -> "Zones":
        """The zones of a project in a remote sandbox, where `local_folders` still mean this machine."""
        config = [f"{project}/{name}" for name in _PROJECT_CONFIG]
        if is_inside(home, project):
            config += [f"{home}/.config", f"{home}/.local"]
        return replace(self, project=project, config=(*self.config, *config), host=local_folders)

    def classify(self, path: str) -> Zone:
        if is_secret(path):
            return Zone.SECRET
        if ".git" in path.lower().split("/"):
            return Zone.GIT
        if path.lower() == self.instructions.lower():
            return Zone.INSTRUCTIONS
        if is_inside(path, self.memories):
            return Zone.MEMORY
        if _RUNS_CODE.search(path) or any(is_inside(path.lower(), folder.lower()) for folder in self.config):
            return Zone.CONFIG
        if self.on_host(path):
            return Zone.HOST
        in_project = any(is_inside(path, folder) for folder in (self.project, *self.added))
        return Zone.PROJECT if in_project else Zone.OUTSIDE

    def on_host(self, path: str) -> bool:
        """Whether an agent in a remote sandbox finds this machine there."""
        return any(is_inside(path, folder) for folder in self.host)

    def is_local(self, path: str) -> bool:
        return not self.host or self.on_host(path)

    def is_prose(self, path: str) -> bool:
        return path.lower().endswith(".md") or self.classify(path) in (Zone.MEMORY, Zone.INSTRUCTIONS)
