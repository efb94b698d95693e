"""Plain facts about MCP servers, and what the system prompt says of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from benthic.base.text import counted, one_line

Status = Literal["ok", "connecting", "unauthenticated", "awaiting_reconnect", "error", "disabled"]

_NAMES_SHOWN = 600  # characters for each server


@dataclass(frozen=True)
class MCPToolInfo:
    name: str
    description: str
    input_schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class MCPServerInfo:
    name: str
    transport: str
    tools: tuple[MCPToolInfo, ...] = ()
    status: Status = "ok"
    error: str | None = None
    pending_reconnect: bool = False
    uses_oauth: bool = False

    def needs_attention(self) -> bool:
        """Whether it is waiting for the user to log in."""
        return self.status == "unauthenticated"


def describe_servers(servers: Iterable[Any]) -> str:
    """A prompt section, or "" for no servers. Takes any objects with the fields of `MCPServerInfo`."""
    lines = [
        f"- {one_line(each.name, 100)} ({one_line(each.transport, 20)}): {_state(each)}" for each in servers
    ]
    return "\n".join(["# MCP servers", *lines]) if lines else ""


def _state(server: Any) -> str:
    status, error = getattr(server, "status", "ok"), getattr(server, "error", None)
    if status != "ok":
        return one_line(f"{status.replace('_', ' ')}. {error or ''}", 300)
    names = [tool.name for tool in getattr(server, "tools", ())]
    if not names:
        return "no tools"
    return f"{counted(len(names), 'tool')}: {one_line(', '.join(names), _NAMES_SHOWN)}"
