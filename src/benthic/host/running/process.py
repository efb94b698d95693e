"""Runs a revision's commands, and puts what they print in its log, without its secrets."""

import asyncio
import json
import logging
import re
import subprocess
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO

import sqlalchemy as sa

from benthic.base.children import Child, Watchdog, reading
from benthic.base.errors import BenthicError
from benthic.base.secrets import Redactor
from benthic.base.text import visible
from benthic.db.queries import Row, now
from benthic.host.isolation import ProcessLaunch
from benthic.host.protocol import LOG_LEVELS
from benthic.host.store import logs
from benthic.host.store.database import HostStore
from benthic.web.logs import log

MAX_MESSAGE = 16_000
_MAX_MESSAGE_LINE = 2_000  # of a message that is too long and has several
# Of a line's start and of its end. More than a message and a secret, so that no part of a secret is shown.
_KEPT_BYTES = 256 * 1024
_CUT = " [… cut here, as it is too long …] "
_BATCH_SECONDS = 0.2
_TRIM_EVERY = 2_000
_MAX_WAITING = 25_000
_ID = re.compile("[0-9a-f-]{36}")


def shortened(message: str) -> str:
    """Cut the middle out of a long message. A traceback's end says what went wrong."""
    if len(message) > MAX_MESSAGE and "\n" in message:
        message = "\n".join(_both_ends(line, _MAX_MESSAGE_LINE) for line in message.split("\n"))
    return _both_ends(message, MAX_MESSAGE)


def _both_ends(text: str, limit: int) -> str:
    half = (limit - len(_CUT)) // 2
    return text if len(text) <= limit else text[:half] + _CUT + text[-half:]


class RevisionLog:
    def __init__(self, store: HostStore, revision_id: str, kind: str, redact: Redactor) -> None:
        self._store, self._revision_id, self._kind = store, revision_id, kind
        self.redact = redact
        self._waiting: deque[Row] = deque(maxlen=_MAX_WAITING)
        self._dropped = 0
        self._in_traceback = False
        self._untrimmed = _TRIM_EVERY
        self._writing = asyncio.Lock()
        self._soon: asyncio.Task[None] | None = None

    def note(self, message: str, level: str = "INFO", run_id: str | None = None) -> None:
        text = visible(shortened(self.redact(message)))
        self._dropped += len(self._waiting) == _MAX_WAITING
        self._waiting.append(
            {
                "revision_id": self._revision_id,
                "kind": self._kind,
                "time": now(),
                "level": level,
                "message": text,
                "run_id": run_id,
            }
        )
        if not self._soon or self._soon.done():
            self._soon = asyncio.create_task(self._flush_soon())

    def printed(self, line: str) -> None:
        """Note a line of a process. The agent server logs in JSON, and anything else is kept as it is."""
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
            fields = json.loads(line)
            level, event, _, logger = (fields.pop(name) for name in ("level", "event", "time", "logger"))
            traceback = fields.pop("traceback", "")
            words = " ".join([event, *(f"{name}={value}" for name, value in fields.items())])
            run_id = fields["run_id"] if _ID.fullmatch(str(fields.get("run_id"))) else None
            level = self._level_of(event) if logger == "print" else level.upper()
            self.note(f"{words}\n{traceback}".rstrip(), level if level in LOG_LEVELS else "INFO", run_id)
            return
        if line.strip():
            self.note(line, self._level_of(line))

    def _level_of(self, line: str) -> str:
        """A traceback that Python prints itself ends with its first line that isn't indented."""
        begins = line == "Traceback (most recent call last):"
        is_error = begins or self._in_traceback or line.lower().startswith("error")
        self._in_traceback = begins or (self._in_traceback and line[:1].isspace())
        return "ERROR" if is_error else "INFO"

    async def flush(self) -> None:
        async with self._writing:
            batch = list(self._waiting)
            self._waiting.clear()
            if dropped := self._dropped:
                self._dropped = 0
                self.note(
                    f"{dropped:,} lines were lost: they came faster than they can be stored.", "WARNING"
                )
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


class Process:
    def __init__(self, launch: ProcessLaunch, journal: RevisionLog, watchdog: Watchdog) -> None:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            self.child = Child(launch.command, watchdog, cwd=launch.cwd, env=launch.variables, **pipes)
        except OSError as error:
            raise BenthicError(f"Can't run {launch.command[0]}: {error.strerror}.") from error
        self._journal, self.is_nested = journal, launch.is_nested
        self._awaited: tuple[str, asyncio.Future[None]] | None = None
        self._ended = asyncio.create_task(self._follow())

    @property
    def outcome(self) -> str:
        """Say how it ended. bubblewrap reports a signal as a shell does."""
        code = self.child.returncode
        return f"signal {code - 128}" if self.is_nested and 128 < code < 192 else self.child.outcome

    async def ended(self) -> int:
        """Its exit code, once its children are gone and its log is written."""
        return await asyncio.shield(self._ended)

    async def kill(self) -> None:
        self.child.kill()
        await self.ended()

    async def prints(self, word: str, seconds: float) -> None:
        """Waits for a line on stdout that ends in the word. Call it before anything else is awaited."""
        self._awaited = (word, seen := asyncio.get_running_loop().create_future())
        await asyncio.wait([seen, self._ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        self._awaited = None
        if self._ended.done():
            raise BenthicError(f"The agent ended with {self.outcome} before it was ready.")
        if not seen.done():
            raise BenthicError(f"The agent was not ready within {seconds:g} seconds.")

    async def _follow(self) -> int:
        readers = [asyncio.create_task(self._read(pipe)) for pipe in (self.child.stdout, self.child.stderr)]
        await self.child.exited(poll_seconds=0.1)
        await asyncio.to_thread(self.child.end)
        await asyncio.wait(readers, timeout=1)  # a child that left the session may keep them open
        for reader in readers:
            reader.cancel()
        await self._journal.flush()
        return self.child.returncode

    async def _read(self, pipe: IO[bytes] | None) -> None:
        async with reading(pipe) as stream:
            async for line in lines(stream):
                if pipe is self.child.stdout and self._awaited and line.endswith(self._awaited[0]):
                    (word, seen), self._awaited = self._awaited, None
                    seen.set_result(None)
                    line = line.removesuffix(word)
                self._journal.printed(line)


async def lines(stream: asyncio.StreamReader) -> AsyncIterator[str]:
    """Unlike `readline`, it survives a line of any length, and keeps its start and its end."""
    rest = b""
    while chunk := await stream.read(65536):
        *whole, rest = (rest + chunk).split(b"\n")
        if len(rest) > 2 * _KEPT_BYTES:  # not within an escape, so that JSON can still be read
            start = re.sub(rb"\\[^\\]{0,5}\Z", b"", rest[:_KEPT_BYTES]).rstrip(b"\\")
            rest = start + _CUT.encode() + rest[-_KEPT_BYTES:].lstrip(b'\\"')
        for line in whole:
            yield line.decode(errors="replace").rstrip()
    if rest:
        yield rest.decode(errors="replace").rstrip()
