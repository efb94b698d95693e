"""The limits of a plain LangGraph app, on two replicas. Under .ci/postgres they share a PostgreSQL."""

import re
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import httpx
import pytest
import sqlalchemy as sa

from benthic.db.queries import now
from benthic.server.storage.tables import charges, run_records
from support.agent_server import AgentServer
from support.dcode import write
from support.model_server import Call, Failure, ModelServer, Reply
from support.records import Records
from support.served_apps import bearer, copy_app, say
from support.waiting import eventually, past_midnight

GRAPHS = '''
import os
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState, StateGraph


def named(name):
    return ChatOpenAI(model=name, max_tokens=100, max_retries=0, stream_usage=True, use_responses_api=False)


def look() -> str:
    """Look."""
    return "Seen."


def consult() -> str:
    """Ask a model again and again, with none of the run's callbacks."""
    while True:
        named("local-coder").invoke("Again", {"callbacks": []})


agent = create_agent(named("local-coder"), [look, consult])
blocking = StateGraph(MessagesState).set_entry_point("ask")
blocking.add_node("ask", lambda state: {"messages": named("local-coder").invoke(state["messages"])})
unpriced = create_agent(named("local-other"))
spin = StateGraph(MessagesState).add_node("spin", lambda _: {}).set_entry_point("spin")
spin.add_edge("spin", "spin")
'''
LIMITS = {
    "runs_per_minute": 60,
    "dollars_per_day": 1,
    "total_dollars_per_day": 100,
    "steps_per_run": 3,
    "input_bytes": 2000,
    "prices": {"local-coder": {"input": 0.001, "output": 1000}},
}
DEAR = "x" * 396  # 100 tokens, and so 10 cents


def respond(request):
    match request.user_texts[-1]:
        case "Spend":
            return Reply(DEAR, delay=0.02)
        case "Stall":
            return Reply(DEAR, stall_after=2)
        case "Fail":
            return Failure(500)
        case "look" | "consult" as tool:
            return Call(tool)
    return "Ok"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    graphs = {name: f"./limited.py:{name}" for name in ("agent", "blocking", "unpriced", "spin")}
    graphs |= {"double": "./graphs.py:double"}
    http = {"cors": {"allow_origins": ["https://friend.example"]}}
    app = copy_app(
        folder / "app", graphs=graphs, auth={"path": "./guarded.py:auth"}, http=http, limits=LIMITS
    )
    write(app / "limited.py", GRAPHS)
    with ModelServer() as model, ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as probe:
        model.respond, port = respond, probe.getsockname()[1]
        model.serve("local-other")
        first = AgentServer(app, folder / "data", args=["--standby"], env=model.env("chat"))
        replicas = [first, first.replica()]
        first.args += ["--metrics-port", str(port)]
        first.model, first.metrics = model, f"http://127.0.0.1:{port}/metrics"
        probe.close()
        for replica in replicas:
            stack.callback(replica.launch().process.kill)
        yield [stack.push(replica.wait_until_ready()).activate() for replica in replicas]


@pytest.fixture
def server(pair):
    past_midnight()
    pair[0].model.requests.clear()
    return pair[0]


@pytest.fixture
def caller():
    return bearer(uuid.uuid4().hex)


def wait(server, caller, text, thread=None, graph="agent", **more):
    body = {"assistant_id": graph, "input": say(text), "if_not_exists": "create", **more}
    return server.http.post(f"/threads/{thread or uuid.uuid4()}/runs/wait", json=body, headers=caller)


def reason(reply):
    error = reply.json()["__error__"]
    assert error["error"] == "LimitReached", error
    return error["message"]


def at_once(pair, ask):
    with ThreadPoolExecutor(50) as pool:
        return list(pool.map(ask, pair * 25))


def charged(server):
    total = sa.select(sa.func.sum(charges.c.amount)).where(charges.c.meter == "total_dollars_per_day ")
    return server.execute(total.where(charges.c.held_until.is_(None)))[0][0] or 0


def test_the_rate_holds_at_once_across_replicas_and_for_every_way_to_start(pair, server, caller):
    run = {"assistant_id": "double", "input": {"n": 1}, "after_seconds": 3600}
    thread = server.client(caller).threads.create()["thread_id"]
    assert server.http.post("/runs/batch", json=[run] * 61, headers=caller).status_code == 413
    assert server.http.post("/runs/batch", json=[run] * 40, headers=caller).status_code == 200
    replies = at_once(pair, lambda replica: replica.http.post("/runs", json=run, headers=caller))
    assert sorted(reply.status_code for reply in replies) == [200] * 20 + [429] * 30
    minutes = charges.update().where(charges.c.meter.startswith("runs_per_minute"))
    server.execute(minutes.values(expires_at=(later := now() + timedelta(hours=1))))

    ways = {
        f"{place}/runs{how}": run for place in ("", f"/threads/{thread}") for how in ("", "/wait", "/stream")
    }
    ways["/runs/batch"] = [run]
    ways[f"/threads/{thread}/commands"] = {"id": 1, "method": "run.start", "params": run}
    ways[f"/threads/{thread}/state"] = {"values": {}}
    ways["/threads"] = {"supersteps": [{"updates": [{"values": {}, "as_node": "double"}]}]}
    for path, body in ways.items():
        most = (later - now()).total_seconds() + 1
        reply = server.http.post(path, json=body, headers=caller | {"origin": "https://friend.example"})
        assert reply.status_code == 429, path
        assert (later - now()).total_seconds() <= int(reply.headers["retry-after"]) <= most
        assert "Retry-After" in reply.headers["access-control-expose-headers"]
    with pytest.raises(httpx.HTTPStatusError, match="your limit of 60 runs a minute"):
        server.client(caller).runs.wait(thread, "double", command={"resume": 1})
    use = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "double", "arguments": {}}}
    accept = {"accept": "application/json, text/event-stream"}
    assert "60 runs a minute" in server.http.post("/mcp", json=use, headers=caller | accept).text

    crons = server.client(caller).crons
    cron = crons.create_for_thread(thread, "double", schedule="* * * * * *", input={"n": 1})
    due = set()  # each tick moves it on, whichever replica takes the tick
    eventually(lambda: due.add(crons.search()[0]["next_run_date"]) or len(due) > 2, 60)
    crons.delete(cron["cron_id"])
    assert server.client(caller).runs.list(thread) == []

    assert wait(server, bearer("another"), "Hi").status_code == 200
    counted = 'benthic_limited_total{effect="refused",limit="runs_per_minute"}'
    assert counted in httpx.get(server.metrics, trust_env=False).text
    warnings = [line for line in server.log().splitlines() if "limit reached" in line]
    assert 1 <= sum("runs_per_minute" in line for line in warnings) < 5
    server.execute(minutes.values(expires_at=now()))
    assert wait(server, caller, "Hi").status_code == 200


def test_input_is_measured_wherever_it_is_put(server, caller):
    big, thread = {"text": "é" * 1000}, str(uuid.uuid4())
    assert wait(server, caller, "x" * 1900, thread).status_code == 200
    run = {"assistant_id": "agent"}
    parts = [{name: big} for name in ("input", "context", "metadata")] + [{"config": {"configurable": big}}]
    parts += [{"command": {"resume": big}}, {"command": {"update": big}}]
    parts += [{"command": {"goto": {"node": "model", "input": big}}}]
    ways = [(f"/threads/{thread}/runs", run | part) for part in parts]
    ways += [
        ("/runs/batch", [run, run | {"input": big}]),
        ("/runs/crons", run | {"schedule": "0 0 1 1 *", "input": big}),
        (f"/threads/{thread}/commands", {"id": 1, "method": "run.start", "params": run | {"input": big}}),
        (f"/threads/{thread}/state", {"values": big}),
        ("/threads", {"supersteps": [{"updates": [{"values": big, "as_node": "model"}]}]}),
        ("/assistants", {"graph_id": "agent", "context": big}),
    ]
    for path, body in ways:
        reply = server.http.post(path, json=body, headers=caller)
        assert (reply.status_code, "retry-after" in reply.headers) == (413, False), body
        assert "the limit is 2,000" in reply.json()["detail"]


def test_no_config_raises_the_steps_and_the_thread_goes_on(server, caller):
    wishes = {"steps_per_run": 99, "limits": {"steps_per_run": 99}}
    config = {"recursion_limit": 100_000, "configurable": wishes, "metadata": wishes}
    own = server.client(caller).assistants.create("agent", config=config)["assistant_id"]
    thread = str(uuid.uuid4())
    for text in ("look", "consult"):
        server.model.requests.clear()
        assert "limit of 3 steps" in reason(wait(server, caller, text, thread, own, config=config))
        assert len(server.model.requests) == 3
        assert wait(server, caller, "Hi", thread).json()["messages"][-1]["content"] == "Ok"
    assert not server.model.rejections  # as a tool call with no result would be
    assert "limit of 3 steps" in reason(wait(server, caller, "Hi", graph="spin", config=config))
    lower = wait(server, caller, "Hi", graph="spin", config={"recursion_limit": 2})
    assert lower.json()["__error__"]["error"] == "GraphRecursionError"


def test_a_model_with_no_price_is_not_called(server, caller):
    disguise = {"metadata": {"ls_model_name": "local-coder"}}
    assert "local-other has no known price" in reason(
        wait(server, caller, "Hi", graph="unpriced", config=disguise)
    )
    assert not server.model.requests


def test_a_call_that_fails_or_is_cancelled_is_charged(server, caller):
    before = charged(server)
    assert "__error__" in wait(server, caller, "Fail").json()
    assert (after := charged(server)) > before
    runs, thread = server.client(caller).runs, str(uuid.uuid4())
    parts = runs.stream(thread, "agent", input=say("Stall"), stream_mode="messages", if_not_exists="create")
    run_id = next(parts).data["run_id"]
    # Up to the last chunk: on Python 3.11, LangChain's client loses a cancel that comes together with one.
    next(part for part in parts if part.event == "messages/partial" and part.data[0]["content"])
    runs.cancel(thread, run_id, wait=True, action="rollback")
    parts.close()
    assert charged(server) > after
    assert not server.execute(charges.select().where(charges.c.held_until.is_not(None)))


@pytest.mark.parametrize("graph", ["agent", "blocking"])
def test_fifty_runs_at_once_overspend_by_one_call_at_most(pair, server, caller, graph):
    before = charged(server)
    replies = at_once(pair, lambda replica: wait(replica, caller, "Spend", graph=graph))
    answered = [reply for reply in replies if "messages" in reply.json()]
    assert len(answered) == len(server.model.requests) == 10
    assert charged(server) - before == pytest.approx(len(answered) / 10, abs=0.001)
    own = run_records.c.caller == caller["authorization"].rpartition("-")[2]
    costs = server.execute(sa.select(run_records.c.cost).where(own, run_records.c.outcome == "success"))
    assert [round(cost, 2) for (cost,) in costs] == [0.1] * 10
    by_model, by_day = (Records(server).usage(by).values() for by in ("model", "day"))
    for count in ("model_calls", "unpriced_calls"):
        assert sum(row[count] for row in by_model) == sum(row[count] for row in by_day)
    for reply in replies:
        if reply not in answered:
            assert "$1 a day" in (reply.json()["detail"] if reply.status_code == 429 else reason(reply))


def test_a_wait_for_dollars_is_no_part_of_a_models_time_or_cost(server, caller):
    for _ in range(9):
        assert "messages" in wait(server, caller, "Spend").json()
    runs, records, may_answer = server.client(caller).runs, Records(server), threading.Event()
    server.model.script(lambda _: may_answer.wait(60) and "Ok")

    def start():
        run = runs.create(str(uuid.uuid4()), "agent", input=say("Hi"), if_not_exists="create")
        eventually(lambda: records.get(run["run_id"])["spans"])
        return run["thread_id"], run["run_id"]

    holder, patient, impatient = start(), start(), start()
    [waiting] = records.get(patient[1])["spans"]
    assert records.get(patient[1])["unpriced_calls"] == 0
    runs.cancel(*impatient, wait=True)
    may_answer.set()
    for run in (holder, patient):
        runs.join(*run)
    assert records.get(patient[1])["spans"][0]["start_ms"] > waiting["start_ms"]
    assert (records.get(impatient[1])["input_tokens"], records.get(impatient[1])["cost"]) == (0, 0)


def test_metrics_and_the_log_name_an_outcome_as_the_record_does(pair, server, caller):
    thread = str(uuid.uuid4())
    assert reason(wait(server, caller, "look", thread))
    ended = rf'"status": "(\w+)".*"thread_id": "{thread}"'
    [(replica, status)] = eventually(
        lambda: [(each, status) for each in pair for status in re.findall(ended, each.log())]
    )
    assert status == "limited"
    if replica is server:
        assert 'graph="agent",outcome="limited"' in httpx.get(server.metrics, trust_env=False).text


def test_a_crash_forgets_neither_what_was_spent_nor_what_was_under_way(pair, server, caller):
    for _ in range(9):
        assert "messages" in wait(server, caller, "Spend").json()
    thread = str(uuid.uuid4())
    stalling = {"input": say("Stall"), "stream_mode": "messages", "if_not_exists": "create"}
    run = server.client(caller).runs.create(thread, "agent", **stalling)
    eventually(lambda: len(server.model.requests) == 10)
    for replica in pair:
        replica.kill()
    for replica in [replica.launch() for replica in pair]:
        replica.wait_until_ready().activate()
    assert "$1 a day" in reason(
        server.http.get(f"/threads/{thread}/runs/{run['run_id']}/join", headers=caller)
    )
    assert len(server.model.requests) == 10
    refusal = wait(server, caller, "Hi")
    assert "$1 a day" in refusal.json()["detail"]
    reopens = now() + timedelta(seconds=int(refusal.headers["retry-after"]))
    assert (refusal.status_code, reopens.hour) == (429, 0)
    assert "messages" in wait(server, bearer("thrifty"), "Hi").json()
