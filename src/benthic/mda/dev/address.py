"""Where a project's `mda dev` listens, and whether it started. This counts only while it holds its lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benthic.base.storage import locked, try_lock, write_private

_FILE, _OUTCOME = ".mda/address", ".mda/outcome"


@contextmanager
def published(root: Path, url: str) -> Iterator[None]:
    (root / _OUTCOME).unlink(missing_ok=True)
    write_private(root / _FILE, url)
    with locked(root / _FILE):
        yield


def running_url(root: Path) -> str | None:
    """Never that of an earlier one, whose port another program may have taken."""
    with suppress(FileNotFoundError), (root / _FILE).open() as file:
        return None if try_lock(file, shared=True) else file.read()
    return None


def note_start(root: Path, problem: str = "") -> None:
    write_private(root / _OUTCOME, problem)


def start_problem(root: Path) -> str | None:
    """Why the agent can't start. Empty once it has started, and None until that is known."""
    with suppress(FileNotFoundError):
        return (root / _OUTCOME).read_text(encoding="utf-8") if running_url(root) else None
    return None
