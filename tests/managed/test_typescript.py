"""The author's functions in Node, called by the runtime. One project and one process serve all the tests."""

import asyncio
import json
import logging
from pathlib import Path

import pytest
from langgraph.types import Command

from benthic.base.errors import BenthicError
from benthic.managed.node import process
from support.managed import SECRET, Served, build_typescript, person, question, results
from support.mda import needs_node
from support.model_server import Call, Failure, ModelServer
from support.waiting import eventually, is_running

pytestmark = needs_node
PROJECT = Path(__file__).with_name("typescript") / "project"
ADA = person("ada")


@pytest.fixture(scope="module")
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="module")
def agent(server, tmp_path_factory):
    files = {file.name: file.read_text() for file in PROJECT.iterdir()}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**server.env("responses"), "MDA_INGRESS_SECRET": SECRET}.items():
            patch.setenv(name, value)
        served = Served(build_typescript(tmp_path_factory.mktemp("ts").resolve() / "a project", files))
    yield served
    served.close()
    served.loop.close()


@pytest.fixture
def use(agent, server):
    """Has the model make these calls, and returns their results."""

    def run(*calls, **options):
        server.script(*calls, "Done.")
        return results(agent.say(caller=ADA, **options))

    return run


def start(agent, text="Hello"):
    return agent.loop.create_task(agent.graph.ainvoke({"messages": [text]}, agent.config(caller=ADA)))


def until(agent, condition):
    agent.loop.run_until_complete(asyncio.to_thread(eventually, condition))


def stream(agent, text, mode):
    async def collect():
        parts = agent.graph.astream({"messages": [text]}, agent.config(caller=ADA), stream_mode=mode)
        return [part async for part in parts]

    return agent.loop.run_until_complete(collect())


def test_zod_describes_checks_and_completes_the_arguments(use, server):
    right, wrong, text = use(Call("add", a=1), Call("add", a="one"), Call("shout", input="hey"))
    assert (right, text) == ("11", "HEY")
    assert "expected number" in wrong
    [offered] = (each for each in server.requests[-1].body["tools"] if each["name"] == "add")
    assert offered["parameters"]["properties"]["a"] == {"type": "number"}


def test_a_tool_gets_the_caller_context_thread_and_state(use):
    [seen] = use(Call("who"), thread="t1", context={"floor": 2})
    assert json.loads(seen) == {
        "identity": {"actor": {"type": "user", "id": "ada"}, "source": {"provider": "http"}},
        "frozen": True,
        "context": {"city": "Delft", "floor": 2},
        "thread": "t1",
        "asked": "Hello",
        "steps": 1,
    }


def test_a_wrong_context_fails_the_run_and_is_described_to_clients(agent):
    with pytest.raises(BenthicError, match="contextSchema: floor: Invalid input: expected number"):
        agent.say(caller=ADA, context={"floor": "top"})
    assert agent.graph.get_context_jsonschema()["properties"]["floor"] == {"type": "number"}


def test_credentials_the_store_and_the_stream_are_in_reach(agent, server, use):
    credential, shelved = map(json.loads, use(Call("credential"), Call("shelve")))
    assert credential == {"headers": {"X-User": "ada@crm"}, "expiresAt": "2999-01-01T00:00:00Z"}
    assert shelved == [{"some_field": 1}, True, [["a", "b"]], None]
    server.script(Call("shelve"), "Done.")
    assert stream(agent, "Hello", "custom") == [{"progress": 1}]


def test_a_tool_can_update_the_state_and_attach_an_artifact(agent, server):
    server.script(Call("set", steps=40), Call("set", other=1), Call("chart"), Call("half_emoji"), "Done.")
    state = agent.say(caller=ADA)
    assert state["steps"] == 44
    assert results(state) == [
        "set",
        "The state has no key other. Declare it in a middleware's stateSchema.",
        "drawn",
        "\ufffd",
    ]
    assert state["messages"][-4].artifact == {"points": [1]}


def test_errors_name_the_authors_line(agent, server, use):
    assert use(Call("fail")) == ["tools.ts:14: RangeError: out of paper"]
    server.script("Bye.")
    with pytest.raises(BenthicError, match=r"middleware\.ts:\d+: Error: no goodbye"):
        agent.say("throw", caller=ADA)


def test_what_a_tool_prints_is_logged_and_never_taken_for_a_reply(use, caplog):
    caplog.set_level(logging.INFO)
    first, *_, last = use(
        Call("pid"), Call("say", text='{"id": 1, "result": 2}'), Call("forget"), Call("pid")
    )
    eventually(lambda: '{"id": 1, "result": 2}' in caplog.messages and "forgotten" in caplog.text)
    assert first == last


def test_a_cancelled_run_aborts_its_tool(agent, server, tmp_path):
    server.script(Call("wait", file=str(file := tmp_path / "waiting")))
    running = start(agent)
    until(agent, file.exists)
    running.cancel()
    until(agent, lambda: file.read_text() == "aborted")


def test_a_crash_fails_only_the_calls_in_flight(agent, server, use, tmp_path):
    [before] = use(Call("pid"))
    crash = "The project's Node process ended with exit code 3."
    server.script(Call("wait", file=str(file := tmp_path / "waiting")))
    bystander = start(agent)
    until(agent, file.exists)
    server.script(Call("crash"), "Done.", "Done.")
    assert results(agent.say(caller=ADA)) == results(agent.loop.run_until_complete(bystander)) == [crash]
    [after] = use(Call("pid"))
    assert not is_running(before) and is_running(after)


def test_a_process_that_is_stuck_in_a_cancelled_call_is_replaced(agent, server, use, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "STUCK_SECONDS", 0.1)
    [stuck] = use(Call("pid"))
    server.script(Call("spin", file=str(file := tmp_path / "spinning")))
    running = start(agent)
    until(agent, file.exists)
    running.cancel()
    until(agent, lambda: not is_running(stuck))
    assert use(Call("add", a=1)) == ["11"]


def test_a_tool_can_pause_for_answers(agent, server):
    server.script(Call("ask"), "Done.")
    assert question(agent.say("Hello", "asking", ADA)) == "first?"
    assert question(agent.invoke(Command(resume="yes"), "asking", ADA)) == "second?"
    assert results(agent.invoke(Command(resume="no"), "asking", ADA)) == ["yes no"]


def test_reviews_can_be_conditional_and_pause_a_subagent_through_the_authors_middleware(agent, server, use):
    assert use(Call("pay", amount=5)) == ["paid 5"]
    server.script(Call("task", description="Pay.", subagent_type="clerk"), Call("pay", amount=500))
    [asked] = question(agent.say("Hello", "paying", ADA))["action_requests"]
    assert asked["description"] == "ada pays 500."
    server.script(lambda request: request.results[-1], "Done.")
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 50}}}
    assert results(agent.decide("paying", edit, caller=ADA))[0].startswith("paid 50\n")
    assert "You are the clerk." in server.requests[-2].system


def test_hooks_keep_state_jump_and_remove_messages(agent, server):
    server.script("Hi.")
    state = agent.say("Hello", "hooks", ADA)
    assert (state["steps"], state["by"]) == (1, "ada private")
    assert "_seen" not in state
    assert agent.say("stop", "hooks", ADA)["messages"][-1].text == "Stopped."
    server.script("Forgotten.")
    assert agent.say("forget", "hooks", ADA)["messages"][0].text == "Hi."


def test_middleware_can_change_replace_and_retry_a_model_call(agent, server):
    def answer(text):
        return agent.say(text, caller=ADA)["messages"][-1].text

    assert answer("canned") == "From a can."
    server.script("quiet", "Short.", Failure(400, "No."))
    assert (answer("edit"), answer("narrow")) == ("QUIET", "Short.")
    request = server.requests[-1]
    assert (request.model, request.system, request.tools) == ("gpt-5.4-mini", "Be brief.", ["ls", "add"])
    assert request.body["parallel_tool_calls"] is False
    assert answer("fall back") == "Polly: fall back"


def test_a_models_failure_passes_through_middleware_as_itself(agent, server):
    server.script(Failure(400, "Not today."))
    with pytest.raises(Exception, match="Not today") as raised:
        agent.say(caller=ADA)
    assert not isinstance(raised.value, process.NodeError)


def test_middleware_can_answer_or_change_a_tool_call_but_not_pass_the_gate(use):
    answered, moved, todos = use(
        Call("add", a=13),
        Call("write_file", file_path="/moved.txt", content="x"),
        Call("write_todos", todos=[{"content": "Plan", "status": "pending"}]),
    )
    assert answered == "Unlucky."
    assert moved.startswith("Refused.") and "/locked/a.txt" in moved
    assert "rror" not in todos


def test_langchains_own_middleware_works(use):
    assert "limit exceeded" in use(Call("shout", input="a"), Call("shout", input="b"))[1]


def test_a_javascript_model_calls_tools_and_streams(agent, server, use):
    declared, compiled = use(
        Call("task", description="actor", subagent_type="parrot"),
        Call("task", description="actor", subagent_type="compiled"),
    )
    assert declared == compiled == "Polly: ada"
    server.script(Failure(400, "No."))
    assert [part.text for part, _ in stream(agent, "fall back", "messages")] == ["Polly: ", "fall back", ""]


@pytest.mark.parametrize("by_tool", [False, True])
def test_a_structured_response_is_asked_for_again_until_it_fits(use, server, by_tool):
    def giving(total):
        return lambda request: (
            Call(request.tools[-1], total=total) if by_tool else json.dumps({"total": total})
        )

    task = Call("task", description="Sum.", subagent_type="tool-summer" if by_tool else "summer")
    assert use(task, giving("3" if by_tool else 3), giving(4)) == ['{"total":4}']
    assert ("was refused" if by_tool else "total: must be even") in server.requests[-2].user_texts[-1]


def test_memory_can_be_off_and_metadata_keeps_its_keys(agent, use, server):
    assert "no memory" in use(Call("write_file", file_path="/memories/user/a.md", content="x"))[0]
    assert agent.graph.config["metadata"]["camelCase"] == "kept"
