"""A served agent's tool call runs at most once, however the server ends. `--kills 100` is the long form."""

import json
import random
import time
from collections import Counter

from benthic.mda.main import main
from support.agent_server import AgentServer
from support.managed import agent_file, write_project
from support.model_server import Call

TOOLS = '''
import json, os, time
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.types import interrupt

def refund(case: str, seconds: float) -> str:
    """Pays after the agent's author has approved."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print(case, file=ledger)
    time.sleep(seconds)
    return "paid"

def tip(case: str, seconds: float) -> str:
    """Pays unasked."""
    return refund(case, seconds)

def confirm(case: str, seconds: float) -> str:
    """Asks its own question, then pays."""
    interrupt("Sure?")
    return refund(case, seconds)

pay = RunnableLambda(lambda state: {"messages": [AIMessage(refund(*json.loads(state["messages"][0].text)))]})
payer = {"name": "payer", "description": "Pays, out of our sight.", "runnable": pay}
'''
ANSWERS = {"refund": {"decisions": [{"type": "approve"}]}, "confirm": "yes"}


def obey(request):
    kind, text = request.transcript[-1]
    if kind == "result":
        return text
    name, case, seconds, *inner = json.loads(text)
    if name == "task":
        return Call("task", subagent_type="general-purpose", description=json.dumps([*inner, case, seconds]))
    if name == "payer":
        return Call("task", subagent_type=name, description=json.dumps([case, seconds]))
    return Call(name, case=case, seconds=seconds)


def test_no_call_has_its_effect_twice(server, tmp_path, pytestconfig):
    agent = agent_file(
        "tools=[refund, tip, confirm], subagents=[payer], interrupt_on={'refund': True}", TOOLS
    )
    root, ledger, rng = (
        write_project(tmp_path / "shop", {"agent.py": agent}),
        tmp_path / "ledger",
        random.Random(1),
    )
    ledger.touch()
    assert main(["build", str(root)]) == 0
    kills, endings = pytestconfig.getoption("kills"), Counter()
    server.script(*[obey] * 100 * kills)
    env = server.env("responses") | {"LEDGER": str(ledger)}
    with AgentServer(root / ".mda/build", tmp_path / "data", env=env) as site:
        for kill in range(kills):
            client, runs = site.client(), {}
            for index, names in enumerate(
                [["refund"], ["confirm"], ["task", "refund"], ["tip"], ["task", "tip"], ["payer"]]
            ):
                case, thread = f"{kill}-{index}", client.threads.create()["thread_id"]
                order = json.dumps([names[0], case, rng.choice([0, 0.05, 0.5, 3]), *names[1:]])
                start = {"input": {"messages": [{"role": "user", "content": order}]}}
                if answer := ANSWERS.get(names[-1]):
                    assert client.runs.wait(thread, "agent", **start)["__interrupt__"]
                    start = {"command": {"resume": answer}}
                runs[case] = thread, start | {"durability": rng.choice(["sync", "async"])}
            ids = {
                case: client.runs.create(thread, "agent", **start)["run_id"]
                for case, (thread, start) in runs.items()
            }
            time.sleep(rng.uniform(0, 0.8))
            rng.choice([site.kill, site.kill, site.stop])()
            client = site.start().client()
            for case, (thread, _) in runs.items():
                said = json.dumps(client.runs.join(thread, ids[case])["messages"][-1]["content"])
                payments = ledger.read_text().split().count(case)
                assert payments == 1 if "paid" in said else payments <= 1 and "cut off" in said, (case, said)
                endings["paid" if "paid" in said else "cut off"] += 1
    assert max(Counter(ledger.read_text().split()).values()) == 1
    assert endings["cut off"], endings
    print(endings)
