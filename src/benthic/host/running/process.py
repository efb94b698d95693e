"""A command of a revision's. What it prints is logged, and neither it nor its children outlive the host."""

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from benthic.base.children import Child, Watchdog, reading
from benthic.base.errors import BenthicError
from benthic.base.proxies import network_variables
from benthic.host.running.journal import RevisionLog, lines


class Process:
    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        variables: Mapping[str, str],
        journal: RevisionLog,
        watchdog: Watchdog,
    ) -> None:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            self.child = Child(command, watchdog, cwd=folder, env=variables, **pipes)
        except OSError as error:
            raise BenthicError(f"Can't run {command[0]}: {error.strerror}.") from error
        self._journal = journal
        self._awaited: tuple[str, asyncio.Future[None]] | None = None
        self._ended = asyncio.create_task(self._follow())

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
            raise BenthicError(f"The agent ended with {self.child.outcome} before it was ready.")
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


_SHARED = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR")


def machine_variables(*prefixes: str) -> dict[str, str]:
    """What any program needs to work on this machine. The host's own keys are not among it."""
    return network_variables() | {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _SHARED or name.upper().startswith(prefixes)
    }
