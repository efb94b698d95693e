import time
import uuid

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from benthic.server.storage.tables import schema
from support.served_apps import Job, say
from support.waiting import eventually


def begin(client, thread, job, graph="steps", **options):
    return client.runs.create(thread, graph, input=job.input, **options)["run_id"]


def test_a_background_run_goes_from_running_to_success(served, client, thread):
    job = Job(served, two="wait")
    run = begin(client, thread, job, metadata={"why": "test"})
    job.reach("two")
    assert client.runs.get(thread, run)["status"] == "running"
    assert client.threads.get(thread)["status"] == "busy"
    job.release()
    assert client.runs.join(thread, run)["log"] == job.log
    [listed] = client.runs.list(thread)
    assert (listed["status"], listed["metadata"]["why"]) == ("success", "test")
    assert client.threads.get(thread)["status"] == "idle"
    client.runs.delete(thread, run)
    assert client.runs.list(thread) == []


def test_wait_returns_only_the_output_schema(client):
    result = client.runs.wait(None, "chat", input=say("hi"))
    assert list(result) == ["messages"]
    assert [(each["type"], each["content"]) for each in result["messages"]] == [
        ("human", "hi"),
        ("ai", "You said hi"),
    ]


def test_a_functional_graph_returns_its_value(client):
    assert client.runs.wait(None, "double", input={"n": 21}) == 42
    assert client.runs.wait(None, "double", input={"n": 0}) == 0


def test_a_stateless_run_leaves_a_thread_only_when_asked(client):
    tag = {"tag": uuid.uuid4().hex}
    client.runs.wait(None, "chat", input=say("a"), metadata=tag)
    assert client.threads.count(metadata=tag) == 0
    client.runs.wait(None, "chat", input=say("b"), metadata=tag, on_completion="keep")
    assert client.threads.count(metadata=tag) == 1


def test_a_batch_is_accepted_whole_or_not_at_all(served, client):
    refused, job = Job(served), Job(served)
    batch = [{"assistant_id": "steps", "input": refused.input}, {"assistant_id": "missing"}]
    assert served.http.post("/runs/batch", json=batch).status_code == 422
    [run] = client.runs.create_batch([{"assistant_id": "steps", "input": job.input}])
    assert client.runs.join(run["thread_id"], run["run_id"])["log"] == job.log
    assert refused.visits() == []


@pytest.mark.parametrize(("action", "kind"), [("fail", "ValueError"), ("exit", "SystemExit")])
def test_a_failure_is_reported_and_the_thread_can_go_on(served, client, thread, action, kind):
    job = Job(served, two=action)
    run = begin(client, thread, job)
    assert served.http.get(f"/threads/{thread}/runs/{run}/join").json()["__error__"]["error"] == kind
    assert client.runs.get(thread, run)["status"] == "error"
    found = client.threads.get(thread)
    assert (found["status"], found["error"]["error"], found["values"]["log"]) == ("error", kind, job.log[:2])
    client.runs.wait(thread, "steps", input=Job(served).input)
    assert client.threads.get(thread)["error"] is None


def test_a_secret_in_an_error_reaches_no_reply_log_or_table(served, client, thread):
    modes, job = ["tasks", "debug", "events"], Job(served, two="leak")
    parts = list(
        client.runs.stream(thread, "nested", input=job.input, stream_mode=modes, stream_subgraphs=True)
    )
    assert parts[-1].data["message"] == "GET /?t=[CRM_TOKEN]"
    eventually(lambda: "t=[CRM_TOKEN]" in served.log())
    shown = parts, client.threads.get(thread), client.threads.get_state(thread, subgraphs=True), served.log()
    stored = [tuple(row) for table in schema.tables.values() for row in served.execute(table.select())]
    assert "hunter2" not in str((shown, stored))


def test_queued_runs_keep_their_order_and_each_joins_to_its_own_result(served, client, thread):
    jobs = [Job(served, one="wait"), *(Job(served) for _ in range(11))]
    runs = [begin(client, thread, job) for job in jobs]
    assert len(client.runs.list(thread, status="pending", limit=20)) >= 11
    jobs[0].release()
    assert client.runs.join(thread, runs[-1])["log"] == [line for job in jobs for line in job.log]
    assert client.runs.join(thread, runs[0])["log"] == jobs[0].log


def test_reject_refuses_a_second_run(served, client, thread):
    job = Job(served, one="wait")
    run = begin(client, thread, job)
    with pytest.raises(ConflictError):
        begin(client, thread, Job(served), multitask_strategy="reject")
    job.release()
    assert client.runs.join(thread, run)["log"] == job.log


def test_interrupt_keeps_what_the_first_run_did(served, client, thread):
    first, queued, last = Job(served, two="wait"), Job(served), Job(served)
    runs = [begin(client, thread, job) for job in (first, queued)]
    first.reach("two")
    result = client.runs.wait(thread, "steps", input=last.input, multitask_strategy="interrupt")
    assert result["log"] == first.log[:2] + last.log
    assert [client.runs.get(thread, run)["status"] for run in runs] == ["interrupted"] * 2


def test_rollback_leaves_no_trace_in_a_delta_channel(served, client, thread):
    kept, undone, last = Job(served), Job(served, three="wait"), Job(served)
    client.runs.wait(thread, "steps", input=kept.input)
    run = begin(client, thread, undone)
    undone.reach("three")
    result = client.runs.wait(thread, "steps", input=last.input, multitask_strategy="rollback")
    assert result["log"] == client.threads.get_state(thread)["values"]["log"] == kept.log + last.log
    with pytest.raises(NotFoundError):
        client.runs.get(thread, run)


@pytest.mark.parametrize("graph", ["steps", "nested"])
def test_rolling_back_an_answer_reopens_the_question(served, client, thread, graph):
    job = Job(served, one="ask", three="wait")
    client.runs.wait(thread, graph, input=job.input)
    before = client.threads.get_history(thread), client.threads.get_state(thread, subgraphs=True)
    run = client.runs.create(thread, graph, command={"resume": "wrong"})["run_id"]
    job.reach("three")
    client.runs.cancel(thread, run, action="rollback", wait=True)
    assert (client.threads.get_history(thread), client.threads.get_state(thread, subgraphs=True)) == before
    assert client.threads.get(thread)["status"] == "interrupted"
    job.release()
    log = client.runs.wait(thread, graph, command={"resume": "right"})["log"]
    assert "right" in log
    assert "wrong" not in log


def test_a_cancelled_run_can_be_continued(served, client, thread):
    job = Job(served, two="wait")
    run = begin(client, thread, job)
    job.reach("two")
    client.runs.cancel(thread, run, wait=True)
    found = client.runs.get(thread, run)
    assert (found["status"], found["cancel_reason"]) == ("interrupted", "requested")
    job.release()
    assert client.runs.wait(thread, "steps")["log"] == job.log


def test_a_run_stops_although_its_node_loses_the_cancel(served, client, thread):
    job = Job(served, two="lose a cancel")
    run = begin(client, thread, job)
    job.reach("two")
    client.runs.cancel(thread, run, wait=True)
    assert client.runs.get(thread, run)["status"] == "interrupted"
    assert "three" not in job.visits()


def test_a_run_can_be_cancelled_while_its_factory_works(served, client, thread):
    job = Job(served)
    run = client.runs.create(thread, "mirror", input={}, config={"configurable": {"slow_factory": job.name}})
    job.reach("making")
    client.runs.cancel(thread, run["run_id"], wait=True)
    assert client.runs.get(thread, run["run_id"])["status"] == "interrupted"
    assert client.threads.get(thread)["status"] == "idle"


def test_many_runs_are_cancelled_at_once(served, client, thread):
    runs = [begin(client, thread, Job(served, one="wait")) for _ in range(3)]
    client.runs.cancel_many(thread_id=thread, run_ids=runs)
    eventually(lambda: len(client.runs.list(thread, status="interrupted")) == 3)


def test_an_interrupt_waits_for_its_answer(served, client, thread):
    job = Job(served, two="ask")
    [question] = client.runs.wait(thread, "steps", input=job.input)["__interrupt__"]
    found = client.threads.get(thread)
    assert (question["value"], found["status"], list(found["interrupts"].values())) == (
        "two?",
        "interrupted",
        [[question]],
    )
    stale = {"assistant_id": "steps", "command": {"resume": {"0" * 32: "x"}}, "strict_resume": True}
    refused = served.http.post(f"/threads/{thread}/runs/wait", json=stale).json()
    assert refused["__error__"]["error"] == "UnknownInterruptError"
    assert client.threads.get(thread)["status"] == "interrupted"
    assert False in client.runs.wait(thread, "steps", command={"resume": False})["log"]


def test_breakpoints_stop_a_run_and_a_command_redirects_it(served, client, thread):
    job = Job(served)
    client.runs.wait(thread, "steps", input=job.input, interrupt_before=["two"])
    assert client.threads.get_state(thread)["next"] == ["two"]
    client.runs.wait(thread, "steps")
    result = client.runs.wait(thread, "steps", command={"goto": {"node": "three", "input": {"name": "sent"}}})
    assert result["log"] == [*job.log, "sent:three"]


def test_a_delayed_run_starts_no_sooner(served, client, thread):
    began = time.time()
    client.runs.wait(thread, "steps", input=Job(served).input, after_seconds=0.3)
    assert time.time() - began >= 0.3


def test_a_missing_thread_is_made_only_when_asked(client):
    thread = str(uuid.uuid4())
    with pytest.raises(NotFoundError):
        client.runs.create(thread, "chat", input=say("a"))
    client.runs.wait(thread, "chat", input=say("a"), if_not_exists="create")
    assert client.threads.get(thread)["metadata"]["graph_id"] == "chat"


def test_a_thread_takes_only_so_many_unfinished_runs(served, client, thread):
    body = {"assistant_id": "chat", "after_seconds": 600}
    replies = [served.http.post(f"/threads/{thread}/runs", json=body) for _ in range(101)]
    assert [reply.status_code for reply in replies] == [200] * 100 + [429]
    client.threads.delete(thread)


def test_cancelling_many_can_wait_for_their_end(served, client, thread):
    job = Job(served)
    run = client.runs.create(thread, "mirror", input={}, config={"configurable": {"slow_exit": job.name}})
    job.reach("leaving")
    served.http.post("/runs/cancel?wait=true", json={"thread_id": thread, "status": "all"}).raise_for_status()
    assert client.runs.get(thread, run["run_id"])["status"] not in ("pending", "running")
