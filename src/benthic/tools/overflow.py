"""Keeps what another program returns from flooding the conversation, without losing any of it."""

import uuid
from collections.abc import Callable

from benthic.base.text import counted, well_formed
from benthic.tools.base import CallContext

MAX_SHOWN_CHARACTERS = 30_000


def save_result(data: bytes, suffix: str, save: Callable[[str, bytes], str]) -> str:
    return save(f"result-{uuid.uuid4().hex[:12]}{suffix}", data)


def within_limit(text: str, context: CallContext) -> str:
    if len(text) <= MAX_SHOWN_CHARACTERS:
        return text
    path = save_result(well_formed(text).encode(), ".txt", context.save)
    shown = text[:MAX_SHOWN_CHARACTERS]
    line = shown.count("\n") + 1
    return f"{shown}\n[Cut in line {line}, of {counted(len(text), 'character')} in all. Whole text: {path} ]"
