"""Keeps what another program returns from flooding the conversation, without losing any of it."""

import uuid
from pathlib import Path

from benthic.base.text import counted
from benthic.tools.base import CallContext

MAX_SHOWN_CHARACTERS = 30_000


def store(folder: Path, name: str, data: bytes) -> str:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / name
    file.touch(mode=0o600)
    file.write_bytes(data)
    return str(file)


def save(data: bytes, suffix: str, context: CallContext) -> str:
    name = f"result-{uuid.uuid4().hex[:12]}{suffix}"
    return context.keep(name, data) if context.keep else store(context.log_dir, name, data)


def within_limit(text: str, context: CallContext) -> str:
    if len(text) <= MAX_SHOWN_CHARACTERS:
        return text
    path = save(text.encode(errors="replace"), ".txt", context)
    shown = text[:MAX_SHOWN_CHARACTERS]
    line = shown.count("\n") + 1
    return f"{shown}\n[Cut in line {line}, of {counted(len(text), 'character')} in all. Whole text: {path} ]"
