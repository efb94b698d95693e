"""Reads what git would, without running it: a repository's folders, ignore rules and a project's files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benthic.workspace.files import Deadline
from benthic.workspace.wildcards import translate

_WITHOUT_TRAILING_SPACES = re.compile(r"(?: *(?:\\.?|[^\\ ]))*", re.DOTALL)


class _Rule(NamedTuple):
    regex: str
    ignores: bool
    folders_only: bool
    anchored: bool  # matched against the path, not just the name


class IgnoreFile:
    def __init__(self, folder: str, content: bytes) -> None:
        """`folder` is where the rules start from, with a final slash."""
        self._start = len(folder)
        lines = os.fsdecode(content).removeprefix("\ufeff").split("\n")
        rules = [rule for line in reversed(lines) if (rule := _parse(line.removesuffix("\r")))]
        self._for_folders = _compile(rules)
        self._for_files = _compile([rule for rule in rules if not rule.folders_only])

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Judge a path: True to ignore, False to keep, None where no rule speaks."""
        for ignores, names, paths in self._for_folders if is_folder else self._for_files:
            if names.fullmatch(name) or paths.fullmatch(path, self._start):
                return ignores
        return None


def is_ignored(nearest_first: tuple[IgnoreFile, ...], path: str, name: str, is_folder: bool) -> bool:
    for rules in nearest_first:
        if (verdict := rules.verdict(path, name, is_folder)) is not None:
            return verdict
    return False


def _parse(line: str) -> _Rule | None:
    kept = _WITHOUT_TRAILING_SPACES.match(line)
    if not kept or not kept[0] or line[0] == "#":
        return None
    pattern = kept[0].removeprefix("!").removesuffix("/")
    return _Rule(translate(pattern.removeprefix("/")), line[0] != "!", kept[0][-1] == "/", "/" in pattern)


def _compile(rules: list[_Rule]) -> list[tuple[bool, re.Pattern[str], re.Pattern[str]]]:
    """Neighbouring rules with one verdict become one regex, so that a long file costs little per path."""

    def any_of(run: list[_Rule], anchored: bool) -> re.Pattern[str]:
        return re.compile("|".join(rule.regex for rule in run if rule.anchored == anchored) or "(?!)")

    runs = [list(run) for _, run in groupby(rules, lambda rule: rule.ignores)]
    return [(run[0].ignores, any_of(run, False), any_of(run, True)) for run in runs]


MAX_GIT_FILE_BYTES = 1_000_000
_Rules = tuple[IgnoreFile, ...]


def project_files(folder: str, cwd: str, deadline: Deadline) -> Iterator[str]:
    """Paths relative to `folder`: each folder's files by name, then its subfolders.

    Links to files are listed; links to folders are not followed. Whoever names an ignored folder wants what
    is in it, so the rules that hide it are set aside. Outside a repository, rules are read from `cwd` down.
    A folder that can't be read is listed itself, with a final slash.
    """
    root = _slashed(folder)
    top = _top(Path(folder), Path(cwd))
    pending = [(root, _inherited_rules(top, Path(folder)))]
    while pending:
        deadline.check()
        current, rules = pending.pop()
        try:
            with os.scandir(current) as listing:
                items = {item.name: item for item in sorted(listing, key=attrgetter("name"))}
        except OSError:
            if current == root:
                raise
            yield current[len(root) :]
            continue
        if ".git" in items or ".gitignore" in items:
            rules = _rules_inside(current, rules)
            items.pop(".git", None)
        kept = [
            item for item in items.values() if not is_ignored(rules, item.path, item.name, _is_folder(item))
        ]
        if not kept and current == root and Path(folder) != top:  # hidden by a rule such as `build/*`
            kept, rules = list(items.values()), ()
        yield from (item.path[len(root) :] for item in kept if _is_file(item))
        pending += [(item.path + "/", rules) for item in reversed(kept) if _is_folder(item)]


def _is_folder(item: os.DirEntry[str]) -> bool:
    return item.is_dir(follow_symlinks=False)


def _is_file(item: os.DirEntry[str]) -> bool:
    return os.path.isfile(item) if item.is_symlink() else item.is_file()


def _slashed(folder: str | Path) -> str:
    return os.path.join(folder, "")


def _top(folder: Path, cwd: Path) -> Path:
    for candidate in (folder, *folder.parents):
        if os.path.lexists(candidate / ".git"):
            return candidate
    return cwd if folder.is_relative_to(cwd) else folder


def _inherited_rules(top: Path, folder: Path) -> _Rules:
    rules: _Rules = ()
    current = top
    for name in folder.relative_to(top).parts:
        rules = _rules_inside(_slashed(current), rules)
        current /= name
        if is_ignored(rules, str(current), name, True):
            rules = ()
    return rules


def _rules_inside(folder: str, outer: _Rules) -> _Rules:
    if os.path.lexists(folder + ".git"):  # a repository answers to its own rules alone
        outer = (IgnoreFile(folder, git_file(git_folders(folder + ".git")[1] + "/info/exclude")),)
    own = b"" if os.path.islink(folder + ".gitignore") else git_file(folder + ".gitignore")
    return (IgnoreFile(folder, own), *outer) if own else outer


def git_folders(dot_git: str) -> tuple[str, str]:
    """A repository's own folder and its common one. In a submodule or worktree, `.git` points elsewhere."""
    pointer = git_text(dot_git).removeprefix("gitdir:").strip()
    own = os.path.realpath(os.path.join(os.path.dirname(dot_git), pointer or dot_git))
    return own, os.path.realpath(os.path.join(own, git_text(f"{own}/commondir").strip()))


def git_text(path: str) -> str:
    return os.fsdecode(git_file(path)).replace("\0", "\\")


def git_file(path: str) -> bytes:
    """The start of one of git's small files. Nothing if it is missing, unreadable or not a regular file."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as stream:
                return stream.read(MAX_GIT_FILE_BYTES)
    return b""
