import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from benthic.base.errors import BenthicError
from benthic.undo import recorder, restoring, scan, tracker
from support.dcode import write
from support.turns import shell, tree

LINES = "".join(f"{n}\n" for n in range(1, 10))
GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture
def turns(start, project):
    write(project / "f", LINES)
    return start(project)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_only_the_turns_own_changes_go_back(start, project):
    write(project / "backend/x", "old")
    write(project / "frontend/y", "old")
    turns = start(project / "frontend")
    turns.play("echo new > y; echo made > ../z")
    write(project / "backend/x", "by hand")
    write(project / "frontend/mine", "by hand")

    assert "delete   " + str(project / "z") in turns.undo()
    assert [(project / name).read_text() for name in ("backend/x", "frontend/mine", "frontend/y")] == [
        "by hand",
        "by hand",
        "old",
    ]
    turns.redo()
    assert (project / "backend/x").read_text() == "by hand"
    assert (project / "z").read_text() == "made\n"


def test_a_later_edit_elsewhere_in_the_file_is_kept(turns, project):
    with turns.turn():
        turns.write("f", LINES.replace("2", "agent").encode())
    edit(project / "f", "8", "mine")
    (project / "f").chmod(0o700)
    assert "keeps the changes made since" in turns.undo()
    assert (project / "f").read_text() == LINES.replace("8", "mine")
    assert (project / "f").stat().st_mode & 0o777 == 0o700


def test_a_clashing_edit_leaves_the_file_and_offers_the_old_version(turns, project):
    turns.play("echo agent > f; echo agent > made; mkdir folder")
    shell(project, "echo mine > f; echo mine >> made; touch folder/mine")
    before = tree(project)
    said = turns.undo()
    assert tree(project) == before
    assert "f: it has changed since" in said
    assert "folder: it holds other files" in said
    assert Path(re.search("not put back: (.*)", said)[1]).read_text() == LINES


def test_a_change_after_the_preview_stops_the_undo(turns, project):
    turns.play("echo agent > f")
    plan = turns.history.plan_undo()
    write(project / "f", "mine")
    with pytest.raises(BenthicError, match="changed since that preview"):
        turns.history.apply(plan)
    assert (project / "f").read_text() == "mine"


def test_nothing_goes_through_a_link_that_replaced_a_folder(turns, project, tmp_path):
    shell(project, "mkdir d; echo old > d/changed; echo old > d/gone")
    turns.play("echo new > d/changed; rm d/gone; echo new > d/made")
    shell(project, "mv d ../elsewhere; ln -s ../elsewhere d")
    before = tree(tmp_path)
    assert "d/gone: a link or a file has taken the place of its folder" in turns.undo()
    assert tree(tmp_path) == before


def test_a_hard_link_that_the_turn_made_is_not_written_through(turns, project, tmp_path):
    write(tmp_path / "outer", "outer")
    turns.play("echo again >> ../outer; ln -f ../outer f")
    turns.undo()
    assert (project / "f").read_text() == LINES
    assert (tmp_path / "outer").read_text() == "outeragain\n"


def test_git_is_never_touched_and_a_commit_is_mentioned(turns, project):
    shell(project, f"git init -q; git add f; {GIT} commit -qm one; git init -q inner; echo a > inner/a")
    turns.play(f"echo two > f; {GIT} commit -qam two; echo b > inner/a")
    repositories = tree(project / ".git"), tree(project / "inner/.git")
    assert ".git: changed, but commits and branches are never touched" in turns.undo()
    assert (tree(project / ".git"), tree(project / "inner/.git")) == repositories
    assert ((project / "f").read_text(), (project / "inner/a").read_text()) == (LINES, "a\n")

    with turns.turn():
        turns.write(".git/info/note", b"x")
    turns.undo()
    assert (project / ".git/info/note").exists()


def test_ignored_files_come_back_and_dependencies_are_named(turns, project):
    shell(project, "printf '.env\\nbuild/\\n' > .gitignore; echo KEY=1 > .env; mkdir build; touch build/o")
    turns.play("rm -r .env build; mkdir -p node_modules/x __pycache__")
    said = turns.undo()
    assert (project / ".env").read_text() == "KEY=1\n"
    assert (project / "build/o").exists()
    assert "node_modules: created, but dependencies are not covered" in said
    assert "__pycache__" not in said


def test_bytecode_does_not_keep_a_new_package_in_place(turns, project):
    with turns.turn():
        turns.write("package/a.py", b"")
        turns.run("mkdir package/__pycache__; touch package/__pycache__/a.pyc")
    turns.undo()
    assert not (project / "package").exists()


def test_what_the_turn_stopped_ignoring_is_not_deleted(turns, project):
    shell(project, "printf 'data/\\n*.bin\\n' > .gitignore; mkdir data; echo only > data/copy")
    (project / "model.bin").write_bytes(bytes(2_000_000))
    before = tree(project)
    turns.play("rm .gitignore")
    assert "Left" not in turns.undo()
    assert tree(project) == before


def test_what_the_turn_began_to_ignore_still_comes_back(turns, project):
    write(project / "src/deep/a", "old")
    before = tree(project)
    turns.play("echo src > .gitignore; echo new > src/deep/a; echo new > src/b")
    turns.undo()
    assert tree(project) == before


def test_a_file_that_was_moved_in_is_kept_but_an_unpacked_one_is_not(turns, project, tmp_path):
    shell(
        tmp_path, "echo thesis > only; echo lib > packed; touch -t 202001010000 only packed; tar cf t packed"
    )
    turns.play("mv ../only .")
    assert "only: it may have been moved here" in turns.undo()
    assert (project / "only").exists()
    turns.play("tar xf ../t")
    turns.undo()
    assert not (project / "packed").exists()


def test_a_folder_that_was_moved_in_stays_whole(turns, project, tmp_path):
    shell(tmp_path, "mkdir -p work/empty; echo only > work/a; cp project/f work/same; ln -s a work/link")
    before = tree(tmp_path / "work")
    time.sleep(0.05)
    turns.play("mv ../work .; rm f")
    turns.undo()
    assert tree(project / "work") == before
    assert (project / "f").exists()


def test_a_database_goes_back_whole_or_not_at_all(turns, project):
    shell(project, "printf '\\0a' > db; printf '\\0a' > db-wal")
    turns.play("printf '\\0b' > db; printf '\\0b' > db-wal")
    shell(project, "printf '\\0c' > db-wal")
    assert "db: it belongs with db-wal" in turns.undo()
    assert (project / "db").read_bytes() == b"\0b"


def test_file_tools_are_covered_in_ignored_folders_and_outside(turns, project, tmp_path):
    write(project / "node_modules/x/index.js", "old")
    before = tree(tmp_path)
    with turns.turn():
        turns.write("node_modules/x/index.js", b"patched")
        turns.write(tmp_path / "new/folder/file", b"new")
        turns.run("echo more >> node_modules/x/index.js")
    turns.undo()
    assert tree(tmp_path) == before


def test_an_ignored_working_folder_is_covered(start, project):
    write(project / ".gitignore", "scratch\n")
    write(project / "scratch/a", "old")
    turns = start(project / "scratch")
    turns.play("rm a")
    turns.undo()
    assert (project / "scratch/a").read_text() == "old"


def test_a_project_that_was_deleted_whole_comes_back(start, tmp_path):
    write(tmp_path / "p/src/a", "old")
    before = tree(tmp_path)
    turns = start(tmp_path / "p")
    turns.play("rm -r ../p")
    turns.undo()
    assert tree(tmp_path) == before


def test_a_change_that_keeps_size_and_time_is_seen(turns, project, monkeypatch):
    monkeypatch.setattr(scan, "stamp", lambda status: [status.st_size])  # a clock that hasn't ticked
    monkeypatch.setattr(scan, "SETTLED_NS", 600 * 10**9)
    turns.play("echo aaa > f")
    turns.play("touch -r f ../time; echo bbb > f; touch -r ../time f")
    turns.undo()
    assert (project / "f").read_text() == "aaa\n"


def test_edits_between_tool_calls_stay_the_users(turns, project, monkeypatch):
    monkeypatch.setattr(recorder, "FREE_SCAN_SECONDS", 60)
    monkeypatch.setattr(tracker, "FREE_SCAN_SECONDS", 60)
    write(project / "old", "x")
    with turns.turn():
        turns.run("sed s/1/first/ f > g; mv g f")
        edit(project / "f", "5", "mine")
        shell(project, "rm old; echo mine > new")
        turns.run("sed s/9/second/ f > g; mv g f")
        edit(project / "f", "3", "mine too")
    turns.undo()
    assert (project / "f").read_text() == LINES.replace("5", "mine").replace("3", "mine too")
    assert sorted(os.listdir(project)) == [".git", "f", "new"]


def test_in_a_large_project_they_are_told_apart_by_their_times(turns, project, slow_scans):
    with turns.turn():
        turns.run("echo agent > made")
        time.sleep(0.05)
        shell(project, "echo mine > new")
        edit(project / "f", "5", "mine")
        time.sleep(0.05)
        turns.write("f", (project / "f").read_bytes().replace(b"9", b"agent"))
        turns.run("echo agent >> made")
    assert "new: it was last changed while no tool was running" in turns.undo()
    assert sorted(os.listdir(project)) == [".git", "f", "new"]
    assert (project / "f").read_text() == LINES.replace("5", "mine")


def test_a_background_jobs_changes_count_as_the_turns(turns, project):
    with turns.turn():
        with turns.command():
            turns.jobs.add(1)
        write(project / "f", "from the job")
    assert "background job" in turns.undo()
    assert (project / "f").read_text() == LINES


def test_two_sessions_each_undo_their_own(turns, start, project):
    other = start(project, "two")
    with turns.turn(), turns.command():
        shell(project, "echo first > a")
        with other.turn():
            other.write("f", b"second")
        with pytest.raises(BenthicError, match="still running"):
            turns.history.plan_undo()
    turns.undo()
    assert (sorted(os.listdir(project)), (project / "f").read_text()) == ([".git", "f"], "second")
    other.undo()
    assert (project / "f").read_text() == LINES


def test_a_turn_is_passed_over_only_if_it_ran_no_command(turns, project):
    turns.play("touch feature")
    turns.play("touch ../outside")
    with turns.turn(), turns.command(""):  # a hook
        pass
    said = turns.undo()
    assert said.startswith('Undo "turn 2"') and "changed nothing that undo can see" in said
    assert turns.history.diffs(whole_session=False) == ["feature: created"]
    assert turns.undo().startswith('Undo "turn 1"')
    with pytest.raises(BenthicError, match="nothing to undo"):
        turns.undo()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("first_to_end", [0, 1])
def test_what_changed_while_two_sessions_ran_commands_is_neithers(
    turns, start, project, request, first_to_end, batched
):
    if batched:
        request.getfixturevalue("slow_scans")
    write(project / "old", "old")
    sessions, stacks = [turns, start(project, "two")], [ExitStack(), ExitStack()]
    for session, stack in zip(sessions, stacks, strict=True):
        stack.enter_context(session.turn())
        stack.enter_context(session.command("make"))
    shell(project, "echo theirs > f; echo theirs > new; rm old")
    stacks.pop(first_to_end).close()
    time.sleep(0.05)
    shell(project, "echo mine >> f; touch mine")
    stacks.pop().close()

    said = sessions[1 - first_to_end].undo()
    assert "new: another session's command was running too" in said
    sessions[first_to_end].undo()
    assert (sorted(os.listdir(project)), (project / "f").read_text()) == ([".git", "f", "new"], "theirs\n")


def test_a_deletion_goes_to_the_only_session_whose_command_deletes(turns, start, project):
    other = start(project, "two")
    with turns.turn(), turns.command("rm f"), other.turn(), other.command("pytest"):
        shell(project, "rm f")
    other.undo()
    assert not (project / "f").exists()
    turns.undo()
    assert (project / "f").read_text() == LINES


def test_another_sessions_command_between_two_of_ours_is_not_ours(turns, start, project, slow_scans):
    other = start(project, "two")
    with turns.turn():
        turns.run("touch a")
        other.play("rm f; touch theirs")
        turns.run("touch b")
    turns.undo()
    assert sorted(os.listdir(project)) == [".git", "theirs"]


def test_a_command_does_not_run_on_a_failure_that_the_gate_has_not_heard_of(turns, project):
    write(turns.settings.folder / "store.db", "not a database" * 100)
    running = partial(turns.recorder.running, "rm f", threading.Event(), lambda: None, needs_snapshot=True)
    with turns.turn():
        with pytest.raises(BenthicError, match=r"Not run\. There is no snapshot"), running():
            pytest.fail("the call ran")
        assert "no snapshot" in turns.recorder.why_no_snapshot()
        with running():
            pass


def test_undo_takes_back_a_redo_even_after_a_newer_turn(turns, project):
    turns.play("touch a")
    turns.undo()
    turns.play("touch b")
    turns.redo()
    turns.undo()
    assert sorted(os.listdir(project)) == [".git", "b", "f"]


def test_a_rewind_keeps_what_the_user_did_between_turns(turns, project):
    for old in "159":
        turns.play(f"sed s/{old}/agent/ f > g; mv g f")
        edit(project / "f", str(int(old) + 2), "mine")
    turns.apply(turns.history.plan_rewind(["t2", "t3"]))
    assert (project / "f").read_text().split() == ["agent", "2", "mine", "4", "5", "6", "mine", "8", "9"]


def test_turns_dropped_from_the_conversation_go_with_the_one_before(turns, project):
    turns.play("touch a")
    turns.play("touch b")
    turns.history.conversation_rewound("t1", ["t2"])
    turns.apply(turns.history.plan_rewind(["t1"]))
    assert sorted(os.listdir(project)) == [".git", "f"]


def test_diff_shows_the_last_turn_or_all(turns):
    turns.play("echo 10 >> f; mkdir d")
    turns.play("echo 11 >> f; chmod 700 f; printf '\\0' > binary")
    created, mode, lines = turns.history.diffs(whole_session=False)
    assert (created, mode[-6:], lines["added"]) == ("binary: created", "to 700", 1)
    *_, folder, _, lines = turns.history.diffs(whole_session=True)
    assert (folder, lines["added"]) == ("d/: created", 2)


def test_home_falls_back_to_the_file_tools_and_says_so(start, home):
    turns = start(home)
    with turns.turn():
        turns.write("notes", b"new")
        turns.run("touch by-command")
    assert len(turns.notices) == 1
    assert "file tools but not commands, because it is your home folder" in turns.notices[0]
    assert turns.notices[0] in turns.undo()
    assert sorted(os.listdir(home)) == [".deepagents", "by-command"]


def test_a_project_below_a_home_that_is_a_repository_is_covered(start, home):
    shell(home, "mkdir .git work; echo old > work/a")
    turns = start(home / "work")
    turns.play("rm a")
    turns.undo()
    assert (home / "work/a").exists()


def test_an_oversized_project_narrows_to_the_working_folder(start, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 10)
    shell(project, "mkdir big small; touch big/{1..20} small/a")
    turns = start(project / "small")
    turns.play("rm a")
    assert f"only in {project}/small" in turns.notices[0]
    turns.undo()
    assert (project / "small/a").exists()


def test_a_turn_that_makes_the_project_oversized_can_still_be_undone(turns, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 10)
    turns.play("mkdir out; touch out/{1..20}; echo new > f")
    assert "out: created, but it is too large" in turns.undo()
    assert (project / "f").read_text() == LINES


def test_a_failed_snapshot_is_reported_and_the_turn_goes_on(turns, project):
    write(turns.settings.folder / "store.db", "not a database" * 100)
    with turns.turn():
        turns.run("touch a")
        turns.write("b", b"")
    assert sorted(os.listdir(project)) == [".git", "a", "b", "f"]
    [notice] = turns.notices
    assert notice.startswith("Undo may not cover all of this turn.")
    assert f"Delete {turns.settings.folder}" in notice


def test_a_lasting_gap_is_told_once_and_a_failure_in_every_turn(start, home, project):
    gap, failing = start(home), start(project)
    write(failing.settings.folder / "store.db", "not a database" * 100)
    for turns in (gap, gap, failing, failing):
        turns.play("true")
    assert (len(gap.notices), len(failing.notices)) == (1, 2)


def test_a_turn_that_was_not_recorded_is_not_passed_over_in_silence(turns, project, monkeypatch):
    def full_disk(*args):
        raise OSError("No space left on device")

    turns.play("touch a")
    with monkeypatch.context() as patch:
        patch.setattr(tracker.Scan, "whole", full_disk)
        turns.play("touch b")
    assert "No space left" in turns.undo()
    assert (project / "a").exists()


def test_waiting_for_a_slow_snapshot_is_shown_and_can_be_cancelled(turns, start, project, monkeypatch):
    monkeypatch.setattr(recorder, "SLOW_SECONDS", 0)
    cancelled = threading.Event()
    with start(project, "two").history._history().contents():  # holds the store
        turns.recorder.begin_turn("t", "turn", print)
        with (
            pytest.raises(BenthicError, match="Not run"),
            turns.recorder.running("", cancelled, cancelled.set),
        ):
            pytest.fail("the call ran")


@pytest.mark.parametrize("dies_at", range(1, 7))
def test_an_undo_that_is_killed_can_be_finished_or_taken_back(turns, project, dies_at):
    shell(project, "mkdir -p d/e; echo a > d/e/a; echo b > b")
    before = tree(project)
    turns.play("rm -r d b; echo file > d; mkdir b; echo c > b/c; echo new > f")
    after = tree(project)
    script = f"""
import os, sys
from pathlib import Path
from support.turns import Turns
left = {dies_at}
def die(event, args):
    global left
    if event in ("os.rename", "os.rmdir", "os.chmod") and not (left := left - 1):
        os._exit(9)
turns = Turns(Path.cwd())
sys.addaudithook(die)
turns.undo()
"""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", script], cwd=project, env=env).returncode == 9
    if dies_at % 2:
        assert turns.redo().startswith("Take back the interrupted undo")
        assert tree(project) == after
    assert turns.undo().startswith("Undo" if dies_at % 2 else "Finish the interrupted undo")
    assert tree(project) == before
    turns.redo()
    assert tree(project) == after


def test_a_path_that_fails_is_reported_and_can_be_tried_again(turns, project, monkeypatch):
    def full_disk(*args):
        raise OSError(28, "No space left on device")

    turns.play("echo new > f; touch made")
    with monkeypatch.context() as patch:
        patch.setattr(restoring.os, "fsync", full_disk)
        assert "f: No space left on device\nFix that and undo again" in turns.undo()
    assert tree(project)["f"][1] == b"new\n"
    turns.undo()
    assert (sorted(os.listdir(project)), (project / "f").read_text()) == ([".git", "f"], LINES)


def test_read_only_and_closed_folders_come_back(turns, project):
    shell(project, "mkdir fixed shut; echo a > fixed/a; echo b > shut/b; chmod 555 fixed")
    before = tree(project)
    turns.play("chmod u+w fixed; rm fixed/a; chmod 555 fixed; chmod 0 shut")
    turns.undo()
    assert tree(project) == before


@pytest.mark.parametrize(
    "command",
    [
        "echo new > f; echo new > ../lib/a; rm -r ../lib/data; mkdir ../lib/made",
        "mv ../lib/a ../lib/data .; mv f ../lib",
        "rm -r ../lib",
    ],
)
@pytest.mark.parametrize("added", [["lib"], ["lib", "lib/data"], ["."]])
def test_commands_are_undone_in_added_folders(start, tmp_path, command, added):
    work = tmp_path / "work"
    for name, text in {"app/f": "f", "lib/a": "a", "lib/data/b": "b", "lib/.gitignore": "data"}.items():
        write(work / name, text)
    (work / "lib/data/large").write_bytes(bytes(scan.FILE_BYTES + 1))
    turns, before = start(work / "app", added=[(work / name).resolve() for name in added]), tree(work)
    with turns.turn():
        turns.run(command)
        turns.write(work / "lib/a", b"by a tool")
    after = tree(work)

    turns.undo()
    assert tree(work) == before and not turns.notices
    turns.redo()
    assert tree(work) == after


def test_an_added_folder_that_is_too_large_costs_the_project_nothing(start, project, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 20)
    write(project / "f", "old")
    lib = write(tmp_path / "lib/a", "old").parent
    turns = start(project, added=[lib])
    turns.play(f"echo new | tee f {lib}/a; touch {lib}/{{1..30}}")  # it outgrows the limit during the turn
    turns.undo()
    assert (project / "f").read_text() == (lib / "a").read_text() == "old"

    shell(lib, "touch {1..30}")
    turns.play("echo new > f")
    assert f"only in {project}, not all of {lib} and {project}: it has over 20 files" in turns.notices[-1]
    turns.undo()
    assert (project / "f").read_text() == "old"


def test_a_diff_names_a_deleted_file_once_and_a_commit_as_what_it_is(turns, project):
    shell(project, f"git init -q; git add f; {GIT} commit -qm first")
    turns.play(f"rm f; {GIT} commit -qam second")
    moved, deleted = turns.history.diffs(whole_session=False)
    assert moved == ".git/: git's history or branch changed"
    assert (deleted["path"], deleted["deleted"], deleted["removed"]) == ("f", True, 9)
