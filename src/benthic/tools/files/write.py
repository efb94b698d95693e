"""`write_file` and `edit_file`: what they make of a file's bytes, and whether that broke its syntax."""

import json
import posixpath
import re
import sys
import tomllib
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.safe_write import require_small
from benthic.base.text import counted
from benthic.policy.actions import Write, holds_secrets
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import Diff
from benthic.tools.files import read
from benthic.tools.files.line_diff import diff
from benthic.tools.files.matching import find_edit
from benthic.tools.files.notebook_edit import edit_cells
from benthic.tools.files.text import Document, short_path, size_text
from benthic.workspace.files import Files, read_whole, require_file

ECHOED_DIFF_CHARS = 3000
MAX_CHECKED_CHARS = 2_000_000
_ALLOWS_COMMENTS = re.compile(r"/([jt]sconfig[^/]*|\.vscode/[^/]*|\.?devcontainer|\.eslintrc)\.json$")
_SOURCE_NAME = "<edited file>"


@frozen
class Revision:
    before: bytes | None
    after: bytes
    replacements: int = 0
    exact: bool = True


Plan = Callable[[bytes | None], Revision]


def plan_write(before: bytes | None, content: str) -> Revision:
    require_unicode(content)
    document = Document.parse(before) if before else None
    return Revision(before, document.overwritten(content) if document else content.encode())


def plan_edit(path: str, before: bytes | None, old: str, new: str, replace_all: bool) -> Revision:
    if before is None:
        raise BenthicError(f"{path} does not exist. Use write_file to create it.")
    document = editable(path, before)
    require_unicode(new)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise BenthicError("old_string and new_string are the same (line endings always follow the file).")
    if path.lower().endswith(".ipynb") and (in_cells := edit_cells(document.text, old, new, replace_all)):
        return Revision(before, document.replaced(in_cells.edits), in_cells.replacements)
    match = find_edit(document.text, old, new, replace_all)
    require_small(f"The edited {path}", len(match.spans) * len(match.replacement))
    after = document.replaced((span, match.replacement) for span in match.spans)
    if after == before:
        raise BenthicError(
            "old_string matches only with other whitespace, and the edit would then change nothing. "
            "To change whitespace, quote the lines exactly."
        )
    return Revision(before, after, len(match.spans), match.exact)


def editable(path: str, data: bytes) -> Document:
    document = Document.parse(data)
    if document is None:
        raise BenthicError(f"{path} is a binary file, or damaged UTF-16, and can't be edited as text.")
    return document


def current_bytes(files: Files, path: str) -> bytes | None:
    entry = files.stat(path)
    if entry is None:
        return None
    require_small(path, require_file(path, entry).size)
    return read_whole(files, path)


def apply(files: Files, path: str, plan: Plan) -> Revision:
    attempts: list[Revision] = []

    def change(before: bytes | None) -> bytes:
        attempts[:] = [plan(before)]
        return attempts[0].after

    files.update(path, change)
    return attempts[0]


def require_unicode(text: str) -> None:
    if half := re.search("[\ud800-\udfff]", text):
        raise BenthicError(f"The new text holds {half[0]!a}, half of a character, which no file can store.")


class _FileArguments(Arguments):
    file_path: str


class WriteArguments(_FileArguments):
    content: str


class EditArguments(_FileArguments):
    old_string: str
    new_string: str
    replace_all: bool = False


_ArgumentsT = TypeVar("_ArgumentsT", bound=_FileArguments)


class _ChangeFile(Tool[_ArgumentsT]):
    def __init__(self, files: Files) -> None:
        self._files = files

    @abstractmethod
    def _plan(self, args: _ArgumentsT, context: CallContext, path: str, before: bytes | None) -> Revision: ...

    @abstractmethod
    def _report(self, write: Write, revision: Revision, changes: Diff) -> str: ...

    def subject(self, args: _ArgumentsT) -> str:
        return args.file_path

    def action(self, args: _ArgumentsT, context: CallContext) -> Write:
        return Write(self._target(args), args.file_path)

    def preview(self, args: _ArgumentsT, context: CallContext) -> Diff:
        path = self._target(args)
        revision = self._plan(args, context, path, current_bytes(self._files, path))
        return diff(short_path(self._files, path), *_texts(revision))

    def run(self, args: _ArgumentsT, context: CallContext) -> ToolResult:
        path = self._target(args)
        revision = apply(self._files, path, lambda before: self._plan(args, context, path, before))
        before, after = _texts(revision)
        changes = diff(short_path(self._files, path), before, after)
        lines = [
            self._report(Write(path, args.file_path), revision, changes),
            syntax_report(path, before, after),
        ]
        notes = read.seen(path, read.fingerprint(revision.after))
        if revision.replacements and read.changed_since_seen(context, path, revision.before):
            lines.append("The file has other changes since you last read it.")
            notes = read.seen(path, read.seen_version(context, path))
        changed = [] if revision.before == revision.after else [path]
        return ToolResult("\n".join(filter(None, lines)), changes, notes=notes, changed=changed)

    def _target(self, args: _ArgumentsT) -> str:
        if args.file_path.endswith("/"):
            raise BenthicError(f"{args.file_path} names a folder. Name a file in it.")
        return self._files.resolve(args.file_path)


class WriteFile(_ChangeFile[WriteArguments]):
    name = "write_file"
    runs_alone = True
    description = "Create a file, with its folders, or replace all of its text."
    arguments = WriteArguments

    def _plan(self, args: WriteArguments, context: CallContext, path: str, before: bytes | None) -> Revision:
        revision = plan_write(before, args.content)
        if revision.after != before and read.changed_since_seen(context, path, before):
            raise BenthicError(
                f"{path} has changed since you read it, and writing would erase that change. Nothing was "
                "written. Read the whole file again first, or use edit_file."
            )
        return revision

    def _report(self, write: Write, revision: Revision, changes: Diff) -> str:
        if revision.before is None:
            return f"Created {changes['path']} ({counted(changes['added'], 'line')})."
        if revision.before == revision.after:
            return f"{changes['path']} already has this text. Its encoding and line endings were kept."
        return f"Overwrote {changes['path']} (+{changes['added']} -{changes['removed']} lines)."


class EditFile(_ChangeFile[EditArguments]):
    name = "edit_file"
    runs_alone = True
    description = (
        "Replace old_string, quoted exactly and without line numbers. It must occur once, unless replace_all."
    )
    arguments = EditArguments

    def _plan(self, args: EditArguments, context: CallContext, path: str, before: bytes | None) -> Revision:
        try:
            old = context.unmask(args.old_string, (before or b"").decode(errors="replace"))
            return plan_edit(path, before, old, args.new_string, args.replace_all)
        except BenthicError:
            if before is None or not holds_secrets(Write(path, args.file_path)):
                raise
        # The usual advice quotes the file.
        raise BenthicError(f"The edit doesn't fit {path}. Read the file, and quote one place in it exactly.")

    def _report(self, write: Write, revision: Revision, changes: Diff) -> str:
        report = f"Edited {changes['path']} ({counted(revision.replacements, 'replacement')})."
        if revision.exact or holds_secrets(write):
            return report
        return (
            f"{report} old_string matched only with other whitespace, so the edit follows the file's own "
            f"indentation:\n{changes['diff'][:ECHOED_DIFF_CHARS].rstrip()}"
        )


def _texts(revision: Revision) -> tuple[str | None, str]:
    return as_text(revision.before), as_text(revision.after) or ""


def as_text(data: bytes | None) -> str | None:
    if data is None:
        return None
    document = Document.parse(data)
    return document.text if document else f"[binary data, {size_text(len(data))}]\n"


def syntax_report(path: str, before: str | None, after: str) -> str | None:
    """Silent about a file that didn't parse before either: it may be a template, or a newer dialect."""
    problem = _problem(path, after)
    if problem is None or (before and before.strip() and _problem(path, before)):
        return None
    return f"Warning: the file was saved, but it is not valid {problem}"


def _problem(path: str, text: str) -> str | None:
    if len(text) > MAX_CHECKED_CHARS:
        return None
    suffix = posixpath.splitext(path)[1].lower()
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    try:
        if suffix in (".py", ".pyi"):
            # `catch_warnings` is not safe between threads.
            warnings.filterwarnings("ignore", module=_SOURCE_NAME)
            compile(text, _SOURCE_NAME, "exec", dont_inherit=True)
        elif suffix in (".json", ".ipynb") and not _ALLOWS_COMMENTS.search(path):
            json.loads(text, parse_int=str)
        elif suffix == ".toml":
            tomllib.loads(text)
    except SyntaxError as error:
        return f"{python}: {error.msg}" + (f" (line {error.lineno})." if error.lineno else ".")
    except ValueError as error:
        language = {".py": python, ".pyi": python, ".toml": "TOML"}.get(suffix, "JSON")
        return f"{language}: {error}."
    except (RecursionError, MemoryError):  # nested too deeply to judge
        return None
    return None
