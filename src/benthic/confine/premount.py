"""Mounts files read-only, and then becomes another program: premount.py [SOURCE TARGET]... -- PROGRAM...

bubblewrap reads the whole table of mounts again for each one that it makes, so a thousand take seconds.
This runs as a script in a namespace of its own, whose mounts the sandbox then inherits.
"""

import ctypes
import os
import signal
import sys

_MS_REMOUNT, _MS_BIND = 32, 4096
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4


def main(words: list[bytes]) -> None:
    libc, end = ctypes.CDLL(None, use_errno=True), words.index(b"--")
    for source, target in zip(words[:end:2], words[1:end:2], strict=True):
        # A mount may add restrictions to its source's, and must repeat those.
        flags = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.statvfs(source).f_flag & os.ST_NOEXEC
        for step in (_MS_BIND, _MS_BIND | _MS_REMOUNT | flags):
            if libc.mount(source, target, None, ctypes.c_ulong(step), None):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fsdecode(target))
    # bubblewrap refuses to start with capabilities.
    libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))
    # Python ignores these signals and may set LC_CTYPE, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as given:
        variables = (entry.partition(b"=") for entry in given.read().split(b"\0")[:-1])
    os.execve(words[end + 1], words[end + 1 :], {name: value for name, _, value in variables})


if __name__ == "__main__":
    try:
        main(list(map(os.fsencode, sys.argv[1:])))
    except OSError as error:
        sys.exit(f"The sandbox could not start: {error}")
