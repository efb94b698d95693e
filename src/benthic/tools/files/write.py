"""`write_file` and `edit_file`."""

from abc import abstractmethod
from typing import TypeVar

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.base.text import counted
from benthic.policy.actions import Write
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import Diff
from benthic.tools.files import staleness
from benthic.tools.files.document import Document
from benthic.tools.files.line_diff import diff
from benthic.tools.files.naming import short_path, size_text
from benthic.tools.files.revisions import Revision, apply, plan_edit, plan_write, try_out
from benthic.tools.files.syntax import syntax_report
from benthic.workspace.files import Files

_ECHOED_DIFF_CHARS = 3000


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
    def _report(self, revision: Revision, changes: Diff) -> str: ...

    def subject(self, args: _ArgumentsT) -> str:
        return args.file_path

    def action(self, args: _ArgumentsT, context: CallContext) -> Write:
        return Write(self._target(args), args.file_path)

    def preview(self, args: _ArgumentsT, context: CallContext) -> Diff:
        path = self._target(args)
        revision = try_out(self._files, path, lambda before: self._plan(args, context, path, before))
        return diff(short_path(self._files, path), *_texts(revision))

    def run(self, args: _ArgumentsT, context: CallContext) -> ToolResult:
        path = self._target(args)
        revision = apply(self._files, path, lambda before: self._plan(args, context, path, before))
        before, after = _texts(revision)
        changes = diff(short_path(self._files, path), before, after)
        lines = [self._report(revision, changes), syntax_report(path, before, after)]
        notes = staleness.seen(path, staleness.fingerprint(revision.after))
        if revision.replacements and staleness.changed_since_seen(context, path, revision.before):
            lines.append("The file has other changes since you last read it.")
            notes = staleness.still_unseen(context, path)
        changed = [] if revision.before == revision.after else [path]
        return ToolResult("\n".join(filter(None, lines)), changes, notes=notes, changed=changed)

    def _target(self, args: _ArgumentsT) -> str:
        if args.file_path.endswith("/"):
            raise BenthicError(f"{args.file_path} names a folder. Name a file in it.")
        return self._files.resolve(args.file_path)


class WriteFile(_ChangeFile[WriteArguments]):
    name = "write_file"
    runs_alone = True
    description = (
        "Create a file, with its folders, or replace all of its text. Refused if the file changed since you "
        "read it. To change part of a file, use edit_file."
    )
    arguments = WriteArguments

    def _plan(self, args: WriteArguments, context: CallContext, path: str, before: bytes | None) -> Revision:
        revision = plan_write(before, args.content)
        if revision.after != before and staleness.changed_since_seen(context, path, before):
            raise BenthicError(
                f"{path} has changed since you read it, and writing would erase that change. Nothing was "
                "written. Read the whole file again first, or use edit_file."
            )
        return revision

    def _report(self, revision: Revision, changes: Diff) -> str:
        if revision.before is None:
            return f"Created {changes['path']} ({counted(changes['added'], 'line')})."
        if revision.before == revision.after:
            return f"{changes['path']} already has this text. Its encoding and line endings were kept."
        return f"Overwrote {changes['path']} (+{changes['added']} -{changes['removed']} lines)."


class EditFile(_ChangeFile[EditArguments]):
    name = "edit_file"
    runs_alone = True
    description = (
        "Replace old_string with new_string in a file. Quote old_string exactly, without line numbers. It "
        "must occur once, unless replace_all is set. Encoding and line endings are kept."
    )
    arguments = EditArguments

    def _plan(self, args: EditArguments, context: CallContext, path: str, before: bytes | None) -> Revision:
        try:
            return plan_edit(path, before, args.old_string, args.new_string, args.replace_all)
        except BenthicError:
            if before is None or not (is_secret(path) or is_secret(args.file_path)):
                raise
        # The usual advice quotes the file, and leave to write is not leave to read.
        raise BenthicError(f"The edit doesn't fit {path}. Read the file, and quote one place in it exactly.")

    def _report(self, revision: Revision, changes: Diff) -> str:
        report = f"Edited {changes['path']} ({counted(revision.replacements, 'replacement')})."
        if revision.exact or is_secret(changes["path"]):
            return report
        return (
            f"{report} old_string matched only with other whitespace, so the edit follows the file's own "
            f"indentation:\n{changes['diff'][:_ECHOED_DIFF_CHARS].rstrip()}"
        )


def _texts(revision: Revision) -> tuple[str | None, str]:
    def text(data: bytes) -> str:
        document = Document.parse(data)
        return document.text if document else f"[binary data, {size_text(len(data))}]\n"

    return None if revision.before is None else text(revision.before), text(revision.after)
