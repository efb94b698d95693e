import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benthic.base import safe_write
from benthic.base.errors import BenthicError
from benthic.workspace.local_files import LocalFiles

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
NOBODY = 65534


def put(path, data):
    LocalFiles(path.parent).update(str(path), lambda _: data)


def child(folder, script):
    start = "import os, resource, signal\nfrom benthic.workspace.local_files import LocalFiles\n"
    start += "files = LocalFiles('.')\n"
    return subprocess.Popen(
        [sys.executable, "-c", start + script], cwd=folder, stderr=subprocess.PIPE, text=True
    )


def names(folder):
    return sorted(set(os.listdir(folder)) - {".git"})


def test_a_write_keeps_links_and_mode_and_leaves_nothing_behind(project):
    real = project / "real"
    real.write_text("old text")
    real.chmod(0o751)
    (project / "soft").symlink_to("real")
    put(project / "soft", b"one")
    assert (project / "soft").is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o7777) == (b"one", 0o751)
    os.link(real, project / "hard")
    put(project / "hard", b"2")
    assert real.read_bytes() == b"2"
    assert names(project) == ["hard", "real", "soft"]


def test_a_new_file_follows_the_umask_and_may_have_the_longest_name(project):
    assert child(project, "os.umask(0o027); files.update('n' * 255, lambda _: b'x')").communicate()[1] == ""
    assert (project / ("n" * 255)).stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(sys.platform != "linux", reason="Python reads extended attributes on Linux only")
def test_extended_attributes_are_kept(project):
    (project / "f").touch()
    try:
        os.setxattr(project / "f", "user.tag", b"kept")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    put(project / "f", b"x")
    assert os.getxattr(project / "f", "user.tag") == b"kept"


@needs_root
def test_the_owner_is_kept_by_root_and_by_a_user_who_cannot_give_files_away():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o777)
        (folder / "closed").mkdir(0o755)
        for path in (folder / "f", folder / "closed/f"):
            path.touch()
            path.chmod(0o666)
            os.chown(path, 1234, 5678)
            put(path, b"by root")
            script = f"os.setuid({NOBODY}); files.update({str(path)!r}, lambda old: old + b', by nobody')"
            assert child(folder, script).communicate()[1] == ""
            assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == (
                "by root, by nobody",
                1234,
                5678,
            )
        assert names(folder) == ["closed", "f"]


def test_a_read_only_file_is_refused(project):
    (project / "f").write_text("old")
    (project / "f").chmod(0o444)
    with pytest.raises(BenthicError, match="read-only"):
        put(project / "f", b"new")
    assert (project / "f").read_text() == "old"


def test_a_file_where_a_folder_is_needed_is_explained(project):
    (project / "f").touch()
    with pytest.raises(BenthicError, match="part of its folder path is a file"):
        put(project / "f/g/h", b"x")


@pytest.mark.parametrize("linked", [False, True])
def test_updates_from_many_processes_all_land(project, linked):
    if linked:
        (project / "f").touch()
        os.link(project / "f", project / "g")
    script = "for _ in range(20): files.update({!r}, lambda old: (old or b'') + b'{}')"
    writers = [child(project, script.format("g" if linked and n % 2 else "f", n)) for n in range(5)]
    assert [writer.communicate()[1] for writer in writers] == [""] * 5
    assert sorted((project / "f").read_text()) == sorted("01234" * 20)
    assert names(project) == ["f", "g"][: 1 + linked]


@pytest.mark.parametrize("exists", [False, True])
def test_a_save_by_an_editor_in_the_middle_of_an_update_is_not_lost(project, exists):
    if exists:
        (project / "f").write_bytes(b"old")

    def change(old):
        if old != b"theirs":
            (project / "f").write_bytes(b"theirs")
        return (old or b"") + b", ours"

    LocalFiles(project).update(str(project / "f"), change)
    assert (project / "f").read_bytes() == b"theirs, ours"


def test_a_lock_that_is_never_released_ends_in_an_error(project, monkeypatch):
    monkeypatch.setattr(safe_write, "WAIT_SECONDS", 0.05)
    with open(project / "f", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(BenthicError, match="locked"):
            put(project / "f", b"x")


@pytest.mark.parametrize("linked", [False, True])
def test_a_write_that_runs_out_of_room_leaves_the_old_file(project, linked):
    (project / "f").write_text("old")
    if linked:
        os.link(project / "f", project / "g")
    script = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); files.update('f', lambda _: b'x' * 999)"
    assert "File too large" in child(project, script).communicate()[1]
    assert (project / "f").read_text() == "old"
    assert names(project) == ["f", "g"][: 1 + linked]


# Python ignores the signal for a file past its size limit. By default it kills, in the middle of the write.
CRASH = """
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
files.update('f', lambda _: b'x' * 999)
"""


def crash(project):
    process = child(project, CRASH)
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ


def test_a_crash_in_the_middle_of_a_write_leaves_no_half_file_and_no_lock(project):
    crash(project)
    assert not (project / "f").exists()
    put(project / "f", b"old")
    crash(project)
    assert (project / "f").read_text() == "old"
    put(project / "f", b"new")
    assert (project / "f").read_text() == "new"


def test_a_crash_while_writing_a_hard_linked_file_leaves_its_old_text_beside_it(project):
    (project / "f").write_text("old")
    os.link(project / "f", project / "g")
    crash(project)
    assert [copy.read_text() for copy in project.glob(".benthic-recovery-*/f")] == ["old"]
