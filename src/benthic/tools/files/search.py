"""Compiles a pattern, and searches files with it line by line, within limits of time and memory."""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.tools.files.text import encoding_of, shown, text_chunks
from benthic.workspace.files import Deadline, Files, Prefilter, Stopped, require_file, shortlist
from benthic.workspace.wildcards import glob_matcher

if TYPE_CHECKING:
    import regex

MAX_SEARCHED_LINE_CHARS = 10_000_000
SECONDS_PER_LINE = 2
_BATCH_FILES = 2000
# Lower-casing leaves these apart from the ASCII letters that they match when case is ignored.
_ODD_CASES = "\u017f\u0130\u0131"


MAX_PATTERN_CHARS = 5000
MAX_NESTING = 50
MAX_UNROLLED = 50_000  # the engine writes out `x{1000}` in full when it compiles
_TOKEN = re.compile(
    r"""(?P<escape> \\(?: [pPN]\{[^}]*\} | [pP]\w | x\w\w | u\w{4} | U\w{8} | \d+ | [gL]<\w+> | [a-zA-Z] ) )
      | (?P<set> \[ \^?+ \]?+ (?: \[:\^?\w+:\] | \\. | [^\]\\] )*+ \] )
      | (?P<flags> \(\?[imsu-]+\) | \(\?P=\w+\) )
      | (?P<open> \( (?: \?(?: [:=!>] | <[=!] | P?<\w+> | [imsu-]+: ) | (?![?*]) ) )
      | (?P<repeat> (?: [*+?] | \{ (?: (?P<least>\d{1,9}) (?:,\d*)? | ,\d* ) \} ) [?+]? )
      | (?P<mark> [()|.^$\[] )
      | (?P<plain> \\?. )""",
    re.VERBOSE | re.DOTALL,
)


@frozen
class Pattern:
    compiled: "regex.Pattern[str]"
    needles: list[str]  # ASCII, and in lower case if `folds_case`; empty where nothing is known
    folds_case: bool
    note: str | None = None


def compile_pattern(source: str, *, literal: bool, ignore_case: bool) -> Pattern:
    import regex

    if not source or len(source) > MAX_PATTERN_CHARS:
        raise BenthicError(f"The pattern must have 1 to {MAX_PATTERN_CHARS:,} characters.")
    if "\n" in source.rstrip("\r\n"):
        raise BenthicError("A pattern matches within one line. Search for one line of it, with context.")
    source = source.rstrip("\r\n") or source
    try:
        return _compile(re.escape(source) if literal else source, ignore_case, None)
    except (regex.error, ValueError, OverflowError) as error:
        note = f"The pattern is not a valid regex ({error}), so it was searched as literal text."
        return _compile(re.escape(source), ignore_case, note)


def _compile(source: str, ignore_case: bool, note: str | None) -> Pattern:
    import regex

    tokens = list(_TOKEN.finditer(source))
    remaining = iter(tokens)
    needles, size = _alternatives(remaining, 0)
    if size > MAX_UNROLLED:
        raise BenthicError("The pattern's repeat counts are too large. Use smaller ones, or + and *.")
    # The engine would read a brace such as the one in `f"{e}"` as a request for fuzzy matching.
    source = "".join("\\{" if token[0] == "{" else token[0] for token in tokens)
    compiled = regex.compile(source, regex.VERSION0 | (regex.IGNORECASE if ignore_case else 0))
    folds_case = ignore_case or any(re.match(r"\(\?[msu]*i", token[0]) for token in tokens)
    return Pattern(
        compiled, [needle.lower() for needle in needles] if folds_case else needles, folds_case, note
    )


def _alternatives(tokens: Iterator[re.Match[str]], depth: int) -> tuple[list[str], int]:
    """Read to the end of the current group. Returns its needles and its size once repeats are unrolled."""
    if depth > MAX_NESTING:
        raise BenthicError(f"The pattern nests over {MAX_NESTING} groups. Use a simpler one.")
    # An item is one plain character, or the needles of something else.
    branches: list[list[str | list[str]]] = [[]]
    size = last_size = 0
    for token in tokens:
        items, text = branches[-1], token[0]
        if text == ")":
            if not depth:
                raise ValueError("unbalanced parenthesis")
            break
        if token["repeat"]:
            least = int(token["least"] or text[0] == "+")
            size += last_size * least
            last_size *= least + 1
            if not least:  # flags have no width, so the repeat may belong to what came before them
                items[-1:] = []
            items.append([])
            continue
        last_size = 1
        if text == "|":
            branches.append([])
        elif token["open"]:
            inner, last_size = _alternatives(tokens, depth + 1)
            items.append([] if text.endswith("!") else inner)
        elif text in ("(", "["):
            raise ValueError(f"unclosed or unsupported {text} at position {token.start()}")
        elif token["flags"] and not text.startswith("(?P"):
            continue
        else:
            items.append(text[-1] if token["plain"] and " " <= text[-1] <= "~" else [])
        size += last_size
    each = [_best_needles(items) for items in branches]
    return [needle for needles in each for needle in needles] if all(each) else [], size + 1


def _best_needles(items: list[str | list[str]]) -> list[str]:
    choices = [item for item in items if isinstance(item, list) and item]
    runs = "".join(item if isinstance(item, str) else "\n" for item in items).split("\n")
    choices += [[run] for run in runs if run]
    return max(choices, key=lambda needles: min(map(len, needles)), default=[])


class Line(NamedTuple):
    number: int
    text: str
    column: int | None  # where the match starts; None for a line of context


class Search:
    def __init__(
        self,
        files: Files,
        root: str,
        pattern: Pattern,
        deadline: Deadline,
        hides: Callable[[str], bool] = lambda path: False,
    ) -> None:
        """`root` is what the gate has judged, so a secret is searched only if `root` is one and holds it."""
        self._files = files
        self._root = root
        self._hides = hides
        self._prefix = posixpath.join(root, "")
        self._root_is_secret = is_secret(root)
        self._pattern = pattern
        self._deadline = deadline
        self.secrets = 0
        self.unreadable: list[str] = []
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
            if relative.endswith("/"):
                self.unreadable.append(self._prefix + relative)
                continue
            if matcher and bool(matcher.fullmatch(relative)) == negated:
                continue
            if self._is_off_limits(self._prefix + relative):
                self.secrets += 1
            else:
                yield self._prefix + relative

    def _is_off_limits(self, path: str) -> bool:
        if path != self._root and self._hides(path):
            return True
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
            if encoding:
                for chunk in text_chunks(encoding, head, chunks):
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
            self.unreadable.append(path)
