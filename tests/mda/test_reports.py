"""`mda runs` in a project's folder, on what `mda dev` recorded of a managed agent."""

import json

import pytest

from support.hosting import run_mda, say
from support.mda import Dev, lend_node_modules, make_project, needs_node
from support.model_server import Call, ModelServer
from support.records import outline

AGENT = '''from langchain.agents.middleware import wrap_tool_call
from langchain.tools import tool
from managed_deepagents import define_deep_agent

@tool
def price(item: str) -> str:
    """Look up a price."""
    return {}[item]

@wrap_tool_call
async def audit(request, handler):
    if request.tool_call["name"] == "ls":
        raise PermissionError("audit is down")
    return await handler(request)

agent = define_deep_agent(name="shop", model="openrouter:openai/gpt-5.5", tools=[price], middleware=[audit])
'''
IDENTITY = """from managed_deepagents import define_identity
identity = define_identity(ingress={"http": "trusted_backend"}, tenancy="multi", scoping={"memory": "actor"})
"""
TYPESCRIPT = """import { tool } from "@langchain/core/tools";
import { defineDeepAgent } from "managed-deepagents";
import { z } from "zod";

const price = tool(
  ({ item }) => {
    console.log("looking");
    throw new RangeError(`Nobody sells ${item}`);
  },
  { name: "price", description: "Look up a price.", schema: z.object({ item: z.string() }) },
);
export const agent = defineDeepAgent({ name: "shop", model: "openai:gpt-5.5", tools: [price] });
"""


@pytest.fixture
def model():
    with ModelServer() as running:
        yield running


def last_run(root):
    def mda(*args):
        return json.loads(run_mda("runs", *args, "--json", home=root.parent, cwd=root).stdout)

    return mda(mda()["runs"][0]["run_id"])


def test_a_managed_agents_caller_and_failed_tools_are_known(tmp_path, model):
    root = make_project(tmp_path / "shop", {"agent.py": AGENT, "identity.py": IDENTITY})
    assert "doesn't apply on LangSmith" in run_mda("usage", home=tmp_path, cwd=root, code=1).stderr
    model.serve("openai/gpt-5.5")
    model.script([Call("price", item="Zanzibarquux"), Call("ls")], "Sorry.")
    with Dev(root, env=model.env("openrouter")) as dev:
        caller = {"x-mda-actor-id": "ada", "x-mda-tenant-id": "acme"}
        dev.ready().client(headers=caller).runs.wait(None, "shop", input=say("Hi"))
        run = last_run(root)
        assert (run["caller"], run["outcome"], run["tool_errors"]) == ("acme/ada", "success", 1)
        assert outline(run["spans"]) == ["openrouter:openai/gpt-5.5", "price", "openrouter:openai/gpt-5.5"]
        assert run["cost"] > 0 and "Zanzibarquux" not in json.dumps(run)
        for tool, cause in (("price", "KeyError: 'Zanzibarquux'"), ("ls", "PermissionError: audit is down")):
            assert dev.log().count(f"tool failed tool={tool} run_id={run['run_id']}\nTraceback") == 1
            assert cause in dev.log()
        (root / "agent.py").write_text(AGENT.replace("async def", "def").replace("await ", ""))
        dev.wait_for("the middleware audit has only a sync wrap_tool_call")


@needs_node
def test_a_typescript_tool_is_recorded_and_logged_with_its_own_stack(tmp_path, model):
    lend_node_modules(tmp_path)
    (root := tmp_path / "shop").mkdir()
    (root / "agent.ts").write_text(TYPESCRIPT)
    (root / "package.json").write_text('{"type": "module"}')
    model.script(Call("price", item="Zanzibarquux"), "Sorry.")
    with Dev(root, env=model.env("responses")) as dev:
        dev.ready().client().runs.wait(None, "shop", input=say("Hi"))
    run = last_run(root)
    assert run["spans"][1]["error"] == {"type": "RangeError", "message": "Nobody sells …", "at": "agent.ts:8"}
    assert f"looking run_id={run['run_id']}" in dev.log()
    assert "agent.ts:8:" in dev.log().partition(f"tool failed tool=price run_id={run['run_id']}")[2]
