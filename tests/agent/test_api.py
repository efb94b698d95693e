import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel

from benthic import SHELL_ALLOW_ALL, BenthicError, CompositeBackend, ProjectContext, create_cli_agent
from support.dcode import is_running, wait_until, write
from support.model_server import Call

WRITE = Call("write_file", file_path="a.txt", content="hello\n")


def test_the_signature_has_the_documented_parameters():
    assert " ".join(inspect.signature(create_cli_agent).parameters) == (
        "model assistant_id tools sandbox sandbox_type system_prompt interactive auto_approve "
        "interrupt_shell_only shell_allow_list enable_ask_user enable_memory enable_skills enable_shell "
        "checkpointer mcp_server_info cwd project_context async_subagents effort remind_to_check middleware"
    )


@pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)
def test_auto_approve_runs_everything(make_agent, server):
    agent = make_agent(auto_approve=True, checkpointer=None)
    todos = [{"content": "Say hello", "status": "completed"}]
    server.script([WRITE, Call("execute", command="cat a.txt"), Call("write_todos", todos=todos)], "Done.")
    state = agent.say("go")

    assert isinstance(agent.graph, Pregel) and isinstance(agent.backend, CompositeBackend)
    assert agent.graph.checkpointer is None
    assert state.keys() == {"messages", "todos"} and state["todos"] == todos
    assert state["messages"][-1].text == "Done." and "hello" in server.requests[-1].results[1]
    assert agent.backend.execute("cat a.txt").output.strip() == "hello"


def test_it_is_the_agent_that_dcode_runs(make_agent, dcode, server, monkeypatch):
    server.script("One.", "Two.")
    path = "/usr/bin:/bin"
    dcode("-n", "hello", "--auto-approve", wire="chat", env={"PATH": path})
    monkeypatch.setenv("PATH", path)
    make_agent(auto_approve=True, interactive=False).say("hello")
    only_dcode_keeps_threads = b" and this project's earlier conversations"
    command, program = (json.loads(r.raw.replace(only_dcode_keeps_threads, b"")) for r in server.requests)
    assert (command["messages"], command["tools"]) == (program["messages"], program["tools"])


def test_model_may_be_an_object(make_agent, server):
    server.script("Hi.")
    make_agent(model=ChatAnthropic(model="claude-sonnet-5-5", base_url=server.url, api_key=server.key)).say(
        "hi"
    )
    assert server.requests[0].wire == "anthropic"


def test_assistant_id_owns_a_memory_folder_and_cannot_leave_it(make_agent, server, home):
    memory = home / ".deepagents" / "backend-dev" / "memories" / "api.md"
    server.script(Call("write_file", file_path=str(memory), content="snake_case\n"), "Saved.")
    assert "__interrupt__" not in make_agent(assistant_id="backend-dev").say("remember")
    assert memory.read_text() == "snake_case\n" and "backend-dev" in server.requests[0].system
    with pytest.raises(BenthicError, match="name"):
        make_agent(assistant_id="../elsewhere")


@pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)
def test_tools_may_be_functions_tools_or_schemas(make_agent, server):
    def double(n: int) -> int:
        """Doubles."""
        return 2 * n

    @tool
    def ls() -> str:
        """Stands in for the built-in tool."""
        raise RuntimeError("mine")

    schema = {"type": "function", "function": {"name": "remote", "parameters": {"type": "object"}}}
    server.script([Call("double", n=21), Call("ls")], "Done.")
    make_agent(tools=[double, ls, schema]).say("go")
    assert (
        server.requests[-1].results == ["42", "RuntimeError: mine"] and "remote" in server.requests[0].tools
    )


def test_the_prompt_follows_interactive_unless_overridden(make_agent, server, project):
    server.respond = lambda _: "OK."
    for options in ({}, {"interactive": False}, {"interactive": False, "system_prompt": "Be a $pirate."}):
        make_agent(**options).say("hi")
    interactive, headless, custom = (request.system for request in server.requests)
    assert "Nobody can answer" in headless and "Nobody can answer" not in interactive
    assert str(project) in interactive and custom.startswith("Be a $pirate.") and "Benthic" not in custom


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ({"enable_shell": False}, {"execute", "read_job", "write_job", "stop_job"}),
        ({"enable_ask_user": False}, {"ask_user"}),
        ({"interactive": False}, {"ask_user"}),
    ],
)
def test_switches_remove_their_tools(make_agent, server, options, gone):
    server.script("OK.", "OK.")
    make_agent().say("hi")
    make_agent(**options).say("hi")
    assert set(server.requests[0].tools) - set(server.requests[1].tools) == gone
    assert "web_search" not in server.requests[0].tools


def test_a_disabled_shell_is_not_reached_by_its_other_name(make_agent, server, project):
    server.script(Call("shell", command="touch ran"), "OK.")
    make_agent(enable_shell=False, auto_approve=True).say("go")
    assert not (project / "ran").exists()


def test_interrupt_shell_only_checks_commands_inline(make_agent, server, project, monkeypatch):
    monkeypatch.setenv("DEEPAGENTS_CODE_SHELL_ALLOW_LIST", "touch")
    for given, outcomes in ((["cat"], [True, False]), (None, [False, True])):
        server.script(
            [WRITE, Call("execute", command="cat a.txt"), Call("execute", command="touch b")], "OK."
        )
        assert "__interrupt__" not in make_agent(interrupt_shell_only=True, shell_allow_list=given).say("go")
        assert [not text.startswith("Refused") for text in server.requests[-1].results] == [True, *outcomes]


def test_interrupt_shell_only_has_no_effect_with_all_or_auto_approve(make_agent, server, project):
    server.script(WRITE, Call("execute", command="touch b"), "OK.")
    assert "__interrupt__" in make_agent(interrupt_shell_only=True, shell_allow_list=SHELL_ALLOW_ALL).say(
        "go"
    )
    make_agent(interrupt_shell_only=True, shell_allow_list=["ls"], auto_approve=True).say("go")
    assert (project / "b").exists()


def test_a_checkpointer_carries_a_thread_to_another_agent(make_agent, server, project):
    saver = InMemorySaver()
    first, second = make_agent(checkpointer=saver), make_agent(checkpointer=saver)
    second.config = first.config
    server.script(WRITE, "Done.")
    first.say("go")
    assert second.decide("approve")["messages"][0].text == "go" and (project / "a.txt").exists()


def test_project_context_sets_the_folder_and_the_projects_edge(make_agent, server, project, tmp_path):
    server.script(Call("write_file", file_path="../above.txt", content=""), "OK.")
    context = ProjectContext(user_cwd=project, project_root=tmp_path)
    make_agent(cwd=None, project_context=context, interrupt_shell_only=True).say("go")
    assert (tmp_path / "above.txt").exists()


def test_two_agents_with_different_folders_share_a_process(make_agent, server, tmp_path):
    calls = [Call("read_file", file_path="name"), Call("execute", command="cat name")]
    server.respond = lambda request: " ".join(request.results) if request.results else calls
    agents = [
        make_agent(cwd=write(tmp_path / n / "name", n).parent, auto_approve=True) for n in ("east", "west")
    ]
    with ThreadPoolExecutor() as pool:
        east, west = pool.map(lambda agent: agent.say("go")["messages"][-1].text, agents)
    assert (east.count("east"), east.count("west"), west.count("west")) == (2, 0, 2)


def test_cancelling_an_async_run_ends_its_command_and_the_thread_goes_on(make_agent, server, project):
    agent = make_agent(auto_approve=True)
    server.script(Call("execute", command="echo $$ > pid.tmp; mv pid.tmp pid; sleep 100"), "Went on.")

    async def cancel():
        run = asyncio.create_task(agent.graph.ainvoke({"messages": "go"}, agent.config))
        await asyncio.to_thread(wait_until, (project / "pid").exists)
        run.cancel()

    asyncio.run(cancel())
    wait_until(lambda: not is_running(int((project / "pid").read_text())))
    assert agent.say("go on")["messages"][-1].text == "Went on." and not server.rejections


def test_each_run_may_have_an_event_loop_of_its_own(make_agent, server, monkeypatch):
    for name, value in server.env("responses").items():
        monkeypatch.setenv(name, value)
    server.respond = lambda request: "Done."
    first, second = (make_agent(model="gpt-5.2", checkpointer=None).graph for _ in range(2))
    for graph in (first, first, second, first):
        assert asyncio.run(graph.ainvoke({"messages": "go"}))["messages"][-1].text == "Done."
    assert len(server.requests) == 4


def test_a_result_that_would_flood_the_window_goes_to_a_file(make_agent, server):
    whole = "".join(f"row {number}\n" for number in range(50_000))

    def dump() -> str:
        """Dump the table."""
        return whole

    server.script(Call("dump"), "Done.")
    make_agent(tools=[dump]).say("go")
    (result,) = server.requests[-1].results
    assert len(result) < 10_000 and "row 0" in result and "row 49999" in result
    assert Path(result.rpartition("is in ")[2].removesuffix(".]")).read_text() == whole


def test_the_error_of_a_callers_tool_carries_no_secret(make_agent, server, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "tok-4f9a8b7c")

    def bill() -> str:
        """Send the bill."""
        raise RuntimeError("401 for https://billing.example/?token=tok-4f9a8b7c")

    server.script(Call("bill"), "Done.")
    make_agent(tools=[bill]).say("go")
    assert server.requests[-1].results == [
        "RuntimeError: 401 for https://billing.example/?token=[masked secret BILLING_TOKEN]"
    ]


def test_a_caller_sees_the_reminder_to_check_and_can_turn_it_off(make_agent, server, tmp_path):
    edit = Call("write_file", file_path="a.py", content="x = 1\n")
    server.script(edit, "I set x.", "There are no tests.", edit, "I set x.")
    agent = make_agent(auto_approve=True)
    *chunks, (_, state) = agent.graph.stream(
        {"messages": "go"}, agent.config, stream_mode=["custom", "values"]
    )
    assert any(chunk.get("benthic") == "notice" and "a.py" in chunk["text"] for _, chunk in chunks)
    assert state["messages"][-2].response_metadata["benthic"]["note"] == "unchecked"
    assert state["messages"][-1].text == "I set x.\n\nThere are no tests."

    agent = make_agent(auto_approve=True, remind_to_check=False, cwd=tmp_path)
    assert agent.say("go")["messages"][-1].text == "I set x." and len(server.requests) == 5


def test_a_providers_own_error_is_raised_with_its_cause_and_fix_as_a_note(make_agent, server):
    server.key = "another"
    with pytest.raises(openai.AuthenticationError) as raised:
        make_agent(model="gpt-5.2").say("hi")
    assert "Check OPENAI_API_KEY" in raised.value.__notes__[0]


def test_a_callers_tool_gets_the_list_that_the_model_sent_as_text(make_agent, server):
    def total(numbers: list[int], label: str) -> str:
        """Adds up."""
        return f"{label} {sum(numbers)}"

    server.script(Call("total", numbers="[1, 2]", label="[3]"), "Done.")
    make_agent(tools=[total], model="gpt-5.2", effort="High").say("add")
    assert (
        server.requests[-1].results == ["[3] 3"] and server.requests[-1].body["reasoning"]["effort"] == "high"
    )
