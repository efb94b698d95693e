"""Keeps a server running on the project's latest good build.

The socket is opened once and lent to each server in turn, so a request made during a reload waits for it.
"""

import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from benthic.base.children import Watchdog
from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.mda.compiler.build import compile_project
from benthic.mda.compiler.folders import staged
from benthic.mda.dev.environment import UvMissing, python_for
from benthic.mda.dev.layout import Layout
from benthic.mda.dev.process import READY, DevJob, ServerProcess
from benthic.mda.dev.watcher import TICK_MILLISECONDS, Watcher


class Supervisor:
    def __init__(self, root: Path, hostname: str, listener: socket.socket, reload: bool) -> None:
        self._layout = Layout(root)
        self._hostname = hostname
        self._listener = listener
        self._watcher = Watcher(root) if reload else None
        self._watchdog = Watchdog()
        self._server: ServerProcess | None = None
        self._announced = False
        self._notes: list[str] = []

    def run(self, on_ready: Callable[[str], None]) -> NoReturn:
        self._layout.data.mkdir(exist_ok=True)
        try:
            self._rebuild()
            while True:
                self._check_server(on_ready)
                if not self._watcher:
                    time.sleep(TICK_MILLISECONDS / 1000)
                elif self._watcher.changed():
                    say("A file changed. Rebuilding…")
                    self._rebuild()
        finally:
            try:
                self._stop()
            finally:
                self._layout.staged_env.unlink(missing_ok=True)
                self._watchdog.close()
                if self._watcher:
                    self._watcher.close()

    def _rebuild(self) -> None:
        layout = self._layout
        try:
            build = compile_project(layout.root)
            for note in build.notes:
                if note not in self._notes:
                    warn(f"note: {note}")
            self._notes = build.notes
            with staged(build, layout.build) as publish:
                self._stop()
                publish()
            self._stage_env()
            python = python_for(build, layout.build)
        except UvMissing:
            raise
        except (BenthicError, OSError) as error:
            self._report(str(error))
        else:
            layout.set_problem("")
            self._start(python, build.name)

    def _stage_env(self) -> None:
        if (source := self._layout.root / ".env").is_file():
            with open(os.open(self._layout.staged_env, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                copy.write(source.read_bytes())

    def _check_server(self, on_ready: Callable[[str], None]) -> None:
        assert self._server
        outcome, assistant = self._server.outcome(), self._server.job.assistant
        if outcome == READY and assistant and not self._announced:
            self._announced = True
            on_ready(assistant)
        elif outcome and outcome != READY:
            if not assistant:
                raise BenthicError(outcome)
            self._stop()
            self._report(outcome.replace(f"{self._layout.build}{os.sep}", ""))

    def _report(self, problem: str) -> None:
        if not self._watcher:
            raise BenthicError(problem)
        self._layout.set_problem(problem)
        warn(f"error: {problem}")
        if self._server and self._server.job.assistant:
            warn("The last good build is still running. Save a fix to reload.")
            return
        warn("Waiting for you to save a fix.")
        if not self._server:
            self._start(sys.executable, None)

    def _start(self, python: str, assistant: str | None) -> None:
        job = DevJob(str(self._layout.root), self._hostname, assistant)
        self._server = ServerProcess(python, job, self._listener, self._watchdog)
        self._announced = False

    def _stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()
