"""Finds the text that an edit means: exactly, then ignoring trailing spaces, indentation and typography."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.tools.files.line_diff import changes
from benthic.tools.files.read import numbered

MAX_REPLACEMENTS = 100_000
_PLACES_NAMED = 10
_HINT_LINES = 30
_HINT_SEARCH_LINES = 200_000
_WORD = re.compile(r"\w+")
_SAMPLED_LINES = 2000
# Models tend to quote typographic dashes, quotes and spaces as plain ones.
_PLAIN = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
}
_LOOSER_FORMS: tuple[Callable[[str], str], ...] = (
    lambda line: line.rstrip(" \t"),
    lambda line: line.strip(" \t"),
    lambda line: line.translate(_PLAIN).strip(" \t"),
)


@frozen
class Match:
    spans: list[tuple[int, int]]
    replacement: str
    exact: bool


def find_edit(text: str, old: str, new: str, replace_all: bool) -> Match:
    """Find what an edit replaces. All three texts have LF line endings."""
    if not old:
        if text:
            raise BenthicError("old_string is empty. Quote the text to replace, or use write_file.")
        return Match([(0, 0)], new, exact=True)
    if replace_all:
        starts = list(islice(_occurrences(text, old, len(old)), MAX_REPLACEMENTS + 1))
        if len(starts) > MAX_REPLACEMENTS:
            raise BenthicError(f"old_string occurs over {MAX_REPLACEMENTS:,} times. Use a shell command.")
    else:
        starts = list(islice(_occurrences(text, old, 1), _PLACES_NAMED + 1))
        if len(starts) > 1:
            raise BenthicError(
                f"old_string matches in more than one place ({_places(text, starts)}). Nothing was changed. "
                "Quote more of the lines around it, or set replace_all."
            )
    if starts:
        return Match([(start, start + len(old)) for start in starts], new, exact=True)
    lines = text.split("\n")
    if old.strip() and (match := _near_miss(lines, old, new)):
        return match
    raise BenthicError(f"old_string was not found. Nothing was changed. {closest_lines(lines, old)}")


def _occurrences(text: str, part: str, stride: int) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + stride)


def _places(text: str, starts: list[int]) -> str:
    return _at_lines([text.count("\n", 0, start) for start in starts])


def _at_lines(starts: list[int]) -> str:
    numbers = dict.fromkeys(str(start + 1) for start in starts[:_PLACES_NAMED])
    return f"at line {', '.join(numbers)}{' and more' if len(starts) > _PLACES_NAMED else ''}"


def find_lines(
    lines: Sequence[str],
    quoted: Sequence[str],
    first: int,
    forms: Sequence[Callable[[str], str]] = (str, *_LOOSER_FORMS),
) -> list[int]:
    """The first few lines from `first` on where a quote starts, in the strictest form that has any."""
    for form in forms:
        text, wanted = ("\n".join(["", *map(form, each), ""]) for each in (lines[first:], quoted))
        if starts := list(islice(_occurrences(text, wanted, 1), _PLACES_NAMED + 1)):
            return [first + text.count("\n", 0, start) for start in starts]
    return []


def _near_miss(lines: list[str], old: str, new: str) -> Match | None:
    """Whole lines only: with its indentation gone, `x = 1` would also be found in `max = 1`."""
    opens, closes = old.startswith("\n"), old.endswith("\n")
    quoted = old[opens : len(old) - closes].split("\n")
    starts = find_lines(lines, quoted, 0, _LOOSER_FORMS[:2])
    if not starts:
        return None
    if len(starts) > 1:
        raise BenthicError(
            "old_string was not found as written, and with other whitespace it matches more than once "
            f"({_at_lines(starts)}). Nothing was changed. Quote it exactly, with more lines around it."
        )

    first = starts[0]
    actual = lines[first : first + len(quoted)]
    start = sum(map(len, lines[:first])) + first
    end = start + len("\n".join(actual))
    # A line break at either end of the quote stays if new_string has it too, and goes if not.
    if closes and new.endswith("\n"):
        new = new[:-1]
    elif closes and first + len(quoted) < len(lines):
        end += 1
    if opens and new.startswith("\n"):
        new = new[1:]
    elif opens and first:
        start -= 1
    moved = reindent(quoted, actual, new.split("\n"), lines)
    return None if moved is None else Match([(start, end)], "\n".join(moved), exact=False)


def closest_lines(lines: list[str], old: str) -> str:
    quoted = old.strip("\n").split("\n")
    if all(re.match(r"\d+\|", line) for line in quoted):
        return "Leave out the line numbers that read_file puts before each line."
    first = _closest(lines[:_HINT_SEARCH_LINES], quoted[:_HINT_LINES])
    if first is None:
        return "Nothing in the file is close to it; read the file again."
    start = max(0, first - 1)
    near = lines[start : first + min(len(quoted), _HINT_LINES) + 1]
    return "The closest lines are:\n" + numbered([line[:300] for line in near], start + 1)


def _closest(lines: list[str], quoted: list[str]) -> int | None:
    """Each line votes for where the quote would start, by the words that it shares with a quoted line."""
    wanted = [set(_WORD.findall(line[:300].lower())) for line in quoted]
    rows_with: dict[str, list[int]] = {}
    for row, words in enumerate(wanted):
        for word in words:
            rows_with.setdefault(word, []).append(row)
    votes: dict[int, float] = {}
    work = 2_000_000
    for number, line in enumerate(lines):
        words = set(_WORD.findall(line[:300].lower()))
        work -= len(words)
        if common := rows_with.keys() & words:
            for row, shared in Counter(row for word in common for row in rows_with[word]).items():
                likeness = shared / (len(words) + len(wanted[row]) - shared)
                votes[number - row] = votes.get(number - row, 0) + likeness**2
                work -= shared + 2
        if work < 0:
            break
    return max(0, max(votes, key=votes.__getitem__)) if votes else None


def reindent(old: list[str], actual: list[str], new: list[str], file: Sequence[str]) -> list[str] | None:
    """Indent new lines as `actual` does `old`. None where those two disagree about nesting."""
    pairs = [(_indent(a), _indent(b)) for a, b in zip(old, actual, strict=True) if a.strip()]
    # A quote often starts at the first word, which says nothing about that line's indentation.
    starts_at_word = len(pairs) > 1 and old[0][:1].strip() != "" and pairs[0][1] != ""
    if starts_at_word and (all(a == b for a, b in pairs[1:]) or not _consistent(pairs)):
        lead = pairs.pop(0)[1]
    else:
        lead = ""
    if not _consistent(pairs):
        return None

    known = dict(pairs)
    steps = _steps(known, old + new, file)
    result = []
    for line in new:
        indent = _indent(line)
        if not line.strip():
            result.append("")
        elif lead and not result:
            result.append(lead + line)
        elif (moved := _move(indent, known, *steps)) is not None:
            result.append(moved + line[len(indent) :])
        else:
            return None
    return with_context(old, actual, new, result)


def with_context(old: list[str], actual: list[str], new: list[str], result: list[str]) -> list[str]:
    """`result` stands for `new`. Lines that the edit leaves alone stay exactly as they are in `actual`."""
    merged: list[str] = []
    position = 0
    for change in changes(old, new):
        merged += actual[position : change.start] + result[change.new_start : change.new_end]
        position = change.end
    return merged + actual[position:]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _width(indent: str) -> int:
    return len(indent.expandtabs(8))


def _consistent(pairs: list[tuple[str, str]]) -> bool:
    """Deeper in the quote is deeper in the file, and level is level."""
    widths = sorted({(_width(assumed), _width(real)) for assumed, real in pairs})
    return all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(widths))


def _steps(known: dict[str, str], quoted: list[str], file: Sequence[str]) -> tuple[str, str]:
    """One level of indentation, as the model writes it and as the file does."""
    assumed = _step(quoted) or "    "
    if all(a == b for a, b in known.items()) and any(known):
        return assumed, assumed
    real = "\t" if "\t" in "".join(known.values()) else _step(file[:_SAMPLED_LINES]) or assumed
    shifts = {_width(b) - _width(a) for a, b in known.items()}
    if "\t" not in assumed + real and len(shifts) == 1:  # only shifted, so alignment survives
        return " ", " "
    return assumed, real


def _step(lines: Sequence[str]) -> str | None:
    indents = [_indent(line) for line in lines if line.strip()]
    if 2 * sum("\t" in indent for indent in indents) > sum(map(bool, indents)):
        return "\t"
    rises = Counter(rise for a, b in pairwise(indents) if 2 <= (rise := abs(len(b) - len(a))) <= 8)
    return " " * min(rises, key=lambda rise: (-rises[rise], rise)) if rises else None


def _move(indent: str, known: dict[str, str], assumed: str, real: str) -> str | None:
    if indent in known:
        return known[indent]
    width = _width(indent)
    outer = [other for other in known if _width(other) <= width]
    base = max(outer, key=_width) if outer else min(known, key=_width)
    levels, spaces = divmod(width - _width(base), _width(assumed))
    if levels >= 0:
        return known[base] + real * levels + " " * spaces
    if not known[base].endswith(real * -levels):
        return None
    return known[base].removesuffix(real * -levels) + " " * spaces
