import gzip
import json
import re
import stat
import subprocess
import sys
import threading
import time
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from benthic.base.errors import BenthicError
from benthic.policy.actions import Network
from benthic.tools.base import CallContext
from benthic.tools.web_client import may_follow, parse_url
from benthic.tools.web_tools import web_tools
from support.waiting import eventually

KEY = "tvly-test"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        try:
            self.server.routes[self.path.partition("?")[0]](self)
        except ConnectionError:
            self.server.hung_up.set()

    do_POST = do_PUT = do_HEAD = do_GET

    def answer(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.requests, self.hung_up = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def page(self, path, body=b"", **options):
        self.routes[path] = lambda request: request.answer(body, **options)
        return self.url + path


@pytest.fixture
def site():
    with Site() as site:
        yield site
        site.shutdown()


@pytest.fixture
def other_site():
    with Site() as site:
        yield site
        site.shutdown()


@pytest.fixture
def context(tmp_path):
    return CallContext(tmp_path / "logs")


@pytest.fixture
def call(site, context):
    def call(name, key=KEY, **arguments):
        tool = next(tool for tool in web_tools(key, site.url) if tool.name == name)
        return tool.run(tool.arguments(**arguments), context)

    return call


def test_search_is_offered_only_with_a_key():
    assert [tool.name for tool in web_tools(None)] == ["fetch_url", "http_request"]
    assert [tool.name for tool in web_tools(KEY)] == ["web_search", "fetch_url", "http_request"]


def test_offering_the_tools_loads_no_web_library():
    code = "import sys, benthic.tools.web_tools as w; w.web_tools('k'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "httpx2", "markdownify", "bs4"} & set(loaded)


def test_a_page_becomes_markdown_with_links_from_where_it_was_found(site, call):
    site.page("/docs/new", b"<h1>Guide</h1><a href='next'>On</a>", content_type="text/html")
    result = call("fetch_url", url=site.page("/old", status=301, location="/docs/new"))
    assert result.text == f"200 OK from {site.url}/docs/new\n\n# Guide\n\n[On]({site.url}/docs/next)"


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"caf\xe9", "text/plain; charset=ISO-8859-1"),
        (b"<meta charset=windows-1252>caf\xe9", "text/html"),
        (b"\xef\xbb\xbfcaf\xc3\xa9", "TEXT/HTML"),
        (b"caf\xc3\xa9", "text/plain; charset=nonsense"),
        (b"caf\xc3\xa9", "application/octet-stream"),
        ("café".encode("utf-16"), "text/plain; charset=utf-16"),
    ],
)
def test_text_is_read_in_its_declared_charset(site, call, body, content_type):
    assert call("fetch_url", url=site.page("/", body, content_type=content_type)).text == "café"


def test_a_long_page_is_saved_whole_and_privately(site, call):
    text = "".join(f"line {n}\n" for n in range(20_000))
    result = call("fetch_url", url=site.page("/", gzip.compress(text.encode()), content_encoding="gzip"))
    saved = Path(re.search(r"Whole text: (\S+)", result.text)[1])
    assert result.text.startswith("line 0\n") and len(result.text) < 31_000
    assert saved.read_text() == text
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream"])
def test_a_binary_is_named(site, call, content_type):
    result = call("fetch_url", url=site.page("/", b"%PDF\0\1\2", content_type=content_type))
    assert result.text.startswith(f"[Binary content ({content_type}, 7 bytes)")


def test_an_error_page_fails_and_is_shown_without_terminal_codes(site, call):
    result = call("fetch_url", url=site.page("/", b"no \x1b[2J such page", status=404))
    assert result.failed
    assert result.text == f"404 Not Found from {site.url}/\n\nno \\x1b[2J such page"


def test_the_size_limit_holds_after_decompression(site, call):
    url = site.page("/", gzip.compress(b"a" * 60_000_000), content_encoding="gzip")
    call("fetch_url", url=site.page("/warm-up"))
    tracemalloc.start()
    result = call("fetch_url", url=url)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "5,000,000 characters" in result.text and "Only the first 5 MB" in result.text
    assert peak < 40_000_000


def test_an_endless_body_is_cut(site, call):
    def flood(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            request.wfile.write(b"a" * 65536)

    site.routes["/"] = flood
    assert "Only the first 5 MB" in call("http_request", url=site.url).text


@pytest.mark.parametrize(
    ("body", "encoding", "message"),
    [
        (b"x", "br", "compressed as br"),
        (b"plain", "gzip", "failed"),
        (gzip.compress(b"ab")[:-4], "gzip", "ends early"),
    ],
    ids=["unknown", "mislabelled", "cut"],
)
def test_a_body_that_cannot_be_decompressed_is_a_clear_error(site, call, body, encoding, message):
    with pytest.raises(BenthicError, match=message):
        call("fetch_url", url=site.page("/", body, content_encoding=encoding))


def drip(start):
    def route(request):
        request.wfile.write(start)
        while True:
            request.wfile.write(b"a")
            time.sleep(0.02)

    return route


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nX-Slow: "])
def test_a_slow_drip_cannot_outlast_the_timeout(site, call, start):
    site.routes["/"] = drip(start)
    with pytest.raises(BenthicError, match="Stopped after 1 seconds"):
        call("fetch_url", url=site.url, timeout=1)


def test_cancelling_stops_a_request_and_closes_its_connection(site, call, context):
    site.routes["/"] = drip(b"HTTP/1.0 200 OK\r\n\r\n")
    threading.Thread(target=lambda: eventually(lambda: site.requests) and context.cancelled.set()).start()
    with pytest.raises(BenthicError, match="Interrupted"):
        call("http_request", url=site.url, timeout=300)
    assert site.hung_up.wait(20)


def test_a_dropped_connection_is_a_clear_error(site, call):
    site.routes["/"] = lambda request: None
    with pytest.raises(BenthicError, match=f"request to 127.0.0.1:{site.server_port} failed"):
        call("fetch_url", url=site.url)


@pytest.mark.parametrize("name", ["fetch_url", "http_request"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_to_another_origin_is_reported_and_never_reached(site, other_site, call, name, status):
    target = other_site.page("/private", b"secret")
    site.page("/second", status=status, location=target.removeprefix("http:"))
    result = call(name, url=site.page("/first", status=status, location="/second"))
    assert f"make a new call to {target} " in result.text
    assert (len(site.requests), other_site.requests) == (2, [])


def test_the_search_key_follows_no_redirect(site, other_site, call):
    site.page("/search", status=307, location=other_site.page("/search"))
    with pytest.raises(BenthicError, match="307"):
        call("web_search", query="q")
    assert other_site.requests == []


def test_a_redirect_loop_ends(site, call):
    with pytest.raises(BenthicError, match="10 redirects"):
        call("fetch_url", url=site.page("/", status=302, location="/"))


@pytest.mark.parametrize(
    ("source", "target", "followed"),
    [
        ("https://a.test/x", "https://A.test:443/y", True),
        ("http://a.test:81/", "http://a.test:81/y", True),
        ("http://a.test:80/", "https://a.test/", True),
        ("https://a.test/", "http://a.test/", False),
        ("http://a.test/", "https://a.test:8443/", False),
        ("http://a.test:81/", "https://a.test:81/", False),
        ("http://a.test:81/", "https://a.test/", False),
        ("http://a.test/", "http://a.test:443/", False),
        ("http://a.test/", "https://www.a.test/", False),
        ("https://a.test/", "https://a.test.b.test/", False),
        ("https://a.test/", "https://a.test@b.test/", False),
        ("https://a.test/", "ftp://a.test/", False),
    ],
)
def test_only_the_same_origin_and_the_plain_upgrade_are_followed(source, target, followed):
    assert may_follow(httpx2.URL(source), httpx2.URL(target)) is followed


@pytest.mark.parametrize(
    "address",
    [
        *[
            "file:///x",
            "ftp://a.test/",
            "a.test/x",
            "",
            "http://",
            "http://a.test:99999/",
            "http://a.test:x/",
        ],
        *["http://a.test/\r\nX: y", "https://a.test@b.test/", "http://xn--/", "http://a.test/\ud800"],
    ],
    ids=ascii,
)
def test_only_plain_http_addresses_are_taken(address):
    with pytest.raises(BenthicError, match="URL"):
        parse_url(address)


@pytest.mark.parametrize(
    "parts",
    [
        {"headers": ["X-Token: a:b"], "params": ["q=a b&c=d", "n=1", "n=2"], "data": '{"k": 1}'},
        {"headers": {"X-Token": "a:b"}, "params": {"q": "a b&c=d", "n": [1, 2]}, "data": {"k": 1}},
    ],
)
def test_a_request_sends_what_the_gate_saw(site, call, context, parts):
    url = site.page("/items", b"<b>made</b>", status=201, content_type="text/html", x_id="7") + "?flag"
    result = call("http_request", url=url, method="put", **parts)
    [request] = site.requests
    assert (request.command, request.path) == ("PUT", "/items?flag&q=a+b%26c%3Dd&n=1&n=2")
    assert (request.headers["X-Token"], request.headers["Content-Type"]) == ("a:b", "application/json")
    assert request.body == b'{"k": 1}'
    assert result.text.startswith("201 Created") and result.text.endswith("x-id: 7\n\n<b>made</b>")
    tool = web_tools(None)[1]
    assert tool.action(tool.arguments(url=url, **parts), context) == Network(site.url + request.path)


@pytest.mark.parametrize(
    "parts",
    [{"headers": ["X: a\r\nY: b"]}, {"headers": ["bare"]}, {"headers": ["X: é"]}, {"method": "GET /x"}],
)
def test_a_malformed_request_is_not_sent(site, call, parts):
    with pytest.raises(BenthicError):
        call("http_request", url=site.page("/"), **parts)
    assert site.requests == []


def tavily(request):
    def refuse(status, message):
        request.answer(json.dumps({"detail": {"error": message}}).encode(), status)

    if request.headers["Authorization"] != f"Bearer {KEY}":
        return refuse(401, "Unauthorized: missing or invalid API key.")
    if (request.command, request.headers["Content-Type"]) != ("POST", "application/json"):
        return refuse(400, "Not a JSON POST.")
    asked = json.loads(request.body)
    if (
        not asked["query"]
        or asked["topic"] not in ("general", "news", "finance")
        or asked["max_results"] > 20
    ):
        return refuse(400, "Query is missing.")
    raw = "whole page " * 5000 if asked["include_raw_content"] else None
    results = [
        {"title": f"T{n}", "url": f"https://a.test/{n}", "content": f"C{n}", "score": 0.5, "raw_content": raw}
        for n in range(asked["max_results"])
    ]
    return request.answer(json.dumps({"query": asked["query"], "results": results, "images": []}).encode())


def test_search_lists_titles_addresses_and_excerpts(site, call):
    site.routes["/search"] = tavily
    result = call("web_search", query="q", max_results=2)
    assert result.text == "T0\nhttps://a.test/0\nC0\n\nT1\nhttps://a.test/1\nC1"
    long = call("web_search", query="q", include_raw_content=True)
    assert "C4\n\nFull text of https://a.test/0:\nwhole page" in long.text and "Whole text: " in long.text


@pytest.mark.parametrize(
    ("key", "query", "message"),
    [
        ("tvly-wrong", "q", "401.*Check TAVILY_API_KEY"),
        ("tvly\nx", "q", "Set it again"),
        (KEY, "", "Query is missing"),
    ],
)
def test_a_refused_search_says_why_without_the_key(site, call, key, query, message):
    site.routes["/search"] = tavily
    with pytest.raises(BenthicError, match=message) as error:
        call("web_search", key=key, query=query)
    assert "tvly" not in str(error.value)


def test_a_search_answered_by_something_else_is_a_clear_error(site, call):
    site.page("/search", b"<html>Log in to this network</html>")
    with pytest.raises(BenthicError, match="did not answer with search results"):
        call("web_search", query="q")
