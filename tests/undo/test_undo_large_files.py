import os
import random
import re
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from benthic.undo import pruning, scan, vault
from benthic.undo.at_risk import FilesAtRisk
from benthic.undo.recorder import LOST
from support.dcode import write
from support.turns import shell, tree

BIG = random.Random(0).randbytes(300_000)


@pytest.fixture
def files(project, monkeypatch):
    """A large file and an ignored folder, none of which is copied."""
    monkeypatch.setattr(scan, "FILE_BYTES", 1000)
    monkeypatch.setattr(scan, "IGNORED_BYTES", 0)
    monkeypatch.setattr(vault, "_clone", lambda source, target: False)
    shell(project, "echo data/ > .gitignore; mkdir -p data/raw; echo 1 > data/a; echo 2 > data/raw/b")
    shell(project, "touch -r data/a data/raw/b")  # as in an archive, where only the inode tells them apart
    (project / "big").write_bytes(BIG)
    return tree(project)


@pytest.fixture
def turns(files, start, project):
    return start(project)


@pytest.fixture
def no_spares(monkeypatch):
    """As when a program writes into a file that its command doesn't name."""
    monkeypatch.setattr(vault, "MAX_SPARES", 0)


@pytest.fixture
def other_disk(home):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == home.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (home / ".deepagents").mkdir(exist_ok=True)
        (home / ".deepagents/.benthic").symlink_to(folder)
        yield


def link_counts(project):
    return {file.stat().st_nlink for file in project.rglob("*") if file.is_file()}


@pytest.mark.parametrize("disks", [1, 2])
@pytest.mark.parametrize(
    "command",
    [
        "rm -r big data",
        "gzip big; gzip -r data",
        "cp -r data dataset && rm -r data",
        "mv big moved; mv data/raw data/cooked",
        "mv data/a x; mv data/raw/b data/a; mv x data/raw/b",
        "sed 1d big > new; mv new big",
        "cat big big > twice",
        "chmod 600 big",
        ": > big",
        "cp data/a big; echo more | tee -a data/raw/b",
        "printf X | dd of=big conv=notrunc; rm big",
        "python3 -c \"open('data/raw/b', 'r+').write('9')\"",
    ],
)
def test_held_files_go_back_and_forth_and_keep_no_second_name(request, files, start, project, command, disks):
    if disks == 2:
        request.getfixturevalue("other_disk")
    turns = start(project)
    turns.play(command)
    after = tree(project)
    for step, wanted in [(turns.undo, files), (turns.redo, after), (turns.undo, files)]:
        assert link_counts(project) == {1}
        said = step()
        assert tree(project) == wanted, said
    assert turns.notices == []


@pytest.mark.parametrize("command", ["rm big", "cksum big && rm big"])
def test_a_deleted_file_comes_back_as_the_very_file(turns, project, command):
    inode = (project / "big").stat().st_ino
    turns.play(command)
    turns.undo()
    assert (project / "big").stat().st_ino == inode
    assert pruning.disk_use(turns.settings.folder / "vault") == 0


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("damage", [": > big", "printf X | dd of=big conv=notrunc; rm big"])
@pytest.mark.usefixtures("no_spares")
def test_a_write_in_place_is_told_at_once_and_undo_deletes_nothing(turns, project, request, damage, batched):
    if batched:
        request.getfixturevalue("slow_scans")
    with turns.turn():
        turns.run("cp big backup; echo new > note; rm data/a")
        with turns.command() as remarks:
            shell(project, damage)
        assert remarks == turns.notices == [f"{LOST} big."]
    damaged = tree(project).get("big")
    said = turns.undo()
    assert "and there is no copy" in said and "backup: it may hold the only copy" in said
    assert tree(project).get("big") == damaged
    assert (project / "backup").read_bytes() == BIG
    assert (project / "note").exists() and (project / "data/a").exists()


@pytest.mark.parametrize("before", ["true", "mv data moved; mv moved data"])
@pytest.mark.usefixtures("no_spares")
def test_a_write_in_place_among_very_many_files_is_told_at_once(
    turns, project, slow_scans, monkeypatch, before
):
    monkeypatch.setattr(vault, "ALWAYS_CHECKED", 0)
    with turns.turn():
        turns.run(before)
        turns.run("echo more >> data/raw/b")
        assert turns.notices == [f"{LOST} data/raw/b."]
        turns.run("mv data moved")
        turns.run("echo more >> moved/a")
        assert turns.notices[1:] == [f"{LOST} data/a."]


@pytest.mark.usefixtures("no_spares")
def test_a_write_in_place_is_told_though_the_watch_overflowed(turns, project, monkeypatch):
    monkeypatch.setattr(vault, "ALWAYS_CHECKED", 0)
    turns.play("for n in {1..20000}; do : > data/a$((n % 2)); done; echo more >> data/raw/b")
    assert turns.notices == [f"{LOST} data/raw/b."]


def test_a_held_files_new_mode_is_the_turns_though_the_guard_touched_it_later(
    turns, files, project, slow_scans
):
    with turns.turn():
        turns.run("chmod 600 big")
        time.sleep(0.03)
        turns.recorder._turn.state.guard.prepare_for("gzip big")  # as if the next command were slow to start
        time.sleep(0.03)
    turns.undo()
    assert tree(project) == files


@pytest.mark.usefixtures("no_spares")
def test_a_reflink_outlives_a_write_in_place(turns, files, project, monkeypatch):
    def clone(source, target):
        shell(project, f"cp -p {source} {target}")
        return True

    monkeypatch.setattr(vault, "_clone", clone)
    monkeypatch.setattr(vault, "_CLONE_BYTES", 0)
    turns.play(": > big")
    turns.undo()
    assert (tree(project), turns.notices) == (files, [])


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("sort -o a.csv a.csv", "/in/a.csv /out/a.csv"),
        ("make report > out/a.csv", "/out/a.csv /in/a.csv"),
        ("for f in */*.csv; do : > $f; done", "/in/a.csv /in/my data.csv /out/a.csv"),
        (r"truncate -s0 my\ data.csv", "/in/my data.csv"),
        ("git show HEAD:x \\\n > b", "/in/b"),
        ("cat $(tool b)", "/in/b"),
        ("cd in && rm a.csv; mv b c | head a.csv", ""),
        ("build --data.csv a.csv.gz b-c 2*3", ""),
    ],
)
def test_a_command_puts_at_risk_the_files_that_it_names(command, named):
    files = FilesAtRisk(["/in/a.csv", "/out/a.csv", "/in/b", "/in/my data.csv"])
    assert " ".join(files.named_in(command)) == named


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_that_a_script_empties_comes_back(turns, project, journal):
    def sql(statements):
        with closing(sqlite3.connect(project / "data/dev.sqlite3")) as db:
            return db.executescript(statements).execute("SELECT count(*) FROM users").fetchone()[0]

    sql(f"PRAGMA journal_mode = {journal}; CREATE TABLE users (name); INSERT INTO users VALUES ('ada')")
    with turns.turn(), turns.command("python manage.py flush"):
        assert sql("DELETE FROM users") == 0
    turns.undo()
    assert (sql(""), turns.notices) == (1, [])
    turns.redo()
    assert sql("") == 0


def test_each_turns_write_in_place_is_undone_in_its_turn(turns, project):
    for line in "abc":
        with turns.turn():
            turns.run(f"echo {line} >> big")
            turns.run(f"echo {line} >> big")
    for tail in (b"a\na\nb\nb\n", b"a\na\n", b""):
        turns.undo()
        assert (project / "big").read_bytes() == BIG + tail


def test_spare_copies_keep_to_the_allowance_and_go_if_unused(home, files, start, project):
    write(home / ".deepagents/config.toml", "[undo]\nmax_disk_mb = 1\n")
    turns = start(project)
    turns.play("cksum big")
    assert not list(turns.settings.folder.rglob(f"*{vault.SPARE}"))
    for _ in range(6):
        turns.play("echo more >> big")
        pruning.tidy(turns.settings, lambda: None)
        assert pruning.disk_use(turns.settings.folder) <= 1_000_000
    turns.undo()
    assert (project / "big").read_bytes() == BIG + b"more\n" * 5
    (project / "big").write_bytes(BIG * 2)
    turns.play(": > big")
    assert turns.notices == [f"{LOST} big."]


def test_a_saved_file_that_was_changed_through_another_name_is_not_restored(turns, project, tmp_path):
    turns.play("mv big ../elsewhere")
    shell(tmp_path, "echo more >> elsewhere")
    assert "big: deleted, and there is no copy" in turns.undo()
    assert not (project / "big").exists()


def test_a_growing_log_and_the_turns_own_files_are_no_loss(turns, project):
    (project / "server.log").write_bytes(BIG)
    with turns.turn():
        turns.run("echo more >> server.log; cp big made")
        turns.run("echo more >> made")
    turns.undo()
    assert turns.notices == [] and not (project / "made").exists()


def test_a_file_tool_still_replaces_a_held_file_in_one_step(turns, files, project):
    inode = (project / "big").stat().st_ino
    with turns.turn():
        turns.run("touch a")
        turns.write("big", b"small")
    assert (project / "big").stat().st_ino != inode
    turns.undo()
    assert (tree(project), turns.notices) == (files, [])


def test_a_file_whose_place_is_taken_is_offered(turns, project):
    turns.play("rm big")
    write(project / "big", "mine")
    assert Path(re.search("not put back: (.*)", turns.undo())[1]).read_bytes() == BIG


def test_files_that_cannot_be_held_are_told_of_before_and_after(other_disk, turns, project, monkeypatch):
    monkeypatch.setattr(vault, "MAX_DESCRIPTORS", 1)
    turns.play("tar cf all.tar big data; rm -r big data")
    assert "can't guard 2 large or ignored files" in turns.notices[0]
    assert turns.notices[1] == f"{LOST} data/a, data/raw/b."
    turns.undo()
    assert (project / "big").read_bytes() == BIG and (project / "all.tar").exists()


def test_a_crowded_ignored_folder_is_left_out_and_the_rest_is_covered(turns, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_IGNORED_ENTRIES", 2)
    turns.play("cp -r data dataset; rm -r data big")
    assert "too many ignored files" in turns.notices[0] and turns.notices[1] == f"{LOST} data."
    turns.undo()
    assert (project / "big").exists() and (project / "dataset/raw/b").exists()


def test_a_deleted_file_over_the_cap_gets_a_day_and_is_then_freed(home, files, start, project, monkeypatch):
    write(home / ".deepagents/config.toml", "[undo]\nmax_disk_mb = 1\n")
    (project / "big").write_bytes(BIG * 10)
    turns = start(project)
    with turns.turn():
        turns.run("touch a")
        assert pruning.disk_use(turns.settings.folder) < 1_000_000
    turns.play("rm big")
    turns.play("touch b")
    pruning.tidy(turns.settings, lambda: None)
    assert pruning.disk_use(turns.settings.folder) > 3_000_000

    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    pruning.tidy(turns.settings, lambda: None)
    assert pruning.disk_use(turns.settings.folder) < 1_000_000
    turns.undo()
    assert "big: deleted, and there is no copy" in turns.undo()


def test_deleting_the_thread_frees_its_held_files(turns):
    turns.play("rm big")
    pruning.forget_thread(turns.settings.folder.parent, "one")
    assert os.listdir(turns.settings.folder / "vault") == []
