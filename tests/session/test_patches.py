"""A patch meets all that guards an edit: the gate, hooks, undo, masking and memory."""

import json

import pytest

from benthic.agent import events
from benthic.policy.modes import Mode
from support.dcode import write
from support.file_conversation import make_files, patch_of
from support.live_session import Person
from support.model_server import Call
from support.turns import Turns, tree

THREE_FILES = (
    "*** Update File: a.txt\n*** Move to: sub/b.txt\n@@\n-one\n+two\n"
    "*** Add File: sub/c.txt\n+new\n*** Delete File: old.txt\n"
)
KEY = "wJalrXUtnFEMI/K7MDENG+bPxRfiCY9z"


def as_tool(body):
    return Call("apply_patch", input=patch_of(body))


def as_command(body, before=""):
    return Call("execute", command=f"{before}apply_patch <<'EOF'\n{patch_of(body)}\nEOF\n")


def hook(home, event, matcher, command, **more):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": {event: [group]}}))


@pytest.fixture
def before(project):
    make_files(project, {"a.txt": "one\n", "old.txt": "old\n"})
    return tree(project)


@pytest.fixture
def play(open_session, server):
    def play(*calls, **options):
        server.script(*calls, "Done.")
        play.live = open_session("responses", **options)
        play.live.say("go")
        return server.requests[-1].results

    return play


def test_only_gpt_models_are_offered_the_tool(open_session, server, monkeypatch):
    for name, value in server.env("openrouter").items():
        monkeypatch.setenv(name, value)
    live = open_session("responses")
    offered = []
    for model in ("gpt-5.2", "claude-sonnet-5-5", "openrouter:openai/gpt-5.2", "gpt-5.2"):
        live.session.switch_model(model)
        offered.append("apply_patch" in live.session._agent.spec.toolbox.offered)
    server.script("Hello.")
    live.say("hi")
    assert offered == [True, False, True, True] and "apply_patch" in json.dumps(server.requests[0].body)


@pytest.mark.parametrize("send", [as_tool, as_command])
def test_one_question_shows_every_diff_and_undo_takes_all_back(play, project, before, send):
    person = Person(events.Decision(False), events.Decision(True))
    rejected, applied = play(send(THREE_FILES), send(THREE_FILES), mode=Mode.ASK, person=person)
    assert "rejected" in rejected and applied.startswith("Applied") and len(person.asked) == 2
    question = person.asked[1]
    assert [each["path"] for each in question.preview["diffs"]] == ["sub/b.txt", "sub/c.txt", "old.txt"]
    assert question.rules == ("edit: files in this project",)
    after = tree(project)
    assert set(after) == {".git", "sub", "sub/b.txt", "sub/c.txt"}

    play.live.session.close()
    turns = Turns(project, play.live.session.thread.id)
    turns.undo()
    assert tree(project) == before
    turns.redo()
    assert tree(project) == after
    turns.recorder.close()


def test_a_file_that_changes_during_the_question_stops_the_patch(play, project, before):
    class Typing(Person):
        async def approve(self, request):
            write(project / "old.txt", "old\nand precious\n")
            return await super().approve(request)

    (result,) = play(as_tool(THREE_FILES), mode=Mode.ASK, person=Typing())
    assert "changed since the user saw" in result and (project / "a.txt").exists()


def test_the_strictest_verdict_holds_for_the_whole_patch(play, project, before):
    extras = ["*** Add File: ../outside\n+x\n", "*** Add File: .git/hooks/pre-commit\n+x\n"]
    extras.append("*** Update File: sub/c.txt\n*** Move to: .env\n")
    calls = [send(THREE_FILES + extra) for extra in extras for send in (as_tool, as_command)]
    assert all(text.startswith("Refused") for text in play(calls, mode=Mode.HEADLESS))
    assert "Plan mode" in play(as_command(THREE_FILES), mode=Mode.PLAN)[0]
    person = Person(events.Decision(False))
    play(calls[0], mode=Mode.ASK, person=person)
    assert person.asked[0].rules == () and "outside" in person.asked[0].reason
    assert tree(project) == before
    assert play(as_command(THREE_FILES), mode=Mode.HEADLESS)[0].startswith("Applied")  # with no -S


def test_a_here_document_follows_the_shells_folder(open_session, server, project):
    make_files(project, {"a/b c/AGENTS.md": "Use tabs here."})
    server.script(
        Call("execute", command="cd a"),
        as_command("*** Add File: x.txt\n+$HOME `id`\n", "cd 'b c' && "),
        Call("execute", command="cat x.txt"),
        as_command("*** Add File: y.txt\n+y\n", "cd missing && "),
        as_command("*** Add File: y.txt\n+y\n", "touch z && "),
        Call("execute", command="cat <<'EOF'\napply_patch takes\n*** Begin Patch\nEOF"),
        "Done.",
    )
    open_session("anthropic").say("go")
    _, applied, shown, no_folder, mixed, quoted = server.requests[-1].results
    assert "a/b c/x.txt: created" in applied and "Use tabs here." in applied and "$HOME `id`" in shown
    assert "no folder" in no_folder and "call of its own" in mixed and "Exit code 0" in quoted
    assert not list(project.rglob("[yz]*"))


@pytest.mark.parametrize("matcher", ["Edit", "Write", "edit_file|write_file"])
def test_a_hook_that_guards_a_file_sees_it_in_any_patch(play, home, project, before, matcher):
    hook(home, "PreToolUse", matcher, "echo hands off >&2; exit 2", **{"if": "Edit(old.txt)"})
    bodies = [THREE_FILES, "*** Add File: old.txt\n+x\n", "*** Update File: old.txt\n@@\n+x\n"]
    bodies += ["*** Update File: a.txt\n*** Move to: old.txt\n", "*** Update File: old.txt\n*** Move to: z\n"]
    results = play([*map(as_tool, bodies), as_command(THREE_FILES)])
    assert all("hands off" in text for text in results) and tree(project) == before
    assert play(as_tool("*** Delete File: a.txt\n"))[0].startswith("Applied")


def test_a_hook_allows_only_the_files_that_it_matches_and_cannot_rewrite_one(play, home, project, before):
    allow = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    hook(home, "PreToolUse", "Write", f"echo '{allow}'", **{"if": "Edit(sub/**)"})
    person = Person(events.Decision(False))
    results = play(as_tool(THREE_FILES), as_tool("*** Add File: sub/x\n+x\n"), mode=Mode.ASK, person=person)
    assert len(person.asked) == 1 and results[1].startswith("Applied")

    rewrite = json.dumps({"hookSpecificOutput": {"updatedInput": {"file_path": "x", "content": ""}}})
    hook(home, "PreToolUse", "Write", f"echo '{rewrite}'")
    assert "use edit_file or write_file" in play(as_tool(THREE_FILES))[0]


def test_a_formatter_is_given_each_file_that_remains(play, home, project, before):
    hook(home, "PostToolUse", "Edit|Write", "cat >> log; echo >> log")
    play(as_tool(THREE_FILES))
    given = [json.loads(line)["tool_input"] for line in (project / "log").read_text().splitlines()]
    assert [(each["file_path"], each["new_string"]) for each in given] == [
        (f"{project}/sub/b.txt", "two\n"),
        (f"{project}/sub/c.txt", "new\n"),
    ]


def test_a_mask_may_be_quoted_but_not_written(play, project, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    file, mask = write(project / "a.txt", f"key={KEY}\n"), "[masked secret AWS_SECRET_ACCESS_KEY]"
    results = play(
        as_tool(f"*** Update File: a.txt\n@@\n key={mask}\n+port=1\n"),
        as_command(f"*** Update File: a.txt\n@@\n+copy={mask}\n"),
        as_tool("*** Update File: a.txt\n@@\n-key=\n"),
    )
    assert file.read_text() == f"key={KEY}\nport=1\n"
    assert "not real text" in results[1] and mask in results[2] and KEY not in "".join(results)


def test_memory_keeps_its_guards(play, home, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    file = write(home / ".deepagents/agent/memories/tea.md", "Likes tea.\n")
    results = play(
        as_tool(f"*** Update File: {file}\n@@\n+{KEY}\n"),
        as_tool(f"*** Update File: {file}\n@@\n+Green.\n"),
        as_command(f"*** Add File: {file}\n+Nothing.\n"),
        as_tool(f"*** Delete File: {file}\n"),
    )
    assert "Keys never go in memory" in results[0] and all("not read" in text for text in results[2:])
    assert file.read_text() == "Likes tea.\nGreen.\n"
    assert play.live.of(events.ToolFinished)[1].display["diffs"][0]["memory"]
    versions = (path for path in (home / ".deepagents/.benthic").rglob("0*") if path.is_file())
    assert b"Likes tea.\n" in [path.read_bytes() for path in versions]


def test_the_terminal_shows_each_file_before_it_asks(terminal, server, project, before):
    server.script(as_command(THREE_FILES), "Finished.")
    tty = terminal("-m", "go", rows=40)
    tty.wait_for("? Patch · 3 files, +2 -2")
    for text in ("sub/b.txt · moved from a.txt", "1 + two", "1 + new", "old.txt · deleted", "1 - old"):
        tty.wait_for(text)
    tty.answer("y")
    tty.wait_for("Finished.")
    assert (project / "sub/b.txt").read_text() == "two\n"
