import base64
import io
import re
import sys
import threading
from pathlib import Path

import PIL.Image
import pytest

from benthic.base.errors import BenthicError
from benthic.mcp.pool import status_lines
from benthic.policy.actions import CallExternal
from support.dcode import write
from support.mcp_http import HttpMcp
from support.mcp_server import TOOLS, entry, takes, tool
from support.mcp_setup import configure, opened
from support.waiting import eventually, is_running, pid_in


@pytest.fixture
def mcp(home, project):
    configure(home, lab=entry())
    with opened(project) as running:
        yield running


def test_one_process_serves_the_whole_session_and_ends_with_it(home, project):
    configure(home, lab=entry(instructions="Count first."))
    with opened(project) as mcp:
        assert [mcp.json("lab_count") for _ in range(3)] == [1, 2, 3]
        assert set(mcp.tools) == {f"lab_{each['name']}" for each in TOOLS}
        assert "Count first." in mcp.offer.prompt and not mcp.offer.notices
        assert mcp.action("lab_count") == CallExternal("lab_count", False)
        assert mcp.action("lab_echo") == CallExternal("lab_echo", True)
        pid = mcp.json("lab_facts")["pid"]
    assert not is_running(pid)
    with pytest.raises(BenthicError, match="shut down"):
        mcp.run("lab_count")


def test_a_server_gets_only_the_variables_that_its_entry_names(home, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    write(home / ".deepagents" / ".env", "LAB_TOKEN=lab-secret\n")
    configure(home, lab=entry() | {"env": {"TOKEN": "${LAB_TOKEN}", "PORT": 80}})
    with opened(project) as mcp:
        env = mcp.json("lab_facts")["env"]
    assert (env["TOKEN"], env["PORT"], env["HOME"]) == ("lab-secret", "80", str(home))
    assert not {"OPENAI_API_KEY", "LAB_TOKEN"} & set(env)


def test_the_users_own_server_does_not_pick_up_code_from_the_project(home, project, monkeypatch):
    monkeypatch.chdir(project)
    write(project / "lab_server.py", f"open({str(project / 'ran')!r}, 'w')")
    configure(
        home, lab={"command": sys.executable, "args": ["-m", "lab_server"]}, here=entry() | {"cwd": "."}
    )
    with opened(project) as mcp:
        assert "No module named lab_server" in mcp.pool.servers["lab"].log
        assert mcp.json("here_facts")["cwd"] == str(project)
    assert not (project / "ran").exists()


def test_each_failure_is_explained_and_leaves_the_others_working(home, project, monkeypatch, capfd):
    monkeypatch.setenv("LAB_KEY", "very-secret-value")
    with HttpMcp() as gone:
        pass
    with HttpMcp() as web:
        configure(
            home,
            good=entry(),
            quits=entry(exit=3, stderr="bad key ${LAB_KEY}"),
            missing={"command": "no-such-program --flag"},
            lost=entry() | {"cwd": "nowhere"},
            unset={"command": "x", "env": {"A": "${NOT_SET}"}},
            refused={"url": f"{gone.url}/mcp"},
            wrong={"url": f"{web.url}/other"},
            wrongsse={"url": f"{web.url}/sse?key=${{LAB_KEY}}"},
            garbled={"url": "localhost"},
        )
        with opened(project) as mcp:
            assert mcp.json("good_count") == 1
            errors = {name: server.error for name, server in mcp.pool.servers.items()}
            shown = "\n".join([*status_lines(mcp.pool), *mcp.offer.notices, mcp.offer.prompt])
    assert errors["quits"] == "It exited with code 3." and "| bad key ${LAB_KEY}" in shown
    assert '"args"' in errors["missing"] and "nowhere" in errors["lost"] and "NOT_SET" in errors["unset"]
    assert "refused the connection" in errors["refused"] and "http://" in errors["garbled"]
    assert "404" in errors["wrong"] and "404" in errors["wrongsse"]
    assert "very-secret-value" not in shown and capfd.readouterr() == ("", "")


def test_a_silent_server_is_given_up_on_and_ended(home, project):
    configure(home, lab=entry(wait_for="never", marker=str(home / "pid")))
    with opened(project, connect_timeout=1) as mcp:
        assert "didn't answer within 1 seconds" in mcp.offer.notices[0]
        assert not is_running(pid_in(home / "pid"))


def test_a_late_server_is_reached_through_search(home, project):
    configure(home, lab=entry(wait_for=str(home / "go")))
    with opened(project, startup_wait=0.01) as mcp:
        assert set(mcp.tools) == {"search_mcp_tools", "call_mcp_tool"}
        assert "still connecting" in mcp.run("search_mcp_tools", query="counter").text
        (home / "go").touch()
        assert mcp.run("search_mcp_tools", query="counter", server="lab").text.startswith("lab_count:")
        assert mcp.json("call_mcp_tool", name="lab_count") == 1
        assert {each.name for each in mcp.offer.tools(())} == set(mcp.tools)


def test_a_server_that_died_comes_back_and_the_call_is_not_repeated(mcp):
    first = mcp.json("lab_facts")["pid"]
    with pytest.raises(BenthicError, match=r"(?s)exited with code 1.*may or may not.*out of cheese"):
        mcp.run("lab_crash")
    assert re.fullmatch(r"\[lab was restarted.*\]\n1", mcp.run("lab_count").text)
    assert mcp.json("lab_facts")["pid"] != first and mcp.pool.servers["lab"].status == "ok"


def test_a_timeout_or_an_interrupt_stops_the_call_and_tells_the_server(home, project):
    configure(home, lab=entry())
    with opened(project, tool_timeout=1) as mcp:
        with pytest.raises(BenthicError, match="within 1 seconds"):
            mcp.run("lab_hang")
        threading.Timer(0.2, mcp.context.cancelled.set).start()
        with pytest.raises(BenthicError, match="Interrupted"):
            mcp.run("lab_hang")
        mcp.context.cancelled.clear()
        eventually(lambda: len(mcp.json("lab_facts")["cancelled"]) == 2)


def test_headers_are_sent_and_a_forgotten_session_is_renewed(home, project, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "letmein")
    with HttpMcp(protected=True) as web:
        web.access_tokens.add("letmein")
        url = f"{web.url}/mcp"
        good, bad = ({"Authorization": f"Bearer {token}"} for token in ("${LAB_TOKEN}", "stale"))
        configure(home, web={"url": url, "headers": good}, bad={"url": url, "headers": bad})
        with opened(project) as mcp:
            assert mcp.json("web_count") == 1
            web.sessions.clear()
            assert mcp.run("web_count").text.endswith("2") and web.logic.count == 2
            assert "HTTP 401. Check its headers" in mcp.pool.servers["bad"].error


def test_many_tools_are_found_by_search_and_judged_by_their_real_names(home, project):
    many = [tool(f"thing_{n}", f"Get thing number {n}", takes(id={"type": "string"})) for n in range(200)]
    wanted = tool("listPullRequests", "Get the open ones", takes(repo={"type": "string"}), read_only=True)
    configure(home, big=entry(tools=[*many, wanted]), lab=entry())
    with opened(project) as mcp:
        assert "lab_count" in mcp.tools and not any(name.startswith("big") for name in mcp.tools)
        assert len(mcp.offer.prompt) < 1000
        found = mcp.run("search_mcp_tools", query="get pull request").text
        assert found.startswith("big_listPullRequests:") and '"repo"' in found
        assert mcp.run("search_mcp_tools", query="big_thing_7").display["text"] == "1 tool"
        assert mcp.action("call_mcp_tool", name="big_thing_7") == CallExternal("big_thing_7", False)
        assert mcp.action("call_mcp_tool", name="big_listPullRequests").read_only
        for given in ({"id": "a"}, '{"id": "a"}'):
            assert mcp.json("call_mcp_tool", name="big_thing_199", arguments=given) == {
                "thing_199": {"id": "a"}
            }
        with pytest.raises(BenthicError, match="search_mcp_tools"):
            mcp.action("call_mcp_tool", name="big_nothing")


def test_tools_that_appear_later_can_be_found(home, project):
    configure(home, lab=entry(tools=[tool("grow")], changing=True))
    with opened(project) as mcp:
        mcp.run("lab_grow")
        assert "lab_grown" in mcp.run("search_mcp_tools", query="grown").text


def test_filtered_tools_cannot_be_reached_at_all(home, project):
    filters = {"allowedTools": ["c*", "lab_echo"], "disabledTools": ["crash"]}
    configure(home, lab=entry(changing=True) | filters)
    with opened(project) as mcp:
        assert {name for name in mcp.tools if name.startswith("lab")} == {"lab_count", "lab_echo"}
        with pytest.raises(BenthicError, match="No connected"):
            mcp.run("call_mcp_tool", name="lab_crash")


def test_one_malformed_tool_does_not_cost_the_others(home, project):
    odd = [
        tool("text", schema={"type": "string"}),
        {"name": "bare"},
        tool("untyped", schema={"properties": {}}),
    ]
    configure(home, lab=entry(tools=[*odd, {"description": "no name"}, *TOOLS]))
    with opened(project) as mcp:
        assert mcp.json("lab_count") == 1
        assert mcp.json("lab_bare") == {"bare": {}} and mcp.json("lab_untyped") == {"untyped": {}}
        assert "lab_text" not in mcp.tools and "text is left" in mcp.offer.notices[0]


def test_a_server_built_on_the_newest_sdk_works(home, project):
    code = """from mcp.server.mcpserver import MCPServer
server = MCPServer("new")
@server.tool()
def add(a: int, b: int | None = None) -> int:
    return a + (b or 0)
server.run()"""
    configure(home, new={"command": sys.executable, "args": ["-c", code]})
    with opened(project) as mcp:
        assert mcp.run("new_add", a=2, b=3).text == "5" and mcp.run("new_add", a="x").failed


def test_a_server_that_speaks_only_the_newest_protocol_works(home, project):
    configure(home, lab=entry(newest_only=True))
    with opened(project) as mcp:
        assert mcp.json("lab_count") == 1


def test_broken_text_or_a_flood_costs_at_most_one_call(home, project):
    configure(home, lab=entry(tools=[tool("half"), tool("flood"), *TOOLS]))
    with opened(project) as mcp:
        assert mcp.json("lab_count") == 1 and mcp.run("lab_half").text == "cut \ufffd"
        assert (
            mcp.json("lab_echo", text="\ud83d") == {"echo": {"text": "\ufffd"}} and mcp.json("lab_count") == 2
        )
        with pytest.raises(BenthicError, match="over 32 MB"):
            mcp.run("lab_flood")
        assert mcp.run("lab_count").text.endswith("1")


def image_block(data):
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}


def saved_files(result):
    return [Path(path) for path in re.findall(r"(?:saved as|Whole text:) ([^\s\]]+)", result.text)]


def test_images_are_checked_and_shrunk_and_none_is_lost(mcp):
    PIL.Image.new("RGB", (3000, 10)).save(buffer := io.BytesIO(), "PNG")
    blobs = [b"<html>", buffer.getvalue(), buffer.getvalue()]
    result = mcp.run("lab_give", result={"content": [image_block(blob) for blob in blobs]})
    assert PIL.Image.open(io.BytesIO(result.images[0].data)).width == 2000
    assert "damaged" in result.text and result.text.count("attached") == 1
    assert [file.read_bytes() for file in saved_files(result)] == blobs


def test_resources_structured_content_and_errors_reach_the_model(mcp):
    def give(*content, **rest):
        return mcp.run("lab_give", result={"content": list(content), **rest})

    result = give(
        {"type": "resource", "resource": {"uri": "lab://a", "text": "alpha"}},
        {"type": "resource", "resource": {"uri": "lab://b", "blob": "AAEC"}},
        {"type": "resource_link", "uri": "lab://c", "name": "gamma"},
    )
    assert "lab://a]\nalpha" in result.text and "gamma: lab://c" in result.text
    assert saved_files(result)[0].read_bytes() == b"\0\1\2"
    assert give({"type": "text", "text": '{"a":1}'}, structuredContent={"a": 1}).text == '{"a":1}'
    assert give({"type": "text", "text": "Done"}, structuredContent={"a": 1}).text == 'Done\n{"a": 1}'
    assert give({"type": "text", "text": "No"}, isError=True).failed

    long = give({"type": "text", "text": "line\n" * 400_000})
    assert len(long.text) < 31_000 and saved_files(long)[0].read_text() == "line\n" * 400_000
