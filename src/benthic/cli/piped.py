"""Reads piped input without ever hanging a run that could go on without it."""

import os
import select
import sys
import threading
import time

from benthic.base.errors import BenthicError

MAX_BYTES = 10 * 1024 * 1024
FIRST_BYTE_SECONDS = 3.0
PAUSE_SECONDS = 10.0


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


class PipedInput:
    """Reads in the background, so that the wait for a first byte overlaps with loading the engine."""

    def __init__(self, *, patient: bool) -> None:
        self._patient = patient
        self._data = bytearray()
        self.gave_up = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        if stdin_is_piped():
            self._reader.start()

    def text(self, deadline: float | None) -> str:
        """Raises TimeoutError at the deadline, which is on the monotonic clock."""
        if self._reader.is_alive():
            self._reader.join(None if deadline is None else max(0, deadline - time.monotonic()))
            if self._reader.is_alive():
                raise TimeoutError
        if len(self._data) > MAX_BYTES:
            raise BenthicError(
                "The piped input is over 10 MB. Save it to a file, and name that in the prompt."
            )
        if b"\0" in self._data:
            raise BenthicError(
                "The piped input is not UTF-8 text. Save it to a file, and name that in the prompt."
            )
        return self._data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n").rstrip()

    def _read(self) -> None:
        while len(self._data) <= MAX_BYTES:
            patience = None if self._patient else PAUSE_SECONDS if self._data else FIRST_BYTE_SECONDS
            if not select.select([0], [], [], patience)[0]:
                self.gave_up = True
                return
            try:
                chunk = os.read(0, 1 << 20)
            except OSError:  # nohup leaves stdin open for writing only
                return
            if not chunk:
                return
            self._data += chunk
