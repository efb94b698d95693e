"""A task's environment, in the shape of a sandbox."""

import asyncio
import contextvars
import tempfile
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from harbor.environments.base import BaseEnvironment

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.remote.sandbox import Execution, Transfer

T = TypeVar("T")
_HAS_PYTHON = "command -v python3"
_INSTALL_PYTHON = """
if command -v apt-get; then
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3
elif command -v apk; then apk add --no-cache python3
elif command -v dnf; then dnf install -y python3
else yum install -y python3
fi"""


async def ensure_python(environment: BaseEnvironment) -> None:
    """The helper that runs the agent's tools needs it."""
    if (await environment.exec(_HAS_PYTHON)).return_code == 0:
        return
    done = await environment.exec(_INSTALL_PYTHON, user="root")
    if done.return_code:
        said = one_line((done.stderr or done.stdout or "")[-300:], 300)
        raise BenthicError(f"The task's image has no python3, and installing it failed: {said}")


class Container:
    """Make it in Harbor's event loop, and call it from other threads."""

    def __init__(self, environment: BaseEnvironment) -> None:
        self.id: str = environment.session_id
        self._environment = environment
        self._loop = asyncio.get_running_loop()

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        done = self._wait(self._environment.exec(command, timeout_sec=timeout))
        return Execution((done.stdout or "") + (done.stderr or ""), done.return_code)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Transfer]:
        for path, content in files:
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "upload")).write_bytes(content)
                file.chmod(0o644)  # it may arrive as another user's; the helper's folder is private
                self._wait(self._environment.upload_file(file, path))
        return [Transfer() for _ in files]

    def download_files(self, paths: list[str]) -> list[Transfer]:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, str(number)) for number in range(len(paths))]
            for path, file in zip(paths, files, strict=True):
                self._wait(self._environment.download_file(path, file))
            return [Transfer(file.read_bytes()) for file in files]

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        # Harbor keeps the agent's variables in a context variable, and would give our keys to each command.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop).result()
