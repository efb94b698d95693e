"""Packs a build folder as the tar.gz that a host takes."""

import io
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from benthic.base.errors import BenthicError
from benthic.host.protocol import MAX_ARCHIVE_BYTES
from benthic.managed.environment import PIN_FILE, Pin


@contextmanager
def packed(folder: Path, pin: Pin) -> Iterator[IO[bytes]]:
    """The compiler has left out secrets and links already. Owners and times are left out here."""
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=6) as tar:
            for file in sorted(folder.rglob("*")):
                if file.is_file() and (name := file.relative_to(folder).as_posix()) != PIN_FILE:
                    with file.open("rb") as content:
                        _add(tar, name, content, executable=bool(file.stat().st_mode & 0o100))
            _add(tar, PIN_FILE, io.BytesIO(pin.encode()), executable=False)
        if archive.tell() > MAX_ARCHIVE_BYTES:
            raise BenthicError("The build exceeds 200 MB. Remove generated or large files from the project.")
        archive.seek(0)
        yield archive


def _add(tar: tarfile.TarFile, name: str, content: IO[bytes], *, executable: bool) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = content.seek(0, io.SEEK_END), 0o755 if executable else 0o644
    entry.mtime = 946684800  # 2000: a wheel that is built from these files can't hold a time before 1980
    content.seek(0)
    tar.addfile(entry, content)
