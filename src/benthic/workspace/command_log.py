"""A command's output: all of it on disk, and only its two ends in memory."""

import codecs
import os
import re
import tempfile
import threading
from pathlib import Path

from benthic.base.text import counted, visible
from benthic.workspace.shell import Output

MAX_LOG_BYTES = 100_000_000
HEAD_CHARACTERS = 8_000
TAIL_CHARACTERS = 16_000
LIVE_BATCH_BYTES = 8_000
# Far more than is shown, because colour codes and progress bars shrink when they are cleaned.
_RAW_END_BYTES = 128_000

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])")


def clean(raw: bytes) -> str:
    """Drop terminal codes, and keep only the last state of a line that was redrawn."""
    lines = _ESCAPES.sub("", raw.decode(errors="replace")).split("\n")
    return visible("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


class CommandLog:
    """One thread writes while others take."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, self.path = tempfile.mkstemp(prefix="command-", suffix=".log", dir=folder)
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._lock = threading.Lock()
        self._room = MAX_LOG_BYTES
        self._ever_cut = False
        self._head = self._tail = b""
        self._size = self._newlines = 0
        self._live = b""
        self._live_size = 0
        self._live_decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def write(self, chunk: bytes) -> bool:
        """False once the log or the disk is full."""
        kept = chunk[: self._room]
        self._room -= len(kept)
        with self._lock:
            head_room = _RAW_END_BYTES - len(self._head)
            self._head += kept[:head_room]
            self._tail = (self._tail + kept[head_room:])[-_RAW_END_BYTES:]
            self._size += len(kept)
            self._newlines += kept.count(b"\n")
            self._live = (self._live + kept)[-LIVE_BATCH_BYTES:]
            self._live_size += len(kept)
        try:
            return self._file.write(kept) == len(chunk)
        except OSError:
            return False

    def close(self) -> None:
        self._file.close()

    def take_live(self) -> str:
        """The newest output since the last call, for a person who is watching."""
        with self._lock:
            raw, skipped = self._live, self._live_size - len(self._live)
            self._live, self._live_size = b"", 0
        text = _ESCAPES.sub("", self._live_decoder.decode(raw))
        return f"\n[... {counted(skipped, 'byte')} skipped ...]\n{text}" if skipped else text

    def take(self) -> Output:
        """The output since the last call, for the model."""
        with self._lock:
            head, tail, size, newlines = self._head, self._tail, self._size, self._newlines
            self._head = self._tail = b""
            self._size = self._newlines = 0
        lines = newlines + (size > 0 and not (tail or head).endswith(b"\n"))
        if size > len(head) + len(tail):
            start, end = clean(head), clean(tail)
        else:
            start = end = clean(head + tail)
            if len(start) <= HEAD_CHARACTERS + TAIL_CHARACTERS:
                return Output(start, lines, size, log=None)
        self._ever_cut = True
        start, end = start[:HEAD_CHARACTERS], end[-TAIL_CHARACTERS:]
        # Cut between lines, unless that would cost a long one.
        if (cut := start.rfind("\n", -500)) > 0:
            start = start[:cut]
        end = end[end.find("\n", 0, min(500, len(end) - 1)) + 1 :]
        counts = f"{counted(lines, 'line')}, {counted(size, 'byte')} in all"
        marker = f"[... middle left out: {counts}. Whole log: {self.path} ...]"
        return Output(f"{start}\n{marker}\n{end}", lines, size, self.path)

    def remove_if_all_taken(self) -> None:
        if not self._ever_cut and not self._size:
            Path(self.path).unlink(missing_ok=True)
