import asyncio
import itertools
import socket
import time

import pytest
from PIL import Image

from benthic.agent import events
from benthic.policy.modes import Mode
from support.live_session import MODELS, Person
from support.model_server import WIRES, Call, Failure, Reply

NOW = {"Retry-After": "0"}
APPEND = Call("execute", command="echo x >> runs")


@pytest.mark.parametrize("wire", WIRES)
def test_passing_faults_are_retried_in_view_and_no_tool_runs_twice(
    open_session, server, project, configure, wire
):
    configure("[retries]\nstall_seconds = 2")
    server.script(
        Reply("Cut.", calls=[APPEND], cut_after=99),
        Failure(429, "Slow down.", NOW),
        Failure(529 if wire == "anthropic" else 503, "Overloaded.", NOW),
        APPEND,
        Reply("Then silence.", calls=[APPEND], stall_after=3),
        "Done.",
    )
    live = open_session(wire)
    assert live.say("go").answer == "Done."
    assert (project / "runs").read_text() == "x\n" and len(server.requests) == 6
    for said in (
        "cut off. Retry 1 of 5",
        "Slow down. Retry 2 of 5 in 0 s",
        "Overloaded. Retry 3",
        "silent. Retry 1",
    ):
        assert said in live.notices


def test_retry_after_is_honoured(open_session, server):
    asked = []
    server.respond = lambda _: (
        asked.append(time.monotonic())
        or (Failure(429, "Wait.", {"Retry-After": "2"}) if len(asked) == 1 else "OK.")
    )
    open_session().say("go")
    assert asked[1] - asked[0] >= 2


def test_a_wait_can_be_cancelled_and_the_thread_goes_on(open_session, server):
    server.script(Failure(429, "Wait.", {"Retry-After": "100"}), "Back.")
    live = open_session()
    live.on_event = lambda event: isinstance(event, events.Notice) and live.session.stop()
    live.say("first", "interrupted")
    live.on_event = lambda event: None
    live.say("second")
    assert server.requests[-1].user_texts == [
        "first",
        "<note>The user interrupted your last turn.</note>\n\nsecond",
    ]


@pytest.mark.parametrize(
    ("wire", "failure", "advice"),
    [
        (
            "responses",
            Failure(429, "You exceeded your current quota.", code="insufficient_quota"),
            "Add credit",
        ),
        ("anthropic", Failure(400, "Your credit balance is too low."), "Add credit"),
        ("gemini", Failure(429, "Quota exceeded for GenerateRequestsPerDayPerProject."), "Add credit"),
        ("chat", Failure(429, "Limit reached.", {"Retry-After": "10800"}), "180 min"),
        ("chat", Failure(404, "No such model."), "model's name"),
    ],
)
def test_hopeless_faults_fail_at_once_in_one_line(open_session, server, wire, failure, advice):
    server.respond = lambda _: failure
    error = open_session(wire).say("go", "error").error
    assert advice in error and "\n" not in error and len(server.requests) == 1


def test_retries_run_out(open_session, server, configure):
    configure("[retries]\nmax_retries = 2")
    server.respond = lambda _: Failure(500, "Broken.", NOW)
    assert "Broken." in open_session().say("go", "error").error and len(server.requests) == 3


def test_the_provider_can_change_in_every_direction_even_in_mid_turn(open_session, server):
    live = open_session()
    route = [wire for pair in itertools.permutations(WIRES, 2) for wire in pair]
    for step, wire in enumerate(route):
        live.session.switch_model(MODELS[wire])
        look = Reply(
            "Looking.", calls=[Call("ls", path="."), Call("glob", pattern="*")], reasoning="Let me think."
        )
        ending = Failure(400, "Stop here.") if step % 3 else Reply("Done.", reasoning="That's all.")
        server.script(look, ending)
        live.say(f"step {step}", "error" if step % 3 else "done")
    assert not server.rejections and "again" not in live.notices
    assert len(server.requests[-1].results) == 2 * len(route)


@pytest.mark.parametrize("events_sent", [5, 9])  # before and after the signature
def test_an_interrupt_while_thinking_leaves_nothing_half_signed(open_session, server, events_sent):
    server.script(Reply("Late.", reasoning="Deep thoughts.", stall_after=events_sent), "Fine.")
    live = open_session("anthropic")
    live.on_event = lambda event: (
        isinstance(event, events.ReasoningDelta)
        and asyncio.get_running_loop().call_later(0.2, live.session.stop)
    )
    live.say("think", "interrupted")
    live.on_event = lambda event: None
    live.say("again")
    assert not server.rejections


def test_refused_reasoning_is_dropped_for_good(open_session, server):
    refusal = Failure(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    server.script(
        Reply(calls=[Call("ls", path=".")], reasoning="Old."),
        refusal,
        Reply("OK.", reasoning="New."),
        "Next.",
    )
    live = open_session("anthropic")
    live.say("go")
    live.say("more")
    assert [b"Old." in request.raw for request in server.requests] == [False, True, False, False]
    assert b"New." in server.requests[-1].raw


def test_a_refused_image_is_replaced_by_a_note_for_good(open_session, server, project):
    Image.new("RGB", (9, 9)).save(project / "dot.png")
    server.script(
        Call("read_file", file_path="dot.png"), Failure(400, "Could not process image"), "OK.", "Next."
    )
    live = open_session("anthropic")
    live.say("look")
    live.say("more")
    assert [len(request.images) for request in server.requests] == [0, 1, 0, 0]


def test_a_repeated_failing_call_is_pointed_out_then_stopped(open_session, server):
    steps = itertools.cycle([Call("read_file", file_path="gone"), Call("ls", path=".")])
    server.respond = lambda _: next(steps)
    assert "same failing read_file call 6 times" in open_session().say("go", "error").error
    assert ["failed 3 times" in request.text for request in server.requests].index(True) == 5
    assert len(server.requests) == 11


def test_a_test_that_fails_between_edits_is_no_loop(open_session, server):
    rounds = [
        [Call("write_file", file_path="a.md", content=str(n)), Call("execute", command="false")]
        for n in range(8)
    ]
    server.script(*rounds, "Gave up.")
    open_session().say("go")
    assert "has now failed" not in server.requests[-1].text


@pytest.mark.parametrize("attended", [False, True])
def test_unchecked_code_earns_one_reminder(open_session, server, attended):
    server.script(Call("write_file", file_path="a.py", content="x = 1\n"), "I set x.", "It is unchecked.")
    live = open_session(person=Person() if attended else None)
    assert live.say("go").answer == "I set x.\n\nIt is unchecked."
    assert "You changed a.py" in server.requests[-1].user_texts[-1] and "a.py" in live.notices


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    ("remark", "answer"),
    [("Tests pass.", "I set x.\n\nTests pass."), ("I set x. Tests pass.",) * 2, ("", "I set x.\n\n")],
)
def test_the_answer_outlasts_the_check_and_is_said_only_once(open_session, server, wire, remark, answer):
    edit, check = Call("write_file", file_path="a.py", content="x = 1\n"), Call("execute", command="true")
    server.script(edit, "I set x.", check, Reply(remark, reasoning="Hm."), "Next.")
    live = open_session(wire)
    assert live.say("go").answer == answer
    assert live.say("more").answer == "Next."
    history = [event.text for event in live.wait(live.session.history()) if isinstance(event, events.Reply)]
    for said in (server.requests[-1].text, "".join(history)):
        assert said.count("I set x.") == 1 + remark.count("I set x.")
    assert not server.rejections


def test_the_reminder_can_be_turned_off(open_session, server, configure):
    configure("[checks]\nremind = false")
    server.script(Call("write_file", file_path="a.py", content="x = 1\n"), "Done.")
    assert open_session().say("go").answer == "Done." and len(server.requests) == 2


def test_no_reminder_after_a_check_or_without_a_shell(open_session, server):
    edit = Call("write_file", file_path="a.py", content="x = 1\n")
    server.script(
        edit,
        Call("execute", command="true"),
        "Checked.",
        Call("write_file", file_path="b.py", content=""),
        "Done.",
    )
    open_session().say("go")
    open_session(mode=Mode.HEADLESS).say("go")
    assert len(server.requests) == 5


@pytest.mark.parametrize("wire", WIRES)
def test_an_empty_reply_is_no_answer(open_session, server, wire):
    empty = Reply("", reasoning="Hm.")
    server.script(empty, "Done.", empty, empty)
    live = open_session(wire)
    assert live.say("go").answer == "Done."
    assert "empty reply twice" in live.say("again", "error").error
    assert not server.rejections


def test_writing_the_same_text_again_does_not_hide_a_loop(open_session, server):
    server.respond = lambda _: [
        Call("write_file", file_path="same", content="x"),
        Call("execute", command="false"),
    ]
    assert "same failing execute call" in open_session().say("go", "error").error


def test_an_unreachable_hosted_address_is_named_after_one_retry(open_session, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        live = open_session("responses")
        assert f"{server.url.removeprefix('http://')}: the server refused" in live.say("go", "error").error
    assert "Retry 1 of 1" in live.notices


def test_the_model_hears_of_an_interrupt_and_of_what_it_had_said(open_session, server):
    server.script(Reply("My plan is long.", stall_after=3), "Fine.")
    live = open_session()
    live.on_event = lambda event: isinstance(event, events.TextDelta) and live.session.stop()
    live.say("go", "interrupted")
    live.on_event = lambda event: None
    live.say("not that")
    assert (
        "interrupted your last turn. Your reply had got this far:\nMy" in server.requests[-1].user_texts[-1]
    )


def test_a_call_that_was_never_approved_is_reported_as_not_run(open_session, server):
    class Leaves:
        async def approve(self, request):
            live.session.stop()
            await asyncio.Event().wait()

    server.script(APPEND, "Fine.")
    live = open_session(mode=Mode.ASK, person=Leaves())
    live.say("go", "interrupted")
    open_session(resume="").say("go on")
    assert server.requests[-1].results == ["Not run: the turn ended while it waited for an approval."]


def test_a_failed_edit_does_not_quote_a_secret_file(open_session, server, project):
    (project / ".env").write_text("DB_PASSWORD=the-real-one\n")
    server.script(Call("edit_file", file_path=".env", old_string="DB_PASSWORD=guess", new_string=""), "No.")
    open_session(mode=Mode.ASK, person=Person()).say("go")
    assert "doesn't fit" in server.requests[-1].results[0] and b"the-real-one" not in server.requests[-1].raw


def test_an_approval_names_the_folder_that_an_earlier_command_moved_to(open_session, server, project):
    (project / "d").mkdir()
    server.script(Call("execute", command="cd d; touch a"), Call("execute", command="rm a"), "Done.")
    person = Person()
    open_session(mode=Mode.ASK, person=person).say("go")
    assert [asked.preview for asked in person.asked] == [None, {"kind": "summary", "text": "in d/"}]
