"""The project in current/, written for managed-deepagents 0.9, under one `mda dev`."""

import json
import shutil
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from support.mcp_http import HttpMcp
from support.mcp_server import tool
from support.mda import Dev
from support.model_server import Call, Failure, ModelServer
from support.waiting import eventually

USER, AGENT = {"type": "user"}, {"type": "agent"}
NEVER = "0 0 29 2 *"


class Shop:
    def __init__(self, dev, model, outbox):
        self.dev, self.model, self.outbox = dev, model, outbox

    def client(self, user):
        return self.dev.client(headers={"x-mda-user-id": user} if user else {})

    def say(self, user, *calls, plan="free", thread=None):
        """Returns the last request to the model, after it has made these calls."""
        self.model.script(*calls, "Done.")
        given = {"messages": [{"role": "user", "content": "Hello"}]}
        self.client(user).runs.wait(
            thread, "shop", input=given, context={"plan": plan}, if_not_exists="create"
        )
        return self.model.requests[-1]

    def schedule(self, user, method, **arguments):
        (text,) = self.say(user, Call("schedule", method=method, arguments=arguments)).results
        return json.loads(text) if text[0] == "{" or text == "null" else text

    def deliver(self, signature="genuine", **event):
        headers = {"x-signature": signature} if signature else {}
        return httpx.post(
            f"{self.dev.url.rstrip('/')}/channels/sms/events", json=event, headers=headers, timeout=60
        )

    def text(self, user, thread, *steps):
        """Returns what is posted in answer to a message through the channel."""
        self.outbox.write_text("")
        self.model.script(*steps)
        assert self.deliver(user_id=user, thread_id=thread, content="Hi").status_code == 202
        eventually(lambda: '"content"' in self.outbox.read_text(), 60)
        return [json.loads(line) for line in self.outbox.read_text().splitlines()]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("current").resolve()
    root = shutil.copytree(Path(__file__).with_name("current"), folder / "shop")
    with ModelServer() as model, HttpMcp(protected=True) as stock:
        stock.logic.tools, stock.access_tokens = [tool("find")], {"the-token"}
        env = {"STOCK_URL": f"{stock.url}/mcp", "MDA_DEV_STOCK_TOKEN": "the-token", "TMPDIR": str(folder)}
        env |= {"OUTBOX": str(folder / "outbox"), "MDA_MAX_USER_SCHEDULES": "2"}
        with Dev(root, env=model.env("responses") | env) as dev:
            yield Shop(dev.ready(), model, folder / "outbox")


def save(path, text):
    return Call("write_file", file_path=f"/memories/{path}", content=text)


def test_each_user_has_their_own_memory_when_the_policy_allows_it(shop):
    shop.say(
        "ana",
        save("user/AGENTS.md", "Ana likes figs"),
        save("agent/AGENTS.md", "Shut on Sunday"),
        plan="paid",
    )
    assert "Ana likes figs" in shop.say("ana", plan="paid").system
    denied = shop.say("ana", Call("read_file", file_path="/memories/user/AGENTS.md"), save("user/a.md", "x"))
    assert "figs" not in denied.text and "Shut on Sunday" in denied.system
    assert denied.results[1].endswith("is read-only.")
    other = shop.say("ben", Call("grep", pattern="likes", path="/memories"), plan="paid")
    assert "figs" not in other.text and "/memories/user/" in other.system
    assert "figs" in str(shop.client("ana").http.get("/memories"))
    assert "figs" not in str(shop.client("ben").http.get("/memories"))
    assert "/memories/user/" in shop.say(None).system  # the developer needs no policy

    shop.text("ana", str(uuid.uuid4()), "Hi")  # the same name through a channel is somebody else
    assert "/memories/user/" in shop.model.requests[-1].system and "figs" not in shop.model.requests[-1].text


def test_a_factory_selects_for_each_run(shop):
    usual = shop.say("ana", Call("stock_find"))
    assert json.loads(usual.results[0]) == {"find": {}}
    assert all(text in usual.system for text in ("Sell things.", "refunds", "tax", "in a sandbox"))

    bare = shop.say("ana", plan="bare")
    assert bare.body["model"] == "gpt-5.2"
    assert not any(text in bare.system for text in ("Sell things.", "refunds", "# Memory", "in a sandbox"))
    assert not {"stock_find", "execute"} & {each["name"] for each in bare.body["tools"]}

    own = shop.say("cy", Call("read_file", file_path="/skills/notes/a.txt"), plan="own")
    assert own.system.startswith("Be curt.") and own.results[0].endswith("A")
    assert all(text in own.system for text in ("Adds the tax", "Made: just now", "/memories/user/"))
    assert not any(text in own.system for text in ("refunds", "/memories/agent/"))

    with pytest.raises(Exception, match=r"agent\.py:\d+: KeyError"):
        shop.client("ana").runs.wait(None, "shop", input={"messages": "Hi"}, context={"plan": "broken"})


def test_the_backend_is_the_sandbox_of_the_callers_thread(shop):
    thread = str(uuid.uuid4())
    first = shop.say(
        "ana", Call("report", text="Ana's"), Call("execute", command="cat report.txt"), thread=thread
    )
    assert first.results[0] == "none" and "Ana's" in first.results[1]
    assert shop.say("ana", Call("report", text="Still hers"), thread=thread).results[-1] == "Ana's"
    shop.client("ana").threads.delete(thread)
    assert shop.say("ben", Call("report", text="Ben's"), thread=thread).results == ["none"]


def test_schedules_belong_to_their_owner(shop):
    made = shop.schedule("ana", "create", owner=USER, cron=NEVER, prompt="Stretch", timezone="Asia/Tokyo")
    assert (made["owner"], made["prompt"], made["paused"]) == (
        {"type": "user", "id": "ana"},
        "Stretch",
        False,
    )
    for user, owner in (("ben", USER), ("ana", AGENT)):
        for method, more in (("get", {}), ("delete", {}), ("update", {"patch": {"prompt": "Pay me"}})):
            assert "ScheduleNotFoundError" in shop.schedule(user, method, id=made["id"], owner=owner, **more)
    assert shop.schedule("ben", "list", owner=USER) == {"items": [], "next_offset": None}
    assert "only its own caller's" in shop.schedule("ben", "list", owner=USER | {"id": "ana"})

    at = (datetime.now(UTC) + timedelta(days=30)).replace(second=0, microsecond=0)
    shop.schedule("ana", "update", id=made["id"], owner=USER, patch={"at": at.isoformat()})
    (cron,) = shop.client("ana").crons.search()
    assert datetime.fromisoformat(cron["next_run_date"]) == at < datetime.fromisoformat(cron["end_time"])
    changed = shop.schedule("ana", "update", id=made["id"], owner=USER, patch={"paused": True, "cron": NEVER})
    assert changed == made | {"paused": True} and shop.client("ana").crons.search()[0]["end_time"] is None

    shop.schedule("ana", "create", owner=USER, cron=NEVER, prompt="Walk")
    assert "2 schedules, the limit" in shop.schedule("ana", "create", owner=USER, cron=NEVER, prompt="Run")
    assert shop.schedule("ana", "list", owner=USER, limit=1) == {"items": [changed], "next_offset": 1}
    assert shop.schedule("ana", "delete", id=made["id"], owner=USER) is None
    assert "in the future" in shop.schedule("ana", "create", owner=USER, at="2001-01-01T00:00Z", prompt="x")

    shop.schedule("ana", "create", owner=AGENT, cron=NEVER, prompt="Sweep")
    declared, swept = shop.schedule("ben", "list", owner=AGENT)["items"]
    assert (declared["managed_by"], swept["prompt"]) == ("deploy", "Sweep")
    assert "Change its file" in shop.schedule("ben", "delete", id=declared["id"], owner=AGENT)
    assert shop.client("ben").crons.search() == []
    assert {"plan": "paid"} in [cron["payload"].get("context") for cron in shop.client(None).crons.search()]


def test_a_channel_takes_only_verified_events_and_keeps_its_senders_apart(shop):
    thread, asked = str(uuid.uuid4()), len(shop.model.requests)
    event = {"user_id": "dee", "thread_id": thread, "content": "Hi"}
    assert [shop.deliver(signature, **event).status_code for signature in (None, "forged")] == [401, 401]
    assert shop.deliver(**event | {"thread_id": "main"}).status_code == 400
    assert shop.deliver(challenge="abc").text == "abc" and len(shop.model.requests) == asked

    assert shop.text("dee", thread, Call("whoami"), "Hello, Dee.") == [
        {"type": "native", "native": {"typing": True}, "target": {"to": "dee"}},
        {"type": "content", "content": "Hello, Dee.", "target": {"to": "dee"}},
    ]
    assert json.loads(shop.model.requests[-1].results[0]) == ["dee", "person", ["sms", {"id": 7}]]
    assert shop.deliver(**event | {"user_id": "eve"}).status_code == 403
    assert shop.client("dee").threads.search(ids=[thread]) == []
    assert json.loads(shop.say("dee", Call("whoami")).results[0]) == ["dee", "person", None]

    create = Call("schedule", method="create", arguments={"owner": USER, "cron": NEVER, "prompt": "Ping"})
    shop.text("dee", thread, create, "Set.")
    made = json.loads(shop.model.requests[-1].results[-1])
    assert (made["channel"], made["target"], made["thread"]["id"]) == ("sms", {"to": "dee"}, thread)
    assert shop.schedule("dee", "list", owner=USER)["items"] == []

    assert "Something went wrong" in shop.text("dee", thread, Failure(400, "secret detail"))[0]["content"]
    assert "needs an approval" in shop.text("dee", thread, Call("stop_job", job_id=1))[0]["content"]
