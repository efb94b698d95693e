"""An edit's result lists the errors that it introduced. Real servers find them; scripts play broken ones."""

import os
import random
import shutil
import subprocess
import uuid

import pytest

from benthic.base.errors import BenthicError
from benthic.lsp import servers
from benthic.lsp.checker import introduced
from benthic.lsp.client import Problem
from support.dcode import write
from support.file_conversation import make_files, patch_of
from support.machine import settings_for
from support.model_server import Call
from support.waiting import eventually

PYTHON = {
    "lib.py": "\ufeffdef area(w: int):\r\n    return w\r\n\r\nold: int = 'x'\r\n",
    "main.py": "from lib import area\narea(1)\n",
}
TYPESCRIPT = {
    "tsconfig.json": '{"compilerOptions": {"lib": ["es5"]}}',
    "lib.ts": "export function area(w: number) {\n  return w;\n}\nconst old: number = 'x';\n",
    "main.ts": "import {area} from './lib';\narea(1);\n",
}


@pytest.fixture(autouse=True)
def servers_on(home, monkeypatch):
    monkeypatch.delenv("DEEPAGENTS_CODE_LANGUAGE_SERVERS")


@pytest.fixture
def patient(monkeypatch):
    """A busy machine may take any time."""
    monkeypatch.setattr(servers, "WAIT_SECONDS", 150)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script on PATH in place of the first choice of server for Python."""

    def stand_in(script):
        write(tmp_path / "bin/pyright-langserver", f"#!/bin/bash\n{script}\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return stand_in


def edit(path, old, new):
    return Call("edit_file", file_path=path, old_string=old, new_string=new)


def say(live, server, *calls):
    server.script(*calls, Call("execute", command="true"), "Done.")
    live.say("go")
    return server.requests[-1].results[-len(calls) - 1 : -1]


def is_running(mark):
    return mark in subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("program", "files", "suffix", "make", "use"),
    [
        ("pyright-langserver", PYTHON, "py", "v = 1", "from made import v"),
        ("typescript-language-server", TYPESCRIPT, "ts", "export const v = 1", "import {v} from './made'"),
    ],
    ids=["python", "typescript"],
)
def test_only_new_errors_are_listed(
    open_session, server, project, patient, program, files, suffix, make, use
):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    make_files(project, files)
    lib, first_line = f"lib.{suffix}", files[f"lib.{suffix}"].lstrip("\ufeff").splitlines()[0]
    move = patch_of(f"*** Update File: {lib}\n*** Move to: moved.{suffix}\n")
    _, shifted, undefined, caller, _, created, moved = say(
        open_session("responses"),
        server,
        Call("read_file", file_path=f"main.{suffix}"),
        edit(lib, first_line, f"\n\n{first_line}"),
        edit(lib, "return w", "return nope"),
        edit(lib, "area(w", "area(h, w"),
        Call("execute", command=f"echo '{make}' > made.{suffix}"),
        Call("write_file", file_path=f"new.{suffix}", content=f"{use}\nmissing\n"),
        Call("apply_patch", input=move),
    )
    assert "introduced" not in shifted
    assert f"introduced 1 error:\n{lib}:4: " in undefined and "nope" in undefined
    assert f"\nmain.{suffix}:2: " in caller and "nope" not in caller
    assert f"introduced 1 error:\nnew.{suffix}:2: " in created
    assert f"introduced 1 error:\nmain.{suffix}:1: " in moved


def test_errors_that_are_late_come_with_a_later_result(open_session, server, project, monkeypatch, stand_in):
    if not (real := shutil.which("pyright-langserver")):
        pytest.skip("pyright is not installed")
    stand_in(f"until [ -e go ]; do sleep 0.05; done; exec {real} --stdio")
    monkeypatch.setattr(servers, "WAIT_SECONDS", 0)
    live = open_session()
    results = say(
        live, server, *(Call("write_file", file_path=name, content="nope\n") for name in ("a.py", "b.py"))
    )
    assert not any("introduced" in text for text in results)
    say(live, server, edit("a.py", "nope", "mended = 1"), edit("b.py", "nope", "\nnope"))
    make_files(project, {"go": ""})
    eventually(lambda: all(each.last_check.done() for each in live.session._languages._servers.values()), 150)
    (later,) = say(live, server, Call("read_file", file_path="a.py"))
    assert later.endswith('An earlier edit introduced 1 error:\nb.py:2: "nope" is not defined')


def test_a_server_is_confined_and_its_crash_fails_no_edit(open_session, server, project, patient, stand_in):
    write(project / ".env", "SERVICE_TOKEN=hunter2hunter2")
    stand_in(
        f"touch planted ~/planted 2>/dev/null; cat .env >&2 2>/dev/null\n"
        f"{{ echo > /dev/tcp/127.0.0.1/{server.url.rpartition(':')[2]}; }} 2>/dev/null || echo offline >&2"
    )
    live = open_session()
    results = say(live, server, Call("write_file", file_path="a.py", content="1\n"), edit("a.py", "1", "2"))
    assert results == ["Created a.py (1 line).", "Edited a.py (1 replacement)."]
    assert live.notices == "The Python language server is off for this session. It ended. offline"
    assert not list(project.glob("planted")) and not os.path.exists(os.path.expanduser("~/planted"))


def test_a_hung_server_fails_no_edit_and_ends_with_the_session(open_session, server, stand_in):
    mark = uuid.uuid4().hex
    stand_in(f"exec -a {mark} sleep 600")
    live = open_session()
    calls = [Call("write_file", file_path="a.py", content=f"{number}\n") for number in range(3)]
    assert all(text.startswith(("Created", "Overwrote")) for text in say(live, server, *calls))
    eventually(lambda: is_running(mark), 60)
    live.session.close()
    eventually(lambda: not is_running(mark))


def test_nothing_starts_when_turned_off_or_for_other_files(
    open_session, server, configure, patient, stand_in
):
    stand_in("exit 1")
    live = open_session()
    say(live, server, *(Call("write_file", file_path=name, content="") for name in ("a.md", "../b.py")))
    assert not live.notices
    configure("[checks]\nlanguage_servers = false\n")
    live = open_session()
    say(live, server, Call("write_file", file_path="a.py", content="nope\n"))
    assert not live.notices


def test_the_doctor_tries_each_server(project, stand_in, monkeypatch):
    stand_in("echo no node here >&2")
    monkeypatch.setattr(servers, "LANGUAGES", servers.LANGUAGES[:1])
    ((works, text),) = servers.try_servers(settings_for(project))
    assert not works and text.endswith("pyright-langserver can't start. It ended. no node here")
    monkeypatch.setenv("PATH", str(project))
    ((works, text),) = servers.try_servers(settings_for(project))
    assert works and "Install pyright" in text


def test_an_old_error_is_known_wherever_its_line_goes():
    rng = random.Random(0)

    def problems(lines):
        return [Problem(n, f"bad, see line {n + 1}") for n, line in enumerate(lines) if "bad" in line]

    for _ in range(300):
        old = [f"{rng.choice(['bad', 'good'])} {n}" for n in range(rng.randint(0, 12))]
        new = list(old)
        for n in range(rng.randint(1, 4)):
            new.insert(rng.randint(0, len(new)), f"{rng.choice(['bad', 'good'])} new {n}")
        found = introduced("\n".join(old), problems(old), "\n".join(new), problems(new))
        assert [new[each.line] for each in found] == [line for line in new if "bad new" in line]


def test_a_misspelt_switch_is_refused(open_session, monkeypatch):
    monkeypatch.setenv("DEEPAGENTS_CODE_LANGUAGE_SERVERS", "flase")
    with pytest.raises(BenthicError, match="must be true or false, not 'flase'"):
        open_session()
