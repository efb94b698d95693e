"""One revision at work: its server process, started again whenever it ends."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import stat
import struct
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.db.queries import Row
from benthic.host.running.builds import HostedBuild
from benthic.host.running.child import READY
from benthic.host.running.process import Process, RevisionLog
from benthic.host.running.quarters import Quarters

START_SECONDS = 300
DRAIN_SECONDS = 3600
_HEADERS_SECONDS = 300
_MAX_PAUSE_SECONDS = 30
_CHECK_SECONDS, _SILENT_CHECKS = 10, 30
# A server puts its app's folder first on the path, unless it is there already. That is the working folder,
# where a saved file named like a module would then break every revision.
_RUN_CHILD = """import runpy, sys
sys.path += [sys.argv[1], f"{sys.argv[1]}/src"]
runpy.run_module("benthic.host.running.child", run_name="__main__", alter_sys=True)
"""


class Instance:
    def __init__(
        self, revision: Row, build: HostedBuild, journal: RevisionLog, sockets: Path, watchdog: Watchdog
    ) -> None:
        self.revision, self.build, self.journal = revision, build, journal
        self.facts = build.facts()
        self.hub_key, self.operator_secret = secrets.token_hex(32), secrets.token_hex(32)
        self._watchdog = watchdog
        self._own_sockets = sockets / secrets.token_hex(5)
        self._socket = self._own_sockets.with_suffix(".s")
        # A connection for each request: one that was kept open could be closed just as it is used.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.transport = httpx2.AsyncHTTPTransport(uds=str(self._socket), limits=limits, verify=False)
        self._process: Process | None = None
        self._server_id = 0
        self._keeper: asyncio.Task[None] | None = None
        self._is_ready = self._takes_runs = False
        self._unanswered = 0
        self.problem: str | None = None  # why it last went down

    @property
    def is_up(self) -> bool:
        return self._is_ready and self._process is not None and self._process.child.poll() is None

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Around a request, until its answer has begun. The process isn't told to end before that."""
        self._unanswered += 1
        try:
            yield
        finally:
            self._unanswered -= 1

    async def start(self, quarters: Quarters, variables: Mapping[str, str]) -> None:
        """As a standby: it answers requests, but takes no runs and changes no schedule."""
        self._remove_sockets()
        arguments: list[str | Path] = ["-P", "-c", _RUN_CHILD, quarters.files]
        arguments += ["--socket", self._own_sockets / "s", "--data", quarters.data]
        arguments += ["--standby", "--grace", str(DRAIN_SECONDS)]
        arguments += ["--allow-host", "*"]  # the host has checked that
        self._own_sockets.mkdir()
        self._is_ready = False
        launch = quarters.server(self.build, arguments, variables, self._own_sockets)
        self._process = Process(launch, self.journal, self._watchdog)
        await self._process.prints(READY, START_SECONDS)
        self._server_id = self._claim_socket(self._process)
        if not await self._answers():
            raise BenthicError("The agent started, but doesn't answer.")
        self._is_ready = True

    async def take_runs(self) -> None:
        self._takes_runs = True
        if self._process and self._is_ready:
            self._signal(signal.SIGUSR1)
            await self._process.prints("Active", START_SECONDS)

    def leave_runs(self) -> None:
        """Stop taking new runs. Those that it has begun go on."""
        self._takes_runs = False
        if self._process and self._is_ready:
            self._signal(signal.SIGUSR2)

    def keep_running(self, start: "Starter") -> None:
        self._takes_runs = True
        self.problem = None
        self._keeper = asyncio.create_task(self._keep(start))

    async def drain(self, seconds: float) -> None:
        """Lets its requests and runs finish. Another process takes over any run that needs longer."""
        if self._keeper:
            self._keeper.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _HEADERS_SECONDS)):
                while self._unanswered:
                    await asyncio.sleep(0.02)
        if self._process and self._is_ready:
            self._is_ready = False
            self._signal(signal.SIGTERM)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.ended(), seconds)
        await self.kill()

    async def kill(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        if self._process:
            await self._process.kill()
        self._remove_sockets()
        await self.journal.flush()

    def _claim_socket(self, process: Process) -> int:
        """Move its socket to where it can't be swapped for a link, and return the id of the process there."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            (self._own_sockets / "s").rename(self._socket)
            if stat.S_ISSOCK(self._socket.lstat().st_mode):
                if sys.platform != "linux" or not process.is_nested:
                    return process.child.pid
                probe.setblocking(False)
                probe.connect(str(self._socket))
                return int(
                    struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                )
        raise BenthicError("The agent started, but doesn't listen.")

    def _signal(self, number: int) -> None:
        """Signal the server itself: bubblewrap would pass nothing on, and die of it."""
        with suppress(ProcessLookupError):
            if self._process and os.getsid(self._server_id) == self._process.child.pid:
                os.kill(self._server_id, number)

    def _remove_sockets(self) -> None:
        shutil.rmtree(self._own_sockets, ignore_errors=True)
        shutil.rmtree(self._socket, ignore_errors=True)
        with suppress(OSError):
            self._socket.unlink()

    async def _keep(self, start: "Starter") -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                if not self.is_up:
                    await start(self)
                    if self._takes_runs:
                        await self.take_runs()
                    self.problem = None
                    self.journal.note("The agent is running.")
                self.problem = await self._until_down()
            except Exception as error:  # noqa: BLE001 - a full disk or a database that is away may pass
                self.problem = self.journal.redact(str(error))
            if self._process:
                await self._process.kill()
            was_steady = time.monotonic() - began > 2 * _MAX_PAUSE_SECONDS
            pause = 0.25 if was_steady or not pause else min(pause * 2, _MAX_PAUSE_SECONDS)
            self.journal.note(f"{self.problem} Starting it again in {pause:g} s.", "ERROR")
            await asyncio.sleep(pause)

    async def _until_down(self) -> str:
        assert self._process
        silences = 0
        while silences < _SILENT_CHECKS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.ended(), _CHECK_SECONDS / 2)
                return f"The agent ended with {self._process.outcome}."
            silences = 0 if await self._answers(_CHECK_SECONDS / 2) else silences + 1
        return f"The agent has not answered for {_CHECK_SECONDS * _SILENT_CHECKS} seconds."

    async def _answers(self, seconds: float = 60) -> bool:
        try:
            async with asyncio.timeout(seconds):
                reply = await self.transport.handle_async_request(
                    httpx2.Request("GET", "http://localhost/ok")
                )
                await reply.aclose()
        except (httpx2.TransportError, TimeoutError):
            return False
        return reply.status_code == 200


Starter = Callable[[Instance], Awaitable[None]]
