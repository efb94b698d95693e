"""Judges one program and its arguments against the rules, and suggests a rule where none allows it."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import cast

from benthic.base.frozen import frozen
from benthic.policy.shell import git, listings
from benthic.policy.shell.allow_list import RULE_WORD, AllowList
from benthic.policy.shell.disk import FolderSearch, WorkBudget, secret_in, secret_under
from benthic.policy.shell.expansion import Argument, Matched, Unknown
from benthic.policy.shell.options import Use, scan
from benthic.policy.shell.readers import ANY_ARGUMENTS, MEASURE_FILES, PRINT_FILES, READERS, prints_version
from benthic.policy.shell.syntax import Uncovered

MAX_WRAPPERS = 8
# The joints of a command line, which any rule brings along.
_GLUE = {"true", "false", ":", "exit", "echo", "printf", "pwd", "sleep", "test", "[", "[[", "set"}
_RESERVED = {
    "!",
    "{",
    "}",
    "if",
    "then",
    "elif",
    "else",
    "fi",
    "for",
    "while",
    "until",
    "do",
    "done",
    "coproc",
}
_UNKNOWN = "has an argument that is known only when it runs, and could be a flag or a secret file"

# No file's name, even one that looks like a flag, makes these write or launch anything.
_TAKE_FOUND_FILES = {*PRINT_FILES, *MEASURE_FILES, *ANY_ARGUMENTS, "grep", "egrep", "fgrep"}

Rules = set[tuple[str, ...]]


class Unlisted(Uncovered):
    """A refusal that `rule` would lift."""

    def __init__(self, reason: str, rule: str) -> None:
        super().__init__(reason)
        self.rule = rule


@frozen
class Programs:
    allow_list: AllowList
    home: str
    budget: WorkBudget
    guards_secrets: bool = True

    def check(
        self, assignments: list[str], arguments: list[Argument], cwd: str, lister: Sequence[str] = ()
    ) -> None:
        """`lister` is the command whose list of files is piped in."""
        words = cast(list[str], list(takewhile(lambda argument: isinstance(argument, str), arguments)))
        tail = arguments[len(words) :]  # from the first unknown on
        rules: Rules = set(self.allow_list.prefixes)
        skipped = assignments
        for _ in range(MAX_WRAPPERS):
            # A rule may spell out the wrappers and assignments too: `PYTHONPATH=src pytest`.
            spelled = {rule[len(skipped) :] for rule in _matching(rules, [*skipped, *words])} - {()}
            spelled |= {tuple(words)} if skipped and self.allow_list.spells_out(skipped, words) else set()
            if risky := [assignment for assignment in assignments if not is_harmless(assignment)]:
                if not spelled:
                    raise Uncovered(f"sets {risky[0].partition('=')[0]}, which may change what runs")
                self.check_files(risky, cwd)
            rules = spelled if risky else spelled | self.allow_list.prefixes
            if not words:
                raise Uncovered("runs a program whose name is known only when it runs")
            name = os.path.basename(words[0])
            if words[:2] in (["command", "-v"], ["command", "-V"]):
                words = ["type", *words[2:]]
            if os.path.basename(words[0]) not in WRAPPERS or (
                name != words[0] and not _matching(rules, words)
            ):
                return self._check_program(words, tail, rules, cwd)
            assignments, command = unwrap(name, words[1:])
            skipped, words = words[: len(words) - len(command)], command
            if name == "xargs":
                plain = all(re.fullmatch("xargs|-[0r]+|-[nP]?[0-9]*", word) for word in skipped)
                if plain and not tail and lister[:1] == ["find"] and words[0] in _TAKE_FOUND_FILES:
                    return self._check_on_found([*words, "{}"], lister[1:], cwd)
                if plain and not tail and lister and words[0] in MEASURE_FILES:
                    continue
                if any(re.match(r"-\w*I", flag) for flag in skipped):
                    words, tail = words[:1], []  # input can replace any later word
                tail = [*tail, Unknown()]
        raise Uncovered("has too many wrappers to check")

    def check_files(self, arguments: Sequence[str], cwd: str) -> None:
        if self.guards_secrets:
            for argument in arguments:
                if secret := secret_in(argument, cwd, self.home, self.budget):
                    raise Uncovered(f"could read {secret}, which may hold secrets")

    def _check_on_found(self, command: list[str], find_arguments: Sequence[str], cwd: str) -> None:
        """Judge a command whose `{}` stands for the files that find selects."""
        for search in listings.found_by(find_arguments):
            words = [Matched(search.root) if word == "{}" else word for word in command]
            self._check_program(words, [], set(self.allow_list.prefixes), cwd)
            if command[0] not in (*MEASURE_FILES, *ANY_ARGUMENTS):
                self._check_searches([search], cwd)

    def _check_searches(self, searches: Sequence[FolderSearch], cwd: str) -> None:
        if not self.guards_secrets:
            return
        for search in searches:
            if secret := secret_under(search, cwd, self.budget):
                raise Uncovered(
                    f"would also read {secret}, which may hold secrets", "use the grep tool, which skips them"
                )

    def _check_program(self, words: list[str], tail: list[Argument], rules: Rules, cwd: str) -> None:
        program, *arguments = words
        name = os.path.basename(program)
        if program in _RESERVED or program in ("cd", "read", "export"):
            raise Uncovered(f"uses {program} in a place where its effect can't be followed")
        matching = _matching(rules, words)
        if name == "git":
            arguments, cwd = git.locate(arguments, cwd)
            words = [program, *arguments]
            matching = {(program, *git.locate(rule[1:], cwd)[0]) for rule in matching} | _matching(
                rules, words
            )
        if name in LAUNCHERS:
            matching = {rule for rule in matching if len(rule) > 1 and not rule[-1].startswith("-")}
        if program == "find" and not tail:
            own, commands = listings.without_commands(arguments)
            if commands and all(map(_only_takes_found_files, commands)):
                arguments = own
                for command in commands:
                    self._check_on_found(command, own, cwd)
        reader = READERS.get(name)
        use = reader(arguments, cwd) if reader else Use(arguments)
        by_pattern = self.allow_list.matches(words, more=bool(tail))
        if tail and not (
            _tolerates_unknown(program, arguments, tail) or (by_pattern and not self.guards_secrets)
        ):
            raise Uncovered(_UNKNOWN, "spell it out")
        self.check_files(use.files, cwd)
        self._check_searches(use.searches, cwd)
        if by_pattern or (self.allow_list.recommended and prints_version(words)):
            return

        def covers(rule: tuple[str, ...]) -> bool:
            """A rule allows more than reading only where its own words do."""
            return not reader or set(use.extras) <= set(reader(rule[1:], cwd).extras if rule[1:] else ())

        built_in = program in READERS and (
            self.allow_list.recommended
            or (program in _GLUE and bool(self.allow_list.prefixes or self.allow_list.patterns))
        )
        if (built_in and not use.extras) or any(map(covers, matching)):
            return
        reason = "is not on the shell allow-list"
        if use.extras and (built_in or matching):
            reason = f"is not a read-only form of {name}, because of `{use.extras[0]}`"
        for rule in suggest(words):
            if all(RULE_WORD.fullmatch(word) for word in rule) and covers(rule):
                raise Unlisted(reason, " ".join(rule))
        raise Uncovered(reason)


def _only_takes_found_files(command: list[str]) -> bool:
    program, *arguments = command or [""]
    # Where find takes -exec for a test's value, what looks like the command's arguments are find's own.
    hides_action = READERS["find"](arguments, "").extras
    return (
        program in _TAKE_FOUND_FILES
        and not hides_action
        and all(w == "{}" or "{}" not in w for w in arguments)
    )


def _matching(rules: Rules, words: Sequence[str]) -> Rules:
    return {rule for rule in rules if tuple(words[: len(rule)]) == rule}


def _tolerates_unknown(program: str, known: list[str], tail: list[Argument]) -> bool:
    if program in ANY_ARGUMENTS:
        return True
    if program == "printf":
        return bool(known) and known != ["--"]
    if program == "wc":
        return known[-1:] == ["--"] and all(re.fullmatch("-[lwcm]+", flag) for flag in known[:-1])
    if program in ("test", "[", "[["):
        # Only where the operators leave no doubt that the value is an operand.
        shape = [word if isinstance(word, str) else "x" if word.one_word else "" for word in [*known, *tail]]
        shape = shape[shape[0] == "!" : None if program == "test" else -1]
        unary = len(shape) == 2 and shape[0] in ("-n", "-z", "-e", "-f", "-d", "-s", "-x")
        binary = len(shape) == 3 and shape[1] in ("=", "==", "!=")
        return (unary or binary) and not any(word == Unknown(one_word=False) for word in tail)
    return False


WRAPPERS = {
    "env": "",
    "time": "-p",
    "timeout": "-v -ks= --kill-after= --signal= --foreground --preserve-status",
    "nice": "-n= --adjustment=",
    "nohup": "",
    "stdbuf": "-ioe=",
    "command": "",
    "xargs": "-0rt -nPLdI= --null --no-run-if-empty --max-args= --max-procs=",
}
# These run a command that we don't pick out, so only a rule that spells it out allows them.
LAUNCHERS = {
    "sudo", "doas", "su", "eval", "exec", "builtin", "trap", "watch", "setsid", "ionice", "taskset", "chrt",
    "flock", "chroot", "unshare", "nsenter", "strace", "ltrace", "busybox", "parallel", "caffeinate",
    "script",
}  # fmt: skip

_HARMLESS_ASSIGNMENT = re.compile(
    r"(CI|DEBUG|VERBOSE|NO_COLOR|FORCE_COLOR|CLICOLOR|TERM|COLUMNS|LINES|NODE_ENV|RAILS_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|CARGO_TERM_COLOR|CGO_ENABLED|GOOS|GOARCH|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8))=[\w,:=*.-]*"
    r"|TZ=[\w+/-]*|(LANG|LC_[A-Z]+)=(C|POSIX|\w+\.(?i:utf-?8))|(GIT_)?PAGER=(cat)?"
)


def is_harmless(assignment: str) -> bool:
    return bool(_HARMLESS_ASSIGNMENT.fullmatch(assignment))


def unwrap(name: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The assignments that a wrapper makes, and the command that it runs."""
    options = scan(arguments, WRAPPERS[name], in_order=True)
    if options.unknown_flags:
        raise Uncovered(f"gives {name} the flag {options.unknown_flags[0]}, which rules don't cover")
    command, assignments = options.operands[1:] if name == "timeout" else options.operands, []
    while name == "env" and command and "=" in command[0]:
        assignments.append(command.pop(0))
    if not command:
        raise Uncovered(
            "would print the environment, which holds keys" if name == "env" else "names no command"
        )
    if any(marker in command[0] for marker in options.values("-I")):
        raise Uncovered("takes the name of a program from its input")
    return assignments, command


# One keystroke should not allow these for good: they destroy data, expose keys or run anything at all.
_NEVER = {
    *LAUNCHERS, *WRAPPERS, "rm", "rmdir", "unlink", "shred", "dd", "truncate", "tee", "chmod", "chown",
    "kill", "pkill", "killall", "ssh", "printenv", "declare", "typeset", "local", "readonly", "unset",
    "alias", "shopt", "hash", "let", "pushd", "popd", "break", "continue", "all", "recommended", "git clean",
    "git reset", "git restore", "git config",
}  # fmt: skip
_INTERPRETER = re.compile(r"(ba|z|da|k|fi)?sh|python[0-9.]*|node|ruby|perl|php|source|\.")
_WITH_SUBCOMMANDS = {
    "git", "gh", "npm", "npx", "pnpm", "yarn", "bun", "bunx", "deno", "uv", "uvx", "pip", "pip3", "pipx",
    "poetry", "pdm", "hatch", "conda", "cargo", "go", "dotnet", "mvn", "gradle", "gradlew", "make", "just",
    "bundle", "ruff", "docker", "podman", "kubectl", "helm", "terraform", "aws", "gcloud", "az", "brew",
    "apt", "apt-get", "systemctl",
}  # fmt: skip
_RUNNERS = {"npx", "bunx", "uvx"}
_RUNS_NEXT = {"run", "exec", "dlx", "x"}


def suggest(words: list[str]) -> Iterator[tuple[str, ...]]:
    """Prefixes of the command that would make a sensible rule, shortest first."""
    name = os.path.basename(words[0])
    length = _length(words)
    if length and length <= len(words):
        yield tuple(words[:length])
        if name == "git" and len(words) > length:
            yield tuple(words[: length + 1])  # git remote add


def _length(words: list[str]) -> int | None:
    name = os.path.basename(words[0]) if words else ""
    second = words[1] if len(words) > 1 else ""
    if not name or name.lower() in _NEVER or f"{name} {second}" in _NEVER or re.search("^-|=", words[0]):
        return None
    if _INTERPRETER.fullmatch(name):
        if name.startswith("python") and second == "-m":
            return _then(words, 2)
        return 2 if second == "--version" or not second.startswith("-") else None
    if name not in _WITH_SUBCOMMANDS or (name == "make" and second[:1] in "-"):
        return 1
    if second.startswith("-") and second != "--version":
        return None
    if name in _RUNNERS:
        return _then(words, 1)
    if name in ("gh", "aws", "gcloud", "az") or second in ("pip", "compose"):
        return min(3, len(words))
    return _then(words, 2) if second in _RUNS_NEXT and name not in ("cargo", "make", "dotnet") else 2


def _then(words: list[str], count: int) -> int | None:
    """After `count` words comes another command, which the rule must name as well."""
    inner = _length(words[count:])
    return count + inner if inner else None
