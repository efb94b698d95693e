"""Git worktrees of our making, in which sessions run side by side.

One is removed at exit only if nothing in it would be lost. Its record stays, so that resuming one of its
threads makes it again. Every process that has worked in one holds a shared lock on it until it exits.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NotRequired, TypedDict

from benthic.base.errors import BenthicError, UsageError
from benthic.base.storage import try_lock
from benthic.base.text import counted, one_line
from benthic.settings.paths import JsonStore, ProjectContext, UserPaths
from benthic.workspace.git import git_folders
from benthic.workspace.git_changes import Git

_NAME = re.compile(r"\w[\w./-]{0,99}")
_CACHE = re.compile(r"!! (.*/)?(__pycache__|\.pytest_cache|\.mypy_cache|\.ruff_cache)/.*")
_LEFT_DETACHED = re.compile(r"^checkout: moving from ([0-9a-f]{40,64}) to", re.MULTILINE)
_SET_UP = (
    *("AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/settings.json", ".claude/settings.local.json"),
    *(".mcp.json", ".deepagents/.mcp.json", ".deepagents/hooks.json", ".deepagents/config.toml"),
)
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply", "sequencer")


class _Record(TypedDict):
    repository: str  # its common git folder
    branch: str
    owns_branch: bool
    start: str  # the commit that it was made at
    removed_at: NotRequired[str]  # its last commit, while it is gone


class Worktrees:
    """The worktrees that one process works in."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._store = JsonStore(UserPaths(Path(env.get("HOME") or Path.home()).resolve()), "worktrees.json")
        self._locks: dict[Path, IO[str]] = {}

    def open(self, cwd: Path, name: str, notify: Callable[[str], None]) -> Path:
        """Make the worktree, unless it exists, and return the folder in it that stands for `cwd`."""
        project = ProjectContext.from_user_cwd(cwd)
        git, name = self._git(project.root), name or f"task-{secrets.token_hex(2)}"
        if project.project_root is None or not (head := git.commit("HEAD")):
            raise BenthicError(f"--worktree needs a git repository with a commit, and {cwd} is not in one.")
        if not _NAME.fullmatch(name) or not git.ask("check-ref-format", "--branch", name):
            raise UsageError(f"{name!r} can't name a worktree and its branch. Use one like fix-login.")
        repository = Path(git_folders(f"{project.root}/.git")[1])
        # Beside the repository: inside it, searches, test runners and undo would find every file twice.
        first = repository.parent if repository.name == ".git" else project.root
        path = (first.parent / f"{first.name}.worktrees" / name.replace("/", "+")).resolve()
        with self._store.update() as records:
            if not (path / ".git").exists():
                records[str(path)] = self._add(path, repository, name, head)
                notify(
                    f"Made the worktree {path}, on the branch {name}. "
                    f"Uncommitted and ignored files, such as .env, stay in {project.root}."
                    f"{_set_up_left_behind(project.root, path)}"
                )
            elif git_folders(f"{path}/.git")[1] != str(repository):
                raise BenthicError(f"{path} belongs to another repository. Choose another name.")
            self._hold(path, records.get(str(path)))
        inside = path / project.user_cwd.relative_to(project.root)
        return inside if inside.is_dir() else path

    def enter(self, path: Path, notify: Callable[[str], None]) -> None:
        """If this project is a worktree of ours, keep it until we exit, and make it again if it is gone."""
        if (path / ".git").is_dir() or path in self._locks or str(path) not in self._store.read():
            return
        with self._store.update() as records:
            old = records[str(path)]
            repository = Path(old["repository"])
            if not path.exists() and repository.is_dir():
                last = self._git(repository).commit(old.get("removed_at", old["start"])) or "HEAD"
                records[str(path)] = self._add(path, repository, old["branch"], last)
                notify(f"Made this thread's worktree again, on the branch {old['branch']}.")
            self._hold(path, records[str(path)])

    def leave(self) -> list[str]:
        """Remove those that hold nothing, and return what the user should be told."""
        told = []
        while self._locks:
            path, lock = self._locks.popitem()
            try:
                with self._store.update() as records, lock:
                    if path.exists() and not Path.cwd().is_relative_to(path):  # or the user's shell is in it
                        told.append(self._remove(path, records[str(path)], lock))
            except (BenthicError, OSError) as error:
                told.append(f"Kept the worktree {path}. {error}")
        return told

    def _git(self, folder: Path) -> Git:
        return Git(folder, self._env, seconds=None)  # a large checkout takes minutes

    def _add(self, path: Path, repository: Path, branch: str, commit: str) -> _Record:
        git = self._git(repository)
        if not path.exists():  # git remembers one that was deleted by hand
            git.ask("worktree", "remove", str(path))
        existing = git.commit(f"refs/heads/{branch}")
        git.run("worktree", "add", str(path), *([branch] if existing else ["-b", branch, commit]))
        start = existing or git.commit(commit)
        return _Record(repository=str(repository), branch=branch, owns_branch=not existing, start=start)

    def _hold(self, path: Path, record: _Record | None) -> None:
        """Call under the store's lock, which keeps out whoever would remove it."""
        if record and "removed_at" not in record:
            name = hashlib.sha256(bytes(path)).hexdigest()[:16]
            self._locks[path] = self._store.path.with_name(f"worktree-{name}.lock").open("a")
            try_lock(self._locks[path], shared=True)

    def _remove(self, path: Path, record: _Record, lock: IO[str]) -> str:
        git, branch = self._git(path).only_reading(), record["branch"]
        if not try_lock(lock):
            raise BenthicError("Another session is in it.")
        if _is_occupied(path):
            raise BenthicError("A shell or another program is in it.")
        if reason := _unsaved_files(git) or _unmerged_work(git, record):
            raise BenthicError(f"It has {reason}. `dcode --worktree {branch}` goes back to it.")
        last, repository = git.commit("HEAD"), self._git(Path(record["repository"]))
        repository.run("worktree", "remove", str(path))  # unforced, so git checks too
        record["removed_at"] = last
        with suppress(OSError):
            path.parent.rmdir()
        if record["owns_branch"] and not _only_on(repository, [branch], [f"refs/heads/{branch}"], []):
            repository.ask("branch", "--delete", "--force", branch)
        return f"Removed the worktree {path}, since nothing was only there."


def _set_up_left_behind(origin: Path, worktree: Path) -> str:
    left = [name for name in _SET_UP if (origin / name).exists() and not (worktree / name).exists()]
    if not left:
        return ""
    return f" So no hooks, servers or instructions come from {', '.join(left)}; permission rules still do."


def _is_occupied(path: Path) -> bool:
    """Whether it is a process's working folder. Only a system with /proc can tell."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(path):
                return True
    return False


def _unsaved_files(git: Git) -> str | None:
    everything = ("--untracked-files=normal", "--ignored=matching", "--ignore-submodules=none")
    entries = git.run("status", "--porcelain", "-z", "--no-renames", *everything).split("\0")[:-1]
    names = [entry[3:] for entry in entries if not _CACHE.fullmatch(entry)]
    # Status is blind to files that are marked assume-unchanged or skip-worktree.
    marked = (entry[2:] for entry in git.run("ls-files", "-v", "-z").split("\0")[:-1] if entry[0] != "H")
    names += [name for name in marked if os.path.lexists(git.folder / name)]
    return f"files that are not committed ({one_line(', '.join(names), 80)})" if names else None


def _unmerged_work(git: Git, record: _Record) -> str | None:
    own_folder = git_folders(f"{git.folder}/.git")[0]
    if any(os.path.exists(f"{own_folder}/{name}") for name in _UNDER_WAY):
        return "a merge, rebase or bisection under way"
    tips = ["HEAD", f"refs/heads/{record['branch']}"]
    tips += _LEFT_DETACHED.findall(git.ask("reflog", "--format=%gs"))  # the reflog goes with the worktree
    own = list(filter(None, [record["branch"], git.ask("branch", "--show-current")]))
    count = _only_on(git, own, tips, [] if record["owns_branch"] else [record["start"]])
    return f"{counted(count, 'commit')} that no other branch has" if count else None


def _only_on(git: Git, branches: list[str], tips: list[str], known: list[str]) -> int:
    """Count the commits up to `tips` that no tag, no remote and no branch but these holds."""
    elsewhere = [*known, *(f"--exclude={name}" for name in branches), "--branches", "--remotes", "--tags"]
    return int(git.run("rev-list", "--count", "--ignore-missing", *tips, "--not", *elsewhere, "--"))
