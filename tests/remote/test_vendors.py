"""Each adapter, through its real SDK, against a loopback server."""

import random
import sys

import pytest

from benthic.base.errors import BenthicError
from benthic.remote.lifecycle import open_sandbox
from benthic.remote.options import SandboxOptions
from benthic.remote.sandbox import SandboxGone
from benthic.remote.vendors import vendor_class
from support.dcode import write
from support.machine import Tools, settings_for
from support.modal_server import Modal
from support.vendors import KEY, AgentCore, Daytona, LangSmith, Runloop
from support.waiting import eventually


@pytest.fixture(params=[Runloop, Daytona, LangSmith, AgentCore, Modal], ids=lambda vendor: vendor.kind)
def vendor(request, machine, monkeypatch):
    pytest.importorskip(request.param.sdk)
    with request.param(machine) as running:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # These SDKs take their address only from the process's environment.
        for name in running.env().keys() & {"DAYTONA_V2_API_URL", "MODAL_SERVER_URL"}:
            monkeypatch.setenv(name, running.env()[name])
        if running.kind == "modal":
            monkeypatch.setattr("benthic.remote.vendors.modal.ModalSandbox.folder", str(machine.cwd))
        yield running


def opening(vendor, project, told=None, env=None, **options):
    settings = settings_for(project, **vendor.env() | (env or {}))
    return open_sandbox(
        SandboxOptions(vendor.kind, **options), settings, ([] if told is None else told).append
    )


def test_a_sandbox_is_created_used_and_stopped(vendor, project, machine):
    told, noise = [], random.Random(1).randbytes(200_000)
    with opening(vendor, project, told) as connection:
        path = f"{connection.files.cwd}/noise"
        connection.files.update(path, lambda old: noise)
        assert b"".join(connection.files.read(path)) == noise == (machine.cwd / "noise").read_bytes()
        tools = Tools(connection.files, connection.shell())
        assert tools.run("ls -A; exit 3") == "noise\n[Exit code 3.]"
    assert (vendor.state, vendor.lifetime) == ("stopped", 8 * 3600)
    assert told[-1] == f"Stopped the {vendor.kind} sandbox {vendor.id}." and KEY not in str(told)


def test_one_given_by_id_is_left_running_and_tidy(vendor, project, machine):
    vendor.create(None)
    with opening(vendor, project, id=vendor.id) as connection:
        Tools(connection.files, connection.shell()).write("kept", "text")
    assert vendor.state == "running" and (machine.cwd / "kept").exists()
    eventually(lambda: not machine.helpers())
    assert not list(machine.tmp.iterdir())


def test_a_wrong_key_or_id_is_a_plain_error(vendor, project):
    wrong_key = opening(vendor, project, env={vendor.key_name: "wrong"})
    with pytest.raises(BenthicError, match=r"Could not .*(not valid|401)"), wrong_key:
        pass
    with pytest.raises(BenthicError, match=r"Could not open .*: it has ended, or there is none of that ID"):
        opening(vendor, project, id=f"{vendor.id[:-1]}9").__enter__()
    assert vendor.state == "absent"


def test_only_the_vendors_own_word_makes_a_sandbox_gone(vendor, project):
    sandbox = vendor_class(vendor.kind)(settings_for(project, **vendor.env()))
    vendor.create(None)
    sandbox.attach(vendor.id)
    vendor.is_down = True
    with pytest.raises(Exception, match=r"Upstream not found|400") as raised:
        sandbox.attach(vendor.id)
    assert not isinstance(raised.value, SandboxGone)
    vendor.is_down = False
    vendor.stop()
    with pytest.raises(SandboxGone):
        sandbox.attach(vendor.id)


def test_a_missing_key_is_named_before_anything_starts(vendor, project):
    env = {name: "" for name in vendor.env() if "KEY" in name or "TOKEN" in name}
    with pytest.raises(BenthicError, match=rf"{vendor.key_name}.*\.deepagents/\.env"):
        opening(vendor, project, env=env).__enter__()
    assert not vendor.asked_to_create.is_set()


@pytest.mark.parametrize("vendor", [Runloop, Daytona, AgentCore, Modal], indirect=True)
def test_a_missing_extra_gets_its_install_command(vendor, project, monkeypatch):
    monkeypatch.setitem(sys.modules, vendor.sdk, None)
    monkeypatch.delitem(sys.modules, f"benthic.remote.vendors.{vendor.kind}", raising=False)
    with pytest.raises(BenthicError, match=rf"pip install '\.\[{vendor.kind}\]'"):
        opening(vendor, project).__enter__()


@pytest.mark.parametrize("vendor", [Daytona], indirect=True)
def test_a_key_for_another_daytona_is_not_sent_to_the_cloud(vendor, project):
    env = {"DAYTONA_V2_API_URL": "", "DAYTONA_API_URL": vendor.url}
    with pytest.raises(BenthicError, match="exported DAYTONA_V2_API_URL"):
        opening(vendor, project, env=env).__enter__()


@pytest.mark.parametrize("vendor", [LangSmith], indirect=True)
def test_the_lifetime_is_a_setting(vendor, project, home):
    config = write(home / ".deepagents/config.toml", "[sandboxes.langsmith]\nlifetime_minutes = 0")
    with pytest.raises(BenthicError, match=r"sandboxes\.langsmith\.lifetime_minutes must be from 1"):
        opening(vendor, project).__enter__()
    write(config, "[sandboxes.langsmith]\nlifetime_minutes = 5")
    with opening(vendor, project):
        assert vendor.lifetime == 300


@pytest.mark.parametrize("vendor", [LangSmith], indirect=True)
def test_a_failed_start_or_setup_stops_the_sandbox(vendor, project, machine):
    script = write(project / "setup.sh", "echo cloning with $TOKEN; exit 7")
    with pytest.raises(BenthicError, match=r"exited with 7.\ncloning with \[hidden TOKEN\]$"):
        opening(vendor, project, env={"TOKEN": "very-secret"}, setup=script).__enter__()
    assert vendor.state == "stopped"
    machine.env["PATH"] = str(machine.root)
    with pytest.raises(BenthicError):
        opening(vendor, project).__enter__()
    assert vendor.state == "stopped"


FAKE_DOCKER = """#!/bin/bash
echo "$*" >> "$BOX/calls"
case "$1 $2" in
  "image inspect") exit 1 ;;
  "pull --quiet" | "run --detach" | "rm --force") exit 0 ;;
esac
[ "$1" = exec ] || exit 125
while [ "$1" != -- ]; do [ "$1" = --interactive ] && keeps_stdin=1; shift; done
grep -q -e "--name $2 " "$BOX/calls" || { echo "No such container: $2" >&2; exit 1; }
[ "$keeps_stdin" ] || exec </dev/null
cd "$BOX/work" && exec env -i HOME="$BOX/home" TMPDIR="$BOX/tmp dir" PATH="$BOX/bin:/usr/bin:/bin" "${@:3}"
"""


def test_docker_is_driven_through_its_command(project, machine, monkeypatch):
    monkeypatch.setattr("benthic.remote.vendors.docker.DockerSandbox.folder", str(machine.cwd / "new"))
    with pytest.raises(BenthicError, match="needs the docker command"):
        open_sandbox(SandboxOptions("docker"), settings_for(project, PATH=str(project)), print).__enter__()
    write(project / "docker", FAKE_DOCKER).chmod(0o755)
    settings = settings_for(project, PATH=f"{project}:/usr/bin:/bin", BOX=str(machine.root))
    noise = random.Random(1).randbytes(50_000).hex()
    with open_sandbox(SandboxOptions("docker"), settings, print) as connection:
        tools = Tools(connection.files, connection.shell())
        tools.write("a", noise)
        assert b"".join(connection.files.read(str(machine.cwd / "new/a"))) == noise.encode()
    calls = (machine.root / "calls").read_text().splitlines()
    assert calls[1:3] == [
        "pull --quiet -- python:3.13",
        f"run --detach --rm --init --name {connection.id} --entrypoint sleep -- python:3.13 28800",
    ]
    assert calls[-1] == f"rm --force --volumes -- {connection.id}"
    with pytest.raises(BenthicError, match="sandbox --privileged: it has ended"):
        open_sandbox(SandboxOptions("docker", "--privileged"), settings, print).__enter__()
