import pytest
from langchain_core.tools import tool

from support.long_work import address_in, clear_eagerly, reads
from support.model_server import Call


@pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)
def test_old_steps_are_cleared_and_read_back_while_the_state_stays_whole(
    make_agent, server, project, monkeypatch
):
    clear_eagerly(monkeypatch)
    server.script(*reads(project, 10, 3000), "One.")
    agent = make_agent()
    state = agent.say("go")
    assert "marker-0\n" not in server.requests[-1].text
    assert len(state["messages"]) == 22 and "marker-0\n" in state["messages"][2].text

    server.script(Call("read_file", file_path=address_in(server.requests[-1], "read_file")), "Two.")
    agent.say("again")
    assert "marker-0\n" in server.requests[-1].results[-1]


def test_nothing_is_cleared_that_could_not_be_read_back(make_agent, server, monkeypatch):
    @tool
    def read_file(file_path: str) -> str:
        """Read."""
        return f"{file_path}\n" * 1000

    clear_eagerly(monkeypatch)
    server.script(*(Call("read_file", file_path=f"f{n}") for n in range(10)), "Done.")
    make_agent(tools=[read_file]).say("go")
    assert len(server.requests[-1].results) == 10
