"""The helper: our own `LocalFiles` and `LocalShell`, answering on a socket in a private folder."""

import base64
import os
import shutil
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from benthic.remote import wire
from benthic.remote.inside import login
from benthic.remote.inside.file_service import FileService
from benthic.remote.inside.hiding import Hider
from benthic.remote.inside.shell_service import ShellService
from benthic.remote.wire import HelperReply

IDLE_SECONDS = 24 * 3600  # then the agent is taken to have been killed


def launch(folder: str) -> None:
    """Return once the socket is open, leaving the helper detached from the vendor's command."""
    start = os.getcwd()
    listener = socket.socket(socket.AF_UNIX)
    os.chdir(folder)
    Path("socket").unlink(missing_ok=True)
    listener.bind("socket")
    listener.listen(256)
    os.chdir("/")
    detached, tell_detached = os.pipe()
    if os.fork():
        os.close(tell_detached)
        os.read(detached, 1)
        print("<benthic started >")
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.close(tell_detached)
    # Commands would inherit whatever the vendor's shell ignores.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    HelperServer(Path(folder), start).serve(listener)


class HelperServer:
    def __init__(self, folder: Path, start: str) -> None:
        self._folder = folder
        self._start = start
        self._lock = threading.Lock()
        self._replies: dict[str, Future[bytes]] = {}
        self._hider = Hider()
        self._shells = ShellService(folder / "logs", self._hider)
        self._quitting = False
        self._operations: dict[str, Callable[..., HelperReply]] = {
            "ping": HelperReply,
            "configure": self._configure,
            "quit": self._quit,
        }

    def serve(self, listener: socket.socket) -> None:
        listener.settimeout(IDLE_SECONDS)
        with suppress(socket.timeout):
            while True:
                threading.Thread(target=self._answer, args=[listener.accept()[0]], daemon=True).start()
        self._quit()

    def _answer(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            call_id, _, inline = connection.makefile("rb").readline().decode().strip().partition(" ")
            mine: Future[bytes] = Future()
            with self._lock:
                reply = self._replies.setdefault(call_id, mine)
            if reply is mine:  # a request that is sent again is not carried out again
                mine.set_result(self._reply(call_id, inline))
            message = reply.result()
            (self._folder / f"{call_id}.request").unlink(missing_ok=True)
            if len(message) <= wire.INLINE_REPLY_BYTES:
                connection.sendall(b"<benthic inline %s>" % base64.b64encode(message))
            else:
                (self._folder / f"{call_id}.reply").write_bytes(message)
                connection.sendall(b"<benthic file >")
        if self._quitting:
            os._exit(0)

    def _reply(self, call_id: str, inline: str) -> bytes:
        try:
            stored = self._folder / f"{call_id}.request"
            request, data = wire.unpack(base64.b64decode(inline) if inline else stored.read_bytes())
            stored.unlink(missing_ok=True)
            for received in request["received"]:
                self._replies.pop(received, None)
                (self._folder / f"{received}.reply").unlink(missing_ok=True)
            arguments = {**request["arguments"], "data": data} if data else request["arguments"]
            reply = self._operations[request["operation"]](**arguments)
            return wire.pack({"value": reply.value}, reply.data)
        except Exception as error:  # noqa: BLE001 - the caller is told
            return wire.pack(wire.describe_error(error), b"")

    def _configure(self, folder: str | None, cwd: str | None, hidden: dict[str, str]) -> HelperReply:
        """Work where a login from `folder` ends up, unless `cwd` was settled by an earlier helper."""
        env, reached = login.environment(folder or self._start)
        hidden = login.with_earlier_secrets(hidden, env)
        self._hider.hide(hidden)
        files = FileService(cwd or reached, env.get("HOME", "/"), self._hider)
        self._shells.env = env
        self._operations.update(files.operations(), **self._shells.operations())
        shown_env = {name: os.fsdecode(self._hider.mask(os.fsencode(value))) for name, value in env.items()}
        return HelperReply({**login.facts(files.cwd, env), "env": shown_env, "hides_values": bool(hidden)})

    def _quit(self) -> HelperReply:
        self._shells.close_all()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._quitting = True
        return HelperReply()
