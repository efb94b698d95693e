"""A served agent's file and shell tools. Each goes to the mounts or the sandbox of the call in progress."""

import errno
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from benthic.agent.toolbox import compact_schema
from benthic.base.errors import BenthicError
from benthic.managed.call import current_call
from benthic.managed.judge import PathRules
from benthic.managed.mounts import MEMORY, is_mounted
from benthic.policy.actions import Action, Harmless, Read, RunCommand, Write
from benthic.tools.base import CallContext, Tool, ToolResult, WrappedTool
from benthic.tools.file_tools import file_tools
from benthic.tools.knowledge_tools import strictly
from benthic.tools.shell_tools import DEFAULT_TIMEOUT, Execute, ExecuteArguments, ReadJob, StopJob
from benthic.workspace.files import Deadline, Entry, Files, MountedFiles


def served_file_tools(permissions: PathRules) -> list[Tool[Any]]:
    return [_KeepsUnreadMemory(tool) for tool in file_tools(ServedFiles(permissions))]


class _KeepsUnreadMemory(WrappedTool):
    """Another thread may have added to a memory file, so only one that was read whole can be overwritten."""

    def run(self, args: Any, context: CallContext) -> ToolResult:
        if isinstance(context.action, Read | Write) and context.action.path.startswith(MEMORY):
            context = strictly(context, context.action.path)
        return self.inner.run(args, context)


class ServedFiles(MountedFiles):
    """Sends each path to the current call's mounts or sandbox, and keeps searches from what is off limits."""

    cwd = "/."  # no path starts with this, so that tools show each one whole

    def __init__(self, permissions: PathRules) -> None:
        self._permissions = permissions

    def resolve(self, path: str) -> str:
        call = current_call.get()
        plain = call.mounts.resolve(path)
        if call.sandbox is None or (path.startswith("/") and is_mounted(plain)):
            return plain
        resolved = call.sandbox().files.resolve(path)
        if is_mounted(resolved):
            raise BenthicError(
                f"{path} leads to {resolved}, which is not in the sandbox. Name it by that path."
            )
        return resolved

    def store_of(self, path: str) -> Files:
        call = current_call.get()
        return call.mounts if call.sandbox is None or is_mounted(path) else call.sandbox().files

    def entries(self, folder: str) -> list[Entry]:
        found = self.store_of(folder).entries(folder)
        return [entry for entry in found if self._mode(posixpath.join(folder, entry.name)) != "deny"]

    def read(self, path: str) -> Iterator[bytes]:
        # A search meets links that the gate has not seen.
        if (
            self._permissions.rules
            and (target := self.resolve(path)) != path
            and self._mode(target) != "allow"
        ):
            raise PermissionError(errno.EACCES, "This agent has no permission to read it", path)
        return self.store_of(path).read(path)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        def checked(before: bytes | None) -> bytes:
            if before is not None and self._mode(path) == "deny":  # an edit's result would quote it
                raise BenthicError(f"This agent has no permission to read {path}, so it can't change it.")
            return change(before)

        self.store_of(path).update(path, checked)

    def walk(self, folder: str, deadline: Deadline) -> Iterator[str]:
        # The gate judged only the folder. If it asked about that, the answer covers what is in it.
        shown = {"allow", self._mode(folder)}
        names = self.store_of(folder).walk(folder, deadline)
        return (name for name in names if self._mode(posixpath.join(folder, name)) in shown)

    def _mode(self, path: str) -> str:
        return self._permissions.mode("read", path)


def sandbox_tools(options: Mapping[str, Any]) -> list[Tool[Any]]:
    return [
        _InSandbox(kind, options.get("default_timeout", DEFAULT_TIMEOUT))
        for kind in (Execute, ReadJob, StopJob)
    ]


class _InSandbox(Tool[Any]):
    def __init__(self, kind: type[Tool[Any]], timeout: int) -> None:
        self.name, self.description, self.arguments = kind.name, kind.description, kind.arguments
        self.runs_alone = kind.runs_alone
        self._timeout = timeout
        if self.arguments is ExecuteArguments:
            self.json_schema = compact_schema(ExecuteArguments)
            del self.json_schema["properties"]["terminal"]  # typing would pass an author's guards on execute
            del self.json_schema["properties"]["outside_sandbox"], self.json_schema["properties"]["needs"]
            self.json_schema["properties"]["timeout"]["description"] = f"Seconds, default {timeout}."

    def subject(self, args: Any) -> str:
        return args.command if isinstance(args, ExecuteArguments) else f"job {args.job_id}"

    def action(self, args: Any, context: CallContext) -> Action:
        """Asks nothing of the sandbox, so that a rejected call starts none."""
        return RunCommand(args.command, "") if isinstance(args, ExecuteArguments) else Harmless()

    def run(self, args: Any, context: CallContext) -> ToolResult:
        if isinstance(args, ExecuteArguments):
            args = args.model_copy(update={"timeout": args.timeout or self._timeout, "terminal": False})
        sandbox = current_call.get().sandbox
        assert sandbox
        return sandbox().tools[self.name].run(args, context)
