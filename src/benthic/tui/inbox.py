"""Carries out what the user sends, one thing at a time."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from benthic.session.command import MAX_MESSAGE_CHARS
from benthic.tui.status import TurnEnding
from benthic.tui.terminal import Partner, Terminal

_LONG_SECONDS = 10  # after this long without a key, the end of any command is news


class Inbox:
    def __init__(self, terminal: Terminal, partner: Partner) -> None:
        self._terminal = terminal
        self._partner = partner
        self._queued = terminal.activity.queued
        self._arrived = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def busy(self) -> bool:
        return not self.idle.is_set()

    def submit(self, text: str) -> None:
        """A leading space makes a message of what would otherwise be a command."""
        text = "/help" if text == "/" else text.rstrip()
        if len(text) > MAX_MESSAGE_CHARS:
            self._terminal.warn(f"That is over {MAX_MESSAGE_CHARS:,} characters. Save it and name the file.")
            self._terminal.set_draft(text)
            return
        if not text:
            return
        text, dialog = self._partner.reword(text), self._terminal.focus.dialog
        if dialog and dialog.takes_messages and self._partner.is_message(text):
            dialog.message = text.strip()
            dialog.resolve(None)
        elif self.busy and (work := self._partner.beside(text)):
            self.start(self._unless_done(work, text))
        else:
            self._enqueue(text)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run this beside whatever else is going on."""

        async def guarded() -> None:
            with self._terminal.showing_errors():
                await work

        task = asyncio.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def interrupt(self) -> bool:
        """Stop the work in hand, and give back what was waiting. False if there was neither."""
        anything = self.busy or bool(self._queued)
        self._terminal.set_draft("\n".join(self._queued))
        self._queued.clear()
        if self.busy:
            self._partner.stop()
        for work in self._terminal.work:
            work.cancel()
        return anything

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Meanwhile, Esc stops the partner's work, and what is sent waits."""
        self.idle.clear()
        try:
            yield
        finally:
            self.idle.set()
            self._terminal.screen.refresh()

    async def serve(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._queued:
                activity, began = self._terminal.activity, time.monotonic()
                activity.ended, ending = None, TurnEnding("error")
                with self.occupied(), self._terminal.showing_errors():
                    await self._partner.carry_out(self._queued.pop(0))
                    ending = TurnEnding("done")
                if not activity.ended and time.monotonic() - max(began, activity.seen_at) > _LONG_SECONDS:
                    activity.ended = ending

    async def _unless_done(self, work: Awaitable[bool], text: str) -> None:
        if not await work:
            self._enqueue(text)
        self._terminal.screen.refresh()

    def _enqueue(self, text: str) -> None:
        self._queued.append(text)
        self._arrived.set()
