"""Plain facts about MCP servers and their tools, free of the SDK, which is slow to import."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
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


@frozen
class RemoteTool:
    name: str  # the server's own
    description: str
    schema: dict[str, Any]
    read_only: bool

    @classmethod
    def read(cls, listed: Any) -> "RemoteTool | None":
        """Read an entry of tools/list. Only the name is required."""
        if not isinstance(listed, dict) or not isinstance(listed.get("name"), str):
            return None
        description = listed.get("description")
        return cls(
            listed["name"],
            description if isinstance(description, str) else "",
            _object(listed.get("inputSchema")),
            _object(listed.get("annotations")).get("readOnlyHint") is True,
        )

    def outline(self) -> dict[str, Any]:
        """A valid entry that still marks the parameters which travel as HTTP headers."""
        properties = {name: _object(each) for name, each in _object(self.schema.get("properties")).items()}
        return {"name": self.name, "inputSchema": {"type": "object", "properties": properties}}


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class LoginNeeded(BenthicError):
    pass


class SessionLost(BenthicError):
    """The server turned the request away unread, so sending it again is safe."""
