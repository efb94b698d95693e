"""A session's MCP servers. Their event loop has a thread of its own, since tools are blocking code."""

import asyncio
import importlib
import threading
import time
from collections.abc import Coroutine, Iterable
from concurrent.futures import wait
from typing import Any, TypeVar

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.mcp.config import McpConfig
from benthic.mcp.server import Server
from benthic.settings.paths import UserPaths

T = TypeVar("T")

_POLL_SECONDS = 0.02
_CLOSE_SECONDS = 2
_LIST_SECONDS = 2


class McpPool:
    """Starts connecting at once. With no server to start, it has no thread and never imports the SDK."""

    def __init__(self, config: McpConfig, paths: UserPaths) -> None:
        self.config = config
        self._watchdog = Watchdog()
        self.servers = {
            each.name: Server(each, paths, self._watchdog, config.connect_timeout) for each in config.servers
        }
        self._began: float | None = None
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="mcp", daemon=True)
        if any(server.startable for server in self.servers.values()):
            self._loop = asyncio.new_event_loop()
            self._thread.start()

    def settle(self, seconds: float, cancelled: threading.Event) -> None:
        """Wait for servers that are still connecting, until `seconds` after they began."""
        while self._thread.is_alive() and any(each.status == "connecting" for each in self.servers.values()):
            if (self._began and time.monotonic() > self._began + seconds) or cancelled.wait(_POLL_SECONDS):
                return

    def server(self, name: str) -> Server:
        if name not in self.servers:
            raise BenthicError(
                f"There is no MCP server {name!r}. There are: {', '.join(self.servers) or 'none'}."
            )
        return self.servers[name]

    def call(
        self, server: Server, tool: str, arguments: dict[str, Any], cancelled: threading.Event
    ) -> dict[str, Any]:
        seconds = self.config.tool_timeout
        try:
            return self._run(server.call(tool, arguments), cancelled, seconds)
        except TimeoutError:
            raise BenthicError(
                f"MCP server {server.name} gave no result within {seconds:g} seconds, and was told to stop. "
                "The call may have taken effect. The user can raise [mcp] tool_timeout in config.toml."
            ) from None

    def connect(self, server: Server, cancelled: threading.Event, *, afresh: bool = False) -> None:
        """Wait until it is up, starting it again if it is down or `afresh` is set."""
        if not server.startable:
            raise BenthicError(f"MCP server {server.name}: {server.error}")
        if afresh:
            self._run(server.disconnect(), cancelled)
        self._run(server.connected(), cancelled)

    def list_again(self, cancelled: threading.Event) -> None:
        """Pick up tools that were added or removed. A server that is slow to say keeps its old list."""
        if changing := [server for server in self.servers.values() if server.tools_may_change]:
            self._run(_all((server.list_again() for server in changing), _LIST_SECONDS), cancelled)

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(2 * _CLOSE_SECONDS)

    def _run(
        self, job: Coroutine[Any, Any, T], cancelled: threading.Event, seconds: float | None = None
    ) -> T:
        if self._closing.is_set() or not self._thread.is_alive():
            job.close()
            raise BenthicError("The MCP servers have been shut down.")
        future = asyncio.run_coroutine_threadsafe(asyncio.wait_for(job, seconds), self._loop)
        while not wait([future], _POLL_SECONDS).done:
            if cancelled.is_set() or self._closing.is_set():
                future.cancel()
                raise BenthicError(
                    "Interrupted. The server was told to stop, but the call may have taken effect."
                )
        return future.result()

    def _serve(self) -> None:
        importlib.import_module("benthic.mcp.link")  # slow, and no part of the servers' own time
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stay_up())
        self._watchdog.close()

    async def _stay_up(self) -> None:
        self._began = time.monotonic()
        starting = asyncio.create_task(_all((server.connected() for server in self.servers.values()), None))
        await self._closing.wait()
        starting.cancel()
        await _all((server.disconnect() for server in self.servers.values()), _CLOSE_SECONDS)


async def _all(jobs: Iterable[Coroutine[Any, Any, Any]], seconds: float | None) -> None:
    """Each server records its own failure."""
    await asyncio.gather(*(asyncio.wait_for(job, seconds) for job in jobs), return_exceptions=True)
