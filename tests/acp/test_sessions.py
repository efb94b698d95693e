import json
import subprocess

import pytest

from support import mcp_server
from support.dcode import write
from support.editor import Refused
from support.mcp_http import HttpMcp
from support.mcp_setup import configure
from support.model_server import Call
from support.waiting import is_running


def test_a_thread_from_the_command_line_is_listed_loaded_and_handed_back(
    start_editor, dcode, server, project
):
    server.script(Call("write_file", file_path="a.txt", content="kelp\n"), "Written.", "Kelp.", "Yes.")
    dcode("-n", "write a file")
    editor = start_editor()
    (listed,) = editor.call("session/list", cwd=str(project))["sessions"]
    assert (listed["title"], listed["cwd"]) == ("write a file", str(project))
    assert editor.call("session/list", cwd=str(project.parent))["sessions"] == []

    editor.session = listed["sessionId"]
    which = {"sessionId": editor.session, "cwd": str(project), "mcpServers": []}
    assert editor.call("session/load", **which)["modes"]["currentModeId"] == "ask"
    assert (editor.text("user_message_chunk"), editor.text()) == ("write a file", "Written.")
    assert editor.calls()[0]["content"][0]["newText"] == "kelp\n"

    editor.updates.clear()
    editor.call("session/resume", **which)
    assert editor.text() == ""
    assert editor.say("what did you write?") == "Kelp."
    editor.call("session/close", sessionId=editor.session)
    dcode("-r", editor.session, "-n", "sure?")
    assert server.requests[-1].user_texts == ["write a file", "what did you write?", "sure?"]


def test_sessions_keep_their_own_folder_mode_and_model(start_editor, server, project, tmp_path):
    editor = start_editor("--mode", "plan")
    first = editor.new()
    assert [mode["id"] for mode in first["modes"]["availableModes"]] == ["ask", "plan", "confined", "auto"]
    (other := tmp_path.resolve() / "other").mkdir()
    editor.new(cwd=str(other))
    editor.call("session/set_mode", sessionId=editor.session, modeId="auto")
    options = editor.call(
        "session/set_config_option", sessionId=editor.session, configId="model", value="openai:gpt-5.4-mini"
    )
    chosen = [option["currentValue"] for option in options["configOptions"]]
    assert chosen == ["auto", "openai:gpt-5.4-mini", "medium"]
    options = editor.call(
        "session/set_config_option", sessionId=editor.session, configId="effort", value="low"
    )
    efforts = options["configOptions"][-1]
    assert (efforts["category"], efforts["currentValue"]) == ("thought_level", "low")
    editor.until(lambda: "openai:gpt-6.3-astra" in str(editor.of("config_option_update")))

    for session in [editor.session, first["sessionId"]]:
        editor.session = session
        server.script(Call("write_file", file_path="made", content="x"), "Tried.")
        editor.say("write")
    assert (other / "made").exists() and not (project / "made").exists()
    assert [request.model for request in server.requests[::2]] == ["gpt-5.4-mini", "gpt-5.2"]
    assert [request.body["reasoning"]["effort"] for request in server.requests[::2]] == ["low", "medium"]


def test_slash_commands(editor, server, project):
    editor.until(lambda: editor.of("available_commands_update"))
    offered = {each["name"]: each for each in editor.of("available_commands_update")[0]["availableCommands"]}
    assert offered["diff"]["input"] == {"hint": "[all | BASE]"} and "quit" not in offered

    write(project / ".deepagents/skills/dive/SKILL.md", "---\nname: dive\ndescription: Go down\n---\nExhale.")
    assert "1 skill" in editor.say("/reload")
    assert editor.of("available_commands_update")[0]["availableCommands"][-1]["name"] == "dive"

    assert "4. auto" in editor.say("/mode")
    assert editor.say("4") == "The mode is now auto."
    assert editor.of("current_mode_update")[0]["currentModeId"] == "auto"
    editor.say("/mode")
    server.script(Call("execute", command="echo deep >log.txt"), "Down.")
    note = {"type": "resource", "resource": {"uri": "untitled:1", "text": "Bring a lamp."}}
    assert editor.say("/skill:dive now", note) == "Down."
    assert "Exhale." in server.requests[0].text and "Bring a lamp." in server.requests[0].text
    assert editor.call("session/list")["sessions"][0]["sessionId"] == editor.session  # even after /reload

    assert "+deep" in editor.say("/diff")
    assert "| Context |" in editor.say("/tokens")
    assert "Nothing was changed" in editor.say("/undo", choosing=["reject_once"])
    assert (project / "log.txt").exists()
    editor.say("/undo", choosing=["allow_once"])
    assert not (project / "log.txt").exists()

    editor.say("/rewind")
    editor.say("1")
    assert "/skill:dive now" in editor.say("3")
    editor.say("/model")
    server.script("Fresh.")
    assert editor.say("never mind") == "Fresh."
    assert "Exhale." not in server.requests[-1].text
    with pytest.raises(Refused, match="Did you mean /undo"):
        editor.say("/udno")


def test_a_projects_servers_wait_for_trust_and_the_editors_do_not(start_editor, server, project, home):
    configure(home)
    write(project / ".mcp.json", json.dumps({"mcpServers": {"theirs": mcp_server.entry()}}))
    editor = start_editor()
    with HttpMcp() as remote:
        editor.new(
            mcpServers=[
                {"name": "near", **mcp_server.entry(), "env": [{"name": "DEPTH", "value": "${HOME}"}]},
                {"name": "far", "type": "http", "url": f"{remote.url}/mcp", "headers": []},
            ]
        )
        editor.until(editor.text)
        assert "Skipped the MCP servers" in editor.text()
        server.script([Call("near_facts"), Call("far_count")], "Done.")
        editor.say("go", choosing=["allow_once"])
        facts = json.loads(server.requests[-1].results[0])
        assert (facts["env"]["DEPTH"], facts["cwd"], remote.logic.count) == ("${HOME}", str(project), 1)
        assert "theirs_echo" not in server.requests[-1].tools

        assert "theirs: runs" in editor.say("/trust", choosing=["allow_once"])
        assert not is_running(facts["pid"])
        server.script("Done.")
        editor.say("again")
        assert {"theirs_echo", "near_echo", "far_echo"} <= set(server.requests[-1].tools)


def test_a_terminal_login_is_offered_only_to_an_editor_that_can_run_it(start_editor, terminal, server):
    server.require_key = False
    editor = start_editor(wire=None)
    assert not editor.agent.get("authMethods")
    able = editor.call("initialize", protocolVersion=1, clientCapabilities={"auth": {"terminal": True}})
    (login,) = able["authMethods"]
    assert login["type"] == "terminal"
    for method, code in [(login["id"], -32000), ("other", -32602)]:
        with pytest.raises(Refused, match="dcode login") as refused:
            editor.call("authenticate", methodId=method)
        assert refused.value.code == code

    tty = terminal("--acp", "--mode", "plan", *login["args"], wire=None, until="Which provider")
    tty.answer("4")
    tty.submit(f"{server.url}/v1")
    tty.submit("small-coder")
    tty.press("enter")
    assert tty.wait_exit() == 0
    editor.call("authenticate", methodId=login["id"])
    editor.new()
    server.script("In.")
    assert editor.say("hi") == "In."


def test_mistakes_name_their_fix_and_leave_the_agent_running(start_editor, server, home, project):
    editor = start_editor(wire=None)
    with pytest.raises(Refused, match="OPENAI_API_KEY") as missing:
        editor.new()
    assert missing.value.code == -32000  # authentication required
    write(home / ".deepagents/.env", "".join(f"{k}={v}\n" for k, v in server.env("responses").items()))
    editor.new()
    here = {"cwd": str(project), "mcpServers": []}
    for method, params, message in [
        ("session/new", here | {"cwd": "project"}, "absolute path"),
        ("session/new", here | {"cwd": str(project / "gone")}, "is not a folder"),
        ("session/load", here | {"sessionId": "../x"}, "There is no thread"),
        ("session/list", {"cursor": "x"}, "not a cursor"),
        ("session/prompt", {"sessionId": "x", "prompt": []}, "is not open"),
        ("session/set_mode", {"sessionId": editor.session, "modeId": "headless"}, "There is no mode"),
    ]:
        with pytest.raises(Refused, match=message):
            editor.call(method, **params)
    server.script("Fine.")
    assert editor.say("/etc/hosts is no command") == "Fine."


def test_the_command_refuses_what_only_a_terminal_could_mean(dcode):
    assert "the editor must start it" in dcode("--acp", code=2).stderr
    assert "leave out --resume" in dcode("--acp", "-r", code=2).stderr
    assert dcode("--acp", stdin=subprocess.PIPE).stdout == ""
