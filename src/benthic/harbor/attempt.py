"""One go at a task, in a thread and an event loop of its own: trials must not wait for each other's tools."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benthic.agent import events
from benthic.harbor.container import Container
from benthic.remote.connection import Connection
from benthic.session.launch import Launch
from benthic.session.prompt import Prompt
from benthic.session.session import Session

_STOP_SECONDS = 30
_POLL_SECONDS = 0.1


async def attempt(
    launch: Launch, container: Container, instruction: str, emit: Callable[[events.Event], None]
) -> events.TurnEnded | None:
    """If Harbor cancels it, the agent is stopped before the verifier starts."""
    cancelled = threading.Event()

    async def converse(session: Session) -> events.TurnEnded:
        turn = asyncio.create_task(session.run(Prompt(instruction)))
        while not (await asyncio.wait([turn], timeout=_POLL_SECONDS))[0]:
            if cancelled.is_set():
                session.stop("timeout")
        return turn.result()

    def work() -> events.TurnEnded | None:
        connection = Connection(container, "container")
        with Session(replace(launch, sandbox=connection, web_tools=False), emit) as session:
            try:
                return None if cancelled.is_set() else asyncio.run(converse(session))
            finally:
                connection.channel.abandon()  # a server that the agent started must be there to verify

    pool = ThreadPoolExecutor(1, "benthic-trial")
    working = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.wait([working], timeout=_STOP_SECONDS)
        raise
