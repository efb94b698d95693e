"""`/mcp`: offers each assistant that the caller may see as a tool, over stateless streamable HTTP."""

import asyncio
import logging
import re
from collections import Counter
from contextlib import aclosing, suppress
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import from_json
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from benthic.db.queries import Row
from benthic.server import bodies, limits
from benthic.server.api.assistants import input_schema
from benthic.server.api.routing import ApiCall
from benthic.server.api.runs import admit
from benthic.server.api.streams import await_outcome
from benthic.server.running.engine import detached
from benthic.server.storage import assistants, filters
from benthic.web.errors import HttpError, NotFound
from benthic.web.logs import log
from benthic.web.routing import Json, encode

# LangChain's own schema for messages is tens of kilobytes, which a client would send its model at every step.
_MESSAGES = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"role": {"enum": ["user", "assistant"]}, "content": {"type": "string"}},
        "required": ["role", "content"],
    },
}


class McpExchange(Response):
    """One request to an MCP server that exists only for this caller."""

    def __init__(self, call: ApiCall, visible: filters.Scope, body: bytes) -> None:
        super().__init__()
        self._visible = visible
        self._call = call
        self._unread = [body]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": self._unread.pop()} if self._unread else await receive()

        server = Server(
            "benthic", version=version("benthic"), on_list_tools=self._list, on_call_tool=self._use
        )
        manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=limits.BODY_BYTES
        )
        async with manager.run():
            await manager.handle_request(scope, replay, send)

    async def _assistants(self) -> dict[str, Row]:
        """By the name of their tool. A graph's default assistant is open to all, as it is for runs."""
        call, search = self._call, bodies.AssistantSearch(limit=limits.PAGE_ITEMS, sort_order="asc")
        graphs = call.services.graphs.sources
        defaults = []
        for graph_id in graphs:
            with suppress(NotFound):  # it was deleted
                defaults.append(await call.admission.assistant(call.caller, graph_id))
        found = await call.database.run(assistants.search, self._visible, graphs, search)
        by_id = {assistant["assistant_id"]: assistant for assistant in [*defaults, *found]}
        names = {key: re.sub(r"[^\w-]+", "_", one["name"], flags=re.ASCII)[:50] for key, one in by_id.items()}
        uses, own = Counter(names.values()), {assistant["assistant_id"] for assistant in defaults}
        return {
            name if uses[name] == 1 or (name in graphs and key in own) else f"{name}_{key[-8:]}": by_id[key]
            for key, name in names.items()
        }

    async def _list(self, _: object, __: object) -> types.ListToolsResult:
        tools = []
        for name, assistant in (await self._assistants()).items():
            try:
                schema = _as_arguments(await input_schema(self._call, assistant))
            except Exception as error:  # noqa: BLE001 - one graph's factory must not hide the others
                log("assistant left out of /mcp", level=logging.WARNING, error=error, tool=name)
                continue
            description = assistant["description"] or f"Runs the assistant {assistant['name']}."
            tools.append(types.Tool(name=name, description=description, input_schema=schema))
        return types.ListToolsResult(tools=tools)

    async def _use(self, _: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if not (assistant := (await self._assistants()).get(params.name)):
                raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name[:100]}.")
            output = await self._run(assistant, params.arguments or {})
        except HttpError as problem:
            return _result(str(problem), is_error=True)
        if isinstance(output, dict) and (error := output.get("__error__")):
            return _result(f"{error['error']}: {error['message']}", is_error=True)
        if isinstance(output, dict) and (questions := output.get("__interrupt__")):
            asked = encode([question["value"] for question in questions]).decode()
            return _result(f"The assistant stopped to ask, and MCP can't answer it: {asked}", is_error=True)
        return _result(_text(output))

    async def _run(self, assistant: Row, arguments: Json) -> Any:
        services = self._call.services
        request = bodies.RunCreate(assistant_id=assistant["assistant_id"], input=arguments, stream_mode=[])
        new = await admit(self._call, None, request)
        try:
            await services.runner.submit([new])
            async with aclosing(await_outcome(services, dict(new.columns))) as chunks:
                return from_json(b"".join([chunk async for chunk in chunks]))
        except asyncio.CancelledError:  # the client has gone, and nobody else knows of this run
            only = bodies.CancelMany(thread_id=new.columns["thread_id"], status="all")
            await asyncio.shield(detached(services.runner.cancel(filters.EVERYTHING, only, "disconnected")))
            raise


def _as_arguments(schema: Json | None) -> Json:
    if not schema or schema.get("type") != "object":
        return {"type": "object"}
    properties = schema.get("properties", {})
    if "messages" not in properties:
        return schema
    slim = {"type": "object", "properties": properties | {"messages": _MESSAGES}}
    kept = ["required", "$defs"] if b'"$ref"' in encode(slim) else ["required"]
    return slim | {name: schema[name] for name in kept if name in schema}


def _text(output: Any) -> str:
    """An agent's last words, or any other graph's whole output."""
    match output:
        case {"structured_response": answer} if answer is not None:
            return encode(answer).decode()
        case {"messages": [*_, {"type": "ai", "content": str(text)}]}:
            return text
        case {"messages": [*_, {"type": "ai", "content": list(blocks)}]}:
            return "".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)
    return encode(output).decode()


def _result(text: str, *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
