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
from benthic.base.text import one_line, visible
from benthic.db.queries import Row, now
from benthic.host.isolation import Launch
from benthic.host.store import logs
from benthic.host.store.database import HostStore
from benthic.web.logs import log

MAX_MESSAGE = 16_000
# Longer than a message and a secret together, so that a cut never shows the start of a secret.
_MAX_LINE_BYTES = 512 * 1024
_BATCH_SECONDS = 0.2
_TRIM_EVERY = 500
_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w+: .*)", re.MULTILINE)  # in a traceback


class RevisionLog:
    def __init__(self, store: HostStore, revision_id: str, kind: str, redact: Redactor) -> None:
        self._store, self._revision_id, self._kind = store, revision_id, kind
        self.redact = redact
        self._waiting: deque[Row] = deque(maxlen=logs.LINES_KEPT)
        self._untrimmed = _TRIM_EVERY
        self._writing = asyncio.Lock()
        self._soon: asyncio.Task[None] | None = None

    def note(self, message: str, level: str = "INFO", run: Row | None = None) -> None:
        text = visible(self.redact(message)[:MAX_MESSAGE])
        self._waiting.append(
            {
                "revision_id": self._revision_id,
                "kind": self._kind,
                "time": now(),
                "level": level,
                "message": text,
                "run": run,
            }
        )
        if not self._soon or self._soon.done():
            self._soon = asyncio.create_task(self._flush_soon())

    def printed(self, line: str) -> None:
        """Note a line of a process. The agent server logs in JSON, and anything else is kept as it is."""
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
            fields = json.loads(line)
            level, event, _, _ = (fields.pop(name) for name in ("level", "event", "time", "logger"))
            traceback = fields.pop("traceback", "")
            words = " ".join([event, *(f"{name}={value}" for name, value in fields.items())])
            run = self._run_of(fields, traceback) if event == "run" else None
            if level.isalpha():
                self.note(f"{words}\n{traceback}".rstrip(), level.upper()[:10], run)
                return
        if line.strip():
            self.note(line, "ERROR" if line.lower().startswith("error") else "INFO")

    def _run_of(self, fields: Row, traceback: str) -> Row:
        texts: Row = {name: str(fields.get(name, "")) for name in ("run_id", "thread_id", "status")}
        cause = fields.get("cause") or next(reversed(_EXCEPTION.findall(traceback)), None)
        texts |= {"cron_id": fields.get("cron_id"), "error": cause}
        shown = {name: None if text is None else one_line(self.redact(text)) for name, text in texts.items()}
        return shown | {"ms": min(abs(int(fields["ms"])), 10**12)}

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


class Process:
    def __init__(self, launch: Launch, journal: RevisionLog, watchdog: Watchdog) -> None:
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
    """Unlike `readline`, it survives a line of any length, and keeps the start."""
    rest = b""
    while chunk := await stream.read(65536):
        *whole, rest = (rest + chunk).split(b"\n")
        rest = rest[:_MAX_LINE_BYTES]
        for line in whole:
            yield line.decode(errors="replace").rstrip()
    if rest:
        yield rest.decode(errors="replace").rstrip()
