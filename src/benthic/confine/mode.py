"""Ties the sandbox to the gate's mode, and words what the model and the user are told of it."""

from benthic.confine.shell import ConfinedShell
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode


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

    def take_notice(self) -> str | None:
        """For the user, once after each start that leaves something unconfined."""
        notice, self._notice = self._notice, None
        return notice

    def take_note(self) -> str | None:
        """For the model, whenever confinement has gone on or off."""
        believed, self._model_believes_on = self._model_believes_on, self.is_on
        if not self.is_on:
            return "Commands no longer run in a sandbox." if believed else None
        network = "" if self.shell.has_network else "no network but their own loopback, "
        note = (
            f"Commands run unasked in a sandbox: {network}writes only in the project and $TMPDIR, .git "
            "read-only, secret files hidden. For one that needs more, set outside_sandbox."
        )
        return None if believed else note

    def forget_note(self) -> None:
        """The model may have lost sight of it."""
        self._model_believes_on = None
