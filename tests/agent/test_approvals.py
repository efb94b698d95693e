import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.types import Overwrite

from benthic.agent.events import CUT_OFF, UNANSWERED
from support.dcode import write
from support.model_server import Call

pytestmark = pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)


def writing(name, content="new\n"):
    return Call("write_file", file_path=name, content=content)


def test_one_interrupt_covers_a_reply_and_nothing_changes_before_it(make_agent, server, project):
    server.script(
        [writing("a"), Call("ls", path="."), writing("b"), Call("shell", command="touch c")], "Done."
    )
    agent = make_agent()
    (pause,) = agent.say("go")["__interrupt__"]

    requests = pause.value["action_requests"]
    assert [request["name"] for request in requests] == ["write_file", "write_file", "execute"]
    assert (
        requests[0]["args"] == {"file_path": "a", "content": "new\n"}
        and "+new" in requests[0]["preview"]["diff"]
    )
    assert pause.value["review_configs"][2] == {
        "action_name": "execute",
        "allowed_decisions": ["approve", "edit", "reject"],
    }
    assert [entry.name for entry in project.iterdir()] == [".git"]

    edit = {"type": "edit", "edited_action": {"name": "execute", "args": {"command": "touch d"}}}
    agent.decide("approve", {"type": "reject", "message": "not b"}, edit)
    assert sorted(entry.name for entry in project.iterdir()) == [".git", "a", "d"]
    _, _, rejected, edited = server.requests[-1].results
    assert "not b" in rejected and "touch d" in edited and not server.rejections


def test_an_approval_does_not_follow_a_link_that_moved(make_agent, server, project, tmp_path):
    outside = write(tmp_path / "outside", "safe\n")
    server.script(writing("a"), "Done.")
    agent = make_agent()
    agent.say("go")
    (project / "a").symlink_to(outside)
    agent.decide("approve")
    assert outside.read_text() == "safe\n" and "fresh approval" in server.requests[-1].results[0]


def test_nobody_is_asked_about_an_edit_that_cannot_work(make_agent, server, project):
    write(project / "a", "one\n")
    write(project / ".env", "TOKEN=hunter2\n")
    miss = {"old_string": "TOKEN=hunter", "new_string": "TOKEN=hunter"}
    server.script(Call("edit_file", file_path="a", **miss), Call("edit_file", file_path=".env", **miss))
    (pause,) = make_agent().say("go")["__interrupt__"]
    assert pause.value["action_requests"][0]["args"]["file_path"] == ".env"
    assert "hunter2" not in server.requests[-1].text


def test_a_link_named_as_a_secret_is_asked_about_before_an_edit_is_tried(make_agent, server, project):
    (project / ".env").symlink_to(write(project / "values", "PIN=1234\n"))
    server.script(Call("edit_file", file_path=".env", old_string="PIN=9", new_string="PIN=0"), "Done.")
    assert "__interrupt__" in make_agent().say("go")


def test_a_malformed_answer_runs_nothing_and_can_be_given_again(make_agent, server, project):
    server.script(writing("a"), "Done.")
    agent = make_agent()
    agent.say("go")
    (pause,) = agent.decide("yes")["__interrupt__"]
    assert "not a decision" in pause.value["error"] and not (project / "a").exists()
    agent.decide("approve")
    assert (project / "a").exists()


def test_a_new_message_instead_of_a_decision_leaves_a_valid_thread(make_agent, server, project):
    server.script(writing("a"), "Fine.")
    agent = make_agent()
    agent.say("go")
    assert agent.say("never mind")["messages"][-1].text == "Fine."
    assert not (project / "a").exists() and not server.rejections


def test_a_new_message_instead_of_a_decision_tells_the_model_that_nothing_ran(make_agent, server):
    server.script([writing("a"), Call("ls", path=".")], "Fine.", "Still fine.")
    agent = make_agent()
    agent.say("go")
    agent.say("never mind")
    state = agent.say("more")
    assert [request.results for request in server.requests[1:]] == [[UNANSWERED] * 2] * 2
    assert " ".join(each.type for each in state["messages"]) == "human ai tool tool human ai human ai"


def test_a_program_may_give_a_waiting_call_its_result_itself(make_agent, server):
    server.script(writing("a"), "Fine.")
    agent = make_agent()
    (call,) = agent.say("go")["messages"][-1].tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Skipped."}
    state = agent.graph.invoke({"messages": [result, ("user", "never mind")]}, agent.config)
    assert [each.text for each in state["messages"] if each.type == "tool"] == ["Skipped."]


@pytest.mark.parametrize("overwrite", [Overwrite, lambda messages: {"__overwrite__": messages}])
def test_a_program_may_overwrite_a_thread_that_waits(make_agent, server, overwrite):
    server.script(writing("a"), "Fine.")
    agent = make_agent()
    agent.say("go")
    state = agent.graph.invoke({"messages": overwrite([HumanMessage("afresh")])}, agent.config)
    assert [each.text for each in state["messages"]] == ["afresh", "Fine."]


@pytest.mark.parametrize("edit", [RemoveMessage, lambda id: AIMessage("No.", id=id)])
def test_a_waiting_reply_that_a_program_takes_back_leaves_no_result(make_agent, server, edit):
    server.script(writing("a"), "Fine.")
    agent = make_agent()
    reply = agent.say("go")["messages"][-1]
    state = agent.graph.invoke({"messages": [edit(reply.id), ("user", "never mind")]}, agent.config)
    assert "tool" not in [each.type for each in state["messages"]]


def test_a_subagent_that_is_left_at_its_question_may_have_had_an_effect(make_agent, server):
    server.script(Call("task", description="job"), writing("a"), "Fine.")
    agent = make_agent()
    agent.say("go")
    agent.decide("approve")
    agent.say("never mind")
    assert server.requests[-1].results == [CUT_OFF]


def test_subagents_ask_too(make_agent, server, project):
    def respond(request):
        job = request.user_texts[0]
        if request.results:
            return f"{job} finished"
        return [Call("task", description=name) for name in "ab"] if job == "go" else writing(job)

    server.respond = respond
    agent = make_agent()
    agent.say("go")
    pauses = agent.decide("approve", "approve")["__interrupt__"]
    kinds = {"a": "approve", "b": "reject"}
    agent.resume(
        {p.id: {"decisions": [{"type": kinds[p.value["action_requests"][0]["subject"]]}]} for p in pauses}
    )
    assert (project / "a").exists() and not (project / "b").exists()
    assert server.requests[-1].results == ["a finished", "b finished"]


def test_ask_user_pauses_for_answers_and_repeats_no_other_call(make_agent, server, project):
    question = {"question": "Which?", "type": "multiple_choice", "choices": [{"value": "red"}, "blue"]}
    server.script([Call("execute", command="echo x >> runs"), Call("ask_user", questions=[question])], "OK.")
    agent = make_agent(auto_approve=True)
    (pause,) = agent.say("go")["__interrupt__"]
    assert pause.value["questions"][0]["choices"] == [{"value": "red"}, {"value": "blue"}]
    agent.resume({"answers": ["blue"]})
    assert server.requests[-1].results[1] == "Q: Which?\nA: blue" and (project / "runs").read_text() == "x\n"


def test_an_answer_of_zero_is_an_answer(make_agent, server):
    server.script(Call("ask_user", questions=[{"question": text} for text in "ABC"]), "OK.")
    agent = make_agent()
    agent.say("go")
    agent.resume({"answers": [0, [1, 2], None]})
    assert server.requests[-1].results == ["Q: A\nA: 0\n\nQ: B\nA: 1, 2\n\nQ: C\nA: (no answer)"]


@pytest.mark.parametrize("at_first", [None, "one\n"])
def test_an_approval_covers_only_the_diff_that_it_showed(make_agent, server, project, at_first):
    if at_first:
        (project / "q").write_text(at_first)
    server.script(Call("write_file", file_path="q", content="model\n"), "Done.")
    agent = make_agent()
    agent.say("go")
    (project / "q").write_text("saved meanwhile\n")
    agent.decide("approve")
    assert (project / "q").read_text() == "saved meanwhile\n"
    assert "changed since the user saw" in server.requests[-1].results[0]


def test_approved_edits_to_one_file_all_land_although_they_move_each_other(make_agent, server, project):
    (project / "q").write_text("a\nb\n")
    edits = [("a", "a1\na2"), ("b", "c")]
    server.script([Call("edit_file", file_path="q", old_string=o, new_string=n) for o, n in edits], "Done.")
    agent = make_agent()
    agent.say("go")
    agent.decide("approve", "approve")
    assert (project / "q").read_text() == "a1\na2\nc\n"
