import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from support.dcode import DCODE, is_running, write
from support.model_server import Call, Reply
from support.waiting import eventually, pid_in


def test_a_long_reply_is_printed_once_and_in_order_across_a_resize(terminal, server):
    rows = [f"row {number} of the reply" for number in range(2000)]
    reply = (
        "\n".join(rows[:700]) + "\n```\n" + "\n".join(rows[700:1400]) + "\n```\n- " + "\n- ".join(rows[1400:])
    )
    server.script(Reply(reply, delay=0.2))
    tty = terminal("-m", "go", columns=80, rows=24)
    tty.wait_for(rows[300])
    tty.resize(60, 24)
    tty.type("typed meanwhile")
    tty.wait_for(rows[-1])
    tty.wait_idle()
    assert re.findall(r"row \d+ of the reply", tty.text) == rows
    assert "❯ typed meanwhile" in tty.screen
    assert not re.search(rb"\x1b\[([23]J|\?1049h)", tty.raw)


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_narrowing_a_tmux_window_neither_repeats_nor_loses_text(server, project):
    server.script(
        Reply("Finished text.\n\n" + "word " * 50, calls=[Call("execute", command=": " + "x" * 150)])
    )
    env = os.environ | server.env("responses")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def tmux(*args):
            command = ["tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket", *args]
            return subprocess.run(command, cwd=project, env=env, capture_output=True, encoding="utf-8").stdout

        def shows(text):
            return eventually(lambda: text in (seen := tmux("capture-pane", "-pJ", "-S", "-")) and seen, 60)

        tmux("new-session", "-d", "-x", "120", "-y", "40", DCODE, "-m", "go")
        try:
            shows("press a key")
            tmux("resize-window", "-x", "60")
            seen = shows(f"  ↪ {'x' * 55}\n")
        finally:
            tmux("kill-server")
    assert [seen.count(text) for text in ("Finished text.", "word", "Run this command?")] == [1, 50, 1]


def test_outside_text_stays_text_with_no_colour_and_nothing_is_drawn_when_idle(terminal, server, project):
    odd = "[/dim] [b \x1b]0;title\x07"
    write(project / "a\x1b[2J.txt", "x")
    server.script(
        [Call("read_file", file_path="a\x1b[2J.txt"), Call("write_file", file_path="b.txt", content=odd)],
        f"<b>{odd}</b> &#x202e;\n```python\nimport os # {odd}\n```\nEnd.",
    )
    tty = terminal("--auto-approve", "-m", "go", env={"NO_COLOR": "1", "COLORTERM": "truecolor"}, columns=60)
    tty.wait_for("End.")
    tty.wait_idle()
    assert tty.text.count(r"[/dim] [b \x1b]0;title\x07") == 3
    assert r"Read a\x1b[2J.txt" in tty.text
    assert r"</b> \u202e" in tty.text
    assert {(cell.fg, cell.bg) for row in tty.emulator.all_rows for cell in row.values()} == {
        ("default",) * 2
    }

    tty.pause(0.5)
    written = len(tty.raw)
    tty.pause(1)
    assert len(tty.raw) == written


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_work_and_restores_the_terminal(terminal, server, project, number):
    server.script(Call("execute", command="echo $$ > pid; sleep 600"))
    tty = terminal("--auto-approve", "-m", "go")
    tty.wait_until((project / "pid").exists)
    pid = pid_in(project / "pid")
    tty.process.send_signal(number)
    assert tty.wait_exit() == 128 + number
    assert tty.modes == tty.modes_at_start
    assert not tty.emulator.cursor.hidden
    assert tty.raw.rfind(b"\x1b[?2004l") > tty.raw.rfind(b"\x1b[?2004h")
    eventually(lambda: not is_running(pid))


def test_a_thread_that_is_in_use_gives_an_error_and_restores_the_terminal(terminal, server):
    server.script("Mine.")
    terminal("-m", "hello").wait_for("Mine.")
    second = terminal("-r", until="is in use")
    assert second.wait_exit() == 1
    assert second.modes == second.modes_at_start


def test_the_terminal_is_asked_for_its_background_and_its_answer_stays_hidden(terminal):
    tty = terminal(env={"COLORTERM": "truecolor"}, background="ffffff")
    tty.submit("/version")
    tty.wait_for("benthic 0.")
    assert "rgb" not in tty.text
    assert tty.raw.index(b"\x1b]11;?") > tty.raw.index(b"\x1b[?2026h")
    assert "ebebeb" in {cell.bg for row in tty.emulator.all_rows for cell in row.values()}


def test_the_banner_names_tracing_and_an_early_exit_leaves_no_thread(terminal, server, home):
    tracing = {"LANGSMITH_TRACING": "true", "LANGSMITH_API_KEY": "key", "LANGSMITH_ENDPOINT": server.url}
    tty = terminal(env=tracing | {"DEEPAGENTS_LANGSMITH_PROJECT": "my-project"})
    assert "✓ LangSmith tracing: 'my-project'" in tty.text
    assert tty.quit() == 0
    assert not list(home.glob(".deepagents/.benthic/threads/*"))


def test_the_prompt_needs_none_of_the_heavy_libraries():
    code = "import sys, benthic.cli.chat, benthic.tui.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"langchain_core", "langgraph", "pydantic", "httpx", "markdown_it", "PIL"} & set(
        loaded.split()
    )
