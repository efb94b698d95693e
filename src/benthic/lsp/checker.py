"""Finds the errors that an edit introduced, by showing a server the files as they were and as they are."""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.lsp.programs import Language
from benthic.tools.files.line_diff import changes
from benthic.tools.files.text import Document
from benthic.workspace.files import Deadline
from benthic.workspace.git import project_files

if TYPE_CHECKING:
    from benthic.lsp.client import Client, Problem

MAX_FILE_BYTES = 1_000_000
RECENT_FILES = 8  # checked besides those that were edited, since a change may break its callers
_FREE_SCAN_SECONDS = 0.1
_SCAN_SECONDS = 10


@frozen
class Edit:
    """The text of each file that a call changed. A file that isn't there is left out."""

    call_id: str
    before: Mapping[str, str]
    after: Mapping[str, str]
    sources: Mapping[str, str] = field(default_factory=dict)  # where a file was moved from


@frozen
class NewError:
    path: str
    line: int  # from 1
    message: str
    text: str  # of the file, when it was checked
    call_id: str | None  # of the edit, unless that came before the one that was checked


class Checker:
    def __init__(self, client: "Client", language: Language, root: Path, ended: threading.Event) -> None:
        self._ended = ended
        self._client = client
        self._language = language
        self._root = str(root)
        self._recent: dict[str, None] = {}
        self._scan_seconds = 0.0
        self._disk = self._scan()

    def warm(self, texts: Mapping[str, str]) -> None:
        """Have files analysed while the model is still reading them."""
        self._client.show(self._others() | dict(texts))
        self._remember(texts)
        for path in texts:
            self._client.errors(path)

    def follow_disk(self, except_for: Sequence[str] = ()) -> None:
        """Tell the server what has changed on disk. Most rely on their client to watch the files."""
        now = {path: version for path, version in self._scan().items() if path not in except_for}
        now |= {path: self._disk[path] for path in except_for if path in self._disk}
        self._client.tell_of_disk(self._disk, now)
        self._disk = now

    def check(self, edit: Edit, untold: Sequence[NewError]) -> Iterator[NewError]:
        """Give the errors that an edit introduced, those of the edited files first.

        `untold` were too late for their own edit, and may come again.
        """
        edited = [*edit.before, *edit.after]
        if self._scan_seconds < _FREE_SCAN_SECONDS:  # a larger project is scanned only after commands
            self.follow_disk(except_for=edited)
        others = {path: text for path, text in self._others().items() if path not in edited}
        before, after = {**edit.before, **others}, {**edit.after, **others}
        self._client.show(before)
        old = {path: self._client.errors(path) for path in before}

        disk = {path: version for path, version in self._disk.items() if path not in edited}
        disk |= {path: object() for path in edit.after}
        self._client.show(after)
        self._client.tell_of_disk(self._disk, disk)
        self._disk = disk
        self._remember(edit.after)
        # A file may already hold a later edit, whose own check is still to come.
        yield from (each for each in untold if before.get(each.path) != each.text)
        for path, text in after.items():
            was = edit.sources.get(path, path)
            if (known := old.get(was, [])) is None:
                continue
            old_text, now = before.get(was, ""), self._client.errors(path) or []
            missed = {
                (each.line - 1, each.message) for each in untold if (each.path, each.text) == (was, old_text)
            }
            own = set(introduced(old_text, known, text, now))
            for each in introduced(old_text, [each for each in known if each not in missed], text, now):
                yield NewError(path, each.line + 1, each.message, text, edit.call_id if each in own else None)

    def _others(self) -> dict[str, str]:
        return texts_of(list(self._recent))

    def _remember(self, texts: Mapping[str, str]) -> None:
        paths = [*(path for path in self._recent if path not in texts), *texts]
        self._recent = dict.fromkeys(paths[-RECENT_FILES:])

    def _scan(self) -> dict[str, object]:
        began, versions = time.monotonic(), dict[str, object]()
        endings = (*self._language.ids, *self._language.manifests)
        with suppress(BenthicError):
            for name in project_files(self._root, self._root, Deadline(_SCAN_SECONDS, self._ended)):
                if name.endswith(endings):
                    path = f"{self._root}/{name}"
                    with suppress(OSError):
                        versions[path] = os.stat(path).st_ctime_ns
        self._scan_seconds = time.monotonic() - began
        return versions


def texts_of(paths: Sequence[str]) -> dict[str, str]:
    """Read files, and leave out what is missing, too large or not text."""
    texts = {}
    for path in paths:
        with suppress(OSError):
            is_small = os.path.isfile(path) and os.path.getsize(path) <= MAX_FILE_BYTES
            if is_small and (document := Document.parse(Path(path).read_bytes())):
                texts[path] = document.text
    return texts


def introduced(
    before: str, old: Sequence["Problem"], after: str, new: Sequence["Problem"]
) -> Iterator["Problem"]:
    """The problems that no old one accounts for, on its own line or on one that was rewritten or moved."""
    old_lines, new_lines = before.split("\n"), after.split("\n")
    edits = changes(old_lines, new_lines) if old and new else []

    def line_now(line: int) -> int | None:
        if any(edit.start <= line < edit.end for edit in edits):
            return None
        return line + next((edit.new_end - edit.end for edit in reversed(edits) if edit.end <= line), 0)

    known = Counter((line_now(each.line), _gist(each.message)) for each in old)
    for problem in sorted(new):
        keys = [(line, _gist(problem.message)) for line in (problem.line, None)]
        if key := next((key for key in keys if known[key]), None):
            known[key] -= 1
        else:
            yield problem


def _gist(message: str) -> str:
    """A message may name another line, which moves too."""
    return re.sub(r"(?<=:)\d+|(?<=line )\d+", "", message)
