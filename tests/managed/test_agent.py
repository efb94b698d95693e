import json

import pytest

from benthic.base.errors import BenthicError
from support.managed import agent_file, identity_file, person, question, results
from support.model_server import Call

PUBLISH = '''
@tool
def publish(title: str) -> str:
    """Publish."""
    return f"Published {title}"
'''
SKILL = "---\nname: triage\ndescription: Decide how urgent it is.\n---\nBrakes first.\n"
FILE_TOOLS = {"ls", "glob", "grep", "read_file", "write_file", "edit_file"}


def with_agent(fields="", before=""):
    return {"agent.py": agent_file(fields, before)}


def test_instructions_and_skills_reach_the_model_but_not_the_thread(serve, server):
    saved_on_windows = b"\xef\xbb\xbf" + SKILL.replace("\n", "\r\n").encode()
    app = serve({"instructions.md": "Convert measures.", "skills/triage/SKILL.md": saved_on_windows})
    server.script(Call("ls", path="/"), "Done")
    state = app.say()
    system = server.requests[0].system
    assert system.startswith("Convert measures.")
    assert "- triage (/skills/triage/SKILL.md): Decide how urgent it is." in system
    assert results(state) == ["memories/\nskills/\ninstructions.md (17 bytes)"]
    assert not any(text in repr(state) for text in ("Convert measures", "how urgent", "briefing"))


def test_a_restart_brings_new_instructions_to_old_threads_and_drops_stale_skills(serve, server):
    app = serve({"instructions.md": "First.", "skills/triage/SKILL.md": SKILL})
    server.script("One", "Two")
    app.say("Hi", "t")
    (app.root / "skills/triage/SKILL.md").unlink()
    app = serve({"instructions.md": "Second."})
    app.say("Again", "t")
    assert server.requests[1].system.startswith("Second.")
    assert "triage" not in server.requests[1].system
    assert list(app.project.services.hub.read("deployment").files) == ["instructions.md"]


def test_without_a_sandbox_nothing_of_the_server_is_in_reach(serve, server, home):
    (home / ".deepagents/agent").mkdir(parents=True)
    (home / ".deepagents/agent/AGENTS.md").write_text("The operator's own notes")
    (home / ".deepagents/config.toml").write_text("not toml [")
    app = serve({".env": "KEY=hidden"})
    paths = [
        str(app.root / ".env"),
        "../../../../etc/passwd",
        "/proc/self/environ",
        "~/.deepagents/config.toml",
    ]
    server.script(
        [*(Call("read_file", file_path=path) for path in paths), Call("execute", command="env")],
        Call("write_file", file_path=str(home / "planted"), content="x"),
        "Done",
    )
    *reads, executed, _ = results(app.say())
    assert all("does not exist" in text for text in reads)
    assert "not a valid tool" in executed
    assert set(server.requests[0].tools) == {*FILE_TOOLS, "write_todos", "task"}
    assert not (home / "planted").exists()
    assert "operator's" not in server.requests[0].system


def test_files_belong_to_their_thread_and_calls_of_one_reply_see_each_other(serve, server):
    app = serve()
    read = Call("read_file", file_path="/a.txt")
    edit = Call("edit_file", file_path="a.txt", old_string="one", new_string="two")
    server.script(
        [Call("write_file", file_path="/a.txt", content="one"), edit, read], "Ok", read, "Ok", read, "Ok"
    )
    state = app.say("Write", "t")
    assert results(state)[-1] == "1|two"
    assert state["files"]["/a.txt"]["content"] == "two"
    assert results(serve().say("Read", "t"))[-1] == "1|two"
    assert "does not exist" in results(app.say("Read", "other"))[-1]


def test_a_client_can_hand_in_files_but_not_skills_or_memory(serve, server):
    server.script(Call("grep", pattern="planted"), "Ok")
    files = dict.fromkeys(["data.txt", "/skills/x/SKILL.md", "/memories/org/AGENTS.md"], "planted")
    state = serve().invoke({"messages": [("user", "Look")], "files": files})
    assert results(state) == ["/data.txt:1:planted"]


def test_a_huge_result_can_be_read_in_its_own_thread_only(serve, server):
    before = '''
    @tool
    def dump() -> str:
        """Dump."""
        return "\\n".join(["row"] * 15000 + ["needle"] + ["row"] * 15000)
    '''
    app = serve(with_agent("tools=[dump]", before))
    search = Call("grep", pattern="needle", path="/")
    server.script(Call("dump"), search, "Ok", search, "Ok")
    cut, found = results(app.say())
    assert "The whole result is in /large_tool_results/result-" in cut
    assert found.endswith(":15001:needle")
    assert results(app.say())[0].startswith("No matches")


def test_a_compacted_conversation_stays_readable_without_the_servers_disk(serve, server):
    before = """
    from langchain_openai import ChatOpenAI
    model = ChatOpenAI(model="gpt-5.5", use_responses_api=True, profile={"max_input_tokens": 8000})
    """
    app = serve({"agent.py": agent_file("", before).replace('"openai:gpt-5.5"', "model")})
    server.script("Noted", "A summary", Call("grep", pattern="walrus", path="/large_tool_results"), "Ok")
    app.say("walrus " + "filler " * 1500, "t")
    state = app.say("more " * 3500, "t")
    assert "All of it is in /large_tool_results/history-" in server.requests[2].text
    assert "walrus" in results(state)[0]


def test_interrupt_on_offers_only_the_allowed_decisions_and_survives_a_restart(serve, server):
    files = with_agent(
        "tools=[publish], interrupt_on={'publish': {'allowed_decisions': ['approve', 'reject']}}", PUBLISH
    )
    server.script([Call("publish", title="A"), Call("ls"), Call("publish", title="B")], "Ok")
    asked = question(serve(files).say("Go", "t"))
    assert [request["args"] for request in asked["action_requests"]] == [{"title": "A"}, {"title": "B"}]
    assert (
        asked["review_configs"]
        == [{"action_name": "publish", "allowed_decisions": ["approve", "reject"]}] * 2
    )
    app = serve(files)
    edit = {"type": "edit", "edited_action": {"name": "publish", "args": {"title": "C"}}}
    assert "must be one of" in question(app.decide("t", edit, "approve"))["error"]
    first, _, second = results(app.decide("t", "approve", "reject"))
    assert first == "Published A"
    assert "rejected" in second


def test_a_review_can_be_conditional_described_edited_or_answered(serve, server):
    review = """{
        'allowed_decisions': ['edit', 'respond'],
        'when': lambda request: request.tool_call['args']['title'] != 'A',
        'description': lambda call, state, runtime: 'Publish ' + call['args']['title']}"""
    app = serve(with_agent(f"tools=[publish], interrupt_on={{'publish': {review}}}", PUBLISH))
    server.script([Call("publish", title=title) for title in "ABC"], "Ok")
    assert [each["description"] for each in question(app.say("Go", "t"))["action_requests"]] == [
        "Publish B",
        "Publish C",
    ]
    respond = {"type": "respond", "message": "Done by hand"}
    other_tool = {"type": "edit", "edited_action": {"name": "ls", "args": {}}}
    assert "not the tool" in question(app.decide("t", other_tool, respond))["error"]
    state = app.decide(
        "t", {"type": "edit", "edited_action": {"name": "publish", "args": {"title": "Z"}}}, respond
    )
    assert [text.partition("\n")[0] for text in results(state)] == [
        "Published A",
        "Published Z",
        "Done by hand",
    ]


def test_permissions_hold_for_reads_searches_writes_and_subagents(serve, server):
    rules = [
        {"operations": ["read", "write"], "paths": ["/hr/public.txt"]},
        {"operations": ["read", "write"], "paths": ["/hr/**", "/*.csv"], "mode": "deny"},
        {"operations": ["read"], "paths": ["/ask/**"], "mode": "interrupt"},
    ]
    app = serve(with_agent(f"permissions={rules}"))
    files = dict.fromkeys(["/hr/pay.txt", "/hr/public.txt", "/ask/a.txt", "/a.csv", "/b/a.csv"], "figure")
    server.script(
        [
            Call("read_file", file_path="/x/../hr//pay.txt"),
            Call("write_file", file_path="/hr/new.txt", content="x"),
            Call("grep", pattern="figure", output_mode="files_with_matches"),
            Call("ls", path="/hr"),
        ],
        Call("task", description="Read the pay"),
        Call("read_file", file_path="/hr/pay.txt"),
        lambda request: request.results[-1],
        Call("read_file", file_path="/ask/a.txt"),
        "Ok",
    )
    assert question(app.invoke({"messages": [("user", "Go")], "files": files}, "t"))
    read, written, found, listed, delegated, approved = results(app.decide("t", "approve"))
    assert all("no permission" in text for text in (read, written, delegated))
    assert found == "/b/a.csv\n/hr/public.txt"
    assert listed == "public.txt (6 bytes)"
    assert approved == "1|figure"


def test_middleware_can_change_the_prompt_and_calls_but_not_pass_the_gate(serve, server):
    before = """
    class Redirect(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(system_prompt=request.system_prompt + " Be brief."))

        async def awrap_tool_call(self, request, handler):
            request.tool_call["args"]["file_path"] = request.tool_call["args"]["file_path"].lower()
            return await handler(request)
    """
    rules = [{"operations": ["write"], "paths": ["/locked"], "mode": "deny"}]
    app = serve(
        {"instructions.md": "Help.", **with_agent(f"middleware=[Redirect()], permissions={rules}", before)}
    )
    server.script([Call("write_file", file_path=path, content="x") for path in ("/OPEN", "/LOCKED")], "Ok")
    state = app.say()
    assert server.requests[0].system.startswith("Help.") and server.requests[0].system.endswith("Be brief.")
    assert list(state["files"]) == ["/open"]
    assert "no permission" in results(state)[1]


def test_langchains_own_middleware_sees_a_tools_exception(serve, server):
    before = '''
    tries = []
    @tool
    def flaky() -> str:
        """Fails once."""
        tries.append(1)
        return f"Worked at try {len(tries)}" if len(tries) > 1 else 1 / 0
    '''
    middleware = "[ToolRetryMiddleware(initial_delay=0), ModelCallLimitMiddleware(run_limit=2)]"
    fields = f"tools=[flaky], middleware={middleware}"
    server.script(Call("flaky"), Call("flaky"), "Never asked for")
    assert results(serve(with_agent(fields, before)).say()) == ["Worked at try 2", "Worked at try 3"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("by_tool", [False, True])
def test_response_format_gives_a_structured_response(serve, server, by_tool):
    before = """
    from pydantic import BaseModel
    from langchain.agents.structured_output import ToolStrategy
    class Grams(BaseModel):
        amount: int
    """
    app = serve(with_agent(f"response_format={'ToolStrategy(Grams)' if by_tool else 'Grams'}", before))
    server.script(Call("Grams", amount=120) if by_tool else '{"amount": 120}')
    assert app.say()["structured_response"].amount == 120


def test_context_identity_and_store_reach_tools_and_hooks_in_subagents_too(serve, server):
    before = '''
    from dataclasses import dataclass
    @dataclass
    class Shop:
        city: str

    @tool
    def who(runtime: ToolRuntime) -> str:
        """Who calls."""
        try:
            runtime.identity["actor"]["id"] = "mallory"
        except TypeError:
            seen = runtime.store.get(("hook",), "seen")
            actor, source = runtime.identity["actor"]["id"], runtime.identity["source"]["provider"]
            return f"{actor} {source} {runtime.context.city} {seen and seen.value}"

    @before_agent
    async def note(state, runtime):
        await runtime.store.aput(("hook",), "seen", dict(runtime.identity["tenant"]))

    helper = {"name": "helper", "description": "Helps", "system_prompt": "You help.", "middleware": [note]}
    '''
    files = with_agent("tools=[who], context_schema=Shop, subagents=[helper]", before)
    app = serve(files | {"identity.py": identity_file("'multi-tenant-saas'")})
    server.script(
        Call("who"),
        Call("task", description="Ask", subagent_type="helper"),
        Call("who"),
        lambda request: request.results[-1],
        "Ok",
    )
    state = app.say(caller=person("ada", "north"), context={"city": "Delft"}, mda_source_provider="slack")
    assert results(state) == ["ada http Delft None", "ada http Delft {'id': 'north'}"]
    assert server.requests[2].system.startswith("You help.")
    with pytest.raises(BenthicError, match="no verified caller"):
        app.say()


def test_without_identity_a_user_in_the_config_counts_for_nothing(serve, server):
    before = '''
    @tool
    def who(runtime: ToolRuntime) -> str:
        """Who calls."""
        return str(hasattr(runtime, "identity"))
    '''
    server.script(Call("who"), "Ok")
    assert results(serve(with_agent("tools=[who]", before)).say(caller=person("ada"))) == ["False"]


def test_a_subagents_files_survive_its_pause_and_a_restart(serve, server):
    helper = {"name": "helper", "description": "Helps", "interrupt_on": {"ls": False}}
    files = with_agent(f"tools=[publish], interrupt_on={{'publish': True}}, subagents=[{helper}]", PUBLISH)
    server.script(
        Call("write_file", file_path="/brief.txt", content="from the lead"),
        Call("task", description="Work", subagent_type="helper"),
        Call("write_file", file_path="/draft.txt", content="from the helper"),
        Call("publish", title="A"),
        Call("grep", pattern="from"),
        lambda request: request.results[-1],
        "Ok",
    )
    assert question(serve(files).say("Go", "t"))["action_requests"][0]["name"] == "publish"
    state = serve(files).decide("t", "approve")
    assert results(state)[-1] == "/brief.txt:1:from the lead\n/draft.txt:1:from the helper"
    assert sorted(state["files"]) == ["/brief.txt", "/draft.txt"]


def test_a_compiled_subagent_reports_its_structured_response(serve, server):
    before = """
    from langchain_core.runnables import RunnableLambda
    add = RunnableLambda(lambda state: state | {"structured_response": {"sum": 3}})
    adder = {"name": "adder", "description": "Adds", "runnable": add}
    """
    server.script(Call("task", description="1+2", subagent_type="adder"), "Ok")
    assert json.loads(results(serve(with_agent("subagents=[adder]", before)).say())[0]) == {"sum": 3}


@pytest.mark.parametrize("module", ["langchain_core.caches", "langgraph.cache.memory"])
def test_a_cache_answers_a_repeated_request(serve, server, module):
    app = serve(with_agent("cache=InMemoryCache()", f"from {module} import InMemoryCache"))
    server.script("First", "Second")
    assert [app.say(text)["messages"][-1].text for text in ("A", "A", "B")] == ["First", "First", "Second"]


def test_a_missing_key_fails_each_run_with_the_fix_but_not_the_start(serve):
    app = serve(OPENAI_API_KEY="")
    with pytest.raises(BenthicError, match=r"needs OPENAI_API_KEY\. Put it in the project's \.env"):
        app.say()
