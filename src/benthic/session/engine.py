"""Loads the engine, and opens a session without holding up a front end."""

import asyncio
import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.session.launch import Launch
from benthic.settings.load import SWITCHES

if TYPE_CHECKING:
    from benthic.session.session import Session


@contextmanager
def loading_engine() -> Iterator[None]:
    """Import the engine and open the session inside this, after the launch environment has been copied."""
    # Tracing is ours to set up: LangChain would send to the wrong project, or raise on LANGCHAIN_TRACING.
    for name in (*SWITCHES, "LANGCHAIN_HANDLER"):
        os.environ.pop(name, None)
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.showwarning = lambda *args, **kwargs: None  # libraries reset the filters as they load
    # Imports make many objects and no garbage; collecting during them, or over them later, is wasted.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


async def open_session(
    launch: Launch,
    show: Callable[[events.Event], None],
    responder: events.Responder,
    preload: Callable[[], object] = lambda: None,
) -> "Session":
    """Open a session in a thread, so that the loop stays free. `show` is always called on the loop."""
    loop, home, abandoned = asyncio.get_running_loop(), threading.current_thread(), threading.Event()

    def emit(event: events.Event) -> None:
        if threading.current_thread() is home:
            show(event)
        else:
            loop.call_soon_threadsafe(show, event)

    def make() -> "Session":
        with nullcontext() if "benthic.session.session" in sys.modules else loading_engine():
            preload()
            from benthic.session.session import Session

            if abandoned.is_set():
                raise BenthicError("The session is no longer wanted.")
            return Session(launch, emit, responder)

    making = loop.run_in_executor(None, make)
    try:
        return await asyncio.shield(making)
    except asyncio.CancelledError:  # the thread goes on, and its session would hold servers and a lock
        abandoned.set()
        with suppress(Exception):
            await asyncio.to_thread((await making).close)
        raise
