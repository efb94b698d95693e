"""`define_mcp_servers`, and `define_mcp`, its spelling since 0.9."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlsplit

from managed_deepagents import _checks as check
from managed_deepagents import connections

McpServersConfig = dict[str, Any]
_KEYS = (
    *("transport", "url", "headers", "include_tools", "exclude_tools"),
    *("default_tool_timeout", "automatic_sse_fallback", "reconnect"),
)


@dataclass(frozen=True)
class McpServersDefinition:
    __mda_connector__: ClassVar[bool] = True
    kind: ClassVar[str] = "mcp_servers"
    config: McpServersConfig


def define_mcp_servers(
    *,
    mcp_servers: Mapping[str, Mapping[str, Any]],
    prefix_tool_name_with_server_name: bool = True,
    throw_on_load_error: bool = True,
    use_standard_content_blocks: bool = True,
    on_connection_error: str = "throw",
) -> McpServersDefinition:
    """Declare remote MCP servers. Export the result as `mcp` or `connector` from a file in connectors/."""
    servers = check.table("mcp_servers", mcp_servers)
    if not servers:
        raise ValueError("mcp_servers is empty. Declare a server, or remove the file.")
    if use_standard_content_blocks is not True:
        raise ValueError("use_standard_content_blocks can only be True.")
    if on_connection_error != "throw":
        raise ValueError('on_connection_error can only be "throw". Set throw_on_load_error=False instead.')
    return McpServersDefinition(
        {
            "mcp_servers": {name: _checked(f"mcp_servers[{name!r}]", each) for name, each in servers.items()},
            "prefix_tool_name_with_server_name": prefix_tool_name_with_server_name,
            "throw_on_load_error": throw_on_load_error,
        }
    )


def define_mcp(
    *,
    servers: Mapping[str, Mapping[str, Any]],
    throw_on_load_error: bool = True,
    on_connection_error: str = "throw",
) -> McpServersDefinition:
    """Declare remote MCP servers, whose tools are named SERVER_TOOL. Export it as `mcp` from tools/mcp.py."""
    if not check.table("servers", servers):
        raise ValueError("servers is empty. Declare a server, or remove the file.")
    check.choice("on_connection_error", on_connection_error, ("throw",))
    return McpServersDefinition(
        {
            "mcp_servers": {name: _respelt(f"servers[{name!r}]", each) for name, each in servers.items()},
            "prefix_tool_name_with_server_name": True,
            "separator": "_",
            "throw_on_load_error": throw_on_load_error,
        }
    )


def refuse_managed_tools(url: str) -> None:
    parts = urlsplit(url)
    if (parts.hostname or "").endswith(".langchain.com") and "/managed-tools/" in parts.path:
        raise ValueError(
            f"{url} is a tool that LangSmith runs for its own deployments. "
            "Give the url of the vendor's MCP server, with a connection for its token."
        )


def _respelt(field: str, server: object) -> dict[str, Any]:
    values = check.table(field, server)
    waits = [values.pop(key) for key in ("timeout", "sse_read_timeout") if key in values]
    if not all(type(seconds) in (int, float) and seconds > 0 for seconds in waits):
        raise ValueError(f"{field} has a timeout that is not a number of seconds above 0.")
    if waits:
        values["default_tool_timeout"] = max(1000, round(max(waits) * 1000))
    connection = values.pop("connection", None)
    values = _checked(field, values)
    refuse_managed_tools(values["url"])
    if connection is None:
        return values
    if "authorization" in map(str.lower, values.get("headers", ())):
        raise ValueError(f"{field} has both a connection and an Authorization header. Keep one.")
    return values | {"connection": connections.checked(f"{field}.connection", connection)}


def _checked(field: str, server: object) -> dict[str, Any]:
    values = check.table(field, server)
    if values.get("transport") == "stdio" or "command" in values:
        raise ValueError(
            f'{field} uses stdio, which a served agent can\'t. Give a url, with "http" or "sse".'
        )
    check.table(field, values, _KEYS)
    check.choice(f"{field}.transport", values.get("transport"), ("http", "sse"))
    check.url(f"{field}.url", values.get("url"))
    check.headers(f"{field}.headers", values.get("headers", {}))
    check.table(f"{field}.reconnect", values.get("reconnect", {}), ("enabled", "max_attempts", "delay_ms"))
    if check.positive(f"{field}.default_tool_timeout", values.get("default_tool_timeout", 1000)) < 1000:
        raise ValueError(f"{field}.default_tool_timeout is in milliseconds, and must be at least 1000.")
    included, excluded = (
        check.texts(f"{field}.{key}", values.get(key, ()), may_be_empty=True)
        for key in ("include_tools", "exclude_tools")
    )
    for name in set(included) & set(excluded):
        raise ValueError(f"{field} has {name!r} in both include_tools and exclude_tools.")
    return values
