"""Turns tree-sitter's tree into statements.

tree-sitter recovers and guesses where bash doesn't, so a cursor follows along the source: every character
must belong to a token that we know or be a blank, and every token must end where bash would end it.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from benthic.policy.shell.syntax import (
    NAME,
    Branch,
    Chain,
    Compound,
    ForEach,
    LiteralText,
    Loop,
    Redirect,
    SimpleCommand,
    Statement,
    Steps,
    Subshell,
    Uncovered,
    Word,
    read_word,
    unclear,
)

MAX_LENGTH = 20_000
MAX_DEPTH = 100

_OPERATORS = {";", "&", "&&", "||", "|", "|&"}
_KEYWORDS = {"{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
# tree-sitter nests these with the wrong precedence, so they are flattened and grouped again.
_JOINS = {"list", "pipeline", "redirected_statement", "negated_command"}
_COMMANDS = {"command", "declaration_command", "variable_assignment", "variable_assignments", "test_command"}
_COMPOUNDS = {"subshell", "compound_statement", "if_statement", "while_statement", "for_statement"}
_WRAPPING = {"elif_clause", "else_clause", "do_group", "unary_expression", "binary_expression"}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
_WORDS = {
    "command_name", "word", "number", "string", "raw_string", "ansi_c_string", "concatenation",
    "simple_expansion", "expansion", "brace_expression", "arithmetic_expansion", "command_substitution",
    "process_substitution", "variable_assignment", "variable_name", "test_operator", "extglob_pattern",
    "export", "$", "[", "]", "[[", "]]", "=", "==", "!=", "!",
}  # fmt: skip
_REDIRECT = re.compile(r"&>>?|[0-9]?(?:<<<|<<-?|[<>]&-?|>>|>\||<>|[<>])")
_HEREDOC_START = re.compile(r"""[ \t]*(['"]?)([A-Za-z0-9_]+)\1(?=[ \t\n])""")
# The bash 3.2 of macOS looks for the end of $(...) inside a here-document too.
_PLAIN_PROSE = re.compile(r"""(?:[^()'"`\\$]|\([\w ,./-]*\)|'[\w ,./-]*'|"[\w ,./-]*")*+""")

_Item = SimpleCommand | Compound | str


@cache
def language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(source: str) -> Statement:
    if len(source) > MAX_LENGTH:
        raise Uncovered(f"is too long to check (over {MAX_LENGTH:,} characters)")
    if not source.replace("\n", "").replace("\t", "").isprintable():
        raise unclear("a control character or unusual whitespace")
    # One byte a character keeps the tree's offsets valid in the source.
    root = Parser(language()).parse(_joined(source).encode("ascii", "replace")).root_node
    if root.has_error:
        raise unclear("syntax that could not be parsed")
    reader = _Reader(source, _substitutions(root))
    script = reader.block(root.children)
    reader.skip_to(len(source))
    return script


def _joined(text: str) -> str:
    """With blanks in place of each line continuation that follows a blank."""
    return text.replace(" \\\n", "   ")


def _substitutions(root: Node) -> dict[int, Node]:
    found: dict[int, Node] = {}
    level = [root]
    for _ in range(MAX_DEPTH):
        # The opening token can include the blanks before it, so its end is the reliable offset.
        found |= {n.children[0].end_byte - 2: n for n in level if n.type.endswith("_substitution")}
        level = [child for node in level for child in node.children]
    if level:
        raise Uncovered(f"is too deeply nested to check (over {MAX_DEPTH} levels)")
    return found


def _unwrapped(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from _unwrapped(node.children) if node.type in _WRAPPING else [node]


def _unknown(node: Node) -> Uncovered:
    return unclear(f"syntax that rules don't cover ({node.type.replace('_', ' ')})")


def _split(items: list[_Item], operators: tuple[str, ...]) -> Iterator[tuple[list[_Item], str]]:
    """Each run of items, with the operator that ends it."""
    run: list[_Item] = []
    for item in items:
        if isinstance(item, str) and item in operators:
            yield run, item
            run = []
        else:
            run.append(item)
    if run:
        yield run, ""


def _grouped(items: list[_Item]) -> Statement:
    steps: list[Statement] = []
    for chain, ending in _split(items, (";", "&")):
        links, before = [], "&&"
        for pipeline, after in _split(chain, ("&&", "||")):
            stages: list[Statement] = [item for item in pipeline if not isinstance(item, str)]
            for feeder, pipe, fed in zip(pipeline, pipeline[1:], pipeline[2:], strict=False):
                if pipe == "|" and isinstance(feeder, SimpleCommand) and isinstance(fed, SimpleCommand):
                    fed.piped_from = feeder
            if len(stages) != 1:
                stages = [Subshell(stage) for stage in stages]
            links.append((before, stages[0] if len(pipeline) == len(stages) == 1 else Steps(stages)))
            before = after
        steps.append(Subshell(Chain(links)) if ending == "&" else Chain(links))
    return Steps(steps)


class _Reader:
    def __init__(self, source: str, substitutions: dict[int, Node]) -> None:
        self.source = source
        self.substitutions = substitutions
        self.at = 0
        self.nesting = 0

    def skip_to(self, offset: int, same_line: bool = False) -> bool:
        """Pass over blanks, and say whether a line ended."""
        gap = _joined(self.source[self.at : offset])
        if offset < self.at or gap.strip(" \t" if same_line else " \t\n"):
            raise unclear("spacing that bash may read differently")
        self.at = offset
        return "\n" in gap

    def take(self, node: Node, same_line: bool = False, before: str = "") -> None:
        self.skip_to(node.start_byte, same_line)
        self.at = node.end_byte
        if before and self.source[self.at : self.at + 1] not in before:
            raise unclear("a word with no clear end")

    def block(self, nodes: list[Node], closer: Node | None = None) -> Statement:
        items: list[_Item] = []
        for node in nodes:
            self.flatten(node, items)
        if closer:
            self.begin(closer, items)
        return _grouped(items)

    def begin(self, node: Node, items: list[_Item]) -> None:
        line_ended = self.skip_to(node.start_byte)
        if items and not isinstance(items[-1], str):
            if not line_ended:
                raise unclear("a command with no clear end")
            items.append(";")

    def flatten(self, node: Node, items: list[_Item]) -> None:
        kind, text = node.type, self.source[node.start_byte : node.end_byte]
        if kind in _JOINS:
            for child in node.children:
                self.flatten(child, items)
        elif kind in _OPERATORS:
            self.take(node, same_line=True)
            items.append(kind)
        elif kind == "!":
            self.begin(node, items)
            self.take(node, before=" \t")
            items.append(kind)
        elif kind == "comment" and not self.nesting:
            if self.source[node.start_byte - 1 : node.start_byte] not in " \t\n;" or "\n" in text:
                raise unclear("a # that may not start a comment")
            self.take(node, before="\n")
        elif kind in _REDIRECTS:
            self.redirect(node, items)
        elif kind in _COMMANDS:
            self.begin(node, items)
            items.append(SimpleCommand(text))
            self.arguments(
                [node] if kind == "variable_assignment" else list(_unwrapped(node.children)), items
            )
        elif kind in _COMPOUNDS and not text.startswith("(("):
            self.begin(node, items)
            items.append(Compound(text, self.compound(node)))
        else:
            raise _unknown(node)

    def compound(self, node: Node) -> Statement:
        first, *rest = _unwrapped(node.children)
        if first.type == "(":
            self.take(first)
            body = self.block(rest[:-1])
            self.take(rest[-1])
            return Subshell(body)
        if first.type != "for" and first.type not in _KEYWORDS:
            raise _unknown(first)
        self.take(first, before=" \t\n")
        if first.type == "for":
            return self.for_loop(rest)
        head, *branches = self.sections(rest)
        steps = Steps([head, *map(Branch, branches)])
        return Loop(steps) if first.type in ("while", "until") else steps

    def sections(self, nodes: list[Node]) -> Iterator[Statement]:
        """The blocks that keywords such as `then` and `fi` close."""
        section: list[Node] = []
        for node in nodes:
            if node.type in _KEYWORDS:
                yield self.block(section, closer=node)
                self.take(node, before=" \t\n;&|)")
                section = []
            else:
                section.append(node)

    def for_loop(self, nodes: list[Node]) -> Statement:
        name, keyword, *rest = nodes
        if keyword.type != "in":
            raise unclear("a for loop without `in`")
        for node in name, keyword:
            self.take(node, same_line=True, before=" \t")
        count = next(index for index, node in enumerate(rest) if node.type in (";", "do"))
        words = [self.word(*span) for span in self.spans(rest[:count])]
        if rest[count].type == "do" and not self.skip_to(rest[count].start_byte):
            raise unclear("a command with no clear end")
        body = Steps(list(self.sections(rest[count:])))
        return ForEach(self.source[name.start_byte : name.end_byte], words, body)

    def spans(self, nodes: list[Node]) -> list[tuple[int, int]]:
        """Nodes that touch are one word to bash."""
        spans: list[tuple[int, int]] = []
        for node in nodes:
            if node.type not in _WORDS:
                raise _unknown(node)
            touches = spans and spans[-1][1] == node.start_byte
            spans.append((spans.pop()[0] if touches else node.start_byte, node.end_byte))
        return spans

    def word(self, start: int, end: int) -> Word:
        self.skip_to(start, same_line=True)
        text, following = self.source[start:end], self.source[end : end + 2]
        names_descriptor = following.startswith(("<", ">")) and (text.isdigit() or text.endswith("}"))
        runs_on = following[:1] not in " \t\n;&|)<>" or following in ("<(", ">(")
        if not text or text.startswith("#") or names_descriptor or runs_on:
            raise unclear("a word with no clear end")
        word = read_word(self.source, start, end, self.substitution)
        self.at = end
        return word

    def substitution(self, offset: int) -> tuple[Statement, int]:
        node = self.substitutions.get(offset)
        if node is None or node.children[-1].type != ")":
            raise unclear("a substitution with no clear end")
        self.at = offset + 2
        self.nesting += 1
        body = self.block(node.children[1:-1])
        self.take(node.children[-1])
        self.nesting -= 1
        return body, self.at

    def arguments(self, nodes: list[Node], items: list[_Item]) -> None:
        """Add words and redirections to the last command."""
        pending: list[Node] = []
        for node in [*nodes, None]:
            if node and node.type not in _REDIRECTS:
                pending.append(node)
                continue
            for span in self.spans(pending):
                self.argument(*span, items[-1])
            pending = []
            if node:
                self.redirect(node, items)

    def argument(self, start: int, end: int, command: _Item) -> None:
        if not isinstance(command, SimpleCommand):
            raise unclear("a word outside a command")
        word = self.word(start, end)
        if not command.words and (match := re.match(f"({NAME})=", self.source[start:end])):
            command.assignments.append((match[1], word[match.end() :]))
        else:
            command.words.append(word)

    def redirect(self, node: Node, items: list[_Item]) -> None:
        owner = items[-1] if items else ""
        self.skip_to(node.start_byte, same_line=True)
        match = _REDIRECT.match(self.source, self.at)
        if isinstance(owner, str) or not match:
            raise unclear("a redirection without a command")
        self.at = match.end()
        operator = match[0].lstrip("0123456789")
        rest = [child for child in node.children if child.end_byte > self.at]
        if operator in ("<<", "<<-"):
            if operator != match[0]:
                raise unclear("an unusual here-document")
            owner.redirects.append(Redirect("<<", self.heredoc(rest, operator == "<<-", items)))
            return
        spans = self.spans(rest)
        if operator.endswith("&-"):
            owner.redirects.append(Redirect(operator[:2], (LiteralText("-", False),)))
        elif spans:
            owner.redirects.append(Redirect(operator, self.word(*spans.pop(0))))
        else:
            raise unclear("a redirection without a target")
        for span in spans:  # tree-sitter files the arguments after a redirection under it
            self.argument(*span, owner)
        if (text := self.source[node.start_byte : node.end_byte]) not in owner.source:
            owner.source += " " + text

    def heredoc(self, nodes: list[Node], indented: bool, items: list[_Item]) -> Word:
        opening = _HEREDOC_START.match(self.source, self.at)
        if not opening or not nodes or nodes[-1].type != "heredoc_end":
            raise unclear("an unusual here-document")
        start = self.source.find("\n", opening.end()) + 1
        indent = "\t*" if indented else ""
        closing = re.compile(f"^{indent}{opening[2]}$", re.MULTILINE).search(self.source, start)
        if not closing or closing.end() != nodes[-1].end_byte or "<<" in self.source[self.at : start]:
            raise unclear("a here-document with no clear end")
        self.at = opening.end()
        for node in nodes[1:-1]:  # the rest of the opening line
            if node.type in _WORDS:
                self.arguments([node], items)
            elif node.type != "heredoc_body":
                self.flatten(node, items)
        self.skip_to(start - 1, same_line=True)
        text = self.source[start : closing.start()]
        if "\\\n" in self.source[opening.end() : closing.start()]:
            raise unclear("a line continuation in a here-document")
        is_inert = opening[1] and sys.platform != "darwin" and opening[2] not in text
        if self.nesting and not (is_inert or _PLAIN_PROSE.fullmatch(text)):
            raise unclear("quotes or brackets in a here-document inside a substitution")
        body: Word = (LiteralText(text, True),)
        if not opening[1]:
            body = read_word(self.source, start, closing.start(), self.substitution, heredoc=True)
        self.at = closing.end()
        return body
