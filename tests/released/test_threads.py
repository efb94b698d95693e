import re
import sqlite3
import time
from contextlib import closing

import pytest

from support.model_server import Call

NEVER_FINISHED = re.compile(r"cut off|not run|n't run|never ran|not approved|interrupted", re.IGNORECASE)


def make_snapshots_recent(root, facts):
    """Turns expire after 30 days, and the fixtures will be older."""
    for file in root.glob("home/.deepagents/.benthic/snapshots/*/store.db"):
        with closing(sqlite3.connect(file)) as store, store:
            store.execute("UPDATE records SET time = time + ?", (time.time() - facts["written"],))


@pytest.fixture
def threads(restore, root, server):
    facts = restore("0.1.0/threads")
    make_snapshots_recent(root, facts)
    server.sign_with("responses", facts["signing_secret"].encode())
    yield facts["threads"]
    # A retry without a refused part would hide its loss. A 404 only says that the model is retired.
    assert not [rejection for rejection in server.rejections if rejection.status != 404]


def test_threads_are_listed_and_found(threads, dcode, root):
    assert {thread["id"]: (thread["title"], thread["cwd"]) for thread in dcode.threads()} == {
        threads["finished"]: ("Plan the harbour works", str(root / "finished")),
        threads["retired"]: ("How deep?", str(root / "retired")),
        threads["waiting"]: ("Make a file", str(root / "waiting")),
        threads["killed"]: ("Run the long job", str(root / "killed")),
    }
    assert [found["id"] for found in dcode.events("threads", "search", "fathom")] == [threads["retired"]]


def test_a_finished_thread_goes_on_with_all_that_it_held(threads, terminal, server, root):
    tty = terminal("-y", "-r", threads["finished"], until="Raised the tide.")
    server.script(Call("edit_file", file_path="tides.py", old_string="2", new_string="3"))
    server.respond = "Raised again."
    tty.wait_idle()
    tty.submit("Higher")
    tty.wait_for("Raised again.")

    request = server.requests[0]
    assert "The summary: the harbour was surveyed." in request.text and "calm water" not in request.text
    assert "Dredge the channel" in request.text
    assert "Raise the tide" in request.text and "Raised the tide." in request.text
    edited, delegated = request.results[-2:]
    assert "tides.py" in edited and "There are seven buoys." in delegated
    [reasoning] = [item for item in request.body["input"] if item.get("type") == "reasoning"]
    assert reasoning["encrypted_content"]
    assert (root / "finished/tides.py").read_text() == "height = 3\n"


def test_a_thread_on_the_retired_default_goes_on_with_its_successor(threads, dcode, server, root):
    server.retire("claude-sonnet-4-5-20250929")
    (root / "retired/depth.txt").write_text("the user's own\n")
    server.script(Call("write_file", file_path="depth.txt", content="10 fm\n"), "Stopped.")
    assert "Stopped." in dcode("-r", threads["retired"], "-y", "-n", "Deepen it", wire="anthropic").stdout
    request = server.requests[-1]
    assert request.model == "claude-sonnet-5-5"
    assert "9 fm" in request.results[0] and "It is nine fathoms." in request.text
    # The thread still knows which version of the file it read.
    assert "changed" in request.results[1] and (root / "retired/depth.txt").read_text() == "the user's own\n"


def test_a_call_that_waited_for_approval_never_runs_and_the_model_is_told(threads, dcode, server, root):
    server.script("Understood.")
    dcode("-r", threads["waiting"], "-y", "-n", "Go on")
    [result] = server.requests[0].results
    assert NEVER_FINISHED.search(result) and "touch unapproved" in server.requests[0].text
    assert not (root / "waiting/unapproved").exists()


def test_a_killed_command_is_not_run_again_and_can_be_undone(threads, dcode, server, root):
    server.script("Understood.")
    dcode("-r", threads["killed"], "-y", "-n", "Go on")
    [result] = server.requests[0].results
    assert NEVER_FINISHED.search(result)
    assert (root / "killed/runs.txt").read_text() == "once\n"

    dcode("undo", "--yes", cwd=root / "killed")
    assert files_in(root / "killed") == {"chart.txt": b"reef\n"}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_undo_and_redo_restore_the_stored_bytes(restore, dcode, root):
    make_snapshots_recent(root, restore("0.1.0/snapshots"))
    folder = dcode.cwd = root / "project"
    tidied = {"a.py": b"x = 2\r\n", "link": b"x = 2\r\n"}

    dcode("redo", "--yes")  # of an undo that the release made
    assert files_in(folder) == tidied | {"later.txt": b"later\n"}
    dcode("undo", "--yes")
    dcode("undo", "--yes")
    original = {"a.py": b"x = 1\r\n", "logo.bin": b"\x00\xff\xfe", "notes/keep.txt": "précieux".encode()}
    assert files_in(folder) == original and (folder / "a.py").stat().st_mode & 0o777 == 0o644
    dcode("redo", "--yes")
    assert files_in(folder) == tidied and (folder / "a.py").stat().st_mode & 0o777 == 0o755
    assert (folder / "link").is_symlink() and not (folder / "notes").exists()
