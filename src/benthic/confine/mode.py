"""Ties the sandbox to the gate's mode, and words what the model and the user are told of it."""

from collections.abc import Sequence
from pathlib import Path

from benthic.base.secrets import is_secret, is_secret_variable
from benthic.confine.sandbox import Secrets
from benthic.confine.shell import ConfinedShell
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.settings.load import Settings
from benthic.workspace.local_shell import LocalShell


class Confinement:
    def __init__(
        self,
        plain: LocalShell,
        settings: Settings,
        gate: Gate,
        also_config: Sequence[Path] = (),
        *,
        resumed: bool,
    ) -> None:
        self._shell = ConfinedShell(plain, settings, Secrets(is_secret, is_secret_variable), also_config)
        self._gate = gate
        gate.kept_from_commands = self._shell.protects
        self._must_tell_of_hooks = bool(settings.hooks)
        self._notice: str | None = None
        self._model_believes_on: bool | None = None if resumed else False

    def prepare_for(self, mode: Mode) -> None:
        """Call before the gate takes on `mode`, which it must not if this raises."""
        self._notice = None
        if mode is not Mode.CONFINED:
            return
        self._shell.start()
        if not self._shell.ready:
            instead = "each one needs your approval" if self._gate.attended else "they are refused"
            self._notice = (
                f"The sandbox can't start. {self._shell.problem}\n"
                f"Until then commands would run unconfined, so {instead}, but for those that -S allows."
            )
        elif self._must_tell_of_hooks:
            self._must_tell_of_hooks = False
            self._notice = (
                "Hooks run outside the sandbox, and so does any of the project's code that they start."
            )

    def shell(self) -> ConfinedShell | None:
        """None unless commands are confined at this moment."""
        return self._shell if self._gate.mode is Mode.CONFINED and self._shell.ready else None

    def take_notice(self) -> str | None:
        """For the user, once after each start that leaves something unconfined."""
        notice, self._notice = self._notice, None
        return notice

    def take_note(self) -> str | None:
        """For the model, whenever confinement has gone on or off."""
        shell, believed = self.shell(), self._model_believes_on
        self._model_believes_on = shell is not None
        if shell is None:
            return "Commands no longer run in a sandbox." if believed else None
        network = "" if shell.has_network else "no network but their own loopback, "
        note = (
            f"Commands run unasked in a sandbox: {network}writes only in the project and $TMPDIR, .git "
            "read-only, secret files hidden. For one that needs more, set outside_sandbox."
        )
        return None if believed else note

    def forget_note(self) -> None:
        """The model may have lost sight of it."""
        self._model_believes_on = None

    def close(self) -> None:
        self._shell.close()
