"""Child processes that never outlive us, even if we die by `kill -9`.

The watchdog is a small process that waits for our end of a pipe to close, and then ends them.
"""

import asyncio
import subprocess
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, Any

from benthic.base import processes

# Each line lists every live session. Python starts only if some are left at the end.
_SCRIPT = 'while read -r line; do live=$line; done; [ -z "$live" ] || exec "$0" -I -S "$1" $live'


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sessions: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, session: int) -> None:
        with self._lock:
            self._sessions.add(session)
            self._send()

    def forget(self, session: int) -> None:
        with self._lock:
            self._sessions.discard(session)
            self._send()

    def close(self) -> None:
        with self._lock:
            self._sessions.clear()
            self._send()
            self._dismiss()

    def _send(self) -> None:
        if self._process is None:
            if not self._sessions:
                return
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, sys.executable, processes.__file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,  # out of reach of Ctrl+C and of a closing terminal
            )
            # Also runs at exit, for a program that never closes its shell.
            self._release = weakref.finalize(self, self._process.communicate)
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(" ".join(map(str, self._sessions)).encode() + b"\n")
        except (BrokenPipeError, ValueError):  # it was killed, or released at exit
            self._dismiss()
            self._send()

    def _dismiss(self) -> None:
        if self._process is not None:
            self._process = None
            self._release()


class Child(subprocess.Popen[bytes]):
    """A long-lived program, in a session of its own that the watchdog knows of."""

    # Not asyncio's process, whose wait() also waits for any grandchild that holds the pipes.

    def __init__(self, command: Sequence[str | Path], watchdog: Watchdog, **options: Any) -> None:
        super().__init__(command, start_new_session=True, **options)
        self._watchdog = watchdog
        watchdog.watch(self.pid)

    @property
    def outcome(self) -> str:
        """How it ended, to follow the words "ended with"."""
        return f"signal {-self.returncode}" if self.returncode < 0 else f"exit code {self.returncode}"

    async def exited(self, seconds: float = float("inf"), poll_seconds: float = 0.02) -> bool:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + seconds
        while self.poll() is None and loop.time() < give_up:
            await asyncio.sleep(poll_seconds)
        return self.returncode is not None

    def end(self) -> None:
        """End it and all that it started, and wait for that."""
        processes.end_sessions([self.pid])
        self.wait()
        self._watchdog.forget(self.pid)


@asynccontextmanager
async def reading(pipe: IO[bytes] | None, longest_line: int = 2**16) -> AsyncIterator[asyncio.StreamReader]:
    stream = asyncio.StreamReader(longest_line)
    protocol = asyncio.StreamReaderProtocol(stream)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    try:
        yield stream
    finally:
        transport.close()
