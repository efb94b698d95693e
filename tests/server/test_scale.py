"""What keeps long runs, slow readers and many threads cheap, on whichever database the tests run on."""

import asyncio
import json
import operator
import random
import shutil
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
import sqlalchemy as sa
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from benthic.db.engines import migrate, postgres_engine
from benthic.db.queries import now
from benthic.server.api import streams
from benthic.server.backends import sqlite
from benthic.server.backends.postgres import PostgresDatabase
from benthic.server.bodies import ThreadSearch
from benthic.server.running import feeds
from benthic.server.storage import checkpoints, claims, events, patches, pruning, runs, tables, threads
from benthic.server.storage.database import JSON_OPTIONS, SEARCHES, upgrade
from benthic.server.storage.filters import EVERYTHING, Scope, allows, contains
from benthic.server.storage.leases import RunLease, under
from benthic.server.storage.records import RecordEnding
from benthic.server.storage.saver import Saver
from support.postgres import URL, new_database
from support.served_apps import say

THREAD = {"configurable": {"thread_id": "1"}}
ENDED = RecordEnding({"outcome": "success"})


def upgrade_to_format_2(db, folder):
    scripts = Path(tables.__file__).with_name("migrations")
    folder.mkdir()
    for name in ("format_1.py", "format_2.py"):
        shutil.copy(scripts / name, folder)
    migrate(db, str(folder), version_table="server_format")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A database in format 2."""
    monkeypatch.setattr(sqlite, "upgrade", lambda _: None)
    url = new_database()
    engine = url and postgres_engine(url, **JSON_OPTIONS)
    with closing(PostgresDatabase(engine) if url else sqlite.SqliteDatabase(tmp_path / "db")) as opened:
        opened.run_blocking(upgrade_to_format_2, tmp_path / "scripts")
        yield opened
    if engine:
        engine.dispose()


@pytest.fixture
def database(released):
    released.run_blocking(upgrade)
    return released


def begin(database, run_id="run"):
    columns = {"run_id": run_id, "thread_id": "1", "assistant_id": "a", "graph_id": "g", "status": "pending"}
    columns |= {"cron_id": None, "caller": None}
    columns |= {"multitask_strategy": "reject", "claims": 0, "attempt": 0, "metadata": {}}
    columns |= {"kwargs": {"config": {}}, **dict.fromkeys(("start_at", "created_at", "updated_at"), now())}
    database.run_blocking(runs.accept, [runs.NewRun(columns, EVERYTHING, {"metadata": {}})])
    database.run_blocking(claims.claim, "me", 1)
    run, _ = database.run_blocking(claims.enter, run_id, 1, "me")
    return RunLease("1", run_id, 1), run | {"status": "success"}


def stored_bytes(database, table):
    return database.run_blocking(lambda db: db.scalar(sa.select(sa.func.sum(sa.func.length(table.c.data)))))


def new_feeds(database):
    return feeds.Feeds(database, SimpleNamespace(tell=lambda _: None))


async def record(database, written):
    """Saves the events as one run, and returns them as its live followers saw them."""
    lease, run = begin(database)
    writer = feeds.Writer(new_feeds(database), lease, 0)
    stamped = [writer.stamp(name, data) for name, data in written]
    await database.run(events.append, lease, stamped[:3])
    await database.run(runs.finish, lease, run, {}, stamped, ENDED)
    return [(event.sequence, event.name, event.data) for event in stamped]


@pytest.mark.parametrize("seed", range(3))
def test_events_take_linear_space_and_come_back_the_same_from_any_position(database, monkeypatch, seed):
    monkeypatch.setattr(patches, "STRIDE", 7)
    chance, state, written = random.Random(seed), {"step": 0, "messages": [], "files": {}}, []
    for state["step"] in range(80):
        text = chance.randbytes(1000).hex()
        if chance.random() < 0.7:
            state["messages"].insert(chance.choice([0, 1000]), text)
        else:
            state["files"][chance.choice("abcdef")] = text
        if state["step"] == 60:
            del state["messages"][:-3]
        for name, value in (("values", state), ("debug", [state]), ("debug", text * 2), ("custom", 1)):
            written.append((name, json.dumps(value).encode()))
    written.append((events.RESULT, json.dumps(state).encode()))

    async def check():
        sent = await record(database, written)
        for start in (0, *chance.sample(range(len(sent)), 5)):
            reader, after, read = new_feeds(database), start and sent[start - 1][0], []
            while page := await reader.read("1", chance.choice(["run", None]), after):
                assert len(page) == 1 or sum(len(event.data) for event in page) <= events.PAGE_BYTES
                read += [(event.sequence, event.name, event.data) for event in page]
                after = page[-1].sequence
            assert read == sent[start:]

    asyncio.run(check())
    assert database.run_blocking(runs.outcome, "run")["result"] == written[-1][1]
    assert stored_bytes(database, tables.events) < 1_000_000 < sum(len(data) for _, data in written) / 5


@pytest.mark.parametrize("patched_from", [patches.SMALLEST_BYTES, 10**9], ids=["patched", "as in format 2"])
def test_a_stalled_reader_lets_go_of_a_large_event_and_still_gets_it(database, monkeypatch, patched_from):
    monkeypatch.setattr(patches, "SMALLEST_BYTES", patched_from)
    monkeypatch.setattr(feeds, "STALLED_SECONDS", 0)
    monkeypatch.setattr(feeds, "RECENT_BYTES", 0)
    text = random.Random(0).randbytes(500_000).hex().encode()

    async def check():
        sent = await record(database, [("values", b'"%s%d"' % (text, step)) for step in range(10)])
        services = SimpleNamespace(feeds=new_feeds(database), database=database)
        run = {"thread_id": "1", "run_id": "run"}
        readers = [streams._run_events(services, run, str(sequence - 1), ()) for sequence, *_ in sent]
        await anext(streams._run_events(services, run, "", ()))  # so that statements are compiled
        tracemalloc.start()
        try:
            firsts = [await anext(reader) for reader in readers]
            await asyncio.sleep(0.001)  # a turn of the loop, for timers that are due
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < len(text) + len(readers) * 200_000
        frames = [b"event: values\ndata: %s\nid: %d\n\n" % (data, sequence) for sequence, _, data in sent]
        for index, reader in enumerate(readers):
            rest = b"".join([chunk async for chunk in reader])
            assert firsts[index] + rest == b"".join(frames[index:]) + b"event: end\ndata: null\n\n"

    asyncio.run(check())


def test_a_client_that_comes_back_gets_the_same_large_events(client, thread):
    client.runs.wait(thread, "chat", input=say(random.Random(0).randbytes(50_000).hex()))
    live = list(client.runs.stream(thread, "chat", input=say("more"), stream_mode=["values", "debug"]))
    run = live[0].data["run_id"]
    for index, part in enumerate(live[:-2]):
        assert list(client.runs.join_stream(thread, run, last_event_id=part.id)) == live[index + 1 :]
    assert client.runs.join(thread, run) == [part.data for part in live if part.event == "values"][-1]


class Long(TypedDict):
    log: Annotated[list, operator.add]


def long_graph(saver):
    def add(state):
        return {"log": [random.Random(len(state["log"])).randbytes(1000).hex()]}

    builder = StateGraph(Long).add_node(add).set_entry_point("add")
    builder.add_conditional_edges("add", lambda state: "add" if len(state["log"]) % 50 else "__end__")
    return builder.compile(checkpointer=saver)


def test_checkpoints_take_linear_space_and_survive_forks_rollbacks_and_copies(database):
    ours, theirs = long_graph(Saver(database)), long_graph(InMemorySaver())

    def history(graph, config=THREAD):
        return [(state.values, state.next) for state in graph.get_state_history(config)]

    for run_id in ("first", "fork"):
        lease, run = begin(database, run_id)
        for graph in (ours, theirs):
            past = list(graph.get_state_history(THREAD))
            with under(lease):
                graph.invoke({"log": [run_id]}, past[10].config if past else THREAD, durability="sync")
        database.run_blocking(runs.finish, lease, run, {}, [], ENDED)
    lease, _ = begin(database, "undone")
    with under(lease):
        asyncio.run(ours.ainvoke({"log": []}, THREAD))
    database.run_blocking(runs.roll_back, lease, ENDED)
    database.run_blocking(checkpoints.copy, "1", "2")
    assert history(ours) == history(ours, {"configurable": {"thread_id": "2"}}) == history(theirs)
    assert stored_bytes(database, tables.checkpoints) < 2 * 400_000  # whole, each thread's take 3.5 MB


def test_a_checkpoint_outlives_the_change_or_loss_of_the_one_that_it_patches(database):
    saver, (lease, _), text = Saver(database), begin(database), random.Random(0).randbytes(3000).hex()

    def put(checkpoint, ending):
        with under(lease):
            return saver.put(THREAD, checkpoint | {"channel_values": {"text": ending + text}}, {}, {})

    def ending(config):
        return saver.get(config)["channel_values"]["text"].removesuffix(text)

    first = empty_checkpoint()
    saved = [put(first, "a"), put(empty_checkpoint(), "b"), put(first, "again"), put(empty_checkpoint(), "c")]
    assert [ending(config) for config in saved] == ["again", "b", "again", "c"]
    saver.delete_thread("1")
    assert ending(put(empty_checkpoint(), "d")) == "d"


@pytest.mark.parametrize("seed", range(4))
def test_an_indexed_search_finds_what_the_matcher_does(released, seed):
    chance, do = random.Random(seed), released.run_blocking
    texts = ["a", "A", "", "1", "%'\"\\", "é😀", "a\ufffd", "\\u0000", "[1]", "l" * 200, "l" * 201, "l" * 199]
    texts += [] if URL else ["a\x00", "a\x00b", "\\\x00"]
    atoms = [*texts, 0, 1, 1.0, -0.0, 1.5, 1e15, 10**15, 2**53 + 1, 2**70, True, False, None]
    keys = ["x", "y", *chance.sample(["a.b", '"', *texts], 2)]

    def value(depth):
        kind = chance.randrange(4) if depth else 0
        inner = [value(depth - 1) for _ in range(chance.randrange(3) if kind > 1 else 0)]
        return [chance.choice(atoms), chance.choice(texts), inner, dict(zip(keys, inner, strict=False))][kind]

    def document():
        return {key: value(2) for key in keys if chance.random() < 0.8}

    def part():
        whole = chance.choice([document(), *chance.sample(list(documents.values()), 3)])
        return dict(chance.sample(list(whole.items()), min(len(whole), chance.choice([0, 1, 1, 1, 4]))))

    def rules(depth):
        if depth and chance.random() < 0.3:
            return {chance.choice(["$or", "$and"]): [rules(depth - 1) for _ in range(chance.randrange(3))]}
        return {key: chance.choice([one, {"$eq": one}, {"$contains": one}]) for key, one in part().items()}

    documents = {str(number): document() for number in range(150)}
    for name, metadata in documents.items():
        if name == "75":
            do(upgrade)
        do(threads.insert, name, {"metadata": metadata})
    for name in chance.sample(list(documents), 30):
        documents[name] = document()
        do(threads.change, do(threads.head, EVERYTHING, name), {"metadata": documents[name]})
    for name in chance.sample(list(documents), 10):
        do(threads.hide, EVERYTHING, name)
        do(threads.delete, [name])
        documents[name] = do(threads.insert, name, {"metadata": document()})["metadata"]
    for _ in range(150):
        scope, wanted = chance.choice([(rules(2), {}), ({}, part()), (rules(1), part())])
        expected = {name for name, one in documents.items() if allows(one, scope) and contains(one, wanted)}
        body = ThreadSearch(metadata=wanted, limit=1000)
        found = {thread["thread_id"] for thread in do(threads.search, Scope(scope), body)}
        assert (found, do(threads.count, Scope(scope), body)) == (expected, len(expected)), (scope, wanted)


@pytest.mark.parametrize("scope", [{"owner": "7"}, {"$or": [{"owner": "7"}, {"team": {"$contains": "7"}}]}])
def test_a_search_by_owner_uses_an_index(database, scope):
    def plan(db):
        row = threads.insert(db, "0", {"metadata": {}})
        others = [row | {"thread_id": str(n), "metadata": {"owner": str(n)}} for n in range(1, 3000)]
        db.execute(tables.threads.insert(), others)
        if URL:
            db.exec_driver_sql("SELECT gin_clean_pending_list('ix_threads_metadata'); ANALYZE threads")
        asked = []
        sa.event.listen(db, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
        threads.search(db, Scope(scope), ThreadSearch())
        statement, parameters = asked[-1]
        return str(db.exec_driver_sql(f"EXPLAIN {'' if URL else 'QUERY PLAN'} {statement}", parameters).all())

    found = database.run_blocking(plan)
    assert ("ix_threads_metadata" if URL else "SEARCH thread_labels") in found
    assert "SCAN threads" not in found


def test_searches_hold_up_no_other_work(database):
    release, count = threading.Event(), threads.count

    def slow(*arguments):
        found = count(*arguments)
        assert release.wait(60)
        return found

    async def check():
        searches = [asyncio.create_task(database.run(slow, EVERYTHING, ThreadSearch())) for _ in range(20)]
        await asyncio.sleep(0)
        await database.run(threads.insert, "new", {"metadata": {}})
        release.set()
        assert (await asyncio.gather(*searches))[-1] == 1

    assert {threads.search, threads.count} <= SEARCHES
    SEARCHES.add(slow)
    asyncio.run(check())


def test_pruning_keeps_a_latest_checkpoint_that_was_a_patch(database):
    graph, (lease, run) = long_graph(Saver(database)), begin(database)
    with under(lease):
        values = graph.invoke({"log": []}, THREAD)
    database.run_blocking(runs.finish, lease, run, {}, [], ENDED)
    database.run_blocking(pruning.prune, EVERYTHING, "1")
    assert [state.values for state in graph.get_state_history(THREAD)] == [values]
