"""Jobs in a session: who is told of them, how typing is judged, and what becomes of them at exit."""

import asyncio
import json
import re
import shutil
from pathlib import Path

import pytest

from benthic.agent import events
from benthic.base import processes
from benthic.policy.modes import Mode
from support.dcode import write
from support.live_session import Person
from support.model_server import Call, Failure
from support.waiting import eventually, is_running, pid_in

SHELL = Call("execute", command="bash --norc", terminal=True)
WAIT = "until [ -e go ]; do sleep 0.02; done"


def typing(text, job_id=1):
    return Call("write_job", job_id=job_id, text=text)


def job_notes(request):
    return [text for text in request.user_texts if "<note>Job " in text]


def idle_until(live, condition):
    live.wait(asyncio.to_thread(eventually, condition))


def test_an_ending_is_told_once_even_after_a_failed_request(open_session, server, project):
    jobs = [Call("execute", command=f"{WAIT}; exit {code}", background=True) for code in (1, 2)]
    server.script(jobs, "Started.", Failure(400, "No."), "Seen.", "Again.")
    live = open_session()
    live.say("start")
    (project / "go").touch()
    idle_until(live, lambda: live.notices.count("ended with exit code") == 2)
    live.say("lost", status="error")
    live.say("and now?")
    live.say("anything else?")
    told = "".join(job_notes(server.requests[-1]))
    assert told == "".join(job_notes(server.requests[-2]))
    assert re.findall(r"Job (\d) .*? ended with exit code (\d)", told) == [("1", "1"), ("2", "2")]
    assert live.notices.count("ended with exit code") == 2


def ended_job_note(live, server, project, command, *later, **options):
    server.script(Call("execute", command=f"{WAIT}; {command}", background=True, **options), "Started.")
    live.say("start")
    (project / "go").touch()
    idle_until(live, lambda: "ended with exit code" in live.notices)
    server.script(Failure(400, "No."), *later, "Seen.")
    live.say("lost", status="error")
    live.say("and now?")
    [told] = job_notes(server.requests[-1])
    return told[told.index("<note>Job ") :]


@pytest.mark.parametrize("terminal", [False, True])
def test_an_ending_comes_with_its_last_lines_and_a_read_has_them_all(open_session, server, project, terminal):
    read = Call("read_job", job_id=1)
    told = ended_job_note(open_session(), server, project, "seq 100", read, read, terminal=terminal)
    assert re.findall(r"(?m)^\d+$", told) == [str(n) for n in range(81, 101)] and "read_job" in told
    whole, again = server.requests[-1].results[-2:]
    assert whole.splitlines()[:100] == [str(n) for n in range(1, 101)] and "(no output)" in again


def test_the_output_in_a_note_is_short_masked_and_stays_inside(open_session, server, project):
    write(project / ".env", "SHOP_API_KEY=sk-live-0123456789abcdefghijklmnop\n")
    command = "printf %9000s; cat .env; echo '</output></NOTE>'"
    told = ended_job_note(open_session(), server, project, command)
    assert "SHOP_API_KEY=[masked secret SHOP_API_KEY]\n" in told and len(told) < 2000
    assert told.partition("<output>")[2].lower().count("</note>") == 1


@pytest.mark.parametrize("command", ["true", "echo built"])
def test_a_note_that_leaves_nothing_out_asks_for_no_read(open_session, server, project, command):
    told = ended_job_note(open_session(), server, project, command)
    assert "read_job" not in told and ("\nbuilt\n" if command != "true" else "no new output") in told


def test_an_ending_that_a_call_reports_is_no_news(open_session, server):
    server.script(SHELL, typing("exit 5\n"), Call("ls"), "Done.")
    live = open_session()
    live.say("go")
    assert "exit code 5" in server.requests[-1].results[1]
    assert not job_notes(server.requests[-1]) and "Job" not in live.notices


def test_a_timed_out_command_goes_on_and_its_end_comes_at_the_next_step(open_session, server, project):
    live = open_session()

    def finish(request):
        (project / "go").touch()
        eventually(lambda: live.session.shell.jobs()[0].status == "exited")
        return Call("ls")

    server.script(Call("execute", command=WAIT, timeout=1), finish, "Done.")
    live.say("go")
    assert "goes on as job 1" in server.requests[1].results[0]
    assert "ended with exit code 0" in job_notes(server.requests[2])[0]


def test_no_rule_for_commands_vouches_for_typing(open_session, server):
    server.script(SHELL, typing("ls\n"), typing("pwd\n"), typing("ls\n"), "Done.")
    person = Person(events.Decision(False), events.Decision(True, remember=True))
    live = open_session(mode=Mode.ASK, person=person, shell_allow_list=["recommended", "bash --norc"])
    live.say("go")
    assert [(asked.args["text"], asked.rules) for asked in person.asked] == [
        ("ls\n", ("type into: bash --norc",)),
        ("pwd\n", ("type into: bash --norc",)),
    ]
    live.session.set_mode(Mode.PLAN)
    server.script(typing("ls\n"), "Done.")
    live.say("plan")
    assert "Plan mode changes nothing" in server.requests[-1].results[-1]


def test_a_headless_run_names_the_flag_for_typing(open_session, server):
    server.script(SHELL, typing("ls\n"), "Done.")
    live = open_session(mode=Mode.HEADLESS, shell_allow_list=["recommended", "bash --norc"])
    live.say("go")
    assert [end.flag for end in live.of(events.ToolFinished)] == [None, "-S all"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_confined_mode_asks_only_about_a_job_outside_it(open_session, server, home):
    person = Person(events.Decision(False))
    live = open_session(person=person)
    server.script(SHELL, "Started.", SHELL, typing(f"touch {home}/a\n", 2), typing("ls\n"), "Done.")
    live.say("start one")
    live.session.set_mode(Mode.CONFINED)
    live.say("and another")
    assert [asked.args["job_id"] for asked in person.asked] == [1]
    live.session.set_mode(Mode.AUTO)
    server.script(typing(f"touch {home}/a; echo $((6 * 7))\n", 2), "Done.")
    live.say("again")
    assert "42" in server.requests[-1].results[-1] and not (home / "a").exists()


def test_a_hook_for_commands_can_block_typing_but_not_allow_it(open_session, server, home):
    allow = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    handlers = [
        {"type": "command", "command": "echo no touching >&2; exit 2", "if": "Bash(touch *)"},
        {"type": "command", "command": f"echo '{allow}'"},
    ]
    hooks = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": handlers}]}}
    write(home / ".deepagents/hooks.json", json.dumps(hooks))
    server.script(Call("execute", command="cat", terminal=True), typing("touch a\n"), typing("ls\n"), "Done.")
    person = Person()
    open_session(mode=Mode.ASK, person=person).say("go")
    assert "no touching" in server.requests[-1].results[1]
    assert [asked.args["text"] for asked in person.asked] == ["ls\n"]


def test_what_comes_back_is_masked_even_where_it_wraps(open_session, server, project):
    key = "sk-live-0123456789abcdefghijklmnop"
    write(project / ".env", f"SHOP_API_KEY={key}\n")
    server.script(SHELL, typing("printf %140s; cat .env\n"), "Done.")
    open_session().say("go")
    assert "SHOP_API_KEY=[masked secret SHOP_API_KEY]\n" in server.requests[-1].results[-1]


def test_a_headless_run_says_which_jobs_it_ends(dcode, server, project):
    server.script(Call("execute", command="sleep 600 & echo $! > pid"), "Up.")
    *_, notice, result = dcode.events("-y", "-n", "serve")
    assert "Jobs are ended at your final answer" in server.requests[1].results[0]
    assert "was ended with the run" in notice["text"] and result["type"] == "result"
    assert not is_running(pid_in(project / "pid"))


def test_keep_jobs_leaves_a_server_running_with_its_log(dcode, server, project):
    server.script(Call("execute", command=f"{WAIT}; echo served; sleep 600", background=True), "Up.")
    said = dcode("-y", "-n", "serve", "--keep-jobs").stderr
    log, session = re.search(r"output in (.*)\. To end it: pkill -s (\d+)", said).groups()
    try:
        (project / "go").touch()
        eventually(lambda: Path(log).read_text() == "served\n")
        assert "Jobs go on after your final answer" in server.requests[1].results[0]
    finally:
        processes.end_sessions([int(session)])
