"""JSON calls to LangSmith, or to a host that speaks its protocol."""

import time
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2

from benthic import network
from benthic.base.errors import BenthicError
from benthic.base.text import one_line

_RETRY_DELAYS = (0.3, 1.0, 3.0)
_BUSY = (429, 502, 503, 504)


class Refused(BenthicError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ApiUnreachable(BenthicError):
    pass


class JsonClient:
    def __init__(self, url: str, headers: Mapping[str, str | None]) -> None:
        self.url = url.rstrip("/")
        self._client = network.client(
            base_url=self.url,
            headers={"accept": "application/json", **{name: text for name, text in headers.items() if text}},
            timeout=httpx2.Timeout(120, connect=10),
        )

    def json(self, method: str, path: str, **options: Any) -> Any:
        return self.body(self.send(method, path, **options))

    def body(self, response: httpx2.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise BenthicError(f"{self.url} didn't answer in JSON. Is that the right address?") from None

    def send(
        self, method: str, path: str, *, expect: Collection[int] = (), **options: Any
    ) -> httpx2.Response:
        """Send a request. Raises `Refused` for a status that is neither a success nor in `expect`."""
        response = self._patiently(method, path, options)
        if response.is_success or response.status_code in expect:
            return response
        status = response.status_code
        host, route = urlsplit(self.url).netloc, network.via(self.url)
        raise Refused(status, f"{host} answered {status}{route}: {_detail(response)}")

    def _patiently(self, method: str, path: str, options: Mapping[str, Any]) -> httpx2.Response:
        """Only reads are repeated: a write whose answer was lost may have been made."""
        delays = list(_RETRY_DELAYS) if method == "GET" else []
        while True:
            try:
                response = self._client.request(method, path, **options)
                if not (delays and response.status_code in _BUSY):
                    return response
            except httpx2.RequestError as error:
                if not delays or (isinstance(error, network.Unreachable) and error.permanent):
                    raise ApiUnreachable(network.explain(error, self.url)) from error
            time.sleep(delays.pop(0))


def _detail(response: httpx2.Response) -> str:
    if response.is_redirect:
        return f"it has moved to {one_line(response.headers.get('location', ''))}. Use that address."
    try:
        return one_line(str(response.json()["detail"]), 1000)
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
