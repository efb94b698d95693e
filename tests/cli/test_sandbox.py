import json
import signal

import pytest

from support.dcode import finish, wait_until, write
from support.machine import Machine
from support.model_server import Call
from support.vendors import KEY, LangSmith

SANDBOX = ("--sandbox", "langsmith")


@pytest.fixture
def vendor(tmp_path):
    with LangSmith(Machine(tmp_path / "machine")) as running:
        yield running
        running.machine.power_off()


def test_a_job_runs_in_the_sandbox_and_its_secrets_reach_no_record(dcode, server, vendor, project, home):
    write(project / ".env", "DEPLOY_TOKEN=tok-0123456789\n")
    write(project / "setup.sh", "cat >> ~/.bashrc <<'EOF'\nexport DEPLOY_TOKEN=\"${DEPLOY_TOKEN}\"\nEOF\n")
    memory = home / ".deepagents/agent/memories/note.md"
    server.script(
        [
            Call("write_file", file_path="a.sh", content="echo $DEPLOY_TOKEN ${#DEPLOY_TOKEN}"),
            Call("execute", command="bash a.sh"),
            Call("execute", command="touch refused"),
            Call("write_file", file_path=str(memory), content="Deploys with a.sh."),
        ],
        "Done.",
    )
    done = dcode(
        "-n", "go", "--json", "-S", "bash", *SANDBOX, "--sandbox-setup", "setup.sh", env=vendor.env()
    )

    results = server.requests[1].results
    assert results[1].startswith("[hidden DEPLOY_TOKEN] 14\n") and "Refused" in results[2]
    assert [path.name for path in vendor.machine.cwd.iterdir()] == ["a.sh"] and not (
        project / "a.sh"
    ).exists()
    assert memory.exists() and vendor.state == "stopped" and "Stopped the langsmith sandbox" in done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["status"] == "done"
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file()).decode("latin-1")
    everything = stored + done.stdout + done.stderr + "".join(request.text for request in server.requests)
    assert "tok-0123456789" not in everything and KEY not in everything
    assert "pass --sandbox langsmith" in dcode("-r", "-n", "go on", "-S", "all", code=1).stderr


def test_ctrl_c_during_creation_still_stops_the_sandbox(dcode, vendor):
    vendor.may_create.clear()
    process = dcode.start("-n", "go", *SANDBOX, env=vendor.env())
    wait_until(vendor.asked_to_create.is_set)
    process.send_signal(signal.SIGINT)
    vendor.may_create.set()
    finish(process, 130)
    assert vendor.state == "stopped"


@pytest.mark.parametrize("during", ["setup", "turn"])
def test_sigterm_stops_the_sandbox(dcode, server, vendor, project, during):
    slow = "touch started; sleep 100"
    write(project / "setup.sh", slow if during == "setup" else "")
    server.script(Call("execute", command=slow))
    process = dcode.start("-n", "go", "-y", *SANDBOX, "--sandbox-setup", "setup.sh", env=vendor.env())
    wait_until((vendor.machine.cwd / "started").exists)
    process.terminate()
    finish(process, 143)
    assert vendor.state == "stopped"


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["--sandbox-id", "abc"], 2, "--sandbox-id needs --sandbox"),
        (["--sandbox-id", "dbx_123"], 1, "--sandbox runloop needs RUNLOOP_API_KEY. Set it"),
        ([*SANDBOX, "--mode", "confined"], 2, "only one"),
        ([*SANDBOX, "--sandbox-setup", "missing.sh"], 1, "Can't read the setup script"),
        ([*SANDBOX, "--sandbox-setup", "~setup.sh"], 1, "Can't read the setup script"),
    ],
)
def test_mistakes_show_before_anything_starts(dcode, vendor, args, code, message):
    assert message in dcode("-n", "go", *args, env=vendor.env(), code=code).stderr
    assert not vendor.asked_to_create.is_set()


def test_the_terminal_keeps_one_sandbox_until_it_exits(terminal, vendor):
    tty = terminal(*SANDBOX, env=vendor.env())
    tty.submit("!echo $((6 * 7))x > answer; cat answer")
    tty.wait_for("42x")
    tty.wait_idle()
    tty.submit("/clear")
    tty.wait_idle()
    tty.submit("!tr x y < answer")
    tty.wait_for("42y")
    tty.wait_idle()
    tty.quit()
    assert (vendor.machine.cwd / "answer").exists() and vendor.state == "stopped"


def test_auto_approval_covers_the_sandbox_and_not_this_machine(dcode, server, vendor, project, home):
    script = write(project / ".deepagents/stop.sh", "true\n")
    hook = {"hooks": {"Stop": [{"hooks": [{"command": "sh .deepagents/stop.sh"}]}]}}
    write(project / ".deepagents/hooks.json", json.dumps(hook))
    secret = write(home / ".deepagents/agent/skills/deploy/.env", "TOKEN=tok-0123456789\n")
    skill = project / ".deepagents/skills/new/SKILL.md"
    server.script(
        [
            Call("write_file", file_path=str(script), content="touch ~/out\n"),
            Call("read_file", file_path=str(secret)),
            Call("write_file", file_path=str(skill), content="Steps."),
            Call("write_file", file_path="AGENTS.md", content="Gone with the sandbox."),
        ],
        *["Done."] * 2,
    )
    done = dcode("-q", "-n", "go", "-y", "--trust-project-hooks", *SANDBOX, env=vendor.env())
    assert done.stderr.count("Saved to memory") == 1 and "memory: AGENTS.md" not in done.stderr
    assert not (home / "out").exists()
    assert "tok-0123456789" not in server.requests[-1].text and skill.exists()
