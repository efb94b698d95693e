"""The part of bash that can be judged, as plain data."""

from dataclasses import dataclass, field


class Uncovered(Exception):
    """Ends a review: no rule could allow this.

    The message completes the sentence "`command` ...". Advice for the model follows a semicolon.
    """


@dataclass(frozen=True)
class LiteralText:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Variable:
    name: str
    quoted: bool
    altered: bool = False  # ${name%.py} and the like


@dataclass(frozen=True)
class Substitution:
    body: "Statement"
    quoted: bool
    as_file: bool = False  # <(...) or >(...)


Word = tuple[LiteralText | Variable | Substitution, ...]


@dataclass(frozen=True)
class Redirect:
    operator: str
    target: Word  # for a here-document, its body


@dataclass
class SimpleCommand:
    source: str
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass
class Compound:
    source: str
    body: "Statement"
    redirects: list[Redirect] = field(default_factory=list)


@dataclass(frozen=True)
class Steps:
    steps: list["Statement"]


@dataclass(frozen=True)
class Chain:
    links: list[tuple[str, "Statement"]]  # each with the && or || before it


@dataclass(frozen=True)
class Subshell:
    body: "Statement"


@dataclass(frozen=True)
class Branch:
    """May run or not."""

    body: "Statement"


@dataclass(frozen=True)
class Loop:
    body: "Statement"


@dataclass(frozen=True)
class ForEach:
    name: str
    words: list[Word]
    body: "Statement"


Statement = SimpleCommand | Compound | Steps | Chain | Subshell | Branch | Loop | ForEach
