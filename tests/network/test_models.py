"""The model clients at their providers' real names, which a proxy on loopback leads to the test server."""

import json

import pytest

from benthic import create_cli_agent
from benthic.models.faults import explanation_of
from support.dcode import write
from support.model_server import WIRES
from support.network import HttpProxy, SocksProxy, TlsFront, port_of, refusing_port

HOSTS = {
    "responses": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "gemini": "generativelanguage.googleapis.com",
    "chat": "models.example.test",
}
MODELS = {"responses": "openai:", "anthropic": "anthropic:", "gemini": "google:", "chat": "lab:coder"}


@pytest.fixture
def routes(server, authority, export, home):
    export(OPENAI_API_KEY=server.key, ANTHROPIC_API_KEY=server.key, GOOGLE_API_KEY=server.key)
    lab = f'[models.providers.lab]\nbase_url = "https://{HOSTS["chat"]}/v1"\napi_key_env = "OPENAI_API_KEY"'
    write(home / ".deepagents/config.toml", f"[retries]\nmax_retries = 0\n{lab}")
    server.respond = "Hello."
    with TlsFront(authority, port_of(server.url), *HOSTS.values()) as front:
        yield dict.fromkeys(HOSTS.values(), front.port)


def ask(project, wire):
    agent, _ = create_cli_agent(MODELS[wire], "agent", cwd=project)
    return agent.invoke({"messages": "hi"})["messages"][-1].text


def failure(project, wire):
    with pytest.raises(Exception) as raised:
        ask(project, wire)
    return explanation_of(raised.value)


@pytest.mark.parametrize("wire", WIRES)
def test_a_company_proxy_and_its_ca_work_and_each_failure_names_them(
    routes, authority, export, project, wire
):
    with HttpProxy(routes) as proxy, refusing_port() as closed:
        export(https_proxy=proxy.url, NO_PROXY="localhost,[::1],fd00:1::/64")
        untrusted = failure(project, wire)
        export(SSL_CERT_FILE=authority.file)
        assert ask(project, wire) == "Hello."
        export(https_proxy=f"127.0.0.1:{closed}")
        refused = failure(project, wire)
    assert set(proxy.asked) == {f"CONNECT {HOSTS[wire]}:443"}
    assert all(word in untrusted for word in (HOSTS[wire], "https_proxy", "certificate", "SSL_CERT_FILE"))
    assert all(word in refused for word in (HOSTS[wire], f"127.0.0.1:{closed}", "refused"))


@pytest.mark.parametrize("wire", WIRES)
def test_dcode_goes_through_a_socks_proxy(routes, authority, dcode, server, wire):
    with SocksProxy(routes) as proxy:
        env = {"ALL_PROXY": f"socks://127.0.0.1:{proxy.port}", "SSL_CERT_FILE": str(authority.file)}
        assert dcode("-q", "-n", "hi", "--model", MODELS[wire], wire=None, env=env).stdout == "Hello.\n"
    assert set(proxy.asked) == {f"{HOSTS[wire]}:443"}
    if wire == "anthropic":  # only a gateway needs the mark on a block
        body = server.requests[0].body
        assert body["cache_control"] and "cache_control" not in json.dumps(body["messages"])


@pytest.mark.parametrize("wire", WIRES)
def test_a_model_on_loopback_is_never_sent_to_a_proxy(server, export, project, wire):
    server.script("Hello.")
    with HttpProxy() as proxy:
        export(http_proxy=proxy.url, ALL_PROXY=proxy.url, **server.env(wire))
        agent, _ = create_cli_agent("coder" if wire == "chat" else MODELS[wire], "agent", cwd=project)
        assert agent.invoke({"messages": "hi"})["messages"][-1].text == "Hello." and not proxy.asked
