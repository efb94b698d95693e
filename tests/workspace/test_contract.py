"""What every workspace must do alike, seen through the tools."""

import io
import os
import random
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from benthic.base.errors import BenthicError
from benthic.confine.shell import ConfinedShell
from benthic.tools.jobs import Jobs
from benthic.workspace.files import CHUNK_BYTES, RoutedFiles
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.local_shell import LocalShell
from support.file_conversation import make_files
from support.machine import Machine, Tools, connected, settings_for
from support.waiting import eventually

# It shows that it lives by growing a file, since a confined command's process ids are its own.
TICKER = "while echo >> ticks; do sleep 0.02; done"


@pytest.fixture(params=["local", "confined", "remote"])
def tools(request, project, tmp_path):
    if request.param == "remote":
        machine = Machine(tmp_path / "machine")
        (machine.cwd / ".git").mkdir()
        with connected(machine) as connection, closing(connection.shell()) as shell:
            yield Tools(RoutedFiles(connection.files, [project], LocalFiles(project)), shell)
        return
    settings = settings_for(project)
    with closing(LocalShell(settings.launch_env)) as shell:
        if request.param == "local":
            yield Tools(LocalFiles(project), shell)
            return
        if not (shutil.which("bwrap") or shutil.which("sandbox-exec")):
            pytest.skip("bubblewrap is not installed")
        with closing(ConfinedShell(shell, settings)) as confined:
            confined.start()
            assert confined.ready, confined.problem
            confinement = SimpleNamespace(
                shell=confined,
                is_on=True,
                shell_with=confined.granting,
                access_for=lambda command, cwd, asked: frozenset(asked),
                hint=lambda action, result: "",
            )
            yield Tools(LocalFiles(project), shell, confinement)


@pytest.fixture
def root(tools):
    return Path(tools.files.cwd)


def ticking(root):
    before = (root / "ticks").stat().st_size
    threading.Event().wait(0.2)
    return (root / "ticks").stat().st_size > before


def test_files_and_commands_see_the_same_bytes(tools, root):
    name, text = "new dir/it's $(odd) `é`\n*.txt", "quote ' \" $HOME \\ `id` \0 ☃\nno newline"
    tools.write(name, text)
    assert (root / name).read_bytes() == text.encode()
    assert tools.run("cat new*/* | wc -c").split()[0] == str(len(text.encode()))
    tools.run(r"printf 'made by\r\na command\r\n' > made.txt; printf x > $'\xff.bin'")
    assert tools.read("made.txt") == "1|made by\n2|a command"
    assert "made.txt (20 bytes)" in tools.text("ls")


def test_edits_keep_encoding_mode_and_links(tools, root):
    make_files(root, {"wide": "\ufeffone\r\ntwo\r\n".encode("utf-16-le"), "old": b"caf\xe9 one\n"})
    (root / "old").chmod(0o751)
    (root / "soft").symlink_to("old")
    os.link(root / "wide", root / "hard")
    tools.edit("soft", "one", "two")
    tools.edit("hard", "one", "1")
    assert (root / "old").read_bytes() == b"caf\xe9 two\n" and (root / "soft").is_symlink()
    assert stat.S_IMODE((root / "old").stat().st_mode) == 0o751
    assert (root / "wide").read_bytes() == "\ufeff1\r\ntwo\r\n".encode("utf-16-le")
    assert tools.action("edit_file", file_path="soft", old_string="a", new_string="b").path == str(
        root / "old"
    )
    assert sorted(os.listdir(root)) == [".git", "hard", "old", "soft", "wide"]


def test_a_change_that_was_not_seen_is_not_overwritten(tools, root):
    tools.write("a", "first\n")
    tools.run("echo second >> a")
    with pytest.raises(BenthicError, match="changed since you read it"):
        tools.write("a", "third\n")
    tools.read("a")
    tools.write("a", "")
    assert (root / "a").read_bytes() == b""


def test_parallel_edits_all_land(tools, root):
    tools.write("a", "".join(f"<{n}>\n" for n in range(5)))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda n: tools.edit("a", f"<{n}>", f"[{n}]"), range(5)))
    assert (root / "a").read_text() == "".join(f"[{n}]\n" for n in range(5))


def test_failures_are_the_same_errors(tools, root):
    make_files(root, {"folder/fixed": "text"})
    (root / "folder/fixed").chmod(0o444)
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    for attempt, message in [
        (lambda: tools.read("missing"), "does not exist"),
        (lambda: tools.read("folder"), "is a folder"),
        (lambda: tools.read("pipe"), "not a regular file"),
        (lambda: tools.read("a\0b"), "not a valid path"),
        (lambda: tools.write("pipe", "x"), "not a regular file"),
        (lambda: tools.write("folder/fixed", "x"), "read-only"),
        (lambda: tools.write("folder/fixed/below", "x"), "is a file"),
        (lambda: tools.text("glob", pattern="*", path="missing"), "does not exist"),
        (lambda: tools.run("echo \0"), "NUL byte"),
        (lambda: tools.text("read_job", job_id=7), "no job 7"),
    ]:
        with pytest.raises(BenthicError, match=message):
            attempt()
    with pytest.raises(OSError, match="Too many levels"):
        tools.read("loop")


def test_large_files_are_exact_and_huge_ones_are_paged(tools, root):
    data = random.Random(1).randbytes(3_500_000)
    tools.files.update(str(root / "noise"), lambda old: data)
    pieces = list(tools.files.read(str(root / "noise")))
    assert b"".join(pieces) == data and {len(piece) for piece in pieces[:-1]} == {CHUNK_BYTES}
    with open(root / "huge", "wb") as huge:
        huge.write(b"".join(b"line %d\n" % n for n in range(200_000)))
        huge.truncate(5 * 10**9)
    assert tools.read("huge", offset=150_000, limit=1).startswith("150001|line 150000\n[Lines")
    with pytest.raises(BenthicError, match="too large"):
        tools.edit("huge", "line 1\n", "x")


def test_images_can_be_viewed(tools, root):
    Image.new("RGB", (3, 2), "red").save(root / "dot.png")
    assert Image.open(io.BytesIO(tools.call("read_file", file_path="dot.png").images[0].data)).size == (3, 2)


def test_searches_skip_what_is_ignored_binary_or_secret(tools, root):
    hits = dict.fromkeys(["a.py", "src/b.py", "build/c.py", "x.log", "keep.log", ".env"], "before\nhit 42\n")
    others = {"bin": b"\0hit 42", "wide": "\ufeffhit 42".encode("utf-16-be"), "miss.py": "hit x"}
    make_files(root, {**hits, **others, ".gitignore": "build/\n*.log\n!keep.log\n"})
    (root / "alias").symlink_to(".env")
    assert tools.text("glob", pattern="*.py") == "a.py\nmiss.py\nsrc/b.py"
    found = "a.py:2:hit 42\nkeep.log:2:hit 42\nwide:1:hit 42\nsrc/b.py:2:hit 42\n[Skipped 1 secret file.]"
    assert tools.text("grep", pattern=r"hit \d") == tools.text("grep", pattern=r"\d\d$") == found
    assert tools.text("grep", pattern="HIT", ignore_case=True, path="build", context=1) == (
        "build/c.py-1-before\nbuild/c.py:2:hit 42"
    )
    tools.text("grep", pattern="hit", max_count=1)
    (root / "keep.log").write_text("new")
    assert tools.read("keep.log") == "1|new"


def test_commands_keep_their_folder_and_nothing_else(tools, root):
    assert tools.run("echo out; echo err >&2; cat; exit 3").startswith("out\nerr\n[Exit code 3.]")
    assert f"now run in {root}/a b" in tools.run("mkdir 'a b'; cd 'a b'; export LEFT=1")
    assert tools.run('pwd; echo "[$LEFT]"') == f"{root}/a b\n[]\n[Exit code 0.]"
    assert "is gone" in tools.run('rmdir "$PWD"')
    long = random.Random(2).randbytes(150_000).hex()
    assert tools.run(f"wc -c <<'END'\n{long}\nEND").split()[0] == "300001"
    assert tools.run(r"printf '\033[31mred\033[0m \a <benthic down >'").startswith(
        r"red \x07 <benthic down >"
    )


def test_a_timeout_ends_the_whole_group_and_keeps_the_output(tools, root):
    text = tools.run(f"echo so far; ({TICKER}) & trap '' TERM; sleep 60", timeout=2)
    assert text.startswith("so far\n[Timed out after 2 s") and not ticking(root)


def test_output_is_live_and_a_command_can_be_cancelled(tools, root):
    cancelled, live = threading.Event(), []
    context = {"cancelled": cancelled, "report_output": lambda text: (live.append(text), cancelled.set())}
    text = tools.run(f"touch ticks; echo so far; ({TICKER}) & sleep 100", within=context)
    assert text.startswith("so far\n[Interrupted") and live == ["so far\n"] and not ticking(root)


def test_jobs_run_on_until_stopped_or_closed(tools, root):
    assert "job 1" in tools.run("until [ -e go ]; do sleep 0.02; done; echo late; exit 4", background=True)
    assert "is running" in tools.text("read_job", job_id=1)
    tools.write("go", "")
    assert tools.text("read_job", job_id=1, wait=60) == "late\n[Job 1 ended with exit code 4.]"

    assert "go on as job 2" in tools.run(f"touch ticks; ({TICKER}) &")
    eventually(lambda: ticking(root))
    assert "Job 2 was stopped" in tools.text("stop_job", job_id=2) and not ticking(root)
    tools.run(TICKER, background=True)
    assert [job.status for job in tools.shell.jobs()] == ["exited", "interrupted", "background"]
    tools.shell.close()
    assert not ticking(root)


def test_the_whole_log_can_be_read(tools):
    result = tools.call("execute", command="seq 100000")
    assert "middle left out" in result.text and result.text.endswith("100000\n[Exit code 0.]")
    assert tools.read(result.display["log"], offset=49_999, limit=1).startswith("50000|50000\n")


INSTALLER = """
import getpass, sys, time
assert sys.stdin.isatty()
name = input("Name: ")
print("Unpacking... ", end="", flush=True)
time.sleep(0.3)
print(sum(range(3_000_000)))
print(name, "chose", len(getpass.getpass()), "characters")
input("Again? ")
"""


def test_a_program_on_a_terminal_is_answered_when_it_waits(tools):
    tools.write("install.py", INSTALLER)
    assert tools.run("python3 install.py", terminal=True).startswith("Name:\n[Waiting for input as job 1;")
    assert tools.text("write_job", job_id=1, text="Zoë\nhunter2\n").splitlines() == [
        "Name: Zoë",
        "Unpacking... 4499998500000",
        "Password:",
        "Zoë chose 7 characters",
        "Again?",
        "[Job 1 is waiting for input.]",
    ]
    assert "KeyboardInterrupt\n[Job 1 ended with exit code 130.]" in tools.text(
        "write_job", job_id=1, text="\x03"
    )


def test_ctrl_c_reaches_only_the_program(tools):
    tools.run("python3 -q", terminal=True)
    assert tools.text("write_job", job_id=1, text="\x03").endswith(">>>\n[Job 1 is waiting for input.]")
    assert "\n42\n>>>\n" in tools.text("write_job", job_id=1, text="6 * 7\n")
    assert tools.text("write_job", job_id=1, text="exit(3)\n").endswith("ended with exit code 3.]")


def test_a_slow_command_becomes_a_job_where_a_session_watches(tools, root):
    jobs, confinement = Jobs(tools.shell, supervised=True), tools.confinement
    watched = Tools(tools.files, tools.shell, confinement, jobs)
    slow = "echo early; until [ -e go ]; do sleep 0.02; done; echo late"
    assert "so it goes on as job 1" in watched.run(slow, timeout=1)
    moved = watched.run(slow, within={"report_output": lambda text: jobs.detach()})
    assert moved.startswith("early\n[The user moved it to the background as job 2.")
    tools.write("go", "")
    assert watched.text("read_job", job_id=2, wait=60) == "late\n[Job 2 ended with exit code 0.]"
    assert [job.id for job in eventually(jobs.unread_endings)] == [1]


@pytest.fixture
def own_temp(tmp_path_factory, monkeypatch):
    """A confined job that is kept leaves its private folders behind."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("temp")))


@pytest.mark.parametrize("terminal", [False, True])
def test_a_kept_job_outlives_its_shell_and_goes_on_writing(own_temp, tools, root, terminal):
    wait = "for _ in $(seq 3000); do [ -e go ] && break; sleep 0.02; done"
    tools.run(f'{wait}; rm "$(mktemp)" && echo still here', background=True, terminal=terminal)
    owner = tools.confinement.shell if tools.confinement else tools.shell
    (kept,) = owner.keep_jobs()
    owner.close()
    (root / "go").touch()
    eventually(lambda: "still here" in Path(kept.log).read_text())
