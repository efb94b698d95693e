"""Real deploys: `mda deploy` to `mda host`, built by uv, and called through the proxy."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.dcode import write
from support.hosted_shop import ask, look, order, remember, shop
from support.hosting import Host, answer, run_mda, say
from support.mda import MDA, lend_node_modules, needs_node
from support.model_server import Failure
from support.waiting import eventually, is_running

pytestmark = [pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"), pytest.mark.timeout(600)]
TOKEN = "tok-7f3a9c/e51b"
IDENTITY = """from managed_deepagents import define_identity
identity = define_identity.preset("private-assistant")
"""


@pytest.fixture(scope="module")
def live(host, model, tmp_path_factory):
    host.http.post(
        "/api/v1/workspaces/current/secrets", json=[{"key": "SHARED", "value": "for-the-workspace"}]
    )
    root = shop(
        tmp_path_factory.mktemp("live") / "Live Shop", model, "one", SHOP_TOKEN=TOKEN, MDA_LOCAL_DEV="1"
    )
    assert f"{host.url}/agents/live-shop" in host.mda("deploy", root)
    return host.agent("live-shop")


def schedules(agent):
    return [cron["metadata"]["mda_schedule"] for cron in agent.crons.search()]


def org_memory(host, name):
    return host.http.get(f"/agents/{name}/memories").json()["files"]["/memories/org/AGENTS.md"]


def test_a_stream_arrives_while_the_run_goes_on(host, live):
    gate, events = host.folder("live-shop") / "home/stream", []
    for part in live.runs.stream(
        None, "shop", input=order("look", wait_for=str(gate)), stream_mode="updates"
    ):
        events.append(part.event)
        if part.event == "updates":
            gate.touch()  # a proxy that buffered would never get here
    assert events[0] == "metadata" and events.count("updates") >= 3 and "error" not in events


def test_a_caller_who_hangs_up_cancels_the_run(host, live):
    thread, gate = live.threads.create()["thread_id"], host.folder("live-shop") / "home/go"
    body = {"assistant_id": "shop", "input": order("look", wait_for=str(gate)), "on_disconnect": "cancel"}
    with host.http.stream("POST", f"/agents/live-shop/threads/{thread}/runs/stream", json=body):
        eventually(gate.with_suffix(".waiting").exists, 60)
    eventually(lambda: live.runs.list(thread)[0]["status"] == "interrupted", 60)
    gate.touch()


@pytest.mark.timeout(120, func_only=True)  # heartbeats would keep the read going
def test_revoking_a_key_ends_its_streams_and_no_others(host, live):
    key, gate = host.new_key(), host.folder("live-shop") / "home/revoked"
    body = {"assistant_id": "shop", "input": order("look", wait_for=str(gate))}
    runs = f"/agents/live-shop/threads/{live.threads.create()['thread_id']}/runs"
    with host.caller(key).stream("POST", f"{runs}/stream", json=body) as revoked:
        eventually(gate.with_suffix(".waiting").exists, 60)
        [run] = host.http.get(runs).json()
        with host.http.stream("GET", f"{runs}/{run['run_id']}/stream") as other:
            run_mda("host", "keys", "revoke", key, *host.place, home=host.home)
            with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
                revoked.read()
            gate.touch()
            assert b"event: values" in other.read()


def test_only_its_workspace_may_call_it(host, live):
    other = host.caller(host.new_key("--tenant-id", "rival"))
    for path in ("/agents/live-shop/ok", "/agents/live-shop/memories", "/agents/nobody/ok"):
        assert host.caller(None).get(path).status_code == 401
        assert host.caller("mda_guess").get(path).status_code == 401
        assert other.get(path).status_code == 404
    reply = host.http.get("/agents/live-shop/ok")
    assert reply.json() == {"ok": True} and reply.headers["content-security-policy"] == "sandbox"
    assert host.http.get("/agents/live-shop/threads/a%20b?x=%2F").status_code == 422


def test_its_root_says_what_it_is_and_redirects_stay_below_it(host, live):
    assert host.http.get("/agents/live-shop").json()["assistant_id"] == "shop"
    assert host.caller(None).get("/agents/live-shop").status_code == 401
    reply = host.http.get("/agents/live-shop/ok/?a=1", follow_redirects=True)
    assert (reply.url, reply.json()) == (f"{host.url}/agents/live-shop/ok?a=1", {"ok": True})


def test_it_sees_its_own_secrets_and_no_others(host, live):
    variables = look(live)["variables"]
    assert (variables["SHOP_TOKEN"], variables["SHARED"]) == (TOKEN, "for-the-workspace")
    assert not {"HOSTS_OWN_TOKEN", "LANGSMITH_API_KEY", "MDA_LOCAL_DEV"} & variables.keys()
    assert host.key not in json.dumps(variables)
    as_revision = host.caller(variables["MDA_HUB_KEY"])
    assert as_revision.get("/v1/platform/hub/repos/-/live-shop/directories").status_code == 200
    for path in ("/v1/platform/hub/repos/-/live-shop-2/directories", "/v2/deployments", "/repos"):
        assert as_revision.get(path).status_code == 403
    assert as_revision.get("/agents/live-shop/ok").status_code == 401


def test_secrets_are_in_no_log_reply_or_file(host, live):
    look(live, None)
    eventually(lambda: "the token is [SHOP_TOKEN]" in host.mda("logs", "live-shop"))
    shown = (
        host.mda("logs", "live-shop") + host.mda("list", "--json") + host.mda("list", "live-shop", "--json")
    )
    assert "SHOP_TOKEN" in shown and TOKEN not in shown + host.log()
    for file in host.data.rglob("*"):
        # The tool returned it to the model, so the agent's own threads do hold it.
        if file.is_file() and not file.is_symlink() and "data" not in file.relative_to(host.data).parts[:3]:
            content = file.read_bytes()
            assert TOKEN.encode() not in content and host.key.encode() not in content, file
    assert "+ benthic==" in host.mda("logs", "live-shop", "--build")


def test_the_log_can_be_followed(host, live):
    variables = {"HOME": str(host.home), "MDA_HOST_URL": host.url, "LANGSMITH_API_KEY": host.key}
    command = [MDA, "logs", "live-shop", "--follow", "--lines", "1"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as following:
        try:
            following.stdout.readline()
            for path in ("/first", "/second"):
                host.http.get(f"/agents/live-shop{path}")
                line = next(line for line in following.stdout if re.search("/first|/second", line))
                assert f"path={path} status=404" in line
        finally:
            following.kill()


def test_a_run_is_still_listed_when_the_server_has_forgotten_it(host, live, model):
    thread, path = live.threads.create()["thread_id"], f"/v2/deployments/{host.deployment('live-shop')['id']}"
    model.script(Failure(400, f"No {TOKEN} here."))
    live.runs.wait(thread, "shop", input=say("Hi"), raise_error=False)
    live.threads.delete(thread)

    [run] = host.http.get(f"{path}/runs", params={"thread": thread}).json()["runs"]
    assert (run["outcome"], run["cron_id"]) == ("error", None)
    assert "No [SHOP_TOKEN]" in run["error"]["message"]


def test_too_large_a_request_gets_the_agents_own_refusal(host, live):
    reply = host.http.post("/agents/live-shop/threads", json={"metadata": {"a": "x" * 26 * 2**20}})
    assert reply.status_code == 413


def test_a_process_that_dies_is_started_again_and_requests_wait_for_it(host, live):
    before = host.pid(look(live))
    os.kill(before, signal.SIGKILL)
    logs = f"/v1/projects/{host.deployment('live-shop')['id']}/deploy_logs"
    eventually(lambda: host.http.post(logs, json={"query": "ended with signal 9"}).json()["logs"], 60)
    assert host.pid(look(live)) != before


def test_a_redeploy_switches_everything_at_once_and_fails_no_request(host, model, tmp_path):
    root, agent = shop(tmp_path / "busy", model, "one"), host.agent("busy")
    host.mda("deploy", root)
    gate = host.folder("busy") / "home/go"
    remember(agent, "fact-kept")
    old_pid, thread, done = host.pid(look(agent)), agent.threads.create()["thread_id"], threading.Event()
    assert schedules(agent) == ["report_one"]

    def keep_calling():
        # Not the SDK, which would hide a broken connection by coming back.
        client, answers = host.caller(host.key), []
        while not done.is_set():
            reply = client.post("/agents/busy/runs/wait", json={"assistant_id": "shop", "input": say("Hi")})
            answers.append(answer(reply.raise_for_status().json()))
            done.wait(0.1)
        return answers

    with ThreadPoolExecutor() as pool:
        try:
            body = {"assistant_id": "shop", "input": order("look", wait_for=str(gate))}
            in_flight = pool.submit(host.http.post, f"/agents/busy/threads/{thread}/runs/wait", json=body)
            eventually(gate.with_suffix(".waiting").exists, 60)
            callers = [pool.submit(keep_calling) for _ in range(2)]
            assert "2 files written, 1 deleted" in host.mda("deploy", shop(root, model, "two"))
            assert (ask(agent), look(agent)["code"]) == ("instructions-two skill-two fact-kept", "two")
            assert schedules(agent) == ["report_two"] and org_memory(host, "busy") == "two"
            assert not in_flight.done()
            gate.touch()
            assert json.loads(answer(in_flight.result().json()))["code"] == "one"
            eventually(lambda: not is_running(old_pid), 60)
        finally:
            gate.touch()
            done.set()
    for caller in callers:
        assert list(dict.fromkeys(caller.result())) == [
            f"instructions-{version} skill-{version} fact-kept" for version in ("one", "two")
        ]

    assert "runs revision 1 again" in host.mda("rollback", cwd=root) and org_memory(host, "busy") == "one"
    assert (ask(agent), look(agent)["code"]) == ("instructions-one skill-one fact-kept", "one")
    assert (
        schedules(agent) == ["report_one"] and len(agent.threads.get_state(thread)["values"]["messages"]) == 4
    )
    assert [line.split()[:2] for line in host.mda("list", "busy").splitlines()[1:]] == [
        ["3", "LIVE"],
        ["2", "REPLACED"],
        ["1", "REPLACED"],
    ]
    assert "no earlier revision" in host.mda("rollback", "busy", code=1)


def test_a_revision_that_fails_changes_nothing(host, model, tmp_path):
    root, agent = shop(tmp_path / "frail", model, "one"), host.agent("frail")
    host.mda("deploy", root)
    pid = host.pid(look(agent))

    manifest = '[project]\nname = "frail"\nversion = "1"\ndependencies = ["no-such-package"]\n'
    shop(root, model, "two", {"pyproject.toml": manifest}, SHOP_TOKEN=TOKEN)
    output = host.mda("deploy", root, code=1)
    assert "BUILD_FAILED" in output and "no-such-package" in output and "Nothing has changed" in output

    (root / "pyproject.toml").unlink()
    write(root / "agent.py", (root / "agent.py").read_text() + "raise KeyError(os.environ['SHOP_TOKEN'])\n")
    output = host.mda("deploy", root, code=1)
    assert "DEPLOY_FAILED" in output and "KeyError: '[SHOP_TOKEN]'" in output and TOKEN not in output

    seen = look(agent)
    assert (host.pid(seen), seen["variables"].get("SHOP_TOKEN")) == (pid, None)
    assert (ask(agent), schedules(agent)) == ("instructions-one skill-one", ["report_one"])
    assert org_memory(host, "frail") == "one"
    assert "never went live" in host.mda("rollback", "frail", "--to", "2", code=1)
    folder = host.folder("frail")
    eventually(lambda: len(os.listdir(folder / "builds")) == 1)

    assert "pass --yes" in host.mda("delete", "frail", code=1)
    assert host.http.delete("/v1/platform/hub/repos/-/frail/directories").status_code == 409
    host.mda("delete", "frail", "--yes")
    assert not is_running(pid) and not folder.exists() and "frail" not in host.mda("list")
    assert [host.http.get(path).status_code for path in ("/agents/frail/ok", "/repos/-/frail")] == [404, 404]


def test_identity_takes_the_place_of_the_key(host, model, tmp_path):
    root = shop(
        tmp_path / "desk", model, "one", {"identity.py": IDENTITY}, MDA_INGRESS_SECRET="of-the-backend"
    )
    host.mda("deploy", root)
    ada, bob = (
        host.agent(
            "desk", api_key=None, headers={"x-mda-ingress-secret": "of-the-backend", "x-mda-actor-id": name}
        )
        for name in ("ada", "bob")
    )
    remember(ada, "fact-ada")
    assert (ask(ada), ask(bob)) == ("instructions-one skill-one fact-ada", "instructions-one skill-one")
    operator = {
        "x-mda-operator-secret": look(ada)["variables"]["MDA_OPERATOR_SECRET"],
        "x-mda-actor-id": "ada",
    }
    for headers in ({}, {"x-mda-actor-id": "ada"}, operator):
        assert host.http.post("/agents/desk/threads/search", json={}, headers=headers).status_code == 401
    host.mda("delete", "desk", "--yes")
    assert host.http.get("/repos", params={"query": "desk"}).json()["total"] == 0
    assert b"fact-ada" not in b"".join(file.read_bytes() for file in host.data.glob("*.db*"))


@needs_node
def test_a_typescript_project_deploys_too(host, model, tmp_path):
    for folder in (tmp_path, host.data.parent):
        lend_node_modules(folder)
    host.mda("init", tmp_path / "typed", "--language", "typescript")
    host.mda("deploy", tmp_path / "typed", env=model.env("responses"))
    assert answer(host.agent("typed").runs.wait(None, "typed", input=say("Hi"))) == "Hello."


def test_threads_memory_and_runs_survive_kill_9_of_the_host(model, tmp_path):
    with Host(tmp_path) as host:
        root, agent = shop(tmp_path / "shop", model, "one"), host.agent("shop")
        host.mda("deploy", root)
        gate = host.folder("shop") / "home/go"
        remember(agent, "fact-kept")
        thread = agent.threads.create()["thread_id"]
        pid = host.pid(look(agent, thread))
        run = agent.runs.create(thread, "shop", input=order("look", wait_for=str(gate)))
        eventually(gate.with_suffix(".waiting").exists, 60)
        slow = (root / "agent.py").read_text() + "time.sleep(600)\n"
        host.mda("deploy", shop(root, model, "two", {"agent.py": slow}), "--no-wait")

        host.process.kill()
        host.process.wait()
        eventually(lambda: not is_running(pid))
        with pytest.raises(httpx.TransportError):
            host.http.get("/ok")
        gate.touch()
        host.start()
        assert "This call was cut off" in answer(agent.runs.join(thread, run["run_id"]))
        assert ask(agent, thread) == "instructions-one skill-one fact-kept"
        assert len(agent.threads.get_state(thread)["values"]["messages"]) == 10
        assert "INTERRUPTED" in host.mda("list", "shop").splitlines()[1]
