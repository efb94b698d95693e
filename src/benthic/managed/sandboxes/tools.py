"""The shell tools, each passed on to the sandbox of the thread that calls it."""

from collections.abc import Mapping
from typing import Any

from benthic.agent.toolbox import compact_schema
from benthic.managed.call import current_call
from benthic.policy.actions import Action, Harmless, RunCommand
from benthic.tools.base import CallContext, Tool, ToolResult
from benthic.tools.shell_tools import DEFAULT_TIMEOUT, Execute, ExecuteArguments, ReadJob, StopJob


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
            del self.json_schema["properties"]["outside_sandbox"]
            self.json_schema["properties"]["timeout"]["description"] = f"Seconds, default {timeout}."

    def subject(self, args: Any) -> str:
        return args.command if isinstance(args, ExecuteArguments) else f"job {args.job_id}"

    def action(self, args: Any, context: CallContext) -> Action:
        """Asks nothing of the sandbox, so that a rejected call starts none."""
        return RunCommand(args.command, "") if isinstance(args, ExecuteArguments) else Harmless()

    def run(self, args: Any, context: CallContext) -> ToolResult:
        if isinstance(args, ExecuteArguments):
            args = args.model_copy(update={"timeout": args.timeout or self._timeout})
        sandbox = current_call.get().sandbox
        assert sandbox
        return sandbox().tools[self.name].run(args, context)
