"""Runs a host in this process until it is told to stop."""

import asyncio
import ipaddress
import os
import resource
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from benthic.base.errors import BenthicError
from benthic.base.watchdog import Watchdog
from benthic.host.api.app import build_app
from benthic.host.folder import DataFolder
from benthic.host.running.fleet import Fleet
from benthic.host.running.grounds import Grounds
from benthic.host.store.database import Store
from benthic.host.store.vault import Vault
from benthic.hub.store import DatabaseHub
from benthic.managed.database import open_database
from benthic.web import logs

_THREADS = 64
_LONGEST_SOCKETS_FOLDER = 88  # a socket's whole path must fit in 104 bytes


def serve(
    folder: DataFolder,
    hostname: str,
    port: int,
    database_url: str | None,
    allowed_hosts: Sequence[str],
    on_ready: Callable[[Grounds], object],
) -> None:
    logs.configure("text", "info")
    os.umask(0o077)
    with suppress(ValueError, OSError):  # each open stream takes two
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        listener = stack.enter_context(_listen(hostname, port))
        store = stack.enter_context(closing(Store(folder, database_url)))
        vault = store.transact(Vault, folder)
        hub = DatabaseHub(open_database(database_url or f"sqlite:///{folder.path / 'hub.db'}"))
        sockets = _sockets_folder(folder, stack)
        watchdog = stack.enter_context(closing(Watchdog()))
        grounds = Grounds(folder, store, vault, hub, _url(listener), sockets, watchdog)
        is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        names = (
            [hostname, *allowed_hosts] if (is_local or allowed_hosts) and "*" not in allowed_hosts else None
        )
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(_serve(grounds, listener, names, on_ready))


def _sockets_folder(folder: DataFolder, stack: ExitStack) -> Path:
    if len(bytes(sockets := folder.path / "sockets")) > _LONGEST_SOCKETS_FOLDER:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mda-", dir="/tmp")))
    shutil.rmtree(sockets, ignore_errors=True)
    sockets.mkdir()
    return sockets


def _listen(hostname: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in hostname else socket.AF_INET
        return socket.create_server((hostname, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise BenthicError(
            f"Can't listen on {hostname}:{port}: {cause}. Pass another --port or --hostname."
        ) from error


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


async def _serve(
    grounds: Grounds,
    listener: socket.socket,
    names: Sequence[str] | None,
    on_ready: Callable[[Grounds], object],
) -> None:
    loop, fleet = asyncio.get_running_loop(), Fleet(grounds)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    config = uvicorn.Config(
        build_app(grounds, fleet, names),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients keep one, so that it isn't closed just as they use it
        timeout_graceful_shutdown=2,
    )
    server = _Server(config, fleet)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, server.ask_to_stop)
    await fleet.start()
    grounds.folder.announce(grounds.url)
    on_ready(grounds)
    await server.serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, fleet: Fleet) -> None:
        super().__init__(config)
        self._fleet = fleet

    def capture_signals(self) -> Any:
        return nullcontext()

    def ask_to_stop(self) -> None:
        if self.should_exit:
            os._exit(1)  # asked twice; the watchdog ends the revisions
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._fleet.stop()  # first, since their last runs need the hub
        await super().shutdown(sockets)
