"""Runs the protocol on stdin and stdout until the editor goes away."""

import asyncio
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import acp
from acp.stdio import stdio_streams

from benthic.acp.agent import EditorAgent
from benthic.base.errors import UsageError
from benthic.session.launch import LaunchOptions

_THREADS = 128


def serve_editor(options: LaunchOptions) -> int:
    if any(stat.S_IFMT(os.fstat(stream).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise UsageError(
            "--acp talks to an editor through pipes, so the editor must start it. "
            'Add an agent in its settings, with the command "dcode" and the argument "--acp".'
        )
    asyncio.run(_serve(options))
    return 0


async def _serve(options: LaunchOptions) -> None:
    # Each running tool holds a thread, and the default pool would let a few sessions stall the rest.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    reader, writer = await stdio_streams()
    # The streams are duplicates. Whatever else prints or reads, such as a browser, must not reach them.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    agent = EditorAgent(options)
    serving = asyncio.create_task(acp.run_agent(agent, writer, reader, observers=[agent.observe]))  # type: ignore[arg-type]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        await asyncio.wait([serving])
    finally:
        await agent.close()
