"""What a slash command can do."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from benthic.agent.events import TurnEnded
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import Choice, Interrupted, Prompt
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.tools.display import Diff, outcome_line
from benthic.tui import blocks, lines
from benthic.tui.dialogs import Focus, Menu, Option, Picker, TextField
from benthic.tui.draft import Draft, edit_file
from benthic.tui.images import LABEL, HeldImages
from benthic.tui.screen import Screen
from benthic.tui.sessions import Sessions
from benthic.tui.status import Activity, Ending, banner
from benthic.tui.transcript import Transcript

if TYPE_CHECKING:
    from benthic.session.mentions import Attached
    from benthic.session.session import Session

T = TypeVar("T")


@dataclass
class Terminal:
    screen: Screen
    draft: Draft
    focus: Focus
    activity: Activity
    transcript: Transcript
    sessions: Sessions
    exit_code: asyncio.Future[int]
    work: set[asyncio.Future[Any]] = field(default_factory=set)
    images: HeldImages = field(default_factory=HeldImages)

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

    def spinner(self, label: str) -> AbstractContextManager[None]:
        return self.activity.spinner(label)

    def say(self, text: str) -> None:
        rows: list[lines.Line] = []
        for line in text.split("\n"):  # an indented line stays indented where it wraps
            margin = " " * min(len(line) - len(line.lstrip(" ")), 16)
            rows += lines.paragraph(line[len(margin) :], self.screen.width, marker=("", margin))
        self.transcript.print(rows)

    def warn(self, text: str) -> None:
        self.transcript.print(blocks.warning(text, self.screen.width))

    def table(self, rows: Sequence[Sequence[str]], header: Sequence[str] | None = None) -> None:
        cells = [[[("", cell)] for cell in row] for row in ([header, *rows] if header else rows)]
        self.transcript.print(lines.table(cells, self.screen.width, header=bool(header)))

    def markdown(self, text: str) -> None:
        from benthic.tui.markdown import render_markdown

        self.transcript.print(render_markdown(text, self.screen.width))

    def diff(self, diff: Diff) -> None:
        heading = lines.wrap(
            [("bold", diff["path"]), ("dim", f" · {outcome_line(diff, '')}")], self.screen.width
        )
        self.transcript.print(heading + blocks.diff_lines(diff, self.screen.width))

    async def confirm(self, question: str) -> bool:
        menu = Menu(self.screen, question, [Option("y", "Yes"), Option("n", "No")])
        return await self.focus.ask(menu, "offer") == "y"

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        def matching(query: str) -> list[Choice]:
            texts = [
                (choice, f"{choice.label or choice.value} {choice.detail}".lower()) for choice in choices
            ]
            found = [
                (choice, text) for choice, text in texts if all(w in text for w in query.lower().split())
            ]
            return [
                choice for choice, text in sorted(found, key=lambda f: not f[1].startswith(query.lower()))
            ]

        return await self.search(title, matching)

    async def search(
        self, title: str, find: Callable[[str], Sequence[Choice]], query: str = ""
    ) -> str | None:
        return await self.focus.ask(Picker(self.screen, title, find, query))

    async def ask(self, question: str, *, default: str = "", secret: bool = False) -> str | None:
        return await self.focus.ask(TextField(self.screen, question, default=default, secret=secret))

    async def edit_file(self, path: str | Path) -> None:
        await edit_file(Path(path), self.options.env)

    def set_draft(self, text: str) -> None:
        self.draft.restore(text)

    async def attach(self, prompt: Prompt) -> Prompt:
        """Add the files and images that the text names, and say how each went."""
        if "@" in prompt.text or "/" in prompt.text:
            from benthic.session.mentions import attach_mentions

            session = self.session
            reading = asyncio.to_thread(
                attach_mentions, prompt.text, session.files, session.accepts_images, session.gate.permissions
            )
            named = self._show_attached(await self.working("Reading", reading))
            prompt = replace(
                prompt, context=[*prompt.context, *named.context], images=[*prompt.images, *named.images]
            )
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
        self.activity.ended = Ending(ended.status)
        self.set_draft("\n".join(ended.undelivered))
        return ended

    async def working(self, label: str, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        self.work.add(task)
        try:
            with self.activity.spinner(label):
                await asyncio.wait([task])
        finally:
            self.work.discard(task)
            task.cancel()
        if task.cancelled():
            raise Interrupted
        return task.result()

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
        self.transcript.replay(await self.session.history())

    def quit(self, code: int = 0) -> None:
        if not self.exit_code.done():
            self.exit_code.set_result(code)

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            self.warn("Interrupted.")
        except Exception as error:  # noqa: BLE001 - the session outlives any one command
            expected = isinstance(error, BenthicError | OSError)
            text = str(error) if expected else f"Unexpected {type(error).__name__}: {error}"
            self.transcript.print(blocks.error(text, self.screen.width))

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
