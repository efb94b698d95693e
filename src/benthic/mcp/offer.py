"""The MCP tools that the model is offered. Decided once, since a changed list spoils the prompt cache."""

import json
import threading
from collections.abc import Collection
from typing import Any

from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.mcp.info import RemoteTool, describe_servers
from benthic.mcp.pool import McpPool, Server
from benthic.mcp.schema import NotPortable, Schema, portable_schema
from benthic.mcp.tools import CALL, SEARCH, CallMcpTool, McpTool, SearchMcpTools, ToolCatalog
from benthic.tools.base import Tool

MAX_DIRECT_TOOLS = 30
MAX_DIRECT_BYTES = 16_000
_MAX_INSTRUCTIONS = 2000  # characters for each server


@frozen
class _Listing:
    server: Server
    tools: list[RemoteTool]
    schemas: dict[str, Schema]  # of those that every provider would accept

    @property
    def size(self) -> int:
        texts = (tool.name + tool.description for tool in self.tools if tool.name in self.schemas)
        return len(json.dumps([self.schemas, *texts]))


class McpOffer:
    def __init__(self, pool: McpPool, cancelled: threading.Event) -> None:
        """Blocks while servers connect, for `startup_wait` seconds at most."""
        pool.settle(pool.config.startup_wait, cancelled)
        self._pool = pool
        self.notices: list[str] = []  # for the user
        servers = [server for server in pool.servers.values() if server.status != "disabled"]
        infos = [server.info() for server in servers]
        for server, info in zip(servers, infos, strict=True):
            if info.status == "connecting":
                self.notices.append(
                    f"MCP server {info.name} is still connecting. It can be used once it is up."
                )
            elif info.status != "ok":
                details = " `dcode mcp list` shows its output." if server.log else ""
                self.notices.append(f"MCP server {info.name}: {info.error}{details}")

        up = [server for server, info in zip(servers, infos, strict=True) if info.status == "ok"]
        self._direct = _within_budget([self._listing(server) for server in up])
        complete = [each.server for each in self._direct if len(each.schemas) == len(each.tools)]
        self._searchable = any(
            server.startable and (server not in complete or server.tools_may_change) for server in servers
        )
        parts = [describe_servers(infos)]
        if self._searchable:
            parts.append(f"Reach those that are not in your tool list with {SEARCH}, then {CALL}.")
        parts += [
            f"From {one_line(server.name, 100)}: {one_line(server.instructions, _MAX_INSTRUCTIONS)}"
            for server in up
            if server.instructions.strip()
        ]
        self.prompt = "\n".join(parts)  # empty with no servers

    def tools(self, taken: Collection[str]) -> list[Tool[Any]]:
        """The tools to offer. None gets a name in `taken`, so no other tool is shadowed."""
        catalog = ToolCatalog(self._pool, taken)
        tools: list[Tool[Any]] = [
            McpTool(
                catalog, entry, entry.tool.description or entry.tool.name, listing.schemas[entry.tool.name]
            )
            for listing in self._direct
            for entry in catalog.named(listing.server, listing.tools)
            if entry.tool.name in listing.schemas
        ]
        return [*tools, SearchMcpTools(catalog), CallMcpTool(catalog)] if self._searchable else tools

    def _listing(self, server: Server) -> _Listing:
        listing = _Listing(server, server.tools, {})
        if len(listing.tools) <= MAX_DIRECT_TOOLS:
            for tool in listing.tools:
                try:
                    listing.schemas[tool.name] = portable_schema(tool.schema)
                except NotPortable as reason:
                    self.notices.append(
                        f"MCP server {server.name}: {one_line(tool.name)} is left to search, as {reason}."
                    )
        return listing


def _within_budget(listings: list[_Listing]) -> list[_Listing]:
    """Whole servers, smallest first."""
    count = size = 0
    kept = []
    for listing in sorted(listings, key=lambda each: each.size):
        if count + len(listing.schemas) <= MAX_DIRECT_TOOLS and size + listing.size <= MAX_DIRECT_BYTES:
            kept.append(listing)
            count, size = count + len(listing.schemas), size + listing.size
    return kept
