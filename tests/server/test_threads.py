import uuid

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

from benthic.agent.events import UNANSWERED
from support.model_server import Call, Reply
from support.served_apps import Job, say
from support.waiting import eventually


def ids(threads):
    return [thread["thread_id"] for thread in threads]


def test_threads_are_found_by_metadata_values_and_status(served, client):
    tag = {"tag": uuid.uuid4().hex}
    first, second, third = ids(
        client.threads.create(metadata=tag | {"n": {"deep": [n, 9]}}) for n in range(3)
    )
    job = Job(served, one="ask")
    client.runs.wait(second, "steps", input=job.input)
    assert ids(client.threads.search(metadata=tag)) == [third, second, first]
    assert ids(client.threads.search(metadata=tag, sort_order="asc", offset=1, limit=1)) == [second]
    assert ids(client.threads.search(metadata=tag | {"n": {"deep": [2]}})) == [third]
    assert ids(client.threads.search(values={"name": job.name})) == [second]
    assert client.threads.count(metadata=tag, status="idle") == 2
    found = client.threads.search(ids=[second], select=["status"], extract={"last": "values.log[-1]"})
    assert found == [{"status": "interrupted", "extracted": {"last": job.log[0]}}]


def test_an_id_is_used_once_and_metadata_merges(client, thread):
    with pytest.raises(ConflictError):
        client.threads.create(thread_id=thread.upper())
    client.threads.update(thread, metadata={"a": 1})
    client.threads.update(thread, metadata={"b": None})
    assert client.threads.create(thread_id=thread, if_exists="do_nothing")["metadata"] == {"a": 1, "b": None}


def test_history_pages_and_a_run_forks_from_it(served, client, thread):
    job = Job(served)
    client.runs.wait(thread, "steps", input=job.input)
    history = client.threads.get_history(thread)
    assert [state["next"] for state in history] == [[], ["three"], ["two"], ["one"], ["__start__"]]
    assert client.threads.get_history(thread, before=history[1]["checkpoint"], limit=2) == history[2:4]
    assert client.threads.get_history(thread, metadata={"source": "input"}) == history[4:]
    assert (
        client.threads.get_state(thread, checkpoint_id=history[2]["checkpoint_id"])["values"]["log"]
        == job.log[:2]
    )
    fork = client.threads.update_state(thread, {"name": "fork"}, checkpoint=history[2]["checkpoint"])
    result = client.runs.wait(thread, "steps", checkpoint=fork["checkpoint"])
    assert result["log"] == [*job.log[:2], "fork:two", "fork:three"]
    assert client.threads.get_state(thread, select=["values.name"]) == {"values": {"name": "fork"}}
    with pytest.raises(NotFoundError):
        client.runs.create(thread, "steps", checkpoint_id=str(uuid.uuid4()))


def test_a_subgraph_state_can_be_read(served, client, thread):
    client.runs.wait(thread, "nested", input=Job(served, two="ask").input)
    [task] = client.threads.get_state(thread)["tasks"]
    assert client.threads.get_state(thread, checkpoint=task["checkpoint"])["next"] == ["two"]
    assert client.threads.get_state(thread, subgraphs=True)["tasks"][0]["state"]["next"] == ["two"]


def test_state_is_not_edited_under_a_run_or_by_an_unknown_node(served, client, thread):
    job = Job(served, one="wait")
    run = client.runs.create(thread, "steps", input=job.input)
    with pytest.raises(ConflictError):
        client.threads.update_state(thread, {"name": "x"})
    job.release()
    client.runs.join(thread, run["run_id"])
    with pytest.raises(UnprocessableEntityError):
        client.threads.update_state(thread, {"name": "x"}, as_node="nowhere")
    client.threads.update_state(thread, {"log": ["edit"]})
    assert client.threads.get(thread)["values"]["log"] == [*job.log, "edit"]


def test_a_thread_can_begin_with_state(client):
    made = client.threads.create(
        graph_id="chat", supersteps=[{"updates": [{"values": say("old"), "as_node": "talk"}]}]
    )
    assert len(client.runs.wait(made["thread_id"], "chat", input=say("new"))["messages"]) == 3


def test_deleting_stops_the_runs_and_a_new_thread_of_that_id_is_empty(served, client, thread):
    job, again = Job(served, two="wait"), Job(served)
    client.runs.create(thread, "steps", input=job.input)
    job.reach("two")
    assert client.threads.prune([thread, str(uuid.uuid4())]) == {"pruned_count": 1}
    job.release()
    assert client.runs.wait(thread, "steps", input=again.input, if_not_exists="create")["log"] == again.log
    assert job.visits() == ["one", "two"]


def test_our_own_agent_is_approved_copied_and_rolled_back(served, client, model, thread):
    def contents(thread):
        return [message["content"] for message in client.threads.get_state(thread)["values"]["messages"]]

    model.script(Call("write_file", file_path="note.txt", content="kept"), "Written.")
    assert client.runs.wait(thread, "coder", input=say("write"))["__interrupt__"]
    client.runs.wait(thread, "coder", command={"resume": {"decisions": [{"type": "approve"}]}})
    assert (served.data.parent / "project" / "note.txt").read_text() == "kept"
    before = contents(thread)
    assert (before[0], before[-1], len(before)) == ("write", "Written.", 4)

    copy = client.threads.copy(thread)["thread_id"]
    asked = len(model.requests)
    model.script(Reply("Never.", delay=30))
    run = client.runs.create(thread, "coder", input=say("undo this"))
    eventually(lambda: len(model.requests) > asked)
    client.runs.cancel(thread, run["run_id"], action="rollback", wait=True)
    assert contents(thread) == before

    client.threads.delete(thread)
    model.script("Still here.")
    client.runs.wait(copy, "coder", input=say("and?"))
    assert contents(copy) == [*before, "and?", "Still here."]
    assert len(client.threads.get_history(copy, limit=100)[-2]["values"]["messages"]) == 1


def test_a_message_in_place_of_an_approval_can_be_rolled_back(client, model, thread):
    model.script(Call("write_file", file_path="unasked.txt", content=""), Reply("Never.", delay=30))
    client.runs.wait(thread, "coder", input=say("write"))
    asked = len(model.requests)
    run = client.runs.create(thread, "coder", input=say("never mind"))
    eventually(lambda: len(model.requests) > asked)
    assert model.requests[-1].results == [UNANSWERED]
    client.runs.cancel(thread, run["run_id"], action="rollback", wait=True)
    state = client.threads.get_state(thread)
    assert len(state["values"]["messages"]) == 2 and state["interrupts"]


def test_threads_have_titles_and_are_found_by_their_words(served, client):
    tag = {"tag": uuid.uuid4().hex}

    def make(*messages, **metadata):
        steps = [{"updates": [{"values": {"messages": list(messages)}, "as_node": "__start__"}]}]
        return client.threads.create(metadata=tag | metadata, graph_id="chat", supersteps=steps)["thread_id"]

    def find(query, **more):
        body = {"metadata": tag, "query": query, "select": ["title"], **more}
        return [row["title"] for row in client.http.post("/threads/search", json=body)]

    blocks = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "ÉCOLE 自行车"}]
    make({"role": "system", "content": "Hidden"}, {"role": "user", "content": blocks})
    make({"role": "user", "content": ' Say\n"100%"\0'}, {"role": "assistant", "content": "C:\\Bikes"})
    make({"role": "user", "content": "bikes " * 50}, title="Мой Tandem")
    waiting = client.threads.create(metadata=tag)["thread_id"]
    run = client.runs.create(waiting, "chat", input=say("Not yet run"), after_seconds=3600)

    assert find("") == find("  ") == ["Not yet run", "Мой Tandem", 'Say "100%"\0', "ÉCOLE 自行车"]
    assert find("école") == find("行车") == ["ÉCOLE 自行车"]
    assert find("BIKES мой") == find("bikes", limit=1) == ["Мой Tandem"]
    for found in (find('"100%"'), find("%"), find("c:\\b"), find("bikes", offset=1), find("\0")):
        assert found == ['Say "100%"\0']
    assert find("bikes", sort_order="asc", sort_by="updated_at") == ['Say "100%"\0', "Мой Tandem"]
    assert find("yet", sort_by="status") == ["Not yet run"]
    assert find("content") == find("hidden") == find("_") == find("bikes école") == []
    assert client.http.post("/threads/count", json={"metadata": tag, "query": "bikes"}) == 2
    client.runs.cancel(waiting, run["run_id"])
