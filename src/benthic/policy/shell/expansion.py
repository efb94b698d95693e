"""Works out the arguments that bash would make of a word: braces, ~, variables, splitting and globs."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator

from benthic.base.frozen import frozen
from benthic.policy.shell import disk
from benthic.policy.shell.disk import WorkBudget, names_in
from benthic.policy.shell.syntax import LiteralText, Substitution, Variable, Word, unclear


@frozen
class Unknown:
    """A value that is known only when the command runs."""

    one_word: bool = False


class Matched(str):
    """A name that a glob found. Its place among the other matches depends on the locale."""


Argument = str | Unknown
Lookup = Callable[[Variable | Substitution], str | None]

_QUOTED = "\0"
_GROUP = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(0|[1-9][0-9]{0,5})\.\.(0|[1-9][0-9]{0,5})")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_PLAIN_BRACKET = re.compile(r"\[!?[A-Za-z0-9_.-]+\]")


def expand(word: Word, cwd: str, lookup: Lookup, budget: WorkBudget) -> list[Argument]:
    arguments: list[Argument] = []
    for choice in _braces(word, budget):
        texts = _substituted(choice, lookup)
        if texts is None:
            return [Unknown(one_word=all(part.quoted for part in word))]
        for field in _fields(texts, budget):
            arguments += _globbed(field, cwd, budget)
    return arguments


def value_of(word: Word, lookup: Lookup, budget: WorkBudget) -> str | None:
    """What an assignment stores: nothing is split or globbed."""
    texts = _substituted(word, lookup)
    if texts is None or ":~" in _shape(word):
        return None
    budget.spend(sum(len(part.text) for part in texts))
    return "".join(part.text for part in texts)


def _shape(word: Word) -> str:
    """One character a part, showing only the text that is special to the shell."""
    return "".join(
        part.text if isinstance(part, LiteralText) and not part.quoted else _QUOTED for part in word
    )


def _braces(word: Word, budget: WorkBudget) -> list[Word]:
    shape = _shape(word)
    if not re.search(r",|\.\.", shape[shape.find("{") : shape.rfind("}") + 1]) or "{" not in shape:
        return [word]
    if re.search("[{}$]", _GROUP.sub("", shape)) or any(isinstance(part, Variable) for part in word):
        raise unclear("braces that are nested or mixed with variables")
    choices: list[Word] = [()]
    done = 0
    for group in _GROUP.finditer(shape):
        options: list[Word] = []
        if numbers := _RANGE.fullmatch(group[1]):
            first, last = int(numbers[1]), int(numbers[2])
            step = 1 if first <= last else -1
            budget.spend(abs(last - first))
            options = [(LiteralText(str(number), True),) for number in range(first, last + step, step)]
        elif "," in group[1]:
            at = group.start(1)
            for option in group[1].split(","):
                options.append(word[at : at + len(option)])
                at += len(option) + 1
        else:
            raise unclear("an unusual brace expansion")
        budget.spend(len(choices) * len(options) * len(word))
        choices = [choice + word[done : group.start()] + option for choice in choices for option in options]
        done = group.end()
    return [choice + word[done:] for choice in choices]


def _substituted(word: Word, lookup: Lookup) -> list[LiteralText] | None:
    shape = _shape(word)
    if shape.startswith("~"):
        if shape[1:2] not in "/":
            return None
        word = (Variable("HOME", quoted=True), *word[1:])
    texts = []
    for part in word:
        text = part.text if isinstance(part, LiteralText) else lookup(part)
        if text is None or ("\\" in text and not part.quoted):  # versions of bash differ on that backslash
            return None
        texts.append(LiteralText(text, part.quoted))
    return texts


def _fields(texts: list[LiteralText], budget: WorkBudget) -> Iterator[list[LiteralText]]:
    field: list[LiteralText] = []
    for part in texts:
        budget.spend(len(part.text))
        pieces = [part.text] if part.quoted else re.split("[ \t\n]", part.text)
        for index, piece in enumerate(pieces):
            if index and field:
                yield field
                field = []
            if piece or part.quoted:
                field.append(LiteralText(piece, part.quoted))
    if field:
        yield field


def _globbed(field: list[LiteralText], cwd: str, budget: WorkBudget) -> list[Argument]:
    text = "".join(part.text for part in field)
    shape = "".join(re.sub("[^/]", _QUOTED, part.text) if part.quoted else part.text for part in field)
    if not _WILDCARD.search(shape):
        return [text]
    paths = [""]
    for index, (name, name_shape) in enumerate(zip(text.split("/"), shape.split("/"), strict=True)):
        paths = [path + "/" for path in paths] if index else paths
        if not _WILDCARD.search(name_shape):
            paths = [path + name for path in paths]
            continue
        if "[" in _PLAIN_BRACKET.sub("", name_shape):
            return [Unknown()]
        pattern = "".join(
            f"[{char}]" if mark == _QUOTED and char in "*?[" else char
            for char, mark in zip(name, name_shape, strict=True)
        )
        paths = [
            path + found for path in paths for found in _matches(os.path.join(cwd, path), pattern, budget)
        ]
    paths = sorted(path for path in paths if disk.lexists(os.path.join(cwd, path)))
    if any(path.startswith("-") for path in paths):  # a file that the program would take for a flag
        return [Unknown()]
    return [Matched(path) for path in paths] or [text]


def _matches(folder: str, pattern: str, budget: WorkBudget) -> list[str]:
    names = names_in(folder, budget)
    if pattern.startswith("."):
        return fnmatch.filter([".", "..", *names], pattern)  # bash before 5.2 matches those two
    return fnmatch.filter([name for name in names if not name.startswith(".")], pattern)
