import base64
import io
import json

import PIL.Image
import pytest

from support.dcode import write
from support.editor import Refused
from support.model_server import Call, Failure, Reply
from support.waiting import is_running, pid_in


def texts(call):
    return "\n".join(part["content"]["text"] for part in call["content"] if part["type"] == "content")


def test_a_turn_streams_thoughts_a_plan_and_a_diff(editor, server, project):
    file = write(project / "tides.txt", "low = 1\nhigh = 2")
    todos = [{"content": "Raise the tide", "status": "completed"}]
    server.script(
        Reply("Looking now.", reasoning="It is too low.", calls=[Call("write_todos", todos=todos)]),
        Call("read_file", file_path="tides.txt"),
        Call("edit_file", file_path="tides.txt", old_string="high = 2", new_string="high = 3"),
        Call("write_file", file_path="notes.md", content="Raised.\n"),
        "It is 3 now.",
    )
    assert editor.say("raise it", choosing=["allow_always"]) == "Looking now.It is 3 now."
    assert len(editor.of("agent_message_chunk")) > 2
    assert editor.text("agent_thought_chunk") == "It is too low."
    assert editor.of("plan")[0]["entries"] == [todos[0] | {"priority": "medium"}]
    assert editor.of("session_info_update")[0]["title"] == "raise it"
    (usage,) = editor.of("usage_update")
    assert 0 < usage["used"] < usage["size"] and usage["cost"]["amount"] > 0

    _, read, edit, create = editor.calls()
    assert [(call["title"], call["kind"], call["status"]) for call in (read, edit, create)] == [
        ("Read tides.txt", "read", "completed"),
        ("Edit tides.txt", "edit", "completed"),
        ("Write notes.md", "edit", "completed"),
    ]
    diff = {"type": "diff", "path": str(file), "oldText": "low = 1\nhigh = 2", "newText": "low = 1\nhigh = 3"}
    (asked,) = editor.permissions  # "always" covered the second change
    assert asked["toolCall"]["toolCallId"] == edit["toolCallId"] and diff in asked["toolCall"]["content"]
    assert edit["content"] == [diff] and edit["locations"] == [{"path": str(file)}]
    assert create["content"] == [{"type": "diff", "path": str(project / "notes.md"), "newText": "Raised.\n"}]
    assert file.read_text() == diff["newText"]
    assert "sessionId" in editor.wire[1]["result"]  # no update came before the session's ID


def test_a_request_shows_all_that_would_happen_and_no_means_no(editor, server, project):
    command = f"touch made # {'x' * 300}\n```\n<!-- --> \u202e; touch hidden"
    long_line = "y" * 3000 + "the end"
    server.script(
        Call("execute", command=command), Call("write_file", file_path="a", content=long_line), "OK."
    )
    editor.say("go", choosing=["reject_once", "reject_once"])
    run, create = (texts(asked["toolCall"]) for asked in editor.permissions)
    assert "````sh\n" + command.replace("\u202e", "\\u202e") + "\n````" in run
    assert long_line in create
    assert [call["status"] for call in editor.calls()] == ["failed", "failed"]
    assert "rejected" in server.requests[-1].results[0]
    assert [path.name for path in project.iterdir()] == [".git"]


def test_cancel_stops_a_reply_a_request_and_a_command(editor, server, project):
    server.script(Reply("One two three four", stall_after=6))
    turn = editor.begin_prompt("talk")
    editor.until(editor.text)
    editor.cancel()
    assert editor.finish(turn) == {"stopReason": "cancelled"}

    server.script(Call("execute", command="touch made"))
    turn = editor.begin_prompt("ask me")
    editor.until(lambda: editor.permissions)
    editor.cancel()
    editor.decide(None)
    assert editor.finish(turn) == {"stopReason": "cancelled"}
    assert editor.calls()[0]["status"] == "failed"

    server.script(Call("execute", command="echo so far; sh -c 'echo $$ >pid; exec sleep 600'"))
    editor.decisions = ["allow_once"]
    turn = editor.begin_prompt("wait")
    editor.until(lambda: any("so far\n```" in texts(call) for call in editor.calls() if "content" in call))
    pid = pid_in(project / "pid")
    editor.cancel()
    assert editor.finish(turn) == {"stopReason": "cancelled"}
    assert not is_running(pid)

    editor.cancel()  # with nothing running, it must not spoil the next turn
    server.script("Still here.")
    assert editor.say("hello") == "Still here."
    assert not (project / "made").exists()


def test_closing_the_editor_ends_a_running_command(editor, server, project):
    server.script(Call("execute", command="sh -c 'echo $$ >pid; exec sleep 600'"))
    editor.decisions = ["allow_once"]
    editor.begin_prompt("wait")
    editor.until(lambda: editor.permissions)
    pid = pid_in(project / "pid")
    assert editor.close() == 0
    assert not is_running(pid)


def test_closing_the_editor_while_a_session_opens_leaves_nothing(start_editor, home, project):
    editor = start_editor()
    editor.begin("session/new", cwd=str(project), mcpServers=[])
    editor.call("session/list")
    assert editor.close() == 0
    assert not list(home.glob(".deepagents/.benthic/threads/*"))


def test_the_agents_questions_are_answered_by_the_next_message(editor, server):
    questions = [
        {"question": "Which <b>seas</b>?", "type": "multi_select", "choices": ["North", "Red", "Coral"]},
        {"question": "Why?"},
    ]
    server.script(Call("ask_user", questions=questions), "Noted.")
    assert editor.say("plan a trip").startswith("Which \\<b\\>seas\\</b\\>?\n\n1. North\n2. Red\n3. Coral")
    assert editor.say("1, 3") == "Why?"
    assert editor.say("7 reasons") == "Noted."
    assert "A: North, Coral\n" in server.requests[-1].results[0]
    assert server.requests[-1].results[0].endswith("A: 7 reasons")

    server.script(Call("ask_user", questions=questions))
    editor.say("again")
    assert "no background jobs" in editor.say("/jobs")  # a command is never taken for an answer


def test_attachments_reach_the_model_but_secrets_do_not(editor, server, project):
    def embedded(name, text):
        return {"type": "resource", "resource": {"uri": (project / name).as_uri() + "#L1:2", "text": text}}

    def link(file):
        return {"type": "resource_link", "uri": file.as_uri(), "name": file.name}

    picture = io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(picture, "PNG")
    server.script("Seen.")
    shown = editor.say(
        "compare",
        link(write(project / 'high "tide".txt', "on disk")),
        embedded("low.txt", "not yet saved"),
        link(write(project / ".env", "TOKEN=hush")),
        embedded(".env", "TOKEN=hush"),
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(picture.getvalue()).decode()},
        {"type": "image", "mimeType": "image/png", "data": "not an image"},
    )
    (request,) = server.requests
    assert "on disk" in request.text and '<file path="low.txt#L1:2">\nnot yet saved' in request.text
    assert len(request.images) == 1 and "hush" not in json.dumps(request.body)
    assert shown.count("It may hold secrets") == 2 and "It is damaged" in shown


def test_each_way_that_a_turn_falls_short_is_reported(start_editor, server):
    editor = start_editor("--max-turns", "1")
    editor.new()
    server.script(Failure(400, "The moon is in the way"), Call("ls", path="."))
    with pytest.raises(Refused, match="The moon is in the way"):
        editor.say("one")
    editor.say("two", stop="max_turn_requests")
    editor = start_editor()
    editor.new()
    server.respond = lambda _: Reply("Cut short here", truncated=True)
    editor.say("three", stop="max_tokens")


def test_a_command_file_runs_and_rules_hold_for_its_attachments(start_editor, server, project):
    write(project / ".claude/commands/fix.md", "Mend number $0.")
    write(project / ".claude/settings.json", '{"permissions": {"deny": ["Read(pay.txt)"]}}')
    uri = write(project / "pay.txt", "hush").as_uri()
    editor = start_editor()
    editor.new()
    server.script("Mended.", "Seen.")
    editor.say("/fix 12")
    shown = editor.say(
        "see",
        {"type": "resource_link", "uri": uri, "name": "pay.txt"},
        {"type": "resource", "resource": {"uri": uri, "text": "hush"}},
    )
    assert "Mend number 12." in server.requests[1].text and "hush" not in server.requests[1].text
    assert shown.count("denies reading it") == 2
