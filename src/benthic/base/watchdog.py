"""Ends our commands when we die, even by `kill -9`: a small process waits for our end of a pipe to close."""

import subprocess
import sys
import threading
import weakref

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
