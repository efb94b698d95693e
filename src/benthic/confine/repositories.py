"""Keeps a confined command from leaving git something to run outside the sandbox.

A mount can't protect a link or a path that doesn't exist yet, so those are checked after each command.

"""

import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from benthic.base.text import one_line
from benthic.confine.policy import Policy, enclosing
from benthic.workspace.git import MAX_GIT_FILE_BYTES, git_folders, git_text

_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"\n]*?)"?\s*$', re.IGNORECASE | re.MULTILINE)
# All that `git init` and `git clone` write, and a name to commit under.
_PLAIN_LINE = re.compile(
    r'\s*(\[(core|user|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare|'
    r"logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat|refstorage|url|fetch|tagopt|remote|"
    r"merge|name|email)\s*=[^\\\r]*)?",
    re.IGNORECASE,
)
_ASSUME_UNCHANGED = (
    'export GIT_INDEX_FILE="$1" GIT_LITERAL_PATHSPECS=1; shift;'
    ' git ls-files -z -- "$@" > "$GIT_INDEX_FILE.paths"'
    ' && test -s "$GIT_INDEX_FILE.paths"'
    ' && git -c core.splitIndex=false update-index -z --assume-unchanged --stdin < "$GIT_INDEX_FILE.paths"'
)


def control_paths(dot_git: str) -> list[str]:
    """Everything that tells git what to run, such as the `.husky` folder that `core.hooksPath` may name."""
    own, common = git_folders(dot_git)
    hooks = [
        os.path.join(os.path.dirname(dot_git), p) for p in _HOOKS_PATH.findall(git_text(f"{common}/config"))
    ]
    return [dot_git, own, common, f"{common}/hooks", *hooks]


def could_run_code(dot_git: str, trusted: Iterable[str]) -> bool:
    """Whether a new `.git` is more than a plain repository, or a worktree of a trusted one."""
    own, common = git_folders(dot_git)
    if own != dot_git or common != dot_git:
        return not (enclosing(own, trusted) and enclosing(common, trusted))
    try:
        hooks = os.listdir(f"{own}/hooks") if os.path.lexists(f"{own}/hooks") else []
        config = git_text(f"{own}/config")
    except OSError:
        return True
    return (
        any(not name.endswith(".sample") for name in hooks)
        or any(os.path.islink(f"{own}/{name}") for name in ("config", "hooks", "commondir"))
        or any(os.path.lexists(f"{own}/{name}") for name in ("config.worktree", "modules"))
        or len(config.encode(errors="replace")) >= MAX_GIT_FILE_BYTES
        or not all(map(_PLAIN_LINE.fullmatch, config.split("\n")))
    )


def by_work_tree(paths: Iterable[str], repositories: Sequence[str]) -> dict[str, list[str]]:
    """For each `.git`, the paths in its work tree, relative to that."""
    trees = {os.path.dirname(dot_git): dot_git for dot_git in repositories}
    grouped: dict[str, list[str]] = {}
    for path in sorted(paths):
        if tree := enclosing(path, trees):
            grouped.setdefault(trees[tree], []).append(os.path.relpath(path, tree))
    return grouped


class IndexCopies:
    """Copies of git's index that mark hidden files as unchanged, so that `git status` passes them over."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._made: dict[str, tuple[object, str | None]] = {}

    def stand_ins(
        self, repositories: Sequence[str], hidden: Iterable[str], run: Callable[[list[str], str, str], bool]
    ) -> dict[str, str]:
        """`run(argv, cwd, writable)` must confine what it runs."""
        stand_ins = {}
        for dot_git, paths in by_work_tree(hidden, repositories).items():
            index = f"{git_folders(dot_git)[0]}/index"
            if os.path.islink(index) or not os.path.isfile(index):
                continue
            status = os.stat(index)
            key = (status.st_ino, status.st_ctime_ns, paths)
            last_key, copy = self._made.get(index, (None, None))
            if key != last_key:
                if copy:
                    shutil.rmtree(os.path.dirname(copy), ignore_errors=True)
                copy = self._copy(index, os.path.dirname(dot_git), paths, run)
                self._made[index] = key, copy
            if copy:
                stand_ins[index] = copy
        return stand_ins

    def _copy(
        self, index: str, tree: str, paths: list[str], run: Callable[[list[str], str, str], bool]
    ) -> str | None:
        folder = tempfile.mkdtemp(dir=self._folder)
        copy = shutil.copy2(index, f"{folder}/index")  # git compares the index's time with each file's
        marked = run(["/bin/sh", "-c", _ASSUME_UNCHANGED, "sh", copy, *paths], tree, folder)
        if marked and not os.path.islink(copy):
            return copy
        shutil.rmtree(folder, ignore_errors=True)
        return None


class PostCommandCheck:
    """Sets aside the repositories and links that a command made unsafe, and reports new config files.

    Make it before the command starts. It deletes nothing that a command wrote.
    """

    def __init__(self, policy: Policy, repositories: Sequence[str], config: Sequence[str]) -> None:
        self._policy = policy
        self._repositories = set(repositories)
        self._absent = [path for path in config if not os.path.lexists(path)]
        self._links = {path: target for path in (*repositories, *config) if (target := link_target(path))}
        self._masked = [
            path
            for path in policy.hidden_files
            if enclosing(path, policy.writable) and not _is_placeholder(path)
        ]

    def settle(self, repositories: Iterable[str]) -> list[str]:
        """Returns what the model and the user should know."""
        for path in filter(_is_placeholder, self._masked):  # deleted just as the sandbox started
            with suppress(OSError):
                os.unlink(path)
        remarks = [
            f"{_named(path)} is new. Coding agents may run what it names, so the user should read it."
            for path in filter(os.path.lexists, self._absent)
        ]
        remarks += [set_aside(path, link) for path, link in self._links.items() if link_target(path) != link]
        return remarks + [
            set_aside(path, None)
            for path in repositories
            if path not in self._repositories and could_run_code(path, self._policy.read_only)
        ]


def set_aside(path: str, link: str | None) -> str:
    remark = f"{_named(path)} was made or changed in a way that could run code outside the sandbox."
    try:
        if os.path.lexists(path):
            aside = f"{path}.disabled-{uuid.uuid4().hex[:6]}"
            os.rename(path, aside)
            remark += f" It was renamed to {_named(aside)}."
        if link:
            os.symlink(link, path)
            remark += " The link is back as it was."
    except OSError as error:
        remark += f" That could not be undone ({error.strerror}), so the user must check it."
    return remark


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _is_placeholder(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_mode == stat.S_IFREG | 0o444 and status.st_size == 0


def _named(path: str) -> str:
    return one_line(path, 1000)
