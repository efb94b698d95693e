"""Where a project's `mda dev` listens. The file counts only while that process holds its lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benthic.base.storage import locked, try_lock, write_private

_FILE = ".mda/address"


@contextmanager
def published(root: Path, url: str) -> Iterator[None]:
    write_private(root / _FILE, url)
    with locked(root / _FILE):
        yield


def running_url(root: Path) -> str | None:
    """Never that of an earlier one, whose port another program may have taken."""
    with suppress(FileNotFoundError), (root / _FILE).open() as file:
        return None if try_lock(file, shared=True) else file.read()
    return None
