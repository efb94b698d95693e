"""The thread protocol, by SSE and by WebSocket."""

import json
import random
import uuid
from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessageChunk
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benthic.server.protocol import Translation
from benthic.server.storage import tables
from benthic.web.routing import encode
from support.model_server import Call, Reply
from support.served_apps import Job, bearer, say

ALL = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]


class Conversation:
    def __init__(self, server, headers=None):
        self.http, self.headers, self.id = server.http, headers, str(uuid.uuid4())

    def command(self, method, **params):
        body = {"id": 7, "method": method, "params": params}
        return self.http.post(f"/threads/{self.id}/commands", json=body, headers=self.headers).json()

    def start(self, graph, given, **params):
        return self.command("run.start", assistant_id=graph, input=given, **params)["result"]["run_id"]

    @contextmanager
    def following(self, channels=ALL, **wish):
        path, body = f"/threads/{self.id}/stream/events", {"channels": channels, **wish}
        with self.http.stream("POST", path, json=body, headers=self.headers) as reply:
            assert reply.status_code == 200
            yield (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))

    def events(self, **wish):
        with self.following(**wish) as stream:
            return until_the_end(stream)


def until_the_end(stream):
    seen = []
    for event in stream:
        seen.append(event)
        if data_of([event], "lifecycle") and event["params"]["data"]["event"] != "running":
            return seen
    raise AssertionError(f"the stream ended early: {seen}")


def data_of(events, method, depth=0):
    chosen = (event["params"] for event in events if event["method"] == method)
    return [params["data"] for params in chosen if len(params["namespace"]) == depth]


def ids_of(events):
    return [event["event_id"] for event in events]


def test_a_reply_streams_and_replays_from_any_point(served):
    chat = Conversation(served)
    run_id = chat.start("chat", say("hello there"))
    events = chat.events()
    messages = data_of(events, "messages")
    assert "".join(m["delta"]["text"] for m in messages if "delta" in m) == "You said hello there"
    assert [messages[0]["event"], messages[-1]["event"]] == ["message-start", "message-finish"]
    assert messages[0]["id"] == data_of(events, "values")[-1]["messages"][-1]["id"]
    assert [one["event"] for one in data_of(events, "lifecycle")] == ["running", "completed"]
    methods = [event["method"] for event in events]
    assert all(methods[at - 1] == "checkpoints" for at, name in enumerate(methods) if name == "values")
    assert all(name.startswith(f"synth:{run_id}:") for name in ids_of(events))
    numbers = [event["seq"] for event in events]
    assert numbers == sorted(set(numbers))
    assert numbers[-1] < 2**53
    for at, number in enumerate(numbers[:-1]):
        assert ids_of(chat.events(since=number)) == ids_of(events[at + 1 :])
    assert not any("input" in task for task in data_of(events, "tasks"))

    reply = chat.command("run.start", assistant_id="chat", input=say("again"))
    later = chat.events()
    assert numbers[-1] <= reply["meta"]["applied_through_seq"] < later[0]["seq"]
    assert len(data_of(later, "values")[-1]["messages"]) == 4


def test_a_question_in_a_subgraph_is_answered_on_the_same_stream(served):
    chat, job = Conversation(served), Job(served, two="ask")
    chat.start("nested", job.input, config={"configurable": {"color": "red"}})
    with chat.following() as stream:
        first = until_the_end(stream)
        [question] = data_of(first, "input.requested")
        assert question["payload"] == question["value"] == "two?"
        assert [one["event"] for one in data_of(first, "lifecycle", 1)] == ["started", "interrupted"]
        assert all(state and "__interrupt__" not in state for state in data_of(first, "values"))
        assert chat.command("input.respond", interrupt_id="other", response=1)["error"] == "no_such_interrupt"
        reply = chat.command("input.respond", interrupt_id=question["interrupt_id"], response="yes")
        second = until_the_end(stream)
    assert data_of(second, "input.answered") == [{"interrupt_ids": [question["interrupt_id"]]}]
    assert "yes" in data_of(second, "values")[-1]["log"]
    assert [one["payload"] for one in data_of(second, "custom", 1)] == [{"at": "two"}, {"at": "three"}]
    run = served.http.get(f"/threads/{chat.id}/runs/{reply['result']['run_id']}").json()
    assert run["kwargs"]["config"]["configurable"] == {"color": "red"}
    shallow = chat.events(namespaces=[[]], depth=0)
    assert ids_of(shallow) == ids_of(event for event in second if not event["params"]["namespace"])


def test_a_question_is_told_after_its_events_have_expired(served):
    chat = Conversation(served)
    run_id = chat.start("steps", Job(served, two="ask").input)
    asked = data_of(chat.events(), "input.requested")
    served.execute(tables.events.delete().where(tables.events.c.run_id == run_id))
    served.execute(tables.runs.update().where(tables.runs.c.run_id == run_id).values(events_expire_at=None))
    assert data_of(chat.events(), "input.requested") == asked != []


@pytest.mark.parametrize("transport", ["sse", "websocket"])
@pytest.mark.filterwarnings("ignore")
def test_the_python_client_answers_a_question(served, client, transport):
    job = Job(served, two="ask")
    with client.threads.stream(assistant_id="steps", transport=transport) as thread:
        thread.run.start(input=job.input)
        assert list(thread.values)
        thread.run.respond("yes")
        assert thread.output["log"] == [*job.log[:3], "yes", job.log[3]]


def test_our_agent_streams_its_calls_and_asks_for_approval(served, model):
    model.script(Reply("Writing.", calls=[Call("write_file", file_path="new.txt", content="hi")]), "Done.")
    chat = Conversation(served)
    chat.start("coder", say("Write it"))
    first = chat.events()
    blocks = [one["content"] for one in data_of(first, "messages") if one["event"] == "content-block-finish"]
    assert [block.get("text") or block["args"] for block in blocks] == [
        "Writing.",
        {"file_path": "new.txt", "content": "hi"},
    ]
    chat.start("coder", {"decisions": [{"type": "approve"}]})  # an input, while a question is open
    second = chat.events()
    calls = [(one["event"], one["tool_call_id"]) for one in data_of(second, "tools")]
    assert calls == [("tool-started", blocks[1]["id"]), ("tool-finished", blocks[1]["id"])]
    assert data_of(second, "values")[-1]["messages"][-1]["content"] == "Done."


@pytest.mark.parametrize("how", ["fail", "interrupt", "rollback", "before it starts"])
def test_every_way_that_a_run_stops_is_told(served, client, how):
    chat, job = Conversation(served), Job(served, two="fail" if how == "fail" else "wait")
    run_id = chat.start("steps", job.input, after_seconds=600 if how == "before it starts" else 0)
    with chat.following(["lifecycle"]) as stream:
        if how in ("interrupt", "rollback"):
            next(stream)
        if how != "fail":
            client.runs.cancel(chat.id, run_id, action="rollback" if how == "rollback" else "interrupt")
        ending = until_the_end(stream)[-1]["params"]["data"]
    expected = ("failed", "ValueError: two failed") if how == "fail" else ("interrupted", None)
    assert (ending["event"], ending.get("error")) == expected


def test_bad_commands_get_the_protocols_errors(served):
    chat = Conversation(served)
    assert chat.command("state.fork")["error"] == "unknown_command"
    refusal = chat.command("run.start", assistant_id="nobody")
    assert (refusal["type"], refusal["id"], refusal["error"]) == ("error", 7, "invalid_argument")
    assert "assistant_id" in chat.command("run.start")["message"]
    path = f"/threads/{chat.id}/stream/events"
    assert served.http.post(path, json={"channels": ["values"]}).status_code == 404
    assert served.http.post(path, json={"channels": ["other"]}).status_code == 422


def test_a_socket_takes_commands_under_the_same_auth(guarded):
    url = f"ws://127.0.0.1:{guarded.port}/threads/{uuid.uuid4()}/stream/events"
    run = json.dumps({"id": 1, "method": "run.start", "params": {"assistant_id": "chat", "input": say("hi")}})
    subscribe = json.dumps({"id": 2, "method": "subscription.subscribe", "params": {"channels": ALL}})
    with connect(url, additional_headers=bearer("wendy"), proxy=None) as socket:
        for command, kind in (("{", "error"), (run, "success"), (subscribe, "success")):
            socket.send(command)
            assert json.loads(socket.recv())["type"] == kind
        events = until_the_end(map(json.loads, socket))
        assert data_of(events, "values")[-1]["messages"][-1]["content"] == "You said hi"
    for headers, command, code in (
        ({}, None, 4401),
        (bearer("bob"), run, 4404),
        (bearer("bob"), subscribe, 4404),
    ):
        with connect(url, additional_headers=headers, proxy=None) as socket:
            if command:
                socket.send(command)
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv()
        assert closed.value.rcvd.code == code
    with pytest.raises(Exception, match="403"):
        connect(url, origin="https://stranger.example", additional_headers=bearer("wendy"), proxy=None)


@pytest.mark.parametrize("seed", range(20))
def test_parallel_replies_come_out_whole_however_they_are_cut(seed):
    rng = random.Random(seed)

    def cut(text):
        marks = sorted(rng.sample(range(1, len(text)), 3))
        return [text[start:end] for start, end in zip([0, *marks], [*marks, None], strict=True)]

    def chunks(name):
        own = f"lc_run--{name}"
        yield AIMessageChunk("", id=name)  # as OpenAI's Responses API names only the first
        yield from (AIMessageChunk(piece, id=own) for piece in cut(f"Words of {name}"))
        for at, piece in enumerate(cut(json.dumps({"by": name}))):
            call = {"index": 0, "args": piece, "id": None if at else "c1", "name": None if at else "look"}
            yield AIMessageChunk("", id=own, tool_call_chunks=[call])
        yield AIMessageChunk("", id=own, chunk_position="last")

    queues = {name: list(chunks(name)) for name in ("ann", "bob")}
    translation, finished = Translation({}), {"ann": [], "bob": []}
    while waiting := [name for name, queue in queues.items() if queue]:
        name = rng.choice(waiting)
        for notice in translation.of(
            "messages", encode([queues[name].pop(0), {"langgraph_checkpoint_ns": name}])
        ):
            if notice.data["event"] == "content-block-finish":
                finished[notice.data["id"]].append(notice.data["content"])
    for name, blocks in finished.items():
        call = {"type": "tool_call", "id": "c1", "name": "look", "args": {"by": name}}
        assert blocks == [{"type": "text", "text": f"Words of {name}"}, call]
