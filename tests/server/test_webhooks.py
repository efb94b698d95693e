"""Webhooks, sent only to a receiver on loopback that the test has started."""

from ipaddress import ip_address

import pytest

from benthic.server.webhooks import is_public
from support.agent_server import AgentServer
from support.json_service import JsonService
from support.served_apps import Job, copy_app, say
from support.waiting import eventually


class Receiver(JsonService):
    is_down = False

    def handle(self, request):
        if request.path == "/moved":
            return 307, None, {"Location": "/elsewhere"}
        return 503 if self.is_down and request.path.startswith("/flaky") else 200, {}

    def at(self, path):
        return [request for request in self.received if request.path == path]


NOT_PUBLIC = """
127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255
:: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public(address):
    assert not is_public(ip_address(address))


def test_public_addresses():
    assert all(
        is_public(ip_address(one)) for one in ("1.2.3.4", "2600::1", "::ffff:1.2.3.4", "64:ff9b::102:304")
    )


def test_by_default_none_goes_to_this_machine(served):
    def create(url):
        return served.http.post("/runs", json={"assistant_id": "chat", "input": say("hi"), "webhook": url})

    with Receiver() as receiver:
        port = receiver.url.rpartition(":")[2]
        for url in (receiver.url, f"http://localhost:{port}"):
            assert "private address" in create(url).json()["detail"]
        cron = {"assistant_id": "chat", "schedule": "0 0 1 1 *", "webhook": receiver.url}
        assert served.http.post("/runs/crons", json=cron).status_code == 422
        # Only the resolver reads this as the receiver's address, so it is refused when it is due.
        run_id = create(f"http://127.1:{port}/").json()["run_id"]
        eventually(
            lambda: any(run_id in line and "private address" in line for line in served.log().splitlines())
        )
        assert not receiver.received
    assert [create(url).status_code for url in ("/threads", "hook", "//localhost/x")] == [422] * 3


def test_runs_and_crons_call_theirs_even_across_a_stop_and_a_crash(tmp_path):
    settings = {
        "webhooks": {"headers": {"Authorization": "Bearer ${{ env.LG_WEBHOOK_KEY }}"}},
        "http": {"app": "./guarded.py:hooked"},
    }
    env = {"BENTHIC_PRIVATE_WEBHOOK_HOSTS": "localhost, 127.0.0.1", "LG_WEBHOOK_KEY": "sesame"}
    with (
        Receiver() as receiver,
        AgentServer(copy_app(tmp_path / "app", **settings), tmp_path / "data", env=env) as server,
    ):
        client, by_name = server.client(), receiver.url.replace("127.0.0.1", "localhost")

        def run(url, graph="chat", given=None, **options):
            return server.client().runs.create(None, graph, input=given or say("hi"), webhook=url, **options)

        done = run(f"{by_name}/done?key=1")
        run(f"{receiver.url}/failed", "steps", Job(server, one="fail").input)
        run(f"{receiver.url}/moved")
        own = run("/hook")
        never = run(f"{receiver.url}/cancelled", after_seconds=600)
        client.runs.cancel(never["thread_id"], never["run_id"])
        cron = client.crons.create(
            "chat", schedule="* * * * * *", input=say("tick"), webhook=f"{receiver.url}/cron"
        )
        eventually(lambda: all(map(receiver.at, ["/done", "/failed", "/moved", "/cancelled", "/cron"])))
        client.crons.delete(cron["cron_id"])
        [sent] = receiver.at("/done")
        assert (sent.body["run_id"], sent.body["status"], sent.query) == (
            done["run_id"],
            "success",
            {"key": "1"},
        )
        assert sent.body["values"]["messages"][-1]["content"] == "You said hi"
        assert {"run_started_at", "run_ended_at", "webhook_sent_at"} <= sent.body.keys()
        assert (sent.headers["authorization"], sent.headers["webhook-id"]) == (
            "Bearer sesame",
            done["run_id"],
        )
        assert sent.headers["host"].startswith("localhost:")
        assert receiver.at("/failed")[0].body["error"] == {"error": "ValueError", "message": "one failed"}
        assert receiver.at("/cancelled")[0].body["status"] == "interrupted"
        assert receiver.at("/cron")[0].body["metadata"]["cron_id"] == cron["cron_id"]
        assert [one["run_id"] for one in eventually(lambda: server.http.get("/hook").json())] == [
            own["run_id"]
        ]

        job = Job(server, two="wait")
        run(f"{receiver.url}/resumed", "steps", job.input)
        job.reach("two")
        for end, path in ((server.stop, "/flaky/stop"), (server.kill, "/flaky/kill")):
            receiver.is_down = True
            run(receiver.url + path)
            eventually(lambda path=path: receiver.at(path))
            end()
            receiver.is_down, refused = False, len(receiver.at(path))
            server.start()
            eventually(lambda path=path, refused=refused: len(receiver.at(path)) > refused, 90)
        job.release()
        assert eventually(lambda: receiver.at("/resumed"), 90)[0].body["values"]["log"] == job.log
        assert not receiver.at("/elsewhere")
        assert "key=1" not in server.log()
