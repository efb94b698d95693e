"""Markdown as styled lines, whole or as it arrives. HTML, images and link targets are shown as text."""

import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from benthic.tui.highlight import Highlighter
from benthic.tui.lines import Line, Span, indent, table, wrap

PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_MAX_TAIL_CHARS = 4000  # a longer tail is shown unformatted until it is final
_MAX_PARAGRAPH_LINES = 30
_MAX_BLOCK_LINES = 300


PARSER.disable(["reference", "image"])
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_DEEPEST = 20


def render_markdown(text: str, width: int) -> list[Line]:
    tokens = PARSER.parse(text)
    nested = (child.level for token in tokens for child in (token, *(token.children or ())))
    if max(nested, default=0) >= _DEEPEST - 1:  # past this, the parser drops text
        return wrap([("", text.rstrip("\n"))], width)
    return _blocks(SyntaxTreeNode(tokens).children, width)


def language_of(info: str) -> str:
    return next(iter(info.split()), "")


def _blocks(nodes: Sequence[SyntaxTreeNode], width: int, *, tight: bool = False) -> list[Line]:
    lines: list[Line] = []
    for node in nodes:
        if lines and not tight:
            lines.append([])
        lines += _block(node, width)
    return lines


def _block(node: SyntaxTreeNode, width: int) -> list[Line]:
    match node.type:
        case "heading":
            return wrap(_inline(node, "bold class:accent" if node.tag in ("h1", "h2") else "bold"), width)
        case "fence" | "code_block":
            # The terminal wraps long lines of code itself, so that they are copied whole.
            return Highlighter(language_of(node.info)).add(node.content.removesuffix("\n").split("\n"))
        case "bullet_list" | "ordered_list":
            return [line for item in node.children for line in _item(item, width)]
        case "blockquote":
            return indent(_blocks(node.children, width - 2), ("dim", "│ "), ("dim", "│ "))
        case "table":
            rows = [row for part in node.children for row in part.children]
            return table([[list(_inline(cell)) for cell in row.children] for row in rows], width, header=True)
        case "hr":
            return [[("dim", "─" * min(width, 40))]]
    return wrap(_inline(node), width)


def _item(item: SyntaxTreeNode, width: int) -> list[Line]:
    marker = f"{item.info}. " if item.info else "• "
    return indent(_blocks(item.children, width - len(marker), tight=True) or [[]], ("class:accent", marker))


def _inline(node: SyntaxTreeNode, style: str = "") -> Iterator[Span]:
    for child in node.children:
        if child.type == "text":
            yield style, child.content
        elif child.type == "code_inline":
            yield f"{style} class:accent", child.content
        elif child.type in ("softbreak", "hardbreak"):
            yield "", "\n"
        else:
            label = list(_inline(child, f"{style} {_INLINE_STYLES.get(child.type, '')}".strip()))
            yield from label
            if child.type == "link" and child.attrs["href"] != "".join(text for _, text in label):
                yield "dim", f" ({child.attrs['href']})"


class MarkdownStream:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._fence: _Fence | None = None
        self._gap = True  # whether a blank line goes before whatever is next
        self._new_lines = False

    def add(self, text: str) -> None:
        self._partial += text
        if "\n" in text:
            *lines, self._partial = self._partial.replace("\r\n", "\n").split("\n")
            self._lines += [line.replace("\r", "\\r") for line in lines]
            self._new_lines = True

    def take(self, width: int) -> list[Line]:
        """The lines that have become final since the last call."""
        if not self._new_lines:
            return []
        self._new_lines = False
        lines = self._take_code()
        if not self._fence:
            lines += self._take_blocks(width)
        return lines + self._take_code()

    def tail(self, width: int) -> list[Line]:
        if self._fence:
            return wrap(self._fence.highlighter.peek(self._partial[-_MAX_TAIL_CHARS:]), width, words=False)
        text = "\n".join([*self._lines, self._partial])
        if len(text) > _MAX_TAIL_CHARS:
            return self._spaced(wrap([("", text[-_MAX_TAIL_CHARS:])], width))
        return self._spaced(render_markdown(text, width))

    def finish(self, width: int) -> list[Line]:
        if self._partial:
            self.add("\n")
        return self.take(width) + self._commit(len(self._lines), width)

    def _take_code(self) -> list[Line]:
        if not self._fence:
            return []
        fence = self._fence
        end = next((i for i, line in enumerate(self._lines) if fence.closer.fullmatch(line)), None)
        code = self._lines[:end]
        self._lines = self._lines[len(code) + 1 :]
        lines = self._spaced(fence.highlighter.add([fence.margin.sub("", line) for line in code]))
        self._gap = end is not None or (self._gap and not lines)
        if end is not None:
            self._fence = None
        return lines

    def _take_blocks(self, width: int) -> list[Line]:
        starts = [token for token in PARSER.parse("\n".join([*self._lines, ""])) if _starts_a_part(token)]
        if not starts:
            return []
        last = starts[-1]
        assert last.map
        lines = self._commit(last.map[0], width)
        if last.type == "list_item_open" and starts[-2].type == "list_item_open":
            self._gap = False
        if last.type == "fence":
            self._fence = _Fence(last, self._lines.pop(0))
        elif len(self._lines) > (_MAX_PARAGRAPH_LINES if last.type == "paragraph_open" else _MAX_BLOCK_LINES):
            # Holding on to an endless block would make every frame slower than the one before.
            heading = self._lines[:2] if last.type == "table_open" else []
            lines += self._commit(len(self._lines) - 1, width)
            self._gap = bool(heading) or not self._lines[0].strip()
            if self._lines[0].strip():
                self._lines[:0] = heading
        return lines

    def _commit(self, count: int, width: int) -> list[Line]:
        lines = self._spaced(render_markdown("\n".join([*self._lines[:count], ""]), width))
        del self._lines[:count]
        self._gap = self._gap or bool(lines)
        return lines

    def _spaced(self, lines: list[Line]) -> list[Line]:
        return [[], *lines] if lines and self._gap else lines


def _starts_a_part(token: Token) -> bool:
    return token.map is not None and token.level == (1 if token.type == "list_item_open" else 0)


class _Fence:
    def __init__(self, token: Token, opening: str) -> None:
        self.highlighter = Highlighter(language_of(token.info))
        self.closer = re.compile(rf" {{0,3}}{token.markup}+[ \t]*")
        self.margin = re.compile(rf"^ {{0,{len(opening) - len(opening.lstrip(' '))}}}")
