"""Passes the model calls that the author's code makes in Node to the run's callbacks, as if made here."""

import asyncio
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import get_async_callback_manager_for_config
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM


class ModelCalls:
    def __init__(self) -> None:
        self._open: dict[str, AsyncCallbackManagerForLLMRun] = {}

    async def start(self, id: str, prompt: str, metadata: dict[str, Any]) -> None:
        callbacks = get_async_callback_manager_for_config(get_config())
        callbacks.add_tags([TAG_NOSTREAM])
        callbacks.add_metadata(metadata)
        [self._open[id]] = await callbacks.on_chat_model_start({}, [[HumanMessage(prompt)]])

    async def end(self, id: str, text: str = "", usage: Any = None, error: str | None = None) -> None:
        if not (call := self._open.pop(id, None)):
            return
        if error is not None:
            await call.on_llm_error(RuntimeError(error))
        else:
            reply = AIMessage(text, usage_metadata=usage)
            await call.on_llm_end(LLMResult(generations=[[ChatGeneration(message=reply)]]))

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].on_llm_error(asyncio.CancelledError())
