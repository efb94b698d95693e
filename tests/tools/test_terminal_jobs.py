"""Real interactive programs, driven through the tools."""

import os
import random
import shlex
import shutil
import sys
import threading
from contextlib import closing

import pytest

from benthic.base.errors import BenthicError
from benthic.tools.screen import EmulatedScreen
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.local_shell import LocalShell
from support.machine import Tools
from support.waiting import eventually

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def tools(project):
    with closing(LocalShell(os.environ)) as shell:
        yield Tools(LocalFiles(project), shell)


def start(tools, command):
    if not shutil.which(program := shlex.split(command)[0]):
        pytest.skip(f"{program} is not installed")
    return tools.run(command, terminal=True)


def type_in(tools, text, **options):
    return tools.text("write_job", job_id=1, text=text, **options)


def test_pdb(tools):
    tools.write("a.py", "x = 41\nprint(x)\n")
    assert "-> x = 41\n(Pdb)\n" in start(tools, f"{PYTHON} -m pdb a.py")
    assert "(Pdb) p x + 1\n42\n(Pdb)\n" in type_in(tools, "n\np x + 1\n")


def test_node_is_given_time_for_a_promise(tools):
    start(tools, "node")
    assert "\n42\n>\n" in type_in(tools, "await new Promise(done => setTimeout(done, 400, 6 * 7))\n")


def test_git_add_stages_one_hunk(tools):
    tools.run("git init -q; seq 30 > f; git add f; sed -i.old '2s/$/a/; 28s/$/b/' f")
    assert "+2a" in start(tools, "git add -p")
    assert "+28b" in type_in(tools, "n\n")
    assert "ended with exit code 0" in type_in(tools, "y\n")
    assert tools.run("git show :f | grep '[ab]'").startswith("28b\n[")


def test_a_full_screen_program_is_given_as_its_screen(tools, project):
    tools.write("f", "one\ntwo\n")
    assert start(tools, "vim -N -u NONE -i NONE f").startswith("one\ntwo\n~\n")
    screen = type_in(tools, "\x1b[BA more")
    assert screen.startswith("one\ntwo more\n~\n") and "cursor is in row 2, column 9" in screen
    assert "ended with exit code 0" in type_in(tools, "\x1b:wq\n")
    assert (project / "f").read_text() == "one\ntwo more\n"


def test_long_output_keeps_its_prompt_and_its_log(tools):
    result = tools.call("execute", command="seq 30000; read -p 'More? '", terminal=True)
    assert result.text.startswith("1\n2\n") and "30000\nMore?\n[Waiting" in result.text
    assert len(result.text) < 25_000 and "15000|15000" in tools.read(result.display["log"], offset=14_999)


def test_a_command_that_asks_nothing_is_no_job(tools):
    assert start(tools, "tty -s && echo yes > /dev/tty") == "yes\n[Exit code 0.]"
    assert not tools.shell.jobs()


def test_an_interrupt_stops_the_typing_but_not_the_job(tools, project):
    start(tools, "bash -c 'read; touch busy; sleep 600'")
    cancelled = threading.Event()
    threading.Thread(target=lambda: eventually((project / "busy").exists) and cancelled.set()).start()
    result = type_in(tools, "first\nsecond\n", within={"cancelled": cancelled})
    assert result.startswith("first\n[Job 1 is running")


def test_mistakes_say_what_to_send(tools):
    start(tools, "cat")
    tools.run("sleep 600", background=True)
    for job_id, text, advice in [
        (2, "y\n", "terminal=true"),
        (7, "y\n", r"Jobs on a terminal: 1 \(cat\)"),
        (1, "^C", r"\\u0003 for Ctrl\+C"),
        (1, r"\x03", r"\\u0003 for Ctrl\+C"),
        (1, "x" * 5000 + "\n", "shorter lines"),
        (1, "x\n" * 20_000, "in a file"),
    ]:
        with pytest.raises(BenthicError, match=advice):
            tools.call("write_job", job_id=job_id, text=text)
    assert type_in(tools, "yes").endswith("[Enter was not pressed; send \\n for that.]")


def test_a_screen_gives_what_changed_and_joins_wrapped_lines():
    screen = EmulatedScreen()
    assert (
        screen.show("old\r\n\x1b[1;32m" + "k" * 400 + "\x1b[m\r\n> a\r\n  b") == f"old\n{'k' * 400}\n> a\n  b"
    )
    assert screen.show("\x1b[A\r  a\r\n> b") == "  a\n> b"
    assert screen.show("") == ""
    assert screen.show("\x1b[?1049h1\r\n2\r\n-\x1b[3b\x1b[S\x1bP+q\x1b\\\x1b[?4m") == "2\n----"
    assert screen.show("\x1b[?1049l!") == "> b!" and screen.cursor is None


def test_a_server_that_clears_the_screen_does_not_repeat_it():
    screen, clear = EmulatedScreen(), "\r\n" * 38 + "\x1b[1;1H\x1b[0J"
    screen.show("one\r\ntwo\r\nthree\r\nfour\r\n")
    assert screen.show(f"{clear}ready\r\n") == "ready" and screen.cursor == (2, 1)
    assert screen.show(f"new\r\n\r\n{clear}again\r\n") == "new\nagain" and screen.cursor is None


def test_any_output_gives_plain_text_however_it_is_split():
    chance = random.Random(1)
    pieces = ["a", "\xc3\xa9", "\xe6\x97\xa5", "\xff", "\r\n", "\b", "\t", "\0", "\x1b[?1049h"]
    for _ in range(60):
        codes = [f"\x1b[{chance.choice(['', '?', '2', '9;9;9', '999'])}{end}" for end in "ABHJKLMPSTX@bhlmr"]
        drawn = "\x1b[?1049h" + "".join(chance.choices(pieces * 3 + codes, k=60))
        whole, split, cut = EmulatedScreen(), EmulatedScreen(), chance.randrange(len(drawn))
        text = whole.show(drawn)
        split.show(drawn[:cut])
        assert split.show(drawn[cut:]) == text and text.replace("\n", "").isprintable()
