"""The server process of `mda dev`, from both ends. It reports on a pipe that it is ready, or why it isn't."""

import json
import logging
import os
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from benthic.base.children import Child, Watchdog
from benthic.base.errors import BenthicError
from benthic.base.storage import (
    write_private,
)
from benthic.host.pages import HEADERS, page_file
from benthic.server.api.guard import Guard
from benthic.server.options import ServeOptions
from benthic.web.logs import logger

_STOP_SECONDS = 8
READY = "ready"
_GRACE_SECONDS = 1  # a run that needs longer goes on in the next process


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.build = root / ".mda" / "build"
        self.staged_env = self.build / ".env"
        self.data = root / ".mda" / "dev"  # outside the build, so that it outlives each one
        self._problem = self.data / "problem.txt"

    def problem(self) -> str:
        return self._problem.read_text(encoding="utf-8")

    def set_problem(self, text: str) -> None:
        write_private(self._problem, text)


@dataclass(frozen=True)
class DevJob:
    """What the process is told. With no assistant, it serves only the page and the problem."""

    root: str
    hostname: str
    assistant: str | None = None


class ServerProcess:
    def __init__(self, python: str, job: DevJob, listener: socket.socket, watchdog: Watchdog) -> None:
        self.job = job
        self._reports, writer = os.pipe()
        os.set_blocking(self._reports, False)
        self._received = b""
        handles = (listener.fileno(), writer)
        # -P keeps the folder that `mda dev` was started in off the import path.
        command = [python, "-P", "-m", "benthic.mda.dev.child", json.dumps(asdict(job)), *map(str, handles)]
        variables = {**os.environ, "MDA_LOCAL_DEV": "1", "PYTHONUNBUFFERED": "1"}
        try:
            self._process = Child(command, watchdog, env=variables, pass_fds=handles)
        finally:
            os.close(writer)

    def outcome(self) -> str | None:
        """None while it starts, READY while it serves, and after that the reason why it doesn't."""
        code = self._process.poll()
        with suppress(BlockingIOError):
            while chunk := os.read(self._reports, 65536):
                self._received += chunk
        lines = self._received.split(b"\n")[:-1]
        last: str | None = json.loads(lines[-1]) if lines else None
        if code is not None and last in (None, READY):
            return f"The server ended with {self._process.outcome}."
        return last

    def stop(self) -> None:
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS if self.outcome() == READY else 0)
        finally:  # a second Ctrl+C only cuts the wait short
            self._process.end()
            os.close(self._reports)


def page_routes(layout: Layout, assistant: str | None) -> list[Route]:
    revision = uuid.uuid4().hex

    async def status(request: Request) -> Response:
        body = {"assistant": assistant, "revision": revision, "problem": layout.problem()}
        return JSONResponse(body, headers=HEADERS)

    async def page(request: Request) -> Response:
        return page_file("chat_page", request.path_params.get("name", "index.html"))

    return [Route("/", page), Route("/_mda/status", status), Route("/_mda/{name}", page)]


def main(job: DevJob, listener: socket.socket, pipe: int) -> int:
    def report(outcome: str) -> None:
        with open(pipe, "w", closefd=False) as stream:
            print(json.dumps(outcome), file=stream)

    for handle in (listener.fileno(), pipe):
        os.set_inheritable(handle, False)  # or a tool's own process could keep the port
    layout = Layout(Path(job.root))
    logger.addFilter(_is_not_about_the_page)
    if job.assistant is None:
        _serve_problem(layout, job.hostname, listener)
        return 0

    from benthic.server.serve import serve

    options = ServeOptions(layout.build, layout.data, job.hostname, grace=_GRACE_SECONDS, log_format="text")
    try:
        serve(
            options,
            routes=page_routes(layout, job.assistant),
            listener=listener,
            on_ready=lambda _: report(READY),
        )
    except BenthicError as error:
        report(str(error))
        return 1
    return 0


def _is_not_about_the_page(record: logging.LogRecord) -> bool:
    return not getattr(record, "fields", {}).get("path", "").startswith("/_mda/")


def _serve_problem(layout: Layout, hostname: str, listener: socket.socket) -> None:
    async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
        detail = f"The agent can't start. {layout.problem()}"
        await JSONResponse({"detail": detail}, 503)(scope, receive, send)

    app = Starlette(routes=[*page_routes(layout, None), Mount("", refuse)])
    uvicorn.Server(uvicorn.Config(Guard(app, [hostname], None), log_level="error")).run([listener])


if __name__ == "__main__":
    sys.exit(
        main(DevJob(**json.loads(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
    )
