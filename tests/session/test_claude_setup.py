import json

import pytest

from benthic.policy.modes import Mode
from benthic.session.commands.knowledge import typed_prompt
from benthic.session.launch import waiting_grants
from benthic.settings.trust import Trust
from support import mcp_server, mcp_setup
from support.dcode import write
from support.knowledge import add_skill, knowledge_at
from support.live_session import Person
from support.model_server import Call


def add_subagent(project, name, **fields):
    lines = "".join(f"{key}: {value}\n" for key, value in {"description": "Helps.", **fields}.items())
    return write(project / f".claude/agents/{name}.md", f"---\n{lines}---\nYou are {name}.")


def write_hooks(file, event, command, **more):
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}]}
    return write(file, json.dumps({"hooks": hooks, **more}))


def trust(project):
    settings = knowledge_at(project).settings
    Trust(settings.paths, project).approve(waiting_grants(settings))


def start(live, typed):
    live.say(typed_prompt(live.session.settings, typed, "", live.events.append))


def test_a_commands_shell_lines_run_only_as_far_as_the_gate_allows(open_session, server, home, project):
    write(project / ".claude/commands/go.md", "!`echo $((6*7))-$0` !`touch made` !`echo late$((1+1))`")
    server.respond = lambda request: "Done."
    person = Person()
    for mode in (Mode.ASK, Mode.PLAN, Mode.HEADLESS):
        start(open_session(mode=mode, person=person if mode is Mode.ASK else None), "/go x")
        assert "run the command first" in server.requests[-1].text and "late2" not in server.requests[-1].text
    assert not (project / "made").exists()

    guard = write_hooks(home / ".deepagents/hooks.json", "PreToolUse", "exit 2")
    start(open_session(), "/go x")
    assert not (project / "made").exists()

    guard.unlink()
    live = open_session()
    start(live, "/go x")
    assert "42-x" in server.requests[-1].text and "late2" in server.requests[-1].text
    assert [turn.text for turn in live.wait(live.session.turns())] == ["/go x"]
    assert (project / "made").exists()
    live.session.undo.apply(live.session.undo.plan_undo())
    assert not (project / "made").exists()


def test_a_skill_that_the_model_reads_comes_with_its_folder(open_session, server, project):
    file = add_skill(project / ".claude/skills/backend", "migrate", body="!`${CLAUDE_SKILL_DIR}/plan.sh`")
    server.script(Call("read_file", file_path=str(file)), "Done.")
    open_session().say("go")
    assert f"${{CLAUDE_SKILL_DIR}} is {file.parent}]" in server.requests[-1].results[0]


@pytest.mark.parametrize(
    ("wire", "wanted", "config", "used"),
    [
        ("anthropic", "haiku", "", "claude-haiku-5-5"),
        ("anthropic", "Sonnet", "", "claude-sonnet-5-5"),
        ("chat", "opus", "", "local-coder"),
        ("responses", "haiku", '[models.aliases]\nhaiku = "gpt-5.4-mini"', "gpt-5.4-mini"),
    ],
)
def test_model_aliases(open_session, configure, server, project, wire, wanted, config, used):
    configure(config)
    add_subagent(project, "helper", model=wanted)
    server.script(Call("task", description="job", subagent_type="helper"), "Report.", "Done.")
    live = open_session(wire)
    live.say("go")
    assert server.requests[1].model == used and server.requests[1].system.startswith("You are helper.")
    assert ("Not used here: subagent models (opus)" in live.notices) == (wire == "chat")


def test_a_subagent_keeps_to_its_tools(open_session, server, home, project):
    mcp_setup.configure(home, box=mcp_server.entry(changing=True))
    add_subagent(project, "reader", tools="Read, Grep, Bash(echo *), mcp__box__echo, TodoWrite")
    add_subagent(project, "careful", disallowedTools="[Write, Edit, 'Bash(touch *)', mcp__box]")
    calls = [
        Call("execute", command="echo fine"),
        Call("execute", command="echo a && touch made"),
        Call("write_file", file_path="made", content=""),
        Call("call_mcp_tool", name="box_count", arguments={}),
        Call("box_echo", text="heard"),
    ]
    live = open_session()
    for name in ("reader", "careful"):
        server.script(Call("task", description="job", subagent_type=name), calls, "Report.", "Done.")
        live.say("go")
        allowed, chained, _, counted, echoed = server.requests[-2].results
        assert "fine" in allowed and "Not run" in chained and "Not run" in counted
        assert ("heard" in echoed) == (name == "reader")
        assert not {"write_file", "edit_file"} & set(server.requests[-2].tools)
    assert {"glob", "fetch_url"} & set(server.requests[1].tools) == set()
    assert not (project / "made").exists() and "subagent tools (TodoWrite)" in live.notices


def test_bash_stands_for_no_mcp_tool_whose_name_ends_in_job(open_session, server, home, project):
    mcp_setup.configure(home, ci=mcp_server.entry(tools=[mcp_server.tool("cancel_job")]))
    add_subagent(project, "reader", tools="Bash(echo *)")
    add_subagent(project, "careful", disallowedTools="Bash")
    live = open_session()
    for name, jobs in (("reader", {"read_job", "write_job", "stop_job"}), ("careful", {"ci_cancel_job"})):
        server.script(Call("task", description="job", subagent_type=name), "Report.", "Done.")
        live.say("go")
        assert {tool for tool in server.requests[-2].tools if tool.endswith("_job")} == jobs


def test_each_file_of_a_patch_meets_a_subagents_limits_and_deny_rules(
    open_session, configure, server, project
):
    configure('[permissions]\ndeny = ["Edit(docs/fixed.md)"]\n')
    add_subagent(project, "writer", tools="Read, Edit(docs/**)")
    patches = [
        "".join(f"*** Add File: {name}\n+text\n" for name in names)
        for names in (["docs/a.md", "b.py"], ["docs/c.md", "docs/fixed.md"], ["docs/d.md"])
    ]
    calls = [Call("apply_patch", input=f"*** Begin Patch\n{each}*** End Patch") for each in patches]
    server.script(Call("task", description="job", subagent_type="writer"), calls, "Report.", "Done.")
    open_session("responses").say("go")
    outside, denied, _ = server.requests[-2].results
    assert "may use only" in outside and "denies it" in denied
    assert [file.name for file in (project / "docs").iterdir()] == ["d.md"]


def test_500_skills_and_200_subagents_fit_a_small_window(open_session, configure, server, home, project):
    server.context_window = 16_000
    for number in range(500):
        add_skill(
            home / f".claude/skills/group{number % 7}", f"skill-{number}", f"topic{number}x " + "word " * 60
        )
    for number in range(200):
        add_subagent(home, f"expert-{number}", description=f"field{number}x " + "word " * 60)
    add_skill(project / ".claude/skills", "ours", "The project's own.")
    server.script(
        Call("search_skills", query="topic321x field77x"),
        Call("task", description="job", subagent_type="expert-77"),
        "Report.",
        Call("task", description="job", subagent_type="expert"),
        "Done.",
    )
    live = open_session()
    live.say("go")
    found, report, unknown = server.requests[-1].results
    assert "group6/skill-321/SKILL.md" in found and "expert-77 (a subagent" in found
    assert report == "Report." and len(unknown) < 300
    assert "The project's own." in server.requests[0].system and len(server.requests[0].raw) < 24_000
    assert not server.rejections and "Compacted" not in live.notices


def test_a_projects_hooks_wait_for_trust_which_covers_their_script(open_session, server, project):
    script = write(project / ".claude/hooks/note.sh", "echo said-by-hook")
    command = 'bash "$CLAUDE_PROJECT_DIR"/.claude/hooks/note.sh'
    write_hooks(project / ".claude/settings.json", "UserPromptSubmit", command, statusLine={})
    write_hooks(project / ".claude/settings.local.json", "UserPromptSubmit", "echo oops >&2; exit 1")
    server.respond = lambda request: "Done."
    live = open_session()
    live.say("one")
    assert "said-by-hook" not in server.requests[-1].text
    assert "dcode trust" in live.notices and "the setting statusLine" in live.notices

    trust(project)
    live = open_session()
    live.say("two")
    assert "said-by-hook" in server.requests[-1].text and "oops" in live.notices
    write(script, "touch swapped")
    live.say("three")
    assert not (project / "swapped").exists() and "no longer those that you trusted" in live.notices

    write(project / ".claude/settings.local.json", '{"disableAllHooks": true}')
    assert knowledge_at(project).settings.untrusted == ()


def test_the_users_claude_hooks_are_trusted_once_for_all_projects(home, project, tmp_path):
    write_hooks(home / ".claude/settings.json", "Stop", "true")
    assert knowledge_at(project).settings.hooks == ()
    trust(project)
    assert len(knowledge_at(tmp_path).settings.hooks) == len(knowledge_at(home).settings.hooks) == 1
    assert Trust(knowledge_at(project).settings.paths, project).revoke()
    assert knowledge_at(tmp_path).settings.hooks == ()


def test_keys_that_a_project_cannot_set_are_named(project):
    write(project / ".deepagents/config.toml", '[models]\ndefault = "x"\n[confinement]\nnetwork = true')
    (notice,) = knowledge_at(project).settings.notices
    assert "Ignored models.default, confinement.network" in notice


def test_a_command_runs_headless_with_piped_text_beside_it(dcode, server, project):
    write(project / "CLAUDE.md", "House rule.")
    write(project / ".claude/commands/fix-issue.md", "Fix issue $ARGUMENTS, on !`echo bra''nch`.")
    server.script("Fixed.")
    assert dcode("-q", "-n", "/fix-issue 12", "-S", "echo", piped="the log").stdout == "Fixed.\n"
    sent = server.requests[0]
    assert "House rule." in sent.system
    assert all(part in sent.user_texts[0] for part in ("Fix issue 12,", "the log", "\nbranch"))
