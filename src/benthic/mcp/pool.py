"""A session's MCP servers: connects them, keeps them up and reports on them, on a thread of their own."""

import asyncio
import importlib
import threading
import time
from collections.abc import Coroutine, Iterable
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any, TypeVar

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.base.secrets import conceal
from benthic.base.text import counted, one_line
from benthic.mcp.config import McpConfig, McpServer
from benthic.mcp.info import LoginNeeded, MCPServerInfo, MCPToolInfo, RemoteTool, SessionLost, Status
from benthic.settings.paths import UserPaths

if TYPE_CHECKING:
    from benthic.mcp.link import Link

_LOG_BYTES = 4000
_LOG_LINES = 8
T = TypeVar("T")

_POLL_SECONDS = 0.02
_CLOSE_SECONDS = 2
_LIST_SECONDS = 2
_STATES = {
    "connecting": "connecting",
    "unauthenticated": "not logged in",
    "awaiting_reconnect": "stopped; starts again when next used",
    "error": "failed",
    "disabled": "off",
}


class Server:
    """One server over a session. Its coroutines run on the pool's loop; any thread may read it."""

    def __init__(
        self, config: McpServer, paths: UserPaths, watchdog: Watchdog, connect_timeout: float
    ) -> None:
        self.config = config
        self.name = config.name
        self.status: Status = "disabled" if config.off else "error" if config.problem else "connecting"
        self.startable = self.status == "connecting"
        self.error = config.off or config.problem
        self.tools: list[RemoteTool] = []  # kept while it is down, so that a call can bring it back
        self.instructions = ""
        self.tools_may_change = False
        self._paths, self._watchdog, self._connect_timeout = paths, watchdog, connect_timeout
        self._log = b""
        self._link: Link | None = None
        self._holder: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()

    @property
    def log(self) -> str:
        """The end of what it wrote to stderr."""
        text = conceal(self._log.decode(errors="replace"), self.config.given)
        return "\n".join([line for line in text.splitlines() if line.strip()][-_LOG_LINES:])

    def info(self) -> MCPServerInfo:
        tools = tuple(MCPToolInfo(tool.name, tool.description, tool.schema) for tool in self.tools)
        return MCPServerInfo(self.name, self.config.transport, tools, self.status, self.error)

    async def connected(self) -> "Link":
        if not self.startable:
            raise self._failure(self.error)
        if self._holder and self._settled.is_set() and (self._link is None or self._link.ended.is_set()):
            await asyncio.wait([self._holder])  # it is on its way down
        if self._holder is None or self._holder.done():
            self.status, self.error, self._log, self._settled = "connecting", None, b"", asyncio.Event()
            self._holder = asyncio.create_task(self._hold())
        await self._settled.wait()
        if self._link is None:
            raise self._failure(self.error)
        return self._link

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return await self._call(tool, arguments)
        except SessionLost:
            return await self._call(tool, arguments)

    async def list_again(self) -> None:
        if self._link:
            self.tools = await self._link.list_tools()

    async def disconnect(self) -> None:
        if self._holder is None:
            return
        if self._link:
            self._link.end("It was disconnected.")
        elif not self._settled.is_set():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        restarting = self.status == "awaiting_reconnect"
        link = await self.connected()
        try:
            result = await link.call(tool, arguments)
        except SessionLost:
            raise
        except BenthicError as error:
            if isinstance(error, LoginNeeded):
                self.status, self.error = "unauthenticated", str(error)
            unsure = " The call may or may not have taken effect." if link.ended.is_set() else ""
            raise self._failure(f"{error}{unsure}", with_log=link.ended.is_set()) from error
        if self.status == "unauthenticated":
            self.status, self.error = "ok", None
        if restarting:
            note = {
                "type": "text",
                "text": f"[{self.name} was restarted, so it may have lost earlier state.]",
            }
            result["content"] = [note, *result.get("content", [])]
        return result

    async def _hold(self) -> None:
        """The SDK's connections must be opened and closed by one task."""
        from benthic.mcp.link import Link

        link = Link(self.config, self._paths, self._watchdog, self._append_to_log)
        status: Status = "error"
        problem = "It was disconnected."
        try:
            async with asyncio.timeout(self._connect_timeout) as deadline, link.opened():
                self.tools = await link.list_tools()
                deadline.reschedule(None)
                self.instructions, self.tools_may_change = link.instructions, link.tools_may_change
                self._link, self.status, status = link, "ok", "awaiting_reconnect"
                self._settled.set()
                await link.ended.wait()
                self._link, self.status, self.error, problem = None, status, link.reason, link.reason
        except TimeoutError:
            problem = f"It didn't answer within {self._connect_timeout:g} seconds."
        except BenthicError as error:
            status, problem = "unauthenticated" if isinstance(error, LoginNeeded) else status, str(error)
        finally:
            self._link, self.error, self.status = None, conceal(problem, self.config.given), status
            self._settled.set()

    def _append_to_log(self, data: bytes) -> None:
        self._log = (self._log + data)[-_LOG_BYTES:]

    def _failure(self, problem: str | None, *, with_log: bool = True) -> BenthicError:
        log = f"\nIts last output:\n{self.log}" if with_log and self.log else ""
        return BenthicError(conceal(f"MCP server {self.name}: {problem}", self.config.given) + log)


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


def status_lines(pool: McpPool) -> list[str]:
    lines = [line for server in pool.servers.values() for line in _describe(server)]
    none = "No MCP servers are configured. Add them to ~/.deepagents/.mcp.json or to the project's .mcp.json."
    return [*lines, *pool.config.notices] or [none]


def _describe(server: Server) -> list[str]:
    config = server.config
    state = _STATES.get(server.status) or f"connected, {counted(len(server.tools), 'tool')}"
    lines = [f"{one_line(server.name)}: {state} ({config.transport}, from {config.file})"]
    if server.status == "ok":
        return lines + (
            [f"  {one_line(', '.join(tool.name for tool in server.tools), 1000)}"] if server.tools else []
        )
    lines += [f"  {one_line(server.error, 1000)}"] if server.error else []
    return lines + [f"  | {one_line(line, 300)}" for line in server.log.splitlines()]
