"""One HTTP exchange, bounded in size and total time, that never leaves the origin it was approved for."""

import asyncio
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import Future

import httpx2

from benthic import network
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.workspace.files import Deadline

MAX_BODY_BYTES = 5_000_000  # after decompression
MAX_REDIRECTS = 10

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Benthic)", "Accept-Encoding": "gzip"}
_TIMEOUT = httpx2.Timeout(None, connect=20)  # the deadline bounds the rest
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


def deadline_of(seconds: float, cancelled: threading.Event) -> Deadline:
    """The deadline of a whole call: name look-up, redirects, download and conversion."""
    return Deadline(
        seconds, cancelled, "The server may have acted on the request. If not, try a longer timeout."
    )


@frozen
class WebReply:
    url: str  # after redirects
    status: int
    reason: str
    headers: httpx2.Headers
    media_type: str
    charset: str | None
    body: bytes | None  # None for a binary type, which is not downloaded
    cut: bool  # the body went on past the limit
    moved_to: str | None  # a redirect that was not followed

    @property
    def route(self) -> str:
        """Names the proxy after an error status, which may be the proxy's own."""
        return network.via(self.url) if self.status >= 400 else ""


def parse_url(address: str, params: Sequence[tuple[str, str]] = ()) -> httpx2.URL:
    try:
        url = httpx2.URL(address.strip())
        if params:
            # Appended, because httpx2's own merge would rewrite the query that is already there.
            added = str(httpx2.QueryParams(tuple(params))).encode()
            url = url.copy_with(query=url.query + b"&" + added if url.query else added)
        usable = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) <= 65535
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise BenthicError(f"{one_line(address)} is not a valid URL: {one_line(str(error))}") from None
    if not usable:
        raise BenthicError(f"{one_line(address)} is not a full http:// or https:// URL.")
    if any(label.startswith("xn--") for label in url.host.split(".")):  # httpx2 decodes all that it can
        raise BenthicError(f"{one_line(address)} is not a valid URL: its host isn't valid Punycode.")
    if url.userinfo:
        # In an approval, https://trusted.example@other.example reads as the wrong host.
        raise BenthicError("A URL can't hold a user name. Send an Authorization header with http_request.")
    return url


def may_follow(source: httpx2.URL, target: httpx2.URL) -> bool:
    # httpx2 gives a scheme's default port as None.
    same_origin = (source.scheme, source.port) == (target.scheme, target.port)
    upgrade = (source.scheme, source.port, target.scheme, target.port) == ("http", None, "https", None)
    return source.raw_host == target.raw_host and (same_origin or upgrade)


def send(
    method: str,
    url: httpx2.URL,
    deadline: Deadline,
    headers: Sequence[tuple[str, str]] = (),
    content: bytes | None = None,
) -> WebReply:
    """Send a request. It runs on a loop of its own, since only async httpx2 can be stopped anywhere."""
    deadline.check()
    outcome: Future[WebReply] = Future()
    finished = threading.Event()  # set by whichever side is done first

    async def supervise() -> None:
        exchange = asyncio.ensure_future(_exchange(method, url, headers, content))
        while not exchange.done() and not finished.is_set():
            await asyncio.wait([exchange], timeout=0.05)
        if not exchange.done():
            return  # asyncio.run cancels it, which closes the connection
        if error := exchange.exception():
            outcome.set_exception(error)
        else:
            outcome.set_result(exchange.result())
        finished.set()

    threading.Thread(target=asyncio.run, args=[supervise()], name="web-request", daemon=True).start()
    try:
        while not finished.wait(0.05):
            deadline.check()
        return outcome.result()
    except (httpx2.HTTPError, httpx2.InvalidURL, zlib.error, ValueError) as error:
        raise BenthicError(network.explain(error, str(url))) from None
    finally:
        finished.set()


async def _exchange(
    method: str, url: httpx2.URL, headers: Sequence[tuple[str, str]], content: bytes | None
) -> WebReply:
    async with network.async_client(headers=_HEADERS, timeout=_TIMEOUT, follow_redirects=False) as client:
        request = client.build_request(method, url, headers=list(headers), content=content)
        for _ in range(MAX_REDIRECTS + 1):
            response = await client.send(request, stream=True)
            try:
                onward = response.next_request
                if onward is None or not may_follow(request.url, onward.url):
                    return await _reply(response)
                request = onward
            finally:
                await response.aclose()
    raise BenthicError(f"Gave up after {MAX_REDIRECTS} redirects; the last was to {request.url}")


async def _reply(response: httpx2.Response) -> WebReply:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    body: bytes | None = b""
    if media_type.startswith(_BINARY_TYPES) and not media_type.endswith("+xml"):
        body = None
    elif response.next_request is None:
        body = await _read_body(response)
    return WebReply(
        url=str(response.url),
        status=response.status_code,
        reason=response.reason_phrase,
        headers=response.headers,
        media_type=media_type,
        charset=response.charset_encoding,
        body=body and body[:MAX_BODY_BYTES],
        cut=len(body or b"") > MAX_BODY_BYTES,
        moved_to=str(response.next_request.url) if response.next_request else None,
    )


async def _read_body(response: httpx2.Response) -> bytes:
    """At most a little more than the limit. httpx2's own decoders would inflate each chunk without bound."""
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "deflate"):
        raise BenthicError(
            f"The reply (status {response.status_code}) is compressed as {one_line(encoding)}; "
            "only gzip can be read. Use curl --compressed."
        )
    gzip_or_zlib = zlib.MAX_WBITS | 32
    inflater = zlib.decompressobj(gzip_or_zlib) if encoding in ("gzip", "deflate") else None
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += inflater.decompress(chunk, MAX_BODY_BYTES + 1 - len(body)) if inflater else chunk
        if len(body) > MAX_BODY_BYTES or (inflater and inflater.eof):
            return bytes(body)
    if inflater and body:
        raise zlib.error("the compressed reply ends early")
    return bytes(body)
