"""`ls` and `glob`."""

import posixpath
import re
from dataclasses import dataclass

from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.policy.actions import Read
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary
from benthic.tools.files.naming import fitting, printable, short_path, size_text
from benthic.workspace.files import Deadline, Entry, Files, Stopped, require_folder
from benthic.workspace.wildcards import glob_matcher

MAX_LISTED = 1000
SEARCH_SECONDS = 20
IGNORED_HINT = "What .gitignore hides is searched only when path names it."


class LsArguments(Arguments):
    path: str = "."


class Ls(Tool[LsArguments]):
    name = "ls"
    description = "List one folder, hidden and ignored entries included."
    arguments = LsArguments

    def __init__(self, files: Files) -> None:
        self._files = files

    def subject(self, args: LsArguments) -> str:
        return args.path

    def action(self, args: LsArguments, context: CallContext) -> Read:
        return Read(self._files.resolve(args.path))

    def run(self, args: LsArguments, context: CallContext) -> ToolResult:
        path = self._files.resolve(args.path)
        own = self._files.stat(path)
        entries = [own] if own and own.kind != "folder" else self._files.entries(path)
        entries.sort(key=lambda entry: (entry.kind != "folder", entry.name))
        lines = fitting([_entry_line(entry) for entry in entries[:MAX_LISTED]])
        if len(lines) < len(entries):
            lines.append(f"[{len(entries) - len(lines):,} more. Use glob to pick among them.]")
        text = "\n".join(lines) or "[The folder is empty.]"
        return ToolResult(text, summary(counted(len(entries), "entry", "entries")))


def _entry_line(entry: Entry) -> str:
    line = printable(entry.name) + ("/" if entry.kind == "folder" else "")
    if entry.link is not None:
        return f"{line} -> {printable(entry.link)}"
    return f"{line} ({size_text(entry.size)})" if entry.kind == "file" else line


@dataclass(frozen=True)
class Globbed:
    paths: list[str]
    stopped: str | None  # why there may be more


def glob_root(files: Files, pattern: str, path: str | None) -> tuple[str, str]:
    """Move a pattern's leading plain folders, which may be absolute or hold `..`, into the folder."""
    if not pattern:
        raise BenthicError("The pattern is empty. Try one such as **/*.py.")
    folder = files.resolve(path or ".")
    plain = re.match(r"[^*?\[{\\]*/", pattern)
    if plain is None:
        return folder, pattern
    lead = plain[0] if pattern.startswith("~/") else posixpath.join(folder, plain[0])
    return files.resolve(lead), "./" + pattern[plain.end() :]


def find_files(files: Files, pattern: str, path: str | None, limit: int, deadline: Deadline) -> Globbed:
    if path:
        require_folder(files.resolve(path), files.stat(files.resolve(path)))
    folder, rest = glob_root(files, pattern, path)
    matcher = glob_matcher(rest)
    entry = files.stat(folder)
    found: list[str] = []
    try:
        for relative in files.walk(folder, deadline) if entry and entry.kind == "folder" else ():
            if matcher.fullmatch(relative):
                if len(found) == limit:
                    raise Stopped(f"Stopped at {counted(limit, 'file')}.")
                found.append(posixpath.join(folder, relative))
    except Stopped as reason:
        return Globbed(found, str(reason))
    return Globbed(found, None)


class GlobArguments(Arguments):
    pattern: str
    path: str | None = None


class Glob(Tool[GlobArguments]):
    name = "glob"
    description = (
        "Find files by pattern, such as src/**/*.{ts,tsx}, under the folder path. A pattern with no slash "
        "matches names at any depth. Skips what .gitignore hides."
    )
    arguments = GlobArguments

    def __init__(self, files: Files) -> None:
        self._files = files

    def subject(self, args: GlobArguments) -> str:
        return f"{args.pattern} in {args.path}" if args.path else args.pattern

    def action(self, args: GlobArguments, context: CallContext) -> Read:
        return Read(glob_root(self._files, args.pattern, args.path)[0])

    def run(self, args: GlobArguments, context: CallContext) -> ToolResult:
        deadline = Deadline(SEARCH_SECONDS, context.cancelled)
        found = find_files(self._files, args.pattern, args.path, MAX_LISTED, deadline)
        lines = fitting([short_path(self._files, path) for path in found.paths])
        count = counted(len(lines), "file")
        if stopped := (f"Stopped at {count}." if len(lines) < len(found.paths) else found.stopped):
            lines.append(f"[{stopped} Narrow the pattern or the path to see the rest.]")
        return ToolResult("\n".join(lines) or f"No files match. {IGNORED_HINT}", summary(count))
