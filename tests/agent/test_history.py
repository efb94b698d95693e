import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from benthic.agent.messages import CUT_OFF, for_request, mark


def tangled_history(chance):
    messages, ids = [], ["stray"]
    for n in range(chance.randrange(30)):
        kind = chance.choice(["user", "reply", "result", "result"])
        if kind == "user":
            messages.append(HumanMessage(f"user {n}"))
        elif kind == "reply":
            calls = [{"name": "ls", "args": {}, "id": f"{n}-{i}"} for i in range(chance.randrange(4))]
            ids += [call["id"] for call in calls]
            messages.append(AIMessage(chance.choice(["", "text"]), tool_calls=calls))
            mark(messages[-1], model="m")
        else:
            messages.append(ToolMessage(f"result {n}", tool_call_id=chance.choice(ids[-4:])))
    return messages


@pytest.mark.parametrize("seed", range(5))
def test_every_call_gets_one_result_directly_after_it(seed):
    chance = random.Random(seed)
    for _ in range(100):
        stored = tangled_history(chance)
        request = for_request(stored, model="m", accepts_images=True)
        owed = []
        for message in request:
            if owed:
                assert message.tool_call_id == owed.pop(0)
                assert message in stored or message.text == CUT_OFF
            else:
                assert not isinstance(message, ToolMessage)
                owed = [call["id"] for call in getattr(message, "tool_calls", [])]
                assert message.text or owed
        assert not owed
        assert [m for m in request if m.type == "human"] == [m for m in stored if m.type == "human"]
        assert for_request(request, model="m", accepts_images=True) == request
