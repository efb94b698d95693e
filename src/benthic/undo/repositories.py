"""Notes where a git repository stands, and words the commands that bring it into line with an undo."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from stat import S_IFMT, S_IMODE, S_ISREG
from typing import NamedTuple

from benthic.base.text import visible
from benthic.undo.store import ABSENT, Change, SnapshotStore, State, by_path, status_of
from benthic.workspace.git import git_file, git_folders, git_text

_BRANCHES = "refs/heads/"
_UNBORN = "unborn"


class Head(NamedTuple):
    branch: str  # empty if it is detached
    commit: str  # empty if it can't be read

    @classmethod
    def of(cls, dot_git: str) -> "Head":
        own, common = git_folders(dot_git)
        text = git_text(f"{own}/HEAD").strip()
        if not text.startswith(f"ref: {_BRANCHES}"):
            return cls("", text if re.fullmatch("[0-9a-f]{40,64}", text) else "")
        if os.path.exists(f"{common}/reftable"):
            return cls("", "")
        branch = text.removeprefix(f"ref: {_BRANCHES}")
        return cls(branch, tip_of(dot_git, branch) or ("" if git_file(f"{own}/logs/HEAD") else _UNBORN))


def tip_of(dot_git: str, branch: str) -> str:
    """Read a branch's commit. Empty if there is no such branch."""
    _, common = git_folders(dot_git)
    loose = re.match("[0-9a-f]{40,64}", git_text(f"{common}/{_BRANCHES}{branch}"))
    line = rf"(?m)^[0-9a-f]{{40,64}}(?= {_BRANCHES}{re.escape(branch)}$)"
    found = loose or re.search(line, git_text(f"{common}/packed-refs"))
    return found[0] if found else ""


def repository_state(path: str, status: os.stat_result) -> State:
    """Describe a `.git` so that a commit, checkout or reset shows, but a refreshed index doesn't."""
    log = status_of(git_folders(path)[0] + "/logs/HEAD")
    pointer = [S_IMODE(status.st_mode), git_text(path)] if S_ISREG(status.st_mode) else None
    facts = [Head.of(path), log and log.st_size, pointer]
    return State("uncovered", S_IFMT(status.st_mode), json.dumps(facts), "repository")


def as_pointer_file(store: SnapshotStore, state: State) -> State:
    """Turn the one-line `.git` of a worktree or submodule into the ordinary file that it is."""
    if _head(state) and (pointer := json.loads(state.ref)[2]):
        return State("file", pointer[0], store.put(os.fsencode(pointer[1])))
    return state


def git_advice(store: SnapshotStore, wanted: Iterable[Change], steps: Iterable[Change]) -> list[str]:
    """Say how to make git agree with the files, once `steps` have taken them towards what is `wanted`."""
    repositories = [
        Change(path, chain[0].before, chain[-1].after)
        for path, chain in by_path(c for c in wanted if os.path.basename(c.path) == ".git").items()
    ]
    lines = [line for change in repositories for line in _for_repository(change, repositories)]
    for path, before, after, _ in steps:
        if os.path.basename(path) == ".git":
            lines += _for_pointer(store, os.path.dirname(path), before, after)
    return [visible(line) for line in lines]


def _head(state: State) -> Head | None:
    """None too for a state in the first format, which held only a hash."""
    known = state.why == "repository" and state.ref.startswith("[")
    return Head(*json.loads(state.ref)[0]) if known else None


def _for_repository(change: Change, others: list[Change]) -> Iterator[str]:
    path, base, goal = change.path, _head(change.before), _head(change.after)
    git = f"git -C {shlex.quote(os.path.dirname(path))}"
    if base and change.after == ABSENT and os.path.isdir(path):
        origin = next((c.path for c in others if (c.before, c.after) == (ABSENT, change.before)), None)
        if origin is None:
            yield f"A new repository stays, as it may hold commits. To remove it: rm -rf {shlex.quote(path)}"
        elif not os.path.lexists(origin):
            yield f"To move the repository back afterwards: {shlex.join(['mv', path, origin])}"
    if not (base and goal) or (now := Head.of(path)) == goal or base == goal:
        return
    if now != base or not goal.commit:
        yield f"Git has moved on since, or can't be read. See how it stands afterwards: {git} status"
        return
    if not goal.branch:
        commands = [f"update-ref --no-deref HEAD {goal.commit}", "reset -q"]
    elif goal.branch == now.branch and goal.commit == _UNBORN:
        commands = ["update-ref -d HEAD", "read-tree --empty"]
    elif goal.branch == now.branch:
        commands = [f"reset -q {goal.commit}"]
    else:
        # A branch that exists is never moved from afar: it may have gained commits since.
        stays = tip_of(path, goal.branch) or goal.commit == _UNBORN
        switch = f"symbolic-ref HEAD {shlex.quote(_BRANCHES + goal.branch)}"
        commands = [switch, "reset -q" if stays else f"reset -q {goal.commit}"]
    yield "Git's HEAD stays where it is. To make it match the files afterwards, without changing any:"
    yield "  " + " && ".join(f"{git} {command}" for command in commands)


def _for_pointer(store: SnapshotStore, folder: str, before: State, after: State) -> Iterator[str]:
    state = before if after == ABSENT else after
    if state.kind != "file":
        return
    pointer = os.fsdecode(store.get(state.ref)).removeprefix("gitdir:").strip()
    own = os.path.normpath(os.path.join(folder, pointer))
    common, is_worktree, _ = own.rpartition("/worktrees/")
    git, there = f"git -C {shlex.quote(common)}", shlex.quote(folder)
    if after == ABSENT and is_worktree:
        yield f"To make git forget the worktree afterwards: {git} worktree prune"
    elif after != ABSENT and is_worktree and not os.path.isdir(own):
        new = shlex.quote(folder + ".new")
        yield f"Git has forgotten the worktree {folder}. To attach it afterwards, with its branch for BRANCH:"
        yield (
            f"  {git} worktree add --no-checkout {new} BRANCH && mv {new}/.git {there} && rmdir {new}"
            f" && git -C {there} worktree repair && git -C {there} reset -q"
        )
