"""`execute`, `read_job` and `stop_job`."""

from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any, Literal, Protocol

from pydantic import Field

from benthic.base.text import visible
from benthic.policy.actions import Action, Harmless, RunCommand
from benthic.policy.modes import Access
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult
from benthic.tools.display import CommandEnd, Summary, summary
from benthic.workspace.local_command import MAX_LOG_BYTES
from benthic.workspace.shell import CommandResult, Job, Output, Shell

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 3600
# Long enough for a mistyped background command to fail in its own result.
_BACKGROUND_START_SECONDS = 0.25


class ConfinedCommands(Protocol):
    @property
    def shell(self) -> Shell:
        """Runs commands in the OS sandbox. It shares the plain shell's jobs."""

    def shell_with(self, access: Collection[Access]) -> Shell: ...

    def access_for(self, command: str, cwd: str, asked: Collection[Access]) -> frozenset[Access]: ...

    def hint(self, action: RunCommand, result: CommandResult) -> str: ...

    @property
    def is_on(self) -> bool: ...


def shell_tools(shell: Shell, cwd: str, confinement: ConfinedCommands | None = None) -> list[Tool[Any]]:
    return [Execute(shell, cwd, confinement), ReadJob(shell), StopJob(shell)]


class ExecuteArguments(Arguments):
    command: str
    timeout: int | None = Field(
        None, ge=1, le=MAX_TIMEOUT, description=f"Seconds, default {DEFAULT_TIMEOUT}. Not for background."
    )
    background: bool = Field(False, description="Start a job, such as a server, and return at once.")
    needs: list[Literal["network", "git"]] | None = Field(None, description="Access to add in a sandbox.")
    outside_sandbox: str | None = Field(
        default=None,
        description="Only if a sandbox blocks the command: why it must run outside. The user is asked.",
    )


class Execute(Tool[ExecuteArguments]):
    name = "execute"
    description = (
        "Run a bash command, with no stdin or terminal. `cd` lasts between calls; variables don't. "
        "Long output is cut in the middle and saved whole to a file."
    )
    arguments = ExecuteArguments
    runs_alone = True

    def __init__(self, shell: Shell, cwd: str, confinement: ConfinedCommands | None = None) -> None:
        self._shell = shell
        self._confinement = confinement
        self._start = cwd
        self._note = Note.FOLDER.key(cwd)  # a thread that is resumed elsewhere starts afresh

    def subject(self, args: ExecuteArguments) -> str:
        return args.command

    def action(self, args: ExecuteArguments, context: CallContext) -> RunCommand:
        why_outside = (args.outside_sandbox or "").strip() or None
        confined = bool(self._confinement and self._confinement.is_on and not why_outside)
        cwd = self._usable(self._shell_for(confined), self._remembered(context))
        access = frozenset[Access]()
        if confined and self._confinement:
            access = self._confinement.access_for(args.command, cwd, list(map(Access, args.needs or ())))
        return RunCommand(args.command, cwd, confined, why_outside, access)

    def preview(self, args: ExecuteArguments, context: CallContext) -> Summary | None:
        cwd = self._remembered(context)
        return None if cwd == self._start else summary(f"in {cwd.removeprefix(self._start + '/')}/")

    def run(self, args: ExecuteArguments, context: CallContext) -> ToolResult:
        # The mode may have changed since the gate's verdict, which holds only for the action that it saw.
        action = context.action if isinstance(context.action, RunCommand) else self.action(args, context)
        access = action.access if action is context.action else ()  # only what the gate has judged
        shell, remembered = self._shell_for(action.confined, access), self._remembered(context)
        cwd = self._usable(shell, remembered)
        if cwd != remembered:
            # An `rm -r *` that was meant for the lost folder must not run in another one.
            text = f"{_lost_folder(remembered, cwd)} The command was not run; send it again if it fits there."
            return ToolResult(text, failed=True, notes={self._note: cwd})

        timeout = args.timeout or DEFAULT_TIMEOUT
        result = shell.run(
            args.command,
            cwd=cwd,
            log_dir=context.log_dir,
            timeout=_BACKGROUND_START_SECONDS if args.background else timeout,
            cancelled=context.cancelled,
            on_output=context.report_output,
            background=args.background,
        )
        remarks = [_ending(result, timeout)]
        if result.job_id is not None:
            what = "Running" if result.status == "background" else "Processes that it started go on"
            remarks.append(f"{what} as job {result.job_id}; use read_job or stop_job.")
        if action.confined and self._confinement:
            remarks.append(self._confinement.hint(action, result))
        new_cwd = self._usable(shell, result.cwd)
        if new_cwd != result.cwd:
            remarks.append(_lost_folder(result.cwd, new_cwd))
        elif new_cwd != cwd:
            remarks.append(f"The working folder is now {visible(new_cwd)}")
        return ToolResult(
            _text(result.output, remarks),
            _display(result, result.output),
            failed=result.status != "background" and result.exit_code != 0,
            notes={self._note: new_cwd},
            ran_command=True,
        )

    def _shell_for(self, confined: bool, access: Collection[Access] = ()) -> Shell:
        return self._confinement.shell_with(access) if confined and self._confinement else self._shell

    def _remembered(self, context: CallContext) -> str:
        return context.recall(self._note) or self._start

    def _usable(self, shell: Shell, folder: str) -> str:
        candidates = [folder, self._start, *map(str, PurePosixPath(self._start).parents)]
        return next(filter(shell.is_folder, candidates), "/")


class JobArguments(Arguments):
    job_id: int


class ReadJobArguments(JobArguments):
    wait: int = Field(0, ge=0, le=MAX_TIMEOUT, description="Seconds to wait for the job to end.")


class ReadJob(Tool[ReadJobArguments]):
    name = "read_job"
    description = "Get a background job's state and its output since the last read."
    arguments = ReadJobArguments

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def subject(self, args: ReadJobArguments) -> str:
        return f"job {args.job_id}"

    def action(self, args: ReadJobArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: ReadJobArguments, context: CallContext) -> ToolResult:
        return _job_result(*self._shell.read_job(args.job_id, args.wait, context.cancelled))


class StopJob(Tool[JobArguments]):
    name = "stop_job"
    description = "End a background job and get its last output."
    arguments = JobArguments
    runs_alone = True

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def subject(self, args: JobArguments) -> str:
        return f"job {args.job_id}"

    def action(self, args: JobArguments, context: CallContext) -> Action:
        return Harmless()  # it can end only what the agent was allowed to start

    def run(self, args: JobArguments, context: CallContext) -> ToolResult:
        self._shell.stop_job(args.job_id)
        return _job_result(*self._shell.read_job(args.job_id, 0, context.cancelled))


_LOG_FULL = f"its output passed the log's limit of {MAX_LOG_BYTES // 1_000_000} MB or filled the disk."


def _ending(result: CommandResult, timeout: int) -> str:
    return {
        "exited": f"Exit code {result.exit_code}.",
        "timed_out": f"Timed out after {timeout} s and was stopped. Raise timeout, or use background.",
        "interrupted": "Interrupted before it finished.",
        "log_full": f"Stopped: {_LOG_FULL}",
        "background": "",
    }[result.status]


def _job_result(job: Job, output: Output) -> ToolResult:
    state = {
        "background": f"is running, for {job.seconds:.0f} s so far.",
        "exited": "has ended." if job.exit_code is None else f"ended with exit code {job.exit_code}.",
        "log_full": f"was stopped: {_LOG_FULL}",
    }.get(job.status, "was stopped.")
    return ToolResult(_text(output, [f"Job {job.id} {state}"]), _display(job, output), ran_command=True)


def _lost_folder(lost: str, fallback: str) -> str:
    return f"The working folder {visible(lost)} is gone or can't be entered. It is now {visible(fallback)}."


def _text(output: Output, remarks: list[str]) -> str:
    lines = [output.text.removesuffix("\n") or "(no output)"]
    return "\n".join(lines + [f"[{remark}]" for remark in remarks if remark])


def _display(end: CommandResult | Job, output: Output) -> CommandEnd:
    return {
        "kind": "command",
        "status": "interrupted" if end.status == "log_full" else end.status,
        "exit_code": end.exit_code,
        "seconds": round(end.seconds, 3),
        "tail": "\n".join(output.text[-1000:].splitlines()[-5:]),
        "log": output.log,
    }
