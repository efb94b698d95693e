"""The keys of langgraph.json, on a server that sets most of them, and the origins that may call it."""

import json
import secrets
import sys
import uuid
from contextlib import closing

import pytest

from benthic.base.errors import BenthicError
from benthic.server.application import load_application
from benthic.server.manifest import HeaderChoice
from benthic.server.storage.tables import threads
from support.agent_server import AgentServer
from support.postgres import new_database
from support.served_apps import APP, Job, bearer, copy_app, say
from support.waiting import eventually

STUDIO = "https://studio.example"
SETTINGS = {
    "$schema": "schema.json",
    "graphs": json.loads((APP / "langgraph.json").read_text())["graphs"] | {"odd": "./graphs.py:odd"},
    "python_version": "3.12",
    "image_distro": "wolfi",
    "ui": {"chat": "./ui.tsx"},
    "auth": {"path": "./guarded.py:auth", "cache": {}, "openapi": {"security": [{"key": []}]}},
    "http": {
        "app": "./guarded.py:hooked",
        "mount_prefix": "/api",
        "middleware_order": "auth_first",
        "configurable_headers": {"includes": ["x-*", "auth*"], "excludes": ["x-private"]},
        "disable_mcp": True,
    },
    "checkpointer": {"ttl": {"strategy": "keep_latest", "sweep_limit": 5}},
    "store": {"index": {"embed": "./graphs.py:embed", "dims": 3, "fields": ["text"]}},
    "webhooks": {"url": {"require_https": True, "allowed_domains": ["*.a.invalid"], "allowed_ports": [443]}},
}


class WithOrigin(AgentServer):
    def command(self):
        return [
            sys.executable,
            "-m",
            "benthic.server",
            *super().command()[2:],
            "--allow-origin",
            STUDIO + "/",
        ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    settings = {name: value for name, value in SETTINGS.items() if name != "store" or not new_database()}
    with WithOrigin(copy_app(folder / "app", **settings), folder / "data") as running:
        running.http.headers.update(bearer("ann"))
        yield running


@pytest.fixture(scope="module")
def ann(server):
    return server.client(bearer("ann"))


def test_ignored_keys_are_named(server):
    assert 'keys of langgraph.json: ui, auth.cache, checkpointer.ttl.sweep_limit"' in server.log()
    assert 'build settings in langgraph.json: image_distro"' in server.log()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"encryption": {"path": "./keys.py:encryption"}}, "encryption: this server can't encrypt"),
        ({"env": {"LANGGRAPH_AES_KEY": "0" * 16}}, "LANGGRAPH_AES_KEY is set"),
        ({"webhooks": {"url": {"require_http": True}}}, "webhooks.url.require_http"),
        ({"checkpointer": {"serde": {"allowed": []}}}, "checkpointer.serde.allowed"),
        ({"graphs": {"g": "no_such_package:graph"}}, "installs nothing"),
    ],
)
def test_what_cannot_be_done_stops_the_server(tmp_path, monkeypatch, settings, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "")
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"g": "json:loads"}} | settings))
    with pytest.raises(BenthicError, match=words):
        load_application(tmp_path)


def test_routes_follow_the_http_settings(server):
    statuses = [server.http.get(path).status_code for path in ("/api/ok", "/ok", "/api", "/", "/apiok")]
    assert statuses == [200, 200, 200, 200, 404]
    described = server.http.get("/api/openapi.json").json()
    assert {"/ok", "/info"} <= described["paths"].keys()
    assert described["security"] == [{"key": []}]
    assert server.http.post("/mcp", json={}).status_code == 404
    assert server.http.post("/api/threads", json={}).headers["x-stamp"] == "passed"
    stranger = server.http.post("/api/threads", json={}, headers={"authorization": ""})
    assert (stranger.status_code, stranger.headers.get("x-stamp")) == (401, None)


def test_a_graph_gets_its_context_and_the_chosen_headers(server, ann):
    headers = {"x-org": "north", "x-private": "1", "x-api-key": "1"}
    forged = {"configurable": {"x-role": "admin"}}
    seen = ann.runs.wait(None, "mirror", input={}, config=forged, headers=headers)["seen"]
    assert {name for name in seen if name.startswith(("x-", "auth"))} == {"x-org"}
    assert (seen["x-org"], seen["tone"]) == ("north", "plain")
    cron = ann.crons.create("mirror", schedule="0 0 1 1 *", config=forged, headers=headers)
    assert cron["payload"]["config"]["configurable"] == {"x-org": "north"}
    assert (
        ann.runs.wait(None, "mirror", input={}, context={"tone": "dry", "other": 1})["seen"]["tone"] == "dry"
    )


def test_both_spellings_of_chosen_headers_count_together():
    choice = HeaderChoice(includes=["x-one"], include=["x-two"])
    assert choice.takes("x-one") and choice.takes("x-two")


def test_bytes_and_half_a_surrogate_reach_the_client(ann):
    thread = ann.threads.create()["thread_id"]
    states = [ann.runs.wait(thread, "odd", input={}), ann.threads.get(thread)["values"]]
    with closing(
        ann.threads.join_stream(thread, stream_mode=["lifecycle", "state_update"], last_event_id="-")
    ) as stream:
        next(stream)
        ann.threads.update_state(thread, {"pause": "no"})
        states.append(next(part for part in stream if part.event == "state_update").data["state"]["values"])
    for state in [*states, ann.threads.get_state(thread)["values"]]:
        assert (state["seen"]["bytes"], state["seen"]["id"], state["seen"]["text"][:4]) == (
            "//77",
            "a-b_",
            "cut ",
        )


def test_a_named_origin_may_call_as_studio_does(server):
    asking = {"access-control-request-method": "POST", "access-control-request-private-network": "true"}
    preflight = server.http.options("/assistants/search", headers={"origin": STUDIO, **asking})
    assert preflight.status_code == 200
    assert preflight.headers["access-control-allow-private-network"] == "true"

    def status(**origin):
        headers = {"content-type": "text/plain", **origin}
        return server.http.post("/assistants/search", content="{}", headers=headers).status_code

    assert [status(origin=STUDIO), status(), status(origin="https://other.example")] == [200, 415, 403]


def test_the_url_policy_is_enforced(server):
    refusals = {
        "http://x.a.invalid": "https URL",
        "https://a.invalid": "domains",
        "https://x.a.invalid:8": "ports",
    }
    for url, words in refusals.items():
        assert (
            words in server.http.post("/runs", json={"assistant_id": "chat", "webhook": url}).json()["detail"]
        )


def test_only_a_handler_for_assistants_opens_a_default_one(server):
    def patch(name):
        return server.http.patch(
            "/assistants/double", json={"name": "Twice"}, headers=bearer(name)
        ).status_code

    assert [patch("ann"), patch("admin")] == [403, 200]


def test_the_store_searches_by_meaning_on_any_python(server, ann):
    if server.database_url:
        pytest.skip("needs pgvector")
    for text in ("aaa", "bbb", "abb"):
        ann.store.put_item(["notes"], text, {"text": text})
    assert [item["key"] for item in ann.store.search_items(["notes"], query="b")["items"]] == [
        "bbb",
        "abb",
        "aaa",
    ]


@pytest.mark.parametrize(("graph", "most"), [("steps", 7), ("nested", 1)])
def test_keep_latest_drops_history_and_keeps_state_and_questions(server, ann, graph, most):
    thread = ann.threads.create()["thread_id"]
    for action in (None, None, None, "ask"):
        ann.runs.wait(thread, graph, input=(job := Job(server, two=action)).input)
        before = ann.threads.get_state(thread)["values"]
        assert ann.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
        assert ann.threads.get_state(thread)["values"] == before
        assert len(ann.threads.get_history(thread, limit=100)) <= most
    assert ann.runs.wait(thread, graph, command={"resume": "yes"})["log"][-2:] == ["yes", job.log[-1]]
    assert job.visits() == ["one", "two", "two", "three"]


def test_keep_latest_leaves_a_large_state_whole(ann):
    thread, texts = ann.threads.create()["thread_id"], [secrets.token_hex(20_000) for _ in range(3)]
    for turn, text in enumerate(texts, 1):
        ann.runs.wait(thread, "chat", input=say(text))
        ann.threads.prune([thread], strategy="keep_latest")
        [only] = ann.threads.get_history(thread)
        assert [message["content"] for message in only["values"]["messages"][::2]] == texts[:turn]


def test_a_thread_that_keeps_its_latest_outlives_its_ttl(server, ann):
    kept, doomed = (str(uuid.uuid4()) for _ in range(2))
    ann.runs.wait(kept, "chat", input=say("hi"), if_not_exists="create")
    ann.threads.create(thread_id=doomed, ttl={"ttl": 60, "strategy": "delete"})
    chosen = threads.update().where(threads.c.thread_id.in_([kept, doomed]))
    server.execute(chosen.values(expires_at=threads.c.created_at))
    eventually(lambda: server.http.get(f"/threads/{doomed}").status_code == 404, 60)
    [only] = eventually(lambda: len(history := ann.threads.get_history(kept)) == 1 and history, 60)
    assert only["values"]["messages"][-1]["content"] == "You said hi"
