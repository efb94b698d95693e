"""What `server.py --baseline` and `--records` measure: the cost of recording, and the speed of reports."""

import json
import random
import resource
import statistics
import tempfile
import time
import uuid
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa
from uuid_utils import uuid7

from benthic.db.engines import postgres_url
from benthic.db.queries import now
from benthic.server.storage.tables import run_models, run_records, run_spans
from support.hosted_shop import shop
from support.hosting import Host
from support.model_server import Call, ModelServer

# With a model that takes no time at all, recording has its largest share.
INSTANT_MODEL = """
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

class ChatOpenAI(BaseChatModel):
    model: str = "gpt-5.5"
    _llm_type = property(lambda self: "instant")
    _generate = None

    def bind_tools(self, tools, **_):
        return self

    async def _agenerate(self, messages, *_, **__):
        calls = [] if messages[-1].type == "tool" else [{"name": "add", "args": {"n": 1}, "id": "a"}]
        usage = {"input_tokens": 900, "output_tokens": 30, "total_tokens": 930}
        reply = AIMessage("Two.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

model = ChatOpenAI()
"""
HTTP_MODEL = """
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="gpt-5.5", use_responses_api=True)
"""
# Each run makes two model calls and a tool call.
AGENT = '''
from langchain.agents import create_agent

async def add(n: int) -> int:
    """Add one."""
    return n + 1

graph = create_agent(model, [add])
'''
GRAPHS = {"http_agent": HTTP_MODEL + AGENT, "instant_agent": INSTANT_MODEL + AGENT}
RUNS = {"add": {"n": 1}} | {name: {"messages": "Add one to one."} for name in GRAPHS}
MODELS = ("openai:gpt-5.5", "anthropic:claude-sonnet-5-5")


def add_once(request):
    return "Two." if request.transcript[-1][0] == "result" else Call("add", n=1)


def cpu_per_run(servers, graph, runs):
    """The servers take each run in turn, so that a busy spell falls on all alike."""
    body = json.dumps({"assistant_id": graph, "input": RUNS[graph]})
    before = [server.cpu_seconds() for server in servers]
    with ExitStack() as stack:
        for connection in [stack.enter_context(server.connect()) for server in servers] * runs:
            connection.request("POST", "/runs/wait", body, {"content-type": "application/json"})
            assert b"__error__" not in connection.getresponse().read()
    return [
        (server.cpu_seconds() - began) * 1000 / runs for server, began in zip(servers, before, strict=True)
    ]


def compare_cpu(name, servers, rounds):
    for graph in RUNS:
        cpu_per_run(servers, graph, 50)  # to warm up
        before, after = cpu_per_run(servers, graph, 200 * rounds)
        print(
            f"| {name} | {graph} | {before:.2f} ms | {after:.2f} ms | {after / before - 1:+.1%} |", flush=True
        )


def fill(engine, count):
    """A month of runs by 5,000 callers, each with two models, four model calls and three tool calls."""
    chance, began = random.Random(0), now() - timedelta(days=29)
    for start in range(0, count, 2000):
        rows = {run_records: [], run_spans: [], run_models: []}
        for index in range(start, min(count, start + 2000)):
            created, ms = began + timedelta(days=29 * index / count), chance.randrange(500, 60_000)
            run = {"run_id": str(uuid7()), "ms": ms, "input_tokens": 9000, "output_tokens": 400, "cost": 0.02}
            totals = run | {"created_at": created, "model_calls": 4}
            own = {
                "thread_id": str(uuid.uuid4()),
                "graph_id": "shop",
                "hour": int(created.timestamp()) // 3600,
            }
            own |= {
                "caller": f"user-{chance.randrange(5000)}",
                "outcome": "success" if index % 50 else "error",
            }
            rows[run_records].append(totals | own)
            rows[run_models] += [totals | {"model": model, "failed": False} for model in MODELS]
            for step in range(7):
                kind, name = ("tool", "look") if step % 2 else ("model", MODELS[step > 3])
                span = {"id": str(step), "attempt": 1, "kind": kind, "name": name, "start_ms": step * ms / 7}
                rows[run_spans].append(run | span | {"outcome": "success", "estimated": False})
        with engine.begin() as db:
            for table, batch in rows.items():
                db.execute(table.insert(), batch)
    return run["run_id"]


def time_reports(name, url, count):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model, Host(Path(folder), url) as host:
        host.mda("deploy", shop(Path(folder, "shop"), model, "one"))
        if url:
            own = postgres_url(url).set(database=f"mda_{host.deployment('shop')['id'].replace('-', '')}")
            direct = ["--database-url", own.render_as_string(hide_password=False)]
        else:
            file = next(host.folder("shop").rglob("server.db"))
            own, direct = f"sqlite:///{file}", ["--data", file.parent]
        run_id = fill(sa.create_engine(own, poolclass=sa.NullPool), count)
        commands = [["runs"], ["runs", "--caller", "nobody"], ["runs", run_id]]
        for command, *rest in commands + [["usage", "--by", by] for by in ("caller", "model", "day")]:
            cells = [_seconds(host, command, *place, *rest) for place in (["shop"], direct)]
            shown = " ".join([command, *rest]).replace(run_id, "RUN")
            print(f"| {name} | `mda {shown}` | {' | '.join(cells)} |", flush=True)


def _seconds(host, *args):
    """The whole command's median time, and the CPU time of its own process."""
    taken, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(5):
        began = time.monotonic()
        host.mda(*args)
        taken.append(time.monotonic() - began)
    cpu = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])) / len(taken)
    return f"{statistics.median(taken):.2f} s ({cpu:.2f} s of CPU)"
