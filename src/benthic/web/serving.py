"""Listening on a port, and running uvicorn there until a signal says stop."""

import asyncio
import ipaddress
import os
import re
import signal
import socket
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from benthic.base.errors import BenthicError
from benthic.web.errors import Forbidden

# Longer than proxies and clients keep an idle connection, so that none sends on one as we close it.
KEEP_ALIVE_SECONDS = 125


def listen(hostname: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in hostname else socket.AF_INET
    try:
        return socket.create_server((hostname, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such host" if number else error
        raise BenthicError(
            f"Can't listen on {hostname}:{port}: {cause}. Pass another --port or --hostname."
        ) from error


def url_of(listener: socket.socket) -> str:
    """Where this machine reaches it."""
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def is_exposed(listener: socket.socket) -> bool:
    """Whether other machines can reach it."""
    return (
        listener.family != socket.AF_UNIX and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    )


def require_known_host(header: str, names: Collection[str]) -> None:
    """Refuse a Host header that is not one of `names`. A web page can point its own name at this machine."""
    name = re.sub(r":\d*$", "", header.lower())
    if name == "localhost" or "*" in names or name in map(str.lower, names):
        return
    try:
        ipaddress.ip_address(name.strip("[]"))  # no page can come from an address that is ours
    except ValueError:
        raise Forbidden(
            f"This server doesn't answer to '{name}'. Start it with --allow-host {name}."
        ) from None


class GracefulServer(uvicorn.Server):
    """Stops gracefully at SIGINT or SIGTERM, and at once at a second one. Make it on the running loop."""

    def __init__(self, app: ASGIApp, **config: Any) -> None:
        quiet: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
        super().__init__(uvicorn.Config(app, timeout_keep_alive=KEEP_ALIVE_SECONDS, **quiet, **config))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._ask_to_stop)

    def capture_signals(self) -> Any:
        return nullcontext()

    def _ask_to_stop(self) -> None:
        if self.should_exit:
            os._exit(1)  # runs recover as they do from a crash
        self.should_exit = True
