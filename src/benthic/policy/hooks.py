"""Runs the user's hooks and gathers what they decide."""

import json
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from benthic.base.errors import BenthicError
from benthic.base.processes import end_sessions
from benthic.base.text import one_line
from benthic.policy.gate import Gate
from benthic.policy.hook_conditions import Fit, HookedCall
from benthic.policy.modes import Mode
from benthic.settings.hooks import Hook, hooks_grant
from benthic.settings.load import Settings
from benthic.settings.trust import Trust

MAX_OUTPUT_BYTES = 100_000
_BLOCK = 2  # the exit code that vetoes
_STDOUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_PLACEHOLDER = re.compile(r"\$\{((?:CLAUDE|DEEPAGENTS)_(?:PROJECT_DIR|PLUGIN_ROOT|PLUGIN_DATA))\}")
_DECISION = re.compile(r'"(?:permissionDecision|decision|updatedInput)"\s*:')
# The nearest of Claude Code's modes.
_PERMISSION_MODES = {
    Mode.ASK: "default",
    Mode.HEADLESS: "dontAsk",
    Mode.PLAN: "plan",
    Mode.CONFINED: "acceptEdits",
    Mode.AUTO: "bypassPermissions",
}


class _NoAnswer(Exception):
    """The hook ran, but didn't say what should happen."""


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
    """Checks trust again before each hook runs, since a checkout or a pull can replace its script."""

    def __init__(self, settings: Settings) -> None:
        self._root = settings.project.root
        self._trust = Trust(settings.paths, self._root)
        by_file: dict[Path, list[Hook]] = {}
        for hook in settings.hooks:
            by_file.setdefault(hook.file, []).append(hook)
        # The others are not the project's, or are allowed for this run whatever they hold.
        self._trusted = {file: hooks for file, hooks in by_file.items() if self._holds(hooks)}

    def require(self, hook: Hook) -> None:
        # A project that was deleted has no script left to distrust.
        if hook.file in self._trusted and self._root.exists() and not self._holds(self._trusted[hook.file]):
            raise PermissionError(
                "the project's hook scripts are no longer those that you trusted. "
                "`dcode trust` or /trust reviews and allows them"
            )

    def _holds(self, hooks: list[Hook]) -> bool:
        try:
            return self._trust.covers(hooks_grant(hooks[0].file, hooks, self._root))
        except (BenthicError, OSError):
            return False


class Hooks:
    def __init__(
        self,
        settings: Settings,
        gate: Gate,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._gate = gate
        self._home = settings.paths.home
        self._around = around
        self._hooks = settings.hooks
        self._trust = _ProjectTrust(settings)
        self._project = settings.project
        root = str(settings.project.root)
        self._env = {**settings.launch_env, "CLAUDE_PROJECT_DIR": root, "DEEPAGENTS_PROJECT_DIR": root}

    def matching(self, event: str, names: Sequence[str] = ()) -> list[Hook]:
        hooks = (hook for hook in self._hooks if hook.event == event)
        return [hook for hook in hooks if not names or any(map(hook.is_for, names))]

    def fire(
        self,
        event: str,
        session_id: str,
        fields: Mapping[str, Any],
        cancelled: threading.Event,
        names: Sequence[str] = (),
        spelling: str = "",
    ) -> HookOutcome:
        """Run every matching hook, one after another, so that a formatter can go before a linter.

        `spelling` is a call's file as the model named it, before links were resolved.
        """
        outcome = HookOutcome()
        payload = {
            "hook_event_name": event,
            "session_id": session_id,
            "cwd": str(self._project.user_cwd),
            "permission_mode": _PERMISSION_MODES[self._gate.mode],
            **fields,
        }
        for hook in self.matching(event, names):
            if outcome.updated_input is not None:
                payload["tool_input"] = outcome.updated_input
            call = HookedCall(names, payload.get("tool_input", {}), spelling, self._project, self._home)
            if (fit := call.fit(hook.condition)) is Fit.NONE:
                continue
            before = outcome.permission
            try:
                self._trust.require(hook)
                with self._around():
                    _interpret(hook, *self._run(hook, payload, cancelled), outcome)
            except (OSError, _NoAnswer) as error:
                problem = f"The {event} hook `{one_line(hook.command, 80)}` failed: {str(error).rstrip('.')}."
                if hook.blocks_on_failure:  # a guard that could not answer has not said yes
                    outcome.blocks.append(problem)
                    problem += ' If it guards nothing, give it "onFailure": "continue".'
                outcome.notices.append(problem)
            if fit is Fit.PART and outcome.permission == "allow":
                outcome.permission = before  # allowing `git status` must not allow what follows its &&
        return outcome

    def _run(self, hook: Hook, payload: dict[str, Any], cancelled: threading.Event) -> tuple[int, str, str]:
        env = self._env | (hook.plugin.variables if hook.plugin else {})
        # Files, not pipes: a hook may ignore its input, or leave a child that holds its output open.
        with (
            self._working_folder() as folder,
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            given.write(json.dumps(payload, default=str).encode())
            given.seek(0)
            process = subprocess.Popen(
                hook.argv if hook.in_shell else [_filled_in(word, env) for word in hook.argv],
                cwd=folder,
                env=env,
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

    @contextmanager
    def _working_folder(self) -> Iterator[str]:
        """The project's root, or once that is gone an empty folder: `ruff format .` must not run at home."""
        if self._project.root.is_dir():
            yield str(self._project.root)
            return
        with tempfile.TemporaryDirectory(prefix="benthic-hook-", ignore_cleanup_errors=True) as empty:
            yield empty


def _filled_in(word: str, env: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: env.get(match[1], match[0]), word)


def _text(output: IO[bytes]) -> str:
    output.seek(0)
    return output.read(MAX_OUTPUT_BYTES).decode("utf-8-sig", errors="replace").strip()


def _interpret(hook: Hook, code: int, stdout: str, stderr: str, outcome: HookOutcome) -> None:
    unexplained = f"`{one_line(hook.command, 80)}` gave no reason."
    if code == _BLOCK:
        outcome.blocks.append(stderr or stdout or unexplained)
        return
    if code == 1 and not (stdout or stderr):  # how `grep -q rm && exit 2` ends when it finds nothing
        outcome.notices.append(f"The {hook.event} hook `{one_line(hook.command, 80)}` exited with 1.")
        return
    if code != 0:
        ending = f"it exited with {code}" if code > 0 else f"signal {-code} ended it"
        raise _NoAnswer(f"{ending}. {one_line((stderr or stdout)[-200:])}".strip())
    try:
        answer = json.loads(stdout)
    except (ValueError, RecursionError):
        answer = None
    if isinstance(answer, dict):
        _apply(answer, unexplained, outcome)
    elif _DECISION.search(stdout):
        raise _NoAnswer(
            f"it printed a decision, but its output is not one JSON object within {MAX_OUTPUT_BYTES:,} bytes"
        )
    elif stdout and hook.event in _STDOUT_IS_CONTEXT:
        outcome.context.append(stdout)


def _apply(answer: dict[str, Any], unexplained: str, outcome: HookOutcome) -> None:
    specific = answer.get("hookSpecificOutput")
    specific = specific if isinstance(specific, dict) else {}
    permission, decision = specific.get("permissionDecision"), answer.get("decision")
    stray = answer.get("permissionDecision")  # outside hookSpecificOutput
    if permission == "deny" or decision == "block":
        outcome.blocks.append(
            str(specific.get("permissionDecisionReason") or answer.get("reason") or unexplained)
        )
    elif permission not in (None, "allow", "ask") or any(
        said not in (None, "allow", "approve") for said in (decision, stray)
    ):
        raise _NoAnswer(f"its decision is not one that we know: {one_line(json.dumps(answer))}")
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
