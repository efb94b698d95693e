"""The state of each server, as `/mcp` and `dcode mcp list` show it."""

from benthic.base.text import counted, one_line
from benthic.mcp.pool import McpPool
from benthic.mcp.server import Server

_STATES = {
    "connecting": "connecting",
    "unauthenticated": "not logged in",
    "awaiting_reconnect": "stopped; starts again when next used",
    "error": "failed",
    "disabled": "off",
}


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
