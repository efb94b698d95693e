"""Decides whether the user's rules allow a shell command.

It follows the command as bash would run it, keeping every folder and set of variables that a part could
start in, and judges the part in each.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret_variable
from benthic.base.text import one_line
from benthic.policy.shell import disk, listings
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.disk import WorkBudget
from benthic.policy.shell.expansion import Argument, Lookup, expand, value_of
from benthic.policy.shell.parser import parse
from benthic.policy.shell.programs import Programs, Unlisted, is_harmless
from benthic.policy.shell.syntax import (
    Branch,
    Chain,
    Compound,
    ForEach,
    Loop,
    Redirect,
    SimpleCommand,
    Statement,
    Steps,
    Subshell,
    Substitution,
    Uncovered,
    Variable,
    Word,
    literal,
)

MAX_STATES = 64
# Bash and other programs give meaning to upper-case names; these are the script's own.
_OWN_VARIABLE = re.compile(r"[a-z][a-z0-9_]*|[A-Z]")
# A commit's ID, or nothing if git fails. Only git's own viewers are sure to take both in their stride.
_COMMIT = "\0commit"
_PRINTS_COMMIT = re.compile(r"git (merge-base( --fork-point)?( \w\S*)+|rev-parse( --short)? HEAD[~^0-9]*)")
_TAKES_COMMITS = re.compile(r"git( --no-pager)? (diff|log|show|shortlog|rev-list|diff-tree)( |$)")
_SET_BY_BASH = re.compile(
    r"_|BASH.*|OLDPWD|IFS|SHLVL|S?RANDOM|SECONDS|LINENO|PPID|OPT.*|PS[0-4]|PIPESTATUS|DIRSTACK"
)


@frozen
class Review:
    allowed: bool
    reason: str = ""  # which part is not allowed, and why
    rules: tuple[str, ...] = ()  # prefixes that together would allow it, if any should
    cause: str = ""  # the reason without its advice to the model, if it has any


def review_command(
    command: str,
    cwd: str,
    allow_list: AllowList,
    env: Mapping[str, str],
    look: disk.Look | None = None,
    *,
    guards_secrets: bool = True,
) -> Review:
    """Check a command against the rules. It would run in `env`; `look` reaches a remote disk."""
    if allow_list.allows_all or (command in allow_list.patterns and not command.endswith("*")):
        return Review(True)
    walk = _Walk(allow_list, env, command, guards_secrets)
    try:
        if look:
            return disk.on_remote_disk(look, lambda: review_command(command, cwd, allow_list, env))
        walk.run(parse(command), {_State(cwd)})
    except Uncovered as refusal:
        return Review(False, _sentence(walk.part, str(refusal)), cause=_sentence(walk.part, refusal.cause))
    if walk.missing:
        return Review(False, next(iter(walk.missing.values())), tuple(walk.missing))
    if allow_list == AllowList():
        return Review(False, _sentence(command, "is not on the shell allow-list"))
    return Review(True)


def only_reads(command: str, cwd: str, env: Mapping[str, str]) -> bool:
    """Whether every part of a command is a reading form, whatever it reads."""
    return review_command(command, cwd, AllowList(recommended=True), env, guards_secrets=False).allowed


def _sentence(part: str, reason: str) -> str:
    return f"`{one_line(part, 100)}` {one_line(reason, 300)}."


@frozen
class _State:
    cwd: str
    variables: frozenset[tuple[str, str | None]] = frozenset()  # None: known only when it runs

    def setting(self, name: str, value: str | None) -> "_State":
        return replace(self, variables=frozenset({**dict(self.variables), name: value}.items()))


_States = set[_State]


class _Walk:
    def __init__(
        self, allow_list: AllowList, env: Mapping[str, str], command: str, guards_secrets: bool
    ) -> None:
        self.env = env
        self.budget = WorkBudget()
        self.programs = Programs(allow_list, env.get("HOME", ""), self.budget, guards_secrets)
        self.part = command  # the one being judged
        self.missing: dict[str, str] = {}  # rule to reason

    @contextmanager
    def judging(self, part: str) -> Iterator[None]:
        outer, self.part = self.part, part
        yield
        self.part = outer  # skipped on a refusal, which leaves the part to blame

    def run(self, statement: Statement, states: _States) -> _States:
        succeeded, failed = self.outcomes(statement, states)
        return succeeded | failed

    def outcomes(self, statement: Statement, states: _States) -> tuple[_States, _States]:
        """The states after success, and after failure."""
        if len(states) > MAX_STATES:
            raise Uncovered("can run in too many ways to check")
        self.budget.spend(len(states))
        match statement:
            case SimpleCommand():
                return self.command(statement, states)
            case Chain(links):
                succeeded, failed = states, set[_State]()
                for operator, link in links:
                    good, bad = self.outcomes(link, succeeded if operator == "&&" else failed)
                    succeeded, failed = (good, failed | bad) if operator == "&&" else (succeeded | good, bad)
                return succeeded, failed
            case Compound(source, body, redirects):
                with self.judging(source):
                    for state in states:
                        self.redirects(redirects, state)
                    states = self.run(body, states) | (states if redirects else set())
            case Steps(steps):
                for step in steps:
                    states = self.run(step, states)
            case Subshell(body):
                self.run(body, states)
            case Branch(body):
                states = states | self.run(body, states)
            case Loop(body):
                states = self.repeat(body, states)
            case ForEach():
                states = {after for state in states for after in self.for_each(statement, state)}
        return states, states

    def repeat(self, body: Statement, states: _States, unknown: str | None = None) -> _States:
        while True:
            entering = {state.setting(unknown, None) for state in states} if unknown else states
            reached = states | self.run(body, entering)
            if reached == states:
                return states
            states = reached

    def for_each(self, loop: ForEach, state: _State) -> _States:
        self.check_own(loop.name)
        values = self.arguments(loop.words, state)
        known = [value for value in values if isinstance(value, str)]
        if not known or len(known) < len(values):
            return self.repeat(loop.body, {state}, unknown=loop.name)
        states = {state}
        for value in known:
            states = self.run(loop.body, {each.setting(loop.name, value) for each in states})
        return {each.setting(loop.name, None) for each in states}  # a glob's order depends on the locale

    def command(self, command: SimpleCommand, states: _States) -> tuple[_States, _States]:
        succeeded: _States = set()
        failed: _States = set()
        with self.judging(command.source):
            for state in states:
                self.redirects(command.redirects, state)
                after = self.effect(command, state)
                succeeded |= after
                # A cd that fails stays where it was; a failed redirection stops whatever it belongs to.
                failed |= {replace(each, cwd=state.cwd) for each in after}
                failed |= {state} if command.redirects or command.words else set()
        return succeeded, failed

    def effect(self, command: SimpleCommand, state: _State) -> _States:
        commit = "HEAD" if _TAKES_COMMITS.match(_spelling(command)) else None
        arguments = self.arguments(command.words, state, commit)
        assignments = []
        scope = state
        for name, word in command.assignments:
            self.inspect(word, scope)
            value = value_of(word, self.lookup(scope, None if arguments else _COMMIT), self.budget)
            scope = scope.setting(name, value)
            assignments.append(f"{name}={'$?' if value is None else value}")
        if not arguments:
            self.redirects(command.redirects, scope)
            for name, _ in command.assignments:
                self.check_own(name)
            return {scope}
        builtin, *rest = arguments
        if builtin == "cd" and not assignments:
            return self.change_folder(rest, state)
        if builtin == "read" and assignments in ([], ["IFS="]):
            for name in self.spelled_out([word for word in rest if word != "-r"]) or ["REPLY"]:
                self.check_own(name)
                state = state.setting(name, None)
        elif builtin == "export" and rest and not assignments:
            for assignment in self.spelled_out(rest):
                name, _, value = assignment.partition("=")
                if not is_harmless(assignment):
                    raise Uncovered(f"sets {name}, which may change what runs")
                state = state.setting(name, value)
        else:
            try:
                self.programs.check(assignments, arguments, state.cwd, self.lister(command, state))
            except Unlisted as refusal:
                self.missing.setdefault(refusal.rule, _sentence(self.part, str(refusal)))
        return {state}

    def lister(self, command: SimpleCommand, state: _State) -> list[str]:
        """The command that lists the files which are piped to xargs."""
        feeder = command.piped_from if _spelling(command).startswith("xargs ") else None
        while feeder and all(
            literal(each.target) == "/dev/null" for each in command.redirects + feeder.redirects
        ):
            arguments = self.arguments(feeder.words, state)
            words = [word for word in arguments if isinstance(word, str)]
            if words == arguments and listings.lists_names(words):
                return words
            feeder = feeder.piped_from if words == arguments and listings.is_filter(words) else None
        return []

    def spelled_out(self, arguments: list[Argument]) -> list[str]:
        known = [argument for argument in arguments if isinstance(argument, str)]
        if len(known) < len(arguments):
            raise Uncovered("has an argument that is known only when it runs", "spell it out")
        return known

    def check_own(self, name: str) -> None:
        if not _OWN_VARIABLE.fullmatch(name) or name in self.env:
            raise Uncovered(f"sets {name}, which may change what runs", "use a new lower-case name")

    def change_folder(self, arguments: list[Argument], state: _State) -> _States:
        target, *more = self.spelled_out(arguments or [self.env.get("HOME", "-")])
        if more or target.startswith("-"):
            raise Uncovered("goes to a folder that can't be worked out", "give one path")
        bases = [""]
        if self.env.get("CDPATH") and target.split("/")[0] not in (".", ".."):
            bases += self.env["CDPATH"].split(":")
        paths = [os.path.join(state.cwd, base, target) for base in bases]
        # Bash takes `..` by the text of the path first, and by the links in it if that fails.
        folders = {os.path.normpath(path) for path in paths}
        folders |= {disk.realpath(path) for path in paths if ".." in path.split("/")}
        return {replace(state, cwd=folder) for folder in folders}

    def redirects(self, redirects: list[Redirect], state: _State) -> None:
        for redirect in redirects:
            operator, target = redirect.operator, literal(redirect.target)
            if operator in ("<<", "<<<"):
                self.inspect(redirect.target, state)
            elif operator == "<":
                for path in self.spelled_out(self.arguments([redirect.target], state)):
                    if re.match("/dev/(tcp|udp)/", path):
                        raise Uncovered("opens a network connection")
                    if disk.isdir(os.path.join(state.cwd, path)):
                        raise Uncovered("takes a folder as its input")
                    self.programs.check_files([path], state.cwd)
            elif target != "/dev/null" and not (operator in (">&", "<&") and _is_descriptor(redirect.target)):
                raise Uncovered("writes a file by redirection", "use the write_file or edit_file tool")

    def arguments(self, words: list[Word], state: _State, commit: str | None = None) -> list[Argument]:
        for word in words:
            self.inspect(word, state)
        lookup = self.lookup(state, commit)
        return [each for word in words for each in expand(word, state.cwd, lookup, self.budget)]

    def inspect(self, word: Word, state: _State) -> None:
        """Judge what merely expanding the word runs or reveals."""
        self.budget.spend(len(word))
        for part in word:
            if isinstance(part, Substitution):
                self.run(part.body, {state})
            elif isinstance(part, Variable):
                is_own = part.name in dict(state.variables)
                if not is_own and is_secret_variable(part.name, self.env.get(part.name, "")):
                    raise Uncovered(f"reads ${part.name}, which may hold a secret")

    def lookup(self, state: _State, commit: str | None) -> Lookup:
        """`commit` stands in for the ID of one, which with None is an unknown value."""

        def value(part: Variable | Substitution) -> str | None:
            if isinstance(part, Substitution):
                return "/dev/fd/63" if part.as_file else _output(part, state.cwd)
            if part.altered or _SET_BY_BASH.fullmatch(part.name):
                return None
            return {"PWD": state.cwd, **dict(state.variables)}.get(part.name, self.env.get(part.name))

        def with_commits(part: Variable | Substitution) -> str | None:
            text = value(part)
            return commit and text.replace(_COMMIT, commit) if text and _COMMIT in text else text

        return with_commits


def _spelling(command: SimpleCommand) -> str:
    return " ".join(re.sub(r"\s", "_", literal(word) or "$") for word in command.words)


def _is_descriptor(word: Word) -> bool:
    return len(word) == 1 and not word[0].quoted and literal(word) in ("0", "1", "2", "-")


def _output(substitution: Substitution, cwd: str) -> str | None:
    """What a few commands such as `$(pwd)` and `$(cat <<'END' ...)` print; of others it can't be known."""
    match substitution.body:
        case Steps([Chain([(_, SimpleCommand(_, [], [_, _, *_], []) as command)])]):
            if _spelling(command) == "git rev-parse --show-toplevel" and substitution.quoted:
                return disk.repository_of(cwd)
            return _COMMIT if _PRINTS_COMMIT.fullmatch(_spelling(command)) else None
        case Steps([Chain([(_, SimpleCommand(_, [], [word], []))])]) if literal(word) == "pwd":
            return cwd
        case Steps([Chain([(_, SimpleCommand(_, [], [word], [Redirect("<<", body)]))])]) if (
            literal(word) == "cat"
        ):
            text = literal(body)
            return None if text is None or "\t" in text else text.rstrip("\n")
    return None
