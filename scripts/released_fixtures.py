"""Has a released Benthic write every kind of store, and packs them into tests/released/fixtures/VERSION.

    uv run scripts/released_fixtures.py CHECKOUT [STORE ...]

The checkout needs its own .venv. This runs in that, with the checkout's own test helpers.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
SIGNING_SECRET = "signs the stored reasoning"
CALLER = {"x-mda-ingress-secret": "s" * 40, "x-mda-actor-id": "ana"}
GRAPHS = """import asyncio, os
from pathlib import Path
from typing import TypedDict

from langgraph.graph import StateGraph

from benthic import create_cli_agent

class Tally(TypedDict):
    count: int

async def add(state, config):
    while os.environ.get("HOLD") == str(state["count"]):
        await asyncio.sleep(0.1)
    return {"count": state["count"] + config["configurable"].get("step", 1)}

tally = StateGraph(Tally).add_sequence([("first", add), ("second", add)]).set_entry_point("first").compile()
coder, _ = create_cli_agent("openai:gpt-5.2", "agent", cwd=Path(__file__).parents[1] / "project")
"""
# The model is in the project, because a revision's sealed secrets can't follow a model server to a new port.
MANAGED_AGENT = '''import json, os, uuid

from langchain.tools import tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from managed_deepagents import define_deep_agent

class Obedient(BaseChatModel):
    """Makes the call that a message names, and repeats its result."""

    _llm_type = property(lambda self: "obedient")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        if messages[-1].type == "tool":
            reply = AIMessage(messages[-1].text)
        elif messages[-1].text == "Recite.":
            reply = AIMessage(messages[0].text)
        else:
            name, arguments = json.loads(messages[-1].text)
            reply = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

@tool
def variable(key: str) -> str:
    """Read a variable."""
    return os.environ[key]

@tool
def refund(euros: int) -> str:
    """Pay a customer back."""
    return f"Refunded {euros}."

agent = define_deep_agent(
    name="shop", model=Obedient(), tools=[variable, refund], interrupt_on={"refund": True}
)
'''
MANAGED_PROJECT = {
    "agent.py": MANAGED_AGENT,
    "instructions.md": "Sell bicycles.",
    "org-memory/hours.md": "Open at nine.",
    "identity.py": "from managed_deepagents import define_identity\n\n"
    'identity = define_identity.preset("private-assistant")\n',
    ".env": f"MDA_INGRESS_SECRET={CALLER['x-mda-ingress-secret']}\n",
}


def make_folder(folder, files):
    from support.dcode import write

    (folder / ".git").mkdir(parents=True)
    for name, text in files.items():
        write(folder / name, text)
    return folder


def write_threads(root, server):
    from support.dcode import Dcode, wait_until
    from support.model_server import Call, Reply
    from support.terminal import Terminals

    files = {"tides.py": "height = 1\n", "log.txt": "calm water today\n" * 150}
    terminals, dcode = Terminals(server, make_folder(root / "finished", files)), Dcode(server, root)
    todos = [
        {"content": "Survey the harbour", "status": "completed"},
        {"content": "Dredge the channel", "status": "in_progress"},
    ]
    edit = Call("edit_file", file_path="tides.py", old_string="1", new_string="2")
    server.script(
        [Call("write_todos", todos=todos), Call("read_file", file_path="log.txt")],
        "Planned.",
        "The summary: the harbour was surveyed.",
        Reply(reasoning="The tide is higher now.", calls=[edit, Call("task", description="Count buoys")]),
        "There are seven buoys.",
        "That should do.",
        "Raised the tide.",  # after a reminder to check the edit
    )
    with closing(terminals), closing(dcode):
        tty = terminals()
        for text, shown in (("Plan the harbour works", "Planned."), ("/compact", "Compacted from")):
            tty.submit(text)
            tty.wait_for(shown)
            tty.wait_idle()
        tty.submit("Raise the tide")
        tty.answer("y")
        tty.wait_for("description: Count buoys")
        tty.answer("y")
        tty.wait_for("Raised the tide.")
        tty.wait_idle()
        tty.quit()

        server.script(Call("read_file", file_path="depth.txt"), "It is nine fathoms.")
        dcode("-n", "How deep?", wire="anthropic", cwd=make_folder(root / "retired", {"depth.txt": "9 fm\n"}))
        assert server.requests[-1].model == "claude-sonnet-4-5-20250929"

        server.script(Call("execute", command="touch unapproved"))
        tty = terminals("-m", "Make a file", cwd=make_folder(root / "waiting", {}))
        tty.wait_for_question()
        tty.process.kill()

        server.script(Call("execute", command="rm chart.txt; echo once >> runs.txt; sleep 60"))
        folder = make_folder(root / "killed", {"chart.txt": "reef\n"})
        process = dcode.start("-y", "-n", "Run the long job", cwd=folder)
        wait_until((folder / "runs.txt").exists)
        process.kill()
        process.wait()
        threads = {Path(thread["cwd"]).name: thread["id"] for thread in dcode.threads()}
    return {"threads": threads, "signing_secret": SIGNING_SECRET}, []


def write_snapshots(root, server):
    from support.dcode import Dcode
    from support.model_server import Call

    folder = make_folder(root / "project", {"a.py": "x = 1\r\n", "notes/keep.txt": "précieux"})
    (folder / "logo.bin").write_bytes(b"\x00\xff\xfe")
    dcode = Dcode(server, folder)
    changes = [
        Call("edit_file", file_path="a.py", old_string="1", new_string="2"),
        Call("execute", command="rm -r notes logo.bin; chmod 755 a.py; ln -s a.py link"),
    ]
    server.script(changes, "Tidied.", Call("write_file", file_path="later.txt", content="later\n"), "Added.")
    dcode("-y", "-n", "Tidy up")
    dcode("-r", "-y", "-n", "Add a file")
    dcode("undo", "--yes")
    return {}, []


def write_settings(root, server):
    from benthic.session.launch import waiting_grants
    from benthic.settings.load import load_settings
    from benthic.settings.paths import ProjectContext
    from support.dcode import Dcode, finish, write
    from support.mcp_http import HttpMcp
    from support.model_server import Call
    from support.terminal import Terminals

    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}
    folder = make_folder(root / "project", {".deepagents/hooks.json": json.dumps(hooks)})
    dcode, terminals = Dcode(server, folder), Terminals(server, folder)
    grants = waiting_grants(load_settings(ProjectContext.from_user_cwd(folder)))
    dcode("trust", "--yes")

    server.script(
        [Call("write_file", file_path="first.txt", content="1"), Call("execute", command="touch second.txt")],
        "Made both.",
    )
    with closing(terminals):
        address = {"OPENAI_BASE_URL": server.env("responses")["OPENAI_BASE_URL"]}
        tty = terminals(wire=None, env=address, until="Which provider")
        tty.answer("1")
        tty.submit(server.key)
        tty.wait_for("Ask anything")
        tty.submit("Make two files")
        tty.answer("a")
        tty.wait_for("$ touch second.txt")
        tty.answer("a")
        tty.wait_for("Made both.")
        tty.wait_idle()
        tty.quit()

    memory = write(root / "home/.deepagents/agent/memories/boats.md", "The boat is red.\n")
    server.script(Call("edit_file", file_path=str(memory), old_string="red", new_string="blue"), "Noted.")
    dcode("-y", "-n", "The boat is blue now")

    with HttpMcp(protected=True) as web:
        write(root / "mcp.json", json.dumps({"mcpServers": {"web": {"url": f"{web.url}/mcp"}}}))
        shutil.copy(root / "mcp.json", servers := root / "home/.deepagents/.mcp.json")
        login = dcode.start("mcp", "login", "web", env={"BROWSER": "true"})
        urllib.request.urlopen(login.stdout.readline().split()[-1]).close()
        finish(login)
        servers.unlink()  # so that only the test of logins starts it
    for name in ("hooked", "first.txt", "second.txt"):
        (folder / name).unlink()
    for name in ("threads", "snapshots"):  # other fixtures have these
        shutil.rmtree(root / "home/.deepagents/.benthic" / name)
    (root / "home/.deepagents/.benthic/threads.db").unlink()
    trusted = [f"{grant.kind}\0{grant.file}\0{grant.content}" for grant in grants]
    login_key = json.dumps(["", "local", f"{web.url}/mcp", None])  # as the MCP SDK derives it
    return {"mcp_url": web.url, "refresh_tokens": [*web.refresh_tokens]}, [*trusted, login_key]


def calls_that_need_approval():
    from support.model_server import Call

    return [
        Call("edit_file", file_path="tides.py", old_string="1", new_string="2"),
        Call("execute", command="echo once >> runs.txt"),
    ]


def write_saver(root, server):
    from langgraph.checkpoint.sqlite import SqliteSaver

    from benthic import create_cli_agent

    folder = make_folder(root / "project", {"tides.py": "height = 1\n"})
    os.environ.update(server.env("responses"))
    server.script(calls_that_need_approval())
    with SqliteSaver.from_conn_string(str(root / "saver.db")) as saver:
        agent, _ = create_cli_agent("openai:gpt-5.2", "agent", cwd=folder, checkpointer=saver)
        paused = agent.invoke({"messages": "Raise the tide"}, {"configurable": {"thread_id": "1"}})
    return {"interrupt": paused["__interrupt__"][0].id}, []


def write_server(root, server):
    from support.agent_server import AgentServer
    from support.dcode import write
    from support.hosting import say
    from support.waiting import eventually

    make_folder(root / "project", {"tides.py": "height = 1\n"})
    write(root / "app/graphs.py", GRAPHS)
    graphs = {name: f"./graphs.py:{name}" for name in ("tally", "coder")}
    write(root / "app/langgraph.json", json.dumps({"dependencies": ["."], "graphs": graphs}))
    with AgentServer(root / "app", root / "data", env=server.env("responses") | {"HOLD": "501"}) as served:
        client = served.client()
        names = ("finished", "paused", "killed", "ticking")
        facts = {name: client.threads.create(metadata={"name": name})["thread_id"] for name in names}
        assistant = client.assistants.create("tally", name="Tens", config={"configurable": {"step": 5}})
        facts["assistant"] = assistant["assistant_id"]
        client.assistants.update(facts["assistant"], config={"configurable": {"step": 10}})
        client.runs.wait(facts["finished"], facts["assistant"], input={"count": 0})
        client.store.put_item(["boats", "ana"], "first", {"colour": "red"})

        server.script(calls_that_need_approval())
        assert client.runs.wait(facts["paused"], "coder", input=say("Raise the tide"))["__interrupt__"]

        facts["killed_run"] = client.runs.create(facts["killed"], "tally", input={"count": 500})["run_id"]
        eventually(lambda: client.threads.get_state(facts["killed"])["next"] == ["second"])

        cron = client.crons.create_for_thread(
            facts["ticking"], "tally", schedule="*/2 * * * * *", input={"count": 100}
        )
        facts["cron"] = cron["cron_id"]
    shutil.rmtree(root / "data-home")
    return facts, []


def use_managed_agent(client):
    from support.hosted_shop import order

    threads = {name: client.threads.create()["thread_id"] for name in ("finished", "paused")}
    for path, text in (("/memories/user/AGENTS.md", "Ana rides a tandem."), ("/quote.txt", "900 euros")):
        client.runs.wait(threads["finished"], "shop", input=order("write_file", file_path=path, content=text))
    assert client.runs.wait(threads["paused"], "shop", input=order("refund", euros=30))["__interrupt__"]
    return threads | {"caller": CALLER}


def write_managed(root, _server):
    from support.mda import Dev, make_project

    with Dev(make_project(root / "shop", MANAGED_PROJECT)) as dev:
        facts = use_managed_agent(dev.ready().client(headers=CALLER))
    (root / "shop.log").unlink()
    shutil.rmtree(root / "shop/.mda/build")
    return facts, []


def write_host(root, _server):
    from langsmith import Client
    from langsmith.schemas import FileEntry

    from support.hosting import Host
    from support.mda import make_project

    secrets = {".env": MANAGED_PROJECT[".env"] + "SHOP_TOKEN=of-the-deployment\n"}
    project = make_project(root / "shop", MANAGED_PROJECT | secrets)
    with Host(root) as host:
        secret = {"key": "TEAM_TOKEN", "value": "of-the-workspace"}
        host.http.post("/api/v1/workspaces/current/secrets", json=[secret]).raise_for_status()
        host.mda("deploy", project)
        facts = use_managed_agent(host.agent("shop", headers=CALLER))
        hub = Client(api_url=host.url, api_key=host.key, auto_batch_tracing=False)
        hub.push_agent("notes", files={"a.md": FileEntry(content="First.")})
        facts |= {"key": host.key, "other_key": host.new_key("--tenant-id", "other")}
        facts["revision"] = host.deployment("shop")["latest_revision_id"]

    [build] = root.glob("data/deployments/*/builds/*")
    for folder in (root / "home", build / "venv"):
        shutil.rmtree(folder)
    shutil.rmtree(project / ".mda", ignore_errors=True)
    for file in (root / "host.log", build / "app/uv.lock"):  # the lock names this machine's packages
        file.unlink()
    # The wheel outweighs all the fixtures together. Tests make it again, with the code from git.
    [wheel] = build.glob("app/__runtime__/*.whl")
    wheel.unlink()
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(sys.prefix).parent, text=True)
    facts["wheel"] = {"path": str(wheel.relative_to(root)), "commit": commit.strip()}
    return facts, []


# Each returns facts for the tests, and the texts with a path or an address whose digests are stored.
WRITERS = {
    "threads": write_threads,
    "snapshots": write_snapshots,
    "settings": write_settings,
    "saver": write_saver,
    "server": write_server,
    "managed": write_managed,
    "host": write_host,
}


def write_fixture(store, checkout):
    import packing

    from support.model_server import ModelServer

    fixture = packing.FIXTURES / importlib.metadata.version("benthic") / store
    with tempfile.TemporaryDirectory() as temporary, ModelServer() as server:
        root, search_path = Path(temporary).resolve(), os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=search_path, HOME=str(root / "home"), LANG="C.UTF-8")
        if store != "host":  # which makes its own
            (root / "home").mkdir()
        server._signers["responses"]._secret = SIGNING_SECRET.encode()
        facts, hashed = WRITERS[store](root, server)
        assert not server.rejections, [(each, each.request.transcript[-1]) for each in server.rejections]
        for compiled in list(root.rglob("__pycache__")):
            shutil.rmtree(compiled)
        shutil.rmtree(fixture, ignore_errors=True)
        places = {str(checkout): "/checkout", sys.base_prefix: "/python"}
        packing.pack(root, fixture, facts | {"written": time.time()}, hashed=hashed, places=places)
    for file in fixture.iterdir():
        assert root.name not in file.read_text(), f"{file} still holds the folder that it was written in"
    print(f"Wrote {fixture.relative_to(REPOSITORY)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("stores", nargs="*", metavar="store", help=f"of {', '.join(WRITERS)} (default: all)")
    args = parser.parse_args()
    python = args.checkout / ".venv/bin/python"
    if unknown := set(args.stores) - set(WRITERS):
        parser.error(f"there is no store {min(unknown)}")
    if not python.exists():
        parser.error(f"{python} is missing. Run `uv sync` in the checkout.")
    if Path(sys.prefix).resolve() != python.parents[1].resolve():
        os.execv(python, [python, "-B", __file__, *sys.argv[1:]])
    os.umask(0o022)
    sys.path[:0] = [str(args.checkout / "tests"), str(REPOSITORY / "tests/released")]
    for store in args.stores or WRITERS:
        write_fixture(store, args.checkout)


if __name__ == "__main__":
    main()
