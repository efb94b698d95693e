"""hooks.json: commands that run at fixed points of a turn, in the format that Claude Code uses."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.settings.config import Table, Unused, read_json, read_small_text
from benthic.settings.plugins import Plugin
from benthic.settings.trust import Grant

_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
EVENTS = ("SessionStart", "SessionEnd", "UserPromptSubmit", *_TOOL_EVENTS, "Stop", "SubagentStop")
DEFAULT_TIMEOUT = 600
_GUARDS = ("UserPromptSubmit", "PreToolUse")
_WITHOUT_MATCHER = ("SessionEnd", "UserPromptSubmit", "Stop", "SubagentStop")
_SPELLINGS = {event.lower(): event for event in EVENTS}
_COMMENTS = {"description", "$schema"}
_NAME_LIST = re.compile(r"[\w ,|-]+")
_CONDITION = re.compile(r"([\w*-]+)(?:\((.*)\))?", re.DOTALL)
_JOINED_RULES = re.compile(r"\)\s*[,|&]*\s*[A-Z]\w*\(")
_PROJECT_VARIABLE = re.compile(r"^\$\{?(CLAUDE|DEEPAGENTS)_PROJECT_DIR\}?/")


@frozen
class Hook:
    event: str
    matcher: re.Pattern[str]
    argv: tuple[str, ...]
    command: str  # for display
    timeout: float
    condition: str = ""  # its `if`
    in_shell: bool = True
    blocks_on_failure: bool = False
    file: Path = Path()
    plugin: Plugin | None = field(default=None, compare=False)

    def is_for(self, name: str) -> bool:
        """Whether the matcher lists this name, or is a regular expression that is found in it."""
        if _NAME_LIST.fullmatch(self.matcher.pattern):
            return name in map(str.strip, re.split("[,|]", self.matcher.pattern))
        return bool(self.matcher.search(name))


def split_condition(condition: str) -> tuple[str, str] | None:
    """The tool and the pattern of an `if` such as `Bash(git *)`. None unless it is one such rule."""
    match = _CONDITION.fullmatch(condition)
    return (match[1], match[2] or "*") if match and not _JOINED_RULES.search(condition) else None


def read_hooks(file: Path, notices: list[str], *, lenient: bool = False) -> list[Hook]:
    """The file's hooks. Whatever is passed over is told in `notices`.

    A mistake in an entry raises, since it may be in a guard. With `lenient`, it costs only that entry.
    """
    reader = _Reader(file, lenient)
    hooks = list(reader.hooks(read_json(file)))
    notices += [*reader.problems, *(each.detail for each in reader.unused())]
    return hooks


def read_claude_hooks(
    top: Table, notices: list[str], unused: list[Unused], plugin: Plugin | None = None
) -> list[Hook]:
    """The hooks of a file that was written for Claude Code, where one that fails doesn't block."""
    reader = _Reader(top.file, lenient=True, on_failure="continue", plugin=plugin)
    hooks = [hook for hook in reader.hooks(top) if hook.event in EVENTS]
    notices += reader.problems
    unused += reader.unused()
    return hooks


def hooks_grant(file: Path, hooks: list[Hook], project: Path | None) -> Grant:
    """Covers the project's scripts that the hooks start, too: editing one is editing the hook.

    With no `project`, the file is the user's or a plugin's.
    """
    scripts = hook_scripts(hooks, project) if project else []
    digests = [
        hashlib.sha256(read_small_text(script, errors="backslashreplace").encode()).hexdigest()
        for script in scripts
    ]
    # Stored trust is a hash of this, so a hook without `if` must keep these three fields.
    entries = [
        [hook.event, hook.matcher.pattern, hook.argv, *filter(None, [hook.condition])] for hook in hooks
    ]
    details = [
        f"{hook.event}{hook.condition and f' if {hook.condition}'} runs: {hook.command}" for hook in hooks
    ]
    details += [f"(read {script} too)" for script in scripts]
    return Grant("hooks", file, json.dumps([entries, digests]), tuple(details), everywhere=not project)


def hook_scripts(hooks: Iterable[Hook], project: Path) -> list[Path]:
    """Project files named as a hook's program, or as the script right after an interpreter."""
    scripts = set()
    for hook in hooks:
        try:
            words = shlex.split(hook.command)[:2]
        except ValueError:
            continue
        paths = [Path(os.path.realpath(project / _PROJECT_VARIABLE.sub("", word))) for word in words]
        scripts |= {path for path in paths if path.is_relative_to(project) and _is_script(path)}
    return sorted(scripts)


def _is_script(path: Path) -> bool:
    # `Path.is_file` would raise for a word that is too long for a name, or in a closed folder.
    return os.path.isfile(path) and path.stat().st_size < 1_000_000


class _Reader:
    """Turns a file's entries into hooks, and gathers what it has to pass over."""

    def __init__(
        self, file: Path, lenient: bool, on_failure: str = "block", plugin: Plugin | None = None
    ) -> None:
        self._file = file
        self._lenient = lenient
        self._on_failure = on_failure
        self._plugin = plugin
        self.problems: list[str] = []
        self._skipped: dict[str, list[str]] = {}  # places, by reason
        self._idle_keys: set[str] = set()

    def hooks(self, top: Table) -> Iterator[Hook]:
        if not isinstance(top.values.get("hooks", {}), dict) or any(
            key.lower() in _SPELLINGS for key in top.values
        ):
            shape = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "..."}]}]}}'
            raise BenthicError(f"{top.file} must map events to hooks, like {shape}")
        self._note_keys(top, {"hooks"})
        events = top.table("hooks")
        for name in events.values:
            event = _SPELLINGS.get(name.lower(), name)
            if event not in EVENTS:  # they stay in the list, because trust that was given covers them
                self._skip(name, f"the events are {', '.join(EVENTS)}")
            with self._entry():
                for group in events.table_list(name):
                    with self._entry():
                        yield from self._group(event, group)

    def unused(self) -> Iterator[Unused]:
        for reason, places in self._skipped.items():
            listed = one_line(", ".join(places), 600)
            detail = f"Skipped the hooks at {listed} in {self._file}, because {reason}."
            yield Unused(f"the hooks at {listed}", detail)
        if self._idle_keys:
            keys = one_line(", ".join(sorted(self._idle_keys)), 600)
            yield Unused(f"{keys} in hooks", f"These keys in {self._file} have no effect: {keys}.")

    def _group(self, event: str, group: Table) -> Iterator[Hook]:
        pattern = group.get("matcher", str) or "*"
        pattern = self._plugin.with_our_server_names(pattern) if self._plugin else pattern
        try:
            matcher = re.compile(".*" if pattern == "*" else pattern)
        except re.error as error:
            raise group.error("matcher", f"is not a regular expression ({error})") from error
        if "hooks" not in group.values:
            raise group.error("hooks", "is missing. It lists the commands to run")
        self._note_keys(group, {"hooks", "matcher"})
        if event in _WITHOUT_MATCHER and matcher.pattern != ".*":
            self._idle_keys.add(f"matcher (for {event})")
        for handler in group.table_list("hooks"):
            with self._entry():
                if not (reason := _unsupported(event, handler)):
                    yield self._hook(event, matcher, handler)
                elif event in EVENTS:
                    self._skip(handler.prefix.removeprefix("hooks.").rstrip("."), reason)

    def _hook(self, event: str, matcher: re.Pattern[str], handler: Table) -> Hook:
        argv, command = handler.strings("argv"), handler.get("command", str) or ""
        used = {"type", "timeout", "if", "onFailure", "async", "asyncRewake"}
        if argv:
            used |= {"argv"}
        elif command and handler.values.get("args") is not None:
            argv = (command, *handler.strings("args"))
            used |= {"command", "args"}
        else:
            used |= {"command", "shell"}
        if not (argv or command) or "\0" in "".join([*argv, command]):
            raise handler.error("command", "must be a command to run")
        on_failure = handler.get("onFailure", str)
        if on_failure not in (None, "block", "continue"):
            raise handler.error("onFailure", 'must be "block" or "continue"')
        if on_failure == "block" and event not in _GUARDS:
            self._idle_keys.add(f"onFailure (for {event})")
        condition = (handler.get("if", str) or "").strip()
        if condition and not split_condition(condition):
            self.problems.append(
                str(handler.error("if", "is not one rule such as Bash(git *), so the hook ignores it"))
            )
        self._note_keys(handler, used)
        return Hook(
            event,
            matcher,
            argv or ("bash", "-c", command),
            shlex.join(argv) or command,
            handler.seconds("timeout") or DEFAULT_TIMEOUT,
            condition,
            in_shell=not argv,
            blocks_on_failure=event in _GUARDS and (on_failure or self._on_failure) == "block",
            file=self._file,
            plugin=self._plugin,
        )

    def _skip(self, place: str, reason: str) -> None:
        self._skipped.setdefault(reason, []).append(place)

    def _note_keys(self, table: Table, used: set[str]) -> None:
        self._idle_keys |= table.values.keys() - used - _COMMENTS

    @contextmanager
    def _entry(self) -> Iterator[None]:
        try:
            yield
        except BenthicError as error:
            if not self._lenient:
                raise
            self.problems.append(f"Skipped: {error}")


def _unsupported(event: str, handler: Table) -> str | None:
    """Why we can't run an entry that Claude Code would accept."""
    if (handler.get("type", str) or "command") != "command":
        return 'only the type "command" is supported'
    if handler.get("async", bool) or handler.get("asyncRewake", bool):
        return "none can run in the background"
    if handler.get("shell", str) not in (None, "bash") and not handler.values.keys() & {"args", "argv"}:
        return "the only shell is bash"
    if handler.get("if", str) and event in EVENTS and event not in _TOOL_EVENTS:
        return '"if" applies only to tool calls'
    return None
