"""Lets a caller's sandbox have only async methods, such as `aexecute`."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from benthic.base.errors import BenthicError
from benthic.remote.sandbox import Downloaded, SandboxResult, Transfer, Uploaded


class EitherWay:
    """Calls each sync method, or its async twin once that one has proved to be missing."""

    def __init__(self, sandbox: Any) -> None:
        if not (hasattr(sandbox, "id") and (hasattr(sandbox, "execute") or hasattr(sandbox, "aexecute"))):
            raise BenthicError("`sandbox` needs an id, and an execute or aexecute method.")
        self.id, self._sandbox = str(sandbox.id), sandbox
        self._missing: set[str] = set()

    def execute(self, command: str, *, timeout: int | None = None) -> SandboxResult:
        result: SandboxResult = self._call("execute", command, timeout=timeout)
        return result

    def upload_files(self, files: list[tuple[str, bytes]]) -> Sequence[Uploaded]:
        return list(self._call("upload_files", files))

    def download_files(self, paths: list[str]) -> Sequence[Downloaded]:
        try:
            return list(self._call("download_files", paths))
        except NotImplementedError:  # files then go through commands, both ways
            return [Transfer(error="It has no download_files.") for _ in paths]

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        reason = f"it has neither {name} nor a{name}"
        for each in (name, f"a{name}"):
            if each in self._missing or not hasattr(self._sandbox, each):
                continue
            try:
                return _finished(getattr(self._sandbox, each)(*args, **kwargs))
            except NotImplementedError as error:
                self._missing.add(each)
                reason = str(error) or reason
        raise NotImplementedError(reason)


def _finished(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result
    # In a context of its own, so that it isn't taken for a part of the graph's run.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, result, _loop()).result()


class _ThreadEach(ThreadPoolExecutor):
    """A pool takes no work once the program is exiting, which is when we stop our helper in the sandbox."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - whoever awaits it gets it
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        threading.Thread(target=run, daemon=True).start()
        return future


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Not the caller's loop, which may be the very thread that waits here."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_ThreadEach())
    threading.Thread(target=loop.run_forever, name="async-sandbox", daemon=True).start()
    return loop
