"""The Node process. If it ends, the calls in flight fail, and the next call starts another."""

import asyncio
import json
import logging
import queue
import socket
import subprocess
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from langgraph.errors import GraphBubbleUp
from pydantic_core import to_jsonable_python

from benthic.base.children import Child, Watchdog
from benthic.base.errors import BenthicError
from benthic.managed.node.modules import PACKAGE, find_node

Serve = Callable[[str, Any], Awaitable[Any]]
Deliver = Callable[[Any], None]

STUCK_SECONDS = 30  # how long Node may take to notice a cancellation
_BUFFER_BYTES = 2**21  # or a long thread crosses in many pieces, each of which waits for the scheduler
_LONGEST_LOG_LINE = 16_000

_watchdog = Watchdog()
log = logging.getLogger("benthic.node")


class NodeError(BenthicError):
    """The author's code threw, or its process ended."""

    def __init__(
        self, text: str, status_code: object = None, thrown: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(text)
        self.status_code = status_code  # of a model's API, by which a retry is decided
        self.thrown = thrown  # its `type`, `message` and `at`, for the run's record


class Paused(Exception):
    """The author's code called `interrupt()`."""

    def __init__(self, question: Any) -> None:
        self.question = question


class Node:
    """A project's Node process, which any thread or event loop may call."""

    def __init__(
        self, root: Path, files: Sequence[str], variables: Mapping[str, str], *, quiet: bool
    ) -> None:
        worker = f"node_modules/{PACKAGE}/runtime/worker.ts"
        self._command = [find_node(), "--enable-source-maps", "--import", "tsx", worker]
        self._root, self._files, self._quiet = root, files, quiet
        self._variables = {**variables, "TSX_DISABLE_CACHE": "1"}  # or it fills the temp folder
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._numbers = count(1)

    async def call(self, operation: str, handle: str | None, args: Any, serve: Serve | None = None) -> Any:
        """Call the author's code. `serve` does what it asks of the runtime meanwhile, in our context."""
        loop, inbox = asyncio.get_running_loop(), asyncio.Queue[Any]()

        def deliver(message: Any) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        request = {"id": next(self._numbers), "operation": operation, "handle": handle, "args": args}
        line, process = _line(request), self._running()
        process.begin(request["id"], line, deliver)
        errors: list[Exception] = []
        tasks: list[asyncio.Task[None]] = []

        async def answer(asked: Mapping[str, Any]) -> None:
            assert serve
            reply = {"id": asked["id"], "answer": asked["ask"]}
            try:
                process.send(_line(reply | {"result": await serve(asked["what"], asked.get("args"))}))
            except GraphBubbleUp as pause:  # it is not for the author's code to catch
                inbox.put_nowait(pause)
            except Exception as error:  # noqa: BLE001 - it is thrown in the author's code
                errors.append(error)
                facts = {"name": type(error).__name__, "status": getattr(error, "status_code", None)}
                process.send(_line(reply | {"error": facts | {"text": str(error), "token": len(errors)}}))

        has_ended = False
        try:
            while True:
                if isinstance(message := await inbox.get(), Exception):
                    raise message
                if "ask" in message:
                    tasks.append(loop.create_task(answer(message)))
                elif "log" in message:  # here, where the log knows the run
                    log.log(logging.WARNING if message["isWarning"] else logging.INFO, "%s", message["log"])
                elif "what" in message and serve:
                    await serve(message["what"], message.get("args"))
                else:
                    has_ended = True
                    if message.get("isBroken"):  # its modules didn't load; the next call tries afresh
                        process.stop()
                    return _outcome(message, errors)
        finally:
            process.end(request["id"], cancel=not has_ended)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def close(self) -> None:
        if self._process:
            self._process.stop()
            self._process.ended.wait()

    def _running(self) -> "_Process":
        with self._lock:
            if self._process is None or self._process.is_stopping:
                self._process = _Process(self._command, self._files, self._root, self._variables, self._quiet)
            return self._process


class _Process:
    def __init__(
        self, command: list[str], files: Sequence[str], root: Path, variables: dict[str, str], quiet: bool
    ) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        with theirs:
            self._child = Child(
                [*command, str(theirs.fileno()), *files],
                _watchdog,
                cwd=root,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        self.is_stopping, self.ended = False, threading.Event()
        self._quiet, self._is_wanted = quiet, True
        self._lock = threading.Lock()
        self._waiting: dict[int, Deliver] = {}
        self._cancelled: dict[int, threading.Timer] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # a busy Node must not block the sender
        self._last_errors: deque[str] = deque(maxlen=20)
        _spawn(self._relay, self._child.stdout, logging.INFO)
        self._stderr = _spawn(self._relay, self._child.stderr, logging.WARNING)
        for work in (self._write, self._read, self._wait):
            _spawn(work)

    def begin(self, number: int, line: bytes, deliver: Deliver) -> None:
        with self._lock:
            self._waiting[number] = deliver
            if self.ended.is_set():
                deliver(self._failure())
        self.send(line)

    def send(self, line: bytes) -> None:
        self._outbox.put(line)

    def end(self, number: int, *, cancel: bool) -> None:
        with self._lock:
            del self._waiting[number]
            if cancel and not self.is_stopping:
                timer = self._cancelled[number] = threading.Timer(STUCK_SECONDS, self._end_stuck)
                timer.daemon = True
                timer.start()
                self.send(_line({"id": number}))

    def stop(self) -> None:
        self.is_stopping, self._is_wanted = True, False
        self._child.kill()

    def _end_stuck(self) -> None:
        log.error("Node has been busy for %s s with a call that was cancelled. Ending it.", STUCK_SECONDS)
        self.stop()

    def _write(self) -> None:
        with suppress(OSError):
            while line := self._outbox.get():
                self._socket.sendall(line)

    def _wait(self) -> None:
        """A process that the author's code started may still hold the socket open."""
        self._child.wait()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        with suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            for line in lines:
                message = json.loads(line)
                with self._lock:
                    if "cancelled" in message:
                        self._cancelled.pop(message["id"]).cancel()
                    elif deliver := self._waiting.get(message["id"]):
                        deliver(message)
                    elif "ask" in message:
                        late = {"name": "Error", "text": "The call that this belongs to has ended."}
                        self.send(_line({"id": message["id"], "answer": message["ask"], "error": late}))
        self.is_stopping = True
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        self._child.end()
        self._stderr.join(1)
        self.send(b"")
        self._socket.close()
        with self._lock:
            if self._is_wanted and not self._quiet:
                log.error("%s The next call starts another.", self._failure())
            self.ended.set()
            for timer in self._cancelled.values():
                timer.cancel()
            for deliver in self._waiting.values():
                deliver(self._failure())

    def _failure(self) -> NodeError:
        unlogged = "".join(f"\n{line}" for line in self._last_errors if self._quiet)
        return NodeError(f"The project's Node process ended with {self._child.outcome}.{unlogged}")

    def _relay(self, stream: IO[bytes], level: int) -> None:
        with stream:
            while line := stream.readline(_LONGEST_LOG_LINE):
                text = line.decode(errors="replace").rstrip()
                if not self._quiet:
                    log.log(level, "%s", text)
                elif level > logging.INFO:
                    self._last_errors.append(text)


def _outcome(message: Mapping[str, Any], errors: Sequence[Exception]) -> Any:
    if "interrupt" in message:
        raise Paused(message["interrupt"])
    if not (error := message.get("error")):
        return message.get("result")
    if error.get("token"):
        raise errors[error["token"] - 1]
    failure = NodeError(error["text"], error.get("status"), error.get("thrown"))
    if error.get("stack"):
        failure.add_note(error["stack"])
        for line in error["stack"].splitlines():
            if "node_modules" not in line and "node:" not in line:
                log.warning("%s", line)
    raise failure


def _line(message: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value, fallback=str)

    try:
        return json.dumps(message, default=plain, allow_nan=False).encode() + b"\n"
    except ValueError as error:
        raise BenthicError(f"The run holds a value that can't be sent to Node: {error}") from error


def _spawn(work: Callable[..., None], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, name="node", daemon=True)
    thread.start()
    return thread
