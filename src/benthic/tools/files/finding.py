"""`ls`, `glob` and `grep`."""

import posixpath
import re
from collections.abc import Callable
from typing import Literal

from pydantic import Field

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted, excerpt
from benthic.policy.actions import Read
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary
from benthic.tools.files.search import Line, Search, compile_pattern
from benthic.tools.files.text import MAX_OUTPUT_BYTES, fitting, printable, short_path, size_text
from benthic.workspace.files import Deadline, Entry, Files, Stopped, require_folder
from benthic.workspace.wildcards import glob_matcher

MAX_LISTED = 1000
SEARCH_SECONDS = 20
IGNORED_HINT = "What .gitignore hides is searched only when path names it."
DEFAULT_RESULTS = 200
MAX_CONTEXT = 50
MAX_SHOWN_LINE_CHARS = 400
_NAMED_UNREADABLE = 5


class LsArguments(Arguments):
    path: str = "."


class Ls(Tool[LsArguments]):
    name = "ls"
    description = "List one folder, hiding nothing."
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


@frozen
class Globbed:
    paths: list[str]
    stopped: str | None  # why there may be more
    unreadable: list[str]  # folders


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
    unreadable: list[str] = []
    try:
        if entry and entry.kind == "folder":
            for relative in files.walk(folder, deadline):
                if relative.endswith("/"):
                    unreadable.append(posixpath.join(folder, relative))
                elif matcher.fullmatch(relative):
                    if len(found) == limit:
                        raise Stopped(f"Stopped at {counted(limit, 'file')}.")
                    found.append(posixpath.join(folder, relative))
    except Stopped as reason:
        return Globbed(found, str(reason), unreadable)
    return Globbed(found, None, unreadable)


class GlobArguments(Arguments):
    pattern: str
    path: str | None = None


class Glob(Tool[GlobArguments]):
    name = "glob"
    description = "Find files, as in src/**/*.{ts,tsx}. With no slash, at any depth. Obeys .gitignore."
    arguments = GlobArguments

    def __init__(self, files: Files, hides: Callable[[str], bool] = lambda path: False) -> None:
        self._hides = hides
        self._files = files

    def subject(self, args: GlobArguments) -> str:
        return f"{args.pattern} in {args.path}" if args.path else args.pattern

    def action(self, args: GlobArguments, context: CallContext) -> Read:
        return Read(glob_root(self._files, args.pattern, args.path)[0])

    def run(self, args: GlobArguments, context: CallContext) -> ToolResult:
        deadline = Deadline(SEARCH_SECONDS, context.cancelled)
        found = find_files(self._files, args.pattern, args.path, MAX_LISTED, deadline)
        found.paths[:] = [path for path in found.paths if not self._hides(path)]
        lines = fitting([short_path(self._files, path) for path in found.paths])
        count = counted(len(lines), "file")
        if stopped := (f"Stopped at {count}." if len(lines) < len(found.paths) else found.stopped):
            lines.append(f"[{stopped} Narrow the pattern or the path to see the rest.]")
        lines = lines or [f"No files match. {IGNORED_HINT}"]
        if found.unreadable:
            lines.append(f"[{_could_not_read(self._files, found.unreadable)}]")
        return ToolResult("\n".join(lines), summary(count))


class GrepArguments(Arguments):
    pattern: str
    path: str | None = None
    glob: str | None = None
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    max_count: int | None = Field(None, ge=1, description=f"In all; default {DEFAULT_RESULTS}")
    literal: bool = False
    ignore_case: bool = False
    context: int = Field(0, ge=0)


class Grep(Tool[GrepArguments]):
    name = "grep"
    description = "Search lines for a regex. Skips binary, secret and gitignored files."
    arguments = GrepArguments

    def __init__(self, files: Files, hides: Callable[[str], bool] = lambda path: False) -> None:
        self._hides = hides
        self._files = files

    def subject(self, args: GrepArguments) -> str:
        return f"{args.pattern} in {args.path}" if args.path else args.pattern

    def action(self, args: GrepArguments, context: CallContext) -> Read:
        return Read(self._files.resolve(args.path or "."), args.path or "")

    def run(self, args: GrepArguments, context: CallContext) -> ToolResult:
        pattern = compile_pattern(args.pattern, literal=args.literal, ignore_case=args.ignore_case)
        root = self._files.resolve(args.path or ".")
        search = Search(self._files, root, pattern, Deadline(SEARCH_SECONDS, context.cancelled), self._hides)
        report = _Report(args)
        notes = [pattern.note] if pattern.note else []
        try:
            for path in search.candidates(args.glob):
                report.add_file(short_path(self._files, path), path, search)
        except Stopped as reason:
            notes.append(f"{reason} There may be more matches; narrow the search.")
        else:
            report.lines = report.lines or [f"No matches. {IGNORED_HINT}"]
        if search.secrets:
            notes.append(f"Skipped {counted(search.secrets, 'secret file')}.")
        if search.unreadable:
            notes.append(_could_not_read(self._files, search.unreadable))
        if search.overlong:
            notes.append(f"Searched only the start of {counted(search.overlong, 'very long line')}.")
        return ToolResult("\n".join(report.lines + [f"[{note}]" for note in notes]), summary(report.totals()))


class _Report:
    def __init__(self, args: GrepArguments) -> None:
        self._mode = args.output_mode
        self._context = min(args.context, MAX_CONTEXT)
        self._limit = args.max_count or DEFAULT_RESULTS
        self._size = self._results = self._matches = self._files = 0
        self.lines: list[str] = []

    def add_file(self, name: str, path: str, search: Search) -> None:
        if self._mode == "content":
            self._add_lines(name, path, search)
            return
        lines = search.lines(path)
        if count := sum(1 for _ in lines) if self._mode == "count" else int(any(lines)):
            self._add(f"{name}:{count}" if self._mode == "count" else name, is_result=True)
            self._matches += count
            self._files += 1

    def _add_lines(self, name: str, path: str, search: Search) -> None:
        previous = last_match = None
        for line in search.lines(path, self._context):
            matched = line.column is not None
            if matched or last_match is None or line.number > last_match + self._context:
                self._require_room()
            if self._context and self.lines and previous != line.number - 1:
                self._add("--", is_result=False)
            mark = ":" if matched else "-"
            self._add(f"{name}{mark}{line.number}{mark}{_excerpt(line)}", is_result=matched)
            previous = line.number
            if matched:
                self._matches += 1
                self._files += last_match is None
                last_match = line.number

    def _require_room(self) -> None:
        if self._results == self._limit:
            raise Stopped(f"Stopped at {counted(self._limit, 'result')} (max_count).")

    def _add(self, line: str, is_result: bool) -> None:
        if is_result:
            self._require_room()
        self._size += len(line.encode()) + 1
        if self._size > MAX_OUTPUT_BYTES:
            raise Stopped(f"Stopped at {MAX_OUTPUT_BYTES // 1000} kB of output.")
        self.lines.append(line)
        self._results += is_result

    def totals(self) -> str:
        files = counted(self._files, "file")
        if self._mode == "files_with_matches":
            return files
        return f"{counted(self._matches, 'match', 'matches')} in {files}" if self._matches else "no matches"


def _excerpt(line: Line) -> str:
    """A long line is cut around its match."""
    start = max(0, min((line.column or 0) - 100, len(line.text) - MAX_SHOWN_LINE_CHARS))
    return excerpt(line.text, start, MAX_SHOWN_LINE_CHARS)


def _could_not_read(files: Files, paths: list[str]) -> str:
    more = f" and {len(paths) - _NAMED_UNREADABLE:,} more" if len(paths) > _NAMED_UNREADABLE else ""
    return f"Could not read {', '.join(short_path(files, path) for path in paths[:_NAMED_UNREADABLE])}{more}."
