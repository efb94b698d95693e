"""`mda dev`: keeps a server running on the project's latest good build.

The socket is opened once and lent to each server in turn, so a request made during a reload waits for it.
The next server is started ahead of time, since loading the libraries is most of a reload.
"""

import argparse
import os
import signal
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import watchfiles

from benthic.base.children import Watchdog
from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.host.uv import UvMissing
from benthic.mda.compiler.build import compile_project
from benthic.mda.compiler.folders import claim_build, staged
from benthic.mda.compiler.langgraph_app import env_file
from benthic.mda.compiler.project import find_root, select_files
from benthic.mda.dev.address import note_start, published
from benthic.mda.dev.child import READY, DevFolders, DevJob, ServerProcess
from benthic.mda.dev.environment import python_for
from benthic.mda.serving import announce_studio
from benthic.web.serving import is_exposed, listen, url_of

TICK_MILLISECONDS = 100
# A running agent, or `mda dev | tee`, writes these. Reloading for them would never end.
_WRITTEN_BY_RUNS = (".log", ".out", ".db", ".sqlite", ".sqlite3", "-wal", "-shm", "-journal")


def run_dev(args: argparse.Namespace) -> int:
    root = find_root(args.path)
    with claim_build(root), listen(args.hostname, args.port) as listener, published(root, url_of(listener)):
        url = _announce(listener)
        announce_studio(url, args.allowed_origins)
        wants_browser = args.browser

        def on_ready(assistant: str) -> None:
            nonlocal wants_browser
            note_start(root)
            say(f"{time.strftime('%H:%M:%S')} {assistant} is ready at {url}")
            if wants_browser:  # some browsers don't return until they are closed
                threading.Thread(target=_open_browser, args=(url,), daemon=True).start()
            wants_browser = False

        ending = [
            number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL
        ]
        for number in ending:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        try:
            Supervisor(
                DevJob(str(root), args.hostname, args.allowed_origins), listener, reload=not args.no_reload
            ).run(on_ready)
        finally:
            for number in ending:
                signal.signal(number, signal.SIG_DFL)


def _announce(listener: socket.socket) -> str:
    if is_exposed(listener):
        address = listener.getsockname()[0]
        warn(f"warning: other machines can reach {address}, and with it this agent and its tools.")
    url = url_of(listener)
    say(f"Chat page and API: {url}  (Ctrl+C stops)")
    return url


def _open_browser(url: str) -> None:
    if not webbrowser.open(url):
        warn(f"note: no browser could be started. Open {url} yourself.")


class Supervisor:
    def __init__(self, job: DevJob, listener: socket.socket, reload: bool) -> None:
        self._layout = DevFolders(Path(job.root))
        self._job = job
        self._listener = listener
        self._watcher = Watcher(self._layout.root) if reload else None
        self._watchdog = Watchdog()
        self._server: ServerProcess | None = None
        self._spare: ServerProcess | None = None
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
                if self._spare:
                    self._spare.stop()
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
            job = replace(self._job, assistant=build.name, graphs=build.graphs, has_auth=build.has_identity)
            self._start(python, job)

    def _stage_env(self) -> None:
        if (source := env_file(self._layout.root)).is_file():
            with open(os.open(self._layout.staged_env, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                copy.write(source.read_bytes())

    def _check_server(self, on_ready: Callable[[str], None]) -> None:
        assert self._server
        outcome, assistant = self._server.outcome(), self._server.assistant
        if outcome == READY and assistant and not self._announced:
            self._announced = True
            on_ready(assistant)
            if self._watcher and not self._spare:
                server = self._server
                self._spare = ServerProcess(server.python, self._listener, self._watchdog, server.modules)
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
        if self._server and self._server.assistant:
            warn("The last good build is still running. Save a fix to reload.")
            return
        note_start(self._layout.root, problem)
        warn("Waiting for you to save a fix.")
        if not self._server:
            self._start(sys.executable, self._job)

    def _start(self, python: str, job: DevJob) -> None:
        spare, self._spare = self._spare, None
        if spare and not spare.can_serve_with(python):
            spare.stop()
            spare = None
        self._server = spare or ServerProcess(python, self._listener, self._watchdog)
        self._server.begin(job)
        self._announced = False

    def _stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()


class Watcher:
    """Watches only the folders that a build reads: a .venv alone can use up the system's watches."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._events: Generator[object, None, None] | None = None
        self._folders = [root]
        self._seen = self._look()

    def changed(self) -> bool:
        """Waits one tick at most, or until a burst of changes has ended."""
        starting = self._events is None
        if self._events is None:
            self._events = watchfiles.watch(
                *self._folders,
                watch_filter=None,
                recursive=False,
                rust_timeout=TICK_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        try:
            happened = bool(next(self._events))
        except FileNotFoundError:  # a folder went before it could be watched
            happened = True
        if not (happened or starting):  # a new watch has missed what came before it
            return False
        before, folders = self._seen, self._folders
        self._seen = self._look()
        if happened or folders != self._folders:  # a folder may be new, or have been replaced
            self.close()
        return self._seen != before

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _look(self) -> object:
        if not self._root.is_dir():
            raise BenthicError(
                f"project root {self._root} is not a directory any more. Start again where it is now."
            )
        try:
            selection = select_files(self._root)
        except (BenthicError, OSError) as error:
            self._folders = [folder for folder in self._folders if folder.is_dir()]
            return str(error)  # the build reports it
        self._folders = selection.folders
        stats = selection.stats
        if (env := env_file(self._root)).is_file():
            stats[".env"] = env.stat()
            self._folders = list(dict.fromkeys([*self._folders, env.parent]))
        outputs = [os.fstat(1), os.fstat(2)]
        return selection.left_out, {
            name: (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)
            for name, status in stats.items()
            if not name.endswith(_WRITTEN_BY_RUNS)
            and not any(os.path.samestat(status, out) for out in outputs)
        }
