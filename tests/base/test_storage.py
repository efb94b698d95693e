import sqlite3

import pytest

from benthic.base.storage import storage_error, write_private


def test_a_failed_private_write_leaves_no_draft(tmp_path):
    (tmp_path / "keys").mkdir()
    with pytest.raises(IsADirectoryError):
        write_private(tmp_path / "keys", "secret")
    assert [each.name for each in tmp_path.iterdir()] == ["keys"]


def test_a_private_write_replaces_the_file_with_one_that_only_its_owner_reads(tmp_path):
    (file := tmp_path / "keys").write_text("old")
    write_private(file, "new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)


def test_stored_text_that_is_not_utf_8_gets_an_error_of_ours():
    db = sqlite3.connect(":memory:")
    with pytest.raises(sqlite3.Error) as raised:
        db.execute("SELECT CAST(x'ff' AS TEXT)").fetchone()
    db.close()
    assert "Can't use threads.db: Could not decode" in str(storage_error("threads.db", raised.value))
