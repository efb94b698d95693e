"""Uploads. As with cloud storage, the archive goes to a URL that is its own permission, and works once."""

import asyncio
import gzip
import os
import secrets
import shutil
import tarfile
import time
import zlib
from pathlib import Path, PurePosixPath

from starlette.requests import Request
from starlette.responses import Response

from benthic.base.text import one_line
from benthic.db.queries import Row
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.protocol import MAX_ARCHIVE_BYTES
from benthic.web.errors import Forbidden, Invalid, TooLarge
from benthic.web.routing import limited

VALID_SECONDS = 3600
routes = ControlRoutes()
# A little above a build's own limits, which don't count the files that the compiler adds.
MAX_BYTES = MAX_ARCHIVE_BYTES + 20 * 1024 * 1024
MAX_ENTRIES = 60_000
MAX_DEPTH = 100
_MAX_READ = 1024 * 1024
_MAX_STREAM = MAX_BYTES + MAX_ENTRIES * 2048  # with each entry's headers and padding


class Uploads:
    def __init__(self) -> None:
        self._invited: dict[str, tuple[Path, float]] = {}

    def invite(self, folder: Path) -> str:
        self._invited = {token: each for token, each in self._invited.items() if each[1] > time.time()}
        self._invited[token := secrets.token_hex(32)] = (folder, time.time() + VALID_SECONDS)
        return token

    async def receive(self, request: Request) -> Response:
        folder, expiry = self._invited.pop(request.query_params.get("token", ""), (Path(), 0))
        if expiry < time.time():
            raise Forbidden("This upload URL has been used, or has expired. Ask for a new one.")
        draft = folder.with_suffix(".part")
        draft.mkdir(parents=True)
        try:
            with (archive := draft / "source.tar.gz").open("wb") as file:
                async for chunk in limited(request, MAX_ARCHIVE_BYTES):
                    file.write(chunk)
            await asyncio.to_thread(unpack, archive, draft / "app")
            archive.unlink()
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Response()


@routes.on("POST", "/v2/deployments/{deployment_id}/upload-url")
async def upload_url(call: ControlCall, deployment_id: str) -> Row:
    uploads = call.services.folder.uploads
    folder = uploads / call.deployed.get(call.workspace, deployment_id).id / secrets.token_hex(16)
    await asyncio.to_thread(_drop_unclaimed, uploads)
    token = call.request.app.state.uploads.invite(folder)
    return {"upload_url": f"{call.base_url}/uploads?token={token}", "object_path": folder.name}


def _drop_unclaimed(uploads: Path) -> None:
    for folder in list(uploads.glob("*/*")):
        try:
            if folder.stat().st_mtime < time.time() - 2 * VALID_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
        except FileNotFoundError:  # claimed just now
            continue


class _Bounded(gzip.GzipFile):
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_READ or self.tell() > _MAX_STREAM:
            raise TooLarge("The archive's headers are too large.")
        return super().read(size)


def unpack(archive: Path, target: Path) -> None:
    """Leaves nothing behind when it refuses."""
    target.mkdir(parents=True)
    try:
        try:
            with _Bounded(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
                _extract(tar, target)
                while stream.read(_MAX_READ):  # the checksum is at the end
                    pass
        except (
            tarfile.TarError,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
            ValueError,
            RecursionError,
        ) as error:
            raise Invalid(f"The upload is not a whole tar.gz archive: {one_line(str(error))}.") from error
    except BaseException:
        shutil.rmtree(target)
        raise


def _extract(tar: tarfile.TarFile, target: Path) -> None:
    room, paths = MAX_BYTES, set[PurePosixPath]()
    for position, member in enumerate(tar):
        path = _checked_path(member)
        paths.update((path, *path.parents))
        if max(position, len(paths)) > MAX_ENTRIES:
            raise TooLarge(f"The archive has more than {MAX_ENTRIES:,} files and folders.")
        if (room := room - member.size) < 0:
            raise TooLarge("The archive unpacks to more than 200 MB.")
        if any(part.lower() == ".env" or part.lower().startswith(".env.") for part in path.parts):
            continue  # secrets come by the API, and are never put on disk as they are
        try:
            _write(tar, member, target / path)
        except (FileExistsError, NotADirectoryError):
            raise Invalid(f"The archive holds {one_line(member.name)} twice.") from None


def _checked_path(member: tarfile.TarInfo) -> PurePosixPath:
    path, shown = PurePosixPath(member.name), one_line(member.name)
    if path.is_absolute() or ".." in path.parts:
        raise Invalid(f"The archive's path {shown} leaves its folder.")
    if member.issym() or member.islnk():
        raise Invalid(f"The archive holds a link, {shown}. Put a copy in its place.")
    if not (member.isdir() or member.isfile()) or member.issparse() or member.size < 0:
        raise Invalid(f"The archive holds {shown}, which is neither a plain file nor a folder.")
    lengths = [len(os.fsencode(part)) for part in path.parts]
    if len(lengths) > MAX_DEPTH or sum(lengths) > 700 or max(lengths, default=0) > 255:
        raise Invalid(f"The archive's path {shown} is too long.")
    return path


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    if source := tar.extractfile(member):
        with source, path.open("xb") as copy:
            shutil.copyfileobj(source, copy, _MAX_READ // 4)
        path.chmod(0o755 if member.mode & 0o100 else 0o644)
