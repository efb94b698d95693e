"""What a front end and a session share: the user's prompt, and slash commands with what they may ask for."""

import asyncio
import difflib
import importlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from benthic.agent.events import TurnEnded
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted
from benthic.knowledge.commands import startable
from benthic.policy.modes import Mode
from benthic.session.finishing import AnswerSchema
from benthic.settings.load import Settings
from benthic.tools.display import Diff

if TYPE_CHECKING:
    from benthic.session.session import Session
    from benthic.tools.base import Image

MAX_MESSAGE_CHARS = 2_000_000
T = TypeVar("T")
Front = TypeVar("Front", bound="FrontEnd")

# A path, as in "/etc/hosts is wrong", is not a command.
TYPED_COMMAND = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.DOTALL)
OWN = "skill:"  # before the name of one of the user's own, it reaches that even if a built-in has the name


@frozen
class Prompt:
    text: str  # as typed; this is what transcripts and searches show
    context: Sequence[str] = ()  # goes before the text: mentioned files, a skill's instructions
    images: Sequence["Image"] = ()
    until: str | None = None  # a command that must pass before the turn ends
    schema: AnswerSchema | None = None  # that the answer must fit
    commands: Sequence[str] = ()  # a skill's !`commands`, whose output goes with the message
    instructs: bool = False  # `context` says what to do, so it outlasts a compaction

    def with_attachments_of(self, other: "Prompt") -> "Prompt":
        return replace(self, context=[*self.context, *other.context], images=[*self.images, *other.images])


class Interrupted(Exception):
    """The user stopped a piece of work."""


@frozen
class Choice:
    value: str
    label: str = ""  # shown in place of the value
    detail: str = ""
    is_current: bool = False  # a picker starts on it


class FrontEnd(Protocol):
    """What a slash command may ask for. All text is plain; a dismissed question gives None or False."""

    @property
    def session(self) -> "Session": ...

    @property
    def mode(self) -> Mode: ...

    def set_mode(self, mode: Mode) -> None: ...

    def say(self, text: str) -> None: ...

    def table(self, rows: Sequence[Sequence[str]], header: Sequence[str] | None = None) -> None: ...

    def diff(self, diff: Diff) -> None: ...

    def set_draft(self, text: str) -> None: ...

    def spinner(self, label: str) -> AbstractContextManager[None]: ...

    async def confirm(self, question: str) -> bool: ...

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None: ...

    async def search(self, title: str, find: Callable[[str], Sequence[Choice]]) -> str | None: ...

    async def edit_file(self, path: Path) -> None: ...

    async def send(self, prompt: Prompt) -> TurnEnded: ...

    async def working(self, label: str, work: Awaitable[T]) -> T:
        """Show a label while work runs. Raises `Interrupted` if the user stops it."""

    async def reopen(self) -> None:
        """Read the settings afresh, and go on with the same thread."""

    async def replay(self) -> None:
        """The conversation is no longer what was shown."""


@frozen
class Command(Generic[Front]):
    name: str
    summary: str
    run: Callable[[Front, str], Awaitable[None]]
    usage: str = ""
    complete: Callable[[Front], Iterable[Choice]] | None = None  # called in a worker thread
    during_turn: bool = False  # otherwise it waits for the running turn to end


class Catalog:
    """The commands of every front end, and those in the modules of one. Each module exports `COMMANDS`."""

    def __init__(self, *own_modules: str) -> None:
        shared = (f"benthic.session.commands.{name}" for name in ("controls", "conversation", "knowledge"))
        self._modules = (*shared, *own_modules)

    def fixed(self) -> dict[str, Command[Any]]:
        found = [entry for entry in self._entries if isinstance(entry, Command)]
        return {command.name: command for command in sorted(found, key=lambda command: command.name)}

    def all(self, front: FrontEnd) -> dict[str, Command[Any]]:
        """List every command, also those whose names depend on the session, such as skills."""
        commands, own = self.fixed(), self._own(front)
        endings = Counter(name.rpartition(":")[2] for name in (*commands, *own))
        for name, command in own.items():
            # Else Enter at `/commit` would pick whichever of a plugin's `/commit-tools:...` came first.
            short = name.rpartition(":")[2]
            name = short if endings[short] == 1 else OWN + name if name in commands else name
            commands[name] = replace(command, name=name)
        return commands

    def clashes(self, settings: Settings) -> str | None:
        """What to tell a user whose own skills or commands have the names of built-in ones."""
        taken = sorted(self.fixed().keys() & startable(settings).keys())
        listed, own = (", ".join(f"/{prefix}{name}" for name in taken) for prefix in ("", OWN))
        return f"Built-in commands come first: {listed}. For your own, type {own}." if taken else None

    async def run(self, front: FrontEnd, name: str, argument: str) -> None:
        commands = self.fixed()
        if name.lower() not in commands:
            commands = await asyncio.to_thread(self.all, front)
        command = commands.get(name) or commands.get(name.lower())
        if command is None:
            from benthic.session.commands.knowledge import own_command

            command = await asyncio.to_thread(own_command, front, name)
        if command is None:
            close = "".join(
                f" Did you mean /{near}?" for near in difflib.get_close_matches(name, commands, 1, 0.75)
            )
            raise BenthicError(f"There is no command /{name}.{close} Type / to list them.")
        await command.run(front, argument)
        if argument and not command.usage:  # no error, since some editors add the open file to every message
            front.say(f"/{command.name} takes no argument, so what followed it was ignored.")

    def _own(self, front: FrontEnd) -> dict[str, Command[Any]]:
        sources = [entry for entry in self._entries if not isinstance(entry, Command)]
        return {command.name: command for source in sources for command in source(front)}

    @cached_property
    def _entries(self) -> list[Command[Any] | Callable[[FrontEnd], Iterable[Command[Any]]]]:
        return [entry for name in self._modules for entry in importlib.import_module(name).COMMANDS]


async def reopen(front: FrontEnd, how: Callable[[], Awaitable[None]] | None = None) -> None:
    old = front.session
    jobs = [job.command for job in old.jobs.running()]
    question = f"Reading the settings again ends {counted(len(jobs), 'background job')}. Go ahead?"
    if jobs and not await front.confirm(question):
        raise BenthicError("The old settings stay in force until /reload.")
    await (how or front.reopen)()
    front.session.take_over(old, jobs)
