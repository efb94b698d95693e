"""A `Shell` whose commands run in the sandbox, and its tie to the gate's mode."""

import copy
import os
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.confine import blocks
from benthic.confine.git_folder import OpenGitFolder
from benthic.confine.policy import confinement_settings
from benthic.confine.repositories import PostCommandCheck
from benthic.confine.sandbox import OsSandbox
from benthic.policy.actions import RunCommand
from benthic.policy.gate import Gate
from benthic.policy.grants import known_needs
from benthic.policy.modes import Access, Mode
from benthic.settings.load import Settings
from benthic.workspace.local_shell import LocalShell
from benthic.workspace.shell import CommandResult, Job, KeptJob, Output


class ConfinedShell:
    def __init__(self, plain: LocalShell, settings: Settings, also_config: Sequence[Path] = ()) -> None:
        """Costs nothing until `start`."""
        self._plain = plain
        self._settings = settings
        self._also_config = also_config
        self._sandbox: OsSandbox | None = None
        self.problem: str | None = None  # why `start` failed, and the fix
        self._access: Collection[Access] = ()
        self._open_git: dict[OpenGitFolder, int | None] = {}  # each with the job that still has it
        self._settling = threading.Lock()

    def granting(self, access: Collection[Access]) -> "ConfinedShell":
        """The same shell, for a command that gets more."""
        shell = copy.copy(self)
        shell._access = access
        return shell

    @property
    def can_open_git(self) -> bool:
        return self._started().git_folders() is not None

    @property
    def ready(self) -> bool:
        return self._sandbox is not None

    @property
    def has_network(self) -> bool:
        return self._started().base.network

    def start(self) -> None:
        """Raises for bad settings or an unfit project. A machine that can't confine only sets `problem`."""
        if self.ready:
            return
        folders = (self._settings.project.root, *self._settings.added_dirs)
        for kept, name in (
            (self._settings.paths.home, "your whole home folder"),
            (Path("/tmp"), "all of /tmp"),
        ):
            if project := next(filter(kept.resolve().is_relative_to, folders), None):
                raise BenthicError(
                    f"Confined mode lets commands change the project, and {project} holds {name}. "
                    "Start in a project's own folder, or choose another mode."
                )
        options = confinement_settings(self._settings)
        try:
            self._sandbox = OsSandbox(self._settings, options, self._also_config)
            self.problem = None
        except BenthicError as error:
            self.problem = str(error)
        except OSError as error:
            self.problem = f"{error.strerror}: {error.filename}."

    def run(
        self,
        command: str,
        *,
        cwd: str,
        log_dir: Path,
        timeout: float,
        cancelled: threading.Event,
        on_output: Callable[[str], None],
        background: bool = False,
        terminal: bool = False,
        detach: threading.Event | None = None,
    ) -> CommandResult:
        sandbox = self._started()
        wrapper, check, opened = sandbox.prepare(cwd, self._access)
        job_id = None
        try:
            result = self._plain.run(
                command,
                cwd=cwd,
                log_dir=log_dir,
                timeout=timeout,
                cancelled=cancelled,
                on_output=on_output,
                background=background,
                terminal=terminal,
                detach=detach,
                wrapper=wrapper,
            )
            job_id = result.job_id
        finally:
            if opened:
                self._open_git[opened] = job_id
            remarks = self._settle(sandbox, check)
        text = result.output.text
        if remarks:
            on_output(remarks)
            text += ("\n" if text[-1:] not in "\n" else "") + remarks
        # By the host's name, a private folder is the same place for a later command that is not confined.
        return replace(result, output=replace(result.output, text=text), cwd=sandbox.base.on_host(result.cwd))

    def _settle(self, sandbox: OsSandbox, check: PostCommandCheck) -> str:
        return "".join(f"[{remark}]\n" for remark in (*self._settle_git(), *sandbox.settle(check)))

    def _settle_git(self) -> list[str]:
        """A job keeps git's folder, so that is checked after each command until the job has ended."""
        remarks = []
        with self._settling:
            for opened, job_id in list(self._open_git.items()):
                has_ended = not any(job.id == job_id and job.status == "background" for job in self.jobs())
                remarks += opened.settle()
                if has_ended:
                    del self._open_git[opened]
                    opened.close()
        return remarks

    def is_folder(self, path: str) -> bool:
        return self._plain.is_folder(path) and self._started().base.shows(os.path.realpath(path))

    def protects(self, path: str) -> bool:
        """Whether this is a program that commands may not change, since it runs outside the sandbox."""
        return self._sandbox is not None and self._sandbox.protects(path)

    def hidden_in_project(self) -> list[str]:
        """The files that commands can't read. If listing them fails, the next command says why."""
        try:
            return self._started().hidden_in_project()
        except (BenthicError, OSError):
            return []

    def jobs(self) -> list[Job]:
        return self._plain.jobs()

    def read_job(self, job_id: int, wait: float, cancelled: threading.Event) -> tuple[Job, Output]:
        return self._plain.read_job(job_id, wait, cancelled)

    def write_job(
        self, job_id: int, text: str, wait: float, cancelled: threading.Event
    ) -> tuple[Job, Output]:
        sandbox = self._started()
        check = sandbox.prepare(sandbox.base.cwd)[1]
        try:
            job, output = self._plain.write_job(job_id, text, wait, cancelled)
        finally:
            remarks = self._settle(sandbox, check)
        return job, replace(output, text=output.text + remarks)

    def keep_jobs(self) -> list[KeptJob]:
        self._settle_git()
        if self._open_git:
            raise BenthicError("One can write to git's folder, which is safe only while we check it.")
        if kept := self._plain.keep_jobs():
            self._started().keep_folders()
        return kept

    def stop_job(self, job_id: int) -> None:
        self._plain.stop_job(job_id)

    def close(self) -> None:
        self._plain.close()
        self._settle_git()
        if self._sandbox:
            self._sandbox.close()

    def _started(self) -> OsSandbox:
        if self._sandbox is None:
            raise BenthicError("The sandbox has not started, so the command was not run.")
        return self._sandbox


class Confinement:
    def __init__(self, shell: ConfinedShell, gate: Gate, *, has_hooks: bool, resumed: bool) -> None:
        self.shell = shell
        self._gate = gate
        self._must_tell_of_hooks = has_hooks
        self._notice: str | None = None
        self._model_believes_on: bool | None = None if resumed else False

    def prepare_for(self, mode: Mode) -> None:
        """Call before the gate takes on `mode`, which it must not if this raises."""
        self._notice = None
        if mode is not Mode.CONFINED:
            return
        self.shell.start()
        if not self.shell.ready:
            instead = "each one needs your approval" if self._gate.attended else "they are refused"
            self._notice = (
                f"The sandbox can't start. {self.shell.problem}\n"
                f"Until then commands would run unconfined, so {instead}, but for those that -S allows."
            )
        elif self._must_tell_of_hooks:
            self._must_tell_of_hooks = False
            self._notice = (
                "Hooks run outside the sandbox, and so does any of the project's code that they start."
            )

    @property
    def is_on(self) -> bool:
        return self._gate.mode is Mode.CONFINED and self.shell.ready

    def shell_with(self, access: Collection[Access]) -> ConfinedShell:
        return self.shell.granting(access)

    def access_for(self, command: str, cwd: str, asked: Collection[Access]) -> frozenset[Access]:
        """What a command is to run with: what the rules grant it, and what somebody is to be asked about."""
        gate = self._gate
        # With nobody to ask, a command that only seems to need more gets its chance without.
        wanted = {*asked, *(known_needs(command, cwd, gate.env) if gate.attended else ())}
        access = wanted | gate.granted(command, cwd)
        if not wanted and access and gate.only_reads(RunCommand(command, cwd)):
            return frozenset()
        return frozenset(access - self._needless())

    def _needless(self) -> set[Access]:
        has = {Access.NETWORK: self.shell.has_network, Access.GIT: not self.shell.can_open_git}
        return {access for access in Access if has[access]}

    def hint(self, action: RunCommand, result: CommandResult) -> str:
        """For the model, if the sandbox stopped the command."""
        lacking = set(Access) - action.access - self._needless()
        return blocks.hint(action, result, lacking, self._gate, self.shell.hidden_in_project)

    def take_notice(self) -> str | None:
        """For the user, once after each start that leaves something unconfined."""
        notice, self._notice = self._notice, None
        return notice

    def take_note(self) -> str | None:
        """For the model, whenever confinement has gone on or off."""
        believed, self._model_believes_on = self._model_believes_on, self.is_on
        if not self.is_on:
            return "Commands no longer run in a sandbox." if believed else None
        if believed:
            return None
        # Named, because programs such as npm go on in silence without a file that they can't read.
        hidden = one_line(", ".join(self.shell.hidden_in_project()), 200)
        network = "" if self.shell.has_network else "no network but their own loopback, "
        more = (
            "For one that needs more, set needs, or failing that outside_sandbox."
            if self._gate.attended
            else "Nobody can be asked for more: a command gets what the user's rules grant it by itself."
        )
        return (
            f"Commands run unasked in a sandbox: {network}writes only in the project and $TMPDIR, .git "
            f"read-only, secret files unreadable{hidden and f' ({hidden})'}. {more}"
        )

    def forget_note(self) -> None:
        """The model may have lost sight of it."""
        self._model_believes_on = None
