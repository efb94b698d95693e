"""Puts what a revision prints in its log, without its secrets."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import sqlalchemy as sa

from benthic.base.secrets import Redactor
from benthic.base.text import visible
from benthic.db.queries import Row, now
from benthic.host.store import logs
from benthic.host.store.database import HostStore
from benthic.web.logs import log

MAX_MESSAGE = 16_000
# Longer than a message and a secret together, so that a cut never shows the start of a secret.
_MAX_LINE_BYTES = 512 * 1024
_BATCH_SECONDS = 0.2
_TRIM_EVERY = 500


class RevisionLog:
    def __init__(self, store: HostStore, revision_id: str, kind: str, redact: Redactor) -> None:
        self._store, self._revision_id, self._kind = store, revision_id, kind
        self.redact = redact
        self._waiting: deque[Row] = deque(maxlen=logs.LINES_KEPT)
        self._untrimmed = _TRIM_EVERY
        self._writing = asyncio.Lock()
        self._soon: asyncio.Task[None] | None = None

    def note(self, message: str, level: str = "INFO") -> None:
        text = visible(self.redact(message)[:MAX_MESSAGE])
        self._waiting.append(
            {
                "revision_id": self._revision_id,
                "kind": self._kind,
                "time": now(),
                "level": level,
                "message": text,
            }
        )
        if not self._soon or self._soon.done():
            self._soon = asyncio.create_task(self._flush_soon())

    def printed(self, line: str) -> None:
        if line.strip():
            self.note(*_parsed(line))

    async def flush(self) -> None:
        async with self._writing:
            batch = list(self._waiting)
            self._waiting.clear()
            try:
                await self._store.run(self._write, batch)
            except sa.exc.IntegrityError:
                pass  # the revision has been deleted
            except sa.exc.SQLAlchemyError as error:
                log("log lines lost", level=logging.ERROR, error=error, lines=len(batch))

    async def _flush_soon(self) -> None:
        while self._waiting:
            await asyncio.sleep(_BATCH_SECONDS)
            await self.flush()

    def _write(self, db: sa.Connection, batch: list[Row]) -> None:
        if batch:
            logs.append(db, batch)
        self._untrimmed += len(batch)
        if self._untrimmed >= _TRIM_EVERY:
            logs.trim(db, self._revision_id, self._kind)
            self._untrimmed = 0


def _parsed(line: str) -> tuple[str, str]:
    """The agent server logs in JSON. Anything else is kept as it is."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fields = json.loads(line)
        level, event, _, _ = (fields.pop(name) for name in ("level", "event", "time", "logger"))
        traceback = fields.pop("traceback", "")
        words = " ".join([event, *(f"{name}={value}" for name, value in fields.items())])
        if level.isalpha():
            return f"{words}\n{traceback}".rstrip(), level.upper()[:10]
    return line, "ERROR" if line.lower().startswith("error") else "INFO"


async def lines(stream: asyncio.StreamReader) -> AsyncIterator[str]:
    """Unlike `readline`, it survives a line of any length, and keeps the start."""
    rest = b""
    while chunk := await stream.read(65536):
        *whole, rest = (rest + chunk).split(b"\n")
        rest = rest[:_MAX_LINE_BYTES]
        for line in whole:
            yield line.decode(errors="replace").rstrip()
    if rest:
        yield rest.decode(errors="replace").rstrip()
