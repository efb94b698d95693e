"""Carries out what the user sends, one thing at a time."""

import asyncio
import os
import time
from collections.abc import Coroutine
from typing import Any

from benthic.agent.events import UserMessage
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import MAX_MESSAGE_CHARS, TYPED_COMMAND, Prompt
from benthic.tui.aliases import ALIASES, unaliased
from benthic.tui.dialogs import Menu, Option
from benthic.tui.images import LEADING_LABELS
from benthic.tui.sessions import CATALOG
from benthic.tui.status import Ending
from benthic.tui.terminal import Terminal

_LONG_SECONDS = 10  # after this long without a key, the end of any command is news
_SEND_MESSAGES = {"btw", "init", "remember"}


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
        text = self._command_first(text)
        typed = TYPED_COMMAND.fullmatch(text)
        command = CATALOG.fixed().get(unaliased(typed[1], "")[0].lower()) if typed and self.busy else None
        dialog = self._terminal.focus.dialog
        if self._plan_offer:
            self._plan_offer.resolve(None)
            self._enqueue(text)
        elif command and command.during_turn:
            self.start(self._carry_out_beside(text))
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
                activity, began = self._terminal.activity, time.monotonic()
                activity.ended, ending = None, Ending("error")
                with self._terminal.showing_errors():
                    await self._carry_out(self._queued.pop(0))
                    ending = Ending("done")
                if not activity.ended and time.monotonic() - max(began, activity.seen_at) > _LONG_SECONDS:
                    activity.ended = ending
                self.idle.set()
                self._terminal.screen.refresh()

    def _command_first(self, text: str) -> str:
        """A command may be typed after the labels of images. Those that it can't take stay in the draft."""
        labels = LEADING_LABELS.match(text)
        if not labels or not (typed := TYPED_COMMAND.fullmatch(text, labels.end())):
            return text
        name, argument = unaliased(typed[1], typed[2] or "")
        if name.lower() in CATALOG.fixed().keys() - _SEND_MESSAGES and not _plan_request(name, argument):
            self._terminal.set_draft(labels[0])
            return typed[0]
        return f"{typed[0]} {labels[0].strip()}"

    def _enqueue(self, text: str) -> None:
        self._queued.append(text)
        self._arrived.set()

    async def _command_in(self, text: str) -> tuple[str, str] | None:
        """The name and argument of the command to run. None for a message, as one that starts with /tmp."""
        if not (typed := TYPED_COMMAND.fullmatch(text)):
            return None
        name, argument = typed[1], typed[2] or ""
        if name.lower() in ALIASES or os.path.lexists(f"/{name}"):
            is_open = self._terminal.sessions.current
            commands = await asyncio.to_thread(CATALOG.all, self._terminal) if is_open else CATALOG.fixed()
            if name.lower() not in commands:
                return unaliased(name, argument) if name.lower() in ALIASES else None
        return name, argument

    async def _carry_out_beside(self, text: str) -> None:
        name, argument = await self._command_in(text) or ("", "")
        if name.lower() in CATALOG.fixed() and not _plan_request(name, argument):
            await self._carry_out(text)
        else:  # it starts a turn, or is the user's own command under an alias's name
            self._enqueue(text)

    async def _carry_out(self, text: str) -> None:
        self._terminal.transcript.show(UserMessage(text))
        command = await self._command_in(text)
        if command and (request := _plan_request(*command)):
            await CATALOG.run(self._terminal, "mode", "plan")
            await self._converse(Prompt(request))
        elif command:
            await CATALOG.run(self._terminal, *command)
        elif text.startswith("!"):
            await self._run_shell(text[1:].strip())
        else:
            await self._converse(Prompt(text))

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
            session = self._terminal.sessions.current
            if session and session.steer(await self._terminal.attach(Prompt(text))):
                self._terminal.activity.steering.append(text)
            else:
                self._enqueue(text)
            self._terminal.screen.refresh()


def _plan_request(name: str, argument: str) -> str:
    """What follows /plan, which is a message to send in that mode."""
    return argument.removeprefix("plan ") if name == "mode" and argument.startswith("plan ") else ""
