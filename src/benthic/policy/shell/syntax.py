"""The part of bash that can be judged, as plain data, and the quoting of its words."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from benthic.base.frozen import frozen

NAME = "[A-Za-z_][A-Za-z0-9_]*"
UNKNOWN = "\0"  # stands for text that is known only when the command runs
_VARIABLE = re.compile(rf"\$(?:({NAME}|[0-9?$!#])|\{{({NAME})\}})")
_ALTERED = re.compile(rf"\$\{{(?:#({NAME})|({NAME})(?::?[-+]|%%?|##?)[\w./*-]*)\}}")
# Numbers only: bash evaluates a variable or a command's output as more arithmetic, which can run commands.
_ARITHMETIC = re.compile(r"\$\(\((?:[0-9 +*/%-]|\([0-9 +*/%-]*\))+\)\)")
_ANSI_C = re.compile(r"\$'((?:[^'\\]|\\[tnr])*)'")
_SINGLE_QUOTED = re.compile("'([^']*)'")


class Uncovered(Exception):
    """Ends a review: no rule could allow this.

    The cause completes the sentence "`command` ...". The advice is for the model.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}; {advice}" if advice else cause)
        self.cause = cause


@frozen
class LiteralText:
    text: str
    quoted: bool


@frozen
class Variable:
    name: str
    quoted: bool
    altered: bool = False  # ${name%.py} and the like


@frozen
class Substitution:
    body: "Statement"
    quoted: bool
    as_file: bool = False  # <(...) or >(...)


Word = tuple[LiteralText | Variable | Substitution, ...]


@frozen
class Redirect:
    operator: str
    target: Word  # for a here-document, its body


@dataclass
class SimpleCommand:
    source: str
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    piped_from: "SimpleCommand | None" = None


@dataclass
class Compound:
    source: str
    body: "Statement"
    redirects: list[Redirect] = field(default_factory=list)


@frozen
class Steps:
    steps: list["Statement"]


@frozen
class Chain:
    links: list[tuple[str, "Statement"]]  # each with the && or || before it


@frozen
class Subshell:
    body: "Statement"


@frozen
class Branch:
    """May run or not."""

    body: "Statement"


@frozen
class Loop:
    body: "Statement"


@frozen
class ForEach:
    name: str
    words: list[Word]
    body: "Statement"


Statement = SimpleCommand | Compound | Steps | Chain | Subshell | Branch | Loop | ForEach


def unclear(what: str) -> Uncovered:
    return Uncovered(f"can't be checked, because it has {what}", "write it more simply")


def read_word(
    source: str,
    at: int,
    end: int,
    substitution: Callable[[int], tuple[Statement, int]],
    heredoc: bool = False,
) -> Word:
    """Read one word's quoting. `substitution` gives the commands that open at an offset, and their end."""
    parts: list[LiteralText | Variable | Substitution] = []
    start, quoted = at, heredoc
    while at < end:
        char, following = source[at], source[at + 1 : min(at + 2, end)]
        after = at + 1
        if char == "\\" and following == "\n":
            raise unclear("a line continuation inside a word")
        if char == "\\" and following and (not quoted or following in ("$`\\" if heredoc else '$`\\"')):
            parts.append(LiteralText(following, True))
            after += 1
        elif char == "`":
            raise unclear("backticks in place of $(...)")
        elif char == '"' and not heredoc:
            parts.append(LiteralText("", True))
            quoted = not quoted
        elif not quoted and (match := _SINGLE_QUOTED.match(source, at, end)):
            parts.append(LiteralText(match[1], True))
            after = match.end()
        elif not quoted and (match := _ANSI_C.match(source, at, end)):
            parts.append(
                LiteralText(match[1].replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r"), True)
            )
            after = match.end()
        elif match := _VARIABLE.match(source, at, end) or _ALTERED.match(source, at, end):
            parts.append(Variable(match[1] or match[2], quoted, altered=match.re is _ALTERED))
            after = match.end()
        elif match := _ARITHMETIC.match(source, at, end):
            parts.append(Variable("#", quoted))  # like $#, some number
            after = match.end()
        elif source.startswith("$((", at):
            raise unclear("arithmetic on more than plain numbers")
        elif following == "(" and (char == "$" or (char in "<>" and not quoted)):
            body, after = substitution(at)
            if after > end or (char != "$" and (at, after) != (start, end)):
                raise unclear("a substitution with no clear end")
            parts.append(Substitution(body, quoted, as_file=char != "$"))
        elif char == "$" and following and not (quoted and following in " \t\n\"'/|)\\.,:;^]"):
            raise unclear("an unusual $ expansion")
        elif not quoted and char in " \t\n;&|<>()'\\":
            raise unclear("a word with no clear end")
        else:
            parts.append(LiteralText(char, quoted))
        at = after
    if quoted != heredoc:
        raise unclear("an open quote")
    return tuple(parts)


def literal(word: Word) -> str | None:
    """The word without its quotes, if nothing is substituted in it."""
    texts = [part.text for part in word if isinstance(part, LiteralText)]
    return "".join(texts) if len(texts) == len(word) else None
