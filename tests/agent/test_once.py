"""A program that resumes its thread after a crash doesn't run a call again."""

import asyncio
import subprocess
import sys
from contextlib import aclosing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from benthic.agent.events import CUT_OFF
from support.dcode import write
from support.model_server import Call

PROGRAM = '''
import os, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from benthic import create_cli_agent

def pay() -> str:
    """Pays."""
    print("paid", flush=True)
    os._exit(9)

options = {"tools": [pay], "auto_approve": True}
with SqliteSaver.from_conn_string("steps.db") as saver:
    agent, _ = create_cli_agent("openai:local-coder", "agent", **options, checkpointer=saver)
    given = {"messages": [("user", "Pay.")]} if sys.argv[1] == "start" else None
    agent.invoke(given, {"configurable": {"thread_id": "1"}})
'''


@pytest.mark.parametrize("in_subagent", [False, True])
def test_a_call_that_a_crash_cut_off_is_reported_and_not_repeated(server, project, home, in_subagent):
    def run(how):
        env = server.env("chat") | {"HOME": str(home)}
        return subprocess.run(
            [sys.executable, program, how], cwd=project, env=env, capture_output=True, text=True
        )

    program = write(project / "program.py", PROGRAM)
    task = [Call("task", description="Pay.", subagent_type="general-purpose")] if in_subagent else []
    server.script(*task, Call("pay"), "It was cut off.", "So I hear.")
    assert run("start").stdout == "paid\n"
    resumed = run("resume")
    assert (resumed.returncode, resumed.stdout) == (0, ""), resumed.stderr
    assert "cut off" in server.requests[1 + in_subagent].results[0]


@pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)
def test_a_tool_may_ask_twice_and_a_replay_runs_it_anew(make_agent, server):
    def confirm() -> str:
        """Asks twice."""
        paid.append(interrupt("Sure?") + interrupt("Really?"))
        return "paid"

    def tip() -> str:
        """Pays."""
        paid.append("tip")
        return "paid"

    paid, agent = [], make_agent(tools=[confirm, tip], auto_approve=True)
    server.script(Call("confirm"), Call("tip"), "Done.", "Done again.")
    agent.say("go")
    agent.resume("a")
    agent.resume("b")
    before_tip = next(
        state for state in agent.graph.get_state_history(agent.config) if state.next == ("tools",)
    )
    agent.graph.invoke(None, before_tip.config)
    assert paid == ["ab", "tip", "tip"]


@pytest.mark.parametrize(
    "setting", ["number as thread", "task", "no saver of its own", "parent saves at exit"]
)
def test_a_call_runs_at_once_wherever_the_graph_is_used(make_agent, server, setting):
    def tip() -> str:
        """Pays."""
        return "paid"

    saver = {"number as thread": InMemorySaver(), "no saver of its own": False}.get(setting)
    graph = make_agent(tools=[tip], auto_approve=True, checkpointer=saver).graph
    given, config = {"messages": [("user", "go")]}, {"configurable": {"thread_id": 1}}
    server.script(Call("tip"), "Done.")
    if setting == "number as thread":
        graph.invoke(given, config)
    elif setting == "task":
        work = task(lambda: graph.invoke(given) and None)
        entrypoint(checkpointer=InMemorySaver())(lambda _: work().result()).invoke(1, config)
    else:
        own = None if saver is False else "sync"
        parent = StateGraph(MessagesState).add_node("a", lambda _: graph.invoke(given, durability=own) and {})
        durability = "exit" if setting == "parent saves at exit" else "async"
        parent.set_entry_point("a").compile(InMemorySaver()).invoke(given, config, durability=durability)
    assert server.requests[-1].results == ["paid"]


def leave_a_step_unfinished(make_agent, server, **options):
    """Cancels a run when two of a reply's three calls have finished."""

    async def linger() -> str:
        """Never ends."""
        await asyncio.Event().wait()

    async def run():
        given, finished = {"messages": [("user", "go")]}, 0
        async with aclosing(agent.graph.astream(given, agent.config, **options)) as updates:
            async for update in updates:
                if (finished := finished + ("tools" in update)) == 2:
                    break

    agent = make_agent(tools=[linger], auto_approve=True)
    plan = Call("write_todos", todos=[{"content": "Pay", "status": "completed"}])
    server.script([Call("execute", command="echo paid"), plan, Call("linger")], "Done.", "Again.")
    asyncio.run(run())
    return agent


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("method", ["invoke", "stream", "ainvoke", "astream"])
def test_a_new_message_keeps_the_results_of_calls_that_had_finished(make_agent, server, method, durability):
    async def finish(begun):
        return await begun if method == "ainvoke" else [each async for each in begun]

    agent = leave_a_step_unfinished(make_agent, server, durability=durability)
    graph = agent.graph.with_config(agent.config)
    begun = getattr(graph, method)({"messages": [("user", "and now?")]})
    asyncio.run(finish(begun)) if method.startswith("a") else list(begun)
    paid, _, lingered = server.requests[-1].results
    assert paid.startswith("paid") and lingered == CUT_OFF
    state = agent.say("more")
    assert " ".join(each.type for each in state["messages"]) == "human ai tool tool human ai human ai"
    assert state["todos"] == [{"content": "Pay", "status": "completed"}]


def test_a_stream_that_is_left_open_ends_quietly(make_agent, caplog):
    async def begin():
        await anext(stream)

    agent = make_agent()
    stream = agent.graph.astream({"messages": [("user", "go")]}, agent.config, stream_mode="values")
    asyncio.run(begin())
    assert not caplog.records


def test_a_branch_from_an_earlier_checkpoint_gets_no_later_results(make_agent, server):
    agent = leave_a_step_unfinished(make_agent, server)
    earlier = next(each for each in agent.graph.get_state_history(agent.config) if each.next == ("model",))
    agent.graph.invoke({"messages": [("user", "instead")]}, earlier.config)
    assert server.requests[-1].results == []


def test_a_new_message_after_a_crash_keeps_them_too(server, project, home):
    command = [sys.executable, write(project / "program.py", PROGRAM), "start"]
    env = server.env("chat") | {"HOME": str(home)}
    # The second call ends the process, once the first one's result is stored.
    stored = "select 1 from writes where channel = 'messages' and instr(value, 'Exit code 0')"
    wait = f"import sqlite3\nwhile not sqlite3.connect('steps.db').execute({stored!r}).fetchone(): pass"
    crash = f"{sys.executable} {write(project / 'wait.py', wait)}; kill -9 $PPID"
    server.script([Call("execute", command="echo paid"), Call("execute", command=crash)], "Done.")
    assert [subprocess.run(command, cwd=project, env=env).returncode for _ in range(2)] == [-9, 0]
    paid, crashed = server.requests[-1].results
    assert paid.startswith("paid") and crashed == CUT_OFF
