"""One bash process and everything that it starts, from the spawn until the last of them is gone."""

import codecs
import fcntl
import os
import selectors
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from benthic.base import processes
from benthic.base.children import Watchdog
from benthic.base.text import counted, visible
from benthic.workspace.pseudo_terminal import CLOSED, ESCAPES, PseudoTerminal
from benthic.workspace.shell import Output, Status

MAX_LOG_BYTES = 100_000_000
RUNAWAY_END_BYTES = 200_000
HEAD_CHARACTERS = 8_000
TAIL_CHARACTERS = 16_000
LIVE_BATCH_BYTES = 8_000
# Far more than is shown, because colour codes and progress bars shrink when they are cleaned.
_RAW_END_BYTES = 128_000
_DRAWN_HEAD_BYTES, _DRAWN_TAIL_BYTES = 16_000, 64_000  # emulating a terminal is slow


def clean(raw: bytes) -> str:
    """Drop terminal codes, and keep only the last state of a line that was redrawn."""
    lines = ESCAPES.sub("", raw.decode(errors="replace")).split("\n")
    return visible("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def join_ends(start: str, end: str, remark: str) -> str:
    """As much of the two ends of long output as the model is shown."""
    start, end = start[:HEAD_CHARACTERS], end[-TAIL_CHARACTERS:]
    # Cut between lines, unless that would cost a long one.
    if (cut := start.rfind("\n", -500)) > 0:
        start = start[:cut]
    end = end[end.find("\n", 0, min(500, len(end) - 1)) + 1 :]
    return f"{start}\n[... middle left out: {remark} ...]\n{end}"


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
        """Add output. False once the log or the disk is full."""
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
        """Of a runaway command's log, keep only the two ends."""
        if not self._room and not self._file.closed:
            with suppress(OSError):
                end = os.pread(self._file.fileno(), RUNAWAY_END_BYTES, MAX_LOG_BYTES - RUNAWAY_END_BYTES)
                self._file.truncate(self._file.seek(RUNAWAY_END_BYTES))
                self._file.write(b"\n[... the middle was too large to keep ...]\n" + end)
        self._file.close()

    def take_live(self) -> str:
        """The newest output since the last call, for a person who is watching."""
        with self._lock:
            raw, skipped = self._live, self._live_size - len(self._live)
            self._live, self._live_size = b"", 0
        text = ESCAPES.sub("", self._live_decoder.decode(raw))
        return f"\n[... {counted(skipped, 'byte')} skipped ...]\n{text}" if skipped else text

    @property
    def has_news(self) -> bool:
        return self._size > 0

    def take(self, *, drawn: bool = False) -> Output:
        """The output since the last call, for the model. What was `drawn` on a terminal is not cleaned."""
        with self._lock:
            head, tail, size, newlines = self._head, self._tail, self._size, self._newlines
            self._head = self._tail = b""
            self._size = self._newlines = 0
        lines = newlines + (size > 0 and not (tail or head).endswith(b"\n"))
        if drawn:
            raw, is_long = (head + tail).decode("latin-1"), size > HEAD_CHARACTERS + TAIL_CHARACTERS
            if size > _DRAWN_HEAD_BYTES + _DRAWN_TAIL_BYTES:
                gap = f"\r\n[... more is in {self.path} ...]\r\n"
                raw = raw[:_DRAWN_HEAD_BYTES] + gap + raw[-_DRAWN_TAIL_BYTES:]
            self._ever_cut |= is_long
            return Output("", lines, size, self.path if is_long else None, raw)
        if size > len(head) + len(tail):
            start, end = clean(head), clean(tail)
        else:
            start = end = clean(head + tail)
            if len(start) <= HEAD_CHARACTERS + TAIL_CHARACTERS:
                return Output(start, lines, size, log=None)
        self._ever_cut = True
        counts = f"{counted(lines, 'line')}, {counted(size, 'byte')} in all"
        kept = "Whole log" if self._room else "More of both ends"
        return Output(join_ends(start, end, f"{counts}. {kept}: {self.path}"), lines, size, self.path)

    def remove_if_all_taken(self) -> None:
        if not self._ever_cut and not self._size:
            Path(self.path).unlink(missing_ok=True)


# The command arrives in a nameless file, as arguments have a size limit, and the last folder goes back
# in it. That is reported twice, because the command may either call `exit` or replace our trap.
# All on one line, so that bash's errors give the command's own line numbers.
_REPORT_FOLDER = r'''builtin printf "\0"; builtin pwd -P || builtin printf "%s\n" "${PWD-}"'''
_SCRIPT = (
    "read -r _ || exit; exec </dev/null; "  # nothing runs until the watchdog knows of it
    "IFS= read -r -d '' __command <&FD; "
    "__report_folder() { { " + _REPORT_FOLDER + "; } >&FD || :; }; "
    "trap '{ __report_folder; } 2>/dev/null' EXIT; "
    'eval "$__command"; '
    "{ __status=$?; set +x; __report_folder; } 2>/dev/null; "
    'exit "$__status"'
)
# The command gets a process group of its own, or Ctrl+C would also kill a sandbox's program around it.
# An editor that suspends itself is resumed.
_TERMINAL_SCRIPT = (
    "IFS= read -r -d '' __command <&FD; set -m; "
    '(set +m; eval "$__command"); '
    '__status=$?; while [ -n "$(jobs -s)" ]; do fg >/dev/null; __status=$?; done; exit "$__status"'
)
_FIRST_UNUSUAL_FD = 111  # scripts like to redirect 3-9, 100 and 200
_PIPE_CAPACITY = 1 << 20
_TERMINAL_READS = 32  # of 4 kB each, which is more than one holds
# What `> >(tee log)` or a last `kill $!` leaves behind is gone by then, and is not worth a job.
_LINGER_SECONDS = 0.1


class LocalCommand:
    def __init__(
        self,
        command: str,
        cwd: str,
        log_dir: Path,
        new_log: Callable[[Path], CommandLog],
        env: Mapping[str, str],
        bash: Sequence[str],
        watchdog: Watchdog,
        *,
        on_terminal: bool,
        confined: bool,
    ) -> None:
        self.command = command
        self.confined = confined
        self.kept = False
        self.cwd = self.final_cwd = cwd
        self.exit_code: int | None = None
        self.outlived_shell = False
        self.stopped_as: Status | None = None
        self.shell_exited = threading.Event()
        self.ended = threading.Event()  # its survivors too
        self._watchdog = watchdog
        self._started = time.monotonic()
        self._ended_at: float | None = None
        self._reap_lock = threading.Lock()
        self._pipe_lock = threading.Lock()
        self._stopping = threading.Event()

        with ExitStack() as on_failure:
            self.log = new_log(log_dir)
            on_failure.callback(self.log.remove_if_all_taken)
            on_failure.callback(self.log.close)
            self._exchange = on_failure.enter_context(tempfile.TemporaryFile(dir=log_dir, buffering=0))
            self._command_size = self._exchange.write(command.encode(errors="replace") + b"\0")
            self._exchange.seek(0)
            terminal = self.terminal = PseudoTerminal() if on_terminal else None
            if terminal:
                on_failure.enter_context(terminal.master)
            launcher, script = (terminal.launcher, _TERMINAL_SCRIPT) if terminal else ([], _SCRIPT)
            fd = fcntl.fcntl(self._exchange, fcntl.F_DUPFD_CLOEXEC, _FIRST_UNUSUAL_FD)
            try:
                # A pipe, not the log itself: `echo > /dev/stderr` would truncate a file.
                self._process = subprocess.Popen(
                    [*launcher, *bash, "--norc", "-c", script.replace("FD", str(fd)), "bash"],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=terminal.slave if terminal else subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[fd],
                    cwd=cwd,
                    env={**env, "PWD": cwd},
                    start_new_session=True,
                )
            finally:
                os.close(fd)
                if terminal:
                    os.close(terminal.slave)
            on_failure.enter_context(self._process)
            self.session = self._process.pid
            watchdog.watch(self.session)
            on_failure.pop_all()

        pipe = terminal.master if terminal else self._process.stdout
        assert pipe is not None
        self._pipe = pipe
        os.set_blocking(self._pipe.fileno(), False)
        threading.Thread(target=self._pump, name="command-output", daemon=True).start()
        threading.Thread(target=self._follow, name="command-exit", daemon=True).start()

    @property
    def seconds(self) -> float:
        return (self._ended_at or time.monotonic()) - self._started

    def release(self) -> None:
        """Let bash run the command."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as gate:
            gate.write(b"\n")

    def take(self) -> Output:
        return self.log.take(drawn=self.terminal is not None)

    def type(self, text: str, given_up: Callable[[], bool], cancelled: threading.Event) -> None:
        """Type each line when the program is ready for it. Once we have given up, the rest is typed ahead."""
        assert self.terminal
        for keys in self.terminal.keystrokes(text):
            if not (cancelled.is_set() or self.ended.is_set()):
                with suppress(*CLOSED):
                    self.terminal.type(keys, given_up)
                self.settle(given_up)

    def settle(self, given_up: Callable[[], bool]) -> None:
        """Wait until the program on the terminal wants input, or has exited."""
        assert self.terminal
        exited = self.shell_exited
        while not (exited.is_set() or given_up()):
            with suppress(*CLOSED):
                self.terminal.settle(self.session, self._drain, lambda: exited.is_set() or given_up())
                return
            exited.wait(0.05)

    def keep(self) -> None:
        """Hand the output over to a `cat` that outlives us, and ends when the last writer does."""
        with self._pipe_lock, self._reap_lock, open(self.log.path, "ab") as log:
            if not self._pipe.closed:
                copier = ["/bin/sh", "-c", "exec 3<&0 2>/dev/null; command -p cat <&3 &"]
                os.set_blocking(self._pipe.fileno(), True)
                subprocess.check_call(
                    copier, stdin=self._pipe, stdout=log, stderr=log, cwd="/", env={}, start_new_session=True
                )
            self.kept = True
            self._watchdog.forget(self.session)

    def stop(self, status: Status) -> None:
        with self._reap_lock:
            if self._process.returncode is None:  # once it is reaped, the id may be someone else's
                self.stopped_as = self.stopped_as or status
                processes.end_sessions([self.session])
        self._stopping.set()
        self.ended.wait(0.2)

    def _pump(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_READ)
            while self._drain():
                selector.select()
        if self.stopped_as == "log_full":
            self.stop("log_full")
        with self._pipe_lock:
            self._pipe.close()
            self.log.close()

    def _drain(self) -> bool:
        """Move all that the pipe holds into the log. False when no more will be taken."""
        with self._pipe_lock:
            if self._pipe.closed or self.kept or self.stopped_as == "log_full":
                return False
            for _ in range(_TERMINAL_READS if self.terminal else 1):
                try:
                    chunk = self._pipe.read(_PIPE_CAPACITY)
                except OSError:  # how Linux ends a terminal's output
                    return False
                if not chunk:
                    return chunk is None
                if not self.log.write(chunk):
                    self.log.close()  # now, since the result may be given before the pump ends
                    self.stopped_as = "log_full"
                    return False
                if self.terminal:
                    self.terminal.saw(chunk)
            return True

    def _follow(self) -> None:
        self.exit_code = processes.wait_without_reaping(self.session)
        self._read_final_cwd()
        linger_until = time.monotonic() + _LINGER_SECONDS
        while processes.members(self.session):
            if time.monotonic() < linger_until:
                time.sleep(0.005)
                continue
            if not self.outlived_shell:
                self.outlived_shell = True
                self._drain()
                self.shell_exited.set()
            self._stopping.wait(0.25)
            self._stopping.clear()
        self._drain()
        with self._reap_lock:
            self._watchdog.forget(self.session)
            self._process.wait()
        self._ended_at = time.monotonic()
        self.ended.set()
        self.shell_exited.set()

    def _read_final_cwd(self) -> None:
        with self._exchange:
            reports = os.pread(self._exchange.fileno(), 1 << 16, self._command_size)
        folder = reports.rpartition(b"\0")[2].removesuffix(b"\n").decode(errors="replace")
        if folder.startswith("/") and folder != os.path.realpath(self.cwd):
            self.final_cwd = folder
