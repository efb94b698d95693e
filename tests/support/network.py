"""Real proxies and TLS on loopback, so that a made-up host name can stand for a test's own server.

    authority = Authority(tmp_path)
    with TlsFront(authority, port_of(server.url), "api.test") as front:
        with HttpProxy({"api.test": front.port}) as proxy:
            env = {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": str(authority.file)}

A proxy looks no name up, and connects only to the loopback ports that it was given.
"""

import base64
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def port_of(url):
    return urlsplit(url).port


@contextmanager
def refusing_port():
    """A port that refuses connections. It stays bound, so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Authority:
    """A throwaway CA. `file` is its certificate, for SSL_CERT_FILE."""

    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Test CA {x509.random_serial_number()}")
        only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = self._sign(self._name, self._key, 1, x509.BasicConstraints(True, None), only_signs)
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "ca.pem"
        self.file.write_bytes(certificate)

    def server_context(self, *hosts, expired=False):
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        file = self._folder / f"{x509.random_serial_number()}.pem"
        file.write_bytes(self._sign(_named("Test server"), key, -1 if expired else 1, names) + private)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        return context

    def _sign(self, subject, key, days_left, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=2),
            now + timedelta(days=days_left),
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def _named(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Listener:
    """Calls `serve` with each connection, in a thread. As it stands, it hangs up at once."""

    def serve(self, client):
        client.recv(65536)

    def __enter__(self):
        listener = self
        self.connections = []

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                listener.connections.append(self.client_address)
                with suppress(OSError):
                    listener.serve(self.request)

        class Server(socketserver.ThreadingTCPServer):
            daemon_threads, request_queue_size = True, 512

        self._server = Server(("127.0.0.1", 0), Handler)
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class TlsFront(Listener):
    """Ends TLS and relays to a loopback port. With no hosts named, its certificate is for loopback."""

    def __init__(self, authority, target_port, *hosts, expired=False):
        self._context = authority.server_context(*hosts or ("localhost", "127.0.0.1"), expired=expired)
        self._target_port = target_port

    @property
    def url(self):
        return f"https://{self.address}"

    def serve(self, client):
        with self._context.wrap_socket(client, server_side=True) as secured:
            _relay(secured, self._target_port)


class _Proxy(Listener):
    """`hosts` maps names to loopback ports. `login` is the (user, password) that it demands, if any."""

    def __init__(self, hosts=None, login=None):
        self.hosts, self.login = dict(hosts or {}), login
        self.asked = []


class HttpProxy(_Proxy):
    """Forwards and tunnels. `asked` holds "CONNECT host:443" or "GET http://host/path".

    An unknown host gets the status `refusal`. Of a forwarded connection, only the first request is read.
    """

    refusal = "502 Bad Gateway"

    @property
    def url(self):
        return f"http://{self.address}"

    def serve(self, client):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += _read(client, 1)
        first, *headers = head.decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split()
        self.asked.append(f"{method} {target}")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if (
            self.login
            and f"Basic {base64.b64encode(':'.join(self.login).encode()).decode()}".encode() not in head
        ):
            _refuse(client, "407 Proxy Authentication Required")
        elif url.hostname not in self.hosts:
            _refuse(client, self.refusal)
        elif method == "CONNECT":
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            _relay(client, self.hosts[url.hostname])
        else:
            path = url._replace(scheme="", netloc="").geturl()
            kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
            lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
            _relay(client, self.hosts[url.hostname], "\r\n".join(lines).encode("latin-1"))


class SocksProxy(_Proxy):
    """SOCKS5. `asked` holds "host:port"."""

    @property
    def url(self):
        return f"socks5://{self.address}"

    def serve(self, client):
        _read(client, 1)
        method = 2 if self.login else 0
        if method not in _read_counted(client):
            return client.sendall(b"\x05\xff")
        client.sendall(bytes([5, method]))
        if self.login:
            _read(client, 1)
            if (_read_counted(client).decode(), _read_counted(client).decode()) != self.login:
                return client.sendall(b"\x01\x01")
            client.sendall(b"\x01\x00")
        kind = _read(client, 4)[3]
        if kind == 3:
            host = _read_counted(client).decode()
        else:
            host = str(ipaddress.ip_address(_read(client, 4 if kind == 1 else 16)))
        self.asked.append(f"{host}:{int.from_bytes(_read(client, 2))}")
        host_unreachable = 4
        client.sendall(bytes([5, 0 if host in self.hosts else host_unreachable, 0, 1]) + bytes(6))
        return _relay(client, self.hosts[host]) if host in self.hosts else None


def _read(connection, count):
    data = connection.recv(count, socket.MSG_WAITALL)
    if len(data) < count:
        raise ConnectionError("closed")
    return data


def _read_counted(connection):
    return _read(connection, _read(connection, 1)[0])


def _refuse(client, status):
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
    while client.recv(65536):  # closing on an unread body would reset the connection
        pass


def _relay(client, port, first=b""):
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.sendall(first)
        other = {client: server, server: client}
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(65536)):  # more than a TLS record, so none is left buffered
                    return
                other[source].sendall(data)
