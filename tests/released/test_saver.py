import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benthic import create_cli_agent

APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "Not today."}


@pytest.mark.parametrize("command_decision", [APPROVE, REJECT], ids=["approved", "rejected"])
def test_a_thread_in_a_saver_resumes_with_the_decisions(restore, root, server, monkeypatch, command_decision):
    facts = restore("0.1.0/saver")
    for name, value in server.env("responses").items():
        monkeypatch.setenv(name, value)
    server.respond = "Raised."
    config, folder = {"configurable": {"thread_id": "1"}}, root / "project"
    with SqliteSaver.from_conn_string(str(root / "saver.db")) as saver:
        agent, _ = create_cli_agent("openai:gpt-5.2", "agent", cwd=folder, checkpointer=saver)
        [pause] = agent.get_state(config).interrupts
        assert [request["name"] for request in pause.value["action_requests"]] == ["edit_file", "execute"]
        answers = {facts["interrupt"]: {"decisions": [APPROVE, command_decision]}}
        result = agent.invoke(Command(resume=answers), config)

    assert "__interrupt__" not in result
    assert (result["messages"][0].text, result["messages"][-1].text) == ("Raise the tide", "Raised.")
    assert (folder / "tides.py").read_text() == "height = 2\n"
    if command_decision is APPROVE:
        assert (folder / "runs.txt").read_text() == "once\n"
    else:
        assert not (folder / "runs.txt").exists() and "Not today." in server.requests[0].results[1]
