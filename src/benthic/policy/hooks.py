"""Runs the user's hooks and gathers what they decide."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from benthic.base.errors import BenthicError
from benthic.base.processes import end_sessions
from benthic.base.text import one_line
from benthic.settings.hooks import Hook, hooks_grant, read_hooks
from benthic.settings.load import Settings
from benthic.settings.trust import Trust

MAX_OUTPUT_BYTES = 100_000
_BLOCK = 2  # the exit code that vetoes
_NOT_STARTED = (126, 127)  # from bash: not executable, not found
_STDOUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")


@dataclass
class HookOutcome:
    """Plain JSON through `asdict`, since one may wait in a checkpoint for an approval."""

    blocks: list[str] = field(default_factory=list)  # reasons to veto
    context: list[str] = field(default_factory=list)  # for the model
    notices: list[str] = field(default_factory=list)  # for the user
    halt: str | None = None  # a reason to end the turn
    permission: str | None = None  # "allow" or "ask"
    updated_input: dict[str, Any] | None = None


class _ProjectTrust:
    """A checkout or a pull can replace a hook's script after the session has begun."""

    def __init__(self, settings: Settings) -> None:
        self._root = settings.project.root
        self._file = self._root / ".deepagents" / "hooks.json"
        self._trust = Trust(settings.paths, self._root)
        self._hooks: list[Hook] = []
        with suppress(BenthicError, OSError):
            self._hooks = read_hooks(self._file) if settings.hooks else []
        if self._hooks and not self._holds():  # they are off, or allowed for this run whatever they hold
            self._hooks = []

    def require(self, hook: Hook) -> None:
        if hook in self._hooks and not self._holds():
            raise PermissionError(
                "the project's hook scripts are no longer those that you trusted. "
                "`dcode trust` or /trust reviews and allows them"
            )

    def _holds(self) -> bool:
        try:
            return self._trust.covers(hooks_grant(self._file, self._hooks, self._root))
        except (BenthicError, OSError):
            return False


class Hooks:
    def __init__(
        self, settings: Settings, around: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> None:
        self._around = around
        self._hooks = settings.hooks
        self._trust = _ProjectTrust(settings)
        self._project = settings.project
        root = str(settings.project.root)
        self._env = {**settings.launch_env, "CLAUDE_PROJECT_DIR": root, "DEEPAGENTS_PROJECT_DIR": root}

    def matching(self, event: str, names: Sequence[str] = ()) -> list[Hook]:
        hooks = (hook for hook in self._hooks if hook.event == event)
        return [hook for hook in hooks if not names or any(map(hook.matcher.fullmatch, names))]

    def fire(
        self,
        event: str,
        session_id: str,
        fields: Mapping[str, Any],
        cancelled: threading.Event,
        names: Sequence[str] = (),
    ) -> HookOutcome:
        """Run every matching hook, one after another, so that a formatter can go before a linter."""
        outcome = HookOutcome()
        payload = {
            "hook_event_name": event,
            "session_id": session_id,
            "cwd": str(self._project.user_cwd),
            **fields,
        }
        for hook in self.matching(event, names):
            if outcome.updated_input is not None:
                payload["tool_input"] = outcome.updated_input
            try:
                self._trust.require(hook)
                with self._around():
                    _interpret(hook, *self._run(hook, payload, cancelled), outcome)
            except (OSError, TimeoutError) as error:
                problem = f"The {event} hook `{one_line(hook.command, 80)}` failed: {error}."
                outcome.notices.append(problem)
                if event == "PreToolUse":  # a guard that could not answer has not said yes
                    outcome.blocks.append(problem)
        return outcome

    def _run(self, hook: Hook, payload: dict[str, Any], cancelled: threading.Event) -> tuple[int, str, str]:
        # Files, not pipes: a hook may ignore its input, or leave a child that holds its output open.
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            given.write(json.dumps(payload, default=str).encode())
            given.seek(0)
            process = subprocess.Popen(
                hook.argv,
                cwd=self._project.root,
                env=self._env,
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
            deadline = time.monotonic() + hook.timeout
            try:
                while process.poll() is None:
                    if cancelled.is_set():
                        raise TimeoutError("it was interrupted")
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"it took over {hook.timeout:g} seconds")
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)
            finally:
                if process.returncode is None:
                    end_sessions([process.pid])
                    process.wait()
            return process.returncode, _text(out), _text(err)


def _text(output: IO[bytes]) -> str:
    output.seek(0)
    return output.read(MAX_OUTPUT_BYTES).decode("utf-8-sig", errors="replace").strip()


def _interpret(hook: Hook, code: int, stdout: str, stderr: str, outcome: HookOutcome) -> None:
    unexplained = f"`{one_line(hook.command, 80)}` gave no reason."
    if code == _BLOCK:
        outcome.blocks.append(stderr or stdout or unexplained)
        return
    said = one_line(stderr or stdout)
    if code in _NOT_STARTED:
        raise OSError(said or "it could not be started")
    if code != 0:
        outcome.notices.append(
            f"The {hook.event} hook `{one_line(hook.command, 80)}` exited with {code}. {said}"
        )
        return
    try:
        answer = json.loads(stdout)
    except (ValueError, RecursionError):
        answer = None
    if isinstance(answer, dict):
        _apply(answer, unexplained, outcome)
    elif stdout and hook.event in _STDOUT_IS_CONTEXT:
        outcome.context.append(stdout)


def _apply(answer: dict[str, Any], unexplained: str, outcome: HookOutcome) -> None:
    specific = answer.get("hookSpecificOutput")
    specific = specific if isinstance(specific, dict) else {}
    permission = specific.get("permissionDecision")
    if permission == "deny" or answer.get("decision") == "block":
        outcome.blocks.append(
            str(specific.get("permissionDecisionReason") or answer.get("reason") or unexplained)
        )
    elif permission in ("allow", "ask") and outcome.permission != "ask":
        outcome.permission = permission
    if answer.get("continue") is False:
        outcome.halt = str(answer.get("stopReason") or unexplained)
    if isinstance(specific.get("updatedInput"), dict):
        outcome.updated_input = specific["updatedInput"]
    if specific.get("additionalContext"):
        outcome.context.append(str(specific["additionalContext"]))
    if answer.get("systemMessage"):
        outcome.notices.append(str(answer["systemMessage"]))
