from itertools import pairwise

import pytest

from benthic.base.errors import BenthicError
from support.long_work import address_in, clear_eagerly, history_of, is_summary, working
from support.managed import agent_file, results
from support.model_server import Call

LOOK_UP = '''
@tool
def look_up(row: int) -> str:
    """Look up."""
    return f"row {row} holds " + "data " * 600
'''
FILES = {"agent.py": agent_file("tools=[look_up]", LOOK_UP)}
LOOKS = [Call("look_up", row=row) for row in range(16)]


def test_a_served_agent_clears_folds_and_reads_back_after_a_restart(serve, server, monkeypatch):
    clear_eagerly(monkeypatch)
    monkeypatch.setattr("benthic.agent.context.clearing.FOLD_AT", 200)
    working(server, [*LOOKS, "Seen."], "Rows.")
    assert len(results(serve(FILES).say("go", "t"))) == 16
    cleared = next(request for request in server.requests if "[cleared:" in request.text)
    before, asked = next(pair for pair in pairwise(server.requests) if is_summary(pair[1]))
    assert history_of(asked).startswith(history_of(before)) and asked.body["tools"] == before.body["tools"]
    assert asked.system == before.system and "row 0 holds" not in server.requests[-1].text

    working(server, [Call("read_file", file_path=address_in(cleared, "look_up")), "Again."], "Rows.")
    assert "row 0 holds" in results(serve().say("more", "t"))[-1]


def test_a_variable_turns_it_off(serve, server, monkeypatch):
    clear_eagerly(monkeypatch)
    server.script(*LOOKS[:8], "Seen.")
    serve(FILES, BENTHIC_CONTEXT_CLEAR="false").say()
    assert len(server.requests[-1].results) == 8
    with pytest.raises(BenthicError, match="must be true or false"):
        serve(BENTHIC_CONTEXT_CLEAR="maybe")
