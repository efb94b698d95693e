"""Plain printing and exit codes, for both commands. Whatever is printed may hold outside text."""

import io
import os
import sys
from collections.abc import Callable, Sequence

from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import visible


def exit_code_of(work: Callable[[], int]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = work()
        sys.stdout.flush()
    except BenthicError as error:
        warn(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return 141
    except OSError as error:
        warn(f"error: {error.strerror or error}: {error.filename or 'the working folder or the output'}")
        return 1
    return code


def say(text: str) -> None:
    print(visible(text), flush=True)


def warn(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[" ".join(visible(cell).splitlines()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def confirm(question: str) -> bool:
    """False when there is no terminal to ask at."""
    try:
        return sys.stdin.isatty() and input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
