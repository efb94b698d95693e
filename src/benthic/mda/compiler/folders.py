"""`mda build`: puts a build on disk, whole or not at all."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.base.storage import locked
from benthic.mda.compiler.build import Build, compile_project
from benthic.mda.compiler.project import BUILD_MARKER, find_root, work_folder, write_files

_SERVERS_DATA = {".mda", ".langgraph_api"}  # where `mda serve` and `langgraph dev` keep threads
_INSTALLED = {"uv.lock", "package-lock.json", ".venv", "node_modules", "__pycache__"}  # stale with the build
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")  # left beside a fresh copy of the database, they corrupt it


def run_build(args: argparse.Namespace) -> int:
    root = find_root(args.path)
    build = compile_project(root)
    for note in build.notes:
        warn(f"note: {note}")
    with claim_build(root, args.out) as out, staged(build, out) as publish:
        publish()
    say(f"Built {build.name} in {out}: {build.contents}.")
    return 0


@contextmanager
def claim_build(root: Path, out: Path | None = None) -> Iterator[Path]:
    """Yields the folder to build into. The default one is locked, since `mda dev` runs from it."""
    work = root / ".mda"
    if out and out.resolve() != work / "build":
        if root.is_relative_to(out.resolve()):
            raise BenthicError(f"{out} holds the project itself. Pass another folder to --out.")
        yield out.resolve()
        return
    work_folder(root)
    busy = f"Another `mda dev` or `mda build` is using {work / 'build'}."
    with locked(work / "lock", f"{busy} Stop it, or build elsewhere with `mda build --out DIR`."):
        yield work / "build"


@contextmanager
def staged(build: Build, out: Path) -> Iterator[Callable[[], None]]:
    """Writes the build beside `out`, and yields the function that moves it there."""
    is_default = out.parts[-2:] == (".mda", "build")
    is_empty = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not (is_default or is_empty or (out / BUILD_MARKER).is_file()):
        raise BenthicError(
            f"{out} is not an earlier build, so it won't be replaced. Choose a new or empty folder."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        write_files(Path(scratch, "new"), build.copies, build.generated)
        yield partial(_swap, Path(scratch), out, is_default=is_default)


def _swap(scratch: Path, out: Path, *, is_default: bool) -> None:
    """Entry by entry, so that what is kept never moves: a server may be writing to it."""
    new, old = scratch / "new", scratch / "old"
    if out.is_symlink() or out.is_file():
        out.unlink()
    out.mkdir(exist_ok=True)
    if is_default:
        leaving, coming = set(os.listdir(out)) - _SERVERS_DATA, set(os.listdir(new))
    else:  # the user's own folder, which may also hold a repository, settings or data
        files = _files_of(out)
        leaving = files | _INSTALLED | {name + suffix for name in files for suffix in _SQLITE_SUFFIXES}
        coming = _files_of(new)
    with ExitStack() as undo:
        for name in sorted(leaving - {BUILD_MARKER}):
            if os.path.lexists(out / name) and _is_inside(out, name):
                os.renames(out / name, old / name)
                undo.callback(os.renames, old / name, out / name)
        for name in sorted(coming - {BUILD_MARKER}):
            if os.path.lexists(out / name) or not _is_inside(out, name):
                raise BenthicError(
                    f"The build has {name}, and something of yours is in its place in {out}. Move that away."
                )
            os.renames(new / name, out / name)
            undo.callback(os.renames, out / name, new / name)
        (new / BUILD_MARKER).replace(out / BUILD_MARKER)
        undo.pop_all()


def _files_of(build: Path) -> set[str]:
    """Those that were written as part of it, and that are still files."""
    if not (marker := build / BUILD_MARKER).exists():
        return set()
    try:
        return {name for name in json.loads(marker.read_bytes())["files"] if os.path.isfile(build / name)}
    except (ValueError, KeyError, TypeError):
        raise BenthicError(f"{marker} is damaged. Choose a new or empty folder.") from None


def _is_inside(folder: Path, name: str) -> bool:
    parent = (folder / name).parent
    real = Path(os.path.realpath(parent))
    return parent.is_relative_to(folder) and real == folder.resolve() / parent.relative_to(folder)
