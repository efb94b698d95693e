"""A served agent meets the same providers as `dcode`, and its callers get the same explanations."""

import json

from support.agent_server import AgentServer
from support.managed import write_project
from support.model_server import Call, Reply

ENTRY = """
from pathlib import Path
from benthic.managed.project import open_project
agent = open_project(Path(__file__).parent).graph
"""


def test_a_default_gives_way_a_refusal_fails_the_run_and_half_a_character_does_not(server, tmp_path):
    files = {
        "agent.py": "from managed_deepagents import *\nagent = define_deep_agent(model='anthropic:')",
        "entry.py": ENTRY,
        "langgraph.json": json.dumps({"graphs": {"agent": "./entry.py:agent"}, "dependencies": ["."]}),
    }
    server.retire("claude-sonnet-5-5")
    todos = Call("write_todos", todos=[{"content": "check \ud99c later"}])
    refusal = Reply(stop="refusal", stop_details={"type": "refusal", "explanation": "Not this one."})
    server.script(Reply("Hm \ud83d", calls=[todos], reasoning="Why \ud83d"), "Done \ud83d", refusal)
    project = write_project(tmp_path / "project", files)
    with AgentServer(project, tmp_path / "data", env=server.env("anthropic")) as site:
        client = site.client()
        thread = client.threads.create()["thread_id"]

        def run():
            modes = ["messages-tuple", "messages", "updates", "values"]
            parts = client.runs.stream(thread, "agent", input={"messages": "go"}, stream_mode=modes)
            return [part for part in parts if part.data][-1]

        answered, refused = run(), run()
        assert "claude-sonnet-5-6 instead" in site.log() and "Traceback" not in site.log()
    assert answered.data["messages"][-1]["content"][0]["text"] == "Done \ufffd"
    assert refused.event == "error" and "Not this one." in refused.data["message"]
    assert {request.model for request in server.requests} == {"claude-sonnet-5-6"}
