"""Compiles a search pattern, and works out plain strings of which every match must hold one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError

if TYPE_CHECKING:
    import regex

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


@dataclass(frozen=True)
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
