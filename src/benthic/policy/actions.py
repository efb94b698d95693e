"""What a tool call is about to do, in the terms that the gate judges."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.policy.modes import Access


@frozen
class Harmless:
    """Touches nothing outside the conversation."""


@frozen
class Read:
    path: str  # absolute, with links resolved
    named: str = field(default="", compare=False)  # as the model spelled it: .env may be a link


@frozen
class Write:
    path: str  # absolute, with links resolved
    named: str = field(default="", compare=False)


@frozen
class PatchWrite(Write):
    """One file of a patch. A move removes one file and writes another."""

    kind: Literal["write", "edit", "remove"] = "write"
    added: str = field(default="", repr=False)
    old: str = field(default="", repr=False)  # its hunks before and after, with their context
    new: str = field(default="", repr=False)
    source: str | None = None  # the file that is moved here


@frozen
class Patch:
    """Several writes that happen together or not at all."""

    writes: tuple[PatchWrite, ...]

    @property
    def parts(self) -> list[Read | Write]:
        """Under another name a file could be read, so a move counts as reading it."""
        return [*self.writes, *(Read(write.source) for write in self.writes if write.source)]


@frozen
class RunCommand:
    command: str
    cwd: str
    confined: bool = False  # it will run in the OS sandbox, whatever the mode is by then
    why_outside: str | None = None  # the model's reason for leaving the sandbox
    # Stored approvals hold an action's repr, so the fields that were added later stay out of it.
    access: frozenset[Access] = field(default=frozenset(), repr=False)
    typed_into: str | None = field(default=None, repr=False)  # a job's command, if `command` is keys for it


@frozen
class Network:
    url: str
    only_reads: bool = field(default=True, compare=False)
    searches: bool = field(default=False, compare=False, repr=False)


@frozen
class Delegate:
    """Starts a subagent, whose own calls are judged one by one unless it is remote."""

    remote: str | None = None  # its name
    local: str = field(default="", compare=False, repr=False)  # the name of one that is not remote
    is_compiled: bool = field(default=False, repr=False)  # it is an author's graph, whose calls we don't see


@frozen
class CallExternal:
    """A tool that another program provides, such as an MCP server."""

    tool: str
    read_only: bool  # by the provider's own word
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)
    hook_name: str = field(default="", compare=False)  # as Claude Code would call the tool


SingleAction = Harmless | Read | Write | RunCommand | Network | Delegate | CallExternal
Action = SingleAction | Patch


def writes_in(action: Action | None) -> tuple[Write, ...]:
    return action.writes if isinstance(action, Patch) else (action,) if isinstance(action, Write) else ()


def has_effect(action: Action | None) -> bool:
    """Whether doing it twice could differ from doing it once. None is for an unknown tool."""
    match action:
        case (
            Harmless()
            | Read()
            | Network(only_reads=True)
            | CallExternal(read_only=True)
            | Delegate(remote=None, is_compiled=False)
        ):
            return False
    return True


def text_written(arguments: Mapping[str, Any], action: Action | None) -> str:
    """All of a call that could end up in a file, which leaves out what an edit only quotes."""
    written = [value for name, value in arguments.items() if name != "old_string"]
    if isinstance(action, Patch):
        written = [(write.named, write.added) for write in action.writes]
    return json.dumps(written, ensure_ascii=False, default=str)


def holds_secrets(action: Read | Write) -> bool:
    """Whether the file is a secret one, by its real path or as it was named."""
    return is_secret(action.path) or is_secret(posixpath.normpath(action.named))
