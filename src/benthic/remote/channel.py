"""Installs our helper in a sandbox and calls it. A call is one `execute`, plus a file if it is large."""

import base64
import io
import re
import secrets
import shlex
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.remote import wire
from benthic.remote.sandbox import Sandbox
from benthic.remote.wire import INLINE_REPLY_BYTES, INLINE_REQUEST_BYTES

CALL_SECONDS = 90
# A login shell may print a greeting around our output.
_FRAME = re.compile(r"<benthic (\w+) ([^<>]*)>")
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*from (benthic[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_INSIDE = "benthic.remote.inside"
_TICK_SECONDS = 0.05
_PREPARE = """umask 077; folder="${TMPDIR:-/tmp}/NAME"; mkdir -p "$folder" || exit
python=$(python3 -c 'import sys; print(sys.executable if sys.version_info >= (3, 9) else "")')
[ -n "$python" ] && command -v bash >/dev/null && echo >"$folder/probe" &&
echo "<benthic ready $folder:$python>" || { rmdir "$folder"; echo "<benthic unfit >"; }"""


class SandboxFailed(BenthicError):
    """The sandbox or the way to it failed, as opposed to what we asked it to do."""


@contextmanager
def vendor_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except BenthicError:
        raise
    except Exception as error:
        from benthic.network import unreachable_behind

        reason = one_line(str(unreachable_behind(error) or error), 400).rstrip(".") or type(error).__name__
        raise SandboxFailed(f"Could not {doing}: {reason}.") from error


class Transport:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._shares_paths = True

    def check_paths(self, existing: str) -> None:
        """Some backends give their file methods a root of their own. Files then go through commands."""
        with vendor_errors("download from the sandbox"):
            self._shares_paths = self._sandbox.download_files([existing])[0].content is not None

    def execute(self, command: str) -> tuple[str, str]:
        """The two parts of the `<benthic KIND TEXT>` that the command prints."""
        with vendor_errors("reach the sandbox"):
            result = self._sandbox.execute(command, timeout=CALL_SECONDS)
            if frame := _FRAME.search(result.output):
                return frame[1], frame[2]
            said = one_line(result.output[-300:], 300) or "nothing"
            raise SandboxFailed(f"The sandbox gave no whole reply (exit code {result.exit_code}): {said}")

    def upload(self, path: str, content: bytes) -> None:
        if not self._shares_paths:
            self._upload_in_pieces(path, content)
            return
        with vendor_errors("upload to the sandbox"):
            if error := self._sandbox.upload_files([(path, content)])[0].error:
                raise SandboxFailed(f"Could not upload {path} to the sandbox: {one_line(str(error))}")

    def download(self, path: str) -> bytes:
        with vendor_errors("download from the sandbox"):
            if not self._shares_paths:
                return b"".join(self._download_in_pieces(path))
            result = self._sandbox.download_files([path])[0]
        if result.content is None:
            raise SandboxFailed(f"Could not download {path} from the sandbox: {one_line(str(result.error))}")
        return result.content

    def _upload_in_pieces(self, path: str, content: bytes) -> None:
        for start in range(0, len(content), INLINE_REQUEST_BYTES):
            piece = base64.b64encode(content[start : start + INLINE_REQUEST_BYTES]).decode()
            redirect = ">>" if start else ">"
            self.execute(
                f"echo {piece} | base64 -d {redirect} {shlex.quote(path)} && echo '<benthic stored >'"
            )

    def _download_in_pieces(self, path: str) -> Iterator[bytes]:
        for index in count():
            cut = f"dd if={shlex.quote(path)} bs={INLINE_REPLY_BYTES} skip={index} count=1 2>/dev/null"
            piece = base64.b64decode(self.execute(f'echo "<benthic piece $({cut} | base64)>"')[1])
            yield piece
            if len(piece) < INLINE_REPLY_BYTES:
                return


@cache
def helper_zip() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        modules = helper_modules()
        for folder in {parent for path in modules for parent in path.parents} - {Path()}:
            archive.writestr(f"{folder}/__init__.py", "")
        for path, source in modules.items():
            # Older Pythons can't evaluate annotations such as `str | None`.
            archive.writestr(str(path), f"from __future__ import annotations; {source}")
    return buffer.getvalue()


def helper_modules() -> dict[Path, str]:
    modules: dict[Path, str] = {}
    pending = list(_files(_INSIDE, "server, relay"))
    while pending:
        if (path := pending.pop()) not in modules:
            modules[path] = (_ROOT / path).read_text(encoding="utf-8")
            pending += [file for found in _IMPORT.findall(modules[path]) for file in _files(*found)]
    return modules


def _files(origin: str, names: str) -> Iterator[Path]:
    for module in (origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))):
        path = Path(module.replace(".", "/") + ".py")
        if (_ROOT / path).is_file():
            yield path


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
        """Call the helper. `private` stays off the command line. `tick` runs while we wait, and may raise."""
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
        """Let go of the helper without ending it, as for a sandbox that is about to be stopped."""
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
