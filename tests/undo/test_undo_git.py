import re
import subprocess

import pytest

from benthic.base.errors import BenthicError
from benthic.undo.recorder import LOST
from support.turns import shell

GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture
def turns(start, project):
    shell(
        project,
        f"""git init -q -b main; echo one > f; git add f; {GIT} commit -qm one
        git checkout -qb other; echo two > f; echo g > g; git add g; {GIT} commit -qam two
        git checkout -q main""",
    )
    return start(project)


def standing(folder):
    command = ["git", "status", "--porcelain=v2", "--branch"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def follow(said, folder):
    shell(folder, re.search(r"(?m)^  (git .*)", said)[1])


@pytest.mark.parametrize("first", ["true", "git pack-refs --all", "git checkout -q --detach"])
@pytest.mark.parametrize(
    "command",
    [
        "git checkout -q other",
        f"echo new > f; {GIT} commit -qam new",
        f"git checkout -qb new; touch n; git add n; {GIT} commit -qm new",
        "git reset -q --hard other",
    ],
)
def test_the_printed_command_makes_git_agree_with_the_files(turns, project, first, command):
    shell(project, first)
    before = standing(project)
    turns.play(command)
    after = standing(project)
    follow(turns.undo(), project)
    assert standing(project) == before
    follow(turns.redo(), project)
    assert standing(project) == after


def test_a_first_commit_can_be_taken_back(start, project):
    shell(project, "git init -q")
    before, turns = standing(project), start(project)
    turns.play(f"touch a; git add a; {GIT} commit -qm one")
    follow(turns.undo(), project)
    assert standing(project) == before


def test_no_reset_is_advised_over_a_later_commit(turns, project):
    turns.play(f"echo new > f; {GIT} commit -qam new")
    shell(project, f"{GIT} commit -q --allow-empty -m mine")
    said = turns.undo()
    assert "reset -q" not in said and "Git has moved on" in said


def test_an_undo_on_another_branch_does_not_use_up_the_turn(turns, project):
    turns.play("echo new > f; touch n")
    shell(project, f"git add n; {GIT} commit -qam new; git checkout -q other")
    with pytest.raises(BenthicError, match="git switch main"):
        turns.undo()
    shell(project, "git switch -q main")
    turns.undo()
    assert (project / "f").read_text() == "one\n"


def test_a_turn_that_only_changed_git_does_not_expose_the_one_before(turns, project):
    turns.play("touch feature")
    turns.play("git branch -qD other")
    assert "changed nothing that undo can see" in turns.undo()
    assert (project / "feature").exists()


@pytest.mark.parametrize("command", ["rm -r tree", "git worktree remove tree"])
def test_a_removed_worktree_works_again(turns, project, command):
    shell(project, "git worktree add -q tree other")
    before = standing(project / "tree")
    turns.play(command)
    said = turns.undo()
    if command.startswith("git"):
        follow(said.replace("BRANCH", "other"), project)
    assert (standing(project / "tree"), turns.notices) == (before, [])


def test_a_new_worktree_and_a_clone_are_named_with_what_removes_them(turns, project):
    turns.play("git worktree add -q tree other; git clone -q . clone")
    said = turns.undo()
    assert not (project / "tree").exists() and "worktree prune" in said
    assert f"rm -rf {project}/clone/.git" in said


def test_a_deleted_repository_is_a_loss(turns, project):
    shell(project, "git clone -q . inner")
    turns.play("tar cf inner.tar inner; rm -rf inner")
    assert turns.notices == [f"{LOST} inner/.git."]
    turns.undo()
    assert (project / "inner.tar").exists() and (project / "inner/f").exists()
