"""What a slash command can do with the session."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from benthic.agent.events import TurnEnded
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.settings.paths import UserPaths
from benthic.tui import lines
from benthic.tui.images import LABEL, HeldImages
from benthic.tui.sessions import Sessions
from benthic.tui.status import TurnEnding, banner
from benthic.tui.terminal import Terminal

if TYPE_CHECKING:
    from benthic.session.mentions import Attached
    from benthic.session.session import Session


class SessionTerminal(Terminal):
    def __init__(self, options: LaunchOptions, paths: UserPaths) -> None:
        super().__init__(options.env, paths, options.cwd)
        self.sessions = Sessions(options, self.transcript.show, self.responder)
        self.images = HeldImages()
        self.piped = ""  # often someone else's text, so it attaches nothing
        self.activity.can_background = self.sessions.can_background

    @property
    def session(self) -> "Session":
        if self.sessions.current is None:
            raise BenthicError("No session is open. Try again in a moment, or start dcode again.")
        return self.sessions.current

    @property
    def options(self) -> LaunchOptions:
        return self.sessions.options

    @property
    def mode(self) -> Mode:
        return self.sessions.mode

    def set_mode(self, mode: Mode) -> None:
        self.sessions.set_mode(mode)

    async def attach(self, prompt: Prompt) -> Prompt:
        """Add the files and images that the text names, and say how each went."""
        typed = prompt.text.replace(self.piped, "", 1)
        self.piped = ""
        if "@" in typed or "/" in typed:
            from benthic.session.mentions import attach_mentions

            session = self.session
            reading = asyncio.to_thread(
                attach_mentions, typed, session.files, session.accepts_images, session.gate.permissions
            )
            named = self._show_attached(await self.working("Reading", reading))
            prompt = prompt.with_attachments_of(named)
        if LABEL.search(prompt.text):
            prompt = self._show_attached(self.images.attach(prompt, self.session.accepts_images))
        return prompt

    def _show_attached(self, attached: "Attached") -> Prompt:
        for note in attached.notes:
            self.transcript.print(lines.paragraph(note, self.screen.width, "dim", ("dim", "  @ ")), gap=False)
        return attached.prompt

    async def send(self, prompt: Prompt) -> TurnEnded:
        prompt = await self.attach(prompt)
        with self.activity.spinner("Working"):
            ended = await self.session.run(prompt)
        self.activity.ended = TurnEnding(ended.status)
        self.set_draft("\n".join(ended.undelivered))
        return ended

    async def reopen(self, model: str | None = None) -> None:
        """Read the settings afresh, and go on with the same thread."""
        old = self.session
        options = self.options.going_on_with(old.model)
        if model:
            options = replace(options, model=model, tuning=replace(options.tuning, params={}))
        await self._open(self._plan(old.thread.id if old.is_saved else None, options))

    async def open_thread(self, thread_id: str | None) -> None:
        """Resume another thread, or with None start a new one."""
        options = self.options if thread_id else self.options.going_on_with(self.session.model)
        launch = self._plan(thread_id, options)
        await self._open(launch)
        self.activity.todos = ()
        self.transcript.print(banner(launch, self.screen.width))
        if thread_id:
            await self.replay()

    async def open_fork(self, thread_id: str) -> None:
        """Go on in a copy of this thread, whose conversation is on the screen already."""
        await self._open(self._plan(thread_id, self.options.going_on_with(self.session.model)))

    async def replay(self) -> None:
        self.transcript.replay(await self.session.history(), "/export saves them all.")

    def _plan(self, resume: str | None, options: LaunchOptions) -> Launch:
        settings = self.session.settings
        self.sessions.options = replace(self.options, mode=self.sessions.mode)
        options = replace(options, resume=resume, mode=self.sessions.mode)
        if resume is None:
            options = replace(options.moved_to(settings.project.user_cwd), agent=settings.agent_name)
        return plan_launch(options, self.warn)

    async def _open(self, launch: Launch) -> None:
        with self.activity.spinner("Opening"):
            await self.sessions.open(launch)
