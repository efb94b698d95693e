"""The terminal's partner in `dcode`: a session, with its commands, shell, modes and keys."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Sequence
from pathlib import Path

from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.keys import Keys

from benthic.agent.events import UserMessage
from benthic.base.errors import BenthicError
from benthic.policy.modes import MODES, Mode
from benthic.session.command import TYPED_COMMAND, Choice, Prompt
from benthic.tui.aliases import ALIASES, unaliased
from benthic.tui.dialogs import Menu, Option
from benthic.tui.images import LEADING_LABELS
from benthic.tui.inbox import Inbox
from benthic.tui.lines import Line
from benthic.tui.session_terminal import SessionTerminal
from benthic.tui.sessions import CATALOG
from benthic.tui.status import status_line
from benthic.tui.suggestions import COMMAND, FileIndex, matching, mention_at_end
from benthic.tui.terminal import Completions

_SEND_MESSAGES = {"btw", "init", "remember"}
_ALLOWS = "any edit, command or web request runs unasked and unconfined, unless a rule or hook stops it"
_READING_SECONDS = 0.5  # a press that comes sooner is a habit from elsewhere, not an answer


class LocalPartner:
    placeholder = "Ask anything · / commands · @ files · ! shell"

    def __init__(self, terminal: SessionTerminal) -> None:
        self._terminal = terminal
        self._sessions = terminal.sessions
        self._in_order = asyncio.Lock()
        self._plan_offer: Menu | None = None
        self._files: FileIndex | None = None

    def status_line(self, width: int) -> Line:
        return status_line(self._sessions.mode, self._sessions.current, width)

    def caution(self) -> str:
        """Shift+Tab works during a dialog too."""
        return "auto-approve" if self._sessions.mode is Mode.AUTO else ""

    def title(self) -> Sequence[str]:
        if session := self._sessions.current:
            return session.thread.title, Path(session.thread.project).name
        return [self._terminal.options.cwd.name]

    def complete(self, before: str) -> Completions:
        session = self._terminal.sessions.current
        if mention := mention_at_end(before):
            files = self._terminal.session.files
            if self._files is None or self._files.files is not files:
                self._files = FileIndex(files)
            paths = self._files.search(mention[1] or mention[2] or "")
            return Completions(mention.start(), [Choice(_mention(path), path) for path in paths], True)
        typed = COMMAND.fullmatch(before)
        assert typed
        name, argument = typed[1].lower(), typed[2]
        commands = CATALOG.all(self._terminal) if session else CATALOG.fixed()
        if argument is None:
            choices = [Choice(f"/{command.name}", detail=command.summary) for command in commands.values()]
            others = [each for each in ALIASES if name and each.startswith(name) and each not in commands]
            choices += [Choice(f"/{each}", detail=f"The same as /{ALIASES[each]}") for each in others]
            return Completions(0, matching(choices, name, prefix="/"))
        complete = commands[name].complete if name in commands else None
        choices = list(complete(self._terminal)) if complete else []
        return Completions(typed.start(2), matching(choices, argument.lower()))

    def reword(self, text: str) -> str:
        """A command may be typed after the labels of images. Those that it can't take stay in the draft."""
        labels = LEADING_LABELS.match(text)
        if not labels or not (typed := TYPED_COMMAND.fullmatch(text, labels.end())):
            return text
        name, argument = unaliased(typed[1], typed[2] or "")
        if name.lower() in CATALOG.fixed().keys() - _SEND_MESSAGES and not _plan_request(name, argument):
            self._terminal.set_draft(labels[0])
            return typed[0]
        return f"{typed[0]} {labels[0].strip()}"

    def is_message(self, text: str) -> bool:
        return not (TYPED_COMMAND.fullmatch(text) or text.startswith("!"))

    def beside(self, text: str) -> Awaitable[bool] | None:
        typed = TYPED_COMMAND.fullmatch(text)
        command = CATALOG.fixed().get(unaliased(typed[1], "")[0].lower()) if typed else None
        if self._plan_offer:
            self._plan_offer.resolve(None)
        elif command and command.during_turn:
            return self._carry_out_beside(text)
        elif self.is_message(text) and not self._terminal.activity.queued:
            return self._steer(text)
        return None

    def stop(self) -> None:
        if self._sessions.current:
            self._sessions.current.stop()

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

    async def _carry_out_beside(self, text: str) -> bool:
        name, argument = await self._command_in(text) or ("", "")
        if name.lower() in CATALOG.fixed() and not _plan_request(name, argument):
            await self.carry_out(text)
            return True
        return False  # it starts a turn, or is the user's own command under an alias's name

    async def carry_out(self, text: str) -> None:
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
        if terminal.sessions.mode is not Mode.PLAN or ended.status != "done" or terminal.activity.queued:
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
            await self.carry_out("Carry out the plan.")

    async def _steer(self, text: str) -> bool:
        async with self._in_order:
            session = self._terminal.sessions.current
            if session and session.steer(await self._terminal.attach(Prompt(text))):
                self._terminal.activity.steering.append(text)
                return True
            return False


def _plan_request(name: str, argument: str) -> str:
    """What follows /plan, which is a message to send in that mode."""
    return argument.removeprefix("plan ") if name == "mode" and argument.startswith("plan ") else ""


def _mention(path: str) -> str:
    if re.search(r'[\s"\\]', path):
        return '@"' + re.sub(r'["\\]', r"\\\g<0>", path) + '"'
    return f"@{path}"


class _AutoApproveKeys:
    """The keys that toggle auto-approve, and what they tell the user."""

    def __init__(self, terminal: SessionTerminal) -> None:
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


def local_keys(terminal: SessionTerminal, inbox: Inbox) -> KeyBindings:
    keys, draft, sessions = KeyBindings(), terminal.draft, terminal.sessions
    writing, auto_approve = has_focus(draft.buffer), _AutoApproveKeys(terminal)

    async def paste_image() -> None:
        label = await asyncio.to_thread(terminal.images.add_clipboard)
        draft.buffer.insert_text(f"{label} ")

    keys.add("c-v", filter=writing)(lambda event: inbox.start(paste_image()))
    keys.add(Keys.BracketedPaste, filter=writing)(
        # Asked to paste an image, some terminals paste nothing.
        lambda event: draft.paste(event.data) if event.data else inbox.start(paste_image())
    )
    keys.add("s-tab")(lambda event: auto_approve.shift_tab())
    keys.add("c-t")(lambda event: auto_approve.toggle())
    keys.add("escape", "m")(lambda event: sessions.cycle_mode())
    keys.add("c-b", filter=Condition(sessions.can_background))(lambda event: terminal.session.jobs.detach())
    return keys
