"""Calls a run's webhook when the run is over, and keeps callers from aiming one at a private address.

A run's row holds the webhook until DBOS has taken it over, so a crash at any point loses none.
"""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Collection, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2
import sqlalchemy as sa
from dbos import DBOS, SetWorkflowID
from pydantic_core import from_json
from starlette.routing import Match
from starlette.types import ASGIApp

from benthic import network
from benthic.base.errors import BenthicError
from benthic.base.proxies import proxy_for
from benthic.db.queries import Row, now, rows
from benthic.server.application import Application
from benthic.server.manifest import WebhookSettings
from benthic.server.options import PRIVATE_HOSTS_VARIABLE
from benthic.server.storage import runs
from benthic.server.storage.database import Database
from benthic.server.storage.tables import UNFINISHED
from benthic.server.storage.tables import runs as run_rows
from benthic.web.errors import Invalid
from benthic.web.logs import log
from benthic.web.routing import encode

RETRY_SECONDS = (1, 5, 30, 120, 600, 3600, 3 * 3600, 6 * 3600)
TIMEOUT_SECONDS = 30
CALLS_AT_ONCE = 50
_BATCH = 20
_NAT64 = ip_network("64:ff9b::/96")
_OWED = (
    sa.select(*(run_rows.c[name] for name in (*runs.SHOWN, "start_at", "webhook")))
    .where(run_rows.c.webhook.is_not(None), run_rows.c.status.not_in(UNFINISHED))
    .limit(_BATCH)
)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


class Webhooks:
    """DBOS is a singleton, so a process has one."""

    app: ASGIApp  # which serves the app's own routes, once it is built

    def __init__(self, database: Database, application: Application, private_hosts: Collection[str]) -> None:
        self._database = database
        self._policy = application.webhooks.url
        self._headers = _headers(application.webhooks)
        self._is_disabled = application.http.disable_webhooks
        self._own_routes = list(application.custom.routes) if application.custom else []
        self._private_hosts = {host.lower().strip("[]") for host in private_hosts}
        self._turn = asyncio.Semaphore(CALLS_AT_ONCE)

        @DBOS.step(name="call webhook")
        async def call(run_id: str, url: str, payload: bytes, *, is_last: bool) -> bool:
            return await self._try(run_id, url, payload, is_last=is_last)

        @DBOS.workflow(name="webhook")
        async def deliver(run_id: str, url: str, payload: bytes) -> None:
            for delay in (*RETRY_SECONDS, None):
                if await call(run_id, url, payload, is_last=delay is None) or delay is None:
                    return
                await DBOS.sleep_async(delay)

        self._deliver = deliver

    def check(self, given: str) -> httpx2.URL:
        """Refuses what can be told from the URL alone. Where a name leads is judged at each call."""
        policy = self._policy
        if len(given) > policy.max_url_length:
            raise Invalid(f"webhook: a URL may have at most {policy.max_url_length} characters.")
        try:
            url = httpx2.URL(given)
            host, port = url.host.removesuffix("."), url.port or (443 if url.scheme == "https" else 80)
        except (httpx2.InvalidURL, UnicodeError):
            raise Invalid("webhook: not a valid URL.") from None
        if given.startswith("/") and not host:
            request = {"type": "http", "method": "POST", "path": url.path, "headers": []}
            if policy.disable_loopback:
                raise Invalid("webhook: give a full URL, since webhooks.url.disable_loopback is set.")
            if not any(route.matches(request)[0] == Match.FULL for route in self._own_routes):
                raise Invalid("webhook: a path must be one of the app's own POST routes, under http.app.")
            return url
        schemes = ["https"] if policy.require_https else ["http", "https"]
        if url.scheme not in schemes or not host or not 0 < port < 2**16:
            raise Invalid(f"webhook: give a full {' or '.join(schemes)} URL.")
        if policy.allowed_ports and port not in policy.allowed_ports:
            raise Invalid(f"webhook: port {port} is not in webhooks.url.allowed_ports.")
        if policy.allowed_domains and not any(_is_within(host, one) for one in policy.allowed_domains):
            raise Invalid(f"webhook: {host} is not in webhooks.url.allowed_domains.")
        try:
            address = ip_address("127.0.0.1" if host.rpartition(".")[2] == "localhost" else host)
        except ValueError:
            return url
        self._require_public(host, [address])
        return url

    def _require_public(self, host: str, addresses: Sequence[IPv4Address | IPv6Address]) -> None:
        if host.removesuffix(".") not in self._private_hosts and not all(map(is_public, addresses)):
            raise Invalid(
                f"webhook: {host} is a private address. "
                f"The server's operator can allow it in {PRIVATE_HOSTS_VARIABLE}."
            )

    async def hand_over(self) -> None:
        """Starts a delivery for each finished run that owes one. Its id makes a second start harmless."""
        while owed := await self._database.run(rows, _OWED):
            for run in owed:
                if self._is_disabled:
                    log("webhook not sent, since http.disable_webhooks is set", run_id=run["run_id"])
                elif outcome := await self._database.run(runs.outcome, run["run_id"]):
                    with SetWorkflowID(f"webhook-{run['run_id']}"):
                        await DBOS.start_workflow_async(
                            self._deliver, run["run_id"], run["webhook"], _payload(run, outcome)
                        )
                await self._database.run(_discharge, run["run_id"])

    async def _try(self, run_id: str, url: str, payload: bytes, *, is_last: bool) -> bool:
        """Whether that is the end of it. The URL is never logged, as it may hold a key."""
        headers = self._headers | {"content-type": "application/json", "webhook-id": run_id}
        body = b'%s,"webhook_sent_at":%s}' % (payload[:-1], encode(now()))
        try:
            async with self._turn, asyncio.timeout(TIMEOUT_SECONDS):
                status = await self._post(self.check(url), headers, body)
        except Invalid as refusal:
            cause, is_last = str(refusal), True
        except Exception as error:  # noqa: BLE001 - the network, or a route of the app's own
            cause = network.explain(error, url)
        else:
            if status < 300:
                log("webhook sent", run_id=run_id, status=status)
                return True
            is_temporary = status in (408, 429) or status >= 500
            cause, is_last = f"The answer was {status}.", is_last or not is_temporary
        log("webhook failed", level=logging.WARNING, run_id=run_id, cause=cause, will_retry=not is_last)
        return is_last

    async def _post(self, url: httpx2.URL, headers: dict[str, str], body: bytes) -> int:
        if not url.host:
            # Not from loopback, which an app may trust.
            own = httpx2.ASGITransport(self.app, client=("0.0.0.0", 0))
            return await _status(own, httpx2.URL("http://localhost").join(url), headers, body)
        name = url.raw_host.decode()
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
        self._require_public(url.host, addresses)
        if proxy_for(str(url)):
            return await _status(network.async_transport(), url, headers, body)
        # To the very address that was judged, or the name could lead elsewhere the second time.
        headers = headers | {"host": url.netloc.decode()}
        while True:
            direct = httpx2.AsyncHTTPTransport(verify=network.tls_context())
            try:
                pinned = url.copy_with(host=str(addresses.pop(0)))
                return await _status(direct, pinned, headers, body, sni_hostname=name)
            except httpx2.ConnectError:
                if not addresses:
                    raise


async def _status(
    transport: httpx2.AsyncBaseTransport, url: httpx2.URL, headers: Row, body: bytes, **extensions: str
) -> int:
    """No redirect is followed, and the answer's body is not read."""
    async with (
        httpx2.AsyncClient(transport=transport, timeout=httpx2.Timeout(None, connect=10)) as client,
        client.stream("POST", url, headers=headers, content=body, extensions=extensions) as response,
    ):
        return response.status_code


def _is_within(host: str, domain: str) -> bool:
    domain = domain.lower()
    return host.endswith(domain[1:]) if domain.startswith("*.") else host == domain


def _headers(settings: WebhookSettings) -> dict[str, str]:
    def value_of(reference: re.Match[str]) -> str:
        if not reference[1].startswith(settings.env_prefix):
            raise BenthicError(
                f"webhooks.headers may use only variables that start with {settings.env_prefix}."
            )
        if reference[1] not in os.environ:
            raise BenthicError(f"webhooks.headers uses {reference[1]}, which is not set.")
        return os.environ[reference[1]]

    headers = {
        name.lower(): re.sub(r"\$\{\{\s*env\.(\w+)\s*}}", value_of, text).strip()
        for name, text in settings.headers.items()
    }
    for name, text in headers.items():
        if not (text.isascii() and text.isprintable()):  # the client's own error would quote it
            raise BenthicError(f"webhooks.headers: the value of {name} must be one line of ASCII.")
    return headers


def _payload(run: Row, outcome: Row) -> bytes:
    ending = {
        "run_started_at": run["start_at"],
        "run_ended_at": run["updated_at"],
        "values": from_json(outcome["result"]),
        **({"error": outcome["error"]} if outcome["error"] else {}),
    }
    return encode({name: run[name] for name in runs.SHOWN} | ending)


def _discharge(db: sa.Connection, run_id: str) -> None:
    db.execute(run_rows.update().where(run_rows.c.run_id == run_id).values(webhook=None))
