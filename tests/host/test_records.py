"""Run records and metrics of a deployment on a real host, through its routes and `mda`."""

import json
import os
import shutil
import signal

import pytest

from support.hosted_shop import look, order, shop
from support.hosting import say
from support.records import outline
from support.waiting import eventually

pytestmark = [pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"), pytest.mark.timeout(600)]
MODEL = "openai:gpt-5.5"
IDENTITY = """from managed_deepagents import auth, define_identity
identity = define_identity(auth=auth.langsmith_api_key())
"""


@pytest.fixture(scope="module")
def path(host, model, tmp_path_factory):
    host.mda(
        "deploy", shop(tmp_path_factory.mktemp("shop") / "ledger", model, "one", {"identity.py": IDENTITY})
    )
    agent = host.agent("ledger", api_key=host.new_key("--name", "till"))
    agent.runs.wait(None, "shop", input=say("Hello"))
    agent.runs.wait(None, "shop", input=order("task", description='["look", {}]'))
    return f"/v2/deployments/{host.deployment('ledger')['id']}"


def test_the_routes_list_show_and_sum_runs(host, path):
    page = host.http.get(f"{path}/runs", params={"limit": 1}).json()
    [run] = page["runs"]
    assert (run["revision"], run["outcome"], run["model_calls"]) == (1, "success", 4)
    assert run["caller"].startswith("key:till/") and run["caller"][9:] in host.mda(
        "host", "keys", "list", *host.place
    )
    rest = host.http.get(f"{path}/runs", params={"before": page["next"]}).json()
    assert [each["model_calls"] for each in rest["runs"]] == [1] and rest["next"] is None
    spans = host.http.get(f"{path}/runs/{run['run_id']}").json()["spans"]
    assert outline(spans) == [MODEL, "task", f"task/{MODEL}", "task/look", f"task/{MODEL}", MODEL]
    for by in ("caller", "model", "day", "hour"):
        rows = host.http.get(f"{path}/usage", params={"by": by}).json()["rows"]
        assert sum(row["cost"] for row in rows) == pytest.approx(run["cost"] + rest["runs"][0]["cost"])
    for wrong, status in (("runs/x", 404), ("runs?outcome=fine", 422), ("usage?since=0001-01-01", 422)):
        assert host.http.get(f"{path}/{wrong}").status_code == status


def test_only_an_operator_reads_records_and_metrics(host, path):
    metrics = host.http.get("/agents/ledger/metrics").text
    assert f'benthic_cost_dollars_total{{graph="shop",model="{MODEL}"}} 0.0' in metrics
    assert f'benthic_tokens_total{{graph="shop",model="{MODEL}",type="output"}}' in metrics
    with host.caller(None) as stranger:
        stranger.headers["x-mda-key-holder"] = "a b"
        assert stranger.get(f"{path}/runs").status_code == 401
        for part in ("metrics", "_host/runs", "_host/usage"):
            assert stranger.get(f"/agents/ledger/{part}").status_code == 404


def test_mda_reads_a_deployment_and_what_a_run_prints_names_it(host, path):
    [run] = json.loads(host.mda("runs", "ledger", "-n", "1", "--json"))["runs"]
    assert "    look\n" in host.mda("runs", "ledger", run["run_id"])
    assert run["caller"] in host.mda("usage", "ledger", "--by", "caller", "--since", "1h")
    assert "no such runs" in host.mda("runs", "ledger", "--revision", "2")
    assert "no record of the run" in host.mda("runs", "ledger", run["thread_id"], code=1)
    logs = f"/v1/projects/{host.deployment('ledger')['id']}/deploy_logs"
    [line] = eventually(lambda: host.http.post(logs, json={"query": "the token is"}).json()["logs"])
    assert run["run_id"] in json.dumps(line)


def test_a_revision_that_is_down_is_reported_and_keeps_its_records(host, path):
    before = host.http.get(f"{path}/runs").json()["runs"]
    os.kill(host.pid(look(host.agent("ledger"))), signal.SIGKILL)
    refusal = eventually(lambda: (reply := host.http.get(f"{path}/runs")).status_code == 503 and reply)
    assert "`mda logs ledger` says why" in refusal.json()["detail"]
    assert eventually(lambda: host.http.get(f"{path}/runs").json().get("runs"), 120)[1:] == before
