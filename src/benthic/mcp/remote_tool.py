"""What the rest of this package knows of a connection, free of the SDK."""

from dataclasses import dataclass
from typing import Any

from benthic.base.errors import BenthicError


@dataclass(frozen=True)
class RemoteTool:
    name: str  # the server's own
    description: str
    schema: dict[str, Any]
    read_only: bool

    @classmethod
    def read(cls, listed: Any) -> "RemoteTool | None":
        """From an entry of tools/list. Only the name can't be done without."""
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
