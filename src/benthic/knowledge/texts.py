"""Reads the small text files that end up in a prompt. None of them can hang or swamp a start."""

import os
import stat
from functools import lru_cache
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.settings.load import Settings
from benthic.settings.trust import Grant, Trust


class Unreadable(BenthicError):
    """A file that can't be used. Its message finishes the sentence "The file was skipped: ..."."""


@frozen
class Text:
    content: str
    cut: bool  # the file goes on


def read_text(file: Path, max_bytes: int) -> Text:
    """The file's start, read again only when the file has changed."""
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _read(file, max_bytes, version)
    except OSError as error:
        broken_link = os.path.islink(file) and not os.path.exists(file)
        raise Unreadable("its link leads nowhere" if broken_link else str(error.strerror).lower()) from error


@lru_cache(maxsize=4096)
def _read(file: Path, max_bytes: int, version: tuple[int, ...]) -> Text:
    with open(file, "rb") as stream:
        data = stream.read(max_bytes + 1)
    content = data[:max_bytes].decode("utf-8-sig", errors="replace")
    if "\0" in content:
        raise Unreadable("it is not UTF-8 text; save it as UTF-8")
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), len(data) > max_bytes)


def real(path: Path) -> Path:
    """Resolve links. Unlike `Path.resolve`, this doesn't raise at a loop of links."""
    return Path(os.path.realpath(path))


def missing_grant(file: Path, settings: Settings) -> Grant | None:
    """What the user has yet to approve before this file of the project may be loaded."""
    target = real(file)
    if target == file or not (is_private(target) or is_outside(target, settings)):
        return None
    grant = Grant("linked instructions", file, str(target), (f"sends the text of {target} to the model",))
    return unless_trusted(grant, settings)


def is_private(path: Path) -> bool:
    """A remote's address in .git/config may hold a token."""
    return is_secret(str(path)) or ".git" in map(str.lower, path.parts)


def is_outside(path: Path, settings: Settings) -> bool:
    """Whether it is not the project's own, which all of a home folder never is."""
    root = settings.project.root
    return not path.is_relative_to(root) or settings.paths.home.is_relative_to(root)


def unless_trusted(grant: Grant, settings: Settings) -> Grant | None:
    return None if Trust(settings.paths, settings.project.root).covers(grant) else grant
