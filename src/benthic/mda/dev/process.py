"""One server process, as the supervisor sees it."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass

from benthic.base.children import Child, Watchdog

_STOP_SECONDS = 8
READY = "ready"


@dataclass(frozen=True)
class DevJob:
    """What the process is told. With no assistant, it serves only the page and the problem."""

    root: str
    hostname: str
    assistant: str | None = None


class ServerProcess:
    def __init__(self, python: str, job: DevJob, listener: socket.socket, watchdog: Watchdog) -> None:
        self.job = job
        self._reports, writer = os.pipe()
        os.set_blocking(self._reports, False)
        self._received = b""
        handles = (listener.fileno(), writer)
        # -P keeps the folder that `mda dev` was started in off the import path.
        command = [python, "-P", "-m", "benthic.mda.dev.child", json.dumps(asdict(job)), *map(str, handles)]
        variables = {**os.environ, "MDA_LOCAL_DEV": "1", "PYTHONUNBUFFERED": "1"}
        try:
            self._process = Child(command, watchdog, env=variables, pass_fds=handles)
        finally:
            os.close(writer)

    def outcome(self) -> str | None:
        """None while it starts, READY while it serves, and after that the reason why it doesn't."""
        code = self._process.poll()
        with suppress(BlockingIOError):
            while chunk := os.read(self._reports, 65536):
                self._received += chunk
        lines = self._received.split(b"\n")[:-1]
        last: str | None = json.loads(lines[-1]) if lines else None
        if code is not None and last in (None, READY):
            return f"The server ended with {self._process.outcome}."
        return last

    def stop(self) -> None:
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS if self.outcome() == READY else 0)
        finally:  # a second Ctrl+C only cuts the wait short
            self._process.end()
            os.close(self._reports)
