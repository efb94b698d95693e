"""Puts the terminal together, runs it, and takes it down."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from prompt_toolkit.key_binding import KeyBindings, merge_key_bindings

from benthic.settings.config import Table
from benthic.tui.attention import Attention
from benthic.tui.inbox import Inbox
from benthic.tui.live_area import ExitGuard, LiveArea, draft_keys, general_keys
from benthic.tui.suggestions import Suggestions
from benthic.tui.terminal import Partner, Terminal


class Driver:
    def __init__(self, terminal: Terminal, partner: Partner, stop_seconds: float = 2) -> None:
        """At exit, the work in hand gets `stop_seconds` to stop."""
        self._terminal = terminal
        self._partner = partner
        self._stop_seconds = stop_seconds
        self.inbox = inbox = Inbox(terminal, partner)
        self.suggestions = suggestions = Suggestions(terminal, partner)
        guard, app = ExitGuard(), terminal.screen.app
        area = LiveArea(terminal, partner, suggestions, guard)
        app.layout = area.layout
        self._keys = [
            draft_keys(terminal, inbox, suggestions),
            general_keys(terminal, inbox, suggestions, guard),
        ]
        terminal.screen.before_frame.append(area.place_focus)
        app.key_processor.before_key_press += lambda processor: area.place_focus()

    def add_keys(self, keys: KeyBindings) -> None:
        """These outrank the usual ones."""
        self._keys.append(keys)

    def call_attention(self, config: Table) -> None:
        Attention(self._terminal, self._partner, self.inbox, config).connect()

    async def run(self, work: Coroutine[None, None, None], close: Callable[[], Awaitable[None]]) -> int:
        """Draw the screen while the work runs, until it, the screen or the user ends. Gives the exit code."""
        screen, exit_code = self._terminal.screen, self._terminal.exit_code
        screen.app.key_bindings = merge_key_bindings(self._keys)
        _handle_process_events(self._terminal)
        conversation, drawing = asyncio.create_task(work), asyncio.create_task(screen.run())
        ends: list[asyncio.Future[Any]] = [conversation, drawing, exit_code]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in (conversation, drawing):
                if task.done():
                    task.result()
        finally:
            try:
                await self._wind_down(conversation, drawing)
            finally:
                await close()
            screen.finish()
        return exit_code.result() if exit_code.done() else 128 + signal.SIGHUP

    async def _wind_down(self, conversation: asyncio.Task[None], drawing: asyncio.Task[None]) -> None:
        terminal, app = self._terminal, self._terminal.screen.app
        self.inbox.interrupt()
        if terminal.focus.dialog and terminal.focus.origin != "agent":
            terminal.focus.dialog.resolve(None)
        if not conversation.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.inbox.idle.wait(), self._stop_seconds)
        conversation.cancel()
        terminal.draft.take()  # what was never sent can be recalled next time
        if app.is_running and not app.is_done:
            app.exit()
        await asyncio.wait([conversation, drawing])


def _handle_process_events(terminal: Terminal) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        loop.add_signal_handler(number, terminal.quit, 128 + number)
    reported: set[str] = set()

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """asyncio would write a traceback across the live area. Tasks that an interrupt left are no news."""
        error = context.get("exception")
        if isinstance(error, Exception) and "handle" in context and repr(error) not in reported:
            reported.add(repr(error))
            with terminal.showing_errors():
                raise error

    loop.set_exception_handler(report)
