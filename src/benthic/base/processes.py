"""Finds and ends all the processes of a command.

Each command leads a session. Unlike its process group, that also holds what `timeout` and `set -m` start.
The watchdog runs this file as a script, so it imports only the standard library.
"""

import os
import re
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

TERM_GRACE_SECONDS = 0.3
# "occupied": asleep until a timer, a child or the like wakes it. "listening": asleep, perhaps for input.
Activity = Literal["working", "listening", "occupied"]

if sys.platform == "darwin":
    import ctypes

    _system = ctypes.CDLL(None)

    def _all_pids() -> set[int]:
        pids = (ctypes.c_int * (_system.proc_listallpids(None, 0) + 256))()
        return set(pids[: _system.proc_listallpids(pids, ctypes.sizeof(pids))]) - {0}

    def _is_running(pid: int) -> bool:
        return True  # getsid has already failed for a zombie

    def _wait(pid: int) -> tuple[int, int]:
        # Python has os.waitid on macOS only from 3.13, and there it also returns for a stopped child.
        info = (ctypes.c_int * 32)()
        p_pid, wexited, wnowait, cld_exited_killed_dumped = 1, 0x04, 0x20, (1, 2, 3)
        while _system.waitid(p_pid, pid, info, wexited | wnowait) == 0:
            if info[2] in cld_exited_killed_dumped:
                return info[2], info[5]
            time.sleep(0.05)
        raise ChildProcessError

    def _activities(pid: int) -> Iterator[Activity]:
        info = (ctypes.c_int * 24)()
        proc_pidtaskinfo, running_threads = 4, 22
        _system.proc_pidinfo(pid, proc_pidtaskinfo, ctypes.c_uint64(0), info, ctypes.sizeof(info))
        yield "working" if info[running_threads] else "listening"

else:
    _OCCUPIED = re.compile(rb"nanosleep|do_wait|pipe_|futex|sigsuspend|sigtimedwait")

    def _all_pids() -> set[int]:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}

    def _state(folder: str) -> bytes:
        with open(f"{folder}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0]

    def _is_running(pid: int) -> bool:
        return _state(f"/proc/{pid}") not in (b"Z", b"X")

    def _activities(pid: int) -> Iterator[Activity]:
        for thread in os.listdir(f"/proc/{pid}/task"):
            folder, sleeps_in = f"/proc/{pid}/task/{thread}", b""
            with suppress(OSError), open(f"{folder}/wchan", "rb") as wchan:
                sleeps_in = wchan.read()
            if _state(folder) in (b"R", b"D"):
                yield "working"
            else:
                yield "occupied" if _OCCUPIED.search(sleeps_in) else "listening"

    def _wait(pid: int) -> tuple[int, int]:
        info = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert info is not None
        return info.si_code, info.si_status


def wait_without_reaping(pid: int) -> int | None:
    """The exit code, as bash would give it. The child stays a zombie, so its id can't be reused."""
    try:
        how, status = _wait(pid)
    except ChildProcessError:  # the program that embeds us ignores SIGCHLD
        return None
    return status if how == os.CLD_EXITED else 128 + status


def members(session: int) -> list[int]:
    found: list[int] = []
    seen: set[int] = set()
    # A member may fork and exit while we look, so look again at whatever is new.
    while not found and (new := _all_pids() - seen):
        seen |= new
        for pid in new:
            try:
                if os.getsid(pid) == session and _is_running(pid):
                    found.append(pid)
            except OSError:
                continue
    return found


def activity(session: int, group: int | None) -> Activity:
    """What the liveliest thread of a session, or of one of its groups, is doing."""
    found: set[Activity] = set()
    for pid in members(session):
        try:
            found.update(_activities(pid) if group in (None, os.getpgid(pid)) else ())
        except OSError:  # it has just ended, which will wake another
            return "working"
    return "working" if "working" in found else "listening" if "listening" in found else "occupied"


def end_sessions(sessions: Iterable[int]) -> None:
    """TERM, then KILL. Only groups just seen in a session are signalled, and an empty session is dropped."""
    live = set(sessions)
    kill_at = time.monotonic() + TERM_GRACE_SECONDS
    asked = False
    # The deadline is for processes that we may not signal, or that are stuck in the kernel.
    while live and (now := time.monotonic()) < kill_at + 0.2:
        for session in list(live):
            pids = members(session)
            if not pids:
                live.remove(session)
            elif not asked or now >= kill_at:
                _signal_groups(pids, signal.SIGKILL if asked else signal.SIGTERM)
        asked = True
        if live:
            time.sleep(0.01)


def _signal_groups(pids: list[int], number: int) -> None:
    signalled = set()
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            if (group := os.getpgid(pid)) not in signalled:
                signalled.add(group)
                os.killpg(group, number)


if __name__ == "__main__":
    end_sessions(map(int, sys.argv[1:]))
