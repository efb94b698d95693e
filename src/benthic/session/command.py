"""The shape of a slash command, what it needs of a front end, and the search for commands."""

import asyncio
import difflib
import importlib
import pkgutil
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from benthic.agent.events import TurnEnded
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.prompt import Prompt
from benthic.tools.display import Diff

if TYPE_CHECKING:
    from benthic.session.session import Session

T = TypeVar("T")
Front = TypeVar("Front", bound="FrontEnd")

# A path, as in "/etc/hosts is wrong", is not a command.
TYPED_COMMAND = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.DOTALL)


class Interrupted(Exception):
    """The user stopped a piece of work."""


@dataclass(frozen=True)
class Choice:
    value: str
    label: str = ""  # shown in place of the value
    detail: str = ""


class FrontEnd(Protocol):
    """All text is plain. A question that the user dismisses gives None or False."""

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
        """Raises `Interrupted` if the user stops it."""

    async def reopen(self) -> None:
        """Read the settings afresh, and go on with the same thread."""

    async def replay(self) -> None:
        """The conversation is no longer what was shown."""


@dataclass(frozen=True)
class Command(Generic[Front]):
    name: str
    summary: str
    run: Callable[[Front, str], Awaitable[None]]
    usage: str = ""
    complete: Callable[[Front], Iterable[Choice]] | None = None  # called in a worker thread
    during_turn: bool = False  # otherwise it waits for the running turn to end


class Catalog:
    """The commands of every front end, and those in the packages of one."""

    def __init__(self, *own_packages: str) -> None:
        self._packages = ("benthic.session.commands", *own_packages)

    def fixed(self) -> dict[str, Command[Any]]:
        found = [entry for entry in self._entries if isinstance(entry, Command)]
        return {command.name: command for command in sorted(found, key=lambda command: command.name)}

    def all(self, front: FrontEnd) -> dict[str, Command[Any]]:
        """Also those whose names depend on the session, such as skills."""
        sources = [entry for entry in self._entries if not isinstance(entry, Command)]
        return self.fixed() | {command.name: command for source in sources for command in source(front)}

    async def run(self, front: FrontEnd, name: str, argument: str) -> None:
        commands = self.fixed()
        if name.lower() not in commands:
            commands = await asyncio.to_thread(self.all, front)
        command = commands.get(name) or commands.get(name.lower())
        if command is None:
            close = "".join(
                f" Did you mean /{near}?" for near in difflib.get_close_matches(name, commands, 1)
            )
            raise BenthicError(f"There is no command /{name}.{close} Type / to list them.")
        await command.run(front, argument)

    @cached_property
    def _entries(self) -> list[Command[Any] | Callable[[FrontEnd], Iterable[Command[Any]]]]:
        names = [
            f"{package}.{module.name}"
            for package in self._packages
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__)
        ]
        return [entry for name in names for entry in importlib.import_module(name).COMMANDS]
