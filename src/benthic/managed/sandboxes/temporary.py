"""The sandbox that `mda dev` falls back to: a temp folder, confined where the system allows.

One confined process lasts as long as the sandbox and does all its work, file tools included. So they and
commands see the same private /tmp.
"""

import base64
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Any

from benthic.confine.bubblewrap import bubblewrap_argv, host_sockets
from benthic.confine.policy import Policy, enclosing
from benthic.confine.seatbelt import seatbelt_argv
from benthic.managed.environment import Environment, source_folder
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.workspace.files import outermost

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/opt/homebrew/bin")
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run", "/home", "/Users", "/mnt", "/media")

log = logging.getLogger(__name__)


class TemporarySandbox(VendorSandbox):
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._numbers = count()
        self._lock = threading.Lock()

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        root = Path(tempfile.mkdtemp(prefix="mda-sandbox-")).resolve()
        for name in ("work", "home", "tmp", "bin"):
            (root / name).mkdir()
        (root / "bin" / "python3").symlink_to(os.path.realpath(sys.executable))
        self.attach(str(root))

    def attach(self, sandbox_id: str) -> None:
        self.id, self.folder = sandbox_id, f"{sandbox_id}/work"
        # It may have been cleared away, and made again by somebody else.
        if not os.path.isdir(self.id) or os.stat(self.id).st_uid != os.getuid():
            raise SandboxGone

    def wait_until_ready(self) -> None:
        confine = self._confinement()
        env = {"HOME": f"{self.id}/home", "TMPDIR": f"{self.id}/tmp", "LANG": "C.UTF-8"}
        self._process = subprocess.Popen(
            [
                *confine,
                os.path.realpath(sys.executable),
                "-I",
                "-c",
                (resources.files(__package__) / "executor.py").read_text(),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.folder,
            env=env | {"PATH": os.pathsep.join([f"{self.id}/bin", *_SYSTEM_PATH])},
            start_new_session=True,
        )
        threading.Thread(
            target=self._listen, args=(self._process,), name="temporary-sandbox", daemon=True
        ).start()

    def pause(self) -> None:
        """End its processes, and keep its files."""
        if self._process and self._process.stdin:
            with self._lock, suppress(OSError):
                self._process.stdin.close()
            self._process.wait()

    def stop(self) -> None:
        self.pause()
        shutil.rmtree(self.id, ignore_errors=True)

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        data, code = self._ask(do="run", command=command, timeout=timeout or READY_SECONDS)
        return Execution(data.decode(errors="replace"), code)

    def write(self, path: str, content: bytes) -> None:
        self._ask(do="write", path=path, data=base64.b64encode(content).decode())

    def read(self, path: str) -> bytes:
        return self._ask(do="read", path=path)[0]

    def _ask(self, **request: Any) -> tuple[bytes, int]:
        assert self._process and self._process.stdin
        answer: Future[dict[str, Any]] = Future()
        with self._lock:
            self._waiting[number := next(self._numbers)] = answer
            self._process.stdin.write(json.dumps({"id": number, **request}).encode() + b"\n")
            self._process.stdin.flush()
        reply = answer.result(READY_SECONDS)
        if "error" in reply:
            raise OSError(reply["error"])
        return base64.b64decode(reply["data"]), reply["code"]

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with suppress(OSError, ValueError, KeyError), process:
            for line in process.stdout:
                reply = json.loads(line)
                self._waiting.pop(reply["id"]).set_result(reply)
        with self._lock:
            while self._waiting:
                self._waiting.popitem()[1].set_result({"error": "the sandbox has stopped"})

    def _confinement(self) -> list[str]:
        policy = self._policy()
        if sys.platform == "darwin":
            argv = seatbelt_argv(policy)
        else:
            program, *rest = bubblewrap_argv(policy, shutil.which("bwrap") or "bwrap")
            # The shell is process 1: it reaps orphans, and when it ends, all that is left ends too.
            argv = [program, "--unshare-net", "--as-pid-1", *rest, "/bin/sh", "-c", '"$@"; exit', "sh"]
        try:
            trial = subprocess.run(
                [*argv, "/bin/sh", "-c", ":"], capture_output=True, text=True, env={}, check=False
            )
            problem = trial.returncode and (trial.stderr.strip() or f"exit code {trial.returncode}")
        except OSError:
            problem = "bubblewrap is not installed"
        if problem:
            log.warning(
                "The sandbox %s is NOT confined, so its commands can do all that you can: %s",
                self.id,
                problem,
            )
        return [] if problem else argv

    def _policy(self) -> Policy:
        environment = self._environment
        own = (
            Path.home(),
            source_folder(environment.root),
            environment.root,
            environment.data,
            tempfile.gettempdir(),
        )
        private = {os.path.realpath(path) for path in (*_PRIVATE, *own) if os.path.isdir(path)} - {"/"}
        replaced: dict[str, str | None] = dict.fromkeys(outermost(private))
        if sys.platform == "linux":
            replaced["/tmp"] = f"{self.id}/tmp"
        python = os.path.realpath(sys.base_prefix)
        writable = tuple(f"{self.id}/{name}" for name in ("work", "home", "tmp"))
        readable = (f"{self.id}/bin", *([python] if enclosing(python, replaced) else []))
        sockets = [path for path in map(os.path.realpath, host_sockets()) if Path(path).is_socket()]
        hidden = {path: os.devnull for path in sockets if not enclosing(path, replaced)}
        return Policy(
            writable[0], writable[0], writable, replaced=replaced, readable=readable, hidden_files=hidden
        )
