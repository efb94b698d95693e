"""Finds every program that a command line may start, however it is wrapped or nested.

A review gives up on syntax that it can't follow, which is right for allowing. Forbidding needs a best effort.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product

from tree_sitter import Node, Parser

from benthic.policy.shell import disk
from benthic.policy.shell.expansion import expand
from benthic.policy.shell.parser import language
from benthic.policy.shell.programs import LAUNCHERS, WRAPPERS, unwrap
from benthic.policy.shell.readers import FIND_RUNS
from benthic.policy.shell.syntax import UNKNOWN, LiteralText, Uncovered

SHELLS = re.compile(r"(ba|z|da|k|fi)?sh")
_MAX_NESTING = 8
_MAX_VALUES = 200  # of one word
_MAX_CALLS = 5000
_RUNS_THE_REST = re.compile(
    r"npx|bunx|uvx|(uv|poetry|pdm|hatch|pipenv|pipx|conda) run|python[0-9.]* -m"
    r"|(bundle|npm|pnpm|yarn) (exec|dlx)"
)
_GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")

_Parts = tuple[LiteralText, ...]


@dataclass
class Calls:
    """What a command line may do. A word that a glob or a loop gives many values is there with each."""

    folders: list[str]  # in which any part may run
    commands: list[list[str]] = field(default_factory=list)
    read: list[str] = field(default_factory=list)  # by redirection
    written: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # here-documents


def calls_in(line: str, cwd: str, env: Mapping[str, str]) -> Calls:
    """Raises `Uncovered` for a line that is too large or too deep to go through."""
    finder = _Finder(Calls([cwd]), {name: [value] for name, value in {**env, "PWD": cwd}.items()})
    try:
        finder.script(line, 0)
    except RecursionError:
        raise Uncovered("is too deeply nested to check") from None
    return finder.found


def from_subcommand(words: Sequence[str]) -> list[str]:
    """A command by its program's plain name, and for git without the options before the subcommand."""
    name, rest = os.path.basename(words[0]), list(words[1:])
    while name == "git" and rest and rest[0].startswith("-"):
        del rest[: 2 if rest[0] in _GIT_VALUED else 1]
    return [name, *rest]


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


@dataclass
class _Finder:
    found: Calls
    variables: dict[str, list[str]]
    budget: disk.WorkBudget = field(default_factory=disk.WorkBudget)

    def script(self, source: str, depth: int) -> None:
        if depth > _MAX_NESTING:
            raise Uncovered("is too deeply nested to check")
        source = source.replace("\\\n", "").replace(UNKNOWN, "${_unknown}")
        pending = [Parser(language()).parse(source.encode(errors="replace")).root_node]
        while pending:
            node = pending.pop()
            self.visit(node, depth)
            pending += reversed(node.children)

    def visit(self, node: Node, depth: int) -> None:
        fields = node.children_by_field_name
        match node.type:
            case "variable_assignment" | "for_statement":
                name = _text(node.child_by_field_name("name") or node.child_by_field_name("variable"))
                self.variables[name] = [*self.variables.get(name, ()), *self.words(fields("value"))]
            case "file_redirect":
                writes = any(">" in child.type for child in node.children if not child.is_named)
                (self.found.written if writes else self.found.read).extend(
                    self.words(fields("destination")[:1])
                )
            case "heredoc_body":
                self.found.documents.append(_text(node))
            case "command":
                self.command(node, depth)

    def command(self, node: Node, depth: int) -> None:
        statement = node  # tree-sitter hangs a redirection on the whole list that ends with this command
        while (
            statement.parent and statement.parent.type in ("list", "pipeline") and not statement.next_sibling
        ):
            statement = statement.parent
        redirects = node.children_by_field_name("redirect")
        if statement.parent and statement.parent.type == "redirected_statement":
            redirects += statement.parent.children[1:]
        later = [
            each for redirect in redirects for each in redirect.children_by_field_name("destination")[1:]
        ]
        arguments = self.words([*node.children_by_field_name("argument"), *later])
        before = len(self.found.commands)
        for name in self.words(node.children_by_field_name("name")):
            self.call([*(name.split() if _text(node).startswith("$") else [name]), *arguments], depth)
        if any(SHELLS.fullmatch(os.path.basename(words[0])) for words in self.found.commands[before:]):
            # What a shell may be given as its input.
            feeder = node.prev_named_sibling if node.parent and node.parent.type == "pipeline" else None
            if feeder:
                for script in self.words(feeder.children_by_field_name("argument")):
                    self.script(script, depth + 1)
            for each in (child for redirect in redirects for child in redirect.named_children):
                if each.type in ("heredoc_body", "raw_string", "string"):
                    self.script(_text(each) if each.type == "heredoc_body" else _text(each)[1:-1], depth + 1)

    def call(self, words: list[str], depth: int) -> None:
        if not words:
            return
        self.found.commands.append(words)
        if len(self.found.commands) > _MAX_CALLS:
            raise Uncovered("has too many parts to check")
        name, arguments = os.path.basename(words[0]), words[1:]
        runner = _RUNS_THE_REST.fullmatch(name) or _RUNS_THE_REST.fullmatch(" ".join([name, *arguments[:1]]))
        if name in ("cd", "pushd"):
            targets = arguments or self.variables.get("HOME", [])
            reached = [os.path.join(folder, each) for folder in self.found.folders for each in targets]
            self.found.folders[:] = list(dict.fromkeys(self.found.folders + reached))[:_MAX_VALUES]
        elif name == "find":
            for at in (at for at, word in enumerate(arguments) if word in FIND_RUNS):
                self.call([word.replace("{}", UNKNOWN) for word in arguments[at + 1 :]], depth)
        elif name == "eval":
            self.script(" ".join(arguments), depth + 1)
        elif SHELLS.fullmatch(name):
            flag = next(
                (at for at, word in enumerate(arguments) if re.fullmatch("-[a-z]*c[a-z]*", word)), None
            )
            scripts = [] if flag is None else [word for word in arguments[flag:] if not word.startswith("-")]
            if scripts:
                self.script(scripts[0], depth + 1)
        elif runner and not "".join(arguments[runner[0].count(" ") :]).startswith("-"):
            self.call(arguments[runner[0].count(" ") :], depth)
        elif name in WRAPPERS and words[:2] not in (["command", "-v"], ["command", "-V"]):
            try:
                wrapped = unwrap(name, arguments)[1]
                self.call([*wrapped, UNKNOWN] if name == "xargs" else wrapped, depth)
            except Uncovered:
                self.launch(arguments, depth)
        elif name in LAUNCHERS or runner:
            self.launch(arguments, depth)

    def launch(self, arguments: list[str], depth: int) -> None:
        """The command may start at any of the first few arguments, or be quoted as one."""
        for at, word in enumerate(arguments[:_MAX_NESTING]):
            if " " in word:
                self.script(word, depth + 1)
            elif not word.startswith("-") and (UNKNOWN not in word or not at):
                self.call(arguments[at:], depth)

    def words(self, nodes: Sequence[Node]) -> list[str]:
        words: list[str] = []
        for parts in (parts for node in nodes for parts in self.values(node, quoted=False)):
            if parts[:1] == (LiteralText("~", False),):
                parts = (LiteralText(self.variables.get("HOME", [UNKNOWN])[0], True), *parts[1:])
            text = "".join(part.text for part in parts)
            expanded = [text]
            with suppress(Uncovered):
                if UNKNOWN not in text and re.search(r"[*?\[{]", text):
                    matches = (
                        expand(parts, at, lambda part: None, self.budget)
                        for at in self.found.folders
                        if UNKNOWN not in at
                    )
                    expanded = [
                        each if isinstance(each, str) else text for found in matches for each in found
                    ]
            words += dict.fromkeys(expanded)
        return words

    def values(self, node: Node, quoted: bool) -> list[_Parts]:
        """Each value that a word may have, with what was quoted marked as such."""
        text = _text(node)
        match node.type:
            case "command_name" | "concatenation" | "string":
                inner = [child for child in node.children if child.type != '"']
                choices = product(*(self.values(child, node.type == "string") for child in inner))
                return [sum(choice, ()) for choice in islice(choices, _MAX_VALUES)]
            case "raw_string" | "ansi_c_string":
                return [(LiteralText(text.removeprefix("$")[1:-1], True),)]
            case "simple_expansion" | "expansion":
                values = self.variables.get(text.strip().strip("${}")) or [UNKNOWN]
                lead = text[: text.find("$")]  # inside quotes, the blanks before it come with it
                return [(LiteralText(lead + value, True),) for value in values[:_MAX_VALUES]]
            case "command_substitution" | "process_substitution" | "arithmetic_expansion":
                return [(LiteralText(UNKNOWN, True),)]
        pieces = re.findall(r'\\[$`"\\]|.' if quoted else r"\\.|.", text, re.DOTALL)
        return [tuple(LiteralText(piece[-1], quoted or len(piece) > 1) for piece in pieces)]
