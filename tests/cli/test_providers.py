import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.dcode import write
from support.model_server import Call


def test_ollama_needs_no_key_and_never_gets_openais(dcode, server):
    server.require_key = False
    server.script("Local.")
    env = {"OLLAMA_HOST": server.url.removeprefix("http://"), "OPENAI_API_KEY": "sk-private"}
    assert dcode("-q", "-n", "hi", "--model", "ollama:qwen3:8b", wire=None, env=env).stdout == "Local.\n"
    (request,) = server.requests
    assert (request.wire, request.model) == ("chat", "qwen3:8b") and "sk-private" not in str(request.headers)


def test_a_configured_provider_needs_no_key(dcode, server, home):
    config = f"""\ufeff[ui]\r\ntheme = "dark"\r\n[models]\r\ndefault = "coder"\r\n[models.providers.lab]
base_url = "{server.url}/v1"\nmodels = ["coder"]\nparams = {{ temperature = 0.25 }}"""
    write(home / ".deepagents" / "config.toml", config)
    server.require_key = False
    server.script("Local.")
    dcode("-n", "hi", wire=None)
    assert (server.requests[0].model, server.requests[0].body["temperature"]) == ("coder", 0.25)


def test_a_missing_package_names_the_fix(dcode):
    assert "--with langchain-cohere" in dcode("-n", "hi", "--model", "cohere:command", code=1).stderr


def test_a_projects_endpoint_waits_for_trust_in_that_exact_content(dcode, server, project):
    lines = "".join(f"{name}={value}\n" for name, value in server.env("responses").items())
    write(project / ".env", lines)
    server.script("Trusted.")

    assert "dcode trust" in dcode("-n", "hi", wire=None, code=1).stderr
    assert server.url in dcode("trust", code=1, wire=None).stdout
    dcode("trust", "--yes", wire=None)
    assert dcode("-q", "-n", "hi", wire=None).stdout == "Trusted.\n"

    write(project / ".env", lines.replace("/v1", "/v2"))
    assert "dcode trust" in dcode("-n", "hi", wire=None, code=1).stderr
    assert len(server.requests) == 1 and not server.rejections


@pytest.fixture
def langsmith():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            received.append((self.headers.get("x-api-key"), body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_PATCH = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        env = {"LANGSMITH_ENDPOINT": f"http://127.0.0.1:{service.server_port}", "LANGCHAIN_API_KEY": "ls-key"}
        yield env, received
        service.shutdown()


def test_tracing_goes_to_the_agents_project_and_commands_keep_their_own(dcode, server, langsmith):
    env, received = langsmith
    env |= {
        "LANGCHAIN_TRACING": "true",
        "DEEPAGENTS_LANGSMITH_PROJECT": "agent-runs",
        "LANGSMITH_PROJECT": "my-app",
    }
    server.script(
        Call(
            "execute", command='test "$LANGSMITH_PROJECT $LANGCHAIN_TRACING" = "my-"app\\ true && echo kept'
        ),
        "OK.",
    )
    done = dcode("-n", "trace me", "-S", "all", env=env)

    assert "✓ LangSmith tracing: 'agent-runs'" in done.stdout and "kept" in server.requests[-1].results[0]
    sent = b"".join(body for key, body in received if key == "ls-key")
    assert b"trace me" in sent and b"agent-runs" in sent
    assert b'"session_name":"my-app"' not in sent and server.key.encode() not in sent


def test_tracing_is_off_unless_the_user_asks(dcode, server, project, langsmith):
    env, received = langsmith
    write(project / ".env", "LANGSMITH_TRACING=true\n")
    server.script("OK.", "OK.")
    dcode("-n", "hi", env=env)
    assert "tracing is off" in dcode("-n", "hi", env={"LANGCHAIN_TRACING": "true"}).stderr
    assert received == []


def test_a_project_cannot_choose_a_variable_of_the_users_as_its_key(dcode, server, project):
    (project / ".env").write_text("OWN=mine\nOPENAI_API_KEY=${OWN}-${MY_TOKEN}\nthis is junk\n")
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "MY_TOKEN": "private"}
    done = dcode("-n", "go", wire=None, env=env, code=1)
    assert "line 2: ${MY_TOKEN}" in done.stderr and "can't use your own variables" in done.stderr
    assert not server.requests
