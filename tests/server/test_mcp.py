"""`/mcp`, through the MCP SDK's own client."""

import asyncio
import json

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from support.agent_server import AgentServer
from support.served_apps import APP, Job, bearer, say
from support.waiting import eventually


def with_client(server, work, headers=None, **options):
    async def run():
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http), **options) as client,
        ):
            return await work(client)

    return asyncio.run(run())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_assistant_is_a_tool(served, mode):
    async def work(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {"steps", "chat", "mirror", "double"} <= tools.keys()
        assert tools["chat"].description == "Repeats what it hears"
        assert tools["chat"].input_schema["properties"].keys() == {"messages", "scratch"}
        assert len(json.dumps(tools["chat"].input_schema)) < 500
        calls = [("chat", say("hi")), ("double", {"n": 4})]
        calls += [("steps", Job(served, one=action).input) for action in ("fail", "ask")]
        results = [await client.call_tool(*call) for call in calls]
        with pytest.raises(MCPError, match="no tool named"):
            await client.call_tool("nobody", {})
        return [(result.is_error, result.content[0].text) for result in results]

    *plain, asked = with_client(served, work, mode=mode)
    assert plain == [(False, "You said hi"), (False, "8"), (True, "ValueError: one failed")]
    assert asked[0]
    assert "one?" in asked[1]


def test_a_call_runs_as_its_caller_and_sees_only_their_assistants(guarded):
    mine = guarded.client(bearer("mia")).assistants.create(
        "mirror", name="My mirror", context={"tone": "dry"}
    )

    async def names(client):
        return [tool.name for tool in (await client.list_tools()).tools]

    async def use(client):
        return json.loads((await client.call_tool("My_mirror", {})).content[0].text)["seen"]

    assert "My_mirror" in with_client(guarded, names, bearer("mia"))
    assert "My_mirror" not in with_client(guarded, names, bearer("bob"))
    seen = with_client(guarded, use, bearer("mia"))
    assert (seen["user"], seen["tone"]) == ("mia", "dry")
    guarded.client(bearer("mia")).assistants.delete(mine["assistant_id"])


def test_a_call_that_is_dropped_stops_its_run(served):
    job = Job(served, two="wait")
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "steps", "arguments": job.input},
    }
    stopped = served.log().count('"status": "stopped"')
    with served.http.stream(
        "POST", "/mcp", json=call, headers={"accept": "application/json, text/event-stream"}
    ):
        job.reach("two")
    eventually(lambda: served.log().count('"status": "stopped"') > stopped)


def test_a_deleted_default_assistant_takes_only_its_own_tool_away(tmp_path):
    with AgentServer(APP, tmp_path / "data") as server:
        assert server.http.delete("/assistants/chat").status_code == 204
        result = with_client(server, lambda client: client.call_tool("double", {"n": 4}))
    assert result.content[0].text == "8"
