from released.packing import describe

from support.mcp_http import HttpMcp
from support.model_server import Call


def test_the_stored_key_history_trust_and_rules_all_apply(restore, terminal, server, root):
    restore("0.1.0/settings")
    folder = root / "project"
    calls = [Call("write_file", file_path="a.txt", content="1"), Call("execute", command="touch b.txt")]
    server.script(calls, "Nobody was asked.")
    address_without_key = {"OPENAI_BASE_URL": server.env("responses")["OPENAI_BASE_URL"]}
    tty = terminal(wire=None, env=address_without_key, cwd=folder)
    tty.press("up")
    tty.wait_for("Make two files")
    tty.press("enter")
    tty.wait_for("Nobody was asked.")
    assert {file.name for file in folder.iterdir() if file.is_file()} == {"a.txt", "b.txt", "hooked"}


def test_an_earlier_version_of_a_memory_is_restored(restore, dcode, root):
    restore("0.1.0/settings")
    assert "The boat is red." in dcode("memory", "history", "boats").stdout
    dcode("memory", "restore", "boats")
    assert (root / "home/.deepagents/agent/memories/boats.md").read_text() == "The boat is red.\n"


def test_a_login_to_an_mcp_server_is_renewed_with_the_stored_token(restore, dcode, root):
    facts = describe("0.1.0/settings")["facts"]
    with HttpMcp(protected=True) as web:
        web.refresh_tokens.update(facts["refresh_tokens"])
        restore("0.1.0/settings", {facts["mcp_url"]: web.url})
        (root / "mcp.json").rename(root / "home/.deepagents/.mcp.json")
        assert [(each["name"], each["status"]) for each in dcode.events("mcp", "list")] == [("web", "ok")]
