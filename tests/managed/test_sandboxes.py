import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from benthic.hub import store
from benthic.hub.store import DatabaseHub
from benthic.managed.environment import PIN_FILE, Pin
from benthic.managed.scope import sandbox_key
from support.dcode import write
from support.machine import Machine
from support.managed import agent_file, identity_file, person, question, results
from support.model_server import Call
from support.vendors import LangSmith
from support.waiting import eventually

SETUP = "echo ran >> ~/setups\n"


def can_confine():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(trial, capture_output=True, check=False).returncode == 0


def with_sandbox(options="", setup=SETUP):
    declaration = f"""
    from managed_deepagents import define_sandbox
    class LangSmithSandbox: ...
    sandbox = define_sandbox(LangSmithSandbox, {options})
    """
    return {"sandbox/__init__.py": declaration, "sandbox/setup.sh": setup}


def run(command):
    return Call("execute", command=command)


@pytest.fixture
def vendor(tmp_path):
    with LangSmith(Machine(tmp_path / "machine")) as running:
        yield running
        running.machine.power_off()


@pytest.fixture
def dev(serve, tmp_path, monkeypatch):
    """Opens a project as `mda dev` does, with no key for its vendor."""
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    return lambda files=None, **env: serve(files, MDA_LOCAL_DEV="1", **env)


def sandboxes(tmp_path):
    return list(tmp_path.glob("temp/mda-sandbox-*"))


def test_a_sandbox_starts_on_first_use_is_set_up_once_and_is_found_after_a_restart(serve, server, vendor):
    files = with_sandbox("idle_ttl_seconds=90") | {"skills/a/run.sh": "echo from the skill"}
    app = serve(files, **vendor.env())
    server.script(Call("write_file", file_path="/memories/user/a.md", content="x"), "Ok")
    app.say("Remember", "t")
    assert vendor.state == "absent"
    server.script(
        [Call("write_file", file_path="a.txt", content="kept\n"), run("sh ~/.skills/a/run.sh")], "Ok"
    )
    assert results(app.say("Work", "t"))[-1].startswith("from the skill")
    assert vendor.lifetime == 120
    server.script(run("cat a.txt ~/setups"), "Ok")
    assert results(serve().say("Again", "t"))[-1].startswith("kept\nran\n[Exit code 0")


def test_a_sandbox_that_is_gone_is_replaced_but_one_that_is_unreachable_is_not(serve, server, vendor):
    server.script(*[run("cat ~/setups"), "Ok"] * 3)
    serve(with_sandbox(), **vendor.env()).say("Work", "t")
    assert "Could not reach" in results(serve(LANGSMITH_SANDBOX_API_KEY="wrong").say("Work", "t"))[-1]
    vendor.stop()
    assert results(serve(**vendor.env()).say("Work", "t"))[-1].startswith("ran\nran\n[")


@pytest.mark.parametrize(
    ("said", "is_replaced"),
    [
        ("Error response from daemon: No such container: box", True),
        ("dial unix /var/run/docker.sock: connect: no such file or directory", False),
        ("error during connect: dial tcp: lookup engine: no such host", False),
        ('context "work": context not found', False),
    ],
)
def test_a_container_is_kept_while_docker_is_down(serve, server, tmp_path, said, is_replaced):
    write(tmp_path / "bin/docker", f"#!/bin/sh\necho '{said}' >&2; exit 1\n").chmod(0o755)
    declaration = "from managed_deepagents import define_sandbox\nsandbox = define_sandbox('docker')"
    app = serve({"sandbox/__init__.py": declaration}, PATH=f"{tmp_path}/bin:/usr/bin:/bin")
    services, table, now = app.project.services, store.sandboxes.name, time.time()
    with closing(sqlite3.connect(services.environment.data / "managed.db", isolation_level=None)) as db:
        record = ("box", sandbox_key(services, None, "t"), "docker", now, now)
        db.execute(f"INSERT INTO {table} (id, key, vendor, created, used) VALUES (?, ?, ?, ?, ?)", record)
        server.script(run("true"), "Ok")
        app.say("Work", "t")
        assert db.execute(f"SELECT count(*) FROM {table} WHERE id = 'box'").fetchone() == (not is_replaced,)


def test_a_failed_setup_is_reported_and_its_sandbox_is_stopped(serve, server, vendor):
    server.script(run("true"), "Ok")
    app = serve(with_sandbox(setup="echo key=$OPENAI_API_KEY.; exit 3"), **vendor.env())
    assert results(app.say()) == ["The setup script sandbox/setup.sh exited with 3.\nkey=."]
    assert vendor.state == "stopped"


def test_production_never_falls_back_to_the_servers_own_machine(serve, server, tmp_path):
    server.script(run(f"touch {tmp_path}/planted"), "Ok")
    assert "sandbox needs LANGSMITH_SANDBOX_API_KEY" in results(serve(with_sandbox()).say())[0]
    assert not (tmp_path / "planted").exists()


def test_permissions_hold_in_a_sandbox_and_make_commands_ask(dev, server, tmp_path):
    rules = [{"operations": ["read"], "paths": ["/**/pay.txt"], "mode": "deny"}]
    app = dev(
        with_sandbox(setup="echo 100 > pay.txt; ln -s pay.txt link")
        | {"agent.py": agent_file(f"permissions={rules}")}
    )
    server.script([Call("read_file", file_path="link"), Call("grep", pattern="100")], run("cat pay.txt"))
    state = app.say()
    assert "no permission" in results(state)[0]
    assert results(state)[1].startswith("No matches")
    assert question(state)["action_requests"][0]["name"] == "execute"


def test_in_dev_each_thread_and_owner_gets_a_temp_folder_that_outlasts_a_restart(
    dev, server, tmp_path, caplog
):
    app = dev(with_sandbox("default_timeout=1") | {"identity.py": identity_file("'internal-tool'")})
    ada, listing = person("ada"), run("ls; cat ~/setups")
    server.script([run("touch mine"), run("sleep 30")], "Ok", listing, "Ok", listing, "Ok", listing, "Ok")
    assert "Timed out after 1 s" in results(app.say("Work", "t", ada))[1]
    assert str(sandboxes(tmp_path)[0]) in caplog.text
    assert results(app.say("Look", "other", ada))[-1].startswith("ran\n[")
    assert results(app.say("Look", "t", person("bob")))[-1].startswith("ran\n[")
    assert results(dev().say("Look", "t", ada))[-1].startswith("mine\nran\n[")


def test_an_idle_sandbox_is_deleted_but_a_busy_one_is_not(dev, server, tmp_path):
    server.script(run("touch a; sleep 2; ls"), "Ok", run("ls; cat ~/setups"), "Ok")
    app = dev(with_sandbox("idle_ttl_seconds=1"))
    assert results(app.say("Work", "t"))[0].startswith("a\n")
    eventually(lambda: not sandboxes(tmp_path))
    assert results(app.say("Again", "t"))[-1].startswith("ran\n[")
    dev()
    eventually(lambda: not sandboxes(tmp_path))


@pytest.mark.skipif(sys.platform != "linux" or not can_confine(), reason="needs bubblewrap")
def test_the_temp_folder_is_confined(dev, server, home):
    (home / "notes.txt").write_text("private")
    own = f"/tmp/{home.name}-data"
    app = dev(with_sandbox(setup=f"echo rain > {own}") | {".env": "KEY=private"}, SHOP_TOKEN="private")
    port = server.env("responses")["OPENAI_BASE_URL"].rpartition(":")[2].partition("/")[0]
    server.script(
        [
            Call("read_file", file_path=own),
            Call("read_file", file_path=str(app.root / ".env")),
            run(f"cat {home}/notes.txt {app.root}/.env /proc/*/environ; env"),
            run(f"echo > /dev/tcp/127.0.0.1/{port}"),
        ],
        "Ok",
    )
    shared, secret, shown, connected = results(app.say())
    assert shared == "1|rain" and not Path(own).exists()
    assert "does not exist" in secret
    assert "private" not in shown
    assert "Connection refused" in connected


def test_on_langsmith_a_new_container_finds_a_threads_sandbox_by_its_name(
    serve, server, vendor, tmp_path, monkeypatch
):
    handle, created = vendor.handle, []

    def naming(request):
        if (request.method, request.path) == ("POST", "/api/v2/sandboxes/boxes"):
            vendor.id = request.body["name"]
            created.append(vendor.id)
        return handle(request)

    vendor.handle = naming
    monkeypatch.setattr("benthic.managed.project.open_hub", lambda _, database: DatabaseHub(database))
    files = with_sandbox("idle_ttl_seconds=60") | {PIN_FILE: Pin("", "shop", "").encode()}
    for container, command in (("old", "echo kept > note"), ("new", "cat note ~/setups")):
        app = serve(files, MDA_DATA_DIR=str(tmp_path / container), **vendor.env())
        server.script(run(command), "Ok")
        state = app.say("Go", "t")
    assert results(state)[-1].split() == ["kept", "ran", "[Exit", "code", "0.]"] and len(created) == 1
