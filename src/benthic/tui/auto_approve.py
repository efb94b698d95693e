"""The keys that toggle auto-approve, and what they tell the user."""

import time
from typing import TYPE_CHECKING

from benthic.policy.modes import MODES, Mode

if TYPE_CHECKING:
    from benthic.tui.session_terminal import SessionTerminal

_ALLOWS = "any edit, command or web request runs unasked and unconfined, unless a rule or hook stops it"
_READING_SECONDS = 0.5  # a press that comes sooner is a habit from elsewhere, not an answer


class AutoApproveKeys:
    def __init__(self, terminal: "SessionTerminal") -> None:
        self._terminal = terminal
        self._warned_at: float | None = None
        self._understood = False

    def shift_tab(self) -> None:
        """Other agents use this key for milder modes, so the first time it takes a second press."""
        if self._understood or self._terminal.mode is Mode.AUTO:
            self.toggle()
        elif self._warned_at is None:
            self._warned_at = time.monotonic()
            self._terminal.warn(
                f"Nothing has changed yet. Press Shift+Tab again to allow everything: {_ALLOWS}. "
                "Alt+M goes to plan or confined mode."
            )
        elif time.monotonic() - self._warned_at >= _READING_SECONDS:
            self.toggle()

    def toggle(self) -> None:
        terminal, self._understood = self._terminal, True
        terminal.sessions.toggle_auto()
        if terminal.mode is Mode.AUTO:
            terminal.warn(f"Auto-approve is on: {_ALLOWS}. Shift+Tab turns it off.")
        else:
            terminal.say(f"Auto-approve is off. {MODES[terminal.mode]}.")
