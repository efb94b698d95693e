"""Carries out what the user sends, one thing at a time."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from benthic.agent.events import UserMessage
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import MAX_MESSAGE_CHARS, TYPED_COMMAND, Prompt
from benthic.tui.dialogs import Menu, Option
from benthic.tui.lines import paragraph
from benthic.tui.sessions import CATALOG
from benthic.tui.terminal import Terminal


class Inbox:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._queued = terminal.activity.queued
        self._arrived = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._plan_offer: Menu | None = None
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
        typed = TYPED_COMMAND.fullmatch(text)
        command = CATALOG.fixed().get(typed[1].lower()) if typed and self.busy else None
        dialog = self._terminal.focus.dialog
        if self._plan_offer:
            self._plan_offer.resolve(None)
            self._enqueue(text)
        elif command and command.during_turn:
            self.start(self._carry_out(text))
        elif dialog and dialog.takes_messages and not typed and not text.startswith("!"):
            dialog.message = text.strip()
            dialog.resolve(None)
        elif self.busy and not self._queued and not typed and not text.startswith("!"):
            self.start(self._steer(text))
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
        if self.busy and self._terminal.sessions.current:
            self._terminal.session.stop()
        for work in self._terminal.work:
            work.cancel()
        return anything

    async def serve(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._queued:
                self.idle.clear()
                with self._terminal.showing_errors():
                    await self._carry_out(self._queued.pop(0))
                self.idle.set()
                self._terminal.screen.refresh()

    def _enqueue(self, text: str) -> None:
        self._queued.append(text)
        self._arrived.set()

    async def _carry_out(self, text: str) -> None:
        self._terminal.transcript.show(UserMessage(text))
        if typed := TYPED_COMMAND.fullmatch(text):
            await CATALOG.run(self._terminal, typed[1], typed[2] or "")
        elif text.startswith("!"):
            await self._run_shell(text[1:].strip())
        else:
            prompt = (
                await self._terminal.working("Reading", self._prompt(text)) if "@" in text else Prompt(text)
            )
            await self._converse(prompt)

    async def _run_shell(self, command: str) -> None:
        if not command:
            raise BenthicError("Put a command after the !, as in: !git status")
        self._terminal.transcript.folds_output = False
        try:
            with self._terminal.activity.spinner("Running"):
                await self._terminal.session.run_command(command)
        finally:
            self._terminal.transcript.folds_output = True

    async def _converse(self, prompt: Prompt) -> None:
        terminal = self._terminal
        ended = await terminal.send(prompt)
        if terminal.sessions.mode is not Mode.PLAN or ended.status != "done" or self._queued:
            return
        options = [
            Option("y", f"Yes, in {terminal.sessions.after_plan} mode"),
            Option("a", "Yes, with auto-approve"),
            Option("n", "No, keep planning"),
        ]
        self._plan_offer = Menu(terminal.screen, "Start on this plan?", options)
        self._plan_offer.lean_to_no()  # it follows every reply, plan or not
        try:
            key = await terminal.focus.ask(self._plan_offer, "offer")
        finally:
            self._plan_offer = None
        if key in ("y", "a"):
            terminal.sessions.set_mode(Mode.AUTO if key == "a" else terminal.sessions.after_plan)
            await self._carry_out("Carry out the plan.")

    async def _steer(self, text: str) -> None:
        async with self._in_order:
            prompt = await self._prompt(text) if "@" in text else Prompt(text)
            session = self._terminal.sessions.current
            if session and session.steer(prompt):
                self._terminal.activity.steering.append(text)
            else:
                self._enqueue(text)
            self._terminal.screen.refresh()

    async def _prompt(self, text: str) -> Prompt:
        from benthic.session.mentions import attach_mentions

        session, width = self._terminal.session, self._terminal.screen.width
        attached = await asyncio.to_thread(attach_mentions, text, session.files, session.accepts_images)
        for note in attached.notes:
            self._terminal.transcript.print(paragraph(note, width, "dim", ("dim", "  @ ")), gap=False)
        return attached.prompt
