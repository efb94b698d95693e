"""Searches files line by line, within limits of time and memory."""

import posixpath
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.tools.files.encoding import encoding_of, shown, text_chunks
from benthic.tools.files.patterns import Pattern
from benthic.workspace.files import Deadline, Files, Prefilter, Stopped, require_file, shortlist
from benthic.workspace.wildcards import glob_matcher

MAX_SEARCHED_LINE_CHARS = 10_000_000
SECONDS_PER_LINE = 2
_BATCH_FILES = 2000
# Lower-casing leaves these apart from the ASCII letters that they match when case is ignored.
_ODD_CASES = "\u017f\u0130\u0131"


class Line(NamedTuple):
    number: int
    text: str
    column: int | None  # where the match starts; None for a line of context


class Search:
    def __init__(self, files: Files, root: str, pattern: Pattern, deadline: Deadline) -> None:
        """`root` is what the gate has judged, so a secret is searched only if `root` is one and holds it."""
        self._files = files
        self._root = root
        self._prefix = posixpath.join(root, "")
        self._root_is_secret = is_secret(root)
        self._pattern = pattern
        self._deadline = deadline
        self.secrets = 0
        self.unreadable = 0
        self.overlong = 0

    def candidates(self, glob: str | None) -> Iterator[str]:
        """The files that may match."""
        entry = self._files.stat(self._root)
        if entry is None or entry.kind != "folder":
            require_file(self._root, entry)
            yield self._root
            return
        paths = self._listed(glob)
        wanted = Prefilter(
            self._shortlist_needles(), self._pattern.folds_case, self._pattern.compiled.pattern
        )
        while batch := list(islice(paths, _BATCH_FILES)):
            yield from shortlist(self._files, batch, wanted, self._deadline)

    def _listed(self, glob: str | None) -> Iterator[str]:
        negated = bool(glob and glob.startswith("!"))
        matcher = glob_matcher(glob[negated:].removeprefix(self._prefix)) if glob else None
        for relative in self._files.walk(self._root, self._deadline):
            if matcher and bool(matcher.fullmatch(relative)) == negated:
                continue
            if self._is_off_limits(self._prefix + relative):
                self.secrets += 1
            else:
                yield self._prefix + relative

    def _is_off_limits(self, path: str) -> bool:
        return not (self._root_is_secret and (path + "/").startswith(self._prefix)) and is_secret(path)

    def _shortlist_needles(self) -> list[str]:
        if not self._pattern.folds_case:
            return self._pattern.needles
        # Engines disagree on whether the Turkish dotted and dotless letters are cases of i.
        needles = [max(needle.split("i"), key=len) for needle in self._pattern.needles]
        return needles if all(needles) else []

    def lines(self, path: str, context: int = 0) -> Iterator[Line]:
        """Matching lines, with `context` lines around each."""
        before: deque[Line] = deque(maxlen=context)
        number = owed = 0
        resolved = False
        for block in self._blocks(path):
            if not owed and not self._may_match(block):
                number += block.count("\n") + 1
                tail = block.rsplit("\n", context)[-context:] if context else []
                before.extend(Line(n, text, None) for n, text in enumerate(tail, number - len(tail) + 1))
                continue
            # Resolving links is slow, so it waits for a file that may match.
            if not resolved and self._is_off_limits(self._files.resolve(path)):
                return
            resolved = True
            for text in block.split("\n"):
                number += 1
                column = self._column(path, number, text) if self._may_match(text) else None
                if column is not None:
                    yield from before
                    before.clear()
                    yield Line(number, text, column)
                    owed = context
                elif owed:
                    yield Line(number, text, None)
                    owed -= 1
                elif context:
                    before.append(Line(number, text, None))

    def _may_match(self, text: str) -> bool:
        if self._pattern.folds_case:
            if not text.isascii() and any(letter in text for letter in _ODD_CASES):
                return True
            text = text.lower()
        for needle in self._pattern.needles:
            if needle in text:
                return True
        return not self._pattern.needles

    def _column(self, path: str, number: int, text: str) -> int | None:
        self._deadline.check()
        try:
            match = self._pattern.compiled.search(text, timeout=SECONDS_PER_LINE)
        except (TimeoutError, MemoryError):
            raise Stopped(f"The pattern is too slow on line {number} of {path}; simplify it.") from None
        return match.start() if match else None

    def _blocks(self, path: str) -> Iterator[str]:
        """Runs of whole lines, without the last line's ending. Nothing for a binary file."""
        self._deadline.check()
        try:
            chunks = self._files.read(path)
            head = next(chunks, b"")
            encoding = encoding_of(head)
            unfinished: list[str] = []
            length = 0
            for chunk in text_chunks(encoding, head, chunks) if encoding else ():
                self._deadline.check()
                whole, ending, rest = chunk.rpartition("\n")
                if ending:
                    if length > MAX_SEARCHED_LINE_CHARS:
                        whole = "".join(whole.partition("\n")[1:])
                    yield shown("".join(unfinished) + whole)
                    unfinished, length = [], 0
                if length <= MAX_SEARCHED_LINE_CHARS:
                    unfinished.append(rest)
                    length += len(rest)
                    self.overlong += length > MAX_SEARCHED_LINE_CHARS
            if length:
                yield shown("".join(unfinished))
        except Stopped:
            raise
        except (OSError, BenthicError):
            self.unreadable += 1
