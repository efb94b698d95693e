"""Migrations, leases, checkpoints and filters, on whichever database the tests run on."""

import operator
import random
import shutil
import sqlite3
import time
import uuid
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from benthic.base.errors import BenthicError
from benthic.db.engines import migrate, postgres_engine
from benthic.db.queries import now
from benthic.hub import store as managed
from benthic.server.backends.postgres import PostgresDatabase
from benthic.server.backends.sqlite import SqliteDatabase, SqliteItems
from benthic.server.bodies import CronCreate
from benthic.server.running.schedules import cron_columns
from benthic.server.storage import assistants, checkpoints, claims, crons, runs, tables, threads
from benthic.server.storage.database import JSON_OPTIONS, upgrade
from benthic.server.storage.filters import EVERYTHING, Scope, allows, containing, contains
from benthic.server.storage.leases import EditLease, LeaseLost, RunLease, under
from benthic.server.storage.records import RecordEnding
from benthic.server.storage.saver import ClockIsBehind, Saver
from support.postgres import new_database


@pytest.fixture
def database(tmp_path):
    url = new_database()
    engine = url and postgres_engine(url, **JSON_OPTIONS)
    with closing(PostgresDatabase(engine) if url else SqliteDatabase(tmp_path / "server.db")) as opened:
        opened.run_blocking(upgrade)
        yield opened
    if engine:
        engine.dispose()


def differences(db, schema, version_table):
    return compare_metadata(MigrationContext.configure(db, opts={"version_table": version_table}), schema)


def test_the_migrations_make_exactly_the_tables(database, tmp_path):
    assert database.run_blocking(differences, tables.schema, "server_format") == []
    engine = managed.open_database(new_database() or f"sqlite:///{tmp_path / 'managed.db'}")
    with engine.connect() as db:
        assert differences(db, managed.tables, "managed_format") == []
    engine.dispose()


def test_an_upgrade_keeps_the_data_happens_whole_or_not_at_all_and_shuts_out_older_code(database, tmp_path):
    def upgrade_with(statement):
        scripts = shutil.copytree(Path(tables.__file__).with_name("migrations"), tmp_path / uuid.uuid4().hex)
        (scripts / "next.py").write_text(
            f"from alembic import op\nrevision, down_revision = 'next', '{newest}'\n"
            f"def upgrade():\n op.execute('ALTER TABLE threads ADD COLUMN color TEXT')\n"
            f" op.execute('{statement}')"
        )
        database.run_blocking(migrate, str(scripts), version_table="server_format")

    def read(query):
        return database.run_blocking(lambda db: db.exec_driver_sql(query).all())

    [(newest,)] = read("SELECT version_num FROM server_format")
    database.run_blocking(threads.insert, "kept", {"metadata": {}})
    with pytest.raises(sa.exc.DBAPIError):
        upgrade_with("nonsense")
    database.run_blocking(upgrade)
    upgrade_with("UPDATE threads SET color = thread_id")
    assert read("SELECT color FROM threads") == [("kept",)]
    with pytest.raises(BenthicError, match="newer Benthic"):
        database.run_blocking(upgrade)


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(BenthicError, match="newer Benthic"):
        SqliteItems(tmp_path / "store.db", None, None)


def extend(log, batches):
    return [*log, *(line for batch in batches for line in batch)]


class Logs(TypedDict, total=False):
    often: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    seldom: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]
    plain: Annotated[list, operator.add]
    ask: bool


def logging_graph(saver):
    def node(name):
        def write(state):
            line = [
                interrupt(name) if state.get("ask") and name == "b" else f"{name}{len(state['plain'])}\x00"
            ]
            return dict.fromkeys(("often", "seldom", "plain"), line)

        return write

    builder = StateGraph(Logs)
    for name in "abc":
        builder.add_node(name, node(name))
    builder.add_edge("__start__", "a").add_edge("__start__", "b").add_edge(["a", "b"], "c")
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("seed", range(3))
def test_the_saver_agrees_with_langgraphs_own(database, monkeypatch, seed):
    monkeypatch.setattr(checkpoints, "ANCESTORS_PER_QUERY", 4)
    monkeypatch.setattr(checkpoints, "_ANCESTORS", checkpoints._lineage())

    def history(saver):
        chance, graph, config = (
            random.Random(seed),
            logging_graph(saver),
            {"configurable": {"thread_id": "1"}},
        )
        for turn in range(8):
            past = [state for state in graph.get_state_history(config) if not state.next]
            start = chance.choice(past).config if past and chance.random() < 0.3 else config
            given = {"often": [turn], "seldom": [turn], "ask": chance.random() < 0.4}
            if "__interrupt__" in graph.invoke(given, start, durability=chance.choice(["sync", "exit"])):
                graph.invoke(Command(resume=f"answer {turn}"), config)
            if chance.random() < 0.3:
                graph.update_state(config, {"seldom": ["edit"]}, as_node="c")
        states = list(graph.get_state_history(config))
        page = graph.get_state_history(config, before=states[2].config, filter={"source": "loop"}, limit=3)
        return [(state.values, state.next, state.metadata["step"]) for state in [*states, *page]]

    assert history(Saver(database)) == history(InMemorySaver())


def test_a_slow_clock_waits_or_fails_but_loses_no_step(database, monkeypatch):
    graph, config, real = logging_graph(Saver(database)), {"configurable": {"thread_id": "1"}}, time.time_ns

    def invoke_on_a_machine_ahead_by(seconds):
        with monkeypatch.context() as patch:
            patch.setattr("langgraph.checkpoint.base.id._last_v6_timestamp", None)
            patch.setattr(time, "time_ns", lambda: real() + int(seconds * 1e9))
            return graph.invoke({"ask": False}, config, durability="sync")

    invoke_on_a_machine_ahead_by(0.5)
    assert invoke_on_a_machine_ahead_by(0) == graph.get_state(config).values
    invoke_on_a_machine_ahead_by(600)
    with pytest.raises(ClockIsBehind):
        invoke_on_a_machine_ahead_by(0)


def test_a_graph_that_was_one_of_several_is_not_taken_for_renamed(database):
    def start(*graphs):
        return database.run_blocking(assistants.ensure_defaults, dict.fromkeys(graphs))

    assert [start("a"), start("b"), start("a"), start("a", "c"), start("c")] == [[], ["a"], ["b"], [], ["b"]]


def new_run():
    moment = now()
    columns = {"run_id": "run", "thread_id": "1", "assistant_id": "a", "graph_id": "g", "status": "pending"}
    columns |= {"multitask_strategy": "reject", "claims": 0, "attempt": 0, "metadata": {}}
    columns |= {"cron_id": None, "caller": None}
    columns |= {"kwargs": {"config": {}}, "start_at": moment, "created_at": moment, "updated_at": moment}
    return runs.NewRun(columns, EVERYTHING, {"metadata": {}})


def test_only_the_latest_attempt_of_a_running_run_may_save(database):
    do, graph = database.run_blocking, logging_graph(Saver(database))

    def may_save(attempt):
        try:
            with under(RunLease("1", "run", attempt)):
                return bool(graph.invoke({"ask": False}, {"configurable": {"thread_id": "1"}}))
        except LeaseLost:
            return False

    for _ in range(2):  # as after a commit that was not heard of
        do(runs.accept, [new_run()])
    assert (len(do(claims.claim, "frozen", 5)[0]), do(claims.claim, "other", 5)[0]) == (1, [])
    run, _ = do(claims.enter, "run", 1, "frozen")
    assert may_save(1)
    assert not do(claims.enter, "run", 1, "other")
    do(claims.disown, "frozen")
    assert not may_save(1)
    assert do(claims.enter, "run", 1, "other")
    assert not do(claims.enter, "run", 1, "frozen")
    assert (may_save(1), may_save(2)) == (False, True)
    record = RecordEnding({"outcome": "success"})
    with pytest.raises(LeaseLost):
        do(runs.finish, RunLease("1", "run", 1), run | {"status": "success"}, {}, [], record)
    do(runs.finish, RunLease("1", "run", 2), run | {"status": "success"}, {}, [], record)
    assert not may_save(2)


def test_an_edit_by_a_replica_that_was_taken_for_dead_saves_nothing(database):
    do, lease = database.run_blocking, EditLease("1", "frozen/1")
    do(threads.insert, "1", {"metadata": {}})
    assert do(threads.hold, EVERYTHING, lease)
    assert not do(threads.hold, EVERYTHING, EditLease("1", "other/1"))
    assert do(claims.owners) == {"frozen"}
    do(threads.release_all, "frozen")
    with under(lease), pytest.raises(LeaseLost):
        logging_graph(Saver(database)).update_state({"configurable": {"thread_id": "1"}}, {"plain": [1]}, "c")


@pytest.mark.parametrize("seed", range(3))
def test_the_database_filters_as_python_does(database, seed):
    chance, table = random.Random(seed), tables.threads

    def value(depth):
        kind = chance.randrange(4) if depth else 0
        inner = [value(depth - 1) for _ in range(chance.randrange(3) if kind > 1 else 0)]
        atom = chance.choice([1, True, None, "a", "%'\"\\"])
        return [atom, atom, inner, dict(zip("xy", inner, strict=False))][kind]

    def rules(depth):
        if depth and chance.random() < 0.3:
            return {chance.choice(["$or", "$and"]): [rules(depth - 1) for _ in range(chance.randrange(3))]}
        wanted = value(1)
        return {chance.choice("xyz"): chance.choice([wanted, {"$eq": wanted}, {"$contains": wanted}])}

    def matching(condition):
        return database.run_blocking(
            lambda db: set(db.scalars(sa.select(table.c.thread_id).where(condition)))
        )

    documents = {str(number): {"x": value(2), "y": value(1)} for number in range(60)}
    for name, document in documents.items():
        database.run_blocking(
            threads.insert, name, {"metadata": document, "values": document | {"n": "\x00"}}
        )
    for _ in range(100):
        scope, part = rules(2), {"x": value(2)}
        assert matching(Scope(scope).on(table.c.metadata)) == {
            name for name, document in documents.items() if allows(document, scope)
        }, scope
        assert matching(containing(table.c["values"], part)) == {
            name for name, document in documents.items() if contains(document, part)
        }, part


def test_a_cron_whose_last_tick_has_come_neither_fails_nor_stops_a_start(database, monkeypatch):
    do, year = database.run_blocking, now().year + 2
    do(assistants.ensure_defaults, {"g": None})
    body = CronCreate(assistant_id="g", schedule=f"0 0 0 1 1 * {year}")
    cron = cron_columns("once", assistants.default_id("g"), None, body) | {"declared": False}
    tick = do(crons.create, EVERYTHING, cron)["next_run_date"]
    monkeypatch.setattr(crons, "now", lambda: tick.replace(second=1))
    do(crons.declare, [])
    assert do(crons.advance, "once")["next_run_date"] is None


def test_a_default_assistant_takes_its_graphs_new_description_unless_it_was_edited(database):
    do, plain, edited = database.run_blocking, assistants.default_id("plain"), assistants.default_id("edited")
    do(assistants.ensure_defaults, {"plain": None, "edited": "old"})
    do(assistants.update, EVERYTHING, edited, {"description": "mine", "metadata": {}})
    do(assistants.ensure_defaults, {"plain": "new", "edited": "new"})
    assert [do(assistants.get, EVERYTHING, each)["description"] for each in (plain, edited)] == [
        "new",
        "mine",
    ]
    assert do(assistants.choose_version, EVERYTHING, edited, 1)["description"] == "new"
