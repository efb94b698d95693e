"""What the model calls: a server's tool directly, or a fixed pair that finds and calls any of them."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, field_validator

from benthic.base.errors import BenthicError
from benthic.base.text import counted, well_formed
from benthic.knowledge import ranking
from benthic.mcp.names import hook_name, tool_names
from benthic.mcp.pool import McpPool
from benthic.mcp.remote_tool import RemoteTool
from benthic.mcp.results import to_result
from benthic.mcp.schema import restore_arguments
from benthic.mcp.server import Server
from benthic.policy.actions import Action, CallExternal, Harmless
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary
from benthic.tools.overflow import within_limit

SEARCH, CALL = "search_mcp_tools", "call_mcp_tool"
_FULL_MATCHES = 5
_NAMED_MATCHES = 200
_NAME_WEIGHT = 3


@dataclass(frozen=True)
class ToolEntry:
    name: str
    server: Server
    tool: RemoteTool

    def action(self, arguments: dict[str, Any]) -> CallExternal:
        # After a restart the server may say something else of this tool.
        now = [tool for tool in self.server.tools if tool.name == self.tool.name]
        name_for_hooks = hook_name(self.server.name, self.tool.name)
        return CallExternal(self.name, bool(now) and now[0].read_only, arguments, name_for_hooks)


class ToolCatalog:
    """Every tool that the servers have now, under the name that the model and the gate know it by."""

    def __init__(self, pool: McpPool, taken: Collection[str]) -> None:
        self.pool = pool
        self._taken = {*taken, SEARCH, CALL}

    def named(self, server: Server, tools: Collection[RemoteTool]) -> list[ToolEntry]:
        names = tool_names(server.name, [tool.name for tool in tools], self.pool.servers, self._taken)
        return [ToolEntry(names[tool.name], server, tool) for tool in tools]

    def entries(self) -> list[ToolEntry]:
        return [entry for server in self.pool.servers.values() for entry in self.named(server, server.tools)]

    def find(self, name: str) -> ToolEntry:
        for entry in self.entries():
            if entry.name == name:
                return entry
        raise BenthicError(f"No connected MCP server has a tool {name!r}. Find its name with {SEARCH}.")

    def call(self, entry: ToolEntry, given: dict[str, Any], context: CallContext) -> ToolResult:
        sendable = well_formed(given)
        arguments = restore_arguments(sendable, entry.tool.schema)
        return to_result(self.pool.call(entry.server, entry.tool.name, arguments, context.cancelled), context)


class OpenArguments(Arguments):
    """The server checks them."""

    values: dict[str, Any]

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        return cls(values=dict(given))


class McpTool(Tool[OpenArguments]):
    arguments = OpenArguments

    def __init__(
        self, catalog: ToolCatalog, entry: ToolEntry, description: str, schema: dict[str, Any]
    ) -> None:
        self._catalog, self._entry = catalog, entry
        self.name, self.description, self.json_schema = entry.name, description, schema
        self.runs_alone = not entry.tool.read_only

    def subject(self, args: OpenArguments) -> str:
        return _shown(args.values)

    def action(self, args: OpenArguments, context: CallContext) -> Action:
        return self._entry.action(args.values)

    def run(self, args: OpenArguments, context: CallContext) -> ToolResult:
        return self._catalog.call(self._entry, args.values, context)


class CallArguments(Arguments):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    @field_validator("arguments", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return json.loads(value.strip() or "{}") if isinstance(value, str) else value


class CallMcpTool(Tool[CallArguments]):
    name = CALL
    description = f"Call a tool that {SEARCH} found."
    arguments = CallArguments
    runs_alone = True

    def __init__(self, catalog: ToolCatalog) -> None:
        self._catalog = catalog
        # As text, because not every provider lets a model fill an object that has no listed keys.
        properties = {
            "name": {"type": "string"},
            "arguments": {"type": "string", "description": "A JSON object"},
        }
        self.json_schema = {"type": "object", "properties": properties, "required": ["name"]}

    def subject(self, args: CallArguments) -> str:
        return f"{args.name} {_shown(args.arguments)}".strip()

    def action(self, args: CallArguments, context: CallContext) -> Action:
        return self._catalog.find(args.name).action(args.arguments)

    def run(self, args: CallArguments, context: CallContext) -> ToolResult:
        return self._catalog.call(self._catalog.find(args.name), args.arguments, context)


class SearchArguments(Arguments):
    query: str = ""
    server: str = ""


class SearchMcpTools(Tool[SearchArguments]):
    name = SEARCH
    description = (
        "Find MCP tools that you were not given directly, by name or keywords, and get their parameters. "
        "`server` looks only there, and first waits for it to connect."
    )
    arguments = SearchArguments

    def __init__(self, catalog: ToolCatalog) -> None:
        self._catalog = catalog

    def subject(self, args: SearchArguments) -> str:
        return f"{args.server} {args.query}".strip()

    def action(self, args: SearchArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: SearchArguments, context: CallContext) -> ToolResult:
        pool = self._catalog.pool
        servers = [pool.server(args.server)] if args.server else list(pool.servers.values())
        if args.server:
            pool.connect(servers[0], context.cancelled)
        pool.list_again(context.cancelled)
        found = _ranked([entry for entry in self._catalog.entries() if entry.server in servers], args.query)
        parts = [
            f"{entry.name}: {entry.tool.description}\nParameters: {_compact(entry.tool.schema)}"
            for entry in found[:_FULL_MATCHES]
        ] or ["No tool matches. Try other words, or an empty query."]
        if others := [entry.name for entry in found[_FULL_MATCHES:]]:
            more = f", and {len(others) - _NAMED_MATCHES} more" if len(others) > _NAMED_MATCHES else ""
            parts.append(f"Search by name for the parameters of: {', '.join(others[:_NAMED_MATCHES])}{more}")
        parts += [
            f"{server.name} was not searched. {server.error or 'It is still connecting.'}"
            for server in servers
            if not server.tools and server.status not in ("ok", "disabled")
        ]
        return ToolResult(within_limit("\n\n".join(parts), context), summary(counted(len(found), "tool")))


def _ranked(entries: list[ToolEntry], query: str) -> list[ToolEntry]:
    """Exact names alone, if any. Otherwise rare words count most, above all in a name."""
    asked = set(re.split(r"[\s,]+", query))
    if exact := [entry for entry in entries if entry.name in asked or entry.tool.name == query.strip()]:
        return exact
    if not (terms := ranking.terms_of(query.replace("_", " "))):
        return entries
    texts = [f"{entry.name} " * _NAME_WEIGHT + entry.tool.description for entry in entries]
    return [entries[index] for index in ranking.rank(texts, terms)]


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _shown(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, ensure_ascii=False) if arguments else ""
