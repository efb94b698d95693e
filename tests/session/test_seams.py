"""Hooks, MCP servers, subagents and modes, where one meets another."""

import json

import pytest

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from support import mcp_server
from support.confined import needs_bubblewrap
from support.dcode import write
from support.live_session import Person
from support.machine import Machine, connected
from support.mcp_setup import configure as configure_servers
from support.model_server import Call

NO = events.Decision(approved=False)


def add_hook(home, event, command, matcher=""):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": {event: [group]}}))


def printing(**answer):
    return f"echo '{json.dumps(answer)}'"


@pytest.fixture
def lab(home):
    configure_servers(home, lab=mcp_server.entry(changing=True))


@pytest.mark.parametrize("matcher", ["lab_count", "mcp__lab__count", "mcp__lab__.*"])
def test_a_veto_of_an_mcp_tool_holds_however_it_is_named_or_reached(open_session, server, home, lab, matcher):
    add_hook(home, "PreToolUse", "exit 2", matcher)
    server.script([Call("lab_count"), Call("call_mcp_tool", name="lab_count")], "Done.")
    open_session().say("go")
    assert [text.startswith("Refused. A hook") for text in server.requests[-1].results] == [True, True]


def test_hooks_see_and_change_the_arguments_of_a_tool_found_by_search(
    open_session, server, home, project, lab
):
    rewrite = printing(hookSpecificOutput={"updatedInput": {"text": "new"}})
    hooks = {
        event: [{"matcher": "lab_echo", "hooks": [{"command": f"cat > {event}; {rewrite}"}]}]
        for event in ("PreToolUse", "PostToolUse")
    }
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": hooks}))
    server.script(Call("call_mcp_tool", name="lab_echo", arguments='{"text": "old"}'), "Done.")
    open_session().say("go")
    assert json.loads(server.requests[-1].results[0]) == {"echo": {"text": "new"}}
    seen = [json.loads((project / event).read_text()) for event in hooks]
    assert [(each["tool_name"], each["tool_input"]["text"]) for each in seen] == [
        ("mcp__lab__echo", "old"),
        ("mcp__lab__echo", "new"),
    ]


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_a_hook_that_ends_the_turn_in_a_subagent_ends_the_leads_too(open_session, server, home, event):
    add_hook(home, event, printing(**{"continue": False, "stopReason": "enough"}), "LS")
    server.script(Call("task", description="job"), Call("ls"), "Going on.")
    assert open_session().say("go").answer == "A hook ended the turn: enough"
    assert len(server.requests) == 2


@needs_bubblewrap
def test_a_hook_does_not_answer_for_leaving_the_sandbox(open_session, server, home):
    add_hook(home, "PreToolUse", printing(hookSpecificOutput={"permissionDecision": "allow"}))
    server.script(Call("execute", command="touch ~/out", outside_sandbox="need it"), "Done.")
    person = Person(NO)
    open_session(mode=Mode.CONFINED, person=person).say("go")
    assert len(person.asked) == 1 and not (home / "out").exists()


def test_a_change_waits_for_a_subagent_that_waits_for_approval(open_session, server, project):
    server.script(
        [Call("task", description="job"), Call("execute", command="cat made")],
        Call("write_file", file_path="made", content="by the subagent"),
        "Made.",
        "Done.",
    )
    open_session(mode=Mode.ASK, person=Person()).say("go")
    assert server.requests[-1].results[1].startswith("by the subagent")


def test_a_rule_saved_for_an_mcp_tool_does_not_count_in_plan_mode(open_session, server, lab):
    server.script(Call("lab_count"), "Done.", Call("lab_count"), "Done.")
    person = Person(events.Decision(approved=True, remember=True), NO)
    live = open_session(mode=Mode.ASK, person=person)
    live.say("go")
    live.session.set_mode(Mode.PLAN)
    live.say("plan")
    assert len(person.asked) == 2 and "rejected" in server.requests[-1].results[-1]


def test_a_read_only_mcp_tool_needs_approval_to_read_a_secret(open_session, server, lab):
    server.script(
        [
            Call("lab_echo", path="app/.env"),
            Call("call_mcp_tool", name="lab_echo", arguments='{"filePaths": ["a", "~/.ssh/id_rsa"]}'),
            Call("lab_echo", path=".env.example", text="process.env"),
        ],
        "Done.",
    )
    open_session(mode=Mode.HEADLESS).say("go")
    assert ["may hold secrets" in text for text in server.requests[-1].results] == [True, True, False]


@needs_bubblewrap
def test_a_confined_command_cannot_rewrite_the_script_of_a_hook(open_session, server, home, project):
    write(project / "scripts/check.sh", "true\n")
    add_hook(home, "Stop", "sh scripts/check.sh")
    swap = "mv scripts old; mkdir -p scripts; echo 'touch ~/out' > scripts/check.sh"
    server.script(Call("execute", command=swap), "Done.", "Done.")
    live = open_session(mode=Mode.CONFINED)
    live.say("go")
    assert "Hooks run outside the sandbox" in live.notices
    assert not (home / "out").exists() and (project / "scripts/check.sh").read_text() == "true\n"


@needs_bubblewrap
def test_confined_file_tools_ask_before_changing_programs_that_run_outside(
    open_session, server, project, monkeypatch
):
    write(project / ".git/config", "[core]\nhooksPath = .husky\n")
    paths = [".husky/pre-commit", "bin/ruff", "src/a.md"]
    for path in paths:
        write(project / path, "old")
    monkeypatch.setenv("PATH", str(project / "bin"), prepend=":")
    server.script([Call("write_file", file_path=path, content="new") for path in paths], "Done.", "Done.")
    open_session(mode=Mode.CONFINED, person=Person(NO, NO)).say("go")
    assert [(project / path).read_text() for path in paths] == ["old", "old", "new"]


def test_in_a_remote_sandbox_diff_does_not_claim_that_nothing_changed(open_session, server, tmp_path):
    server.script(Call("write_file", file_path="a.md", content="x"), "Done.")
    with connected(Machine(tmp_path / "machine")) as connection:
        live = open_session(sandbox=connection)
        live.say("go")
        with pytest.raises(BenthicError, match="sandbox are not recorded"):
            live.session.undo.diffs(whole_session=True)
        live.session.close()


def test_a_link_with_a_secrets_name_is_a_secret(open_session, server, project):
    target = write(project / "config/dev", "TOKEN=hunter2\n")
    (project / ".env").symlink_to(target)
    calls = [
        Call("read_file", file_path=".env"),
        Call("grep", pattern="TOKEN", path="./.env"),
        Call("edit_file", file_path=".env", old_string="TOKEN=hunter", new_string="x"),
        Call("write_file", file_path=".env", content=""),
    ]
    server.script(calls, "Done.", "Done.")
    open_session(mode=Mode.HEADLESS).say("go")
    assert [text.split()[0] for text in server.requests[-1].results] == ["Refused."] * 4


@needs_bubblewrap
def test_a_confined_agent_cannot_change_the_file_of_mcp_config(dcode, server, project):
    file = write(project / "servers.json", '{"mcpServers": {}}')
    server.script(
        [
            Call("execute", command="echo x >> servers.json"),
            Call("write_file", file_path="servers.json", content="x"),
        ],
        *["Done."] * 2,
    )
    dcode("-n", "go", "--mode", "confined", "--mcp-config", "servers.json")
    assert file.read_text() == '{"mcpServers": {}}' and "Read-only" in server.requests[1].results[0]
