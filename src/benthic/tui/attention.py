"""Tells a user who is in another window that the agent waits or has finished: a title, and a bell."""

import time

from benthic.base.text import one_line
from benthic.settings.config import Table
from benthic.tui.inbox import Inbox
from benthic.tui.terminal import Partner, Terminal

# These show OSC 9 as a desktop notification. To some others it means something else.
_NOTIFYING_PROGRAMS = ("iTerm.app", "WezTerm", "ghostty")
_NOTIFYING_TERMS = ("xterm-kitty", "xterm-ghostty", "wezterm", "foot")
_WAITING = "? Waiting for you"
_ENDINGS = {"done": "✓ Done", "interrupted": ""}


class Attention:
    def __init__(self, terminal: Terminal, partner: Partner, inbox: Inbox, config: Table) -> None:
        options = config.table("terminal")
        self._terminal = terminal
        self._partner = partner
        self._inbox = inbox
        self._rings = options.get("notify", bool) is not False
        self._has_title = options.get("title", bool) is not False
        self._rang_for: object = None
        env = terminal.env
        self._notifies = env.get("TERM_PROGRAM") in _NOTIFYING_PROGRAMS or env.get("TERM") in _NOTIFYING_TERMS

    def connect(self) -> None:
        screen = self._terminal.screen
        screen.before_frame.append(self._update)
        screen.app.key_processor.before_key_press += lambda processor: self._seen()

    def _seen(self) -> None:
        activity = self._terminal.activity
        activity.ended, activity.seen_at = None, time.monotonic()

    def _update(self) -> None:
        screen = self._terminal.screen
        state, cause = self._state()
        text = " · ".join(filter(None, [state, *(one_line(part, 40) for part in self._partner.title())]))
        if self._has_title:
            screen.set_title(text if state else f"Benthic · {text}")
        if cause is not None and cause is not self._rang_for:
            self._rang_for = cause
            if self._rings and not screen.is_watched:
                screen.ring(f"Benthic: {text}" if self._notifies else None)

    def _state(self) -> tuple[str, object]:
        """What to show, and the question or ending to ring for, if any."""
        focus, activity = self._terminal.focus, self._terminal.activity
        if focus.dialog:  # a dialog that a command opened is no news
            return _WAITING, focus.dialog if focus.origin == "agent" else activity.ended
        if self._inbox.busy or activity.queued:
            return "● Working", None
        state = _ENDINGS.get(activity.ended.status, "✗ Stopped") if activity.ended else ""
        return state, activity.ended if state else None
