"""A session's language servers: when they start and end, and what they add to a tool's result.

A server runs the project's code, so it starts only in the OS sandbox, with no network and no leave to write.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.base.text import counted, one_line
from benthic.confine.policy import ConfinementSettings
from benthic.confine.sandbox import OsSandbox
from benthic.lsp.checker import Checker, Edit, NewError, texts_of
from benthic.lsp.programs import LANGUAGES, Language, are_wanted, installed
from benthic.policy.actions import Patch, Read, writes_in
from benthic.settings.load import Settings
from benthic.tools.base import CallContext, Tool, ToolResult, WrappedTool
from benthic.workspace.files import is_inside

if TYPE_CHECKING:
    from benthic.lsp.client import Client

WAIT_SECONDS = 0.8
MAX_LISTED = 10
_MAX_WAITING = 20  # tasks for one server; past that it has hung, and more would only fill memory
_WRAPPED = ("read_file", "write_file", "edit_file", "apply_patch", "execute")
Task = Callable[[Checker], None]


class Launcher:
    """Starts servers in one sandbox. `close` ends them, from any thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._watchdog = self._resources.enter_context(closing(Watchdog()))
        self._sandbox: OsSandbox | None = None
        self.root = settings.project.root
        self.closed = threading.Event()

    def start(self, language: Language) -> "Client":
        from benthic.lsp.client import Client  # loads the protocol's types

        root, command = self.root, installed(language, self._settings) or ()
        if any(folder.resolve().is_relative_to(root) for folder in (self._settings.paths.home, Path("/tmp"))):
            raise BenthicError(f"It would have to read all of {root}. Start in a project's own folder.")
        with self._lock:
            if self.closed.is_set():
                raise BenthicError("The session has ended.")
            if self._sandbox is None:
                sandbox = OsSandbox(self._settings, ConfinementSettings(writable=(), network=False), ())
                self._sandbox = self._resources.enter_context(closing(sandbox))
            wrapper = self._sandbox.for_reading()
            env = {**wrapper.env, "CARGO_TARGET_DIR": f"{wrapper.env['TMPDIR']}/target"}
            client = Client(language, [*wrapper.argv, *command], root, env, self._watchdog)
            self._resources.callback(client.close)
        client.initialize()
        return client

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self._resources.close()


class _Server:
    """Does all that concerns one server in a thread of its own, so that a hang holds up nothing else."""

    def __init__(self, language: Language, launcher: Launcher, notices: list[str]) -> None:
        self._language = language
        self._launcher = launcher
        self._notices = notices
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix=language.name)
        self._room = threading.Semaphore(_MAX_WAITING)
        self._client: Client | None = None
        self._checker: Checker | None = None
        self._is_broken = False
        self._lock = threading.Lock()
        self._untold: list[NewError] = []
        self.last_check: Future[None] | None = None

    def submit(self, task: Task) -> Future[None] | None:
        has_room = not self._is_broken and self._room.acquire(blocking=False)
        return self._worker.submit(self._run, task) if has_room else None

    def check(self, edit: Edit) -> Future[None] | None:
        """Returns what to wait for, which is nothing while the server is behind."""

        def check(checker: Checker) -> None:
            for error in checker.check(edit, self.take_errors()):
                with self._lock:
                    self._untold.append(error)

        is_behind = self.last_check is not None and not self.last_check.done()
        self.last_check = self.submit(check) or self.last_check
        return None if is_behind else self.last_check

    def take_errors(self) -> list[NewError]:
        with self._lock:
            errors, self._untold = self._untold, []
        return errors

    def _run(self, task: Task) -> None:
        language, launcher = self._language, self._launcher
        try:
            if self._is_broken:
                return
            if self._checker is None:
                self._client = launcher.start(language)
                self._checker = Checker(self._client, language, launcher.root, launcher.closed)
            task(self._checker)
        except Exception as error:  # noqa: BLE001 - whatever a server does, the edit stands
            self._is_broken = True
            if self._client:
                self._client.close()
            cause = one_line(str(error), 600)
            self._notices.append(f"The {language.name} language server is off for this session. {cause}")
        finally:
            self._room.release()


class LanguageServers:
    def __init__(self, settings: Settings, *, remote: bool = False) -> None:
        """Costs nothing until a file is read or edited."""
        self._settings = settings
        self._notices: list[str] = []
        self._is_on = are_wanted(settings) and not remote
        self._launcher = Launcher(settings)
        self._lock = threading.Lock()
        self._servers: dict[Language, _Server | None] = {}

    def wrap(self, tool: Tool[Any]) -> Tool[Any]:
        return _ReportsErrors(tool, self) if self._is_on and tool.name in _WRAPPED else tool

    def close(self) -> None:
        self._launcher.close()

    def take_notice(self) -> str | None:
        """For the user, once for each server that failed."""
        return self._notices.pop(0) if self._notices else None

    def served(self, paths: Sequence[str]) -> dict[str, str]:
        """The text of those files that an installed server would check."""
        root = str(self._settings.project.root)
        inside = [path for path in paths if is_inside(path, root) and not is_secret(path)]
        return texts_of(
            [path for path in inside if any(each.id_of(path) and self._server(each) for each in LANGUAGES)]
        )

    def warm(self, texts: Mapping[str, str]) -> None:
        for language, server in self._in_use():
            if own := _of(language, texts):
                server.submit(partial(Checker.warm, texts=own))

    def follow_disk(self) -> None:
        for _, server in self._in_use():
            server.submit(Checker.follow_disk)

    def check(self, edit: Edit, give_up: float) -> None:
        """Have an edit checked, and wait for that until the monotonic clock reaches `give_up`."""
        checks = []
        for language, server in self._in_use():
            own = replace(edit, before=_of(language, edit.before), after=_of(language, edit.after))
            if own.before != own.after and (check := server.check(own)):
                checks.append(check)
        wait(checks, max(0, give_up - time.monotonic()))

    def report(self, call_id: str) -> Iterator[str]:
        """List the errors found since the last report, in files that have not changed again."""
        errors = [each for _, server in self._in_use() for each in server.take_errors()]
        now = texts_of(list({each.path for each in errors}))
        errors = [each for each in errors if now.get(each.path) == each.text]
        cwd = os.path.join(self._settings.project.user_cwd, "")
        for cause, is_own in (("This edit", True), ("An earlier edit", False)):
            if listed := [each for each in errors if (each.call_id == call_id) == is_own]:
                yield f"{cause} introduced {counted(len(listed), 'error')}:"
            for each in listed[:MAX_LISTED]:
                message = one_line(" ".join(each.message.split()), 300)
                yield f"{each.path.removeprefix(cwd)}:{each.line}: {message}"
            if len(listed) > MAX_LISTED:
                yield f"and {len(listed) - MAX_LISTED:,} more"

    def _in_use(self) -> list[tuple[Language, _Server]]:
        with self._lock:
            return [(language, server) for language, server in self._servers.items() if server]

    def _server(self, language: Language) -> _Server | None:
        with self._lock:
            if language not in self._servers:
                is_installed = installed(language, self._settings)
                self._servers[language] = (
                    _Server(language, self._launcher, self._notices) if is_installed else None
                )
            return self._servers[language]


def try_servers(settings: Settings) -> Iterator[tuple[bool, str]]:
    """Start each installed server as a session would. Gives whether all is well, and what was found."""
    if not are_wanted(settings):
        yield True, "Language servers are turned off."
        return
    for language in LANGUAGES:
        if not (command := installed(language, settings)):
            yield True, f"{language.name}: no server. Install {language.package} to have edits checked."
            continue
        with closing(Launcher(settings)) as launcher:
            try:
                launcher.start(language)
            except Exception as error:  # noqa: BLE001 - whatever a server does is a finding
                yield False, f"{language.name}: {command[0]} can't start. {one_line(str(error), 600)}"
            else:
                yield True, f"{language.name}: {command[0]} started in the sandbox."


def _of(language: Language, texts: Mapping[str, str]) -> dict[str, str]:
    return {path: text for path, text in texts.items() if language.id_of(path)}


class _ReportsErrors(WrappedTool):
    def __init__(self, inner: Tool[Any], servers: LanguageServers) -> None:
        super().__init__(inner)
        self._servers = servers

    def run(self, args: Any, context: CallContext) -> ToolResult:
        servers, action = self._servers, context.action
        paths = [write.path for write in writes_in(action)]
        before = servers.served(paths)
        result = self.inner.run(args, context)
        give_up = time.monotonic() + WAIT_SECONDS
        if isinstance(action, Read):
            servers.warm(servers.served([action.path]))
        elif result.changed:
            moves = action.writes if isinstance(action, Patch) else ()
            sources = {each.path: each.source for each in moves if each.source}
            servers.check(Edit(context.call_id, before, servers.served(paths), sources), give_up)
        elif result.ran_command:
            servers.follow_disk()
        return replace(result, text="\n".join([result.text, *servers.report(context.call_id)]))
