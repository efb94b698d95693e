"""MCP tools as the model sees them: their names, the search among them, their calls and their results."""

import base64
import hashlib
import json
import mimetypes
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import Field, field_validator

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted, well_formed
from benthic.knowledge import ranking
from benthic.mcp.info import RemoteTool
from benthic.mcp.pool import McpPool, Server
from benthic.mcp.schema import restore_arguments
from benthic.policy.actions import Action, CallExternal, Harmless
from benthic.tools.base import Arguments, CallContext, Image, Tool, ToolResult, save_result, within_limit
from benthic.tools.display import summary
from benthic.tools.images import looks_like_image, prepare_image

MAX_LENGTH = 64
_INVALID = re.compile(r"[^A-Za-z0-9_-]")
SEARCH, CALL = "search_mcp_tools", "call_mcp_tool"
_FULL_MATCHES = 5
_NAMED_MATCHES = 200
_NAME_WEIGHT = 3
MAX_FILES = 50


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


@frozen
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


class ToolSearchArguments(Arguments):
    query: str = ""
    server: str = ""


class SearchMcpTools(Tool[ToolSearchArguments]):
    name = SEARCH
    description = (
        "Find MCP tools that you were not given directly, by name or keywords, and get their parameters. "
        "`server` looks only there, and first waits for it to connect."
    )
    arguments = ToolSearchArguments

    def __init__(self, catalog: ToolCatalog) -> None:
        self._catalog = catalog

    def subject(self, args: ToolSearchArguments) -> str:
        return f"{args.server} {args.query}".strip()

    def action(self, args: ToolSearchArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: ToolSearchArguments, context: CallContext) -> ToolResult:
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


def to_result(result: dict[str, Any], context: CallContext) -> ToolResult:
    files = _Files(context)
    blocks = result.get("content", [])
    parts = [_describe(block, files) for block in blocks]
    structured = result.get("structuredContent")
    if structured is not None and not _repeats(structured, [b["text"] for b in blocks if "text" in b]):
        parts.append(json.dumps(structured, ensure_ascii=False))
    text = within_limit("\n".join(parts), context)
    return ToolResult(text, failed=bool(result.get("isError")), images=[files.image] if files.image else [])


class _Files:
    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._count = 0
        self.image: Image | None = None

    def add(self, encoded: str, media_type: str) -> str:
        self._count += 1
        if self._count > MAX_FILES:
            return f"[Left out: the result holds over {MAX_FILES} files]"
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            return f"[Left out: {media_type} that is not valid base64]"
        path = save_result(data, mimetypes.guess_extension(media_type) or ".bin", self._context.save)
        note = ""
        is_image = media_type.startswith("image/") or looks_like_image(data)
        if is_image and self._context.accepts_images and self.image is None:
            try:
                self.image, note = prepare_image(_mended(data), "It"), "It is attached."
            except BenthicError as error:
                note = str(error)
        return f"[{media_type}, {len(data):,} bytes, saved as {path} ] {note}".strip()


def _mended(data: bytes) -> bytes:
    """Viewers skip a PNG's optional chunks when their checksum is wrong, but Pillow rejects the file."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, start = [data[:8]], 8
    while chunk := data[start : start + 12 + int.from_bytes(data[start : start + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def _describe(block: dict[str, Any], files: _Files) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"data": data, "mimeType": media_type}:
            return files.add(data, media_type)
        case {"resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"resource": {"uri": uri, "blob": blob} as resource}:
            return (
                f"[Resource {uri}]\n{files.add(blob, resource.get('mimeType', 'application/octet-stream'))}"
            )
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[Link to {name}: {uri}] {block.get('description', '')}".strip()
    return json.dumps(block, ensure_ascii=False)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers are told to send structured content as text too, and SDKs wrap a plain value in one key."""
    forms = (
        [structured, *structured.values()]
        if isinstance(structured, dict) and len(structured) == 1
        else [structured]
    )
    parsed = [_parsed(text) for text in texts]
    return any(form in (*texts, *parsed, texts, parsed) for form in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
