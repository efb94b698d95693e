"""Runs git on this machine, and reads what a working tree or a branch has changed."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line

MAX_FILE_BYTES = 2_000_000
_SECONDS = 120
# These would point git at another repository than the one in the folder.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_PLAIN_PATCH = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=dirty"),
)
_MAIN_BRANCHES = ("origin/HEAD", "main", "master", "origin/main", "origin/master")


@frozen
class Git:
    """Git in one folder. Its methods block."""

    folder: Path
    env: Mapping[str, str]
    seconds: float | None = _SECONDS

    def run(self, *args: str) -> str:
        done = self._run(args)
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace"), 500).removeprefix("fatal: ")
            raise BenthicError(f"git {args[0]} failed: {said}")
        return os.fsdecode(done.stdout)

    def ask(self, *args: str) -> str:
        """The answer to a question that git says no to by failing, which gives an empty one."""
        done = self._run(args)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()

    def commit(self, name: str) -> str:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def only_reading(self) -> "Git":
        """A git that takes no lock, fetches nothing, and runs no program that the repository names."""
        listed = self.ask("config", "--show-scope", "--name-only", "--get-regexp", r"^filter\.")
        filters = re.findall(r"^(?:local|worktree)\t(.*)", listed, re.MULTILINE)
        settings = dict.fromkeys(["core.fsmonitor", "diff.suppressBlankEmpty", *filters], "")
        settings |= {"core.quotePath": "", "diff.autoRefreshIndex": ""}  # empty is false
        settings["core.bigFileThreshold"] = str(MAX_FILE_BYTES)
        env = {**self.env, "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""}
        for number, (key, value) in enumerate(settings.items(), int(env.get("GIT_CONFIG_COUNT") or 0)):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        return replace(self, env=env)

    def _run(self, args: tuple[str, ...]) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", "-C", self.folder, *args],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={name: value for name, value in self.env.items() if name not in _REDIRECTIONS},
                timeout=self.seconds,
                check=False,
            )
        except FileNotFoundError:
            raise BenthicError("This needs git, which is not on PATH. Install it.") from None
        except subprocess.TimeoutExpired as error:
            raise BenthicError(f"git {args[0]} did not finish in {error.timeout:.0f} s.") from None


@frozen
class FilePatch:
    path: str  # from the repository's root
    hunks: str
    remarks: tuple[str, ...]  # what the hunks don't show, such as "deleted"
    old_path: str | None = None  # if it was renamed


@frozen
class Changes:
    title: str  # finishes the phrase "the changes ..."
    revisions: tuple[str, ...]  # what `git diff` was given
    patches: list[FilePatch]
    untracked: list[str]

    def __len__(self) -> int:
        return len(self.patches) + len(self.untracked)


def changes_since(git: Git, base: str) -> Changes:
    """Compare the working tree with where it left `base`, or the two ends of a range such as `a..b`."""
    git = git.only_reading()
    if ends := re.fullmatch(r"(.*?)\.\.(\.?)(.*)", base):
        old, new = (_require_commit(git, end or "HEAD") for end in (ends[1], ends[3]))
        revisions = (_fork_point(git, old, new, base) if ends[2] else old, new)
        return Changes(f"in {base}", revisions, _patches(git, *revisions), [])
    if base == "HEAD":  # before the first commit, everything is new
        old = git.commit(base) or git.run("hash-object", "-t", "tree", os.devnull).strip()
    else:
        old = _fork_point(git, _require_commit(git, base), "HEAD", base)
    untracked = git.run("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]
    title = "that are not committed" if base == "HEAD" else f"since {base}"
    return Changes(title, (old,), _patches(git, old), untracked)


def main_branch(git: Git) -> str | None:
    return next(filter(git.commit, _MAIN_BRANCHES), None)


def branches(git: Git) -> list[str]:
    """The latest to change come first."""
    order = ("--sort=-committerdate", "--count=100", "--format=%(refname:short)")
    return git.ask("for-each-ref", *order, "refs/heads", "refs/remotes").split()


def _require_commit(git: Git, name: str) -> str:
    if "\0" in name or not (commit := git.commit(name)):
        raise BenthicError(f"There is no branch or commit {one_line(name)!r}. `git branch -a` lists them.")
    return commit


def _fork_point(git: Git, one: str, other: str, name: str) -> str:
    if not (commit := git.ask("merge-base", one, other)):
        raise BenthicError(f"No shared commit was found for {name}. A shallow clone needs more history.")
    return commit


def _patches(git: Git, *revisions: str) -> list[FilePatch]:
    patches = []
    for section in f"\n{git.run('diff', *_PLAIN_PATCH, *revisions, '--')}".split("\ndiff --git ")[1:]:
        header, mark, hunks = section.removesuffix("\n").partition("\n@@")
        names, *facts = header.split("\n")
        # Unless the file was renamed, its name is written twice.
        path = _named(facts, "rename to ") or _unquoted(names[: len(names) // 2])
        old_path = _named(facts, "rename from ")
        remarks = (*_remarks(facts), f"renamed from {old_path}") if old_path else tuple(_remarks(facts))
        patches.append(FilePatch(path, f"@@{hunks}\n" if mark else "", remarks, old_path))
    return patches


def _named(facts: list[str], label: str) -> str | None:
    return next((_unquoted(fact.removeprefix(label)) for fact in facts if fact.startswith(label)), None)


def _unquoted(path: str) -> str:
    if not path.startswith('"'):
        return path
    return os.fsdecode(os.fsencode(path[1:-1]).decode("unicode_escape").encode("latin-1"))


def _remarks(facts: list[str]) -> Iterator[str]:
    for fact in facts:
        match fact.split(" ", 2):
            case ["new", "file", _]:
                yield "created"
            case ["deleted", "file", _]:
                yield "deleted"
            case ["new", "mode", mode]:
                yield f"mode {mode[-3:]}"
            case ["Binary", "files", _]:
                yield "binary or too large to show"
