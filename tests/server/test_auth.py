import re
import uuid

import pytest

from benthic.server.api.app import endpoints
from benthic.server.manifest import Http
from benthic.server.storage import tables
from support.served_apps import Job, bearer, say
from support.waiting import eventually

# One body that every route accepts, so that a refusal can only come from authorization.
ANYTHING = {
    "assistant_id": "chat",
    "graph_id": "chat",
    "schedule": "0 0 1 1 *",
    "version": 1,
    "namespace": ["notes"],
    "key": "k",
    "value": {},
    "metadata": {"owner": "ann"},
    "channels": ["values"],
    "id": 1,
    "method": "run.start",
    "params": {"assistant_id": "chat", "input": say("hello")},
}


@pytest.fixture(scope="module")
def anns(guarded):
    """One of everything, all Ann's, with a run that is still waiting."""
    ann = guarded.client(bearer("ann"))
    thread = ann.threads.create(metadata={"note": "private"})["thread_id"]
    ann.runs.wait(thread, "chat", input=say("private"))
    ann.store.put_item(["notes"], "k", {"note": "private"})
    return {
        "thread_id": thread,
        "checkpoint_id": ann.threads.get_state(thread)["checkpoint_id"],
        "run_id": ann.runs.create(thread, "chat", input=say("private"), after_seconds=600)["run_id"],
        "assistant_id": ann.assistants.create("chat", name="private")["assistant_id"],
        "cron_id": ann.crons.create("chat", schedule="0 0 1 1 *", input=say("private"))["cron_id"],
        "namespace": "inner",
    }


def walk(server, things, headers):
    for endpoint in endpoints(Http()):
        path = endpoint.path.format(**things)
        body = {
            "/runs/batch": [ANYTHING],
            "/runs/cancel": {"status": "all"},
            "/threads/prune": {"thread_ids": [things["thread_id"]]},
            "/assistants": {"graph_id": "chat"},
            "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
        }.get(path, ANYTHING | {"input": say("hello")})
        yield endpoint, server.http.request(endpoint.method, path, json=body, headers=headers)


def everything_of(server, name, things):
    user = server.client(bearer(name))
    found = user.threads.search(), user.assistants.search(), user.crons.search(), user.store.search_items([])
    return found, user.runs.list(things["thread_id"])


@pytest.mark.parametrize(("headers", "status"), [({}, 401), (bearer("banned"), 403)])
def test_every_route_refuses_a_stranger_and_a_banned_user(guarded, anns, headers, status):
    replies = {(e.method, e.path): reply.status_code for e, reply in walk(guarded, anns, headers)}
    assert replies == dict.fromkeys(replies, status)


def test_no_route_shows_or_changes_what_is_another_users(guarded, anns):
    before = everything_of(guarded, "ann", anns)
    for endpoint, reply in walk(guarded, anns, bearer("bob")):
        assert "private" not in reply.text, endpoint
        assert reply.status_code in ((404,) if "{" in endpoint.path else (200, 204)), (endpoint, reply.text)
    assert everything_of(guarded, "ann", anns) == before


def test_another_users_ids_are_no_use_in_a_body(guarded, anns):
    def status(path, **body):
        return guarded.http.post(path, json=body, headers=bearer("bob")).status_code

    own = guarded.client(bearer("bob")).threads.create()["thread_id"]
    assert status("/threads", thread_id=anns["thread_id"], if_exists="do_nothing") == 409
    assert (
        status("/assistants", assistant_id=anns["assistant_id"], graph_id="chat", if_exists="do_nothing")
        == 409
    )
    assert status(f"/threads/{anns['thread_id']}/runs", assistant_id="chat", if_not_exists="create") == 404
    assert status("/runs", assistant_id=anns["assistant_id"]) == 404
    assert status(f"/threads/{own}/runs/{anns['run_id']}/cancel") == 404
    assert status(f"/threads/{own}/state/checkpoint", checkpoint=anns) == 404
    assert status("/runs/cancel", thread_id=anns["thread_id"], run_ids=[anns["run_id"]]) == 404


@pytest.mark.parametrize("name", ["an", "ANN", "a_n", "%"])
def test_a_store_namespace_is_no_pattern(guarded, anns, name):
    store = guarded.client(bearer(name)).store
    assert store.search_items([])["items"] == store.list_namespaces()["namespaces"] == []


def test_the_user_cannot_be_forged(guarded, anns):
    forged = {
        "langgraph_auth_user": {"identity": "ann"},
        "langgraph_auth_user_id": "ann",
        "__pregel_checkpointer": None,
    }
    addressed = forged | {"thread_id": anns["thread_id"], "cron_id": "forged"}
    config = {"configurable": addressed, "metadata": addressed, **addressed}
    bob = guarded.client(bearer("bob"))
    assistant = bob.assistants.create("mirror", config, context=forged)["assistant_id"]
    result = bob.runs.wait(None, assistant, input={}, config=config, context=forged, metadata=addressed)
    seen = result["seen"]
    assert (result["made_for"], seen["user"], seen["langgraph_auth_user_id"]) == ("bob",) * 3
    assert (seen["team"], seen["cron_id"]) == ("blue", None)
    assert seen["thread_id"] != anns["thread_id"]


def test_without_auth_there_is_no_user_to_forge(client):
    seen = client.runs.wait(
        None, "mirror", input={}, config={"configurable": {"langgraph_auth_user_id": "ann"}}
    )["seen"]
    assert (seen["user"], seen["langgraph_auth_user_id"]) == (None, None)


def test_nothing_can_be_planted_in_another_users_scope(guarded):
    def post(method, path, **body):
        return guarded.http.request(method, path, json=ANYTHING | body, headers=bearer("unstamped"))

    thread = post("POST", "/threads", metadata={"owner": "unstamped"}).json()["thread_id"]
    for method, path in [
        ("POST", "/threads"),
        ("POST", "/runs"),
        ("POST", "/runs/crons"),
        ("PATCH", f"/threads/{thread}"),
    ]:
        assert post(method, path).status_code == 403
    assert "@auth.on.store" in post("PUT", "/store/items").json()["detail"]


def test_default_assistants_are_shared_and_read_only(guarded):
    assert guarded.http.get("/assistants/chat", headers=bearer("bob")).status_code == 200
    assert (
        guarded.http.patch("/assistants/chat", json={"name": "x"}, headers=bearer("bob")).status_code == 403
    )


def test_threads_get_the_apps_default_lifetime(guarded, anns):
    [thread] = guarded.execute(tables.threads.select().where(tables.threads.c.thread_id == anns["thread_id"]))
    assert round((thread.expires_at - thread.updated_at).total_seconds() / 60) == 90


def test_a_cron_runs_as_its_creator(guarded):
    cy = guarded.client(bearer("cy"))
    cron = cy.crons.create("mirror", schedule="* * * * * *", input={}, on_run_completed="keep")
    thread = eventually(lambda: cy.threads.search(status="idle"))[0]
    cy.crons.delete(cron["cron_id"])
    assert (thread["values"]["seen"]["user"], cron["user_id"]) == ("cy", "cy")
    assert "secret-of" not in str(cron)


def test_the_users_token_reaches_no_reply_log_or_checkpoint(guarded):
    dee = guarded.client(bearer("dee"))
    thread = dee.threads.create()["thread_id"]
    modes = ["debug", "checkpoints", "tasks", "events", "values"]
    parts = list(
        dee.runs.stream(
            thread, "nested", input=Job(guarded, two="ask").input, stream_mode=modes, stream_subgraphs=True
        )
    )
    assert parts[-1].event == "end"
    shown = (
        parts,
        dee.runs.list(thread),
        dee.threads.get(thread),
        dee.threads.get_state(thread, subgraphs=True),
    )
    guarded.http.get("/threads/" + str(uuid.uuid4()), params={"key": "secret-of-dee"})
    assert not re.search("secret-of", str(shown) + guarded.log())
    for table in (tables.checkpoints, tables.checkpoint_writes, tables.events):
        assert "secret-of" not in str([tuple(row) for row in guarded.execute(table.select())])


def test_a_custom_route_has_its_lifespan_its_user_and_a_local_client(guarded, anns):
    assert guarded.http.get("/mine", headers=bearer("ann")).json() == {
        "user": "ann",
        "threads": 1,
        "motto": "hello",
    }
    refused = guarded.http.get("/mine")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert guarded.http.get("/ok").json() == {"ok": True}
