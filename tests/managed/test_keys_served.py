"""What a caller with one of MDA_API_KEYS can do where the project calls its own server for them."""

import json
import shutil

import pytest

from benthic.mda.main import main
from support.agent_server import AgentServer
from support.hosting import say
from support.managed import agent_file, write_project
from support.model_server import Call, ModelServer

IDENTITY = "from managed_deepagents import *\nidentity = define_identity(auth=auth.langsmith_api_key())"
REMIND = '''
@tool
async def remind(runtime: ToolRuntime) -> str:
    """Set a reminder."""
    made = await runtime.schedules.create(owner={"type": "user"}, cron="0 0 29 2 *", prompt="Leap")
    return made["prompt"]
'''
TITLES = """
from managed_deepagents.connectors import langsmith as l
connector = l.connector(l.threads(id="title", actions=["update_metadata"], expose_to=["trusted_backend"]))
"""
TITLE = "/connectors/langsmith/capabilities/title"
ONE, TWO = {"x-api-key": "one"}, {"x-api-key": "two"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys").resolve()
    files = {
        "agent.py": agent_file("tools=[remind]", REMIND),
        "identity.py": IDENTITY,
        "connectors/langsmith.py": TITLES,
    }
    root = write_project(folder / "project", files)
    assert main(["build", str(root)]) == 0
    with ModelServer() as model:
        env = model.env("responses") | {"MDA_API_KEYS": "one,two"}
        with AgentServer(root / ".mda/build", folder / "data", env=env) as server:
            server.model, server.build, server.variables = model, root / ".mda/build", env
            yield server


def test_a_key_has_schedules_of_its_own(site):
    site.model.script(Call("remind"), "Done.")
    site.http.post("/runs/wait", json={"assistant_id": "agent", "input": say("Remind me")}, headers=ONE)
    assert list(site.model.requests[-1].results) == ["Leap"]
    counts = [len(site.http.post("/runs/crons/search", json={}, headers=key).json()) for key in (ONE, TWO)]
    assert counts == [1, 0]


def test_a_capability_reaches_the_keys_own_threads(site):
    thread = site.http.post("/threads", json={}, headers=ONE).json()["thread_id"]
    body = {"action": "update_metadata", "thread_id": thread, "metadata": {"title": "Brakes"}}
    assert [site.http.post(TITLE, json=body, headers=key).status_code for key in (ONE, TWO)] == [200, 403]


def test_a_capability_keeps_to_its_callers_threads_where_the_server_checks_nothing(site, tmp_path):
    """LangChain's server skips auth for the calls of its own process."""
    owner = site.http.post("/threads", json={}, headers=ONE).json()["metadata"]["owner"]
    build = shutil.copytree(site.build, tmp_path / "build")
    config = json.loads((build / "langgraph.json").read_text())
    del config["auth"]
    (build / "langgraph.json").write_text(json.dumps(config))
    with AgentServer(build, tmp_path / "data", env=site.variables) as lax:
        thread = lax.http.post("/threads", json={"metadata": {"owner": owner}}).json()["thread_id"]
        for key, title, status in ((ONE, "Mine", 200), (TWO, "Not mine", 403)):
            body = {"action": "update_metadata", "thread_id": thread, "metadata": {"title": title}}
            assert lax.http.post(TITLE, json=body, headers=key).status_code == status
        assert lax.http.get(f"/threads/{thread}").json()["metadata"]["title"] == "Mine"
