"""Installs our helper in a sandbox and calls it. A call is one `execute`, plus a file if it is large."""

import base64
import secrets
import shlex
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from benthic.base.errors import BenthicError
from benthic.remote import wire
from benthic.remote.bundle import helper_zip
from benthic.remote.sandbox import Sandbox
from benthic.remote.transport import SandboxFailed, Transport, vendor_errors

_TICK_SECONDS = 0.05
_PREPARE = """umask 077; folder="${TMPDIR:-/tmp}/NAME"; mkdir -p "$folder" || exit
python=$(python3 -c 'import sys; print(sys.executable if sys.version_info >= (3, 9) else "")')
[ -n "$python" ] && command -v bash >/dev/null && echo >"$folder/probe" &&
echo "<benthic ready $folder:$python>" || { rmdir "$folder"; echo "<benthic unfit >"; }"""


class _NotDelivered(SandboxFailed):
    pass


class Channel:
    """May be used from any thread. `on_start` gives the arguments of a new helper's `configure`."""

    def __init__(self, sandbox: Sandbox, on_start: Callable[[], dict[str, Any]]) -> None:
        self._transport = Transport(sandbox)
        self._on_start = on_start
        self._name = f".benthic-{secrets.token_hex(8)}"
        self._lock = threading.Lock()
        self._received: set[str] = set()  # the helper keeps each reply until it hears of this
        self.steps = 0  # counts every call but the look-ups that lead up to one
        self._starts = 0
        self._closed = False
        self.greeting = self._start()

    def call(
        self,
        operation: str,
        *,
        data: bytes = b"",
        private: bool = False,
        tick: Callable[[], None] | None = None,
        **arguments: Any,
    ) -> wire.HelperReply:
        """`private` keeps it off the command line. `tick` is called while we wait, and may raise."""
        self.steps += operation not in ("resolve", "stat", "is_folder")
        if tick is None:
            return self._call(operation, arguments, data, private)
        outcome: Future[wire.HelperReply] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._call(operation, arguments, data, private))
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                outcome.set_exception(error)

        threading.Thread(target=work, name="sandbox-call", daemon=True).start()
        while not wait([outcome], _TICK_SECONDS).done:
            tick()
        return outcome.result()

    def close(self) -> None:
        """End the helper and its commands, and remove its folder."""
        if not self._closed:
            self._closed = True
            with suppress(BenthicError, OSError):
                self._exchange(secrets.token_hex(8), "quit", {})

    def abandon(self) -> None:
        """For a sandbox that is about to be stopped."""
        self._closed = True

    def _call(
        self, operation: str, arguments: dict[str, Any], data: bytes, private: bool
    ) -> wire.HelperReply:
        if self._closed:
            raise SandboxFailed("The connection to the sandbox is closed.")
        call_id, starts = secrets.token_hex(8), self._starts
        try:
            return self._exchange(call_id, operation, arguments, data, private)
        except SandboxFailed as failure:
            self._revive()
            # A helper that has seen this ID repeats its reply, but a new one would repeat the work.
            if self._starts != starts and not isinstance(failure, _NotDelivered):
                raise SandboxFailed(
                    "Something in the sandbox killed the agent's helper process, which ended all commands "
                    "and jobs. It is running again. Check whether this step took effect."
                ) from failure
        return self._exchange(call_id, operation, arguments, data, private)

    def _revive(self) -> None:
        with self._lock:
            if self._closed:
                raise SandboxFailed("The connection to the sandbox is closed.")
            try:
                self._exchange(secrets.token_hex(8), "ping", {})
            except _NotDelivered:
                self._start()

    def _start(self) -> Any:
        kind, found = self._transport.execute(f"sh -c {shlex.quote(_PREPARE.replace('NAME', self._name))}")
        if kind != "ready":
            raise BenthicError(
                "The sandbox needs bash, and Python 3.9 or later as python3. Use an image that has both."
            )
        self.folder, _, python = found.partition(f"/{self._name}:")
        self.folder += f"/{self._name}"
        self._python = [python, "-I", "-S", "-X", "utf8"]
        self._transport.check_paths(f"{self.folder}/probe")
        archive, code = f"{self.folder}/helper.zip", f"{self.folder}/code"
        self._upload(archive, helper_zip())
        launch = "import sys; sys.path[0:0] = sys.argv[1:2]; import MODULE as m; m.launch(sys.argv[2])"
        launch = launch.replace("MODULE", "benthic.remote.inside.server")
        extract = shlex.join([*self._python, "-m", "zipfile", "-e", archive, code])
        self._transport.execute(
            f"{extract} && {shlex.join([*self._python, '-c', launch, code, self.folder])}"
        )
        self._starts += 1
        return self._exchange(secrets.token_hex(8), "configure", self._on_start(), private=True).value

    def _exchange(
        self, call_id: str, name: str, arguments: dict[str, Any], data: bytes = b"", private: bool = False
    ) -> wire.HelperReply:
        received = list(self._received)
        request = wire.pack({"operation": name, "arguments": arguments, "received": received}, data)
        relay = f"{self.folder}/code/benthic/remote/inside/relay.py"
        command = [*self._python, relay, self.folder, call_id]
        if private or len(request) > wire.INLINE_REQUEST_BYTES:
            self._upload(f"{self.folder}/{call_id}.request", request)
        else:
            command.append(base64.b64encode(request).decode())
        kind, text = self._transport.execute(
            f"if [ -f {shlex.quote(relay)} ]; then {shlex.join(command)}; else echo '<benthic down >'; fi"
        )
        if kind == "down":
            raise _NotDelivered("The agent's helper process in the sandbox is not running.")
        with vendor_errors("read the sandbox's reply"):
            stored = f"{self.folder}/{call_id}.reply"
            reply = wire.unpack(
                self._transport.download(stored) if kind == "file" else base64.b64decode(text)
            )
        self._received.difference_update(received)
        self._received.add(call_id)
        return wire.to_reply(*reply)

    def _upload(self, path: str, content: bytes) -> None:
        try:
            self._transport.upload(path, content)
        except SandboxFailed as failure:
            raise _NotDelivered(str(failure)) from failure
