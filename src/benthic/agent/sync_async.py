"""Lets middleware be written once, as a coroutine, and run in sync and async graphs alike.

In a sync graph nothing that the coroutine awaits ever suspends, so one `send` runs it to its end.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

T = TypeVar("T")
CallModel = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
ToolOutcome = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolOutcome]]

# asyncio's own pool has only a few threads, and a long command holds one.
_threads = ThreadPoolExecutor(max_workers=64, thread_name_prefix="tool")


class Io:
    def __init__(self, *, is_async: bool) -> None:
        self._is_async = is_async

    async def either(self, blocking: Callable[..., T], twin: Callable[..., Awaitable[T]], *args: Any) -> T:
        return await twin(*args) if self._is_async else blocking(*args)

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        if not self._is_async:
            return function(*args)
        return await asyncio.wrap_future(_threads.submit(contextvars.copy_context().run, function, *args))

    async def sleep(self, seconds: float, stopped: threading.Event) -> None:
        await self.either(stopped.wait, asyncio.sleep, seconds)


SYNC, ASYNC = Io(is_async=False), Io(is_async=True)


class AroundModel(AgentMiddleware[Any, Any]):
    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return _finish(self.around(request, _awaitable(handler), SYNC))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: CallModel) -> Any:
        return await self.around(request, handler, ASYNC)


class AroundTool(AgentMiddleware[Any, Any]):
    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        raise NotImplementedError

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., ToolOutcome]) -> ToolOutcome:
        return _finish(self.around(request, _awaitable(handler), SYNC))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> ToolOutcome:
        return await self.around(request, handler, ASYNC)


def _awaitable(function: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
    async def call(argument: Any) -> T:
        return function(argument)

    return call


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("Middleware suspended in a sync graph. It may wait only through `Io`.")
