import asyncio
import json
import os
import shutil
import subprocess
import sys

import pytest

from benthic.base.errors import BenthicError
from benthic.session.launch import waiting_grants
from benthic.session.worktrees import Worktrees
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.settings.trust import Trust
from support.dcode import write
from support.live_session import LiveSession
from support.model_server import Call
from support.repository import commit, git


@pytest.fixture
def opened(project):
    commit(project, a_txt="one\n", _gitignore=".env\n__pycache__/\n")
    worktrees = Worktrees(dict(os.environ))
    yield worktrees, worktrees.open(project, "fix/it", lambda notice: None)
    worktrees.leave()


def hide_an_edit(path):
    git(path, "update-index", "--assume-unchanged", "a.txt")
    write(path / "a.txt", "hidden")


def commit_detached_and_return(path):
    git(path, "checkout", "-q", "--detach")
    commit(path, b_txt="only in the reflog")
    git(path, "checkout", "-q", "fix/it")


def commit_on_another_branch(path):
    git(path, "checkout", "-q", "-b", "other")
    commit(path, b_txt="new")


def hide_untracked_files(path):
    git(path, "config", "status.showUntrackedFiles", "no")
    write(path / "new.txt", "new")


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda path: write(path / "a.txt", "two"), "not committed (a.txt)"),
        (hide_untracked_files, "not committed (new.txt)"),
        (lambda path: write(path / ".env", "KEY=1"), "not committed (.env)"),
        (hide_an_edit, "not committed (a.txt)"),
        (lambda path: commit(path, b_txt="new"), "1 commit that no other branch has"),
        (commit_detached_and_return, "1 commit"),
        (commit_on_another_branch, "1 commit"),
        (lambda path: git(path, "bisect", "start"), "under way"),
        (lambda path: git(path, "worktree", "lock", "."), "locked"),
    ],
)
def test_a_worktree_that_holds_anything_is_kept(opened, work, reason):
    worktrees, path = opened
    work(path)
    (told,) = worktrees.leave()
    assert told.startswith(f"Kept the worktree {path}.") and reason in told
    assert (path / "a.txt").exists()


def test_merged_work_and_caches_go_and_a_thread_brings_the_worktree_back(opened, project):
    worktrees, path = opened
    last = commit(path, b_txt="new")
    write(path / "src" / "__pycache__" / "a.pyc", "")
    git(project, "merge", "-q", "fix/it")
    commit(project, c_txt="later")
    assert "Removed" in worktrees.leave()[0]
    assert not path.parent.exists() and git(project, "branch") == "* main"

    worktrees.enter(path, lambda notice: None)
    assert (git(path, "rev-parse", "HEAD"), git(path, "branch", "--show-current")) == (last, "fix/it")


def test_it_stays_until_the_last_session_or_program_leaves(opened, project):
    first, path = opened
    second = Worktrees(dict(os.environ))
    second.enter(path, lambda notice: None)
    assert "Another session" in first.leave()[0]
    if sys.platform == "linux":
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=path):
            assert "another program" in second.leave()[0]
        assert second.open(project, "fix/it", lambda notice: None) == path
    assert "Removed" in second.leave()[0]


def test_the_users_own_branches_and_worktrees_are_never_removed(project):
    commit(project, a_txt="one")
    git(project, "branch", "mine")
    git(project, "worktree", "add", "-q", "../project.worktrees/by-hand")
    worktrees = Worktrees(dict(os.environ))
    ours, theirs = (worktrees.open(project, name, lambda notice: None) for name in ("mine", "by-hand"))
    worktrees.leave()
    assert not ours.exists() and theirs.exists() and "mine" in git(project, "branch")


def test_one_deleted_by_hand_comes_back_with_its_commits(opened, project):
    worktrees, path = opened
    last = commit(path, b_txt="new")
    worktrees.leave()
    shutil.rmtree(path)
    worktrees.open(project, "fix/it", lambda notice: None)
    assert git(path, "rev-parse", "HEAD") == last


def test_bad_names_and_places_are_refused(opened, project, tmp_path):
    worktrees, _ = opened
    for name in ("../up", "-f", "a..b", "HEAD"):
        with pytest.raises(BenthicError, match="can't name"):
            worktrees.open(project, name, print)
    with pytest.raises(BenthicError, match="already"):
        worktrees.open(project, "main", print)
    with pytest.raises(BenthicError, match="needs a git repository"):
        worktrees.open(tmp_path, "x", print)


def settings_in(folder):
    return load_settings(ProjectContext.from_user_cwd(folder))


def waiting_in(folder):
    return [grant.kind for grant in waiting_grants(settings_in(folder))]


def test_trust_follows_the_same_content_into_a_worktree_and_no_further(project, tmp_path):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh check.sh"}]}]}}
    write(project / ".claude/settings.json", json.dumps(hooks | {"permissions": {"allow": ["Bash(make)"]}}))
    commit(project, check_sh="true", _mcp_json='{"lab": {"command": "true"}}')
    everything, paths = waiting_in(project), settings_in(project).paths
    Trust(paths, project).approve(waiting_grants(settings_in(project)))
    path = Worktrees(dict(os.environ)).open(project, "café", print)
    assert len(everything) == 3 and waiting_in(path) == [] and settings_in(path).hooks

    pretender = shutil.copytree(path, tmp_path.resolve() / "copy")
    assert waiting_in(pretender) == everything
    write(path / "check.sh", "changed")
    assert (waiting_in(path), waiting_in(project)) == (["hooks"], [])
    Trust(paths, path).revoke()
    assert waiting_in(path) == waiting_in(project) == everything


def test_rules_that_are_not_committed_hold_in_a_worktree(project, server):
    commit(project, private_txt="hunter2")
    write(project / ".claude/settings.local.json", '{"permissions": {"deny": ["Read(/private.txt)"]}}')
    told = []
    path = Worktrees(dict(os.environ)).open(project, "side", told.append)
    assert "no hooks, servers or instructions come from .claude/settings.local.json" in told[0]
    server.script([Call("read_file", file_path=f"{each}/private.txt") for each in (path, project)], "Done.")
    with asyncio.Runner() as runner:
        live = LiveSession(runner, server, path)
        with live.session:
            live.say("read it")
    assert ["denies it" in each for each in server.requests[-1].results] == [True] * 2
