"""A project for `mda chat` to talk to, and a model that does what each message spells out."""

import json

from support.model_server import Call, Failure, Reply

AGENT = '''import time
from pathlib import Path

from langgraph.types import interrupt
from managed_deepagents import define_deep_agent


def refund(order: str, gate: str = "") -> str:
    """Refund an order."""
    return wait(gate, f"refunded {order}") if gate else f"refunded {order}"


def wait(gate: str, result: str = "waited") -> str:
    """Wait until a file exists."""
    Path(gate + ".began").touch()
    while not Path(gate).exists():
        time.sleep(0.05)
    return result


def ask(question: str) -> str:
    """Ask the user."""
    return f"got {interrupt(question)!r}"


def wipe() -> str:
    """Wipe everything."""
    return "wiped"


agent = define_deep_agent(
    name="shop",
    model="openai:gpt-5.5",
    tools=[refund, wait, ask, wipe],
    interrupt_on={"refund": True, "wipe": {"allowed_decisions": ["edit"]}},
)
'''


def calling(*calls):
    """The message that has the model make these calls, each a name and its arguments."""
    return "call " + json.dumps(calls)


def obey(request):
    kind, text = request.transcript[-1]
    if kind == "result":
        return f"The tool said: {text}"
    if text.startswith("call "):
        return [Call(name, **args) for name, args in json.loads(text.removeprefix("call "))]
    if text == "stall":
        return Reply("A reply that never comes to its end, however long", stall_after=7)
    return Failure(400, "The model is unwell.") if text == "fail" else f"You said: **{text}**"
