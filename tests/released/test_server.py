from types import SimpleNamespace

import pytest
from released.packing import unpack

from support.agent_server import AgentServer
from support.hosting import answer
from support.model_server import ModelServer
from support.waiting import eventually


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("server").resolve()
    facts = unpack("0.1.0/server", root)
    with ModelServer() as model:
        model.respond = "Raised."
        served = AgentServer(root / "app", root / "data", env=model.env("responses"))
        served.env["BENTHIC_DATABASE_URL"] = ""  # the data is in SQLite, under .ci/postgres too
        with served:
            yield SimpleNamespace(**facts, client=served.client(), project=root / "project")


def test_a_thread_keeps_its_run_and_history_and_goes_on_with_its_assistant(stored):
    client = stored.client
    [thread] = client.threads.search(metadata={"name": "finished"})
    assert (thread["thread_id"], thread["values"]) == (stored.finished, {"count": 20})
    [run] = client.runs.list(stored.finished)
    assert (run["status"], run["assistant_id"]) == ("success", stored.assistant)
    history = client.threads.get_history(stored.finished)
    assert [state["values"].get("count") for state in history] == [20, 10, 0, None]

    assert client.runs.wait(stored.finished, stored.assistant, input={}) == {"count": 40}
    assert client.assistants.set_latest(stored.assistant, 1)["name"] == "Tens"
    assert client.runs.wait(stored.finished, stored.assistant, input={}) == {"count": 50}


def test_a_store_item_is_found_beside_a_new_one(stored):
    stored.client.store.put_item(["boats", "ana"], "second", {"colour": "blue"})
    items = stored.client.store.search_items(["boats"])["items"]
    assert {item["key"]: item["value"]["colour"] for item in items} == {"first": "red", "second": "blue"}


def test_a_run_that_was_killed_finishes(stored):
    assert stored.client.runs.join(stored.killed, stored.killed_run) == {"count": 502}


def test_a_cron_fires_again(stored):
    client = stored.client
    [cron] = client.crons.search()
    assert (cron["cron_id"], cron["schedule"]) == (stored.cron, "*/2 * * * * *")
    earlier = {run["run_id"] for run in client.runs.list(stored.ticking)}
    [run, *_] = eventually(
        lambda: [run for run in client.runs.list(stored.ticking) if run["run_id"] not in earlier]
    )
    assert run["metadata"]["cron_id"] == stored.cron
    assert client.runs.join(stored.ticking, run["run_id"]) == {"count": 102}


def test_a_run_that_was_paused_at_an_approval_resumes(stored):
    [pause] = stored.client.threads.get_state(stored.paused)["interrupts"]
    assert [request["name"] for request in pause["value"]["action_requests"]] == ["edit_file", "execute"]
    resume = {"decisions": [{"type": "approve"}] * 2}
    assert answer(stored.client.runs.wait(stored.paused, "coder", command={"resume": resume})) == "Raised."
    assert (stored.project / "tides.py").read_text() == "height = 2\n"
    assert (stored.project / "runs.txt").read_text() == "once\n"
