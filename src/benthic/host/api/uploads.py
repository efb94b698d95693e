"""Uploads. As with cloud storage, the archive goes to a URL that is its own permission, and works once."""

import asyncio
import secrets
import shutil
import time
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.host import archives
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.protocol import MAX_ARCHIVE_BYTES
from benthic.web.errors import Forbidden
from benthic.web.routing import limited

VALID_SECONDS = 3600
routes = ControlRoutes()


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
            await asyncio.to_thread(archives.unpack, archive, draft / "app")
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
