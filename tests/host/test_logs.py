"""How a host stores, cuts and finds log lines. Under .ci/postgres, on PostgreSQL too."""

import asyncio
import json
import random
import shutil
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from benthic.base.secrets import Redactor
from benthic.db.queries import now
from benthic.host.folder import DataFolder
from benthic.host.protocol import LOG_LEVELS
from benthic.host.running import process
from benthic.host.store import accounts, database, deployments, logs, tables
from benthic.host.store.database import HostStore
from support.postgres import needs_postgres, new_database

RUN = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def open_store(request, tmp_path):
    url = new_database() if request.param == "postgresql" else None
    return lambda: closing(HostStore(DataFolder(tmp_path / "data"), url))


@pytest.fixture
def store(open_store):
    with open_store() as opened:
        yield opened


def revisions(store, count):
    with store.engine.begin() as db:
        accounts.create_key(db, "one", "")
        shop = deployments.create(db, "one", "shop", type="dev", secrets="", database_password="")["id"]
        return shop, [deployments.add_revision(db, shop, "build", "", None)["id"] for _ in range(count)]


def line(revision, message, level="INFO", **more):
    return {
        "revision_id": revision,
        "kind": "deploy",
        "time": now(),
        "level": level,
        "message": message,
    } | more


def stored(store, output, secrets=()):
    """What the log holds after a process has printed this."""
    shop, [revision] = revisions(store, 1)

    async def follow():
        journal = process.RevisionLog(store, revision, "deploy", Redactor(secrets))
        stream = asyncio.StreamReader()
        stream.feed_data(output.encode())
        stream.feed_eof()
        async for printed in process.lines(stream):
            journal.printed(printed)
        await journal.flush()
        await journal.flush()

    asyncio.run(follow())
    return store.transact(logs.read, shop, None, "deploy", logs.Query(order="asc"))


def failure(traceback):
    fields = {"time": "", "logger": "", "level": "error", "event": "tool failed", "run_id": RUN}
    return json.dumps(fields | {"traceback": traceback}) + "\n"


def test_pages_of_any_filter_hold_what_a_plain_search_finds(store):
    chance, began = random.Random(5), now()
    shop, ids = revisions(store, 3)
    runs = [None, *(str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(30))]
    written = [
        line(chance.choice(ids), f"{chance.choice(['Tea', '100%', 'a_b'])} {n}", chance.choice(LOG_LEVELS))
        | {"run_id": chance.choice(runs), "time": began + timedelta(seconds=n)}
        for n in range(300)
    ]
    store.transact(logs.append, written)
    for _ in range(60):
        whole = chance.choice(runs[1:])
        run = chance.choice([None, None, whole[-8:], whole[-12:], whole[: chance.choice([1, 8, 9, 36])]])
        level, text = chance.choice(LOG_LEVELS), chance.choice(["", "tEA", "%", "_"])
        first, last = (written[index]["time"] for index in (chance.randrange(90), -chance.randrange(1, 90)))
        revision, order = chance.choice([None, None, *ids]), chance.choice(["asc", "desc"])
        expected = [
            each["message"]
            for each in written
            if ((each["run_id"] or "").startswith(run or "") or (each["run_id"] == whole and len(run) > 1))
            and LOG_LEVELS.index(each["level"]) >= LOG_LEVELS.index(level)
            and text.lower() in each["message"].lower()
            and first <= each["time"] <= last
            and revision in (None, each["revision_id"])
        ]
        wanted = {"run": run and run.upper(), "min_level": level.lower(), "query": text, "order": order}
        query, found = logs.Query(**wanted, start_time=first, end_time=last, limit=17), []
        while page := store.transact(logs.read, shop, revision, "deploy", query):
            found, query.offset = found + [each["message"] for each in page], page[-1]["id"]
        assert found == (expected if order == "asc" else expected[::-1])


@pytest.mark.parametrize("wrong", [{"run": ""}, {"run": "xyz"}, {"run": RUN + "0"}, {"min_level": "loud"}])
def test_a_filter_that_could_match_nothing_is_refused(wrong):
    with pytest.raises(ValidationError, match="must be"):
        logs.Query(**wrong)


def test_chatter_never_pushes_a_traceback_out_and_a_cut_is_told(store, monkeypatch):
    monkeypatch.setitem(logs.LINES_KEPT, "INFO", 5)
    monkeypatch.setattr(logs, "OLDER_LINES_KEPT", 2)
    shop, [revision] = revisions(store, 1)
    chatter = [line(revision, str(n), time=now() + timedelta(seconds=n)) for n in range(20)]
    store.transact(logs.append, [line(revision, "KeyError", "ERROR"), *chatter])

    def cut(**wanted):
        found = store.transact(logs.last_cut, shop, None, "deploy", logs.Query(**wanted))
        return found and found["until"]

    assert cut() is None
    for is_old, kept in ((False, 5), (True, 2)):
        store.transact(logs.trim, revision, "deploy", is_old=is_old)
        found = store.transact(logs.read, shop, None, "deploy", logs.Query(order="asc"))
        assert [each["message"] for each in found] == ["KeyError", *map(str, range(20 - kept, 20))]
        assert cut() == chatter[-kept - 1]["time"]
    assert cut(min_level="warning") is None and cut(start_time=chatter[-1]["time"]) is None


def test_a_long_traceback_keeps_its_start_its_cause_and_its_run(store):
    frames = ['  File "a\\b.py", in "é"\n' * count for count in (2_000, *range(40_000, 40_012))]
    tracebacks = [f"Traceback:\n{each}{'é' * n}\nKeyError: hunter22" for n, each in enumerate(frames)]
    tracebacks.append(f"Traceback:\n{frames[0]}KeyError: {'x' * 50_000} hunter22")
    found = stored(store, "".join(map(failure, tracebacks)), [("TOKEN", "hunter22")])
    assert len(found) == len(tracebacks)
    for each in found:
        first, *_, last = each["message"].splitlines()
        assert (each["level"], each["run_id"]) == ("ERROR", RUN) and first.startswith("tool failed")
        assert last.startswith("KeyError: ") and last.endswith("[TOKEN]")
        assert "cut here" in each["message"] and len(each["message"]) <= process.MAX_MESSAGE


def test_a_traceback_that_python_prints_is_an_error_to_its_last_line(store):
    output = 'Hello\nTraceback (most recent call last):\n  File "a.py"\n    x()\nKeyError: 1\n  Bye\n'
    in_run = {"time": "", "logger": "print", "level": "info", "run_id": RUN}
    output += "".join(json.dumps(in_run | {"event": each}) + "\n" for each in output.splitlines())
    found = stored(store, output)
    assert [each["level"] for each in found] == ["INFO", *["ERROR"] * 4, "INFO"] * 2
    assert [each["run_id"] for each in found] == [None] * 6 + [RUN] * 6


def test_lines_that_come_too_fast_are_not_lost_in_silence(store, monkeypatch):
    monkeypatch.setattr(process, "_MAX_WAITING", 3)
    *kept, notice = stored(store, "".join(f"{n}\n" for n in range(10)))
    assert [each["message"] for each in kept] == ["7", "8", "9"] and "7 lines were lost" in notice["message"]


def test_an_older_hosts_lines_get_their_runs_and_their_cuts(open_store, tmp_path, monkeypatch):
    scripts = Path(tables.__file__).with_name("migrations")
    older = shutil.copytree(
        scripts, tmp_path / "older", ignore=lambda _, names: set(names) - {"format_1.py", "format_2.py"}
    )
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", str(older))
        with open_store() as store:
            shop, [revision] = revisions(store, 1)
            store.transact(logs.append, [line(revision, "Hello")] * 9_999)
            with store.engine.begin() as db:
                logs.append(db, [line(revision, "run")])
                report = sa.text("UPDATE host_logs SET run = :run WHERE message = 'run'")
                db.execute(report.bindparams(sa.bindparam("run", {"run_id": RUN}, sa.JSON)))
    with open_store() as store:
        query = logs.Query(run=RUN[:8])
        assert [each["message"] for each in store.transact(logs.read, shop, None, "deploy", query)] == ["run"]
        assert store.transact(logs.last_cut, shop, None, "deploy", query)
