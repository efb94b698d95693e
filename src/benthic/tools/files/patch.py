"""`apply_patch`: changes to several files that land together or not at all, also as a here-document."""

import posixpath
import re
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.policy.actions import Action, Patch, PatchWrite, holds_secrets
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult, WrappedTool
from benthic.tools.display import Diff, Diffs, Display, outcome_line
from benthic.tools.files import read
from benthic.tools.files.line_diff import diff
from benthic.tools.files.patch_format import BEGIN, Section, parse_patch, place_hunks
from benthic.tools.files.text import short_path
from benthic.tools.files.write import (
    ECHOED_DIFF_CHARS,
    as_text,
    current_bytes,
    editable,
    plan_write,
    require_unicode,
    syntax_report,
)
from benthic.tools.shell_tools import entered_folder
from benthic.workspace.files import MovableFiles

_HERE_DOCUMENT = re.compile(
    r"""\s*(?:cd[ \t]+(?P<folder>'[^']*'|"[^"$`]*"|(?:[^\s;&|$`\\'"]|\\.)+)[ \t]*(?:&&|;|\n)\s*)?"""
    r"""apply_?patch[ \t]*<<-?[ \t]*\\?(?P<quote>['"]?)(?P<end>[\w.-]+)(?P=quote)[ \t]*\r?\n"""
    r"""(?P<patch>(?s:.*))\n[ \t]*(?P=end)\s*"""
)
_OTHER_FORM = re.compile(r"\s*(?:[^\n]*[;&|][ \t]*)?apply_?patch\b")


@frozen
class FileChange:
    """What happens to one file. None stands for a file that isn't there."""

    path: str
    before: bytes | None
    after: bytes | None
    moved_to: str | None = None
    exact: bool = True
    is_secret: bool = False  # under any of its names


class PatchArguments(Arguments):
    input: str


class ApplyPatch(Tool[PatchArguments]):
    name = "apply_patch"
    runs_alone = True
    description = (
        "Change several files, all or none:\n*** Begin Patch\n"
        "*** Add File: PATH\n+line\n*** Update File: PATH\n*** Move to: PATH (optional)\n"
        "@@ enclosing line (optional)\n context\n-old\n+new\n*** Delete File: PATH\n*** End Patch"
    )
    arguments = PatchArguments

    def __init__(self, files: MovableFiles, folder: str = "") -> None:
        """Relative paths start at `folder`, or else where those of the other file tools do."""
        self._files = files
        self._folder = folder

    def subject(self, args: PatchArguments) -> str:
        return ", ".join(dict.fromkeys(re.findall(r"(?m)^\*\*\* \w+ File: *(.*\S)", args.input)))

    def action(self, args: PatchArguments, context: CallContext) -> Patch:
        return Patch(tuple(write for section in parse_patch(args.input) for write in self._writes(section)))

    def preview(self, args: PatchArguments, context: CallContext) -> Diffs:
        return {"kind": "diffs", "diffs": list(map(self._diff, self._plan(args, context)))}

    def run(self, args: PatchArguments, context: CallContext) -> ToolResult:
        plan = self._plan(args, context)
        commit(self._files, plan)
        diffs = list(map(self._diff, plan))
        lines, notes, changed = list[str | None](), dict[str, str](), list[str]()
        for change, shown in zip(plan, diffs, strict=True):
            path = change.moved_to or change.path
            lines.append(f"{shown['path']}: {outcome_line(shown, '')}")
            if change.after is not None:
                lines.append(syntax_report(path, as_text(change.before), as_text(change.after) or ""))
            if not (change.exact or change.is_secret):
                echo = shown["diff"][:ECHOED_DIFF_CHARS].rstrip()
                lines.append(f"A hunk fitted loosely, or in several places. Check the result:\n{echo}")
            if change.path not in changed and read.changed_since_seen(context, change.path, change.before):
                lines.append("The file has other changes since you last read it.")
                notes |= read.seen(path, read.seen_version(context, change.path))
            elif change.after is not None:
                notes |= read.seen(path, read.fingerprint(change.after))
            if change.before != change.after or change.moved_to:
                changed += [change.path, path]
        text = "\n".join(["Applied the patch.", *filter(None, lines)])
        return ToolResult(
            text, {"kind": "diffs", "diffs": diffs}, notes=notes, changed=list(dict.fromkeys(changed))
        )

    def _named(self, path: str) -> str:
        return posixpath.join(self._folder, path) if self._folder and not path.startswith("~") else path

    def _writes(self, section: Section) -> Iterator[PatchWrite]:
        named, old, new = self._named(section.path), section.text(" -"), section.text(" +")
        path = self._files.resolve(named)
        target = self._named(section.move_to or section.path)
        if section.kind == "add":
            yield PatchWrite(path, named, "write", added=section.text("+"), new=section.text("+"))
        elif section.kind == "delete":
            yield PatchWrite(path, named, "remove")
        elif (moved_to := self._files.resolve(target)) == path:
            yield PatchWrite(path, named, "edit", section.text("+"), old, new)
        else:
            yield PatchWrite(path, named, "remove")
            yield PatchWrite(moved_to, target, "write", section.text("+"), old, new, source=path)

    def _plan(self, args: PatchArguments, context: CallContext) -> list[FileChange]:
        """Work out every change without making one. Each section sees what those before it did."""
        require_unicode(args.input)
        plan: list[FileChange] = []
        planned: dict[str, bytes | None] = {}

        def content(write: PatchWrite, *, to_be_lost: bool) -> bytes | None:
            if write.path in planned:
                return planned[write.path]
            data = current_bytes(self._files, write.path)
            if to_be_lost and read.changed_since_seen(context, write.path, data):
                raise BenthicError(
                    "it has changed since you read it, and this would erase that. Read it again."
                )
            return data

        for section in parse_patch(args.input):
            write, *moves = self._writes(section)
            if isinstance(context.action, Patch) and not {write, *moves} <= set(context.action.writes):
                raise BenthicError(f"Nothing was changed: {section.path} has just become another file.")
            try:
                if write.kind == "remove":
                    for each in (write, *moves):
                        self._refuse_link(each)
                change = _change(section, write, content(write, to_be_lost=section.kind != "update"), context)
                for move in moves:
                    if (replaced := content(move, to_be_lost=True)) is not None:
                        plan.append(FileChange(move.path, replaced, None))
                    change = replace(change, moved_to=move.path)
            except BenthicError as error:
                raise BenthicError(f"No file was changed. {section.path}: {error}") from None
            plan.append(replace(change, is_secret=any(map(holds_secrets, (write, *moves)))))
            planned |= {write.path: None, change.moved_to or write.path: change.after}
        return plan

    def _refuse_link(self, write: PatchWrite) -> None:
        """Its path is resolved, so it is the link's target that would go."""
        folder, name = posixpath.split(write.named)
        folder = self._files.resolve(folder or ".")
        if posixpath.join(folder, name) == write.path or not self._files.stat(folder):
            return
        if any(entry.name == name and entry.link for entry in self._files.entries(folder)):
            raise BenthicError(f"{write.named} is a symbolic link. Move or remove it with a command.")

    def _diff(self, change: FileChange) -> Diff:
        name = short_path(self._files, change.moved_to or change.path)
        shown = diff(name, as_text(change.before), as_text(change.after) or "")
        if change.moved_to:
            shown["moved_from"] = short_path(self._files, change.path)
        if change.after is None:
            shown["deleted"] = True
        return shown


def _change(section: Section, write: PatchWrite, before: bytes | None, context: CallContext) -> FileChange:
    if section.kind == "add":
        return FileChange(write.path, before, plan_write(before, write.added).after)
    if before is None:
        advice = " Create it with `*** Add File:`." if section.kind == "update" else ""
        raise BenthicError(f"{write.path} does not exist.{advice}")
    if section.kind == "delete" or not section.hunks:
        return FileChange(write.path, before, None if section.kind == "delete" else before)
    document = editable(write.path, before)
    try:
        edits, exact = place_hunks(
            document.text, section.hunks, lambda line: context.unmask(line, document.text)
        )
    except BenthicError:
        if holds_secrets(write):  # the usual advice quotes the file
            raise BenthicError("the patch doesn't fit. Read the file, and quote it exactly.") from None
        raise
    return FileChange(write.path, before, document.replaced(edits), exact=exact)


def commit(files: MovableFiles, plan: Sequence[FileChange]) -> None:
    """Make every change, or take back those that were made. What is deleted stays aside until the end."""
    reversals: list[tuple[str, Callable[[], None]]] = []
    set_aside: list[str] = []

    def move(source: str, target: str) -> None:
        files.move(source, target)
        reversals.append((f"{source} is now {target}", partial(files.move, target, source)))

    for change in plan:
        path, before, after = change.path, change.before, change.after
        try:
            if before is None or change.moved_to:
                for folder in _missing_folders(files, change.moved_to or path):
                    reversals.append((f"{folder} was made", partial(_remove_if_empty, files, folder)))
            stored = (before if after is None else after) or b""
            _swap(files, path, before, stored)
            if stored != before:
                back = (
                    partial(files.delete, path)
                    if before is None
                    else partial(_swap, files, path, stored, before)
                )
                reversals.append((f"{path} has its new text", back))
            if after is None:
                aside = posixpath.join(posixpath.dirname(path), f".benthic-{secrets.token_hex(8)}.tmp")
                move(path, aside)
                set_aside.append(aside)
            elif change.moved_to:
                move(path, change.moved_to)
        except (BenthicError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            raise BenthicError(f"The patch failed at {path}: {cause}. {_take_back(reversals)}") from None
        except BaseException:
            _take_back(reversals)
            raise
    for aside in set_aside:
        with suppress(BenthicError, OSError):  # the patch has landed
            files.delete(aside)


def _swap(files: MovableFiles, path: str, expected: bytes | None, data: bytes) -> None:
    def change(current: bytes | None) -> bytes:
        if current != expected:
            raise BenthicError("another program has just changed it")
        return data

    files.update(path, change)


def _missing_folders(files: MovableFiles, path: str) -> list[str]:
    """Outermost first."""
    folder = posixpath.dirname(path)
    return [] if folder == path or files.stat(folder) else [*_missing_folders(files, folder), folder]


def _remove_if_empty(files: MovableFiles, folder: str) -> None:
    if files.stat(folder) and not files.entries(folder):
        files.delete(folder)


def _take_back(reversals: Sequence[tuple[str, Callable[[], None]]]) -> str:
    left = []
    for fact, reverse in reversed(reversals):
        try:
            reverse()
        except (BenthicError, OSError):
            left.append(fact)
    return f"Not all of it could be taken back: {'; '.join(left)}." if left else "No file was changed."


class AcceptsPatches(WrappedTool):
    """Wraps `execute`, and applies a patch that comes as a here-document. No shell is started for it."""

    def __init__(self, inner: Tool[Any], files: MovableFiles) -> None:
        super().__init__(inner)
        self._files = files

    def subject(self, args: Any) -> str:
        if found := _here_document(args.command):
            return f"apply_patch {ApplyPatch(self._files).subject(PatchArguments(input=found['patch']))}"
        return self.inner.subject(args)

    def action(self, args: Any, context: CallContext) -> Action:
        tool, args, _ = self._route(args, context)
        return tool.action(args, context)

    def preview(self, args: Any, context: CallContext) -> Display | None:
        tool, args, _ = self._route(args, context)
        return tool.preview(args, context)

    def run(self, args: Any, context: CallContext) -> ToolResult:
        tool, args, entered = self._route(args, context)
        result = tool.run(args, context)
        if entered is None:
            return result
        text = f"{result.text}\n[{entered_folder(entered, self._files.cwd)}]"  # as after any other `cd`
        return replace(result, text=text, notes={**result.notes, Note.FOLDER.key(self._files.cwd): entered})

    def _route(self, args: Any, context: CallContext) -> tuple[Tool[Any], Any, str | None]:
        """The tool for this call, its arguments, and the folder that a patch's `cd` enters."""
        found = _here_document(args.command)
        if found is None:
            if BEGIN in args.command and _OTHER_FORM.match(args.command.lstrip().partition("\n")[0]):
                raise BenthicError(
                    "Not run. Send apply_patch as a call of its own, with at most `cd FOLDER &&` before it: "
                    f"apply_patch <<'EOF'\n{BEGIN}\n...\n*** End Patch\nEOF"
                )
            return self.inner, args, None
        start = folder = context.recall(Note.FOLDER.key(self._files.cwd)) or self._files.cwd
        if found["folder"]:
            name = shlex.split(found["folder"])[0]
            folder = self._files.resolve(name if name.startswith("~") else posixpath.join(start, name))
        if not ((entry := self._files.stat(folder)) and entry.kind == "folder"):
            raise BenthicError(f"Not run: there is no folder {folder}. Start with `cd` to one that exists.")
        patch = PatchArguments(input=found["patch"])
        return ApplyPatch(self._files, folder), patch, None if folder == start else folder


def _here_document(command: str) -> re.Match[str] | None:
    return _HERE_DOCUMENT.fullmatch(command) if BEGIN in command else None
