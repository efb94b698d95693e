"""One live connection to a server, through the SDK.

A server that is our child gets a transport of ours. The SDK's hides the process, which we need for its exit
code, and to end it even if we are killed.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp.client.client import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types import Implementation, JSONRPCMessage, jsonrpc_message_adapter

from benthic import network
from benthic.base.children import Child, Watchdog, reading
from benthic.base.errors import BenthicError
from benthic.base.proxies import network_variables
from benthic.base.text import well_formed
from benthic.mcp import oauth
from benthic.mcp.config import McpServer
from benthic.mcp.info import LoginNeeded, RemoteTool, SessionLost
from benthic.settings.paths import UserPaths

MAX_TOOLS = 5000
_MAX_PAGES = 1000
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_EXIT_GRACE_SECONDS = 0.5


class Link:
    """A connection to one server. Its methods raise only `BenthicError`."""

    def __init__(
        self, config: McpServer, paths: UserPaths, watchdog: Watchdog, log: Callable[[bytes], None]
    ) -> None:
        self._config, self._paths, self._watchdog, self._log = config, paths, watchdog, log
        self._client: Client
        self._rejected: int | None = None  # the SDK's errors leave out the HTTP status
        self._listed: dict[str, RemoteTool] = {}
        self.ended = asyncio.Event()
        self.reason = ""
        self.instructions = ""
        self.tools_may_change = False

    def end(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.ended.set()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            async with AsyncExitStack() as stack:
                try:
                    # By default the SDK probes for the newest protocol, which can stall or kill old servers.
                    self._client = await stack.enter_async_context(self._new_client("legacy"))
                except Exception as error:
                    if type(_innermost(error)) is not MCPError or self._rejected in (401, 403):
                        raise
                    self._rejected, self.reason = None, ""
                    self.ended.clear()
                    self._client = await stack.enter_async_context(self._new_client("auto"))
                self.instructions = self._client.instructions or ""
                tools = self._client.server_capabilities.tools
                self.tools_may_change = bool(tools and tools.list_changed)
                yield
        except Exception as error:
            raise self._explained(error) from error

    async def list_tools(self) -> list[RemoteTool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, RemoteTool] = {}
        cursor = None
        for _ in range(_MAX_PAGES):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except Exception as error:
                raise self._explained(error) from error
            tools |= {tool.name: self._listed[tool.name] for tool in page.tools}
            if len(tools) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return [tools[name] for name in sorted(tools) if self._config.offers(name)]
        raise BenthicError(f"It lists over {MAX_TOOLS:,} tools or {_MAX_PAGES:,} pages of them.")

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self._rejected = None
        try:
            result = await self._client.call_tool(tool, arguments)
        except Exception as error:
            explained = self._explained(error)
            # A restarted server should answer 404 to an old session, but many answer 400.
            is_old_session = isinstance(error, SessionNotFoundError) or self._rejected in (400, 404)
            if is_old_session or isinstance(error, ConnectionClosedError):
                self.end(str(explained))
            raise explained from error
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def _read_listing(self, message: Any, call_next: Any) -> Any:
        """The SDK rejects a whole list for one sloppy tool, so it is shown only the parts that it needs."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        tools = {tool.name: tool for listed in result["tools"] if (tool := RemoteTool.read(listed))}
        self._listed |= tools
        return result | {"tools": [tool.outline() for tool in tools.values()]}

    def _new_client(self, mode: str) -> Client:
        return Client(
            self._transport(),
            mode=mode,
            client_info=Implementation(name="benthic", version=version("benthic")),
            cache=None,
            middleware=[self._read_listing],
            validate_tool_results=False,  # the call has had its effect, so the model should see the result
        )

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        config = self._config
        async with AsyncExitStack() as stack:
            if config.transport == "stdio":
                if not config.cwd:
                    (folder := self._paths.make_state() / "mcp").mkdir(exist_ok=True)
                    config = replace(config, cwd=str(folder))
                transport: Any = stdio_transport(config, self._watchdog, self._log, self.end)
            elif config.transport == "sse":
                transport = self._watched(
                    sse_client(
                        config.url, httpx_client_factory=self._http, max_sse_event_size=MAX_MESSAGE_BYTES
                    )
                )
            else:
                http = await stack.enter_async_context(self._http())
                transport = streamable_http_client(
                    config.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES
                )
            yield await stack.enter_async_context(transport)

    @asynccontextmanager
    async def _watched(self, transport: Any) -> AsyncIterator[Any]:
        """Notices the end of an event stream at once, where the SDK would at the next call."""
        relayed, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with relayed:
                async for message in source:
                    await relayed.send(message)
                self.end("It closed the connection.")

        async with transport as (source, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, source)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()

    def _http(self, headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        async def note_status(response: httpx2.Response) -> None:
            if response.is_error and (response.request.method == "POST" or self._config.transport == "sse"):
                self._rejected = response.status_code

        return network.async_client(
            headers=dict(self._config.headers),
            auth=oauth.user_auth(self._config, self._paths) if oauth.may_log_in(self._config) else None,
            timeout=httpx2.Timeout(30, read=None),  # our own deadlines bound each call
            event_hooks={"response": [note_status]},
        )

    def _explained(self, error: BaseException) -> BenthicError:
        cause = _innermost(error)
        if isinstance(cause, BenthicError):
            return cause
        if any(isinstance(each, AuthorizationRequiredError) for each in (cause, cause.__cause__)):
            fix = ", or check its headers" if self._config.headers else ""
            return LoginNeeded(f"It needs a login. Run `dcode mcp login {self._config.name}`{fix}.")
        if isinstance(cause, SessionNotFoundError):
            return SessionLost("It has forgotten our session.")
        if isinstance(cause, ConnectionClosedError) and self.reason:
            return BenthicError(self.reason)
        if unreachable := network.unreachable_behind(cause):
            return BenthicError(str(unreachable))
        route = network.via(self._config.url) if self._config.url else ""
        if isinstance(cause, httpx2.TransportError):
            reason = str(cause).rstrip(".") or type(cause).__name__
            return BenthicError(f"The connection{route} failed: {reason}. Check its url.")
        if self._rejected in (401, 403):
            return BenthicError(
                f"It answered HTTP {self._rejected}{route}. Check its headers in {self._config.file}."
            )
        if isinstance(cause, httpx2.HTTPStatusError):  # its text quotes the url, which may hold a key
            return BenthicError(
                f"It answered HTTP {cause.response.status_code}{route}. Check its url and type."
            )
        text = str(cause) or type(cause).__name__
        return BenthicError(f"It answered HTTP {self._rejected}{route}: {text}" if self._rejected else text)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


@asynccontextmanager
async def stdio_transport(
    config: McpServer, watchdog: Watchdog, log: Callable[[bytes], None], ended: Callable[[str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    process = _start(config, watchdog)
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()

    async def read(stdout: asyncio.StreamReader) -> None:
        with received, suppress(anyio.BrokenResourceError):
            try:
                while line := await stdout.readline():
                    try:
                        message = _parse(line)
                    except (ValueError, RecursionError):  # many servers print a banner or a log line here
                        log(line)
                    else:
                        await received.send(SessionMessage(message))
            except ValueError:
                ended(f"It sent a message of over {MAX_MESSAGE_BYTES >> 20} MB.")
            else:
                await process.exited(_EXIT_GRACE_SECONDS)
                code = process.returncode
                ended("It closed its output." if code is None else f"It exited with code {code}.")

    async def write(stdin: asyncio.WriteTransport) -> None:
        with unsent:
            async for each in unsent:
                if not stdin.is_closing():  # `read` reports the exit
                    stdin.write(
                        each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                    )

    async def read_errors(stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(65536):
            log(chunk)

    try:
        async with reading(process.stdout, MAX_MESSAGE_BYTES) as stdout, reading(process.stderr) as stderr:
            stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, process.stdin)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(read, stdout)
                    tasks.start_soon(write, stdin)
                    tasks.start_soon(read_errors, stderr)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
            finally:
                stdin.close()
                await process.exited(_EXIT_GRACE_SECONDS)
    finally:
        process.end()


def _parse(line: bytes) -> JSONRPCMessage:
    # A JavaScript server that cuts a text short can leave half a surrogate pair, which pydantic refuses.
    return jsonrpc_message_adapter.validate_python(well_formed(json.loads(line.decode(errors="replace"))))


def _start(config: McpServer, watchdog: Watchdog) -> Child:
    if not os.path.isdir(config.cwd):
        raise BenthicError(f"Its folder {config.cwd} does not exist. Correct cwd in {config.file}.")
    try:
        temporary = {"TMPDIR": os.environ["TMPDIR"]} if "TMPDIR" in os.environ else {}
        variables = get_default_environment() | network_variables() | temporary | dict(config.env)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return Child(config.command, watchdog, cwd=config.cwd, env=variables, **pipes)
    except OSError as error:
        program = config.command[0]
        fix = 'Put its arguments in "args"' if " " in program else "Install it, or correct the command"
        raise BenthicError(f"Can't run {program}: {error.strerror}. {fix} in {config.file}.") from error
