"""A connection to one language server. Its methods block, and one thread at a time may call them.

Errors are always asked for. Those that a server pushes come in several rounds, with no sign of the last.
"""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, cast

from lsprotocol import types
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import StdoutWriter, run
from pygls.protocol import JsonRPCProtocol

from benthic.base.children import Child, Watchdog
from benthic.base.errors import BenthicError
from benthic.lsp.programs import Language

ANSWER_SECONDS = 120
_TSSERVER = "typescript.tsserverRequest"
_ASK_AGAIN = (types.LSPErrorCodes.ServerCancelled, types.LSPErrorCodes.ContentModified)
_CAPABILITIES = {
    "textDocument": {"diagnostic": {"dynamicRegistration": True}, "publishDiagnostics": {}},
    "workspace": {"configuration": True, "didChangeWatchedFiles": {"dynamicRegistration": True}},
    "experimental": {"serverStatusNotification": True},
}


class Problem(NamedTuple):
    line: int  # from 0
    message: str


class _Protocol(JsonRPCProtocol):
    def structure_message(self, data: dict[str, Any]) -> Any:
        """pygls drops a request that has no parameters."""
        return super().structure_message(
            {"params": None} | data if {"jsonrpc", "method"} <= data.keys() else data
        )


class Client:
    def __init__(
        self,
        language: Language,
        command: Sequence[str],
        root: Path,
        env: Mapping[str, str],
        watchdog: Watchdog,
    ) -> None:
        self._language = language
        self._root = root
        self._texts: dict[str, str] = {}  # of the open documents
        self._version = 0
        self._closing = threading.Lock()
        self._speaks_tsserver = False
        self._loaded: Future[None] = Future()
        self._ended: Future[None] = Future()
        self._log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        self._process = Child(
            command,
            watchdog,
            cwd=root,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        client = JsonRPCClient(_Protocol)
        client.feature(types.WORKSPACE_CONFIGURATION)(
            lambda params: [self._configuration(getattr(item, "section", "")) for item in params.items]
        )
        for request in (types.CLIENT_REGISTER_CAPABILITY, types.CLIENT_UNREGISTER_CAPABILITY):
            client.feature(request)(lambda params: None)
        client.feature(types.WORKSPACE_DIAGNOSTIC_REFRESH)(lambda params: None)
        client.feature("experimental/serverStatus")(lambda params: self._note_status(params))
        self._protocol = client.protocol
        self._protocol.set_writer(StdoutWriter(cast(BinaryIO, self._process.stdin)))
        threading.Thread(target=self._listen, name="language server", daemon=True).start()

    def initialize(self) -> None:
        uri = self._root.as_uri()
        answer = self._request(
            types.INITIALIZE,
            processId=None,  # ours can't be seen from the sandbox, and a server would take us for dead
            rootUri=uri,
            workspaceFolders=[{"uri": uri, "name": self._root.name}],
            capabilities=_CAPABILITIES,
            initializationOptions=self._language.options,
        )
        commands = getattr(answer.capabilities, "executeCommandProvider", None)
        self._speaks_tsserver = _TSSERVER in getattr(commands, "commands", ())
        self._notify(types.INITIALIZED)
        if getattr(getattr(answer, "serverInfo", None), "name", "") != "rust-analyzer":
            self._loaded.set_result(None)

    def show(self, texts: Mapping[str, str]) -> None:
        """Have exactly these documents open, whatever the disk holds."""
        for path in self._texts.keys() - texts.keys():
            self._notify(types.TEXT_DOCUMENT_DID_CLOSE, textDocument={"uri": _uri(path)})
        for path, text in texts.items():
            self._version += 1
            document = {"uri": _uri(path), "version": self._version}
            if path not in self._texts:
                document |= {"languageId": self._language.id_of(path), "text": text}
                self._notify(types.TEXT_DOCUMENT_DID_OPEN, textDocument=document)
            elif text != self._texts[path]:
                self._notify(
                    types.TEXT_DOCUMENT_DID_CHANGE, textDocument=document, contentChanges=[{"text": text}]
                )
        self._texts = dict(texts)

    def tell_of_disk(self, before: Mapping[str, object], after: Mapping[str, object]) -> None:
        """Tell the server which files changed on disk. Both give a version for each path."""

        def kind(path: str) -> types.FileChangeType:
            if path not in before:
                return types.FileChangeType.Created
            return types.FileChangeType.Changed if path in after else types.FileChangeType.Deleted

        changes = [
            {"uri": _uri(path), "type": kind(path)}
            for path in before.keys() | after.keys()
            if before.get(path) != after.get(path)
        ]
        if changes:
            self._notify(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, changes=changes)

    def errors(self, path: str) -> list[Problem] | None:
        """A file's errors. None if the server can't tell, as for a file that belongs to no package."""
        self._await(self._loaded)  # until then rust-analyzer answers that there are none
        try:
            if self._speaks_tsserver:
                return [*self._from_tsserver("syntactic", path), *self._from_tsserver("semantic", path)]
            report = self._request(types.TEXT_DOCUMENT_DIAGNOSTIC, textDocument={"uri": _uri(path)})
        except JsonRpcException as error:
            if error.code == types.ErrorCodes.MethodNotFound:
                raise BenthicError("It is too old to be asked for a file's errors. Update it.") from None
            return None
        return [
            Problem(each.range.start.line, each.message)
            for each in report.items or ()
            if getattr(each, "severity", 1) == types.DiagnosticSeverity.Error
        ]

    def close(self) -> None:
        """Any thread may call this. A server has nothing to save, so it is not asked to stop."""
        if not self._closing.acquire(blocking=False):  # its ID may be another's by now
            return
        self._process.end()
        self._log.close()
        with suppress(OSError):
            cast(BinaryIO, self._process.stdin).close()

    def _from_tsserver(self, kind: str, path: str) -> list[Problem]:
        arguments = [f"{kind}DiagnosticsSync", {"file": _uri(path)}]
        answer = self._request(types.WORKSPACE_EXECUTE_COMMAND, command=_TSSERVER, arguments=arguments)
        found = getattr(answer, "body", ())
        return [Problem(each.start.line - 1, each.text) for each in found if each.category == "error"]

    def _configuration(self, section: str) -> Mapping[str, Any]:
        python = self._root / ".venv/bin/python"
        if section == "python" and python.exists():
            return {"pythonPath": str(python)}
        return self._language.options if section in self._language.commands else {}

    def _note_status(self, status: Any) -> None:
        if self._loaded.done() or not status.quiescent:
            return
        if status.health == "error":
            self._loaded.set_exception(BenthicError(" ".join(status.message.split())))
        else:
            self._loaded.set_result(None)

    def _listen(self) -> None:
        try:
            with cast(BinaryIO, self._process.stdout) as output:
                run(threading.Event(), output, self._protocol)
        finally:
            self._ended.set_result(None)

    def _notify(self, method: str, **params: Any) -> None:
        with suppress(BrokenPipeError):  # the next request says why
            self._protocol.notify(method, params)

    def _request(self, method: str, **params: Any) -> Any:
        give_up = time.monotonic() + ANSWER_SECONDS
        while True:
            try:
                return self._await(self._protocol.send_request(method, params))
            except BrokenPipeError:
                return self._await(Future())
            except JsonRpcException as error:
                if error.code not in _ASK_AGAIN or time.monotonic() > give_up:
                    raise
            time.sleep(0.02)

    def _await(self, answer: Future[Any]) -> Any:
        wait([answer, self._ended], ANSWER_SECONDS, FIRST_COMPLETED)
        if answer.done():
            return answer.result()
        if not self._ended.done():
            raise BenthicError(f"It gave no answer in {ANSWER_SECONDS} seconds.")
        said = os.pread(self._log.fileno(), 300, 0).decode(errors="replace")
        cause = said.strip().partition("\n\n")[0]  # a backtrace may follow
        raise BenthicError(f"It ended. {' '.join(cause.split())}")


def _uri(path: str) -> str:
    return Path(path).as_uri()
