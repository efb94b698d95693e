import asyncio
import gc
import shutil
import ssl
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx2
import pytest

from benthic import network
from support.network import Authority, HttpProxy, Listener, SocksProxy, TlsFront, port_of, refusing_port


@pytest.fixture(params=["sync", "async"])
def get(request):
    async def get_async(url, **options):
        async with network.async_client(**options) as client:
            return await client.get(url)

    def get(url, **options):
        if request.param == "async":
            return asyncio.run(get_async(url, **options))
        with network.client(**options) as client:
            return client.get(url)

    return get


@pytest.fixture
def failure(get):
    def failure(url, *, permanent, **options):
        with pytest.raises(network.Unreachable) as raised:
            get(url, **options)
        assert raised.value.permanent is permanent and str(raised.value).endswith(".")
        return str(raised.value)

    return failure


@pytest.fixture
def front(authority, site):
    with TlsFront(authority, port_of(site.url), "api.test", "127.0.0.1") as running:
        yield running


class KeepsAlive(Listener):
    def __init__(self, together=1):
        self._all_here = threading.Barrier(together, timeout=60)

    def serve(self, client):
        while client.recv(65536):
            self._all_here.wait()
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class Silent(Listener):
    def serve(self, client):
        while client.recv(65536):
            pass


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_requests_go_through_a_proxy_but_loopback_does_not(get, export, authority, site, front, kind):
    with kind({"api.test": front.port, "plain.test": port_of(site.url)}, login=("me", "p@ss")) as proxy:
        export(ALL_PROXY=proxy.url.replace("//", "//me:p@ss@"), SSL_CERT_FILE=authority.file)
        export(NO_PROXY="[::1], fd00:1::/64")
        for url in ("https://api.test/", "http://plain.test/", site.url, front.url):
            assert get(url).json() == "hello"
    assert len(proxy.asked) == 2 and "api.test:443" in proxy.asked[0]
    assert not any("Proxy-Authorization" in request.headers for request in site.received)


def test_a_proxy_may_itself_speak_tls(get, failure, export, authority, front):
    with HttpProxy({"api.test": front.port}) as proxy, TlsFront(authority, proxy.port) as secured:
        export(HTTPS_PROXY=secured.url)
        assert "the proxy's certificate isn't trusted" in failure("https://api.test", permanent=True)
        export(SSL_CERT_FILE=authority.file)
        assert get("https://api.test").json() == "hello"


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxys_login_is_asked_for_and_never_shown(failure, export, kind, scheme):
    with kind(login=("me", "right")) as proxy:
        export(all_proxy=proxy.url)
        assert "wants a login" in failure(f"{scheme}://api.test", permanent=True)
        export(all_proxy=proxy.url.replace("//", "//me:wrong@"))
        assert failure(f"{scheme}://api.test/?key=1", permanent=True) == (
            f"Can't reach api.test through the proxy {proxy.address} (all_proxy): "
            "the proxy refused the login. Check the user name and password in all_proxy."
        )


def test_a_proxy_that_fails_is_named(failure, export):
    with HttpProxy() as http, SocksProxy() as socks, Listener() as rude, Silent() as silent:
        for proxy, cause in [
            (http.url, "502 Bad Gateway"),
            (socks.url, "Host unreachable"),
            (rude.address, "connection failed"),
            (f"socks://{rude.address}", "didn't connect"),
            ("gone.test:3128", "the proxy's name wasn't found"),
        ]:
            export(HTTPS_PROXY=proxy)
            message = failure("https://api.test", permanent=False)
            assert cause in message and f"the proxy {proxy.rpartition('/')[2]} (HTTPS_PROXY)" in message
        export(HTTPS_PROXY=silent.address)
        assert "timed out" in failure("https://api.test", permanent=False, timeout=0.1)
        export(HTTPS_PROXY=http.url)
        for status, cause in [("403 Forbidden", "forbids it"), ("401 Unauthorized", "login")]:
            http.refusal = status
            assert cause in failure("https://api.test", permanent=True)
    export(HTTPS_PROXY="ftp://proxy.test")
    assert "api.test: HTTPS_PROXY names" in failure("https://api.test", permanent=True)


def test_a_server_that_cannot_be_reached_is_named(failure):
    with refusing_port() as port, Silent() as silent, Listener() as rude:
        assert f"localhost:{port}: the server refused" in failure(f"http://localhost:{port}", permanent=False)
        assert "timed out" in failure(f"https://{silent.address}", permanent=False, timeout=0.1)
        assert "connection failed" in failure(f"https://{rude.address}", permanent=False)
    assert "gone.test: the server's name wasn't found" in failure("http://gone.test", permanent=False)


def test_a_request_that_was_sent_is_not_called_unreachable(get, export):
    with Listener() as rude, SocksProxy({"api.test": rude.port}) as proxy:
        export(ALL_PROXY=proxy.url)
        with pytest.raises(httpx2.RemoteProtocolError) as raised:
            get("http://api.test")
    message = network.explain(raised.value, "http://me:secret@api.test/?key=secret")
    assert message.startswith("The request to api.test through the proxy") and "secret" not in message


def test_each_fault_of_a_certificate_has_its_own_fix(failure, export, authority, site, front, tmp_path):
    assert "system's store, or set SSL_CERT_FILE" in failure(front.url, permanent=True)
    export(SSL_CERT_FILE=Authority(tmp_path / "other").file)
    assert "Add its CA to SSL_CERT_FILE" in failure(front.url, permanent=True)
    export(SSL_CERT_FILE=authority.file)
    assert "for another name" in failure(f"https://localhost:{front.port}", permanent=True)
    with TlsFront(authority, port_of(site.url), expired=True) as old:
        assert "clock" in failure(old.url, permanent=True)

    class Plain(Listener):
        def serve(self, client):
            client.recv(65536)
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with Plain() as plain:
        assert "Try http://" in failure(f"https://{plain.address}", permanent=True)


def test_bad_certificate_settings_stop_only_https(get, failure, export, site, front, tmp_path):
    export(SSL_CERT_DIR=tmp_path / "gone")
    assert "isn't a folder" in failure(front.url, permanent=True)
    export(SSL_CERT_FILE=tmp_path / "ca.der")
    assert "can't be read" in failure(front.url, permanent=True)
    (tmp_path / "ca.der").write_bytes(b"\x30\x82")
    assert "isn't in PEM format" in failure(front.url, permanent=True)
    assert get(site.url).json() == "hello"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the store is not a file")
def test_the_systems_store_is_trusted_and_read_once(get, monkeypatch, authority, front):
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=str(authority.file))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(network, "_load_certificates", cache(network._load_certificates.__wrapped__))
    assert get(front.url).json() == "hello"
    authority.file.unlink()
    assert get(front.url).json() == "hello"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_folder_of_certificates_counts_alone_or_beside_a_file(get, export, authority, front, tmp_path):
    subprocess.run(["openssl", "rehash", authority.file.parent], check=True, capture_output=True)
    export(SSL_CERT_DIR=authority.file.parent)
    assert get(front.url).json() == "hello"
    export(SSL_CERT_FILE=Authority(tmp_path / "other").file)
    assert get(front.url).json() == "hello"


def test_one_async_client_serves_many_loops_and_forgets_closed_ones():
    client, loops = network.async_client(), []

    async def twice():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        return [(await client.get(f"http://{server.address}")).status_code for _ in range(2)]

    with KeepsAlive() as server, ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: asyncio.run(twice()), range(6))) == [[200, 200]] * 6
        asyncio.run(twice())
    gc.collect()
    assert len(server.connections) == 7 and not any(loop() for loop in loops[:-1])


def test_hundreds_of_calls_are_in_flight_at_once():
    async def many():
        async with network.async_client(timeout=60) as client:
            return await asyncio.gather(*(client.get(f"http://{server.address}") for _ in range(250)))

    with KeepsAlive(together=250) as server:
        assert {reply.status_code for reply in asyncio.run(many())} == {200}
