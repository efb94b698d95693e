import ast
import glob
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benthic.base.errors import BenthicError
from benthic.remote.channel import helper_modules
from benthic.remote.connection import Connection
from benthic.workspace.local_files import LocalFiles
from support.file_conversation import make_files
from support.machine import Machine, Tools, connected
from support.waiting import eventually, is_running, pid_in


def test_the_helper_needs_only_the_standard_library_of_python_3_9():
    for path, source in helper_modules().items():
        executed = re.sub(r"(?m)^if TYPE_CHECKING:\n(    .*\n)+", "", source)
        for node in ast.walk(ast.parse(executed, path, feature_version=(3, 9))):
            names = [node.module] if isinstance(node, ast.ImportFrom) else []
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            assert {name.split(".")[0] for name in names} <= {"benthic", *sys.stdlib_module_names}, path


def python_3_9():
    found = [shutil.which("python3.9"), *glob.glob(f"{sys.base_prefix}/../*3.9.*/bin/python3")]
    works = (x for x in found if x and not subprocess.run([x, "-V"], capture_output=True).returncode)
    return next(works, None) or pytest.skip("Python 3.9 is not installed")


def test_the_helper_runs_on_python_3_9(tmp_path):
    machine = Machine(tmp_path, python_3_9())
    make_files(machine.cwd, {".gitignore": "**/a*b*[0-9]  \n", "x/a-b-1": "hit", "x/a-b-c": "hit 1"})
    with connected(machine) as connection:
        tools = Tools(connection.files, connection.shell())
        assert tools.run("python3 -V").startswith("Python 3.9")
        assert "job 1" in tools.run("sleep 60", background=True) and "stopped" in tools.text(
            "stop_job", job_id=1
        )
        tools.run("read a; echo got $a", terminal=True)
        assert "got it" in tools.text("write_job", job_id=2, text="it\n")
        tools.edit("x/a-b-c", "1", "2")
        assert tools.text("grep", pattern="hit") == "x/a-b-c:1:hit 2"


def test_an_unfit_sandbox_is_a_plain_error(machine):
    with pytest.raises(BenthicError, match="needs an id, and an execute"):
        Connection.borrow(object(), None)
    (machine.bin / "python3").unlink()
    for program in ("sh", "bash", "mkdir", "rmdir"):
        (machine.bin / program).symlink_to(shutil.which(program))
    machine.env["PATH"] = str(machine.bin)
    with pytest.raises(BenthicError, match=r"Python 3\.9 or later as python3"):
        Connection(machine)
    assert not list(machine.tmp.iterdir())


def test_a_tool_call_takes_few_round_trips_and_a_search_downloads_only_matches(tools, machine, monkeypatch):
    for name in ("_FRESH_STAT_SECONDS", "_FRESH_PATH_SECONDS", "_FRESH_SECONDS"):
        monkeypatch.setattr(f"benthic.remote.clients.{name}", 60)  # however busy this machine is
    monkeypatch.setattr("benthic.remote.channel._TICK_SECONDS", 60)
    rng = random.Random(1)
    make_files(machine.cwd, {f"d/{n}": rng.randbytes(5000).hex() + "\n-1" * (n < 50) for n in range(300)})
    for most, name, arguments in [
        (2, "write_file", {"file_path": "a", "content": "one"}),
        (3, "edit_file", {"file_path": "a", "old_string": "one", "new_string": "two"}),
        (2, "read_file", {"file_path": "a"}),
        (2, "ls", {}),
        (2, "glob", {"pattern": "*"}),
        (2, "execute", {"command": "cd d"}),
        (5, "grep", {"pattern": r"^\W\d$", "output_mode": "count"}),
    ]:
        machine.trips = machine.bytes_out = 0
        result = tools.call(name, **arguments)
        assert machine.trips <= most, name
    assert result.text.count(":1") == 50 and machine.bytes_out < 400_000


def test_searches_find_what_they_find_locally(tools, machine):
    rng = random.Random(3)
    words = [
        "a",
        "b",
        "k",
        "K",
        "S",
        "\u017f",
        "é",
        "É",
        "e\u0301",
        "İ",
        "7",
        "٣",
        " ",
        "\x1c",
        "\r",
        "\r\n",
        "\n",
        "-",
    ]
    encodings = ["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]
    texts = ["".join(rng.choices(words, k=rng.randrange(6))) for _ in range(150)]
    make_files(machine.cwd, {str(n): x.encode(rng.choice(encodings), "ignore") for n, x in enumerate(texts)})
    local = Tools(LocalFiles(machine.cwd), None)
    atoms = [
        *"abks.é$^",
        r"\w",
        r"\W",
        r"\s",
        r"\d",
        r"\b",
        r"\B",
        "[^a]",
        "[[:alpha:]]",
        r"\p{Lu}",
        "(?i:K)",
    ]
    for _ in range(25):
        pattern = "".join(rng.choices(atoms, k=rng.randint(1, 3)))
        search = {"pattern": pattern, "ignore_case": rng.random() < 0.3}
        assert tools.text("grep", **search) == local.text("grep", **search), search


def test_a_lost_reply_is_fetched_again_without_repeating_the_work(tools, machine):
    execute, dropped = machine.execute, []

    def lossy(command, *, timeout=None):
        result = execute(command)
        if (machine.cwd / "count").exists() and not dropped:
            dropped.append(command)
            raise ConnectionError("reset")
        return result

    machine.execute = lossy
    assert tools.run("echo once >> count; cat count") == "once\n[Exit code 0.]" and dropped


def test_a_helper_that_is_killed_or_deleted_comes_back(tools, machine):
    tools.run("echo $$ > pid; sleep 100", background=True)
    job = pid_in(machine.cwd / "pid")
    with pytest.raises(BenthicError, match="killed the agent's helper"):
        tools.run("echo once >> count; kill -9 $PPID; sleep 100")
    assert tools.read("count") == "1|once"
    eventually(lambda: not is_running(job))

    for pid in machine.helpers():
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not machine.helpers())
    shutil.rmtree(machine.tmp)
    noise = random.Random(1).randbytes(50_000).hex()
    tools.files.update(str(machine.cwd / "big"), lambda old: noise.encode())
    assert (machine.cwd / "big").read_text() == noise


def test_a_sandbox_whose_file_methods_have_a_root_of_their_own_works_too(machine):
    machine.upload_files = None
    machine.download_files = lambda paths: [SimpleNamespace(content=None, error="file_not_found")]
    noise = random.Random(1).randbytes(40_000)
    with connected(machine) as connection:
        path = str(machine.cwd / "noise")
        connection.files.update(path, lambda old: noise)
        assert b"".join(connection.files.read(path)) == noise == (machine.cwd / "noise").read_bytes()


def test_a_sandbox_that_is_gone_is_a_plain_error(tools, machine):
    def gone(command, *, timeout=None):
        raise RuntimeError("it has \x1b[2J expired")

    machine.execute = gone
    with pytest.raises(BenthicError, match=r"Could not reach the sandbox: it has \\x1b\[2J expired\."):
        tools.run("true")
    tools.shell.close()
