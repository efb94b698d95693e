"""A job's pseudo-terminal: typing into it, and telling when its program waits for the next key."""

import fcntl
import os
import re
import selectors
import struct
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from benthic.base import processes
from benthic.base.errors import BenthicError

ROWS, COLUMNS = 40, 160
ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])")
_MODE = re.compile(r"\x1b\[\?([\d;]+)([hl])")
_APPLICATION_KEYS, _CURSOR, _FULL_SCREEN = "1", "25", "1049"
# Line editors stall until these are answered. Where the cursor really is hardly matters to them.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?6c", b"\x1b[0c": b"\x1b[?6c"}
_LONGEST_LINE = 1023 if os.uname().sysname == "Darwin" else 4095  # the kernel drops the rest in silence
_LOOK_SECONDS = 0.015
_BUSY_READER_SECONDS = 5
_KEPT_END = 2000
CLOSED = (OSError, ValueError, termios.error)  # what using a terminal raises once its program has gone


class PseudoTerminal:
    def __init__(self) -> None:
        master, self.slave = os.openpty()
        self.master = os.fdopen(master, "r+b", buffering=0)
        self._name = os.ttyname(self.slave)
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        settings = termios.tcgetattr(self.slave)
        settings[6][termios.VSUSP] = os.fpathconf(self.slave, "PC_VDISABLE")  # no prompt is behind Ctrl+Z
        termios.tcsetattr(self.slave, termios.TCSANOW, settings)
        self.awaits_input = False  # when we last looked
        self._modes = {_CURSOR: True}
        self._end = ""
        self._typed_at = self._printed_at = time.monotonic()

    @property
    def launcher(self) -> list[str]:
        """Words to put before a command. A session's leader that opens a terminal comes to control it."""
        return ["/bin/sh", "-c", 'read -r _ && exec "$@" <>"$0" >&0 2>&0', self._name]

    def saw(self, output: bytes) -> None:
        self._printed_at, self.awaits_input = time.monotonic(), False
        text = self._end + output.decode("latin-1")
        for numbers, switch in _MODE.findall(text):
            self._modes.update(dict.fromkeys(numbers.split(";"), switch == "h"))
        self._end = text[-_KEPT_END:]
        for question, answer in _ANSWERS.items():
            with suppress(*CLOSED):
                if question in output and not _edits_lines(self.master.fileno()):
                    self.master.write(answer)

    def keystrokes(self, text: str) -> list[bytes]:
        """Split text into what is typed in one go. A password prompt discards what was typed before it."""
        keys = re.sub(r"\r?\n", "\r", text)
        if self._modes.get(_APPLICATION_KEYS):
            keys = re.sub(r"\x1b\[(?=[ABCDFH])", "\x1bO", keys)
        data = keys.encode(errors="replace")
        return [data] if self._modes.get(_FULL_SCREEN) else data.splitlines(keepends=True)

    def type(self, keys: bytes, given_up: Callable[[], bool]) -> None:
        self._typed_at, self.awaits_input = time.monotonic(), False
        with self._opened() as slave:
            if _edits_lines(slave) and max(map(len, keys.splitlines())) > _LONGEST_LINE:
                raise BenthicError(
                    f"A line was not typed, nor what follows it: this terminal takes {_LONGEST_LINE:,} bytes "
                    "a line. Send shorter lines, or put the text in a file."
                )
            while keys := keys[self.master.write(keys) or 0 :]:
                if given_up():
                    raise BenthicError(
                        f"The job is not reading, so typing stopped {len(keys):,} bytes short of a line's "
                        "end. Use read_job to see why."
                    )
                time.sleep(_LOOK_SECONDS)

    def settle(self, session: int, drain: Callable[[], object], given_up: Callable[[], bool]) -> None:
        """Return once the program waits for a key, or has long been idle in a way that may mean that."""
        began = worked_at = time.monotonic()
        was_idle = False
        while not given_up():
            with self._opened() as slave:
                # In this order: a program that has taken its input shows as working until it has answered.
                has_input = _has_input(slave)
                is_reading = not has_input and _has_reader(slave)
                activity = processes.activity(session, self._foreground())
                drain()
                patience, is_sure = self._patience(is_reading, _edits_lines(slave))
                now = time.monotonic()
                quiet = now - max(self._printed_at, self._typed_at)
                if is_reading:  # while a thread of its own may work without end
                    is_idle = activity != "working" or quiet > _BUSY_READER_SECONDS
                else:
                    is_idle = activity == "listening" and not has_input
                if not is_idle:
                    worked_at = now
                elif was_idle and min(quiet, now - worked_at) >= patience:
                    self.awaits_input = is_sure
                    return
                was_idle = is_idle
            time.sleep(_LOOK_SECONDS if time.monotonic() - began < 1 else 4 * _LOOK_SECONDS)

    def _patience(self, is_reading: bool, edits_lines: bool) -> tuple[float, bool]:
        """How many idle seconds show that it wants a key, and whether they show it for sure.

        A program in poll() may be waiting for the network instead, so the terminal's state has to tell.
        """
        if is_reading:
            return 2 * _LOOK_SECONDS, True
        shows_prompt = bool(ESCAPES.sub("", self._end).rpartition("\n")[2].strip())
        if edits_lines:
            return (3 if shows_prompt else 10), False
        if shows_prompt or self._modes.get(_FULL_SCREEN) or not self._modes[_CURSOR]:
            return (0.1 if self._printed_at > self._typed_at else 1), True
        return 5, False

    def _foreground(self) -> int | None:
        try:
            return os.tcgetpgrp(self.master.fileno())
        except OSError:  # some sandboxes' kernels tell only the terminal's own session
            return None

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """The program's side. It is not kept open, or the output would never end."""
        slave = os.open(self._name, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            yield slave
        finally:
            os.close(slave)


def _edits_lines(terminal: int) -> bool:
    """Whether the kernel gathers whole lines, as it does until a program asks for single keys."""
    return bool(termios.tcgetattr(terminal)[3] & termios.ICANON)


def _has_input(slave: int) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(slave, selectors.EVENT_READ)
        return bool(selector.select(0))


def _has_reader(slave: int) -> bool:
    """Linux lets one process read a terminal at a time, so even an empty read fails while another waits."""
    try:
        os.read(slave, 0)
    except BlockingIOError:
        return True
    return False
