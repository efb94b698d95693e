"""Plain LangGraph apps on a host, and what the proxy lets through with no key."""

from support.hosting import answer, say
from support.langgraph_apps import AUTH, make_app

ROUTES = """from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

app = Starlette(routes=[Route("/channels/chat/events", lambda _: JSONResponse("mine"), methods=["POST"])])
"""


def test_an_app_gets_revisions_secrets_auth_and_rollback(host, tmp_path):
    files = {"routes.py": ROUTES, "channels/chat.py": ""}
    root = make_app(tmp_path / "shop", files, http={"app": "routes.py:app"})
    output = host.mda(
        "deploy", root, "--name", "plain", "--workspace-id", "default", env={"OPENAI_API_KEY": "k"}
    )
    assert "assistant id: chat or adder" in output and "not sent from your shell: OPENAI_API_KEY" in output
    agent, stranger = host.agent("plain"), host.caller(None)
    thread = agent.threads.create()["thread_id"]
    assert answer(agent.runs.wait(thread, "chat", input=say("Ada"))) == "Hello Ada, from Lisbon"
    assert agent.runs.wait(None, "adder", input={"a": 1, "b": 2})["total"] == 3
    assert not list(host.folder("plain").rglob("local.txt"))
    assert "is live" in host.mda("logs", root)  # found by its folder, though it has another name
    # Only a managed project's channels verify their callers.
    assert host.http.post("/agents/plain/channels/chat/events").json() == "mine"
    for path in ("channels/chat/events", "mcp", f"threads/{thread}/commands"):
        assert stranger.post(f"/agents/plain/{path}", json={}).status_code == 401

    files = {"auth.py": AUTH, "libs/kit/words.py": 'WORD = "Howdy"\n', "settings/local.txt": "CITY=Oslo"}
    host.mda("deploy", make_app(root, files, auth={"path": "auth.py:auth"}), "--name", "plain")
    own = host.agent("plain", api_key="open-sesame")
    assert answer(own.runs.wait(thread, "chat", input=say("Bo"))) == "Howdy Bo, from Oslo"
    assert host.http.get(f"/agents/plain/threads/{thread}").json()["detail"] == "Who is None?"

    host.mda("rollback", root)
    state = agent.runs.wait(thread, "chat", input=say("Cy"))
    assert answer(state) == "Hello Cy, from Oslo" and len(state["messages"]) == 6
    assert host.caller("open-sesame").get(f"/agents/plain/threads/{thread}").status_code == 401
