"""Talks to a server that runs as our child.

The SDK's transport hides the process. We need it for its exit code, and to end it even if we are killed.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter

from benthic.base.children import Child, Watchdog, reading
from benthic.base.errors import BenthicError
from benthic.base.proxies import network_variables
from benthic.base.text import well_formed
from benthic.mcp.entries import McpServer

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_EXIT_GRACE_SECONDS = 0.5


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
        variables = get_default_environment() | network_variables() | dict(config.env)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return Child(config.command, watchdog, cwd=config.cwd, env=variables, **pipes)
    except OSError as error:
        program = config.command[0]
        fix = 'Put its arguments in "args"' if " " in program else "Install it, or correct the command"
        raise BenthicError(f"Can't run {program}: {error.strerror}. {fix} in {config.file}.") from error
