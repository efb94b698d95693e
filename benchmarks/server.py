"""Times `POST /runs/wait` on a one-node graph, beside other servers, or measures work at scale. Linux only.

See docs/develop/performance.md.
"""

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import server_records
import server_scale

from support.hosting import mda_for
from support.model_server import ModelServer
from support.postgres import Cluster, new_database
from support.waiting import eventually

MDA = Path(sys.executable).with_name("mda")
GRAPH = """
from typing import TypedDict
from langgraph.graph import StateGraph

class State(TypedDict):
    n: int

async def add(state):
    return {"n": state["n"] + 1}

graph = StateGraph(State).add_node(add).set_entry_point("add").compile()
"""
BODY = json.dumps({"assistant_id": "add", "input": {"n": 1}})


class Server:
    def __init__(self, process, port, env):
        self.process, self.port, self.env = process, port, env

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def answers(self):
        assert self.process.poll() is None, f"{self.process.args} stopped"
        with suppress(ConnectionError), self.connect() as connection:
            return run_once(connection)
        return False

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def run_once(connection):
    began = time.perf_counter()
    connection.request("POST", "/runs/wait", BODY, {"content-type": "application/json"})
    reply = connection.getresponse().read()
    assert json.loads(reply) == {"n": 2}, reply
    return time.perf_counter() - began


@contextmanager
def serving(command, env, more_graphs=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "flow.py").write_text(GRAPH)
        Path(folder, "agent.py").write_text(server_scale.AGENT)
        app = {"dependencies": ["."], "graphs": {"add": "./flow.py:graph", "agent": "./agent.py:graph"}}
        for name, code in (more_graphs or {}).items():
            Path(folder, f"{name}.py").write_text(code)
            app["graphs"][name] = f"./{name}.py:graph"
        for name in ("langgraph.json", "aegra.json"):
            Path(folder, name).write_text(json.dumps(app))
        env = {"PATH": os.environ["PATH"], "HOME": folder, "LANGGRAPH_CLI_NO_ANALYTICS": "1", **env}
        with subprocess.Popen(
            [*command, "--port", str(port)], cwd=folder, env=env, stdout=log, stderr=log
        ) as process:
            try:
                eventually((server := Server(process, port, env)).answers, 120)
                yield server
            finally:
                process.kill()


def load(server, concurrency, go_on):
    """Each caller sends its next request when it has its answer. Returns every latency."""

    def call(_):
        latencies = []
        with server.connect() as connection:
            while go_on(len(latencies)):
                latencies.append(run_once(connection))
        return latencies

    with ThreadPoolExecutor(concurrency) as pool:
        return [latency for latencies in pool.map(call, range(concurrency)) for latency in latencies]


def sample(server, concurrency, seconds):
    began, cpu = time.monotonic(), server.cpu_seconds()
    latencies = load(server, concurrency, lambda _: time.monotonic() < began + seconds)
    rate = len(latencies) / (time.monotonic() - began)
    return rate, statistics.median(latencies) * 1000, (server.cpu_seconds() - cpu) * 1000 / len(latencies)


def compare(servers, crowd, rounds, seconds):
    samples = {(name, concurrency): [] for name in servers for concurrency in (1, crowd)}
    for server in servers.values():
        sample(server, 20, 2)  # to warm up
    for _ in range(rounds):  # in turns, so that a busy spell falls on all alike
        for (name, concurrency), taken in samples.items():
            taken.append(sample(servers[name], concurrency, seconds))
    print(
        f"| Server | p50, 1 caller | Runs/s, {crowd} callers | p50, {crowd} callers | CPU per run | Memory |"
    )
    print("|---|---|---|---|---|---|")
    for name, server in servers.items():
        alone, many = (
            [statistics.median(column) for column in zip(*samples[name, callers], strict=True)]
            for callers in (1, crowd)
        )
        rates = [rate for rate, *_ in samples[name, crowd]]
        spread = f"{many[0]:.0f} ({min(rates):.0f}-{max(rates):.0f})"
        cells = f"{alone[1]:.0f} ms | {spread} | {many[1]:.0f} ms | {many[2]:.1f} ms"
        print(f"| {name} | {cells} | {server.megabytes():.0f} MB |")


def watch_memory(servers, runs):
    for name, server in servers.items():
        sizes = []
        for _ in range(10):
            load(server, 20, lambda done: done < runs // 200)
            sizes.append(f"{server.megabytes():.0f}")
        print(f"{name}, MB after each {runs // 10} runs: {' '.join(sizes)}", flush=True)


def measure_scale(scales, postgres):
    print("| Database | What | Found |\n|---|---|---|")
    for scale in scales:
        for name, url in ({"SQLite": None} | ({"PostgreSQL": postgres} if postgres else {})).items():
            env = {"BENTHIC_DATABASE_URL": new_database(url)} if url else {}
            with tempfile.TemporaryDirectory() as data:
                start = partial(serving, [MDA, "serve", "--data", data], env)
                for what, found in server_scale.measure(start, data, scale):
                    print(f"| {name} | {what} | {found} |", flush=True)


def measure_recording(baseline, databases, rounds):
    print("| Database | Graph | CPU per run, baseline | With records | Change |\n|---|---|---|---|---|")
    for name, url in databases.items():
        with ExitStack() as stack:
            model, servers = stack.enter_context(ModelServer()), []
            model.respond = server_records.add_once
            for source in (baseline.resolve(), Path(__file__).parents[1] / "src"):
                env = {"PYTHONPATH": str(source), "BENTHIC_DATABASE_URL": new_database(url) or ""}
                command, env = [*mda_for(env), "serve"], env | model.env("responses")
                servers.append(stack.enter_context(serving(command, env, server_records.GRAPHS)))
            server_records.compare_cpu(name, servers, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--langgraph", type=Path, metavar="VENV", help="holds langgraph-cli[inmem]")
    parser.add_argument("--aegra", type=Path, metavar="VENV", help="holds aegra-api; implies --postgres")
    parser.add_argument("--postgres", action="store_true", help="also on a PostgreSQL that this starts")
    parser.add_argument("--callers", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--memory", type=int, metavar="RUNS", help="watch memory over this many runs instead")
    parser.add_argument(
        "--scale",
        type=int,
        nargs="+",
        metavar="TIMES",
        help="measure disk, stalled readers and searches instead",
    )
    parser.add_argument("--baseline", type=Path, metavar="SRC", help="compare CPU time with this older src/")
    parser.add_argument(
        "--records", type=int, metavar="RUNS", help="time reports over this many runs instead"
    )
    args = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(Cluster()).url if args.postgres or args.aegra else None
        if args.scale:
            measure_scale(args.scale, url)
            return
        databases = {"SQLite": None} | ({"PostgreSQL": url} if url else {})
        if args.baseline:
            measure_recording(args.baseline, databases, args.rounds)
            return
        if args.records:
            print("| Database | Command | Through a host | From the tables |\n|---|---|---|---|")
            for name, server in databases.items():
                server_records.time_reports(name, new_database(server), args.records)
            return
        entries = {"Benthic, SQLite": ([MDA, "serve"], {})}
        if url:
            entries["Benthic, PostgreSQL"] = [MDA, "serve"], {"BENTHIC_DATABASE_URL": new_database(url)}
        if args.aegra:
            command = [args.aegra.resolve() / "bin/uvicorn", "aegra_api.main:app"]
            entries["Aegra, PostgreSQL"] = command, {"DATABASE_URL": new_database(url)}
        if args.langgraph:
            command = [args.langgraph.resolve() / "bin/langgraph", "dev", "--no-browser", "--no-reload"]
            entries["`langgraph dev`, in memory"] = command, {}
        servers = {name: stack.enter_context(serving(*entry)) for name, entry in entries.items()}
        if args.memory:
            watch_memory(servers, args.memory)
        else:
            compare(servers, args.callers, args.rounds, args.seconds)


if __name__ == "__main__":
    main()
