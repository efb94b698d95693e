"""The helper: our own `LocalFiles` and `LocalShell`, answering on a socket inside the sandbox."""

import base64
import json
import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from benthic.base import processes
from benthic.remote import wire
from benthic.remote.inside.file_service import FileService
from benthic.remote.inside.hiding import SHORTEST_HIDDEN, Hider
from benthic.remote.inside.shell_service import ShellService
from benthic.remote.wire import HelperReply

LOGIN_SECONDS = 20
_PROGRAMS = ("git", "python", "python3", "uv", "pytest", "node", "npm", "cargo", "go", "java", "make", "gcc")
_REPORT = "import json, os, sys; json.dump([dict(os.environ), os.getcwd()], open(sys.argv[1], 'w'))"
IDLE_SECONDS = 24 * 3600  # then the agent is taken to have been killed


def environment(start: str) -> tuple[dict[str, str], str]:
    """The variables and the folder that ~/.bashrc leaves. Many a .bashrc acts only if bash is interactive."""
    env, cwd = {"HOME": os.path.expanduser("~"), **os.environ}, start
    os.makedirs(start, exist_ok=True)
    with tempfile.NamedTemporaryFile() as report:
        bash = subprocess.Popen(
            ["bash", "-ic", shlex.join([sys.executable, "-I", "-S", "-c", _REPORT, report.name])],
            cwd=start,
            env=env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            bash.wait(LOGIN_SECONDS)
        except subprocess.TimeoutExpired:
            processes.end_sessions([bash.pid])
        if written := report.read():
            env, cwd = json.loads(written)
    return env, env.get("HOME", cwd) if cwd == "/" else cwd


def with_earlier_secrets(hidden: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """A sandbox that is used again still exports what its setup script saved. Only names are stored."""
    store = Path(env.get("HOME", "/"), ".cache/benthic/hidden-names-v1")
    names: set[str] = set()
    with suppress(OSError):  # there is none yet, or the home folder is read-only
        names = set(store.read_text().split())
    secrets = [value for value in hidden.values() if len(value) >= SHORTEST_HIDDEN]
    exported = {name for name, value in env.items() if value in secrets}
    if hidden:
        with suppress(OSError):
            store.parent.mkdir(parents=True, exist_ok=True)
            store.write_text("\n".join(sorted(names | exported)))
    return {**{name: env[name] for name in names if name in env}, **hidden}


def facts(cwd: str, env: dict[str, str]) -> dict[str, Any]:
    home = os.path.realpath(env.get("HOME", "/"))
    # A repository of dotfiles at home is not the project of a folder inside it.
    folders = [Path(cwd), *(folder for folder in Path(cwd).parents if str(folder) != home)]
    return {
        "cwd": cwd,
        "home": home,
        "git_root": next((str(folder) for folder in folders if os.path.exists(folder / ".git")), None),
        "system": f"{platform.system()} {platform.machine()}",
        "programs": [name for name in _PROGRAMS if shutil.which(name, path=env.get("PATH"))],
    }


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
        env, reached = environment(folder or self._start)
        hidden = with_earlier_secrets(hidden, env)
        self._hider.hide(hidden)
        files = FileService(cwd or reached, env.get("HOME", "/"), self._hider)
        self._shells.env = env
        self._operations.update(files.operations(), **self._shells.operations())
        shown_env = {name: os.fsdecode(self._hider.mask(os.fsencode(value))) for name, value in env.items()}
        return HelperReply({**facts(files.cwd, env), "env": shown_env, "hides_values": bool(hidden)})

    def _quit(self) -> HelperReply:
        self._shells.close_all()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._quitting = True
        return HelperReply()
