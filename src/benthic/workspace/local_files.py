"""`Files` on this machine's disks. Where ripgrep is installed, it rules files out of a search."""

import os
import re
import shutil
import subprocess
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from benthic.base.errors import BenthicError
from benthic.base.safe_write import MAX_WHOLE_BYTES, update_file
from benthic.workspace.files import CHUNK_BYTES, Deadline, Entry, Prefilter, require_file, require_folder
from benthic.workspace.git import project_files

FEWEST_PATHS = 32  # below this, starting a process costs more than it saves
_ARGUMENT_BYTES = 120_000
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f]")


class LocalFiles:
    def __init__(self, cwd: Path) -> None:
        self.cwd = os.path.realpath(cwd)

    def resolve(self, path: str) -> str:
        try:
            resolved = os.path.realpath(os.path.join(self.cwd, os.path.expanduser(path)))
            return resolved if os.path.lexists(resolved) else os.path.realpath(_as_spelt_on_disk(resolved))
        except ValueError as error:
            raise BenthicError(f"{path!r} is not a valid path: {error}.") from None

    def stat(self, path: str) -> Entry | None:
        try:
            return _entry(os.path.basename(path), os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, folder: str) -> list[Entry]:
        require_folder(folder, self.stat(folder))
        with os.scandir(folder) as listing:
            return [_listed(item) for item in listing]

    def read(self, path: str) -> Iterator[bytes]:
        require_file(path, self.stat(path))  # merely opening a device can act on it
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        path = self.resolve(path)
        if entry := self.stat(path):
            require_file(path, entry)
        update_file(path, change)

    def delete(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)

    def move(self, source: str, target: str) -> None:
        if os.path.lexists(target):
            raise BenthicError(f"{target} already exists.")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(source, target)

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        require_folder(folder, self.stat(folder))
        return project_files(folder, self.cwd, deadline)

    def shortlist(self, paths: Sequence[str], wanted: Prefilter, deadline: Deadline) -> Sequence[str]:
        ruled_out = (
            without_needles(paths, wanted.needles, wanted.ignore_case, deadline) if wanted.needles else ()
        )
        return [path for path in paths if path not in ruled_out]


def _as_spelt_on_disk(path: str) -> str:
    """Replace each missing name with one that looks the same, such as a screenshot's on macOS."""
    found = "/"
    for name in path.split("/"):
        if (" " in name or not name.isascii()) and not os.path.lexists(os.path.join(found, name)):
            with suppress(OSError):
                twins = [other for other in os.listdir(found) if _looks(other) == _looks(name)]
                name = min(twins, default=name)
        found = os.path.join(found, name)
    return found


def _looks(name: str) -> str:
    return _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", name))


def _entry(name: str, status: os.stat_result) -> Entry:
    if S_ISREG(status.st_mode):
        return Entry(name, "file", status.st_size, status.st_mtime)
    return Entry(name, "folder" if S_ISDIR(status.st_mode) else "other", 0, status.st_mtime)


def _listed(item: os.DirEntry[str]) -> Entry:
    link = None
    try:
        link = os.readlink(item) if item.is_symlink() else None
        return replace(_entry(item.name, item.stat()), link=link)
    except OSError:  # a dangling link, or a file removed just now
        return Entry(item.name, "other", 0, 0, link)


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
