"""The guard, bad input, and the server's description of itself."""

import json
import random

import pytest

from benthic.server.api.app import endpoints
from benthic.server.manifest import Http
from benthic.server.storage.filters import allows, contains
from support.served_apps import say

JSON = {"content-type": "application/json"}
ODD_VALUES_PER_FIELD = 15


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"host": "localhost:9", "origin": "http://localhost:9"}, 200),
        ({"host": "[::1]:9", "content-type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_only_our_own_pages_may_call(served, headers, status):
    assert served.http.post("/threads/count", content="{}", headers=JSON | headers).status_code == status


def test_cors_invites_only_the_origins_named(guarded):
    def preflight(origin):
        return guarded.http.options(
            "/threads", headers={"origin": origin, "access-control-request-method": "POST"}
        )

    assert (
        preflight("https://friend.example").headers["access-control-allow-origin"] == "https://friend.example"
    )
    assert preflight("https://evil.example").status_code == 403


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/threads", "{", "not valid JSON"),
        ("/threads", '{"metadata": {"n": NaN}}', "not valid JSON"),
        ("/threads", r'{"metadata": {"n": "\ud800"}}', "not valid JSON"),
        ("/threads", "[" * 100_000, "not valid JSON"),
        ("/threads", "[" * 101 + "]" * 101, "100 levels"),
        ("/threads", '{"thread_id": "x"}', "thread_id: must be a UUID"),
        ("/threads/x/copy", "", "thread_id: must be a UUID"),
        ("/threads/search", '{"limit": 1001}', "limit"),
        ("/runs", "{}", "assistant_id: Field required"),
        ("/runs", '{"assistant_id": "nobody"}', "steps, nested"),
        ("/runs", '{"assistant_id": "chat", "stream_mode": "loud"}', "messages-tuple"),
        ("/runs", '{"assistant_id": "chat", "webhook": "/hook"}', "app's own POST routes"),
        ("/assistants", '{"graph_id": "nobody"}', "no graph 'nobody'"),
        ("/runs/crons", '{"assistant_id": "chat", "schedule": "0 0 31 2 *"}', "cron expression"),
        ("/runs/crons", '{"assistant_id": "chat", "schedule": "0 0 * * *", "timezone": "../x"}', "time zone"),
        (
            "/runs/crons",
            '{"assistant_id": "chat", "schedule": "0 0 * * *", "end_time": "9999-12-31T23:59:59-05:00"}',
            "end_time: must be",
        ),
        ("/runs/crons/count", '{"assistant_id": ""}', "Invalid assistant ''"),
        ("/store/items/search", '{"filter": {"n": {"$near": 1}}}', "$near"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_with_its_cause(served, path, body, words):
    reply = served.http.post(path, content=body, headers=JSON)
    assert reply.status_code == 422
    assert words in reply.json()["detail"]


def test_a_large_body_is_refused_even_without_a_length(served):
    piece = b" " * 2**20
    assert served.http.post("/threads", content=piece * 26, headers=JSON).status_code == 413
    assert served.http.post("/threads", content=(piece for _ in range(26)), headers=JSON).status_code == 413


def test_no_odd_value_in_any_field_causes_an_internal_error(served, client):
    odd = [
        None,
        True,
        -1,
        2**70,
        1e300,
        "",
        "\x00",
        "*",
        "a.b'\"",
        [],
        [[]],
        ["x"],
        {},
        {"a'\"": {"$x": []}},
        {"a": 2**70},
    ]
    valid = {
        "assistant_id": "chat",
        "graph_id": "chat",
        "schedule": "0 0 1 1 *",
        "enabled": False,
        "version": 1,
    }
    valid |= {"namespace": ["odd"], "key": "k", "value": {}, "thread_ids": [], "input": say("a")}
    chance = random.Random(1)
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "chat", input=say("a"))
    things = {"thread_id": thread, "assistant_id": client.assistants.create("chat")["assistant_id"]}
    for endpoint in endpoints(Http()):
        if endpoint.model and endpoint.method in ("POST", "PUT", "PATCH") and "/runs" not in endpoint.path:
            for field in endpoint.model.model_fields:
                for value in chance.sample(odd, ODD_VALUES_PER_FIELD):
                    body = valid | {field: value}
                    reply = served.http.request(endpoint.method, endpoint.path.format(**things), json=body)
                    assert reply.status_code < 500, (endpoint.path, field, value, served.log()[-1500:])


def test_the_server_describes_itself_and_logs_json(served):
    assert served.http.get("/info").json()["flags"]["crons"] is True
    assert served.http.get("/nowhere").json() == {"detail": "Not Found"}
    described = served.http.get("/openapi.json").json()
    assert all(e.method.lower() in described["paths"][e.path] for e in endpoints(Http()))
    assert "multitask_strategy" in described["components"]["schemas"]["RunCreate"]["properties"]
    lines = [json.loads(line) for line in served.log().splitlines()]
    assert {"event": "request", "path": "/nowhere", "status": 404} in [
        {name: line.get(name) for name in ("event", "path", "status")} for line in lines
    ]


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ({"owner": "ann", "n": {"$eq": 1}}, True),
        ({"owner": "an"}, False),
        ({"n": True}, False),
        ({"missing": None}, False),
        ({"teams": ["a"]}, False),
        ({"teams": {"$contains": "a"}}, True),
        ({"teams": {"$contains": ["a", "c"]}}, False),
        ({"owner": {"$contains": "a"}}, False),
        ({"owner": {"$unknown": "ann"}}, False),
        ({"$or": [{"owner": "bob"}, {"n": 1}]}, True),
        ({"$and": [{"owner": "bob"}, {"n": 1}]}, False),
    ],
)
def test_auth_filters_match_exactly(rules, verdict):
    assert allows({"owner": "ann", "n": 1, "teams": ["a", "b"]}, rules) is verdict


@pytest.mark.parametrize("seed", range(5))
def test_a_document_contains_its_parts_and_nothing_else(seed):
    chance = random.Random(seed)

    def document(depth):
        kind = chance.randrange(3) if depth else 0
        inner = [document(depth - 1) for _ in range(3 if kind else 0)]
        return [chance.choice([0, 1, True, None, "a"]), inner, dict(zip("abc", inner, strict=False))][kind]

    def part(value):
        if isinstance(value, dict):
            return {key: part(inner) for key, inner in value.items() if chance.random() < 0.7}
        return [part(inner) for inner in chance.sample(value, 2)] if isinstance(value, list) else value

    for _ in range(50):
        whole = {"a": document(3)}
        assert contains(whole, part(whole))
        assert not contains(whole, part(whole) | {"z": None})
