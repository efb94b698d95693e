"""HTTP clients that all pick proxies, trust certificates and explain a failure to connect in one way."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import httpx2

from benthic.base.proxies import Proxy, UnusableProxy, is_loopback, proxy_for
from benthic.base.text import one_line

__all__ = [
    "Unreachable",
    "async_client",
    "async_transport",
    "client",
    "explain",
    "is_loopback",
    "tls_context",
    "transport",
    "unreachable_behind",
    "via",
]

# No cap, or a busy server's calls would queue behind replies that stream for minutes.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=200, keepalive_expiry=30)
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a certificate that is for another host name or address
_OUT_OF_DATE = (9, 10)  # and for one that isn't valid yet, or has expired

_loading_certificates = threading.Lock()

PoolT = TypeVar("PoolT", httpx2.HTTPTransport, httpx2.AsyncHTTPTransport)


class Unreachable(httpx2.ConnectError):
    """No connection was made, so the server saw nothing. The message gives the cause and the fix."""

    def __init__(
        self, message: str, *, permanent: bool = False, request: httpx2.Request | None = None
    ) -> None:
        super().__init__(message, request=request)
        self.permanent = permanent  # a certificate or a setting is wrong, so a retry can't help


def client(**options: Any) -> httpx2.Client:
    """A client on our transport. Given one, httpx2 leaves the proxy variables alone."""
    return httpx2.Client(transport=transport(), **options)


def async_client(**options: Any) -> httpx2.AsyncClient:
    """Like `client`. Any number of event loops may share it."""
    return httpx2.AsyncClient(transport=async_transport(), **options)


def transport() -> httpx2.BaseTransport:
    return _Transport()


def async_transport() -> httpx2.AsyncBaseTransport:
    return _AsyncTransport()


def via(url: str) -> str:
    """Words to put after a host's name in an error: " through the proxy ...", or nothing."""
    try:
        proxy = proxy_for(url)
    except ValueError:
        return ""
    return f" through {proxy}" if proxy else ""


def unreachable_behind(error: BaseException | None) -> Unreachable | None:
    """The failure to connect that an SDK has wrapped in an error of its own, if there is one."""
    while error is not None and not isinstance(error, Unreachable):
        error = error.__cause__
    return error


def explain(error: Exception, url: str) -> str:
    """Why a request failed, with its host and proxy. The rest of the URL is left out: it may hold a key."""
    if unreachable := unreachable_behind(error):
        return str(unreachable)
    host = urlsplit(url).netloc.rpartition("@")[2]
    cause = one_line(str(error)).rstrip(".") or type(error).__name__
    return f"The request to {host}{via(url)} failed: {cause}."


def tls_context() -> ssl.SSLContext:
    """What every client trusts: SSL_CERT_FILE and SSL_CERT_DIR, or else the system's store."""
    with _loading_certificates:
        return _load_certificates(os.environ.get("SSL_CERT_FILE", ""), os.environ.get("SSL_CERT_DIR", ""))


class _UnusableCertificates(ValueError):
    pass


@cache
def _load_certificates(file: str, folders: str) -> ssl.SSLContext:
    if folders and not file and not any(map(os.path.isdir, folders.split(os.pathsep))):
        raise _UnusableCertificates(
            f"SSL_CERT_DIR names {one_line(folders)}, which isn't a folder. Correct it or unset it."
        )
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        source = f"SSL_CERT_FILE names {one_line(file)}, which" if file else "The system's certificate store"
        fault = (
            "isn't in PEM format" if isinstance(error, ssl.SSLError) else f"can't be read ({error.strerror})"
        )
        raise _UnusableCertificates(
            f"{source} {fault}. Set SSL_CERT_FILE to a PEM file of CA certificates."
        ) from error
    if file and folders:  # httpx2 reads only the file, where OpenSSL reads both
        context.load_verify_locations(capath=folders)
    return context


@cache
def _trusting_nothing() -> ssl.SSLContext:
    """For pools of plain HTTP, for which httpx2 would load the certificates all the same."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _Attempt:
    """One request's route, and how far along it the request got."""

    def __init__(self, request: httpx2.Request) -> None:
        self.request = request
        self.proxy: Proxy | None = None
        self._failed_step = ""
        self._was_sent = False

    def note(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(".failed"):
            self._failed_step = self._failed_step or event
        elif event.endswith(".send_request_headers.started") and details["request"].method != b"CONNECT":
            self._was_sent = True

    async def note_async(self, event: str, details: dict[str, Any]) -> None:
        self.note(event, details)

    def traced(self, note: object) -> httpx2.Request:
        """The request to send. Only a trace tells a proxy that hangs up from a server that does."""
        request = self.request
        if not self.proxy:
            return request
        extensions = {**request.extensions, "trace": note}
        return httpx2.Request(
            request.method, request.url, headers=request.headers, stream=request.stream, extensions=extensions
        )

    def needs_proxy_login(self, response: httpx2.Response) -> bool:
        return bool(self.proxy) and self.request.url.scheme == "http" and response.status_code == 407

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (UnusableProxy, _UnusableCertificates) as error:
            raise self._unreachable(str(error), permanent=True) from error
        except httpx2.UnsupportedProtocol:
            raise
        except (httpx2.TransportError, ssl.SSLError) as error:
            was_connecting = isinstance(
                error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
            )
            if not (was_connecting or (self.proxy and not self._was_sent)):
                raise
            raise self._diagnosed(error) from error

    def _unreachable(self, why: str, *, permanent: bool = False) -> Unreachable:
        route = f" through {self.proxy}" if self.proxy else ""
        message = f"Can't reach {self.request.url.netloc.decode()}{route}: {why}"
        return Unreachable(message, permanent=permanent, request=self.request)

    def _diagnosed(self, error: Exception) -> Unreachable:
        causes = list(_causes(error))
        if tls := next((cause for cause in causes if _is_tls_refusal(cause)), None):
            return self._tls_failure(tls)
        if self.proxy and isinstance(error, httpx2.ProxyError):
            return self._proxy_refusal(self.proxy, one_line(str(error)).rstrip(". "))
        who = "the proxy" if self.proxy else "the server"
        fix = (
            f"Check {self.proxy.source}, or add the host to NO_PROXY."
            if self.proxy
            else "Check the address and your network, and set HTTPS_PROXY if it needs a proxy."
        )
        if any(isinstance(cause, socket.gaierror) for cause in causes):
            return self._unreachable(f"{who}'s name wasn't found. {fix}")
        if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
            fix = fix if self.proxy else "Check the address, and that the server is running."
            return self._unreachable(f"{who} refused the connection. {fix}")
        if isinstance(error, httpx2.TimeoutException):
            return self._unreachable(f"the connection timed out. {fix}")
        codes = [cause.errno for cause in causes if isinstance(cause, OSError) and _is_system_error(cause)]
        detail = os.strerror(codes[-1] or 0) if codes else one_line(str(error)).rstrip(". ")
        return self._unreachable(f"the connection failed ({detail or 'it was closed'}). {fix}")

    def _tls_failure(self, error: BaseException) -> Unreachable:
        at_proxy = self.proxy if self._failed_step.startswith("connection.") else None
        whose = "the proxy's" if at_proxy else "its"
        if not isinstance(error, ssl.SSLCertVerificationError):
            reason = (getattr(error, "reason", None) or "no reason given").lower().replace("_", " ")
            if reason in ("wrong version number", "record layer failure", "packet length too long"):
                where = at_proxy.source if at_proxy else "the address"
                why = f"{whose} port doesn't speak TLS. Try http:// instead of https:// in {where}."
                return self._unreachable(why, permanent=True)
            return self._unreachable(f"{whose} TLS handshake failed ({reason}). Check the address.")
        code = getattr(error, "verify_code", None)
        reason = one_line(getattr(error, "verify_message", None) or str(error)).rstrip(".")
        if code in _WRONG_NAME:
            why = "is for another name. Check the address."
        elif code in _OUT_OF_DATE:
            why = f"is out of date ({reason}). Check this machine's clock, or have it renewed."
        elif in_use := [name for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if os.environ.get(name)]:
            why = (
                f"isn't trusted ({reason}). Add its CA to {' or '.join(in_use)}, "
                "which is used instead of the system's store."
            )
        else:
            why = f"isn't trusted ({reason}). Add its CA to the system's store, or set SSL_CERT_FILE."
        return self._unreachable(f"{whose} certificate {why}", permanent=True)

    def _proxy_refusal(self, proxy: Proxy, answer: str) -> Unreachable:
        # httpcore2 gives an HTTP proxy's status, and a SOCKS proxy's reply, only as text.
        # Some proxies, such as tinyproxy, answer a wrong password with 401.
        if answer.startswith(("401", "407", "Invalid username", "Requested ")):
            why = (
                f"the proxy refused the login. Check the user name and password in {proxy.source}."
                if proxy.login
                else f"the proxy wants a login. Put user:password@ before its host in {proxy.source}."
            )
            return self._unreachable(why, permanent=True)
        if answer.startswith("403") or answer.endswith("ruleset"):
            why = f"the proxy forbids it ({answer}). Have the host allowed there, or add it to NO_PROXY."
            return self._unreachable(why, permanent=True)
        answer = answer.removeprefix("Proxy Server could not connect: ")
        return self._unreachable(
            f"the proxy didn't connect ({answer}). Check the address and {proxy.source}, "
            "or add the host to NO_PROXY."
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it, as far as the system's own."""
    while error:
        yield error
        if isinstance(error, BaseExceptionGroup):  # one failure for each address of the host
            error = error.exceptions[0]
        elif isinstance(error, OSError):  # its context may be whatever the caller was handling
            error = error.__cause__
        else:
            error = error.__cause__ or error.__context__


def _is_tls_refusal(error: BaseException) -> bool:
    broke_off = ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLWantReadError | ssl.SSLSyscallError
    return isinstance(error, ssl.SSLError) and not isinstance(error, broke_off)


def _is_system_error(error: OSError) -> bool:
    return bool(error.errno) and not isinstance(error, ssl.SSLError)


class _Pools(Generic[PoolT]):
    """A pool of connections for each route, made when a request first takes that route."""

    def __init__(self, kind: type[PoolT]) -> None:
        self._kind: type[PoolT] = kind
        self._pools: dict[tuple[Proxy | None, ssl.SSLContext], PoolT] = {}
        self._lock = threading.Lock()

    def choose(self, attempt: _Attempt) -> PoolT:
        url = attempt.request.url
        proxy = attempt.proxy = proxy_for(f"{url.scheme}://{url.netloc.decode()}")
        trust = tls_context() if url.scheme == "https" else _trusting_nothing()
        with self._lock:
            if (proxy, trust) not in self._pools:
                self._pools[proxy, trust] = self._kind(verify=trust, limits=_LIMITS, proxy=_for_httpx(proxy))
            return self._pools[proxy, trust]

    def take_all(self) -> list[PoolT]:
        with self._lock:
            taken, self._pools = self._pools, {}
        return list(taken.values())


def _for_httpx(proxy: Proxy | None) -> httpx2.Proxy | None:
    if not proxy:
        return None
    trust = tls_context() if proxy.scheme == "https" else None
    try:
        return httpx2.Proxy(proxy.url, ssl_context=trust)
    except httpx2.InvalidURL as error:
        raise UnusableProxy(f"that isn't a valid address. Correct {proxy.source}, or unset it.") from error


class _Transport(httpx2.BaseTransport):
    def __init__(self) -> None:
        self._pools = _Pools(httpx2.HTTPTransport)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        attempt = _Attempt(request)
        with attempt.explained():
            response = self._pools.choose(attempt).handle_request(attempt.traced(attempt.note))
            if attempt.needs_proxy_login(response):
                response.close()
                raise httpx2.ProxyError("407")
            return response

    def close(self) -> None:
        for pool in self._pools.take_all():
            pool.close()


class _AsyncTransport(httpx2.AsyncBaseTransport):
    """A connection belongs to the event loop that opened it, so each loop has pools of its own."""

    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, _Pools[httpx2.AsyncHTTPTransport]] = {}
        self._lock = threading.Lock()

    def _pools(self) -> _Pools[httpx2.AsyncHTTPTransport]:
        running = asyncio.get_running_loop()
        with self._lock:
            self._by_loop = {loop: pools for loop, pools in self._by_loop.items() if not loop.is_closed()}
            if running not in self._by_loop:
                self._by_loop[running] = _Pools(httpx2.AsyncHTTPTransport)
            return self._by_loop[running]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        attempt = _Attempt(request)
        with attempt.explained():
            pool = self._pools().choose(attempt)
            response = await pool.handle_async_request(attempt.traced(attempt.note_async))
            if attempt.needs_proxy_login(response):
                await response.aclose()
                raise httpx2.ProxyError("407")
            return response

    async def aclose(self) -> None:
        for pool in self._pools().take_all():
            await pool.aclose()
