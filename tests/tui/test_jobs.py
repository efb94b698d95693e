from support.model_server import Call


def test_ctrl_b_endings_typing_and_undo(terminal, server, project):
    (project / "notes").write_text("mine\n")
    slow = Call("execute", command="echo early-$((6*7)); until [ -e go ]; do sleep 0.02; done; exit 3")
    shell = Call("execute", command="bash --norc", terminal=True)
    server.script([shell, slow], "Moved.", Call("write_job", job_id=1, text="rm notes\n"), "Removed.")
    tty = terminal("-y", "-m", "go")
    tty.wait_for("early-42")
    tty.press("ctrl-b")
    tty.wait_for("Moved.")
    tty.wait_idle()
    tty.submit("!touch go; echo own-$((6*7))")
    tty.wait_for("ended with exit code 3.")
    tty.wait_for("own-42")
    tty.wait_idle()
    assert "[Exit code" not in tty.text

    tty.submit("remove it")
    tty.wait_for("Removed.")
    tty.wait_idle()
    assert "Type into job 1: rm notes⏎" in tty.text and not (project / "notes").exists()
    assert "ended with exit code 3." in server.requests[2].user_texts[-1]
    tty.submit("/undo")
    tty.answer("y")
    tty.wait_until((project / "notes").exists)
