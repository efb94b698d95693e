import asyncio
import os

from benthic.agent import events
from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.session.launch import LaunchOptions, plan_launch
from benthic.session.session import Session
from support.confined import needs_bubblewrap
from support.dcode import is_running, wait_until, write
from support.model_server import Call

pytestmark = needs_bubblewrap


def test_headless_commands_run_unasked_and_cannot_leave(dcode, server, project, home):
    write(project / ".env", "TOKEN=hunter2\n")
    server.script(
        [
            Call("execute", command="echo key=$OPENAI_API_KEY.; cat .env; touch made"),
            Call("execute", command="touch ~/stray"),
            Call("execute", command="touch ~/stray", outside_sandbox="it belongs at home"),
        ],
        "Done.",
    )
    done = dcode("-n", "go", "--mode", "confined", "-S", "all")
    inside, blocked, refused = server.requests[-1].results
    assert inside.startswith("key=.") and "outside_sandbox" in blocked and refused.startswith("Refused.")
    assert ".env: Permission denied" in inside and "it belongs at home" in done.stdout + done.stderr
    assert "unasked in a sandbox" in server.requests[0].text
    assert sorted(os.listdir(project)) == [".env", ".git", "made"] and not (home / "stray").exists()


def test_without_a_sandbox_only_what_the_allow_list_names_runs(dcode, server, project, tmp_path):
    server.script([Call("execute", command="echo allowed"), Call("execute", command="> made")], "Done.")
    done = dcode("-n", "go", "--mode", "confined", "-S", "echo", env={"PATH": str(tmp_path)})
    allowed, refused = server.requests[-1].results
    assert allowed.startswith("allowed") and refused.startswith("Refused.")
    assert "sandbox can't start" in done.stderr and not (project / "made").exists()


def test_the_home_folder_is_refused(dcode, home):
    assert "whole home folder" in dcode("-n", "go", "--mode", "confined", cwd=home, code=1).stderr


def test_a_confined_command_ends_when_the_agent_is_killed(dcode, server, project, tmp_path):
    server.script([Call("execute", command="touch begun; exec sleep 600")])
    agent = dcode.start("-n", "go", "--mode", "confined", env={"TMPDIR": str(tmp_path)})
    wait_until((project / "begun").exists)
    inside = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != agent.pid]
    inside = [pid for pid in inside if _cwd(pid) == str(project)]
    assert inside
    agent.kill()
    wait_until(lambda: not any(map(is_running, inside)))


def _cwd(pid):
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None


class Approver:
    def __init__(self):
        self.requests = []

    async def approve(self, request):
        self.requests.append(request)
        return events.Decision(approved=True, remember=True)


def test_the_mode_changes_mid_session_and_one_approval_lets_a_command_out(server, project, home):
    server.script(
        [Call("execute", command="touch ~/first")],
        [Call("execute", command="touch ~/second", outside_sandbox="it belongs at home")],
        [Call("execute", command="touch ~/third")],
        "Done.",
    )
    options = LaunchOptions(project, {**os.environ, **server.env("chat")}, Mode.ASK, "local-coder")
    approver = Approver()

    async def work():
        with Session(plan_launch(options, print), lambda event: None, approver) as session:
            session.set_mode(Mode.CONFINED)
            assert (await session.run(Prompt("go"))).status == "done"
            await session.run_command("touch ~/typed")

    asyncio.run(work())
    (request,) = approver.requests
    assert "it belongs at home" in request.reason and not request.rules
    assert [name for name in sorted(os.listdir(home)) if name[0] != "."] == ["second", "typed"]
