"""The tools that connectors add. They are loaded once; after a failure, the next run tries again."""

import asyncio
import difflib
import inspect
import logging
import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from langchain_core.tools import BaseTool, tool

from benthic.agent.toolbox import Toolbox
from benthic.base.errors import BenthicError
from benthic.managed.declarations import Declarations
from benthic.managed.environment import Environment
from benthic.mcp.config import McpConfig, McpServer
from benthic.mcp.pool import McpPool, Server
from benthic.mcp.schema import NotPortable, portable_schema
from benthic.mcp.tools import MAX_LENGTH, McpTool, ToolCatalog, ToolEntry
from benthic.settings.paths import UserPaths
from benthic.tools.base import Tool
from managed_deepagents import ConnectionNotFoundError, bearer
from managed_deepagents.connectors import McpServersDefinition

_CONNECT_SECONDS = 30
_TOOL_MILLISECONDS = 120_000

log = logging.getLogger(__name__)
Loaded = Tool[Any] | BaseTool


class ConnectorTools:
    def __init__(self, declared: Declarations, environment: Environment) -> None:
        self._identity = declared.identity
        self._connectors = {
            file: each
            for file, each in declared.connectors.items()
            if isinstance(each, McpServersDefinition) or hasattr(each, "tools")
        }
        self._paths = UserPaths(environment.data)
        self._lock = threading.Lock()
        self._pools: list[McpPool] = []
        self._tools: list[Loaded] | None = None
        self._reviewed: Collection[str] = ()
        self._taken: Collection[str] = ()

    def expect(self, reviewed: Collection[str], taken: Collection[str]) -> None:
        """Give the names in `interrupt_on` and those of all other tools, to check once ours are known."""
        self._reviewed, self._taken = reviewed, taken
        if not self._connectors:
            self._tools = self._load()

    def add_to(self, toolbox: Toolbox) -> list[BaseTool]:
        with self._lock:
            if self._tools is None:
                try:
                    self._tools = self._load()
                except Exception:
                    self.close()
                    raise
            toolbox.add(each for each in self._tools if each.name not in toolbox.offered)
            return [toolbox.offered[each.name] for each in self._tools]

    def close(self) -> None:
        while self._pools:
            self._pools.pop().close()

    def _load(self) -> list[Loaded]:
        tools: dict[str, Loaded] = {}
        for file, connector in self._connectors.items():
            is_mcp = isinstance(connector, McpServersDefinition)
            for each in self._of_servers(file, connector.config) if is_mcp else self._of_authored(connector):
                if each.name in tools or each.name in self._taken:
                    raise BenthicError(
                        f"{file}: there is already a tool named {each.name}. Exclude or rename one."
                    )
                tools[each.name] = each
        _check_reviewed(self._reviewed, {*self._taken, *tools})
        return list(tools.values())

    def _of_authored(self, connector: Any) -> list[Loaded]:
        async def load() -> Any:
            found = connector.tools(SimpleNamespace(identity=self._identity))
            return await found if inspect.isawaitable(found) else found

        return [each if isinstance(each, BaseTool) else tool(each) for each in asyncio.run(load())]

    def _of_servers(self, file: str, config: Mapping[str, Any]) -> list[Loaded]:
        tools: list[Loaded] = []
        for name, options in config["mcp_servers"].items():
            try:
                pool = self._connect(
                    McpServer(
                        name,
                        Path(file),
                        options["transport"],
                        url=options["url"].strip(),
                        headers=_headers(options),
                    ),
                    options,
                )
            except BenthicError as error:
                if config["throw_on_load_error"]:
                    raise BenthicError(f"{file}: {error}") from error
                log.warning("%s: going on without the %s", file, error)
                continue
            prefix = (
                name + config.get("separator", "__") if config["prefix_tool_name_with_server_name"] else ""
            )
            tools += _selected(file, pool, pool.server(name), options, prefix)
        return tools

    def _connect(self, server: McpServer, options: Mapping[str, Any]) -> McpPool:
        seconds = options.get("default_tool_timeout", _TOOL_MILLISECONDS) / 1000
        pool = McpPool(
            McpConfig((server,), tool_timeout=seconds, connect_timeout=_CONNECT_SECONDS), self._paths
        )
        pool.settle(2 * _CONNECT_SECONDS, threading.Event())
        if (found := pool.server(server.name)).status == "ok":
            self._pools.append(pool)
            return pool
        cause = (
            "It needs a login. Give it one in `headers`."
            if found.status == "unauthenticated"
            else found.error
        )
        pool.close()
        if server.transport == "http" and options.get("automatic_sse_fallback"):
            return self._connect(replace(server, transport="sse"), options)
        raise BenthicError(f"MCP server {server.name}: {cause}")


def _headers(options: Mapping[str, Any]) -> dict[str, str]:
    try:
        login = {"Authorization": bearer(options["connection"]).value()} if "connection" in options else {}
    except ConnectionNotFoundError as error:
        raise BenthicError(str(error)) from None
    return {**options.get("headers", {}), **login}


def _selected(
    file: str, pool: McpPool, server: Server, options: Mapping[str, Any], prefix: str
) -> list[McpTool]:
    offered = {each.name: each for each in server.tools}
    included, excluded = options.get("include_tools", offered), options.get("exclude_tools", ())
    if unknown := {*included, *excluded} - offered.keys():
        raise BenthicError(
            f"{file}: the MCP server {server.name} has no tool {min(unknown)!r}. "
            f"It has: {', '.join(offered)}."
        )
    tools = []
    for remote in (offered[name] for name in included if name not in excluded):
        try:
            schema = portable_schema(remote.schema)
        except NotPortable:
            schema = remote.schema  # the project's one provider may well take it
        entry = ToolEntry(
            re.sub(r"[^\w-]", "_", prefix + remote.name, flags=re.ASCII)[:MAX_LENGTH], server, remote
        )
        tools.append(McpTool(ToolCatalog(pool, ()), entry, remote.description or remote.name, schema))
    return tools


def _check_reviewed(reviewed: Collection[str], tools: Collection[str]) -> None:
    """A misspelt name would let its tool run unasked."""
    for name in set(reviewed) - set(tools):
        if close := difflib.get_close_matches(name, list(set(tools) - set(reviewed)), n=1, cutoff=0.85):
            raise BenthicError(
                f"agent.py: interrupt_on names {name!r}, which is no tool. Did you mean {close[0]!r}?"
            )
        log.warning("agent.py: interrupt_on names %r, which is none of this agent's tools.", name)
