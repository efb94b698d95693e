"""Limits in managed projects, built and served: guests, subagents, tools, channels and TypeScript."""

import json
import threading
import uuid
from contextlib import contextmanager
from pathlib import Path

from benthic.mda.main import main
from support.agent_server import AgentServer
from support.managed import agent_file, build_typescript, identity_file, write_project
from support.mda import needs_node
from support.model_server import Call, ModelServer, Reply
from support.served_apps import say
from support.waiting import eventually, past_midnight

HERE = Path(__file__).parent
GUESTS = identity_file(
    "'private-assistant', {'scoping': {'memory': 'none'}, "
    "'ingress': {'http': {'mode': 'validated_token', 'providers': [providers.guest()]}}}"
)
MEMBER = {"x-mda-actor-id": "ada"}
TOOLS = '''
from langchain_openai import ChatOpenAI

@tool
async def consult() -> str:
    """Ask a model again and again."""
    while True:
        await ChatOpenAI(model="gpt-5.5", use_responses_api=True).ainvoke("Again")
'''


def respond(request):
    match [text for text in request.user_texts if not text.startswith("<note>")][-1]:
        case "Delegate":
            return [Call("task", description="Loop")] * 2
        case "Loop":
            return Call(
                "write_file", file_path=f"/{len(request.results)}.txt", content=str(len(request.results))
            )
        case "Consult":
            return Call("consult")
        case "Spend":
            return Reply("x" * 16_000)
    return "Ok"


@contextmanager
def serving(build, folder, wire="responses"):
    past_midnight()
    with ModelServer() as model:
        model.respond = respond
        env = model.env(wire) | {"MDA_GUEST_SIGNING_KEY": "k" * 40, "MDA_LOCAL_DEV": "1"}
        with AgentServer(build, folder / "data", env=env | {"OUTBOX": str(folder / "outbox")}) as server:
            server.model = model
            yield server


def built(folder, files):
    assert main(["build", str(write_project(folder / "shop", files))]) == 0
    return folder / "shop/.mda/build"


def new_guest(server):
    return {"authorization": f"Bearer {server.http.post('/identity/guest').json()['token']}"}


def wait(server, caller, text, thread=None, **more):
    body = {"assistant_id": "agent", "input": say(text), "if_not_exists": "create", **more}
    return server.http.post(f"/threads/{thread or uuid.uuid4()}/runs/wait", json=body, headers=caller)


def check_steps_end_at(steps, server, caller, text):
    thread = str(uuid.uuid4())
    server.model.requests.clear()
    error = wait(server, caller, text, thread, config={"recursion_limit": 100_000}).json()["__error__"]
    assert (error["error"], len(server.model.requests)) == ("LimitReached", steps)
    assert f"limit of {steps} steps" in error["message"]
    messages = wait(server, caller, "Hi", thread).json()["messages"]
    calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in messages if message["type"] == "tool"]
    assert messages[-1]["type"] == "ai"


def test_guests_have_limits_with_no_declaration_even_on_a_model_with_no_price(tmp_path):
    files = {"identity.py": GUESTS, "agent.py": agent_file().replace("gpt-5.5", "local-coder")}
    with serving(built(tmp_path, files), tmp_path, "chat") as server:
        guest = new_guest(server)
        assert wait(server, guest, "x" * 300_000).status_code == 413
        assert wait(server, MEMBER, "x" * 40_000).status_code == 200
        assert wait(server, guest, "Hi", after_seconds=3600).status_code == 403
        check_steps_end_at(25, server, guest, "Loop")
        assert server.log().count("local-coder has no known price") == 1
        run = {"assistant_id": "agent", "after_seconds": 60}
        batches = [
            server.http.post("/runs/batch", json=[run] * 10, headers=new_guest(server)) for _ in range(7)
        ]
        assert batches[-1].status_code == 429
        assert "runs a minute for guests" in batches[-1].json()["detail"]
        assert wait(server, MEMBER, "Hi").status_code == 200
        mints = [server.http.post("/identity/guest") for _ in range(31)]
        assert mints[-1].status_code == 429
        assert 1 <= int(mints[-1].headers["retry-after"]) <= 60


def test_stopping_a_stream_before_its_first_token_leaves_a_guest_the_days_dollars(tmp_path):
    with serving(built(tmp_path, {"agent.py": agent_file(), "identity.py": GUESTS}), tmp_path) as server:
        may_answer = threading.Event()
        server.model.script(*[lambda _: may_answer.wait(60) and "Late"] * 8)
        # Without a stream the provider may finish each call, and four such calls hold a dollar.
        for mode, status in (("messages-tuple", 200), ("values", 429)):
            runs, thread = server.client(guest := new_guest(server)).runs, str(uuid.uuid4())
            for _ in range(4):
                server.model.requests.clear()
                run = runs.create(thread, "agent", input=say("Hi"), stream_mode=mode, if_not_exists="create")
                eventually(lambda: server.model.requests)
                runs.cancel(thread, run["run_id"], wait=True)
            later = {"assistant_id": "agent", "input": say("Hi"), "after_seconds": 60}
            assert server.http.post("/runs", json=later, headers=guest).status_code == status
        may_answer.set()


def test_declared_limits_reach_subagents_tools_channels_and_all_guests_together(tmp_path):
    declared = "runs_per_minute=20, steps_per_run=5, input_bytes=1000, total_dollars_per_day=0.8"
    declared += ", prices={'gpt-5.5': {'input': 0, 'output': 30}}"  # so that a long reply costs 12 cents
    files = {
        "agent.py": agent_file("tools=[consult]", TOOLS),
        "identity.py": GUESTS,
        "limits.py": f"from managed_deepagents import *\nlimits = define_limits({declared})",
        "channels/sms.py": (HERE / "current/channels/sms.py").read_text(),
    }
    with serving(built(tmp_path, files), tmp_path) as server:

        def deliver(content):
            event = {"user_id": "ada", "thread_id": str(uuid.uuid4()), "content": content}
            return server.http.post("/channels/sms/events", json=event, headers={"x-signature": "genuine"})

        for text in ("Delegate", "Consult"):
            check_steps_end_at(5, server, MEMBER, text)
        assert deliver("x" * 1000).status_code == 413
        assert deliver("Loop").status_code == 202
        posted = eventually(lambda: (tmp_path / "outbox").exists() and (tmp_path / "outbox").read_text())
        assert "limit of 5 steps" in json.loads(posted)["content"]

        replies = [wait(server, new_guest(server), "Spend") for _ in range(6)]
        assert [reply.status_code for reply in replies] == [200] * 4 + [429] * 2
        assert "spending limit for today for guests" in replies[-1].json()["detail"]
        assert "messages" in wait(server, MEMBER, "Spend").json()
        assert [wait(server, MEMBER, "Spend").status_code for _ in range(3)][-1] == 429
        refusal = deliver("Hi")
        assert refusal.status_code == 429
        assert int(refusal.headers["retry-after"]) > 1


@needs_node
def test_a_typescript_project_is_limited_also_in_the_models_that_its_tools_call(tmp_path):
    files = {
        "parrot.ts": (HERE / "typescript/project/parrot.ts").read_text(),
        "agent.ts": """
            import { tool } from "langchain";
            import { defineDeepAgent } from "managed-deepagents";
            import { z } from "zod";
            import { Parrot } from "./parrot.ts";

            class Priced extends Parrot {
              getLsParams = () => ({ ls_provider: "own", ls_model_name: "parrot" });
            }
            async function ask() {
              for (let calls = 0; ; calls++) {
                try {
                  await new Priced({}).bindTools([]).invoke("Again");
                } catch (error) {
                  return `${calls} calls, then ${error.name}`;
                }
              }
            }
            const consult = tool(ask, { name: "consult", description: "Ask.", schema: z.object({}) });
            export const agent = defineDeepAgent({ model: new Priced({}), tools: [consult] });
        """,
        "limits.ts": """
            import { defineLimits } from "managed-deepagents";
            const prices = { parrot: { input: 1, output: 1 } };
            export const limits = defineLimits({ stepsPerRun: 4, dollarsPerDay: 1, prices });
        """,
    }
    with serving(build_typescript(tmp_path / "shop", files), tmp_path) as server:
        thread = str(uuid.uuid4())
        assert wait(server, {}, "consult", thread).json()["__error__"]["error"] == "LimitReached"
        *_, result, _, answer = wait(server, {}, "Hi", thread).json()["messages"]
        assert (result["content"], answer["content"]) == ("3 calls, then LimitReached", "Polly: Hi")
