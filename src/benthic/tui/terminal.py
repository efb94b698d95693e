"""The terminal's parts, what can be shown and asked in it, and what it needs of whoever it talks to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.session.command import Choice, Interrupted
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.tools.display import Diff, outcome_line
from benthic.tui import blocks, lines
from benthic.tui.approvals import ApprovalDialogs
from benthic.tui.dialogs import Focus, Menu, Option, Picker, TextField
from benthic.tui.draft import Draft, PromptHistory, edit_file
from benthic.tui.screen import Screen
from benthic.tui.status import TurnActivity
from benthic.tui.transcript import Transcript

T = TypeVar("T")


@frozen
class Completions:
    start: int = 0  # where the part that a choice replaces begins
    choices: Sequence[Choice] = ()
    is_file: bool = False


class Partner(Protocol):
    """Who the terminal talks to: a session in this process, or a thread on a server."""

    placeholder: str  # for the empty draft

    def status_line(self, width: int) -> lines.Line: ...

    def caution(self) -> str:
        """What must stay in sight while a dialog hides the status line."""

    def title(self) -> Sequence[str]: ...

    def complete(self, before: str) -> Completions:
        """Complete the text before the cursor. It is called in a worker thread."""

    def reword(self, text: str) -> str:
        """Put what was typed in the form that the methods below take."""

    def is_message(self, text: str) -> bool: ...

    def beside(self, text: str) -> Awaitable[bool] | None:
        """Deal with this while other work is in hand. With None or False, it waits its turn."""

    async def carry_out(self, text: str) -> None: ...

    def stop(self) -> None: ...


class Terminal:
    def __init__(self, env: Mapping[str, str], paths: UserPaths, cwd: Path) -> None:
        self.env = env
        self.screen = Screen(env)
        self.activity = TurnActivity(self.screen)
        self.transcript = Transcript(self.screen, self.activity)
        self.draft = Draft(PromptHistory(paths, ProjectContext.from_user_cwd(cwd), self.warn))
        self.focus = Focus(self.screen, self.draft)
        self.responder = ApprovalDialogs(self.screen, self.focus, self.transcript)
        self.exit_code: asyncio.Future[int] = asyncio.Future()
        self.work: set[asyncio.Future[Any]] = set()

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

    async def pick(self, title: str, choices: Sequence[Choice], query: str = "") -> str | None:
        def text_of(choice: Choice) -> str:
            return f"{choice.label or choice.value} {choice.detail}".lower()

        def matching(query: str) -> list[Choice]:
            words = query.lower().split()
            found = [choice for choice in choices if all(word in text_of(choice) for word in words)]
            return sorted(found, key=lambda choice: not text_of(choice).startswith(query.lower()))

        return await self.search(title, matching, query)

    async def search(
        self, title: str, find: Callable[[str], Sequence[Choice]], query: str = ""
    ) -> str | None:
        return await self.focus.ask(Picker(self.screen, title, find, query))

    async def ask(self, question: str, *, secret: bool = False) -> str | None:
        return await self.focus.ask(TextField(self.screen, question, secret=secret))

    async def edit_file(self, path: Path) -> None:
        await edit_file(path, self.env)

    def set_draft(self, text: str) -> None:
        self.draft.restore(text)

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
