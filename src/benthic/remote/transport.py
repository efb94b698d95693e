"""Moves short replies and whole files to and from a sandbox, and turns its failures into our errors."""

import base64
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.remote.sandbox import Sandbox
from benthic.remote.wire import INLINE_REPLY_BYTES, INLINE_REQUEST_BYTES

CALL_SECONDS = 90
# A login shell may print a greeting around our output.
_FRAME = re.compile(r"<benthic (\w+) ([^<>]*)>")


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
