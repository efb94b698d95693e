import os
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from benthic.base.errors import BenthicError
from benthic.undo import pruning, scan, store
from benthic.undo.store import capture
from support.dcode import write
from support.turns import Turns, tree


def noise(seed, size=200_000):
    return random.Random(seed).randbytes(size)


def write_versions(folder, seeds, thread="one"):
    with closing((turns := Turns(folder, thread)).recorder):
        for seed in seeds:
            with turns.turn():
                turns.write("data", noise(seed))
    return turns


def test_disk_use_stays_under_the_cap_and_the_newest_turns_are_kept(home, project, tmp_path):
    write(home / ".deepagents/config.toml", "[undo]\nmax_disk_mb = 2\n")
    (tmp_path / "other").mkdir()
    other = write_versions(tmp_path / "other", range(100, 104))
    turns = write_versions(project, range(20))
    assert pruning.disk_use(turns.settings.folder.parent) <= 2_000_000

    with pytest.raises(BenthicError, match="pruned"):
        other.undo()
    turns.undo()
    assert (project / "data").read_bytes() == noise(18)
    assert "were pruned" in turns.apply(turns.history.plan_rewind([f"t{n}" for n in range(1, 21)]))


def test_old_turns_are_pruned(project, monkeypatch):
    old = write_versions(project, [1, 2])
    later = time.time() + (pruning.KEEP_DAYS + 1) * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    pruning.tidy(old.settings, lambda: None)
    assert pruning.disk_use(old.settings.folder) < 100_000
    assert (project / "data").read_bytes() == noise(2)


def test_deleting_a_thread_frees_its_snapshots_and_no_others(project):
    write_versions(project, range(10))
    kept = write_versions(project, [10], thread="two")
    pruning.forget_thread(kept.settings.folder.parent, "one")
    assert pruning.disk_use(kept.settings.folder) < 700_000
    kept.undo()
    assert (project / "data").read_bytes() == noise(9)


def test_pruning_from_another_session_spares_a_running_turn(project):
    write(project / "a", "old")
    with closing((turns := Turns(project)).recorder):
        with turns.turn():
            turns.run("true")
            pruning._shrink(turns.settings.folder, pruning._drop_cache)
            with turns.command():
                pruning._shrink(turns.settings.folder, pruning._drop_cache)
                (project / "a").unlink()
        turns.undo()
    assert (project / "a").read_text() == "old"


def test_unchanged_files_are_not_read_again_by_a_later_session(project, monkeypatch):
    monkeypatch.setattr(scan, "SETTLED_NS", 0)
    for name in ("a", "d/b", "d/c"):
        write(project / name, name)
    with closing((turns := Turns(project)).recorder):
        turns.play("true")
    write(project / "d/c", "changed")
    read, real = [], capture
    monkeypatch.setattr(scan, "capture", lambda store, path, s: read.append(path) or real(store, path, s))
    with closing((turns := Turns(project)).recorder):
        turns.play("true")
    assert read == [str(project / "d/c")]


def test_an_open_session_goes_on_recording_after_the_store_is_deleted(project):
    with closing((turns := Turns(project)).recorder):
        turns.play("touch a")
        turns.recorder._worker.submit(shutil.rmtree, turns.settings.folder.parent).result()
        write_versions(project, [1], thread="two")
        turns.play("rm a")
        turns.undo()
    assert (project / "a").exists()


def test_the_store_is_private_and_nothing_is_left_in_the_project(project):
    turns = write_versions(project, [1])
    assert sorted(tree(project)) == [".git", "data"]
    for path in (turns.settings.folder.parent, turns.settings.folder, turns.settings.folder / "store.db"):
        assert os.stat(path).st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "newer Benthic"), ("UPDATE objects SET data = x'00'", "damaged")],
)
def test_a_store_that_cannot_be_trusted_changes_no_file(project, statement, message):
    turns = write_versions(project, [1, 2])
    with closing(sqlite3.connect(turns.settings.folder / "store.db")) as db, db:
        db.execute(statement)
    with pytest.raises(BenthicError, match=message):
        turns.undo()
    assert (project / "data").read_bytes() == noise(2)


def test_a_store_in_the_first_format_is_migrated_and_goes_on_recording(project):
    turns = write_versions(project, [1, 2])
    file = turns.settings.folder / "store.db"
    current = file.rename(file.with_name("current.db"))
    with closing(sqlite3.connect(file)) as db:
        db.executescript(f"{store._FORMAT_1}; PRAGMA user_version = 1; ATTACH '{current}' AS current")
        for table in ("objects", "folders", "stamps", "records", "changes"):
            columns = ", ".join(row[1] for row in db.execute(f"PRAGMA main.table_info({table})"))
            db.execute(f"INSERT INTO main.{table} SELECT {columns} FROM current.{table}")
        db.commit()
    with closing((turns := Turns(project)).recorder):
        turns.play("rm data")
        turns.undo()
        turns.undo()
    assert (project / "data").read_bytes() == noise(1)
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_senseless_cap_is_refused(home, project):
    write(home / ".deepagents/config.toml", "[undo]\nmax_disk_mb = 0\n")
    with pytest.raises(BenthicError, match="max_disk_mb must be 1 or more"):
        Turns(project)
