import json
import signal
import stat
import urllib.request

import pytest

from benthic.base.errors import BenthicError
from support.dcode import finish
from support.mcp_http import HttpMcp
from support.mcp_schemas import AWKWARD
from support.mcp_server import TOOLS, entry, takes, tool
from support.mcp_setup import configure, opened, write_servers
from support.model_server import Call
from support.model_server.server import WIRES
from support.waiting import eventually, is_running, pid_in

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.mark.parametrize("wire", WIRES)
def test_awkward_tools_work_with_every_provider(dcode, server, home, wire):
    tools = [tool(name, schema=schema) for name, schema in AWKWARD.items()]
    tools.append(tool("odata", schema=takes(**{"$filter": {"type": "string"}})))
    configure(home, lab=entry(tools=tools + TOOLS), read=entry(tools=[tool("file")]))
    picture = {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
    server.script(
        [Call("lab_keywords", self="a", config="b"), Call("lab_free_form", body='{"a": 1}')],
        Call("call_mcp_tool", name="lab_odata", arguments='{"$filter": "x"}'),
        Call("lab_give", result=picture),
        "Done.",
    )
    done = dcode("-n", "go", "--auto-approve", wire=wire)

    first, last = server.requests[0], server.requests[-1]
    assert not server.rejections and first.body["tools"] == last.body["tools"]
    assert sum(name.startswith("lab_") for name in first.tools) == len(AWKWARD) + len(TOOLS)
    assert "odata is left to search" in done.stderr and "lab (stdio)" in first.system
    assert [json.loads(result) for result in last.results[:3]] == [
        {"keywords": {"self": "a", "config": "b"}},
        {"free_form": {"body": {"a": 1}}},
        {"odata": {"$filter": "x"}},
    ]
    assert len(last.images) == (wire != "chat")  # that model is not known to take images


def test_a_projects_servers_wait_for_trust(dcode, server, project, home):
    write_servers(project, lab=entry(marker=str(home / "ran")))
    configure(home)
    server.script("Skipped.", Call("lab_echo", text="hi"), "Used.")

    assert "dcode trust" in dcode("-n", "go").stderr
    assert "dcode trust" in dcode("mcp", "list", code=1).stdout
    assert not (home / "ran").exists() and b"mcp_tool" not in server.requests[0].raw
    assert "# MCP" not in server.requests[0].system

    assert "lab: runs" in dcode("trust", "--yes").stdout
    done = dcode("-n", "go")
    assert server.requests[-1].results == ['{"echo": {"text": "hi"}}']
    assert "chatter" not in done.stderr + done.stdout and "dcode trust" not in done.stderr


def test_the_flags_choose_the_servers(dcode, server, project, home):
    configure(home, own=entry())
    write_servers(project, theirs=entry())
    extra = write_servers(project / "extra", named=entry())
    server.script("One.", "Two.")
    assert "dcode trust" not in dcode("-n", "go", "--trust-project-mcp", "--mcp-config", extra).stderr
    assert "dcode trust" not in dcode("-n", "go", "--no-mcp").stderr

    offered = [{name for name in request.tools if name.endswith("_echo")} for request in server.requests]
    assert offered == [{"own_echo", "theirs_echo", "named_echo"}, set()]
    assert "not a file" in dcode("-n", "go", "--mcp-config", "missing.json", code=1).stderr


def test_with_hundreds_of_tools_the_request_stays_small_and_the_gate_sees_the_real_one(dcode, server, home):
    many = [tool(f"thing_{n}", "Does a thing. " * 20, read_only=n == 1) for n in range(200)]
    configure(home, big=entry(tools=many))
    server.script([Call("call_mcp_tool", name=f"big_thing_{n}") for n in (1, 2)], "Done.", "Bare.")
    dcode("-n", "go")
    allowed, refused = server.requests[-1].results
    assert allowed == '{"thing_1": {}}' and "Refused. big_thing_2 is not marked read-only" in refused
    dcode("-n", "go", "--no-mcp")
    assert len(server.requests[0].raw) - len(server.requests[-1].raw) < 2000


def test_a_silent_server_does_not_stop_the_job_and_ends_even_if_we_are_killed(dcode, server, home):
    write_servers(home / ".deepagents", mute=entry(wait_for="never", marker=str(home / "pid")))
    server.script("Done.")
    assert "still connecting" in dcode("-n", "go").stderr
    assert not is_running(pid_in(home / "pid"))

    (home / "pid").unlink()
    configure(home, mute=entry(wait_for="never", marker=str(home / "pid")))
    for number, code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143)):
        process = dcode.start("-n", "go")
        pid = pid_in(home / "pid")
        (home / "pid").unlink()
        process.send_signal(number)
        finish(process, code)
        eventually(lambda pid=pid: not is_running(pid))


def test_list_shows_each_servers_state(dcode, home):
    configure(home, good=entry(), off={"disabled": True}, bad=entry(exit=2, stderr="\x1b[2Jno database"))
    shown = dcode("mcp", "list", code=1).stdout
    assert "good: connected, 6 tools" in shown and "off: off" in shown and "| \\x1b[2Jno database" in shown
    states = {each["name"]: each["status"] for each in dcode.events("mcp", "list", code=1)}
    assert states == {"bad": "error", "good": "ok", "off": "disabled"}


def log_in(dcode, code=0):
    """Plays the browser's part."""
    process = dcode.start("mcp", "login", "web", env={"BROWSER": "true"})
    address = process.stdout.readline().split()[-1]
    urllib.request.urlopen(address).close()
    return finish(process, code)


def test_a_login_is_kept_refreshed_tied_to_its_address_and_can_be_undone(dcode, home, project):
    with HttpMcp(protected=True) as web, HttpMcp(protected=True) as other:
        configure(home, web={"url": f"{web.url}/mcp"})
        with opened(project) as mcp:
            assert "dcode mcp login web" in mcp.offer.notices[0] and not web.clients
            assert mcp.pool.servers["web"].info().needs_attention()
            web.user_agrees = False
            assert "Can't log in to web" in log_in(dcode, code=1).stderr
            web.user_agrees = True
            log_in(dcode)
            assert "web_count" in mcp.run("search_mcp_tools", server="web").text

        stored = home / ".deepagents/.benthic/keys/mcp.json"
        assert stat.S_IMODE(stored.stat().st_mode) == 0o600
        web.access_tokens.clear()
        with opened(project) as mcp:
            assert mcp.json("web_count") == 1

            configure(home, web={"url": f"{other.url}/mcp"})
            with opened(project):
                assert other.received and not any("Authorization" in each.headers for each in other.received)

            configure(home, web={"url": f"{web.url}/mcp"})
            assert "Logged out" in dcode("mcp", "logout", "web").stdout
            assert not web.refresh_tokens and not any(
                each in stored.read_text() for each in web.access_tokens
            )
            with pytest.raises(BenthicError, match="needs a login"):
                mcp.run("web_count")


def test_a_client_that_was_registered_by_hand_can_log_in(dcode, home, project):
    with HttpMcp() as spare:
        port = int(spare.url.rpartition(":")[2])
    with HttpMcp(protected=True) as web:
        web.clients["mine"] = [f"http://localhost:{port}/callback"]
        oauth = {"clientId": "mine", "callbackPort": port}
        configure(home, web={"url": f"{web.url}/mcp", "oauth": oauth})
        assert f'"issuer": "{web.url}/auth"' in dcode("mcp", "login", "web", code=1).stderr
        configure(home, web={"url": f"{web.url}/mcp", "oauth": oauth | {"issuer": f"{web.url}/auth"}})
        log_in(dcode)
        with opened(project) as mcp:
            assert mcp.json("web_count") == 1 and list(web.clients) == ["mine"]


def test_a_url_that_cannot_be_parsed_has_no_login(dcode, home):
    configure(home, web={"url": "http://[::1/mcp"})
    assert "is not valid" in dcode("mcp", "login", "web", code=1).stderr
    assert "Can't log out of web" in dcode("mcp", "logout", "web", code=1).stderr
