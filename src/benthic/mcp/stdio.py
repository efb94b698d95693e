"""Talks to a server that runs as our child.

The SDK's transport hides the process. We need it for its exit code, and to end it even if we are killed.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter

from benthic.base.errors import BenthicError
from benthic.base.processes import end_sessions
from benthic.base.proxies import network_variables
from benthic.base.watchdog import Watchdog
from benthic.mcp.entries import McpServer

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_EXIT_GRACE_SECONDS = 0.5


@asynccontextmanager
async def stdio_transport(
    config: McpServer, watchdog: Watchdog, log: Callable[[bytes], None], ended: Callable[[str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    process = await _start(config)
    watchdog.watch(process.pid)
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin and stdout and stderr
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()

    async def exited() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_GRACE_SECONDS)

    async def read() -> None:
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
                await exited()
                code = process.returncode
                ended("It closed its output." if code is None else f"It exited with code {code}.")

    async def write() -> None:
        with unsent:
            async for each in unsent:
                with suppress(OSError):  # `read` reports the exit
                    stdin.write(
                        each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                    )
                    await stdin.drain()

    async def read_errors() -> None:
        while chunk := await stderr.read(65536):
            log(chunk)

    try:
        async with anyio.create_task_group() as tasks:
            for job in (read, write, read_errors):
                tasks.start_soon(job)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
    finally:
        stdin.close()
        try:
            await exited()
        finally:
            end_sessions([process.pid])
            watchdog.forget(process.pid)
        await exited()


def _parse(line: bytes) -> JSONRPCMessage:
    # A JavaScript server that cuts a text short can leave half a surrogate pair, which pydantic refuses.
    text = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
    return jsonrpc_message_adapter.validate_json(text.encode(errors="replace"))


async def _start(config: McpServer) -> asyncio.subprocess.Process:
    if not os.path.isdir(config.cwd):
        raise BenthicError(f"Its folder {config.cwd} does not exist. Correct cwd in {config.file}.")
    try:
        return await asyncio.create_subprocess_exec(
            *config.command,
            cwd=config.cwd,
            env=get_default_environment() | network_variables() | dict(config.env),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=MAX_MESSAGE_BYTES,
            start_new_session=True,
        )
    except OSError as error:
        program = config.command[0]
        fix = 'Put its arguments in "args"' if " " in program else "Install it, or correct the command"
        raise BenthicError(f"Can't run {program}: {error.strerror}. {fix} in {config.file}.") from error
