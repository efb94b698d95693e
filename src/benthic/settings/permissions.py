"""Reads allow, ask and deny rules, in Claude Code's syntax, from config.toml and that program's settings."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, get_args

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.settings.config import Table, read_json, read_toml
from benthic.settings.paths import main_checkout
from benthic.settings.trust import Grant

Effect = Literal["deny", "ask", "allow"]
Subject = Literal["command", "read", "write", "fetch", "search", "tool", "subagent"]

_RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.DOTALL)
_SUBJECTS: dict[str, Subject] = {
    "Bash": "command",
    **dict.fromkeys(("Read", "Grep", "Glob", "LS"), "read"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "write"),
    "WebFetch": "fetch",
    "WebSearch": "search",
    **dict.fromkeys(("Agent", "Task"), "subagent"),
}
# Nothing asks about what these do, so a rule that allows one already holds.
_NEVER_ASKED = {
    "Grep", "Glob", "LS", "NotebookRead", "TodoRead", "TodoWrite", "Skill", "SlashCommand", "BashOutput",
    "KillBash", "KillShell", "TaskOutput", "TaskStop", "AskUserQuestion",
}  # fmt: skip
_MAX_PATTERN = 2000
_MAX_NAMED = 8


@frozen
class PermissionRule:
    effect: Effect
    subject: Subject
    pattern: str  # empty for all of the subject
    text: str  # as it was written
    file: Path

    def __str__(self) -> str:
        return f"{one_line(self.text, 200)} in {self.file}"


def read_permissions(
    config: Table,
    claude_home: Path | None,
    root: Path,
    is_trusted: Callable[[Grant], bool],
    notices: list[str],
) -> tuple[PermissionRule, ...]:
    """The user's rules and the project's. Only what the project allows waits for trust."""
    own = [config.file, *([claude_home / "settings.json"] if claude_home else [])]
    projects = (".deepagents/config.toml", ".claude/settings.json", ".claude/settings.local.json")
    # A file that is not committed stays behind in the main checkout, and its rules must not.
    main = main_checkout(root)
    in_project = [(root if os.path.lexists(root / name) else main) / name for name in projects]
    rules: list[PermissionRule] = []
    for file in dict.fromkeys([*own, *in_project]):
        try:
            table = config if file == config.file else _read(file)
            found = list(_rules_in(table, notices))
        except (BenthicError, OSError) as error:
            if file == config.file:
                raise
            notices.append(f"No permission rule was read: {error}")
            continue
        allowing = [rule.text for rule in found if rule.effect == "allow"]
        details = tuple(f"allow unasked: {text}" for text in allowing)
        allows = (
            file in own or not allowing or is_trusted(Grant("allow rules", file, repr(allowing), details))
        )
        rules += [rule for rule in found if allows or rule.effect != "allow"]
    return tuple(rules)


def _read(file: Path) -> Table:
    if file.suffix == ".toml":
        return read_toml(file)
    return Table(file, {"permissions": read_json(file).values.get("permissions")})


def _rules_in(config: Table, notices: list[str]) -> Iterator[PermissionRule]:
    file, permissions = config.file, config.table("permissions")
    unused = []
    for entry in config.table("shell").strings("deny_list"):
        for prefix in filter(None, (" ".join(each.split()) for each in entry.split(","))):
            pattern = "" if prefix.lower() == "all" else f"{prefix.removesuffix(' *')} *"
            yield PermissionRule("deny", "command", pattern, f"`{prefix}`", file)
    for effect in get_args(Effect):
        entries = permissions.values.get(effect) or []
        for text in entries if isinstance(entries, list) else [entries]:
            try:  # one bad entry must not void the rest
                if parsed := _parse(text.strip() if isinstance(text, str) else "", effect):
                    yield PermissionRule(effect, *parsed, text.strip(), file)
            except ValueError as problem:
                unused.append(f"{effect} {one_line(str(text), 80)} ({problem})")
    for key, value in permissions.values.items():
        if key not in get_args(Effect) and value and (key, value) != ("defaultMode", "default"):
            unused.append(f"the setting {one_line(key, 60)}")
    if unused:
        more = f"; and {len(unused) - _MAX_NAMED} more" if len(unused) > _MAX_NAMED else ""
        notices.append(f"These permissions in {file} have no effect: {'; '.join(unused[:_MAX_NAMED])}{more}.")


def _parse(text: str, effect: Effect) -> tuple[Subject, str] | None:
    """A rule's subject and pattern. None if it holds anyway; a ValueError says why it can't be used."""
    if len(text) > _MAX_PATTERN:
        raise ValueError(f"it is over {_MAX_PATTERN:,} characters")
    if not (match := _RULE.fullmatch(text)):
        raise ValueError("write Tool or Tool(pattern)")
    tool, pattern = match[1], (match[2] or "").strip()
    pattern = "" if pattern == "*" else pattern
    if tool.startswith("mcp__"):
        if pattern:
            raise ValueError("an MCP rule takes no pattern")
        return "tool", tool
    if tool in _NEVER_ASKED and effect == "allow":
        return None
    if not (subject := _SUBJECTS.get(tool)):
        raise ValueError("no such tool is checked here")
    match subject:
        case "command":
            pattern = re.sub(r"\\([()])", r"\1", re.sub(r" ?:\*$", " *", pattern))
            if pattern.endswith("*"):  # it is matched with each part of a line, once that is unquoted
                if effect == "allow" and re.search(
                    r"&&|\$\(|; | [|<>]", re.sub(r"'.*?'|\".*?\"", "", pattern)
                ):
                    raise ValueError("give each part of the line a rule of its own")
                pattern = re.sub("['\"]", "", pattern)
        case "read" | "write" if pattern.startswith("!"):
            raise ValueError("a pattern can't be negated")
        case "read" if tool != "Read" and not pattern:
            raise ValueError("give it a path")
        case "write" if tool == "NotebookEdit" and not pattern:
            pattern = "*.ipynb"
        case "fetch" if pattern and not re.fullmatch(r"domain: ?[\w*.:\[\]-]+|https?://\S+", pattern):
            raise ValueError("write domain:HOST, or a URL")
        case "search" if pattern:
            raise ValueError("it takes no pattern")
    return subject, pattern
