import socket

import pytest

from support.json_service import JsonService
from support.network import Authority


class Hello(JsonService):
    def handle(self, request):
        return 200, "hello"


@pytest.fixture(autouse=True)
def only_loopback_resolves(monkeypatch):
    """A request that wrongly goes direct must fail here, and not ask a name server."""
    look_up = socket.getaddrinfo

    def guarded(host, *args, **options):
        if host not in ("127.0.0.1", "localhost", b"127.0.0.1", b"localhost"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def site():
    with Hello() as running:
        yield running


@pytest.fixture
def export(monkeypatch):
    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return export
