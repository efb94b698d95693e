import base64

from benthic.tui import commands
from support.dcode import is_running, write
from support.model_server import Call, Reply
from support.waiting import eventually, pid_in


def test_commands_complete_and_mistakes_are_one_line(terminal, server):
    tty = terminal("-m", "/tokens")
    tty.wait_for("Context")
    tty.type("/hel")
    tty.wait_for("▸ /help")
    tty.press("enter")
    tty.wait_for("Toggle auto-approve")
    tty.type("/mode pl")
    tty.wait_for("▸ plan")
    tty.press("tab", "enter")
    tty.wait_for("The mode is now plan.")
    tty.submit("/mode")
    tty.wait_for("Mode (now plan)")
    tty.submit("ask")
    tty.wait_for("The mode is now ask.")
    for typed, error in [
        ("/tokns", "Did you mean /tokens?"),
        ("/mode wild", "There is no mode 'wild'"),
        ("/model claude-opus-4-5", "needs ANTHROPIC_API_KEY"),
        ("/copy", "no reply to copy"),
        ("/jobs stop 9", "/jobs stop N"),
    ]:
        tty.submit(typed)
        tty.wait_for(error)
    server.script("A path.")
    tty.submit("/etc/hosts is wrong")
    tty.wait_for("A path.")
    tty.submit("/quit")
    assert tty.wait_exit() == 0


def test_threads_are_cleared_searched_and_resumed(terminal, server):
    server.script("Barnacles cling.", "Kelp sways.", "Still here.")
    tty = terminal("-m", "first topic")
    tty.wait_for("Barnacles cling.")
    tty.submit("/clear")
    tty.submit("second topic")
    tty.wait_for("Kelp sways.")
    assert "first topic" not in server.requests[-1].text

    tty.submit("/threads")
    tty.wait_for("▸ second topic")
    tty.submit("barnacle")
    tty.wait_for("❯ first topic", count=2)
    tty.submit("and then?")
    tty.wait_for("Still here.")
    assert server.requests[-1].user_texts == ["first topic", "and then?"]
    tty.wait_idle()  # the reply shows before it is saved
    assert tty.quit() == 0

    resumed = terminal("-r")
    resumed.wait_for("Still here.")
    assert "❯ and then?" in resumed.text


def test_the_model_switches_and_the_thread_is_copied_and_exported(terminal, server, project, tmp_path):
    server.script(Call("execute", command="echo '```'"), "From the first.", "From the **second**.")
    tty = terminal("--auto-approve", "-m", "hello", env={"SSH_TTY": "remote"})
    tty.wait_for("From the first.")
    tty.submit("/model gpt-4o")
    tty.submit("again")
    tty.wait_for("From the second.")
    assert server.requests[-1].model == "gpt-4o"
    assert "From the first." in server.requests[-1].text

    tty.submit("/copy")
    tty.wait_for("Asked the terminal")
    assert b"\x1b]52;c;" + base64.b64encode(b"From the **second**.") in tty.raw

    write(project / "mine.md", "keep")
    tty.submit("/export mine.md")
    tty.wait_for("exists.")
    assert (project / "mine.md").read_text() == "keep"
    tty.submit("/export my talk.md")
    tty.wait_for("Saved the thread")
    exported = (project / "my talk.md").read_text()
    assert all(part in exported for part in ("## You\n\nhello", "````\necho '```'\n````", "**second**"))


def test_jobs_are_listed_stopped_and_not_ended_unasked(terminal, server, project):
    server.script(Call("execute", command="echo $$ > pid; sleep 600", background=True), "Started.")
    tty = terminal("--auto-approve", "-m", "serve")
    tty.wait_for("Started.")
    pid = pid_in(project / "pid")
    tty.submit("/clear")
    tty.answer("n")
    tty.submit("/jobs")
    tty.wait_for("1    running")
    assert is_running(pid)
    tty.submit("/jobs stop 1")
    tty.wait_for("Stopped job 1.")
    eventually(lambda: not is_running(pid))


def test_a_reload_asks_before_it_ends_jobs_and_forgets_nothing(terminal, server):
    server.script(Call("execute", command="sleep 300", background=True), "Started.", "Seen.")
    tty = terminal("-y", "-m", "go")
    tty.wait_for("Started.")
    tty.submit("!echo mine-$((6*7))")
    tty.wait_for("mine-42")
    tty.submit("/reload")
    tty.wait_for("ends 1 background job")
    tty.answer("y")
    tty.wait_for("Reloaded")
    tty.submit("and now?")
    tty.wait_for("Seen.")
    told = "".join(server.requests[-1].user_texts)
    assert "mine-42" in told and "job was ended: sleep 300" in told


def test_the_effort_is_shown_set_and_kept_and_the_providers_models_are_listed(terminal, server):
    server.respond = lambda _: Reply("Fine.", reasoning="Let me see.")
    tty = terminal()
    tty.wait_for("effort medium")
    tty.submit("/effort")
    tty.wait_for("▸ medium")
    tty.press("esc")
    tty.wait_idle()
    tty.submit("/effort max")
    tty.wait_for("gpt-5.2 has no effort max, so it runs at xhigh.")
    tty.submit("/model")
    tty.wait_for("Switch the model")
    tty.type("6.3-astra")
    tty.wait_for("openai:gpt-6.3-astra")
    tty.answer("enter")
    tty.wait_for("Now using openai:gpt-6.3-astra")
    tty.submit("/reload")
    tty.submit("hello")
    tty.wait_for("Thought for")
    assert server.requests[-1].body["reasoning"] == {"effort": "max", "summary": "auto"}
    assert "effort max" in tty.screen


def test_a_clipboard_program_that_hangs_is_passed_over(tmp_path, monkeypatch):
    write(tmp_path / "wl-copy", "#!/bin/sh\nexec /bin/sleep 600\n").chmod(0o755)
    monkeypatch.setattr(commands, "_COPY_SECONDS", 0.05)
    assert commands._copy_with_program(b"text", {"PATH": str(tmp_path), "WAYLAND_DISPLAY": "w"}) is None
