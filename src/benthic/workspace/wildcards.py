"""Git's wildcard language as regular expressions that never backtrack far."""

import re
import sys

from benthic.base.errors import BenthicError

MAX_ALTERNATIVES = 256
_NEVER = "(?!)"
# A sandbox may run this file on an older Python, which finds the same matches with more backtracking.
_ATOMIC = "?>" if sys.hexversion >= 0x030B0000 else "?:"
_TOKEN = re.compile(
    r"\\.|\[(?:[!^]|(?![!^]))(?:\]|(?!\]))(?:\[:[a-z]*:\]|\\.|(?!\[:[a-z]*:\])[^\]\\])*\]|\*+|.", re.DOTALL
)
_MEMBER = re.compile(r"\[:([a-z]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_NAMED_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def translate(pattern: str, *, or_verbatim: bool = False) -> str:
    """A regex for a whole relative path. With `or_verbatim`, a part such as `[id]` also matches itself."""
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token in ("/", "\\/"):
            parts.append([])
        else:
            parts[-1].append(token)

    runs = [""]  # split at each `**`
    for position, tokens in enumerate(parts, 1):
        last = position == len(parts)
        if len(tokens) == 1 and tokens[0].startswith("**"):
            runs.append("[^/]+" if last else "")
            continue
        name = _name(tokens)
        if or_verbatim and any(token[0] == "[" for token in tokens):
            name = f"(?:{name}|{re.escape(''.join(tokens))})"
        runs[-1] += name if last else name + "/"
    return _joined(runs, "(?:[^/]+/)*")


def glob_matcher(pattern: str) -> re.Pattern[str]:
    """Git's wildcards plus `{a,b}`. A pattern with no slash matches a name at any depth."""
    choices = []
    for choice in _expand_braces(pattern):
        if "/" not in choice:
            choice = "**/" + choice
        elif choice.endswith("/"):
            choice += "**"
        choices.append(translate(choice.removeprefix("./"), or_verbatim=True))
    return re.compile("|".join(choices))


def _expand_braces(pattern: str) -> set[str]:
    pending, done = {pattern}, set[str]()
    while pending:
        choice = pending.pop()
        if braces := _BRACES.search(choice):
            pending.update(
                choice[: braces.start()] + x + choice[braces.end() :] for x in braces[1].split(",")
            )
        else:
            done.add(choice)
        if len(pending) + len(done) > MAX_ALTERNATIVES or len(pattern) > 2000:
            raise BenthicError("The glob is too long or has too many {a,b} choices. Use a simpler one.")
    return done


def _joined(runs: list[str], star: str) -> str:
    """Each run between two stars takes its first fit and keeps it, which loses no match."""
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"({_ATOMIC}{star}?{run})" for run in middle) + star + last


def _name(tokens: list[str]) -> str:
    runs = [""]
    for token in tokens:
        if token[0] == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        elif token in ("[", "\\"):  # left open, which git takes to match nothing
            runs[-1] += _NEVER
        elif token[0] == "[":
            runs[-1] += _character_class(token[1:-1])
        else:
            runs[-1] += re.escape(token[-1])
    return _joined(runs, "[^/]*")


def _character_class(body: str) -> str:
    negated = body[0] in "!^"
    members = ""
    for member in _MEMBER.finditer(body[negated:]):
        named, low, high = member.groups()
        if named is not None:
            if named not in _NAMED_CLASSES:
                return _NEVER
            members += _NAMED_CLASSES[named]
        elif high and low[-1] < high[-1]:
            members += f"{re.escape(low[-1])}-{re.escape(high[-1])}"
        else:
            members += re.escape(low[-1])
    return f"(?!/)[{'^' if negated else ''}{members}]"
