"""Puts SDKs that are built on `httpx` or `requests` onto the transport of `benthic.network`."""

import io
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import httpx
import httpx2
import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse, Retry
from urllib3.exceptions import MaxRetryError

from benthic import network
from benthic.base.proxies import proxy_for

if TYPE_CHECKING:
    from langsmith import Client


def httpx_client(**options: Any) -> httpx.Client:
    """A plain `httpx` client. Its errors are httpx's own, with our text, and ours as their cause."""
    return httpx.Client(transport=_HttpxTransport(), **options)


def async_httpx_client(**options: Any) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_AsyncHttpxTransport(), **options)


def langsmith_client(**options: Any) -> "Client":
    from langsmith import Client

    session = _Session()
    client = Client(session=session, **options)
    # The SDK's newer calls bypass the session, and copy these settings to a client of their own.
    with suppress(ValueError):  # a bad setting must not stop a start; the first request reports it
        if proxy := proxy_for(client.api_url):
            session.proxies = {"https": proxy.url}
        if client.api_url.startswith("https:"):
            session.verify = network.tls_context()  # type: ignore[assignment]
        session.trust_env = False
    return client


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except httpx2.TransportError as error:
        namesakes = (getattr(httpx, kind.__name__, None) for kind in type(error).__mro__)
        raise next(filter(None, namesakes))(str(error)) from error


class _HttpxBody(httpx.SyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            yield from self._response.iter_raw()

    def close(self) -> None:
        self._response.close()


class _HttpxTransport(httpx.BaseTransport):
    def __init__(self) -> None:
        self._transport = network.transport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with _as_httpx_errors():
            reply = self._transport.handle_request(_from_httpx(request, request.read()))
        return httpx.Response(
            reply.status_code,
            headers=reply.headers.raw,
            stream=_HttpxBody(reply),
            extensions=reply.extensions,
        )

    def close(self) -> None:
        self._transport.close()


class _AsyncHttpxBody(httpx.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for chunk in self._response.aiter_raw():
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _AsyncHttpxTransport(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        self._transport = network.async_transport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with _as_httpx_errors():
            reply = await self._transport.handle_async_request(_from_httpx(request, await request.aread()))
        return httpx.Response(
            reply.status_code,
            headers=reply.headers.raw,
            stream=_AsyncHttpxBody(reply),
            extensions=reply.extensions,
        )

    async def aclose(self) -> None:
        await self._transport.aclose()


def _from_httpx(request: httpx.Request, body: bytes) -> httpx2.Request:
    return httpx2.Request(
        request.method,
        str(request.url),
        headers=request.headers.raw,
        stream=httpx2.ByteStream(body),
        extensions=request.extensions,
    )


class _Session(requests.Session):
    """LangSmith mounts its own adapter on any session. Only that adapter's retry policy is used."""

    def __init__(self) -> None:
        super().__init__()
        self._transport = network.transport()

    def get_adapter(self, url: str) -> HTTPAdapter:
        return _Adapter(self._transport, getattr(super().get_adapter(url), "max_retries", Retry(0)))

    def close(self) -> None:
        super().close()
        self._transport.close()


class _Adapter(HTTPAdapter):
    def __init__(self, transport: httpx2.BaseTransport, retry: Retry) -> None:
        super().__init__(max_retries=retry)
        self._transport = transport

    def send(
        self, request: requests.PreparedRequest, stream: bool = False, timeout: Any = None, *_: Any, **__: Any
    ) -> requests.Response:
        ours, retry = _from_requests(request, timeout), self.max_retries
        while True:
            outcome = self._exchange(ours)
            reply = outcome if isinstance(outcome, HTTPResponse) else None
            if reply:
                may_pass = retry.is_retry(ours.method, reply.status, "retry-after" in reply.headers)
            else:
                may_pass = not getattr(outcome, "permanent", False)
            if not may_pass:
                break
            try:
                retry = retry.increment(ours.method, request.url, response=reply)
            except MaxRetryError:
                break
            retry.sleep(reply)
        if isinstance(outcome, HTTPResponse):
            return self.build_response(request, outcome)
        kind = requests.ReadTimeout if isinstance(outcome, httpx2.ReadTimeout) else requests.ConnectionError
        raise kind(network.explain(outcome, str(ours.url)), request=request) from outcome

    def _exchange(self, request: httpx2.Request) -> HTTPResponse | httpx2.TransportError:
        try:
            reply = self._transport.handle_request(request)
            try:
                body = io.BytesIO(b"".join(reply.iter_raw()))
            finally:
                reply.close()
        except httpx2.TransportError as error:
            return error
        return HTTPResponse(
            body,
            dict(reply.headers),
            reply.status_code,
            reason=reply.reason_phrase,
            preload_content=False,
            request_method=request.method,
        )


def _from_requests(request: requests.PreparedRequest, timeout: Any) -> httpx2.Request:
    """The body is read whole, so that a retry can send it again."""
    body: Any = request.body
    connect, read = timeout if isinstance(timeout, tuple) else (timeout, timeout)
    content = body.read() if hasattr(body, "read") else body
    framing = ("content-length", "transfer-encoding")
    headers: Any = {name: value for name, value in request.headers.items() if name.lower() not in framing}
    return httpx2.Request(
        request.method or "GET",
        request.url or "",
        headers=headers,
        content=content if isinstance(content, str | bytes | None) else b"".join(content),
        extensions={"timeout": httpx2.Timeout(read, connect=connect).as_dict()},
    )
