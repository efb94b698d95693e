import json

from support.dcode import write
from support.long_work import reads
from support.model_server import Call


def test_tokens_shows_the_parts_and_compact_shrinks_them(terminal, server, project):
    write(project / "big.txt", "many words here\n" * 1500)
    server.script(
        Call("read_file", file_path="big.txt"), "Read it.", "Second.", "A big file was read.", "Third."
    )
    tty = terminal()
    for text, shown in (
        ("read", "Read it."),
        ("more", "Second."),
        ("/tokens", "Tool results"),
        ("/compact", "Compacted from"),
    ):
        tty.submit(text)
        tty.wait_for(shown)
        tty.wait_idle()
    assert "A big file was read." not in tty.text
    tty.submit("go on")
    tty.wait_for("Third.")
    assert "A big file was read." in server.requests[-1].text and "many words" not in server.requests[-1].text


def test_trust_shows_the_hooks_and_turns_them_on(terminal, server, project):
    hook = {"hooks": [{"type": "command", "command": "touch ran"}]}
    write(project / ".deepagents/hooks.json", json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    server.script("Hi.")
    tty = terminal()
    tty.wait_for("Skipped the hooks")
    tty.submit("/trust")
    tty.wait_for("runs: touch ran")
    tty.answer("y")
    tty.wait_for("Allowed.")
    tty.submit("hello")
    tty.wait_for("Hi.")
    assert (project / "ran").exists()


def test_tokens_shows_what_clearing_saved(terminal, server, project, home):
    write(home / ".deepagents/config.toml", "[models.providers.openai.profile]\nmax_input_tokens = 64000")
    server.script(*reads(project, 12, 20_000), "Read them.")
    tty = terminal()
    tty.submit("read")
    tty.wait_for("Read them.")
    tty.wait_idle()
    tty.submit("/tokens")
    tty.wait_for("Log of cleared steps")
    assert "input tokens in this thread" in tty.text
