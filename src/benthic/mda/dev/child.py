"""The server process of `mda dev`. It tells the supervisor, on a pipe, that it is ready or why it isn't."""

import json
import logging
import os
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount
from starlette.types import Receive, Scope, Send

from benthic.base.errors import BenthicError
from benthic.mda.dev.layout import Layout
from benthic.mda.dev.process import READY, DevJob
from benthic.mda.dev.routes import page_routes
from benthic.server.api.guard import Guard
from benthic.server.options import ServeOptions
from benthic.web.logs import logger

_GRACE_SECONDS = 1  # a run that needs longer goes on in the next process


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
