"""The terminal's partner in `mda chat`: a served thread, with the few commands that make sense for one."""

import os
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from pathlib import Path

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.chat.server import ServerClient
from benthic.chat.thread import STOP_SECONDS, ServedThread
from benthic.session.command import TYPED_COMMAND, Choice
from benthic.settings.config import read_toml
from benthic.settings.paths import UserPaths
from benthic.tui.aliases import ALIASES
from benthic.tui.commands import COMMON_KEYS, age, copy_reply
from benthic.tui.driver import Driver
from benthic.tui.lines import Line, clip, short_count
from benthic.tui.status import TITLE, TurnEnding, fact_lines
from benthic.tui.suggestions import COMMAND, matching
from benthic.tui.terminal import Completions, Terminal

_STATES = {"busy": "running", "interrupted": "waiting", "error": "failed"}
_KEYS = [
    ("Enter", "Send. During a turn, it waits for the end"),
    ("Esc, Ctrl+C", "Stop the run on the server"),
]


class ServedPartner:
    placeholder = "Ask anything · / commands"

    def __init__(self, server: ServerClient, assistants: Sequence[str], paths: UserPaths) -> None:
        self._server = server
        self._assistants = assistants
        self._terminal = terminal = Terminal(os.environ, paths, Path.cwd())
        self._driver = Driver(terminal, self, STOP_SECONDS + 1)
        self._driver.call_attention(read_toml(paths.config))
        self._thread: ServedThread | None = None
        self._last_reply = ""
        self._commands: dict[str, tuple[str, Callable[[str], Awaitable[None]]]] = {
            "clear": ("Start a new thread; this one is kept", self._clear),
            "continue": ("Go back to a question that you left, or to a run under way", self._continue),
            "copy": ("Copy the last reply", lambda _: copy_reply(terminal, self._last_reply)),
            "help": ("List the commands and keys", self._help),
            "quit": ("Exit, and stop any run", self._quit),
            "threads": ("Search your threads and resume one", self._threads),
        }

    async def converse(self, thread_id: str | None) -> int:
        async def work() -> None:
            await self._open(self._assistants, thread_id)
            if self._thread:
                await self._driver.inbox.serve()
            self._terminal.quit()

        self._terminal.transcript.print([TITLE])
        return await self._driver.run(work(), self._say_how_to_go_on)

    async def finish(self, thread: ServedThread) -> events.TurnEnded | None:
        """Ask what a turn that began without the terminal waits for, and show the rest of it."""
        self._thread, thread.emit, ended = thread, self._show, None

        async def work() -> None:
            nonlocal ended
            with self._driver.inbox.occupied():
                ended = await self._turn(None)

        await self._driver.run(work(), self._say_how_to_go_on)
        return ended

    def status_line(self, width: int) -> Line:
        thread = self._thread
        tokens = thread.usage.input_tokens + thread.usage.output_tokens if thread else 0
        facts = [
            self._server.caller,
            self._server.place.kind or self._server.url,
            f"{short_count(tokens)} tokens",
        ]
        line: Line = [("", f"  {thread.assistant if thread else 'starting'}")]
        if thread and thread.pause.interrupts and not self._driver.inbox.busy:
            line.append(("class:caution bold", " · waiting for you: /continue"))
        return clip([*line, *(("dim", f" · {fact}") for fact in facts if fact)], width)

    def caution(self) -> str:
        return ""

    def title(self) -> Sequence[str]:
        return [self._thread.assistant] if self._thread else []

    def complete(self, before: str) -> Completions:
        typed = COMMAND.fullmatch(before)
        if not typed or typed[2] is not None:
            return Completions()
        choices = [Choice(f"/{name}", detail=summary) for name, (summary, _) in self._commands.items()]
        return Completions(0, matching(choices, typed[1].lower(), prefix="/"))

    def reword(self, text: str) -> str:
        typed = TYPED_COMMAND.fullmatch(text)
        name = ALIASES.get(typed[1].lower(), typed[1].lower()) if typed else ""
        return f"/{name} {typed[2] or ''}".strip() if typed and name in self._commands else text

    def is_message(self, text: str) -> bool:
        return not TYPED_COMMAND.fullmatch(text)

    def beside(self, text: str) -> Awaitable[bool] | None:
        async def at_once() -> bool:
            await self.carry_out(text)
            return True

        return at_once() if text in ("/help", "/quit") else None

    async def carry_out(self, text: str) -> None:
        self._terminal.transcript.show(events.UserMessage(text))
        if not (typed := TYPED_COMMAND.fullmatch(text)):
            await self._turn(text.removeprefix(" ") if text.startswith(" /") else text)
        elif typed[1] in self._commands:
            await self._commands[typed[1]][1](typed[2] or "")
        else:
            self._terminal.set_draft(text)
            raise BenthicError(
                f"There is no command /{typed[1]} for a served agent. Type / to list them, "
                "or begin with a space to send this as a message."
            )

    def stop(self) -> None:
        if self._thread:
            self._thread.stop()

    async def _turn(self, text: str | None) -> events.TurnEnded:
        assert self._thread
        terminal = self._terminal
        with terminal.spinner("Working"):
            ended = await self._thread.run(text, terminal.responder)
        terminal.activity.ended = TurnEnding(ended.status)
        terminal.set_draft("\n".join(ended.undelivered))
        return ended

    async def _open(self, assistants: Sequence[str], thread_id: str | None) -> None:
        terminal, server = self._terminal, self._server
        choices = [Choice(name) for name in assistants]
        assistant = assistants[0] if len(choices) == 1 else await terminal.pick("Choose a graph", choices)
        if not assistant:
            return
        thread = ServedThread(server, assistant, self._show, thread_id)
        history = await terminal.working("Opening", thread.history()) if thread_id else []
        where = f"{server.url} ({server.place.kind})" if server.place.kind else server.url
        facts = {"agent": assistant, "server": where, "caller": server.caller, "thread": thread_id or ""}
        known = {name: fact for name, fact in facts.items() if fact}
        terminal.transcript.print(fact_lines(known, terminal.screen.width), gap=self._thread is not None)
        terminal.activity.calls.clear()
        terminal.transcript.replay(history, "The agent still has them.")
        replies = (event.text for event in reversed(history) if isinstance(event, events.Reply))
        self._thread, self._last_reply = thread, next(filter(str.strip, replies), "")
        if thread_id:
            with self._driver.inbox.occupied():
                await self._turn(None)

    def _show(self, event: events.Event) -> None:
        if isinstance(event, events.Reply) and event.parent is None and event.text.strip():
            self._last_reply = event.text
        elif isinstance(event, events.ToolFinished) and event.outcome == "unanswered":
            self._terminal.transcript.rejected.pop(event.id, None)  # the server never got that answer
        self._terminal.transcript.show(event)

    async def _clear(self, argument: str) -> None:
        await self._open(self._assistants, None)

    async def _continue(self, argument: str) -> None:
        if not (self._thread and self._thread.id):
            raise BenthicError("Nothing has been sent yet.")
        if (ended := await self._turn(None)).status == "done" and not ended.turns:
            self._terminal.say("Nothing is running or waiting.")

    async def _help(self, argument: str) -> None:
        rows = [(f"/{name}", summary) for name, (summary, _) in self._commands.items()]
        self._terminal.table(rows, ("Command", "What it does"))
        self._terminal.table([*_KEYS, *COMMON_KEYS], ("Key", "What it does"))

    async def _quit(self, argument: str) -> None:
        self._terminal.quit()

    async def _threads(self, query: str) -> None:
        choices = []
        for thread in await self._terminal.working("Looking", self._server.threads()):
            id, metadata = thread["thread_id"], thread["metadata"] or {}
            is_this = self._thread and self._thread.id == id
            when = "this one" if is_this else age(datetime.fromisoformat(thread["updated_at"]).timestamp())
            facts = " · ".join(filter(None, [when, _STATES.get(thread["status"]), id]))
            choices.append(Choice(id, one_line(str(metadata.get("title") or "Untitled"), 60), facts))
        if chosen := await self._terminal.pick("Resume a thread", choices, query):
            graph = await self._terminal.working("Opening", self._server.graph_of(chosen))
            await self._open([graph] if graph else self._assistants, chosen)

    async def _say_how_to_go_on(self) -> None:
        if self._thread and self._thread.id:
            command = self._server.place.command(self._thread.id)
            self._terminal.transcript.print([[("dim", "To go on: "), ("", command)]])
