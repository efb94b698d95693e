"""Decides whether a tool call meets a hook's `if`, a rule in Claude Code's permission syntax.

A guard must not be skipped on a guess, so whatever can't be told counts as a partial fit.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.policy.shell import allow_list, syntax
from benthic.settings.hooks import split_condition
from benthic.settings.paths import ProjectContext
from benthic.workspace.wildcards import glob_matcher

# A rule for the first tool covers the others too.
_COVERED = {"Edit": ("Write",), "Read": ("Grep", "Glob", "LS")}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "source", "."}
_EXPANDS = re.compile(r"[*?~]|\[.+\]|\{.+\}")
_GIT_OPTIONS = re.compile(r"^git(?: (?:-[Cc]|--git-dir|--work-tree|--namespace) \S+| -\S+)+")
_ON_A_PARAMETER = re.compile(r"\w+:(?!\*$)\S*")  # such as Bash(run_in_background:true)


class Fit(Enum):
    NONE = "the rule matches nothing in the call"
    PART = "it matches some of the call, or may"
    WHOLE = "it is sure to match all of the call"


@frozen
class HookedCall:
    names: Sequence[str]  # of the tool, with Claude Code's first
    given: Mapping[str, Any]
    spelling: str  # of its file, before links were resolved
    project: ProjectContext
    home: Path

    def fit(self, condition: str) -> Fit:
        if not condition:
            return Fit.WHOLE
        if not (rule := split_condition(condition)):
            return Fit.PART
        tool, pattern = rule
        if not any(self._is_named(name, tool) for name in self.names):
            return Fit.NONE
        try:
            return Fit.WHOLE if pattern == "*" else self._fit_of_arguments(pattern)
        except (syntax.Uncovered, BenthicError, LookupError, ValueError):
            return Fit.PART

    @staticmethod
    def _is_named(name: str, tool: str) -> bool:
        return fnmatchcase(name, tool) or name in _COVERED.get(tool, ()) or name.startswith(f"{tool}__")

    def _fit_of_arguments(self, pattern: str) -> Fit:
        match self.names[0]:
            case "WebFetch" if pattern.startswith("domain:"):
                host = (urlsplit(str(self.given["url"])).hostname or "").rstrip(".")
                return _sure(fnmatchcase(host, pattern.removeprefix("domain:").lower())) if host else Fit.PART
            case _ if _ON_A_PARAMETER.fullmatch(pattern):
                return Fit.PART
            case "Bash":
                return _CommandPattern(pattern).fit(str(self.given["command"]))
            case "Read" | "Write" | "Edit":
                return self._fit_of_file(pattern)
            case "Task":
                return _sure(fnmatchcase(str(self.given["subagent_type"]), pattern))
        return Fit.PART

    def _fit_of_file(self, pattern: str) -> Fit:
        cwd = self.project.user_cwd
        starts = {"//": Path("/"), "~/": self.home, "/": self.project.root, "./": cwd, "": cwd}
        prefix = next(filter(pattern.startswith, starts))
        rest = pattern.removeprefix(prefix).rstrip("/")
        anchored = bool(prefix) or "/" in rest
        matcher = glob_matcher(f"./{rest}" if anchored else rest)

        def matches(path: str, matcher: re.Pattern[str]) -> bool:
            file = Path(os.path.normpath(cwd / os.path.expanduser(path)))
            start = starts[prefix] if anchored else Path("/")
            if not file.is_relative_to(start):
                return False
            inside = file.relative_to(start)
            return any(matcher.fullmatch(str(each)) for each in (inside, *inside.parents[:-1]))

        path = str(self.given["file_path"])
        if matches(path, matcher):
            return Fit.WHOLE if anchored or Path(path).is_relative_to(cwd) else Fit.PART
        any_case = re.compile(matcher.pattern, re.IGNORECASE)  # macOS opens .env when asked for .ENV
        may = ".." in rest.split("/") or any(
            matches(each, any_case) for each in (path, self.spelling) if each
        )
        return Fit.PART if may else Fit.NONE


class _CommandPattern:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.sub(r":\*$", " *", pattern.strip())
        self._bare = self._pattern.removesuffix(" *")
        self._head = self._pattern.partition("*")[0]

    def fit(self, line: str) -> Fit:
        from benthic.policy.shell.parser import parse  # loads the bash grammar

        pieces = list(_pieces(parse(line)))
        commands = [piece for piece in pieces if isinstance(piece, syntax.SimpleCommand)]
        fits = {self._fit_of_command(command) for command in commands}
        substitutes = any(isinstance(piece, syntax.Variable | syntax.Substitution) for piece in pieces)
        if fits == {Fit.WHOLE}:
            redirects = any(isinstance(piece, syntax.Redirect) for piece in pieces)
            return Fit.PART if substitutes or redirects else Fit.WHOLE
        may = fits - {Fit.NONE} or self._matches(line.strip()) or (substitutes and " " in self._bare)
        return Fit.PART if may else Fit.NONE

    def _fit_of_command(self, command: syntax.SimpleCommand) -> Fit:
        words = [syntax.literal(word) or "" for word in takewhile(_is_plain, command.words)]
        complete = len(words) == len(command.words)
        if complete and not command.assignments and self._matches(" ".join(words)):
            return Fit.WHOLE
        may = self._matches(command.source) or (command.words and self._may_run(words, complete))
        return Fit.PART if may else Fit.NONE

    def _may_run(self, words: list[str], complete: bool) -> bool:
        """`words` start the command. Unless they are `complete`, anything may follow them."""
        from benthic.policy.shell.programs import LAUNCHERS, WRAPPERS, unwrap
        from benthic.policy.shell.readers import FIND_RUNS

        if not words:
            return True
        name, arguments = os.path.basename(words[0]), words[1:]
        by_name = " ".join([name, *arguments])
        for text in (" ".join(words), by_name, _GIT_OPTIONS.sub("git", by_name)):
            could_go_on = self._head.startswith(f"{text} ") or f"{text} ".startswith(self._head)
            if self._matches(text) or (could_go_on and not complete):
                return True
        if name == "git" and arguments and arguments[0].startswith("-"):  # an option's value may mislead
            hidden = not complete or any(" " in word for word in arguments)
            return hidden and self._head.startswith("git ")
        if name in WRAPPERS and (arguments or not complete):
            return self._may_run(unwrap(name, arguments)[1], complete and name != "xargs")
        runs_others = name == "find" and (not complete or bool(FIND_RUNS.intersection(arguments)))
        return runs_others or name in LAUNCHERS or name in _SHELLS

    def _matches(self, text: str) -> bool:
        return allow_list.fits(text, self._pattern)


def _sure(matches: bool) -> Fit:
    return Fit.WHOLE if matches else Fit.NONE


def _is_plain(word: syntax.Word) -> bool:
    """Whether bash passes the word on as it is written."""
    unquoted = "".join(
        "_" if part.quoted else part.text for part in word if isinstance(part, syntax.LiteralText)
    )
    return syntax.literal(word) is not None and not _EXPANDS.search(unquoted)


def _pieces(node: object) -> Iterator[object]:
    """Every node of a parsed line. It follows all fields, so that no kind of statement can hide a command."""
    yield node
    children: Iterable[object] = ()
    if isinstance(node, list | tuple):
        children = node
    elif hasattr(node, "__dataclass_fields__"):
        children = vars(node).values()
    for child in children:
        yield from _pieces(child)
