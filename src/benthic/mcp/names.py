"""Names tools SERVER_TOOL, in a form that every provider takes.

Saved approvals refer to these names, so they must not depend on which server connected first.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection

MAX_LENGTH = 64
_INVALID = re.compile(r"[^A-Za-z0-9_-]")


def tool_names(
    server: str, tools: Collection[str], servers: Collection[str], taken: Collection[str]
) -> dict[str, str]:
    """Map each of a server's own names to ours. `servers` names all that are configured."""
    prefix = _prefix(server)
    # With servers a and a_b, the name a_b_c is for the second.
    rivals = tuple(
        _prefix(other)
        for other in servers
        if other != server and len(_prefix(other)) >= len(prefix) and _prefix(other).startswith(prefix)
    )
    plain = {tool: prefix + _INVALID.sub("_", tool) for tool in tools}
    uses = Counter(plain.values())

    def unique(tool: str, name: str) -> str:
        shared = uses[name] > 1 and name != prefix + tool
        if len(name) <= MAX_LENGTH and name not in taken and not shared and not name.startswith(rivals):
            return name
        digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
        return f"{name[: MAX_LENGTH - 9]}_{digest}"

    return {tool: unique(tool, name) for tool, name in plain.items()}


def hook_name(server: str, tool: str) -> str:
    return _INVALID.sub("_", f"mcp__{server}__{tool}")


def _prefix(server: str) -> str:
    name = _INVALID.sub("_", server)
    return f"{name}_" if name[:1].isalpha() else f"_{name}_"
