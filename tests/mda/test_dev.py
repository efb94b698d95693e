import os
import shutil
import socket
import subprocess
import sys
import zipfile

import httpx
import pytest

from benthic.base.errors import BenthicError
from benthic.mda.compiler.build import compile_project
from benthic.mda.dev.environment import python_for
from benthic.mda.dev.supervisor import Watcher
from support.dcode import write
from support.managed import agent_file
from support.mda import AGENT, Dev, make_project
from support.model_server import Call
from support.waiting import eventually, is_running


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path.resolve() / "shop")


def say(client, thread, text):
    values = client.runs.wait(thread, "shop", input={"messages": [{"role": "user", "content": text}]})
    return str(values["messages"][-1]["content"])


def dotenv(server):
    return "\ufeff" + "".join(f"{name}={value}\r\n" for name, value in server.env("responses").items())


def test_a_working_day_of_saves_mistakes_and_a_restart_loses_nothing(root, server, mda):
    make_project(root, {".env": dotenv(server), "instructions.md": "Sell bicycles."})
    with Dev(root) as dev:
        client = dev.ready().client()
        thread = client.threads.create()["thread_id"]
        server.script(Call("write_file", file_path="/memories/user/bike.md", content="a tandem"), "Noted.")
        assert "Noted." in say(client, thread, "First words")
        assert (root / ".mda/build/.env").stat().st_mode & 0o077 == 0
        assert (
            httpx.post(f"{dev.url}/threads", json={}, headers={"origin": "https://example.test"}).status_code
            == 403
        )
        assert httpx.get(f"{dev.url}/_mda/status", headers={"host": "example.test"}).is_client_error
        assert "Another `mda dev`" in mda("build", root, code=1)

        write(root / "agent.py", AGENT + "def broken(:\n")
        dev.wait_for("agent.py:4: SyntaxError")
        server.script("Still here.")
        assert "Still here." in say(client, thread, "Hello?")

        make_project(root, {"agent.py": AGENT + "import tools.new\n", "tools/new.py": "\nmisspelt\n"})
        dev.wait_for("Waiting for you to save a fix")
        refused = httpx.post(f"{dev.url}/threads", json={}, timeout=30)
        assert refused.status_code == 503
        assert "tools/new.py:2" in refused.json()["detail"]
        assert httpx.get(dev.url, headers={"host": "example.test"}).is_client_error

        make_project(root, {"instructions.md": "Repair bicycles.", "tools/new.py": ""})
        dev.ready(2)
        server.script("Fixed.")
        assert "Fixed." in say(client, thread, "And now?")
        assert "Repair bicycles." in server.requests[-1].text

        started = dev.descendants()
        assert dev.interrupt() == 130
        assert started
        assert not any(map(is_running, started))
        assert not (root / ".mda/build/.env").exists()

    opened = root.with_name("opened")
    opener = write(root.with_name("opener"), f'#!/bin/sh\necho "$1" > {opened}\n')
    opener.chmod(0o755)
    with Dev(root, "--no-reload", "--browser", env={"BROWSER": str(opener)}) as dev:
        client = dev.ready().client()
        write(root / "agent.py", "def broken(:\n")
        server.script(Call("read_file", file_path="/memories/user/bike.md"), "A tandem.")
        say(client, thread, "What do I ride?")
        assert "First words" in server.requests[-1].text
        assert server.requests[-1].text.count("a tandem") == 2
        assert eventually(lambda: opened.exists() and opened.read_text().strip()) == dev.url
        assert "SyntaxError" not in dev.log()

        started = dev.descendants()
        dev.process.kill()
        eventually(lambda: not any(map(is_running, started)))


def test_a_project_that_is_broken_at_first_starts_on_a_save_and_gets_its_schedules(root, server):
    schedule = "from managed_deepagents import define_schedule\n"
    schedule += "schedule = define_schedule(cron='0 8 1 1 *', prompt='Count stock')"
    make_project(root, {"agent.py": "def broken(:", "schedules/stock.py": schedule})
    with Dev(root) as dev:
        dev.wait_for("agent.py:1: SyntaxError")
        assert "default-src 'none'" in httpx.get(dev.url, timeout=30).headers["content-security-policy"]
        write(root / "agent.py", AGENT)
        [cron] = dev.ready().client().crons.search()
        assert cron["schedule"] == "0 8 1 1 *"
        assert "OPENAI_API_KEY" in dev.log()


def test_without_reload_a_broken_project_is_an_error(root, mda):
    write(root / "agent.py", "def broken(:")
    assert "agent.py:1: SyntaxError" in mda("dev", root, "--port", "0", "--no-reload", code=1)


def test_a_port_in_use_is_explained(root, mda):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in mda("dev", root, "--port", taken.getsockname()[1], code=1)


@pytest.mark.parametrize(
    ("settings", "lacking"),
    [
        (
            "dependencies = ['managed-deepagents', 'langchain-openai>=1', 'nope; python_version < \"3\"']",
            None,
        ),
        ("dependencies = ['pytest<0.1']", "pytest<0.1"),
        ("dependencies = ['not-here']", "not-here"),
        ("dependencies = ['httpx @ https://example.test/httpx.whl']", "httpx"),
        ("requires-python = '>=3.99'", "Python"),
    ],
)
def test_uv_is_needed_only_for_what_is_not_at_hand(root, mda, monkeypatch, settings, lacking):
    write(root / "pyproject.toml", f"[project]\n{settings}")
    monkeypatch.setenv("PATH", str(root))
    if lacking:
        assert f"cannot find `uv`, and needs it to install {lacking}" in mda("dev", root, "-p", "0", code=1)
    else:
        assert python_for(compile_project(root), root / ".mda/build") == sys.executable


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_uv_fills_an_environment_once_and_its_failures_are_shown(root, mda, monkeypatch):
    with zipfile.ZipFile(root / "bell-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("bell.py", "")
        wheel.writestr("bell-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: bell\nVersion: 1\n")
        wheel.writestr(
            "bell-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("bell-1.dist-info/RECORD", "")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    pyproject = "project.dependencies = ['bell']\n[tool.uv]\nsources.bell.path = 'bell-1-py3-none-any.whl'\n"
    write(root / "pyproject.toml", pyproject)
    mda("build", root)
    with pytest.raises(BenthicError, match=r"(?s)uv could not install.*network"):
        python_for(compile_project(root), root / ".mda/build")

    # With no network, our own dependencies have to be declared away.
    write(
        root / "pyproject.toml", pyproject + "dependency-metadata = [{name = 'benthic', version = 'VERSION'}]"
    )
    version = compile_project(root).manifest["project"]["dependencies"][-1].partition("==")[2]
    write(root / "pyproject.toml", (root / "pyproject.toml").read_text().replace("VERSION", version))
    mda("build", root)
    python = python_for(compile_project(root), root / ".mda/build")
    subprocess.run([python, "-c", "import bell, managed_deepagents"], check=True)
    monkeypatch.setenv("PATH", str(root))
    assert python_for(compile_project(root), root / ".mda/build") == python


def test_the_watcher_sees_each_kind_of_save_and_nothing_else(root):
    watcher = Watcher(root)
    for change in (
        lambda: write(root / "tools/deep/a.py", "1"),
        lambda: write(root / "tools/deep/a.py", "22"),
        lambda: os.replace(write(root / "tools/deep/a.py~", "333"), root / "tools/deep/a.py"),
        lambda: write(root / ".env", "A=1"),
        lambda: shutil.rmtree(root / "tools"),
    ):
        change()
        eventually(watcher.changed)
        assert not watcher.changed()
    for name in ("dev.log", ".mda/x", "node_modules/x", ".agent.py.swp"):
        write(root / name, "x")
    assert not any(watcher.changed() for _ in range(2))
    watcher.close()


PAYER = '''
import pathlib, time

def refund(ledger: str) -> str:
    """Pays, then waits for a bank that never answers."""
    with pathlib.Path(ledger).open("a") as file:
        print("paid", file=file)
    time.sleep(600)
    return "done"
'''


def test_a_save_during_an_approved_call_does_not_run_it_again(root, server, tmp_path):
    agent = agent_file("tools=[refund], interrupt_on={'refund': True}", PAYER)
    make_project(root, {".env": dotenv(server), "agent.py": agent})
    ledger = tmp_path / "ledger"
    server.script(Call("refund", ledger=str(ledger)), "I will check with the bank.")
    with Dev(root) as dev:
        client = dev.ready().client()
        thread = client.threads.create()["thread_id"]
        order = {"messages": [{"role": "user", "content": "Refund it"}]}
        assert client.runs.wait(thread, "agent", input=order)["__interrupt__"]
        run = client.runs.create(thread, "agent", command={"resume": {"decisions": [{"type": "approve"}]}})
        eventually(ledger.exists)

        write(root / "agent.py", agent + "\n# saved\n")
        dev.ready(2).client().runs.join(thread, run["run_id"])
    assert ledger.read_text() == "paid\n"
    assert "cut off" in server.requests[-1].transcript[-1][1]
