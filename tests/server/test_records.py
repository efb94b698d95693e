"""Run records of a plain LangGraph app, on a real server."""

import json
import re
import socket
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from benthic.db.queries import now
from benthic.pricing import Usage, price
from benthic.server.storage import tables
from support.agent_server import AgentServer
from support.hosting import run_mda
from support.model_server import Call, Failure, ModelServer, Reply
from support.records import Collector, Records, attributes, outline
from support.served_apps import bearer, say
from support.waiting import eventually

APP = Path(__file__).with_name("recorded_app")
MODEL = "openai:gpt-5.5"
MARKER, TOKEN = "Zanzibarquux", "crm-hunter2"


@pytest.fixture(scope="module")
def model():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, model, collector):
    env = model.env("responses") | {"CRM_TOKEN": TOKEN, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    env["OTEL_BSP_SCHEDULE_DELAY"] = "50"
    data = tmp_path_factory.mktemp("recorded") / "data"
    with AgentServer(APP, data, env=env, args=["--revision", "7"]) as running:
        yield running


@pytest.fixture
def records(server):
    return Records(server)


@pytest.fixture
def client(server):
    with server.client(bearer("ada")) as connected:
        yield connected


def logged(server, run_id):
    lines = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    return [line for line in lines if line.get("run_id") == run_id]


def finished(records, run_id):
    return eventually(
        lambda: (found := records.get(run_id))["outcome"] not in ("pending", "running") and found
    )


def test_a_run_has_a_priced_span_for_each_call_at_any_depth(server, client, records, model, collector):
    model.script(Call("delegate", text=MARKER), Call("ask_model", text=MARKER), MARKER, "Deep.", "Done.")
    before = len(model.requests)
    client.runs.wait(None, "agent", input=say(MARKER))
    run = records.last()
    inner = [f"delegate/{MODEL}", "delegate/ask_model", f"delegate/ask_model/{MODEL}", f"delegate/{MODEL}"]
    assert outline(run["spans"]) == [MODEL, "delegate", *inner, MODEL]
    assert (run["caller"], run["revision"], run["outcome"], run["error"]) == ("ada", 7, "success", None)
    assert (run["model_calls"], run["tool_calls"], run["tool_errors"]) == (5, 2, 0)
    assert run["input_tokens"] == sum(len(request.raw) // 4 for request in model.requests[before:])
    assert run["cost"] == pytest.approx(price(Usage(run["input_tokens"], run["output_tokens"]), MODEL))
    assert [line["logger"] for line in logged(server, run["run_id"]) if line["event"] == "asking"] == ["shop"]

    root, chat, delegate, inner_chat, *_ = eventually(
        lambda: len(spans := collector.spans(run["run_id"])) == 8 and spans
    )
    assert [root.name, chat.name, delegate.name] == [
        "invoke_agent agent",
        "chat gpt-5.5",
        "execute_tool delegate",
    ]
    assert (chat.parent_span_id, inner_chat.parent_span_id) == (root.span_id, delegate.span_id)
    assert attributes(chat)["gen_ai.usage.input_tokens"] == run["spans"][0]["input_tokens"]
    assert (attributes(chat)["gen_ai.provider.name"], attributes(root)["user.id"]) == ("openai", "ada")


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("two lines", "ValueError", "The till is shut.\nhint: come back tomorrow"),
        ("in except", "RuntimeError", "There is no price list."),
        ("timeout", "TimeoutError", ""),
        ("assert", "AssertionError", "assert len(text) < 2"),
        ("group", "ExceptionGroup", "OSError: disk\nKeyError: '…'"),
        ("task group", "ZeroDivisionError", "nothing to share"),
        (
            "pydantic",
            "ValidationError",
            "count: Input should be a valid integer, unable to parse string as an integer",
        ),
        ("quotes", "LookupError", "No city …, nor …, for [CRM_TOKEN]"),
        ("limit", "LimitReached", "Too many steps."),
        ("named as a limit", "LimitReached", "No credit for …"),
    ],
)
def test_a_failure_keeps_its_true_cause(client, records, how, kind, message):
    client.runs.wait(None, "fails", input={"how": how, "text": MARKER}, raise_error=False)
    run = records.last()
    assert (run["error"]["type"], run["error"]["message"]) == (kind, message)
    assert (run["outcome"], run["cost"]) == ("limited" if how == "limit" else "error", 0)
    assert how == "group" or run["error"]["at"].startswith("graphs.py:")


def test_what_tools_and_providers_quote_reaches_only_the_log(server, client, records, model, collector):
    model.script(Call("look_up", key=MARKER))
    client.runs.wait(None, "agent", input=say("Hi"), raise_error=False)
    run = records.last()
    assert (run["tool_errors"], run["spans"][1]["error"]["type"]) == (1, "KeyError")
    [line] = [line for line in logged(server, run["run_id"]) if line["event"] == "tool failed"]
    assert (line["tool"], line["level"]) == ("look_up", "warning")
    assert "in look_up" in line["traceback"] and f"KeyError: '{MARKER}'" in line["traceback"]

    model.script(Failure(400, f"Flagged prompt for gpt-5.5: {MARKER} and 北京 ({TOKEN})"))
    client.runs.wait(None, "agent", input=say(f"gpt-5.5, go to\n{MARKER} 去北京"), raise_error=False)
    run = records.last()
    assert run["error"]["message"] == "HTTP 400: Flagged prompt for gpt-5.5: … and … ([CRM_TOKEN])"
    assert (run["cost"], run["spans"][0]["outcome"]) == (0, "error")
    eventually(lambda: len(collector.spans(run["run_id"])) == 2)
    kept = [server.execute(table.select()) for table in (tables.run_records, tables.run_spans)]
    everything = f"{kept} {collector.bodies}".casefold()
    assert "flagged" in everything and MARKER[3:] not in everything and TOKEN not in everything


def test_a_question_is_waiting_and_records_outlive_their_thread(client, records, model):
    thread = client.threads.create()["thread_id"]
    model.script(Call("confirm"), "Done.", Call("confirm"))
    client.runs.wait(thread, "agent", input=say("Hi"))
    client.runs.wait(thread, "agent", command={"resume": "yes"})
    client.runs.wait(thread, "agent", input=say("Hi"), interrupt_before=["model"])
    client.threads.delete(thread)
    runs = records.list(thread=thread)
    assert [(run["outcome"], run["model_calls"]) for run in runs] == [
        ("waiting", 0),
        ("success", 1),
        ("waiting", 1),
    ]
    client.runs.wait(None, "agent", input=say("Hi"))
    assert [records.last()["outcome"], records.last()["spans"][1]["outcome"]] == ["waiting", "waiting"]
    client.runs.wait(None, "agent", input=say("Hi"), interrupt_before=["model"])
    assert records.last()["outcome"] == "waiting"


def test_an_unknown_price_is_not_zero(client, records, model):
    model.serve("homemade")
    model.script(Call("ask_unpriced", text="Hi"), "Hello.", "Done.")
    client.runs.wait(None, "agent", input=say("Hi"))
    run, by_model = records.last(), records.usage("model")
    assert (run["unpriced_calls"], run["spans"][2]["cost"]) == (1, None) and run["cost"] > 0
    assert by_model["openai:homemade"]["cost"] is None and by_model["openai:homemade"]["input_tokens"]
    assert by_model[MODEL]["cost"] == pytest.approx(sum(row["cost"] for row in records.usage("day").values()))


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_cancelled_run_keeps_what_it_spent(server, client, records, model, action):
    thread, mark = client.threads.create()["thread_id"], uuid.uuid4().hex
    model.script(Call("pause", mark=mark))
    first, queued = (client.runs.create(thread, "agent", input=say("Hi"))["run_id"] for _ in range(2))
    eventually(lambda: [span["outcome"] for span in records.get(first)["spans"]] == ["success", "running"])
    assert [run["outcome"] for run in records.list(thread=thread)] == ["pending", "running"]
    [running] = records.list(thread=thread, outcome="running")
    assert running["cost"] > 0 and running["revision"] == 7
    for run_id in (queued, first):
        client.runs.cancel(thread, run_id, action=action)
    run = finished(records, first)
    assert (run["outcome"], run["cost"], run["spans"][1]["outcome"]) == (
        "stopped",
        running["cost"],
        "stopped",
    )
    assert (records.get(queued)["outcome"], records.get(queued)["caller"]) == ("stopped", "ada")


def test_a_reply_that_is_cut_off_is_estimated(client, records, model):
    thread = client.threads.create()["thread_id"]
    model.script(Reply("Some words " * 40, stall_after=6))
    parts = client.runs.stream(thread, "agent", input=say("word " * 800), stream_mode="messages-tuple")
    run_id = next(parts).data["run_id"]
    next(part for part in parts if part.data[0]["content"])
    client.runs.cancel(thread, run_id)
    parts.close()
    [span] = finished(records, run_id)["spans"]
    assert span["estimated"] and span["cost"] > 0
    assert span["input_tokens"] == pytest.approx(model.requests[-1].input_tokens, rel=0.1)


def test_mda_lists_shows_and_sums_a_servers_records(server, client, model, tmp_path):
    def mda(*args, **options):
        place = ["--database-url", server.database_url] if server.database_url else ["--data", server.data]
        done = run_mda(*args, *place, home=tmp_path, **options)
        return done.stdout + done.stderr

    model.serve("homemade")
    model.script(Call("ask_unpriced", text="Hi"), "Hello.", Call("look_up", key=MARKER))
    server.client(bearer("bea")).runs.wait(None, "agent", input=say("Hi"), raise_error=False)
    _, row = mda("runs", "--caller", "bea", "--outcome", "ERROR", "--since", "1h").splitlines()
    assert re.search(r" error +bea +7 .* \$0\.00\d+\+ +KeyError: '…'$", row)
    shown = mda("runs", row.split()[0].upper())
    assert mda("runs", row.split()[0][-8:]) == shown
    assert "no record of the run 000000000000" in mda("runs", "0" * 12, code=1)
    assert re.search(r"ask_unpriced\n.*[█·]    openai:homemade .* unknown\n", shown)
    assert re.search(r"look_up +KeyError: '…', graphs.py:\d+ in look_up", shown)
    assert re.search(r"openai:homemade .* unknown\n", mda("usage", "--by", "model"))
    assert json.loads(mda("usage", "--by", "caller", "--until", "2020-01-01", "--json"))["rows"] == []
    assert "--limit: Input should be less" in mda("runs", "-n", "5000", code=2)
    assert "is not a time such as" in mda("usage", "--since", "lately", code=2)


def test_a_crash_and_a_park_lose_nothing_and_count_nothing_twice(tmp_path, model):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        env = model.env("responses") | {"BENTHIC_RECORD_DAYS": "2", "OTEL_BSP_SCHEDULE_DELAY": "10"}
        with AgentServer(APP, tmp_path / "data", env=env) as server:
            records, before = Records(server), len(model.requests)
            for _ in range(2):
                server.client().runs.wait(None, "fails", input={"how": "", "text": ""})
            recent, old = (run["run_id"] for run in records.list())
            for run_id, hours in ((recent, 47), (old, 49)):
                aged = tables.run_records.update().where(tables.run_records.c.run_id == run_id)
                server.execute(aged.values(created_at=now() - timedelta(hours=hours)))
            model.script(
                Call("pause", mark="crash", die=not server.database_url), Call("pause", mark="park"), "Done."
            )
            run_id = server.client().runs.create(None, "agent", input=say("Hi"), durability="sync")["run_id"]
            if server.database_url:  # where the write is under way as the tool begins
                eventually(lambda: (server.data / "crash").exists() and records.get(run_id)["spans"])
            else:
                server.process.wait(60)
            server.kill()
            server.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
            server.start()
            eventually((server.data / "park").exists, 60)
            assert server.stop() == 0  # though the collector never answers
            assert (records.get(run_id)["outcome"], records.get(run_id)["model_calls"]) == ("pending", 2)

            with Collector() as collector:
                server.env |= {
                    "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
                    "OTEL_BSP_SCHEDULE_DELAY": "999999",
                }
                server.start()
                run = finished(records, run_id)
                eventually(lambda: not records.get(old))
                server.stop()
                assert len(collector.spans(run_id)) == 3
    assert (run["outcome"], run["model_calls"]) == ("success", 3) and records.get(recent)
    assert run["input_tokens"] == sum(len(request.raw) // 4 for request in model.requests[before:])
    assert [span["attempt"] for span in run["spans"] if span["kind"] == "model"] == [1, 2, 3]
    assert server.execute(sa.select(tables.run_models.c.model_calls)) == [(3,)]


def test_a_protocol_that_has_no_exporter_is_named_and_stops_nothing(tmp_path, model, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    with AgentServer(APP, tmp_path / "data", env=model.env("responses") | env) as server:
        model.script("Hello.")
        assert server.client().runs.wait(None, "agent", input=say("Hi"))["messages"][-1]["type"] == "ai"
        assert "There is no exporter for http/json" in server.log()


def test_a_call_that_finished_before_a_stop_keeps_its_result(server, client, model):
    thread = client.threads.create()["thread_id"]
    model.script([Call("delegate", text="Hi"), Call("pause", mark="beside")], "Refunded.")
    first = client.runs.create(thread, "agent", input=say("Go"))["run_id"]
    eventually(lambda: "Refunded." in str(client.threads.get_state(thread)["values"]))
    client.runs.cancel(thread, first, wait=True)
    paused = client.threads.get_state(thread)["values"]["messages"][1]["tool_calls"][1]
    given = [{"type": "tool", "tool_call_id": paused["id"], "content": "Stopped."}, *say("And?")["messages"]]
    model.script("Well.")
    second = client.runs.create(thread, "agent", input={"messages": given})["run_id"]
    client.runs.join(thread, second)
    assert model.requests[-1].results == ["Refunded.", "Stopped."]

    # As if the server had died between keeping the result and saving the input.
    saved, written, runs = tables.checkpoints, tables.checkpoint_writes, tables.runs
    ours = sa.select(saved.c.checkpoint_id).where(saved.c.run_id == second).order_by(saved.c.checkpoint_id)
    server.execute(
        saved.delete().where(saved.c.checkpoint_id > server.execute(ours)[0][0], saved.c.run_id == second)
    )
    server.execute(written.delete().where(written.c.run_id == second))
    model.script("Well, again.")
    server.execute(runs.update().where(runs.c.run_id == second).values(status="pending"))
    texts = eventually(
        lambda: "again" in str(state := client.threads.get_state(thread)["values"]) and state["messages"]
    )
    assert [message["content"] for message in texts[2:5]] == ["Refunded.", "Stopped.", "And?"]
