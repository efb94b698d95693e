"""A command of a revision's. What it prints is logged, and neither it nor its children outlive the host."""

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.processes import end_sessions
from benthic.base.proxies import network_variables
from benthic.base.watchdog import Watchdog
from benthic.host.running.journal import Journal, lines

_POLL_SECONDS = 0.1


class Process:
    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        variables: Mapping[str, str],
        journal: Journal,
        watchdog: Watchdog,
    ) -> None:
        # Not asyncio's, whose wait() also waits for any grandchild that holds the pipes.
        try:
            self._popen = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise BenthicError(f"Can't run {command[0]}: {error.strerror}.") from error
        watchdog.watch(self._popen.pid)
        self._journal, self._watchdog = journal, watchdog
        self._awaited: tuple[str, asyncio.Future[None]] | None = None
        self._ended = asyncio.create_task(self._follow())

    @property
    def is_running(self) -> bool:
        return self._popen.poll() is None

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    async def ended(self) -> int:
        """Its exit code, once its children are gone and its log is written."""
        return await asyncio.shield(self._ended)

    async def kill(self) -> None:
        self._popen.kill()
        await self.ended()

    async def prints(self, word: str, seconds: float) -> None:
        """Waits for a line on stdout that ends in the word. Call it before anything else is awaited."""
        self._awaited = (word, seen := asyncio.get_running_loop().create_future())
        await asyncio.wait([seen, self._ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        self._awaited = None
        if self._ended.done():
            raise BenthicError(f"The agent ended with {outcome(self._ended.result())} before it was ready.")
        if not seen.done():
            raise BenthicError(f"The agent was not ready within {seconds:g} seconds.")

    async def _follow(self) -> int:
        readers = [asyncio.create_task(self._read(pipe)) for pipe in (self._popen.stdout, self._popen.stderr)]
        while self.is_running:
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.to_thread(end_sessions, [self._popen.pid])
        self._watchdog.forget(self._popen.pid)
        await asyncio.wait(readers, timeout=1)  # a child that left the session may keep them open
        for reader in readers:
            reader.cancel()
        await self._journal.flush()
        return self._popen.returncode

    async def _read(self, pipe: object) -> None:
        stream = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(stream)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
        try:
            async for line in lines(stream):
                if pipe is self._popen.stdout and self._awaited and line.endswith(self._awaited[0]):
                    (word, seen), self._awaited = self._awaited, None
                    seen.set_result(None)
                    line = line.removesuffix(word)
                self._journal.printed(line)
        finally:
            with suppress(OSError):
                transport.close()


def outcome(code: int) -> str:
    return f"signal {-code}" if code < 0 else f"exit code {code}"


_SHARED = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR")


def machine_variables(*prefixes: str) -> dict[str, str]:
    """What any program needs to work on this machine. The host's own keys are not among it."""
    return network_variables() | {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _SHARED or name.upper().startswith(prefixes)
    }
