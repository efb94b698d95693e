"""What an edit or an overwrite makes of a file's bytes. The tools and the Python API share this."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from benthic.base.errors import BenthicError
from benthic.base.safe_write import require_small
from benthic.tools.files.document import Document
from benthic.tools.files.matching import find_edit
from benthic.workspace.files import Files, read_whole, require_file


@dataclass(frozen=True)
class Revision:
    before: bytes | None
    after: bytes
    replacements: int = 0
    exact: bool = True


Plan = Callable[[bytes | None], Revision]


def plan_write(before: bytes | None, content: str) -> Revision:
    _require_unicode(content)
    document = Document.parse(before) if before else None
    return Revision(before, document.overwritten(content) if document else content.encode())


def plan_edit(path: str, before: bytes | None, old: str, new: str, replace_all: bool) -> Revision:
    if before is None:
        raise BenthicError(f"{path} does not exist. Use write_file to create it.")
    document = Document.parse(before)
    if document is None:
        raise BenthicError(f"{path} is a binary file, or damaged UTF-16, and can't be edited as text.")
    _require_unicode(new)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise BenthicError("old_string and new_string are the same (line endings always follow the file).")
    match = find_edit(document.text, old, new, replace_all)
    require_small(f"The edited {path}", len(match.spans) * len(match.replacement))
    after = document.spliced(match.spans, match.replacement)
    if after == before:
        raise BenthicError(
            "old_string matches only with other whitespace, and the edit would then change nothing. "
            "To change whitespace, quote the lines exactly."
        )
    return Revision(before, after, len(match.spans), match.exact)


def try_out(files: Files, path: str, plan: Plan) -> Revision:
    entry = files.stat(path)
    if entry is None:
        return plan(None)
    require_small(path, require_file(path, entry).size)
    return plan(read_whole(files, path))


def apply(files: Files, path: str, plan: Plan) -> Revision:
    attempts: list[Revision] = []

    def change(before: bytes | None) -> bytes:
        attempts[:] = [plan(before)]
        return attempts[0].after

    files.update(path, change)
    return attempts[0]


def _require_unicode(text: str) -> None:
    if half := re.search("[\ud800-\udfff]", text):
        raise BenthicError(f"The new text holds {half[0]!a}, half of a character, which no file can store.")
