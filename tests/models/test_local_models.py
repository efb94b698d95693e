"""Fussy servers, and the slips of the models that they serve."""

import json

import pytest
from langchain_core.messages import AIMessage

from benthic.agent import events
from benthic.agent.replies import mend
from support import mcp_setup
from support.mcp_server import entry, takes, tool
from support.model_server import WIRES, Call, Failure, Reply

WRITE = Call("write_file", file_path="real.md", content="hi")
PRINTED_CALLS = {
    "xml": "<function=write_file>\n<parameter=file_path>out.md</parameter>\n"
    "<parameter=content>hi</parameter>\n</function>",
    "json": '<tool_call>{"name": "write_file", "arguments": {"file_path": "out.md", "content": "hi"}}'
    "</tool_call>",
}


def test_a_server_with_strict_roles_can_be_resumed_after_a_tool_result(dcode, server):
    server.local.strict_roles = True
    server.script(Call("ls", path="."), "Resumed.")
    dcode("-n", "go", "--max-turns", 1, wire="chat", code=124)
    assert dcode("-q", "-n", "go on", "-r", wire="chat").stdout == "Resumed.\n"
    assert len(server.requests[-1].results) == 1 and "go on" in server.requests[-1].user_texts[-1]


def test_a_server_with_strict_roles_takes_the_notes_about_a_loop_and_an_empty_reply(open_session, server):
    server.local.strict_roles = True
    server.script(*[Call("read_file", file_path="gone")] * 3, Call("ls", path="."), "", "Done.")
    assert open_session().say("go").answer == "Done."
    assert len(server.rejections) <= 1  # The rule is learnt once.


@pytest.mark.parametrize("status", [400, 422])
def test_a_refusal_of_stream_options_is_got_round_once(open_session, server, status):
    server.local.refuses_stream_options = status
    server.script(Call("ls", path="."), "Done.")
    assert open_session().say("go").answer == "Done." and len(server.rejections) == 1


def test_stream_options_can_be_turned_off(open_session, server, configure):
    configure("[models.providers.openai.params]\nstream_options = false")
    server.script("Done.")
    open_session().say("go")
    assert "stream_options" not in server.requests[0].body


@pytest.mark.parametrize("form", PRINTED_CALLS)
def test_a_call_printed_as_text_is_not_run_but_asked_for_again(open_session, server, project, form):
    server.script(PRINTED_CALLS[form], WRITE, "Done.")
    assert open_session().say("go").answer == "Done."
    assert (project / "real.md").exists() and not (project / "out.md").exists()


def test_a_model_that_keeps_printing_calls_exits_1_with_advice(dcode, server, project):
    server.respond = PRINTED_CALLS["json"]
    assert "tool" in dcode("-n", "go", "--max-turns", 20, wire="chat", code=1).stderr.lower()
    assert len(server.requests) > 1 and not (project / "out.md").exists()


def test_an_answer_may_talk_about_the_tags(open_session, server):
    answer = "The parser looks for `<tool_call>` and strips `<think>` blocks."
    server.script(answer)
    assert open_session().say("explain the parser").answer == answer


def test_think_tags_are_neither_printed_nor_taken_for_an_answer(dcode, server):
    server.script("<think>Only musing.</think>", "<think>More musing.</think>\n\nThe answer.")
    assert dcode("-q", "-n", "go", wire="chat").stdout == "The answer.\n"


def test_think_tags_stream_as_reasoning_even_when_a_tag_is_split(open_session, server):
    server.script("<think>Hm.</think>Yes.")
    live = open_session()
    live.say("go")
    assert "".join(delta.text for delta in live.of(events.ReasoningDelta)) == "Hm."
    assert "".join(delta.text for delta in live.of(events.TextDelta)) == "Yes."


@pytest.mark.parametrize("wire", WIRES)
def test_half_a_surrogate_pair_neither_ends_the_turn_nor_goes_back(open_session, server, wire):
    todos = [{"content": "check \ud99c later", "status": "completed"}]
    server.script(Call("write_todos", todos=todos), "Done \ud83d", "Next.")
    live = open_session(wire)
    assert live.say("go").answer.encode().startswith(b"Done")
    live.say("more")
    raw = server.requests[-1].raw.lower()
    assert b"later" in raw and b"ud99c" not in raw and b"ud83d" not in raw and not server.rejections


def test_arguments_sent_as_json_strings_are_unwrapped_where_the_schema_is_clear(dcode, server, project, home):
    (project / "a.txt").write_text("the contents\n")
    schema = takes(number={"type": "number"}, flag={"type": "boolean"}, text={"type": "string"})
    mcp_setup.configure(home, lab=entry(tools=[tool("echo", schema=schema, read_only=True)]))
    calls = [
        Call("lab_echo", number="890", flag="true", text="890"),
        Call("write_todos", todos=json.dumps([{"content": "Port it", "status": "completed"}])),
        Call.raw("read_file", json.dumps(json.dumps({"file_path": "a.txt"}))),
    ]
    server.script(Reply(calls=calls), "Done.")

    seen = dcode.events("-n", "go", wire="chat")

    echoed, _, read = server.requests[-1].results
    assert json.loads(echoed) == {"echo": {"number": 890, "flag": True, "text": "890"}}
    assert "the contents" in read
    assert [event["status"] for event in seen if event["type"] == "tool_finished"] == ["ok"] * 3


@pytest.mark.parametrize(("window", "advised"), [(4096, True), (65_536, False)])
def test_a_small_window_in_ollama_gets_advice_after_the_first_reply(dcode, server, window, advised):
    server.require_key, server.local.ollama_window = False, window
    server.script("Hello.")
    done = dcode("-n", "hi", "--model", "ollama:coder", wire=None, env={"OLLAMA_HOST": server.url})
    assert "Hello." in done.stdout and done.stderr.count("OLLAMA_CONTEXT_LENGTH") == advised


def test_a_tools_schema_is_no_printed_call(open_session, server):
    schema = {"name": "ls", "description": "Lists.", "parameters": {"type": "object"}}
    server.script(answer := f"```json\n{json.dumps(schema)}\n```")
    assert open_session().say("show the schema of ls").answer == answer


@pytest.mark.parametrize(
    "shown", ["So:\n```\n{}\n```", "1. So:\n   ```xml\n   {}\n   ```", "So: ```\n{}\n```"]
)
def test_a_call_that_is_then_shown_in_a_code_block_is_an_answer(open_session, server, shown):
    answer = shown.format(PRINTED_CALLS["json"]) + "\nThat writes a file."
    server.script(PRINTED_CALLS["json"], answer)
    assert open_session().say("what does a call look like?").answer == answer


def test_the_text_before_a_lone_closing_tag_is_kept_as_reasoning():
    reply = AIMessage("Musing.\n</think>\n\nYes.")
    mend(reply)
    assert (reply.additional_kwargs, reply.text) == ({"reasoning_content": "Musing."}, "Yes.")


@pytest.mark.parametrize("rest", ["and more.</think>Yes.", "<think>Afresh.</think>Yes.", "Yes."])
def test_the_rest_of_a_cut_thought_is_not_the_answer(dcode, server, rest):
    server.script(Reply("<think>Musing, ", stop="length"), rest)
    assert dcode("-q", "-n", "go", wire="chat").stdout == "Yes.\n"


def test_a_templates_complaint_is_heeded_although_it_comes_as_a_500(open_session, server):
    complaint = Failure(500, "Conversation roles must alternate user/assistant/user/assistant/...")
    server.script(complaint, "Done.")
    live = open_session()
    assert live.say("go").answer == "Done." and "with roles in turn" in live.notices
