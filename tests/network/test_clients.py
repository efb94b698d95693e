"""Each client of ours, behind a company's proxy and CA."""

import re
from contextlib import ExitStack
from http.client import parse_headers

import pytest
from langchain_core.runnables import RunnableLambda

from benthic import network
from benthic.agent.tracing import build_tracer
from benthic.base.errors import BenthicError
from benthic.host.isolation import machine_variables
from benthic.remote.vendors import vendor_class
from benthic.settings.load import Tracing
from benthic.tools.async_subagents import async_subagent_tools
from benthic.tools.base import CallContext
from benthic.tools.web_tools import FetchUrl
from support.dcode import finish
from support.hosting import run_mda
from support.json_service import JsonService
from support.langgraph_server import LangGraphServer
from support.langsmith_cloud import KEY, LangSmithCloud
from support.machine import settings_for
from support.managed import identity_file
from support.mcp_http import HttpMcp
from support.mcp_setup import configure
from support.mda import Dev, make_project
from support.network import HttpProxy, Listener, SocksProxy, TlsFront, port_of
from support.vendors import LangSmith, Runloop
from support.waiting import eventually


@pytest.fixture(params=[HttpProxy, SocksProxy])
def office(request, authority):
    """`publish` gives a loopback server an https address that only the proxy knows."""
    with ExitStack() as stack:
        proxy = stack.enter_context(request.param())

        def publish(name, port):
            proxy.hosts[name] = stack.enter_context(TlsFront(authority, port, name)).port
            return f"https://{name}"

        proxy.publish = publish
        # Plain httpx and requests would each trip on these spellings.
        proxy.untrusting = {
            "https_proxy": f" {proxy.url.replace('socks5', 'socks').removeprefix('http://')} ",
            "NO_PROXY": "[::1], fd00:1::/64",
        }
        proxy.env = proxy.untrusting | {"SSL_CERT_FILE": str(authority.file)}
        proxy.named = f"through the proxy {proxy.address} (https_proxy)"
        yield proxy


class Traces(Listener):
    """Is busy once, then keeps each upload."""

    def __init__(self):
        self.uploads, self.was_busy = [], False

    def serve(self, client):
        with client.makefile("rb") as stream:
            is_upload = b"/runs" in stream.readline()
            body = stream.read(int(parse_headers(stream).get("Content-Length", 0)))
        status = 503 if is_upload and not self.was_busy else 200
        self.was_busy |= is_upload
        if is_upload and status == 200:
            self.uploads.append(body)
        client.sendall(b"HTTP/1.1 %d -\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}" % status)


def test_web_tools(office, export, site, tmp_path):
    def fetch(url):
        return FetchUrl().run(FetchUrl.arguments(url=url), CallContext(tmp_path)).text

    url = office.publish("docs.test", port_of(site.url))
    export(**office.untrusting)
    with pytest.raises(BenthicError, match=re.escape(f"docs.test {office.named}: its certificate")):
        fetch(url)
    export(**office.env)
    assert "hello" in fetch(url)


def test_a_proxys_error_page_is_not_blamed_on_the_site(export, tmp_path):
    with HttpProxy() as proxy:
        export(HTTP_PROXY=proxy.url)
        result = FetchUrl().run(FetchUrl.arguments(url="http://docs.test/"), CallContext(tmp_path))
        listed = run_mda(
            "list",
            home=tmp_path,
            env={"HTTP_PROXY": proxy.url, "MDA_HOST_URL": "http://host.test", "LANGSMITH_API_KEY": KEY},
            code=1,
        )
    assert f"502 Bad Gateway from http://docs.test/ through the proxy {proxy.address}" in result.text
    assert f"host.test answered 502 through the proxy {proxy.address} (HTTP_PROXY)" in listed.stderr


def test_async_subagents(office, export, tmp_path):
    with LangGraphServer() as remote:
        url = office.publish("agents.test", port_of(remote.url))
        scout = {"name": "scout", "description": "Finds", "graph_id": "research", "url": url}
        start = next(tool for tool in async_subagent_tools([scout], {}) if tool.name == "start_async_task")
        arguments = start.arguments(description="Dig", subagent_type="scout")
        export(**office.untrusting)
        with pytest.raises(BenthicError, match=re.escape(f"agents.test {office.named}: its certificate")):
            start.run(arguments, CallContext(tmp_path))
        export(**office.env)
        start.run(arguments, CallContext(tmp_path))
        assert len(remote.runs) == 1


def test_mcp_servers_and_their_logins(office, export, dcode, home):
    with HttpMcp(protected=True) as web:
        web.url = office.publish("mcp.test", port_of(web.url))
        configure(home, web={"url": f"{web.url}/mcp"})
        for command in (["list"], ["login", "web"]):
            failed = dcode("mcp", *command, env=office.untrusting, code=1)
            assert f"mcp.test {office.named}: its certificate" in failed.stdout + failed.stderr
        export(**office.env)
        login = dcode.start("mcp", "login", "web", env={"BROWSER": "true"})
        with network.client(follow_redirects=True) as browser:
            browser.get(login.stdout.readline().split()[-1])
        finish(login)
        assert "web" in dcode("mcp", "list").stdout and web.sessions


def test_mda(office, home):
    with LangSmithCloud() as cloud:
        host = {"MDA_HOST_URL": office.publish("host.test", port_of(cloud.url)), "LANGSMITH_API_KEY": KEY}
        failed = run_mda("list", home=home, env=host | office.untrusting, code=1)
        assert f"host.test {office.named}: its certificate" in failed.stderr and len(office.asked) == 1
        run_mda("list", home=home, env=host | office.env)
        assert cloud.received[0].path == "/v2/deployments"


def test_tracing(office, export):
    with Traces() as traces:
        export(**office.env)
        tracer = build_tracer(Tracing("project", KEY, office.publish("smith.test", traces.port)))
        RunnableLambda(str.upper).invoke("traced words", {"callbacks": [tracer]})
        tracer.client.flush()
        assert b"TRACED WORDS" in b"".join(traces.uploads)


def test_a_managed_agent_traces_and_checks_tokens_through_the_proxy(office, server, tmp_path):
    class Issuer(JsonService):
        def handle(self, request):
            return 200, {"sub": "ada"}

    server.script("Traced reply.")
    with Traces() as traces, Issuer() as issuer:
        provider = {
            "id": "sso",
            "claims": {"actor": "sub"},
            "introspect": {"url": office.publish("sso.test", port_of(issuer.url))},
        }
        ingress = {"http": {"mode": "validated_token", "providers": [provider]}}
        identity = identity_file(f"'service', {{'ingress': {ingress}}}")
        endpoint = office.publish("smith.test", traces.port)
        tracing = {"LANGSMITH_TRACING": "true", "LANGSMITH_API_KEY": KEY, "LANGSMITH_ENDPOINT": endpoint}
        # The model's client is no part of this test, so these are spelt as any library reads them.
        env = (
            server.env("responses")
            | tracing
            | office.env
            | {"https_proxy": office.url, "NO_PROXY": "127.0.0.1"}
        )
        with Dev(make_project(tmp_path / "shop", {"identity.py": identity}), env=env) as dev:
            dev.ready()
            client = dev.client(headers={"Authorization": "Bearer opaque"})
            client.runs.wait(None, "shop", input={"messages": [{"role": "user", "content": "hi"}]})
            eventually(lambda: b"Traced reply." in b"".join(traces.uploads), 60)
        assert issuer.received[0].headers["Authorization"] == "Bearer opaque"


@pytest.mark.parametrize("kind", [Runloop, LangSmith])
def test_sandbox_vendors_that_take_our_client(office, export, project, kind):
    pytest.importorskip(kind.sdk)
    with kind(machine=None) as vendor:
        vendor.url = office.publish("boxes.test", port_of(vendor.url))
        export(**office.env)
        adapter = vendor_class(kind.kind)
        adapter(settings_for(project, **vendor.env())).create(None, 600)
        assert vendor.state == "running"


def test_child_processes_get_the_variables_wherever_they_run(export, monkeypatch, dcode, home, project):
    monkeypatch.chdir(project)
    export(https_proxy="proxy.test:1", NO_PROXY="inside.test", SSL_CERT_DIR="cas", PRIVATE_TOKEN="x")
    wanted = {"https_proxy": "proxy.test:1", "NO_PROXY": "inside.test", "SSL_CERT_DIR": str(project / "cas")}
    assert wanted.items() <= machine_variables().items() and "PRIVATE_TOKEN" not in machine_variables()
    configure(home, lab={"command": "sh", "args": ["-c", f"env > {home}/seen"]})
    dcode("mcp", "list", code=1)
    seen = dict(line.split("=", 1) for line in (home / "seen").read_text().splitlines())
    assert wanted.items() <= seen.items() and "PRIVATE_TOKEN" not in seen
