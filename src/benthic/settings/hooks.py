"""hooks.json: commands that run at fixed points of a turn, in the format that Claude Code uses."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.settings.config import Table, read_small_text
from benthic.settings.trust import Grant

EVENTS = (
    *("SessionStart", "SessionEnd", "UserPromptSubmit"),
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop", "SubagentStop"),
)
DEFAULT_TIMEOUT = 600
_PROJECT_VARIABLE = re.compile(r"^\$\{?(CLAUDE|DEEPAGENTS)_PROJECT_DIR\}?/")


@dataclass(frozen=True)
class Hook:
    event: str
    matcher: re.Pattern[str]
    argv: tuple[str, ...]
    command: str  # for display
    timeout: float


def read_hooks(file: Path) -> list[Hook]:
    text = read_small_text(file)
    if not text.strip():
        return []
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BenthicError(f"{file} is not valid JSON: {error}.") from error
    spellings = {event.lower(): event for event in EVENTS}
    if (
        not isinstance(parsed, dict)
        or not isinstance(parsed.get("hooks", {}), dict)
        or any(key.lower() in spellings for key in parsed)
    ):
        shape = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "..."}]}]}}'
        raise BenthicError(f"{file} must map events to hooks, like {shape}")
    events = Table(file, parsed).table("hooks")
    return [
        hook
        for name in events.values
        for hook in _event_hooks(events, name, spellings.get(name.lower(), name))
    ]


def hooks_grant(file: Path, hooks: list[Hook], project: Path) -> Grant:
    """Covers the project's scripts that the hooks start, too: editing one is editing the hook."""
    scripts = hook_scripts(hooks, project)
    digests = [
        hashlib.sha256(read_small_text(script, errors="backslashreplace").encode()).hexdigest()
        for script in scripts
    ]
    content = json.dumps([[(hook.event, hook.matcher.pattern, hook.argv) for hook in hooks], digests])
    details = [f"{hook.event} runs: {hook.command}" for hook in hooks] + [
        f"(read {script} too)" for script in scripts
    ]
    return Grant("hooks", file, content, tuple(details))


def hook_scripts(hooks: list[Hook], project: Path) -> list[Path]:
    """Project files named as a hook's program, or as the script right after an interpreter."""
    scripts = set()
    for hook in hooks:
        try:
            words = shlex.split(hook.command)[:2]
        except ValueError:
            continue
        paths = [(project / _PROJECT_VARIABLE.sub("", word)).resolve() for word in words if len(word) < 250]
        scripts |= {path for path in paths if path.is_relative_to(project) and _is_script(path)}
    return sorted(scripts)


def _is_script(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1_000_000


def _event_hooks(events: Table, key: str, event: str) -> Iterator[Hook]:
    for group in events.table_list(key):
        pattern = group.get("matcher", str) or "*"
        try:
            matcher = re.compile(".*" if pattern == "*" else pattern)
        except re.error as error:
            raise group.error("matcher", f"is not a regular expression ({error})") from error
        if "hooks" not in group.values:
            raise group.error("hooks", "is missing. It lists the commands to run")
        for handler in group.table_list("hooks"):
            if (handler.get("type", str) or "command") != "command" or handler.get("async", bool):
                raise handler.error("type", 'must be "command", without "async"')
            argv, command = handler.strings("argv"), handler.get("command", str)
            if not (argv or command) or "\0" in "".join([*argv, command or ""]):
                raise handler.error("command", "must be a command to run")
            timeout = handler.seconds("timeout") or DEFAULT_TIMEOUT
            yield Hook(
                event,
                matcher,
                argv or ("bash", "-c", command or ""),
                shlex.join(argv) or command or "",
                timeout,
            )
