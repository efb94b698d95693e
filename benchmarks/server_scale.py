"""What `server.py --scale` measures: the disk of long runs, stalled readers, and searches of many threads."""

import json
import socket
import statistics
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import httpx
import sqlalchemy as sa

from benthic.db.engines import postgres_url
from benthic.db.queries import now
from benthic.server.storage.tables import threads

# A model and a tool take turns, and each result is 2 kB of random words. The list is an ordinary channel,
# so every checkpoint holds all of it, as every `values` event does.
AGENT = """
import operator, random, uuid
from typing import Annotated, TypedDict
from langgraph.graph import StateGraph

WORDS = ["".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=random.randint(2, 9))) for _ in range(2000)]

class State(TypedDict):
    left: int
    messages: Annotated[list, operator.add]

def message(kind, words):
    return {"type": kind, "id": str(uuid.uuid4()), "content": " ".join(random.choices(WORDS, k=words))}

async def model(state):
    return {"messages": [message("ai", 30)]}

async def tool(state):
    return {"messages": [message("tool", 310)], "left": state["left"] - 1}

graph = StateGraph(State).add_sequence([model, tool]).set_entry_point("model")
graph.add_conditional_edges("tool", lambda state: "model" if state["left"] else "__end__")
"""
READERS, SEARCHERS, THREADS_PER_OWNER = 50, 10, 50


class Probe:
    def __init__(self, server, data):
        self.server = server
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=900, trust_env=False)
        url = server.env.get("BENTHIC_DATABASE_URL")
        self.is_sqlite = not url
        url = postgres_url(url) if url else f"sqlite:///{data}/server.db"
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)

    def ask(self, query):
        with self.engine.connect() as db:
            return int(db.exec_driver_sql(query).scalar())

    def disk(self):
        """The database's size, and the bytes that went to its write-ahead log and, for SQLite, its file."""
        if not self.is_sqlite:
            logged = self.ask("SELECT pg_current_wal_insert_lsn() - '0/0'")
            return self.ask("SELECT pg_database_size(current_database())"), logged
        size = self.ask("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        counters = Path(f"/proc/{self.server.process.pid}/io").read_text().split()
        return size, int(counters[counters.index("write_bytes:") + 1])

    def checksum(self, method, path, **options):
        with self.http.stream(method, path, **options) as reply:
            total = 0
            for chunk in reply.raise_for_status().iter_raw():
                total = zlib.crc32(chunk.replace(b": heartbeat\n\n", b""), total)
            return total, reply.headers["content-location"]

    def run(self, steps, how):
        """Returns the checksum of its reply, and its path."""
        body = {"assistant_id": "agent", "input": {"left": steps}, "if_not_exists": "create"}
        body["config"] = {"recursion_limit": 3 * steps}
        live, path = self.checksum("POST", f"/threads/{uuid.uuid4()}/runs/{how}", json=body)
        assert self.http.get(path).json()["status"] == "success"
        return live, path

    def long_run(self, steps, how):
        before = self.disk()
        live, path = self.run(steps, how)
        stored, written = ((late - early) / 1e6 for early, late in zip(before, self.disk(), strict=True))
        if how == "stream":
            assert self.checksum("GET", f"{path}/stream")[0] == live, "a late client got other events"
        return f"{stored:.1f} MB stored, {written:.0f} MB of writes"

    def stalled_readers(self, path):
        """They join near the end of a finished run, where its events are largest, and never read."""
        run_id = path.rpartition("/")[2]
        start = self.ask(f"SELECT max(sequence) FROM events WHERE run_id = '{run_id}'") - 100
        request = f"GET {path}/stream HTTP/1.1\r\nHost: localhost\r\nLast-Event-ID: {start}\r\n\r\n"
        before = self.server.megabytes()
        with ExitStack() as stack:
            address = "127.0.0.1", self.server.port
            readers = [stack.enter_context(socket.create_connection(address)) for _ in range(READERS)]
            for reader in readers:
                reader.sendall(request.encode())
            used = None
            while used != (used := round(self.server.cpu_seconds(), 1)):
                time.sleep(2)
            assert all(b"event: values" in reader.recv(1000, socket.MSG_PEEK) for reader in readers)
            return f"{max(0, self.server.megabytes() - before) / READERS:.2f} MB each"

    def fill(self, count):
        began = now()
        common = {"resting_status": "idle", "hidden": False, "config": {}, "interrupts": {}}
        with self.engine.begin() as db:
            for start in range(0, count, 10_000):
                rows = [
                    common
                    | dict.fromkeys(
                        ("created_at", "updated_at", "state_updated_at"), began - timedelta(seconds=n)
                    )
                    | {"thread_id": str(uuid.UUID(int=n))}
                    | {"metadata": {"owner": f"user-{n // THREADS_PER_OWNER}", "graph_id": "agent"}}
                    for n in range(start, min(count, start + 10_000))
                ]
                db.execute(threads.insert(), rows)
        if not self.is_sqlite:  # as autovacuum would have done while they came
            with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
                db.exec_driver_sql("VACUUM ANALYZE threads")

    def searches(self, metadata):
        """Times one search alone, and then the slowest read of a thread while ten are under way."""

        def timed(method, path, **options):
            began = time.perf_counter()
            assert self.http.request(method, path, **options).raise_for_status().json()
            return (time.perf_counter() - began) * 1000

        def search():
            return timed("POST", "/threads/search", json={"metadata": metadata})

        alone, reads = statistics.median(search() for _ in range(5)), []
        with ThreadPoolExecutor(SEARCHERS) as pool:
            under_way = [pool.submit(search) for _ in range(SEARCHERS)]
            while not reads or not all(each.done() for each in under_way):
                reads.append(timed("GET", f"/threads/{uuid.UUID(int=0)}"))
        return f"{alone:.0f} ms; others wait {max(reads):.0f} ms"


def measure(start_server, data, scale):
    """Yields what was measured, and the figure."""
    with start_server() as server:
        probe = Probe(server, data)
        for how in ("wait", "stream"):
            yield f"{200 * scale:,} steps, `runs/{how}`", probe.long_run(200 * scale, how)
        _, path = probe.run(60 * scale, "wait")
    with start_server() as server:  # anew, or the readers would get memory that the runs have freed
        probe, count = Probe(server, data), 50_000 * scale
        yield f"A stalled reader of a {60 * scale}-step run", probe.stalled_readers(path)
        probe.fill(count)
        owner = {"owner": f"user-{count // THREADS_PER_OWNER - 1}"}
        for metadata in (owner, {"graph_id": "agent"}, owner | {"graph_id": "agent"}):
            yield f"A search of {count:,} threads by {json.dumps(metadata)}", probe.searches(metadata)
