"""The server process of `mda dev`, from both ends. It reports that it is ready, or why it isn't."""

import importlib
import json
import logging
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Sequence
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
from benthic.base.storage import write_private
from benthic.host.pages import HEADERS, page_file
from benthic.server.api.guard import RequestGuard
from benthic.server.options import ServeOptions
from benthic.web.logs import logger

_STOP_SECONDS = 8
READY = "ready"
_GRACE_SECONDS = 1  # a run that needs longer goes on in the next process


class DevFolders:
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
    origins: Sequence[str] = ()
    assistant: str | None = None
    graphs: Sequence[str] = ()  # those of a LangGraph app
    has_auth: bool = False


class ServerProcess:
    """It loads `modules` and then waits for a job, so one can be started ahead of the next save."""

    def __init__(
        self, python: str, listener: socket.socket, watchdog: Watchdog, modules: Sequence[str] = ()
    ) -> None:
        self.assistant: str | None = None
        self.modules: list[str] = []  # those of ours that its job needed
        self.python, self._packages = python, _packages_changed_at(python)
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        self._received = b""
        handles = (listener.fileno(), theirs.fileno())
        # -P keeps the folder that `mda dev` was started in off the import path.
        command = [python, "-P", "-m", "benthic.mda.dev.child", *map(str, handles), *modules]
        variables = {**os.environ, "MDA_LOCAL_DEV": "1", "PYTHONUNBUFFERED": "1"}
        with theirs:
            self._process = Child(command, watchdog, env=variables, pass_fds=handles)

    def can_serve_with(self, python: str) -> bool:
        """Whether it is alive, and what it has loaded is what this Python would load now."""
        is_same = (python, _packages_changed_at(python)) == (self.python, self._packages)
        return is_same and self._process.poll() is None

    def begin(self, job: DevJob) -> None:
        self.assistant = job.assistant
        with suppress(OSError):  # `outcome` tells why it has ended
            self._channel.sendall(json.dumps(asdict(job)).encode() + b"\n")

    def outcome(self) -> str | None:
        """None while it starts, READY while it serves, and after that the reason why it doesn't."""
        code = self._process.poll()
        with suppress(OSError):
            while chunk := self._channel.recv(65536):
                self._received += chunk
        lines = self._received.split(b"\n")[:-1]
        last: str | None
        last, self.modules = json.loads(lines[-1]) if lines else (None, [])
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
            self._channel.close()


def _packages_changed_at(python: str) -> list[int]:
    return [folder.stat().st_mtime_ns for folder in Path(python).parents[1].glob("lib/*/site-packages")]


def page_routes(layout: DevFolders, job: DevJob) -> list[Route]:
    revision = uuid.uuid4().hex

    async def status(request: Request) -> Response:
        body = {"assistant": job.assistant, "revision": revision, "problem": layout.problem()}
        return JSONResponse(body | {"graphs": job.graphs, "auth": job.has_auth}, headers=HEADERS)

    async def page(request: Request) -> Response:
        return page_file("chat_page", request.path_params.get("name", "index.html"))

    return [Route("/", page), Route("/_mda/status", status), Route("/_mda/{name}", page)]


def main(listener: socket.socket, channel: socket.socket, modules: Sequence[str]) -> int:
    def report(outcome: str) -> None:
        ours = [name for name in list(sys.modules) if name.startswith("benthic.")]
        channel.sendall(json.dumps([outcome, ours]).encode() + b"\n")

    for handle in (listener, channel):
        handle.set_inheritable(False)  # or a tool's own process could keep the port
    for name in modules:
        importlib.import_module(name)
    with channel.makefile() as lines:
        if not (line := lines.readline()):  # `mda dev` has ended
            return 0
    job = DevJob(**json.loads(line))
    layout = DevFolders(Path(job.root))
    logger.addFilter(_is_not_about_the_page)
    if job.assistant is None:
        _serve_problem(layout, job, listener)
        return 0

    from benthic.server.serve import serve

    options = ServeOptions(
        layout.build,
        layout.data,
        job.hostname,
        grace=_GRACE_SECONDS,
        log_format="text",
        allowed_origins=job.origins,
    )
    try:
        serve(
            options,
            routes=page_routes(layout, job),
            listener=listener,
            on_ready=lambda _: report(READY),
        )
    except BenthicError as error:
        report(str(error))
        return 1
    return 0


def _is_not_about_the_page(record: logging.LogRecord) -> bool:
    return not getattr(record, "fields", {}).get("path", "").startswith("/_mda/")


def _serve_problem(layout: DevFolders, job: DevJob, listener: socket.socket) -> None:
    async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
        detail = f"The agent can't start. {layout.problem()}"
        await JSONResponse({"detail": detail}, 503)(scope, receive, send)

    app = Starlette(routes=[*page_routes(layout, job), Mount("", refuse)])
    uvicorn.Server(uvicorn.Config(RequestGuard(app, [job.hostname], None), log_level="error")).run([listener])


if __name__ == "__main__":
    sys.exit(
        main(socket.socket(fileno=int(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])), sys.argv[3:])
    )
