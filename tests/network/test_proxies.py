"""Choosing a route. Nothing here opens a connection."""

import ipaddress
import random
import sys
import urllib.request

import pytest

from benthic.base.proxies import UnusableProxy, is_exempt, is_loopback, proxy_for
from benthic.network import via


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("proxy.test:3128", "http://proxy.test:3128"),
        (' "HTTP://proxy.test:3128/" ', "http://proxy.test:3128"),
        ("'https://proxy.test'", "https://proxy.test:443"),
        ("socks://proxy.test", "socks5://proxy.test:1080"),
        ("socks5h://[::1]:9050", "socks5://[::1]:9050"),
        ("me:p@ss/#@proxy.test:80", "http://me:p%40ss%2F%23@proxy.test:80"),
        ("http://corp%5Cme:p%40ss@proxy.test", "http://corp%5Cme:p%40ss@proxy.test:80"),
    ],
)
def test_a_proxy_is_read_as_people_write_it(export, value, url):
    export(HTTPS_PROXY=value)
    assert proxy_for("https://api.test").url == url


@pytest.mark.parametrize(
    "value", ["socks4://me:secret@p.test", "me:secret@p.test:80a", "p:99999", "http://", "a..b"]
)
def test_an_unusable_variable_matters_only_where_it_is_needed(export, value):
    export(HTTPS_PROXY=value, NO_PROXY="inside.test")
    with pytest.raises(UnusableProxy, match="HTTPS_PROXY") as raised:
        proxy_for("https://api.test")
    assert "secret" not in str(raised.value) and via("https://api.test") == ""
    assert not any(map(proxy_for, ["http://api.test", "https://inside.test", "https://localhost"]))


def test_the_most_specific_variable_that_holds_something_wins(export):
    export(
        ALL_PROXY="all.test:1", https_proxy=" ", HTTP_PROXY="upper.test:2", http_proxy="me:pw@lower.test:3"
    )
    assert via("https://api.test") == " through the proxy all.test:1 (ALL_PROXY)"
    assert via("http://api.test") == " through the proxy lower.test:3 (http_proxy)"


def test_a_mac_falls_back_on_its_own_settings(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"https": "http://mac.test:8080"})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "inside.test")
    assert via("https://api.test") == " through the proxy mac.test:8080 (System Settings)"
    assert via("https://inside.test") == ""


@pytest.mark.parametrize(
    ("host", "is_certain"),
    [
        *[(host, True) for host in ("localhost", "LOCALHOST", "127.0.0.1", "127.9.9.9", "[::1]")],
        *[(host, False) for host in ("app.localhost", "localhost.", "0.0.0.0", "[::]")],
    ],
)
def test_this_machine_is_direct_but_only_loopback_counts_as_safe(export, host, is_certain):
    export(ALL_PROXY="proxy.test")
    assert proxy_for(f"http://{host}:11434") is None
    assert is_loopback(f"http://{host}:11434") is is_certain


@pytest.mark.parametrize(
    ("entry", "covered", "not_covered"),
    [
        ("corp.test", "a.b.CORP.test.", "notcorp.test"),
        (".corp.test", "corp.test", "corp.test.other.test"),
        ("*.corp.test", "a.corp.test", "acorp.test"),
        ("corp.test:443", "corp.test", "other.test"),
        ("https://corp.test/", "corp.test", "test"),
        ("192.0.2.*", "192.0.2.7", "192.0.2.other.test"),
        ("192.0.2.7", "192.0.2.7", "a.192.0.2.7.test"),
        ("2.7,192.0.2.8", "192.0.2.8", "192.0.2.7"),
        ("[2001:db8::1]:443", "2001:db8:0::1", "2001:db8::2"),
        ("2001:db8::443", "2001:db8::443", "2001:db8::"),
        ("[2001:db8::]/64", "2001:db8::9", "2001:db8:1::9"),
        ("<local>, . ,/,[,corp.test:80,x.test", "x.test", "corp.test"),
    ],
)
def test_no_proxy_entries(entry, covered, not_covered):
    assert is_exempt(covered, 443, entry) and not is_exempt(not_covered, 443, entry)


def test_no_proxy_agrees_with_labels_and_bits_however_it_is_spelt():
    chance = random.Random(7)

    def labels():
        return chance.choices(["a", "b", "ab"], k=chance.randint(1, 3))

    def number(bits):
        return 1 << (bits - 1) | chance.getrandbits(4) << chance.choice([0, 8])

    def entry_and_verdict(host, port):
        if chance.random() < 0.5:
            domain, only_port = labels(), chance.choice([None, None, 80, 443])
            text = chance.choice(["", ".", "*."]) + ".".join(domain) + (f":{only_port}" if only_port else "")
            return text, isinstance(host, list) and host[-len(domain) :] == domain and only_port in (
                None,
                port,
            )
        bits, free = chance.choice([32, 128]), chance.choice([0, 2, 10])
        address = ipaddress.ip_address(number(bits))
        text = f"[{address.exploded}]" if bits == 128 and chance.random() < 0.5 else str(address)
        inside = isinstance(host, int) and host >> free == int(address) >> free
        return f"{text}/{bits - free}" if free else text, inside

    verdicts = []
    for _ in range(3000):
        host, port = chance.choice([labels(), number(32), number(128)]), chance.choice([80, 443])
        entries = [entry_and_verdict(host, port) for _ in range(chance.randint(0, 4))]
        no_proxy = chance.choice([",", ", ", " ", " ,,"]).join(text for text, _ in entries)
        no_proxy = chance.choice([str.lower, str.upper])(no_proxy)
        name = ".".join(host) if isinstance(host, list) else str(ipaddress.ip_address(host))
        verdicts.append(any(covers for _, covers in entries))
        assert is_exempt(name, port, no_proxy) is verdicts[-1], (name, port, no_proxy)
        assert is_exempt(name, port, f"{no_proxy}, *")
        is_exempt(name, port, "".join(chance.choices("[]:/.*%-1a²\\ ", k=8)))  # must not raise
    assert min(verdicts.count(True), verdicts.count(False)) > 200
