"""What the model or tool call in progress may reach. One graph serves all callers, so its tools look here."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from benthic.managed.mounts import Memory, Mounts, ThreadFiles
from benthic.managed.sandboxes.pool import Box


@dataclass(frozen=True)
class ServedCall:
    state: Any
    runtime: Any
    memory: Memory
    thread: ThreadFiles
    mounts: Mounts
    sandbox: Callable[[], Box] | None  # starts it on first use


current_call: ContextVar[ServedCall] = ContextVar("current_call")


async def authored(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an author's function, sync or async, without blocking the server."""
    result = await asyncio.to_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result
