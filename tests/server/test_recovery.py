"""Crashes and restarts. Each start is dear, so one crash serves many cases."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from benthic.server.storage.tables import checkpoints, events, replicas, runs, threads
from support.agent_server import AgentServer
from support.served_apps import GUARDED, Job, bearer, copy_app
from support.waiting import eventually


def edit(server, case, **changes):
    server.execute(runs.update().where(runs.c.run_id == case.run).values(**changes))


def declare(server, *crons):
    (server.app / "crons.json").write_text(json.dumps(crons))


def yearly(name, **rest):
    return {
        "name": name,
        "assistant_id": "mirror",
        "schedule": "0 0 1 1 *",
        "metadata": {"owner": "ann", "name": name},
    } | rest


def crash_in_many_places(server, pool):
    ann = server.client(bearer("ann"))
    cases = SimpleNamespace(server=server, ann=ann, crons=ann.crons.search(), cron_thread=str(uuid.uuid4()))

    def begin(graph="steps", thread=None, job=None, options=(), **actions):
        case = SimpleNamespace(
            job=job or Job(server, **actions), thread=thread or ann.threads.create()["thread_id"]
        )
        case.run = ann.runs.create(case.thread, graph, **dict(options) or {"input": case.job.input})["run_id"]
        case.join = lambda: ann.runs.join(case.thread, case.run)
        return case

    cases.midway = begin(two="wait")
    cases.queued = [begin(thread=cases.midway.thread) for _ in range(3)]
    asked = begin("nested", one="ask", two="wait", three="ask")
    cases.answered = begin("nested", asked.thread, asked.job, {"command": {"resume": "yes"}})
    cases.unrecorded, cases.crasher, cases.paused = (begin(two="wait") for _ in range(3))
    cases.delayed = begin("mirror", options={"input": {}, "after_seconds": 600})
    cases.expired, cases.old = begin(), begin()
    cases.streamed, cases.waited = Job(server, two="wait"), Job(server, two="wait")
    cases.stream = pool.submit(
        list, ann.runs.stream(None, "steps", input=cases.streamed.input, stream_mode="updates")
    )
    cases.wait = pool.submit(ann.runs.wait, None, "steps", input=cases.waited.input)
    cases.jobs = [Job(server, two="wait"), Job(server), Job(server, two="wait")]
    cases.batch = ann.runs.create_batch([{"assistant_id": "steps", "input": job.input} for job in cases.jobs])
    ann.runs.join(cases.batch[1]["thread_id"], cases.batch[1]["run_id"])
    stuck = [case.job for case in (cases.midway, asked, cases.unrecorded, cases.crasher, cases.paused)]
    stuck += [cases.streamed, cases.waited, *cases.jobs[::2]]
    for job in stuck:
        job.reach("two")
    cases.expired.join(), cases.old.join()
    paused_settings = ann.runs.get(cases.paused.thread, cases.paused.run)["kwargs"]
    eventually(lambda: server.execute(events.select().where(events.c.name == "updates")))
    server.kill()

    # States that only a crash at one exact moment, or the passing of time, would leave.
    past = datetime(2020, 1, 1, tzinfo=UTC)
    edit(server, cases.unrecorded, claims=2)  # a claim with no workflow
    edit(server, cases.crasher, attempt=5)
    edit(server, cases.paused, kwargs=paused_settings | {"interrupt_before": ["two"]})
    edit(server, cases.delayed, start_at=past)
    edit(server, cases.old, events_expire_at=past)
    server.execute(
        threads.update().where(threads.c.thread_id == cases.expired.thread).values(expires_at=past)
    )
    if server.database_url:
        server.execute(replicas.update().values(seen_at=past))
    often = {
        "schedule": "* * * * * *",
        "thread_id": cases.cron_thread,
        "input": {},
        "user": {"identity": "robot"},
    }
    declare(server, yearly("kept", **often), yearly("added"))
    for job in stuck:
        job.release()
    server.start()
    return cases


@pytest.fixture(scope="module")
def after_a_crash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crash")
    server = AgentServer(copy_app(folder / "app", **GUARDED), folder / "data")
    declare(server, yearly("kept"), yearly("dropped"))
    with ThreadPoolExecutor() as pool, server:
        yield crash_in_many_places(server, pool)


@pytest.mark.filterwarnings("ignore:Request failed, attempting reconnect")
def test_everything_goes_on_after_kill_9(after_a_crash, subtests):
    cases, ann = after_a_crash, after_a_crash.ann
    with subtests.test("a run repeats only the node that it was in, and the queue keeps its order"):
        assert cases.queued[-1].join()["log"] == [
            line for case in (cases.midway, *cases.queued) for line in case.job.log
        ]
        assert cases.midway.job.visits() == ["one", "two", "two", "three"]
    with subtests.test("an answer given before the crash doesn't also answer the next question"):
        assert [each["value"] for each in cases.answered.join()["__interrupt__"]] == ["three?"]
        assert cases.answered.job.visits() == ["one", "one", "two", "two", "three"]
    with subtests.test("a run that the engine never heard of is started"):
        assert cases.unrecorded.join()["log"] == cases.unrecorded.job.log
    with subtests.test("of runs that began together, the unfinished go on, and the crash counts for each"):
        for run, job in zip(cases.batch, cases.jobs, strict=True):
            assert ann.runs.join(run["thread_id"], run["run_id"])["log"] == job.log
        counted = runs.select().where(runs.c.run_id.in_([run["run_id"] for run in cases.batch]))
        found = cases.server.execute(counted.order_by(runs.c.position))
        assert [(run.claims, run.attempt) for run in found] == [(1, 2), (1, 1), (1, 2)]
    with subtests.test("a run that keeps killing the server is given up"):
        assert cases.crasher.join()["__error__"]["error"] == "TooManyCrashes"
    with subtests.test("a breakpoint is not passed"):
        cases.paused.join()
        assert ann.threads.get_state(cases.paused.thread)["next"] == ["two"]
    with subtests.test("a run keeps its user"):
        assert cases.delayed.join()["seen"]["user"] == "ann"
    with subtests.test("the stock client's stream and wait reconnect"):
        parts = cases.stream.result()
        assert [next(iter(part.data)) for part in parts if part.event == "updates"][-2:] == ["two", "three"]
        assert ([p.data["attempt"] for p in parts if p.event == "metadata"], parts[-1].event) == (
            [1, 2],
            "end",
        )
        assert cases.wait.result()["log"] == cases.waited.log
    with subtests.test("what has expired is removed"):
        assert ann.threads.search(ids=[cases.expired.thread]) == []
        kept = checkpoints.select().where(checkpoints.c.thread_id == cases.expired.thread)
        assert cases.server.execute(kept) == []
        assert [part.event for part in ann.runs.join_stream(cases.old.thread, cases.old.run)] == [
            "gap",
            "end",
        ]
        assert cases.old.join()["log"] == cases.old.job.log
    with subtests.test("declared crons are reconciled, and fire"):
        before, after = (
            {c["metadata"]["name"]: c["cron_id"] for c in found}
            for found in (cases.crons, ann.crons.search())
        )
        assert (set(after), after["kept"]) == ({"kept", "added"}, before["kept"])
        [thread] = eventually(lambda: ann.threads.search(ids=[cases.cron_thread], status="idle"))
        assert thread["values"]["seen"]["user"] == "robot"


def test_a_stop_lets_quick_runs_finish_and_parks_the_rest(tmp_path):
    with AgentServer(copy_app(tmp_path / "app"), tmp_path / "data", args=["--grace", "1"]) as server:
        client = server.client()
        quick, slow, stuck = jobs = Job(server, two="wait"), Job(server, two="wait"), Job(server, two="block")
        started = [client.runs.create(None, "steps", input=job.input) for job in jobs]
        for job in jobs:
            job.reach("two")
        server.process.terminate()
        quick.release()
        assert server.process.wait(30) == 0
        server.kill()
        assert (quick.visits(), slow.visits()) == (["one", "two", "three"], ["one", "two"])
        assert '"level": "error"' not in server.log()
        slow.release()
        server.start()
        assert client.runs.join(started[1]["thread_id"], started[1]["run_id"])["log"] == slow.log
        stuck.reach("two", times=2)
        assert quick.visits() == ["one", "two", "three"]


def test_work_follows_an_only_graph_that_is_renamed(tmp_path):
    app = copy_app(tmp_path / "app", graphs={"old": "./graphs.py:steps"})
    with AgentServer(app, tmp_path / "data") as server:
        client, job = server.client(), Job(server, two="wait")
        idle, busy = (client.threads.create()["thread_id"] for _ in range(2))
        before = client.runs.wait(idle, "old", input=Job(server).input)
        run = client.runs.create(busy, "old", input=job.input)
        job.reach("two")
        server.stop()
        job.release()
        (app / "langgraph.json").write_text(json.dumps({"graphs": {"new": "./graphs.py:steps"}}))
        server.start()
        assert client.threads.get_state(idle)["values"] == before
        assert client.runs.join(busy, run["run_id"])["log"] == job.log
        assert [each["graph_id"] for each in client.assistants.search()] == ["new"]
        assert client.runs.create(idle, run["assistant_id"], input={})["metadata"]["graph_id"] == "new"
