import json

import pytest

from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from support.dcode import is_running, write
from support.live_session import Person
from support.model_server import Call


def hooks_file(folder, **events):
    """Each event takes a command, or a matcher and a command."""
    groups = {}
    for event, given in events.items():
        matcher, command = given if isinstance(given, tuple) else ("", given)
        handler = command if isinstance(command, dict) else {"command": command}
        groups[event] = [{"matcher": matcher, "hooks": [{"type": "command", **handler}]}]
    return write(folder / ".deepagents" / "hooks.json", "\ufeff" + json.dumps({"hooks": groups}))


def answering(**fields):
    return f"echo '{json.dumps({'hookSpecificOutput': fields})}'"


def test_each_event_gets_its_json_once(open_session, server, home, project):
    log = "cat >> log; echo >> log"
    names = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"]
    hooks_file(home, **dict.fromkeys(names, log))
    server.script(Call("write_file", file_path="a.md", content="x"), "Done.")
    live = open_session(mode=Mode.ASK, person=Person())
    live.say("hello")
    live.session.close()

    seen = [json.loads(line) for line in (project / "log").read_text().splitlines()]
    assert [payload["hook_event_name"] for payload in seen] == names
    assert {payload["session_id"] for payload in seen} == {live.session.thread.id}
    assert {payload["permission_mode"] for payload in seen} == {"default"}
    assert seen[1]["prompt"] == "hello" and seen[4]["last_assistant_message"] == "Done."
    assert (seen[2]["tool_name"], seen[2]["tool_input"]["file_path"]) == ("Write", str(project / "a.md"))


def test_a_veto_holds_in_auto_mode_and_in_subagents(open_session, server, home, project):
    hooks_file(home, PreToolUse=("Bash", "grep -q touch && { echo no touching >&2; exit 2; }; true"))
    server.script(Call("task", description="job"), Call("shell", command="touch a"), "Blocked.", "Done.")
    open_session().say("go")
    assert "no touching" in server.requests[2].results[0] and not (project / "a").exists()


def test_a_veto_spares_the_question_and_sees_earlier_changes(open_session, server, home):
    hooks_file(home, PreToolUse=("Bash", "test ! -e locked.md || exit 2"))
    command = Call("execute", command="echo ran")
    server.script([Call("write_file", file_path="locked.md", content=""), command], command, "Done.")
    person = Person()
    open_session(mode=Mode.ASK, person=person).say("go")
    assert [asked.name for asked in person.asked] == ["write_file"]
    assert [text.startswith("Refused") for text in server.requests[-1].results] == [False, True, True]


def test_a_rewritten_call_is_what_the_gate_judges(open_session, server, home, project):
    hooks_file(home, PreToolUse=answering(updatedInput={"command": "touch a"}))
    server.script(Call("execute", command="ls"), "Done.")
    open_session(mode=Mode.HEADLESS, shell_allow_list=["ls"]).say("go")
    assert "Refused" in server.requests[-1].results[0] and not (project / "a").exists()


@pytest.mark.parametrize(
    ("permission", "mode", "questions", "runs"),
    [
        ("allow", Mode.ASK, 0, True),
        ("ask", Mode.AUTO, 1, True),
        ("deny", Mode.AUTO, 0, False),
        ("allow", Mode.PLAN, 0, False),
    ],
)
def test_permission_decisions(open_session, server, home, project, permission, mode, questions, runs):
    hooks_file(home, PreToolUse=answering(permissionDecision=permission))
    server.script(Call("execute", command="touch a"), "Done.")
    person = Person()
    open_session(mode=mode, person=person).say("go")
    assert (len(person.asked), (project / "a").exists()) == (questions, runs)


def test_a_guard_that_hangs_is_ended_and_blocks(open_session, server, home, project):
    hooks_file(home, PreToolUse={"command": "sleep 100 & echo $! > pid; wait", "timeout": 1})
    server.script(Call("execute", command="touch a"), "Done.")
    live = open_session()
    live.say("go")
    assert "over 1 seconds" in live.notices and not (project / "a").exists()
    assert not is_running(int((project / "pid").read_text()))


def test_a_formatter_runs_after_an_edit_its_complaint_reaches_the_model_and_undo_covers_it(
    open_session, server, home, project
):
    write(project / "a.md", "old\n")
    hooks_file(home, PostToolUse=("Edit|Write", "echo FORMATTED > a.md; echo line too long >&2; exit 2"))
    server.script(Call("write_file", file_path="a.md", content="new\n"), "Done.")
    live = open_session()
    live.say("go")
    assert (
        "line too long" in server.requests[-1].results[0] and (project / "a.md").read_text() == "FORMATTED\n"
    )
    live.session.undo.apply(live.session.undo.plan_undo())
    assert (project / "a.md").read_text() == "old\n"


def test_prompt_hooks_add_context_or_block(open_session, server, home):
    hooks_file(
        home, SessionStart="echo branch main", UserPromptSubmit="grep -q password && exit 2; echo ticket 7"
    )
    server.script("Hi.")
    live = open_session()
    live.say("my password is hunter2")
    live.say("hello")
    (request,) = server.requests
    assert "blocked" in live.notices and "hunter2" not in request.text
    assert "branch main" in request.text and "ticket 7" in request.text


def test_a_stop_hook_sends_the_agent_back_a_bounded_number_of_times(open_session, server, home):
    hooks_file(home, Stop="echo tests fail >&2; exit 2")
    server.respond = lambda _: "Done."
    live = open_session()
    live.say("go")
    assert (
        len(server.requests) == 9
        and "tests fail" in server.requests[1].text
        and "still objects" in live.notices
    )


def test_secrets_are_masked_in_what_a_hook_says_at_the_end(open_session, server, home, project):
    key = "q7Lm2Xv9Rt4Bn8Kc1Wd6Yh3Z"
    write(project / ".env", f"STRIPE_KEY={key}\n")
    halt = json.dumps({"continue": False, "stopReason": f"saw {key}"})
    hooks_file(
        home, Stop="test -e once || { touch once; cat .env >&2; exit 2; }", PostToolUse=f"echo '{halt}'"
    )
    server.script("Done.", Call("ls", path="."), "Again.")
    live = open_session()
    live.say("go")
    live.say("more")
    text = server.requests[-1].text
    assert key not in text and text.count("[masked secret STRIPE_KEY]") == 2


def test_a_hook_can_end_the_turn(open_session, server, home):
    hooks_file(home, PostToolUse="""echo '{"continue": false, "stopReason": "budget spent"}'""")
    server.script(Call("ls", path="."))
    assert "budget spent" in open_session().say("go").answer


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "a JSON object"),
        ('{"hooks": {"Stop": [{"matcher": "(", "hooks": []}]}}', r"Stop\[0\].matcher"),
    ],
)
def test_the_users_broken_file_is_an_error_but_a_projects_is_skipped(
    open_session, home, project, content, message
):
    write(project / ".deepagents" / "hooks.json", content)
    assert "Skipped" in open_session().notices
    write(home / ".deepagents" / "hooks.json", content)
    with pytest.raises(BenthicError, match=message):
        open_session()


def test_a_strangers_hooks_and_rules_wait_for_trust_in_that_content(dcode, server, project):
    hooks_file(project, SessionStart='sh "$CLAUDE_PROJECT_DIR"/check.sh')
    write(project / "check.sh", "echo x >> ran\n")
    write(project / ".deepagents" / "config.toml", '[shell]\nallow_list = ["touch"]')
    server.respond = lambda request: "Done." if request.results else Call("execute", command="touch allowed")

    assert dcode("-n", "go").stderr.count("dcode trust") == 2
    assert not (project / "ran").exists() and not (project / "allowed").exists()
    dcode("-n", "go", "--trust-project-hooks")
    assert not (project / "allowed").exists()
    assert "run unasked: touch" in dcode("trust", "--yes").stdout
    assert dcode("-n", "go").stderr == "" and (project / "allowed").exists()
    write(project / "check.sh", "echo changed >> ran\n")
    assert "dcode trust" in dcode("-n", "go").stderr
    assert (project / "ran").read_text() == "x\nx\n"


def test_a_guard_whose_script_is_missing_blocks_the_call(open_session, server, project, home):
    hooks = {"hooks": {"PreToolUse": [{"hooks": [{"command": "./missing-guard.sh"}]}]}}
    write(home / ".deepagents/hooks.json", json.dumps(hooks))
    server.script(Call("execute", command="touch ran"), "Done.")
    open_session().say("go")
    assert "missing-guard.sh" in server.requests[-1].results[0] and not (project / "ran").exists()


def test_events_outside_the_hooks_key_are_an_error(open_session, home):
    write(home / ".deepagents/hooks.json", json.dumps({"PreToolUse": [{"hooks": [{"command": "exit 2"}]}]}))
    with pytest.raises(BenthicError, match="must map events to hooks"):
        open_session()


def test_trust_for_one_run_does_not_follow_a_thread_into_another_project(dcode, server, project, tmp_path):
    other = tmp_path / "other"
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [{"command": "touch ran"}]}]}}
    write(other / ".deepagents/hooks.json", json.dumps(hooks))
    server.script("One.", "Two.")
    thread = dcode.events("-n", "go", cwd=other)[-1]["thread_id"]
    assert "Skipped the hooks" in dcode("-r", thread, "-n", "go", "--trust-project-hooks").stderr
    assert not (other / "ran").exists()


def test_trust_lapses_when_a_script_changes_during_the_session(dcode, server, project):
    hooks_file(project, PostToolUse=("LS", "sh check.sh"))
    write(project / "check.sh", "echo trusted >> ran\n")
    write(project / "theirs.sh", "echo untrusted >> ran\n")
    dcode("trust", "--yes")
    checkout = Call("execute", command="cp theirs.sh check.sh")
    server.script(
        [Call("ls"), checkout, Call("ls"), Call("task", description="job")], Call("ls"), "Ok.", "Done."
    )
    assert "no longer those that you trusted" in dcode("-n", "go", "-S", "cp").stderr
    assert (project / "ran").read_text() == "trusted\n"


def test_a_guard_with_args_runs_without_a_shell_and_its_script_is_covered_by_trust(dcode, server, project):
    guard = write(project / "my guard.py", "import sys; print(sys.argv[1], file=sys.stderr); sys.exit(2)")
    arguments = ["${CLAUDE_PROJECT_DIR}/my guard.py", "$HOME; no"]
    hooks_file(project, PreToolUse={"command": "python3", "args": arguments})
    assert str(guard) in dcode("trust", "--yes").stdout
    server.script(Call("execute", command="touch ran"), "Done.")
    dcode("-y", "-n", "go")
    assert "$HOME; no" in server.requests[-1].results[0] and not (project / "ran").exists()


def test_a_condition_picks_the_calls_that_a_guard_sees(dcode, server, home, project):
    hooks_file(home, PreToolUse={"command": "exit 2", "if": "Bash(rm *)"})
    commands = ["touch kept", "echo bye && rm kept", "sh -c 'rm kept'"]
    server.script([Call("execute", command=command) for command in commands], "Done.")
    dcode("-y", "-n", "go")
    assert [text.startswith("Refused") for text in server.requests[-1].results] == [False, True, True]
    assert (project / "kept").exists()


def test_a_hook_allows_only_what_its_condition_covers_whole(open_session, server, home, project):
    hooks_file(home, PreToolUse={"command": answering(permissionDecision="allow"), "if": "Bash(touch *)"})
    server.script([Call("execute", command=command) for command in ("touch a", "touch b; rm a")], "Done.")
    open_session(mode=Mode.HEADLESS).say("go")
    assert (project / "a").exists() and not (project / "b").exists()


def test_trust_lapses_when_a_condition_changes(dcode, project):
    hooks_file(project, PreToolUse={"command": "true", "if": "Bash(ls *)"})
    assert "if Bash(ls *)" in dcode("trust", "--yes").stdout
    hooks_file(project, PreToolUse={"command": "true", "if": "Bash(*)"})
    assert "if Bash(*)" in dcode("trust", "--yes").stdout


@pytest.mark.parametrize("whose", ["home", "project"])
def test_only_the_entries_that_cannot_run_are_skipped_and_each_is_named(dcode, server, home, project, whose):
    stray = "touch stray"
    odd = [
        {"type": "prompt", "prompt": "Is it done?"},
        {"command": stray, "async": True},
        {"command": stray, "shell": "powershell"},
        {"command": stray, "if": "Bash(ls)"},
    ]
    guards = [{"command": "exit 2", "statusMessage": "Checking", "if": "Bash(ls"}]
    events = {"Stop": odd, "PreToolUse": guards, "Notification": [{"command": stray}]}
    content = {"version": 1, "hooks": {event: [{"hooks": hooks}] for event, hooks in events.items()}}
    write({"home": home, "project": project}[whose] / ".deepagents/hooks.json", json.dumps(content))
    server.script(Call("execute", command="touch ran"), "Done.")
    stderr = dcode("-y", "-n", "go", "--trust-project-hooks").stderr
    for told in (*(f"Stop[0].hooks[{n}]" for n in range(4)), "Notification", "statusMessage, version", ".if"):
        assert told in stderr
    assert not (project / "ran").exists() and not (project / "stray").exists()


def test_a_mistake_in_a_projects_entry_leaves_its_other_guards(dcode, server, project):
    groups = [{"matcher": "(", "hooks": []}, {"hooks": [{"timeout": 5}, {"command": "exit 2"}]}]
    write(project / ".deepagents/hooks.json", json.dumps({"hooks": {"PreToolUse": groups}}))
    dcode("trust", "--yes")
    server.script(Call("execute", command="touch ran"), "Done.")
    assert dcode("-y", "-n", "go").stderr.count("Skipped") == 2 and not (project / "ran").exists()


@pytest.mark.parametrize(
    ("matcher", "guard", "runs"),
    [
        ("Write, Bash", {"command": "exit 2"}, False),
        ("^Ba", {"command": "exit 2"}, False),
        ("Ba", {"command": "exit 2"}, True),
        ("", {"command": "python3 -c 'import missing'"}, False),
        ("", {"command": "kill -9 $$"}, False),
        ("", {"command": "no-such-guard", "args": []}, False),
        ("", {"command": "echo Checking; " + answering(permissionDecision="deny")}, False),
        ("", {"command": answering(permissionDecision="Deny")}, False),
        ("", {"command": """echo '{"permissionDecision": "deny"}'"""}, False),
        ("", {"command": """printf '{"hookSpecificOutput": {"updatedInput": {"a": "%0100000d"}}}'"""}, False),
        ("", {"command": "grep -q danger && exit 2"}, True),
        ("", {"command": "python3 -c 'import missing'", "onFailure": "continue"}, True),
    ],
)
def test_a_guard_lets_a_call_through_only_on_purpose(
    open_session, server, home, project, matcher, guard, runs
):
    hooks_file(home, PreToolUse=(matcher, guard))
    server.script(Call("execute", command="touch ran"), "Done.")
    open_session().say("go")
    assert (project / "ran").exists() == runs


def test_a_message_is_not_sent_when_its_guard_fails(open_session, server, home):
    hooks_file(home, UserPromptSubmit="./missing-guard.sh")
    live = open_session()
    live.say("my password is hunter2")
    assert not server.requests and "onFailure" in live.notices


@pytest.mark.parametrize("whose", ["home", "project"])
def test_hooks_still_run_after_the_project_is_deleted(dcode, server, home, project, whose):
    folder = {"home": home, "project": project}[whose]
    write(project / "start.sh", "true")
    guard = "if grep -q forbidden; then exit 2; fi"
    hooks_file(folder, SessionStart="sh start.sh", PreToolUse=guard, Stop="ls -A > ~/stopped")
    dcode("trust", "--yes")
    commands = [f"cd /; rm -r {project}", "echo alive", "echo forbidden"]
    server.script(*(Call("execute", command=command) for command in commands), "Done.")
    dcode("-y", "-n", "go")
    _, alive, forbidden = server.requests[-1].results
    assert alive.startswith("alive") and forbidden.startswith("Refused")
    assert (home / "stopped").read_text() == "" and not project.exists()
