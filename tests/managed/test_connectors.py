import pytest
from starlette.testclient import TestClient

from benthic.base.errors import BenthicError
from support.managed import SECRET, agent_file, identity_file, person, question, results
from support.mcp_http import HttpMcp
from support.model_server import Call


@pytest.fixture
def mcp():
    with HttpMcp() as running:
        yield running


def with_mcp(mcp, export="mcp", options="", **server):
    servers = {"parts": {"transport": "http", "url": f"{mcp.url}/mcp", **server}}
    imports = "from managed_deepagents.connectors import define_mcp_servers"
    return {
        "connectors/mcp.py": f"{imports}\n{export} = define_mcp_servers(mcp_servers={servers}, {options})"
    }


@pytest.mark.parametrize("export", ["mcp", "connector"])
def test_chosen_mcp_tools_are_offered_to_the_agent_and_its_subagent(serve, server, mcp, export):
    app = serve(with_mcp(mcp, export, include_tools=["echo"], headers={"X-Shop": "north"}))
    server.script(
        Call("task", description="Find"),
        Call("parts__echo", text="brake pads"),
        lambda request: request.results[0],
        "Ok",
    )
    assert "brake pads" in results(app.say())[0]
    assert [name for name in server.requests[0].tools if "parts" in name] == ["parts__echo"]
    assert {request.headers["X-Shop"] for request in mcp.received} == {"north"}


def test_a_failed_load_fails_the_run_and_is_tried_again_at_the_next(serve, server, mcp):
    mcp.protected = True
    app = serve(with_mcp(mcp))
    with pytest.raises(
        BenthicError, match=r"connectors/mcp\.py: MCP server parts: It needs a login\. Give it one"
    ):
        app.say()
    mcp.protected = False
    server.script("Ok")
    app.say()
    assert "parts__echo" in server.requests[0].tools


def test_a_server_that_fails_can_be_left_out(serve, server, mcp):
    mcp.protected = True
    server.script("Ok")
    serve(with_mcp(mcp, options="throw_on_load_error=False")).say()
    assert "parts__echo" not in server.requests[0].tools


def test_an_unknown_selector_is_an_error(serve, mcp):
    with pytest.raises(BenthicError, match="has no tool 'ecko'"):
        serve(with_mcp(mcp, exclude_tools=["ecko"])).say()


def test_an_approved_mcp_call_runs_after_a_restart_and_its_overflow_stays_in_the_thread(serve, server, mcp):
    files = with_mcp(mcp) | {"agent.py": agent_file("interrupt_on={'parts__echo': True}")}
    server.script(Call("parts__echo", text="pad " * 10_000), "Ok")
    assert question(serve(files).say("Go", "t"))["action_requests"][0]["name"] == "parts__echo"
    state = serve(files).decide("t", "approve")
    (path,) = state["files"]
    assert f"Whole text: {path}" in results(state)[0]


def test_an_authors_connector_adds_tools_and_routes(serve, server):
    connector = '''
    class Stock:
        __mda_connector__, kind = True, "stock"

        async def tools(self, ctx):
            def count() -> int:
                """Count the stock."""
                return 7
            return [count]

        def http(self, ctx):
            ctx.router.get("/mine", lambda request, identity: {"for": identity["actor"]["id"]})
            ctx.router.public.post("/hook", lambda request: {"ok": True})

    connector = Stock()
    '''
    app = serve({"connectors/stock.py": connector, "identity.py": identity_file("'internal-tool'")})
    server.script(Call("count"), "Ok")
    assert results(app.say(caller=person("ada"))) == ["7"]
    client, as_ada = TestClient(app.project.app), {"x-mda-ingress-secret": SECRET, "x-mda-actor-id": "ada"}
    assert client.get("/connectors/stock/mine").status_code == 401
    assert client.get("/connectors/stock/mine", headers=as_ada).json() == {"for": "ada"}
    assert client.post("/connectors/stock/hook").json() == {"ok": True}
