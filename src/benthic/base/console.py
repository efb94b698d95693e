"""Plain printing and exit codes, for both commands. Whatever is printed may hold outside text."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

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
    """Ask yes or no. False when there is no terminal to ask at."""
    try:
        return sys.stdin.isatty() and input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def arguments_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions  # argparse has no public list of them


def run_subcommand(package: str, modules: Mapping[str, str], command: str, args: argparse.Namespace) -> int:
    """Import only the one of `modules` that lists this command, and call its `run_COMMAND`."""
    module = next(module for module, commands in modules.items() if command in commands.split())
    code: int = getattr(importlib.import_module(f"{package}.{module}"), f"run_{command}")(args)
    return code
