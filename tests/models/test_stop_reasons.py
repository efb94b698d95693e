"""Only a reply that ended well counts as an answer, or has its calls run."""

import pytest

from benthic.agent import events
from support.long_work import is_summary, reads, working
from support.model_server import WIRES, Call, Reply

WRITE = Call("write_file", file_path="out.md", content="hi")
CYBER = {"category": "cyber", "explanation": "This looks like an exploit."}


@pytest.mark.parametrize(
    ("wire", "reply", "reasons"),
    [
        ("anthropic", Reply(stop="refusal", stop_details=CYBER), CYBER.values()),
        ("gemini", Reply(block_reason="PROHIBITED_CONTENT"), ["PROHIBITED_CONTENT"]),
        ("responses", Reply(refusal="I can't help with that."), ["I can't help with that."]),
    ],
    ids=["anthropic", "gemini", "responses"],
)
def test_a_refusal_exits_1_with_the_providers_reason(dcode, server, wire, reply, reasons):
    server.script(reply)
    error = dcode("-n", "go", wire=wire, code=1).stderr
    assert all(reason in error for reason in reasons)
    assert len(server.requests) == 1 and not server.rejections


@pytest.mark.parametrize(
    ("wire", "stop"),
    [
        ("anthropic", "refusal"),
        ("anthropic", "a_new_reason"),
        ("gemini", "SAFETY"),
        ("gemini", "RECITATION"),
        ("gemini", "A_NEW_REASON"),
        ("responses", "content_filter"),
        ("responses", "a_new_reason"),
        ("chat", "content_filter"),
        ("chat", "a_new_reason"),
    ],
)
def test_a_filtered_or_unknown_ending_runs_no_call_and_the_thread_goes_on(
    open_session, server, project, wire, stop
):
    server.script(Reply("Half", calls=[WRITE], stop=stop), "Next.")
    live = open_session(wire)
    assert stop in live.say("go", "error").error and len(server.requests) == 1
    assert live.say("something else").answer == "Next."
    assert "output limit" not in server.requests[-1].text
    assert not (project / "out.md").exists() and not server.rejections


def test_a_refusal_in_chat_completions_is_shown(open_session, server):
    server.script(Reply(refusal="I can't help with that."))
    assert "I can't help with that." in open_session().say("go", "error").error


@pytest.mark.parametrize(
    ("wire", "stop"),
    [
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("gemini", "MALFORMED_RESPONSE"),
        ("anthropic", "schema_enforcement_failed"),
        ("chat", "error"),
        ("chat", "network_error"),
    ],
)
def test_a_broken_reply_is_asked_for_again(open_session, server, project, wire, stop):
    server.script(Reply("Half", calls=[WRITE], stop=stop), "Whole.")
    assert open_session(wire).say("go").answer == "Whole."
    assert not (project / "out.md").exists() and not server.requests[-1].results


@pytest.mark.parametrize("wire", WIRES)
def test_a_reply_that_hits_the_output_limit_is_asked_to_go_on(open_session, server, wire):
    cut = Reply("The first half, and the rest is lost.", truncated=True)
    all_thought = Reply(reasoning="Very long thoughts.", truncated=True)
    server.script(cut, "then the second.", all_thought, "At last.")
    live = open_session(wire)
    answer = live.say("go").answer
    assert answer.startswith(cut.sent_text) and answer.endswith("then the second.")
    assert cut.sent_text in server.requests[1].text
    assert live.say("think hard").answer == "At last." and not server.rejections


def test_quiet_output_holds_the_whole_of_a_continued_answer(dcode, server):
    server.script(Reply("One, two, ", stop="length"), "three.")
    assert dcode("-q", "-n", "count", wire="chat").stdout.split() == ["One,", "two,", "three."]


def test_hitting_the_output_limit_again_and_again_exits_1(dcode, server):
    server.respond = Reply("On and on and on.", truncated=True)
    assert "limit" in dcode("-n", "go", "--max-turns", 20, code=1).stderr
    assert len(server.requests) > 1 and not server.rejections


def test_a_reply_that_fills_the_window_compacts_the_conversation(open_session, server, project):
    full = Reply("Half", calls=[WRITE], stop="model_context_window_exceeded")
    working(server, [*reads(project, 6, 12_000), full, "Done."], "Six parts were read.")
    live = open_session("anthropic")
    assert live.say("read everything").answer == "Done."
    assert live.of(events.Compacted) and any(map(is_summary, server.requests))
    assert not (project / "out.md").exists() and not server.rejections


@pytest.mark.parametrize("between", [[], [Reply("Again.", truncated=True)], [""]], ids=str)
def test_calls_that_are_cut_again_and_again_end_the_turn(open_session, server, project, between):
    for number in range(12):
        call = Call("write_file", file_path=f"{number}.md", content="x" * 200)
        server.script(Reply(calls=[call], truncated=True), *between)
    assert "output limit 4 times" in open_session("responses").say("go", "error").error
    assert len(server.requests) <= 7 and not list(project.glob("*.md"))


def test_a_whole_call_starts_the_count_of_cut_ones_afresh(open_session, server):
    for number in range(6):
        cut = Reply(calls=[Call("write_file", file_path=f"{number}.md", content="x" * 200)], truncated=True)
        server.script(cut, Call("ls", path="."))
    server.script("Done.")
    assert open_session("responses").say("go").answer == "Done."


def test_a_paused_reply_goes_on_but_not_for_ever(open_session, server):
    paused = Reply("Searching.", stop="pause_turn")
    server.script(*[paused] * 5, "Found.", *[paused] * 30)
    live = open_session("anthropic", model="claude-haiku-4-5")
    assert live.say("go").answer == "Found."
    assert "paused" in live.say("again", "error").error and not server.rejections


def test_silence_does_not_complete_a_cut_reply(open_session, server):
    cut = Reply("One, two, ", stop="length")
    server.script(cut, "", "three.", cut, "", "")
    live = open_session()
    assert live.say("count").answer == "One, two, three."
    assert "empty reply" in live.say("again", "error").error


@pytest.mark.parametrize(
    ("rest", "whole"), [(" is a word. The end.", "The is a word. The end."), ("The end.", "The end.")]
)
def test_a_cut_reply_is_dropped_only_if_the_next_starts_over(open_session, server, rest, whole):
    server.script(Reply("The", stop="length"), rest)
    assert open_session().say("go").answer == whole
