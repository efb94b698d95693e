"""Commands that list files for another to read: `find -exec`, and `find | xargs`."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from benthic.policy.shell.disk import FolderSearch
from benthic.policy.shell.syntax import Uncovered

_RUNS = "-exec"
_LEADING_OPTION = re.compile(r"-([A-Z].*|[dsxf].?|-)")  # the folders to search come after it
_NAME_TESTS = ("-name", "-iname")
_PLAIN_GLOB = re.compile(r"[\w*?.][\w*?.-]*")
# Forms that print some of their input's lines, unchanged.
_FILTER = re.compile(r"sort( -[urfV]+)*|uniq|(head|tail)( -n)?( -?[0-9]+)?|e?grep( -[viEFwz]+)* [^- ][^ ]*")
_LISTER = re.compile(r"git ls-files( -z| --| [^- ][^ ]*)*|ls( -[1a])?( [^- ][^ ]*)*|rg --files( [^- ][^ ]*)*")
_LISTS_MATCHES = re.compile(r"(grep|rg|git grep)( -[rRiwEF]+)* -[rRiwEF]*l[rRiwEF]*( [^- ][^ ]*)+")


def without_commands(arguments: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """Split find's arguments into its own, and the commands of its -exec."""
    own: list[str] = []
    commands: list[list[str]] = []
    rest = iter(arguments)
    for argument in rest:
        own.append("-print" if argument == _RUNS else argument)
        if argument == _RUNS:
            commands.append([])
            for word in rest:
                if word == ";" or (word == "+" and commands[-1][-1:] == ["{}"]):
                    break
                commands[-1].append(word)
    return own, commands


def found_by(arguments: Sequence[str]) -> list[FolderSearch]:
    """The files that find may select. Only its tests of names narrow them, and only where that is sure."""
    arguments = list(arguments)
    while arguments[:1] in (["-L"], ["-H"], ["-P"]):
        del arguments[0]
    if arguments and _LEADING_OPTION.fullmatch(arguments[0]):
        raise Uncovered(f"gives find the flag {arguments[0]}, which rules don't cover")
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments))
    tests = list(takewhile(lambda word: not word.startswith("-print"), arguments))
    globs = [glob for test, glob in pairwise(tests) if test in _NAME_TESTS]
    padded = ["", "", *arguments, ""]
    widens = any(
        word in (",", "-or")
        or (word in ("!", "-not") and after in (*_NAME_TESTS, "(", "!", "-not"))
        or (word == "-o" and not (before in _NAME_TESTS and after in _NAME_TESTS))
        for before, word, after in zip(padded, arguments, padded[3:], strict=False)
    )
    if widens or "-o" in arguments[len(tests) :] or not all(map(_PLAIN_GLOB.fullmatch, globs)):
        globs = []

    def visits(path: str, is_folder: bool) -> bool:
        name = os.path.basename(path).lower()
        return is_folder or not globs or any(fnmatchcase(name, glob.lower()) for glob in globs)

    return [FolderSearch(root, visits=visits) for root in roots or ["."]]


def is_filter(words: Sequence[str]) -> bool:
    return bool(_FILTER.fullmatch(_line(words)))


def lists_names(words: Sequence[str]) -> bool:
    """Whether a command prints nothing but the names of files."""
    if words[:1] == ["find"]:
        return not any(re.match("-(printf|ls|exec|ok|files0)", word) for word in words)
    return bool(_LISTER.fullmatch(_line(words)) or _LISTS_MATCHES.fullmatch(_line(words)))


def _line(words: Sequence[str]) -> str:
    return " ".join(word.replace(" ", "_") for word in words)
