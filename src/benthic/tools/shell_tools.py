"""`execute`, `read_job`, `write_job` and `stop_job`."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any, Literal, Protocol

from pydantic import Field

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line, visible
from benthic.policy.actions import Action, Harmless, RunCommand
from benthic.policy.modes import Access
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult
from benthic.tools.display import CommandEnd, Summary, summary
from benthic.tools.jobs import LOG_FULL, Jobs, state_of
from benthic.workspace.shell import CommandResult, Job, Output, Shell

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 3600
MAX_TYPED = 20_000
ANSWER_SECONDS = 30  # for a job to wait for input again
# Long enough for a mistyped background command to fail in its own result.
_BACKGROUND_START_SECONDS = 0.25
_NAME_OF_A_KEY = re.compile(r"(?i)\\(x[01].|u00[01].|0\d\d|[enr])|<?(\^|c-|ctrl[-+])[a-z]>?|<(enter|esc|cr)>")


class ConfinedCommands(Protocol):
    @property
    def shell(self) -> Shell:
        """Runs commands in the OS sandbox. It shares the plain shell's jobs."""

    def shell_with(self, access: Collection[Access]) -> Shell: ...

    def access_for(self, command: str, cwd: str, asked: Collection[Access]) -> frozenset[Access]: ...

    def hint(self, action: RunCommand, result: CommandResult) -> str: ...

    @property
    def is_on(self) -> bool: ...


def shell_tools(
    shell: Shell, cwd: str, confinement: ConfinedCommands | None = None, jobs: Jobs | None = None
) -> list[Tool[Any]]:
    jobs = jobs or Jobs(shell)
    return [Execute(shell, cwd, confinement, jobs), ReadJob(jobs), WriteJob(jobs, confinement), StopJob(jobs)]


@frozen
class Executed(ToolResult):
    printed: str = ""  # the output alone, without our remarks to the model
    exit_code: int | None = None


class ExecuteArguments(Arguments):
    command: str
    timeout: int | None = Field(
        None, ge=1, le=MAX_TIMEOUT, description=f"Seconds, default {DEFAULT_TIMEOUT}, up to {MAX_TIMEOUT}"
    )
    background: bool = Field(False, description="Start a job, such as a server")
    terminal: bool = Field(False, description="For an interactive program")
    needs: list[Literal["network", "git"]] | None = None
    outside_sandbox: str | None = Field(None, description="Only if a sandbox blocks it: why, for the user")


class Execute(Tool[ExecuteArguments]):
    name = "execute"
    description = "Run bash, with no stdin. `cd` lasts between calls; variables don't."
    arguments = ExecuteArguments
    runs_alone = True

    def __init__(
        self, shell: Shell, cwd: str, confinement: ConfinedCommands | None = None, jobs: Jobs | None = None
    ) -> None:
        self._shell = shell
        self._jobs = jobs or Jobs(shell)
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
        with self._jobs.detachable() as detach:
            result = shell.run(
                args.command,
                cwd=cwd,
                log_dir=context.log_dir,
                timeout=_BACKGROUND_START_SECONDS if args.background else timeout,
                cancelled=context.cancelled,
                on_output=context.report_output,
                background=args.background,
                terminal=args.terminal,
                detach=detach,
            )
        output = self._jobs.as_text(result.job_id, result.output, goes_on=result.job_id is not None)
        remarks = [_ending(result, timeout)]
        if result.job_id is not None:
            self._jobs.unread.add(result.job_id)
            remarks += [_how_it_goes_on(result, args, bool(detach and detach.is_set())), self._jobs.fate]
        if action.confined and self._confinement:
            remarks.append(self._confinement.hint(action, result))
        new_cwd = self._usable(shell, result.cwd)
        if new_cwd != result.cwd:
            remarks.append(_lost_folder(result.cwd, new_cwd))
        elif new_cwd != cwd:
            remarks.append(entered_folder(new_cwd, self._start))
        return Executed(
            _text(output, remarks),
            _display(result, output),
            failed=result.status != "background" and result.exit_code != 0,
            notes={self._note: new_cwd},
            ran_command=True,
            goes_on=result.status == "background",
            printed=output.text,
            exit_code=result.exit_code,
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
    wait: int = Field(0, ge=0, le=MAX_TIMEOUT, description="Seconds, for it to end")


class WriteJobArguments(JobArguments):
    text: str


class ReadJob(Tool[ReadJobArguments]):
    name = "read_job"
    description = "Get a job's state and new output."
    arguments = ReadJobArguments

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def subject(self, args: ReadJobArguments) -> str:
        return f"job {args.job_id}"

    def action(self, args: ReadJobArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: ReadJobArguments, context: CallContext) -> ToolResult:
        with self._jobs.reading(args.job_id):
            job, output = self._jobs.shell.read_job(args.job_id, args.wait, context.cancelled)
            return _job_result(self._jobs, job, output)


class WriteJob(Tool[WriteJobArguments]):
    name = "write_job"
    description = r"Type into a terminal job (\n is Enter, \u0003 Ctrl+C) and get its answer."
    arguments = WriteJobArguments
    runs_alone = True

    def __init__(self, jobs: Jobs, confinement: ConfinedCommands | None = None) -> None:
        self._jobs = jobs
        self._confinement = confinement

    def subject(self, args: WriteJobArguments) -> str:
        return f"job {args.job_id}: {visible(args.text.replace(chr(10), '⏎'))}"

    def action(self, args: WriteJobArguments, context: CallContext) -> Action:
        job = self._job(args.job_id)
        if len(args.text) > MAX_TYPED:
            raise BenthicError(f"At most {MAX_TYPED:,} characters can be typed. Put the text in a file.")
        if _NAME_OF_A_KEY.fullmatch(args.text):
            raise BenthicError(
                f"Not typed: {args.text} names a key. Send the key's own character, as one JSON escape: "
                r"\n for Enter, \u0003 for Ctrl+C, \u0004 for Ctrl+D, \u001b for Esc, \u001b[A for Up."
            )
        if not args.text:
            return Harmless()
        return RunCommand(args.text, job.cwd, job.confined, typed_into=job.command)

    def run(self, args: WriteJobArguments, context: CallContext) -> ToolResult:
        is_confined = isinstance(context.action, RunCommand) and context.action.confined
        shell = self._confinement.shell if is_confined and self._confinement else self._jobs.shell
        with self._jobs.reading(args.job_id):
            if not args.text:
                return _job_result(
                    self._jobs, *shell.read_job(args.job_id, ANSWER_SECONDS, context.cancelled)
                )
            job, output = shell.write_job(args.job_id, args.text, ANSWER_SECONDS, context.cancelled)
            return _job_result(self._jobs, job, output, args.text)

    def _job(self, job_id: int) -> Job:
        running = {job.id: job for job in self._jobs.shell.jobs() if job.status == "background"}
        if job_id in running and running[job_id].terminal:
            return running[job_id]
        if job_id in running:
            raise BenthicError(f"Job {job_id} has no terminal. Stop it, and execute it with terminal=true.")
        others = [f"{job.id} ({one_line(job.command, 40)})" for job in running.values() if job.terminal]
        raise BenthicError(
            f"Nothing was typed: job {job_id} is not running. read_job tells how it ended. "
            + (f"Jobs on a terminal: {', '.join(others)}." if others else "Start one with terminal=true.")
        )


class StopJob(Tool[JobArguments]):
    name = "stop_job"
    description = "End a job."
    arguments = JobArguments
    runs_alone = True

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def subject(self, args: JobArguments) -> str:
        return f"job {args.job_id}"

    def action(self, args: JobArguments, context: CallContext) -> Action:
        return Harmless()  # it can end only what the agent was allowed to start

    def run(self, args: JobArguments, context: CallContext) -> ToolResult:
        with self._jobs.reading(args.job_id):
            self._jobs.shell.stop_job(args.job_id)
            return _job_result(self._jobs, *self._jobs.shell.read_job(args.job_id, 0, context.cancelled))


def _ending(result: CommandResult, timeout: int) -> str:
    return {
        "exited": f"Exit code {result.exit_code}.",
        "timed_out": f"Timed out after {timeout} s and was stopped. Raise timeout, or use background.",
        "interrupted": "Interrupted before it finished.",
        "log_full": f"Stopped: {LOG_FULL}",
        "background": "",
    }[result.status]


def _how_it_goes_on(result: CommandResult, args: ExecuteArguments, by_user: bool) -> str:
    job = f"as job {result.job_id}"
    if result.status != "background":
        return f"Processes that it started go on {job}; use read_job or stop_job."
    if by_user:
        return f"The user moved it to the background {job}. Don't wait for it; you are told when it ends."
    if result.awaits_input:
        return f"Waiting for input {job}; use write_job or stop_job."
    if args.terminal:
        return f"Running {job}; use read_job, write_job or stop_job."
    if args.background:
        return f"Running {job}; use read_job or stop_job."
    return (
        f"Not finished after {result.seconds:.0f} s, so it goes on {job}; use read_job to wait, or stop_job."
    )


def _job_result(jobs: Jobs, job: Job, output: Output, typed: str = "") -> ToolResult:
    goes_on = job.status == "background"
    output = jobs.as_text(job.id, output, goes_on=goes_on)
    remarks = [f"Job {job.id} {state_of(job)}"]
    if not goes_on:
        jobs.unread.discard(job.id)
    elif typed and typed.isprintable() and output.text.endswith(typed[-20:]):
        remarks.append(r"Enter was not pressed; send \n for that.")
    return ToolResult(_text(output, remarks), _display(job, output), ran_command=True, goes_on=goes_on)


def entered_folder(folder: str, start: str) -> str:
    others = "" if folder == start else f". Other tools' paths still start in {visible(start)}"
    return f"Commands now run in {visible(folder)}{others}"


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
