"""Lets ripgrep rule files out of a search.

It never decides what matches, so its version, regex dialect and ignore rules can't change a result.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from benthic.base.safe_write import MAX_WHOLE_BYTES
from benthic.workspace.files import Deadline

FEWEST_PATHS = 32  # below this, starting a process costs more than it saves
_ARGUMENT_BYTES = 120_000


def without_needles(
    paths: Sequence[str], needles: Sequence[str], ignore_case: bool, deadline: Deadline
) -> set[str]:
    """The paths that ripgrep read to the end without meeting any needle. Empty where it isn't installed."""
    program = shutil.which("rg") if len(paths) >= FEWEST_PATHS else None
    if program is None:
        return set()
    command = [program, "--no-config", "--files-without-match", "--null", "--text", "--fixed-strings"]
    command += (
        (["--ignore-case"] if ignore_case else []) + [f"--regexp={needle}" for needle in needles] + ["--"]
    )
    ruled_out: set[str] = set()
    for batch in _batches(paths):
        ruled_out.update(os.fsdecode(_output(command + batch, deadline)).split("\0")[:-1])
    return ruled_out


def _batches(paths: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for path in filter(_is_small, paths):
        batch.append(path)
        size += len(os.fsencode(path)) + 9
        if size > _ARGUMENT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _is_small(path: str) -> bool:
    """ripgrep holds a whole line in memory, however long."""
    try:
        return os.path.getsize(path) <= MAX_WHOLE_BYTES
    except OSError:
        return False


def _output(command: list[str], deadline: Deadline) -> bytes:
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        return b""
    with process:
        try:
            while True:
                deadline.check()
                try:
                    return process.communicate(timeout=0.05)[0]
                except subprocess.TimeoutExpired:
                    continue
        finally:
            process.kill()
