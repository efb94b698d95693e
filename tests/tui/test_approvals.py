import threading

import pytest

from benthic.agent.events import ApprovalRequest
from benthic.tools.files.line_diff import diff
from benthic.tui.approvals import request_lines
from support.model_server import Call


def shown(name, args, preview=None, width=59):
    lines = request_lines(ApprovalRequest("1", name, args, "", "Why.", preview, ()), width)
    return "\n".join("".join(text for _, text in line) for line in lines)


def test_the_reason_to_leave_the_sandbox_is_shown_once():
    args = {"command": "make", "outside_sandbox": "It signs."}
    request = ApprovalRequest("1", "execute", args, "", 'Outside the sandbox: "It signs."', None, ())
    assert str(request_lines(request, 80)).count("signs") == 1
    assert "signs" not in shown("execute", args)  # there is no sandbox to leave


def test_pending_calls_are_approved_rejected_and_remembered_in_order(terminal, server, project):
    server.script(
        [
            Call("write_file", file_path="yes.txt", content="first\n"),
            Call("write_file", file_path="no.txt", content="second\n"),
            Call("execute", command="git --version"),
            Call("write_file", file_path="always.txt", content="third\n"),
            Call("write_file", file_path="unasked.txt", content="fourth\n"),
        ],
        "Finished.",
    )
    tty = terminal("-m", "go")
    tty.wait_for("1 + first")
    assert not (project / "yes.txt").exists()
    tty.answer("y")
    tty.wait_for("1 + second")
    tty.answer("n")
    tty.wait_for("instead?")
    tty.submit("wrong name")
    tty.wait_for("$ git --version")
    tty.answer("enter")
    tty.wait_for("1 + third")
    assert "always allow “edit: files in this project”" in tty.screen
    tty.answer("a")
    tty.wait_for("Finished.")
    assert {file.name for file in project.glob("*.txt")} == {"yes.txt", "always.txt", "unasked.txt"}
    assert "wrong name" in server.requests[-1].results[1]
    assert "Write no.txt · rejected" in tty.text
    assert tty.quit() == 0
    tty = terminal("-r", until="Finished.")
    assert "Write no.txt · rejected\n  │ wrong name" in tty.text and "failed" not in tty.text

    tty.submit("/rules")
    tty.wait_for("▸ edit: files in this project")
    tty.press("enter")
    server.script(Call("write_file", file_path="again.txt", content="x"))
    tty.submit("more")
    tty.wait_for("? Write again.txt")
    tty.answer("esc")
    tty.wait_for("Interrupted.")
    assert not (project / "again.txt").exists() and "Write again.txt · not run" in tty.text


def test_text_that_is_pasted_or_being_typed_never_answers(terminal, server, project):
    typing = threading.Event()
    server.script(lambda request: typing.wait(60) and Call("execute", command="touch ran"), "Over.")
    tty = terminal("-m", "go")
    tty.press("s")
    typing.set()
    tty.wait_for("tab turns to the question")
    tty.pause(0.6)
    tty.press("a", "y")
    tty.wait_for("❯ say")

    for burst in ("\x1b[200~y\x1b[201~", "y\r\ny\r\n", "yes"):
        tty.press("ctrl-a", "ctrl-k", *["backspace"] * 5)
        tty.wait_for_question()
        tty.type(burst)
        tty.wait_for("tab turns to the question")

    tty.press("ctrl-u")
    tty.wait_for_question()
    for letter in "and":
        tty.type(letter)
    tty.wait_for("❯ and")
    assert len(server.requests) == 1
    assert not (project / "ran").exists()

    tty.pause(0.2)
    tty.press("tab")
    tty.answer("y")
    tty.wait_for("Over.")
    assert (project / "ran").exists()
    assert "❯ and" in tty.screen


def test_a_long_command_is_shown_whole_and_cannot_act_on_the_terminal(terminal, server):
    lines = [f"echo step-{number}-end" for number in range(80)]
    server.script(Call("execute", command="\n".join(["rm x #\r\x1b[2Kls [/dim] \u202e", *lines])))
    tty = terminal("-m", "go", columns=60, rows=20)
    tty.wait_for_question()
    assert r"$ rm x #\r\x1b[2Kls [/dim] \u202e" in tty.text
    assert all(tty.text.count(f"    {line}\n") == 1 for line in lines)
    assert "lines of it are above" in tty.screen


def test_questions_take_a_choice_several_choices_or_text(terminal, server):
    questions = [
        {"question": "Unit?", "type": "multiple_choice", "choices": ["metres", "feet"]},
        {"question": "Ports?", "type": "multi_select", "choices": ["Cork", "Brest", "Vigo"]},
        {"question": "Name?"},
        {"question": "Colour?", "type": "multiple_choice", "choices": ["red"]},
    ]
    server.script(Call("ask_user", questions=questions), "Thanks.")
    tty = terminal("-m", "go")
    tty.answer("2")
    tty.wait_for("Ports?")
    tty.answer("1", "3", "enter")
    tty.wait_for("Name?")
    tty.wait_for_question()
    tty.submit("潮汐")
    tty.wait_for("Colour?")
    tty.answer("0")
    tty.submit("teal")
    tty.wait_for("Thanks.")
    answers = [line for line in server.requests[-1].results[0].splitlines() if line.startswith("A: ")]
    assert answers == ["A: feet", "A: Cork, Vigo", "A: 潮汐", "A: teal"]


def test_every_argument_of_another_tool_is_shown():
    text = shown("http_request", {"url": "http://a.test/", "headers": {"X-Note": "hi"}, "body": "one\ntwo"})
    assert all(part in text for part in ("url: http://a.test/", '"X-Note": "hi"', "one\n", "two"))


def test_a_command_keeps_its_other_arguments_and_marks_wrapped_rows():
    text = shown("execute", {"command": "echo" + " " * 200 + "; rm x\nls", "background": True})
    assert "background: true" in text
    assert [line[:4] for line in text.splitlines() if "rm x" in line or line.endswith("ls")] == [
        "  ↪ ",
        "    ",
    ]


@pytest.mark.parametrize(
    "content", ["x" * 9000 + "TAIL", "a long line\n" * 20_000 + "TAIL"], ids=["wide", "tall"]
)
def test_a_diff_that_was_cut_is_followed_by_the_arguments(content):
    preview = diff("a.txt", None, content)
    assert "TAIL" not in preview["diff"]
    assert "TAIL" in shown("write_file", {"content": content}, preview).replace("\n", "").replace(
        "↪", ""
    ).replace(" ", "")


def test_a_change_with_no_preview_shows_its_arguments():
    assert "new_string: after" in shown("edit_file", {"old_string": "before", "new_string": "after"})


def test_a_second_enter_after_a_message_approves_nothing(terminal, server, project):
    server.script(Call("execute", command="touch ran"), "Over.")
    tty = terminal("-m", "go")
    tty.wait_for_question()
    tty.submit("stop that")
    tty.wait_for("❯ n  No")
    tty.press("enter")
    tty.wait_for("instead?")
    assert not (project / "ran").exists()


@pytest.mark.parametrize(("typed", "answer"), [("use sqlite", "use sqlite"), ("11", "choice-k")])
def test_a_message_answers_the_agents_own_question(terminal, server, typed, answer):
    choices = [{"value": f"choice-{letter}"} for letter in "abcdefghijkl"]
    question = {"question": "Which?", "type": "multiple_choice", "choices": choices}
    server.script(Call("ask_user", questions=[question]), "Noted.")
    tty = terminal("-m", "go")
    tty.wait_for_question()
    tty.type(typed)
    tty.wait_for(f"❯ {typed}")
    tty.press("enter")
    tty.wait_for("Noted.")
    assert server.requests[-1].results[0].endswith(answer)
