"""Keeps a call that has an effect from running twice.

After a crash, LangGraph runs the unfinished tasks of a step again. So a call first leaves a mark beside the
step's checkpoint, and one that finds its own mark there is not run.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphInterrupt

from benthic.agent.events import CUT_OFF
from benthic.agent.spec import Step
from benthic.agent.sync_async import Io
from benthic.base.errors import BenthicError
from benthic.langgraph_compat import MARKS_CHANNEL, running_checkpoints

_SAVE_SECONDS = 60


class CutOff(BenthicError):
    """The call began in an earlier run of its step, and left no result."""


@asynccontextmanager
async def at_most_once(call_id: str, step: Step) -> AsyncIterator[None]:
    """Guard a call. Raises if it began in an earlier run of this step, unless it paused there to ask."""
    saver, addresses = running_checkpoints()
    if saver is None:
        yield
        return
    # A reply that isn't saved yet would be asked for again, and its calls would come with new IDs.
    io, ours = step.io, addresses[-2:] if step.parent else addresses[-1:]  # a subagent's, and the lead's
    *_, saved = [await _saved(saver, address, io) for address in ours]
    marks = [value for _, channel, value in saved.pending_writes or () if channel == MARKS_CHANNEL]
    attempt = marks.count(f"paused {call_id}")
    if marks.count(f"began {call_id}") > attempt:
        raise CutOff(CUT_OFF)

    async def mark(event: str) -> None:
        task_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{event} {attempt} {call_id}"))  # of no real task
        writes = [(MARKS_CHANNEL, f"{event} {call_id}")]
        await io.either(saver.put_writes, saver.aput_writes, saved.config, writes, task_id)

    await mark("began")
    try:
        yield
    except GraphInterrupt:
        await mark("paused")
        raise


async def _saved(saver: BaseCheckpointSaver[Any], address: RunnableConfig, io: Io) -> CheckpointTuple:
    """Wait for a checkpoint, which LangGraph by default saves while the next step is already running."""
    give_up = time.monotonic() + _SAVE_SECONDS
    while (found := await io.either(saver.get_tuple, saver.aget_tuple, address)) is None:
        if time.monotonic() > give_up:
            raise BenthicError("Not run: the conversation could not be saved first.")
        await io.either(time.sleep, asyncio.sleep, 0.002)
    return found
