import stat

import pytest

from support.model_server import Failure


def test_a_key_is_asked_for_once_hidden_and_stored_privately(terminal, server, home):
    server.script("Welcome.", Failure(401, "Incorrect API key"), "Again.")
    env = {"OPENAI_BASE_URL": server.env("responses")["OPENAI_BASE_URL"]}
    tty = terminal("-m", "hello", wire=None, env=env, until="Which provider")
    tty.answer("1")
    tty.submit("two words")
    tty.wait_for("That is not a key")
    tty.submit(f" {server.key}\n")
    tty.wait_for("Welcome.")
    assert server.key.encode() not in tty.raw
    assert tty.quit() == 0
    holders = [
        file for file in home.rglob("*") if file.is_file() and server.key.encode() in file.read_bytes()
    ]
    assert [(file.name, stat.S_IMODE(file.stat().st_mode)) for file in holders] == [("variables.json", 0o600)]

    again = terminal("-m", "hello", wire=None, env=env)
    again.wait_for("✗")
    assert "Which provider" not in again.text
    again.submit("/login")
    again.answer("1")
    again.submit(server.key)
    again.wait_for("Now using")
    again.submit("retry")
    again.wait_for("Again.")


def test_a_local_server_needs_no_key(terminal, server):
    server.require_key = False
    server.script("Local.")
    tty = terminal(wire=None, until="Which provider")
    tty.answer("4")
    tty.submit("localhost")
    tty.wait_for("not an address")
    tty.submit(f"{server.url}/v1")
    tty.submit("small-coder")
    tty.press("enter")
    tty.wait_for("local:small-coder")
    tty.submit("hi")
    tty.wait_for("Local.")
    assert server.requests[0].model == "small-coder"


def test_a_named_model_asks_for_its_own_key_and_backing_out_stores_nothing(terminal, home):
    tty = terminal("--model", "claude-opus-4-5", wire=None, until="Paste your Anthropic API key")
    tty.press("esc")
    assert tty.wait_exit() == 1
    assert "needs ANTHROPIC_API_KEY" in tty.text
    assert tty.modes == tty.modes_at_start
    assert not list(home.rglob("variables.json"))


def test_the_login_command_stores_a_named_models_key_and_exits(terminal, home):
    tty = terminal("--model", "claude-opus-4-5", "login", wire=None, until="Paste your Anthropic API key")
    tty.submit("sk-ant-typed")
    assert tty.wait_exit() == 0 and b"sk-ant-typed" not in tty.raw
    assert "sk-ant-typed" in next(home.rglob("variables.json")).read_text()


@pytest.mark.parametrize("key", ["\x1b", "\x03", "\x04"])
def test_a_login_that_is_given_up_fails(terminal, home, key):
    tty = terminal("login", until="Which provider")
    tty.wait_for_question()
    tty.write(key)
    assert tty.wait_exit() == 1 and "Nothing was stored" in tty.text
    assert not list(home.rglob("variables.json"))


def test_a_login_needs_a_terminal(dcode):
    assert "~/.deepagents/.env" in dcode("login", code=2).stderr
