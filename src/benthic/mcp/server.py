"""One configured server over a whole session: connects it, keeps it up, and brings it back on demand."""

import asyncio
from typing import TYPE_CHECKING, Any

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.base.secrets import conceal
from benthic.mcp.entries import McpServer
from benthic.mcp.info import MCPServerInfo, MCPToolInfo, Status
from benthic.mcp.remote_tool import LoginNeeded, RemoteTool, SessionLost
from benthic.settings.paths import UserPaths

if TYPE_CHECKING:
    from benthic.mcp.link import Link

_LOG_BYTES = 4000
_LOG_LINES = 8


class Server:
    """Its coroutines run on the pool's loop. Any thread may read its attributes."""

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
