"""`mda chat` against deployments, with each kind of identity."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.chat import Relay, obey
from support.dcode import write
from support.hosting import Host, env_file
from support.mda import make_project
from support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

BACKEND = """from managed_deepagents import define_identity

identity = define_identity.preset("multi-tenant-saas")
"""
GUESTS = """from managed_deepagents import define_identity, providers

http = {"mode": "validated_token", "providers": [providers.guest()]}
identity = define_identity.preset("private-assistant", {"ingress": {"http": http}})
"""
GRAPHS = """from langgraph.graph import MessagesState, StateGraph
from typing_extensions import TypedDict


class Number(TypedDict):
    n: int


def graph(state, node):
    return StateGraph(state).add_node("only", node).set_entry_point("only").compile()


class LimitReached(Exception):
    pass


def overspend(state):
    raise LimitReached("The day's dollars are spent.")


spender = graph(MessagesState, overspend)
double = graph(Number, lambda state: {"n": state["n"] * 2})
echo = graph(MessagesState, lambda state: {"messages": [("ai", "echo " + state["messages"][-1].text)]})
"""


@pytest.mark.timeout(600)
def test_deployments_take_a_key_a_backend_a_guest_and_a_token(server, tmp_path):
    server.respond = obey
    secrets = env_file(
        server.env("responses") | {"MDA_INGRESS_SECRET": "s" * 40, "MDA_GUEST_SIGNING_KEY": "k" * 40}
    )
    desk = make_project(tmp_path / "desk", {"identity.py": BACKEND, ".env": secrets})
    kiosk = make_project(tmp_path / "kiosk", {"identity.py": GUESTS, ".env": secrets})
    write(tmp_path / "app/graphs.py", GRAPHS)
    graphs = '{"double": "./graphs.py:double", "echo": "./graphs.py:echo", "spender": "./graphs.py:spender"}'
    write(tmp_path / "app/langgraph.json", f'{{"dependencies": ["."], "graphs": {graphs}}}')
    with Host(tmp_path / "host") as host:
        for project in (desk, kiosk, tmp_path / "app"):
            host.mda("deploy", project)

        def chat(*flags, **options):
            return host.mda("chat", *flags, **options)

        assert "--assistant: double, echo" in chat("app", "-m", "hi", code=2)
        assert chat(f"{host.url}/agents/app", "--graph", "echo", "-q", "-m", "hi") == "echo hi\n"
        assert '"n": 42' in chat("app", "--graph", "double", "-m", '{"n": 21}')
        assert "Send a JSON object, with: n" in chat("app", "--graph", "double", "-m", "hi", code=1)
        assert "at a limit: The day's dollars" in chat("app", "--graph", "spender", "-m", "hi", code=1)
        elsewhere = host.url.replace("127.0.0.1", "localhost") + "/agents/app"
        assert "401" in chat(elsewhere, "--graph", "echo", "-m", "hi", code=1)
        chat(elsewhere, "--graph", "echo", "--key-env", "LANGSMITH_API_KEY", "-m", "hi")

        ada = ("--user", "Adá", "--user-tenant", "north", "-m", "hi")
        assert "Pass --user ID" in chat(desk, "-m", "hi", code=1)
        assert "You said: **hi**" in chat(*ada, cwd=desk)
        assert "401" in chat("desk", *ada, env={"MDA_INGRESS_SECRET": "s" * 40}, code=1)
        chat("desk", *ada, "--secret-env", "MINE", env={"MINE": "s" * 40})

        thread = re.search(r"thread (\S+)", chat("kiosk", "-m", "one"))[1]
        chat("kiosk", "-t", thread, "-m", "two")
        assert server.requests[-1].user_texts == ["one", "two"]
        token = {"TOKEN": host.http.post("/agents/kiosk/identity/guest").json()["token"]}
        chat("kiosk", "--token-env", "TOKEN", "-m", "hi", env=token)
        assert "has no thread" in chat(
            "kiosk", "--token-env", "TOKEN", "-t", thread, "-m", "hi", env=token, code=1
        )

        relay, released = Relay(host.url), threading.Event()
        server.script(lambda request: released.wait(60) and "Still here.")
        asked = len(server.requests)
        with ThreadPoolExecutor() as pool:
            said = pool.submit(chat, f"{relay.url}/agents/kiosk", "-q", "-m", "hi")
            eventually(lambda: len(server.requests) > asked, 60)
            relay.cut()
            eventually(lambda: b"last-event-id" in relay.sent.lower() or said.done(), 60)
            released.set()
            assert said.result().endswith("Still here.\n")
        relay.close()
