"""Where the user's files, our state and the current project are, and the small JSON stores in that state."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.base.storage import NewerFormat, locked, write_private
from benthic.settings.config import read_small_text

DEFAULT_AGENT = "agent"
_AGENT_NAME = re.compile(r"\w[\w .@+-]{0,99}")
FORMAT_VERSION = 1


@frozen
class UserPaths:
    home: Path

    @property
    def root(self) -> Path:
        return self.home / ".deepagents"

    @property
    def config(self) -> Path:
        return self.root / "config.toml"

    @property
    def state(self) -> Path:
        """Ours alone. Other programs may share the rest of `root`."""
        return self.root / ".benthic"

    @property
    def plugins(self) -> Path:
        """Outside `state`, which confined commands can't read: they must run a plugin's scripts."""
        return self.root / ".benthic-plugins"

    def thread(self, thread_id: str) -> Path:
        return self.state / "threads" / thread_id

    def make_state(self) -> Path:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.state

    def agent(self, name: str) -> Path:
        if not _AGENT_NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} can't be an agent's name. Start with a letter or digit, "
                "and use up to 100 letters, digits, spaces, dots, dashes and underscores."
            )
        if name.lower().endswith((".toml", ".json", ".md")):  # its folder would take a settings file's place
            raise UsageError(f"{name!r} can't be an agent's name, because it is a file's. Choose another.")
        return self.root / name


@dataclass(frozen=True)
class ProjectContext:
    """The folder that the agent works in, and the git project around it, if any."""

    user_cwd: Path
    project_root: Path | None = None

    @classmethod
    def from_user_cwd(cls, user_cwd: str | Path) -> "ProjectContext":
        cwd = Path(os.path.expanduser(user_cwd)).resolve()
        # A repository of dotfiles must not make all of home the project of a folder inside it.
        home = Path(os.path.realpath(os.path.expanduser("~")))
        folders = (cwd, *takewhile(lambda folder: folder != home, () if cwd == home else cwd.parents))
        # In a worktree or a submodule, .git is a file.
        root = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
        return cls(cwd, root)

    @property
    def root(self) -> Path:
        return self.project_root or self.user_cwd

    @property
    def folders(self) -> list[Path]:
        """From the root down to the working folder, as for a package in a monorepo."""
        above = (folder for folder in reversed(self.user_cwd.parents) if folder.is_relative_to(self.root))
        return [*above, self.user_cwd]

    def resolve_user_path(self, path: str | Path) -> Path:
        return (self.user_cwd / os.path.expanduser(path)).resolve()

    def project_agent_md_paths(self) -> list[Path]:
        """Those that exist, in the order in which they are loaded."""
        found = (find_file(folder, "AGENTS.md") for folder in (self.root, self.root / ".deepagents"))
        return [file for file in found if file]

    def project_skills_dir(self) -> Path:
        return self.root / ".deepagents" / "skills"

    def project_agent_skills_dir(self) -> Path:
        return self.root / ".agents" / "skills"

    def project_agents_dir(self) -> Path:
        return self.root / ".deepagents" / "agents"


def main_checkout(root: Path) -> Path:
    """Find the checkout, or bare repository, that a git worktree belongs to. Any other folder is its own."""

    def pointed_at(file: Path) -> Path:
        pointer = read_small_text(file, "surrogateescape").removeprefix("gitdir:").strip()
        return Path(os.path.realpath(file.parent / pointer))

    with suppress(BenthicError, OSError, ValueError):
        own = pointed_at(root / ".git")
        common = pointed_at(own / "commondir")
        # Any folder can claim to be a worktree, so the repository must name it in turn.
        if own.parent == common / "worktrees" and pointed_at(own / "gitdir") == root / ".git":
            return common.parent if common.name == ".git" else common
    return root


def find_file(folder: Path, name: str) -> Path | None:
    """Find a file in any usual letter case, so that a folder made on macOS reads the same on Linux."""
    spellings = (name, name.lower(), name.capitalize(), name.upper())
    return next((folder / each for each in spellings if os.path.lexists(folder / each)), None)


@frozen
class JsonStore:
    paths: UserPaths
    name: str

    @property
    def path(self) -> Path:
        return self.paths.state / self.name

    def read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
            version, entries = stored["version"], dict(stored["entries"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise BenthicError(f"{self.path} is damaged ({error}). Repair it or delete it.") from error
        if version != FORMAT_VERSION:
            raise NewerFormat(self.path)
        return entries

    @contextmanager
    def update(self) -> Iterator[dict[str, Any]]:
        """Yield the entries under a lock, then replace the file in one step."""
        self.paths.make_state()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.path.with_suffix(".lock")):
            entries = self.read()
            yield entries
            write_private(self.path, json.dumps({"version": FORMAT_VERSION, "entries": entries}, indent=2))
