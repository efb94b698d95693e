"""HTML to Markdown: a page's content, without its scripts and furniture."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ParserRejectedMarkup, Tag
from markdownify import MarkdownConverter

from benthic.base.errors import BenthicError

MAX_DEPTH = 100  # deeper elements become siblings, as in a browser; the converter recurses
MAX_LINK_LENGTH = 2000

_NEVER_CONTENT = {
    "title",
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "iframe",
    "nav",
    "select",
    "dialog",
}
_FURNITURE_OUTSIDE_CONTENT = {"header", "footer", "aside"}
_FURNITURE_ROLES = {"navigation", "banner", "contentinfo", "search"}

# End tags that HTML lets a page leave out: a start tag -> the open elements that it ends.
_CELLS = {"td", "th", "p"}
_IMPLIED_ENDS = {
    "p": {"p"},
    "li": {"li", "p"},
    **dict.fromkeys(["dt", "dd"], frozenset({"dt", "dd", "p"})),
    **dict.fromkeys(["td", "th"], _CELLS),
    "tr": _CELLS | {"tr"},
    "tbody": _CELLS | {"tr", "thead", "tbody"},
}


def to_markdown(html: str, url: str, check: Callable[[], None]) -> str:
    """Convert a page. `check` is called often, and raises to stop one that takes too long."""

    class Page(BeautifulSoup):
        def handle_starttag(self, name: str, *args: Any, **kwargs: Any) -> Tag | None:
            check()
            self.endData()
            while len(self.tagStack) > MAX_DEPTH or self.tagStack[-1].name in _IMPLIED_ENDS.get(name, ()):
                self.popTag()
            return super().handle_starttag(name, *args, **kwargs)

        def handle_data(self, data: str) -> None:
            check()
            super().handle_data(data)

        def endData(self, *args: Any, **kwargs: Any) -> None:
            # The converter's patterns are quadratic in a run of blanks, and can't be interrupted.
            if self.current_data:
                self.current_data = [re.sub(r"(\s{100})\s+", r"\1", "".join(self.current_data))]
            super().endData(*args, **kwargs)

    try:
        # The doctype keeps the library from warning about text that looks like XML or a file name.
        page = Page("<!doctype html>" + html, "html.parser")
    except ParserRejectedMarkup:
        raise BenthicError("The page's HTML can't be parsed. Use http_request to get its source.") from None
    if base := page.find("base", href=True):
        url = _absolute(url, str(base["href"])) or url
    for tag in page.find_all([*_FURNITURE_OUTSIDE_CONTENT, "details", "summary"]):
        check()
        if tag.name in _FURNITURE_OUTSIDE_CONTENT and not tag.find_parent(["main", "article", "section"]):
            tag.name = "nav"
        else:
            tag.name = "div"  # the converter would run it into the text around it
    mains = page.find_all("main")
    markdown = _Converter(url, check).convert_soup(mains[0] if len(mains) == 1 else page)
    markdown = markdown.strip()
    title = " ".join(page.title.get_text().split()) if page.title else ""
    return f"# {title}\n\n{markdown}" if title and not markdown.startswith("# ") else markdown


def _absolute(base: str, link: str) -> str:
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        return ""
    return "" if len(url) > MAX_LINK_LENGTH or url.lower().startswith(("data:", "javascript:")) else url


def _code_language(pre: Tag) -> str:
    classes = f"{pre.get('class')} {pre.code.get('class') if pre.code else ''}"
    return match[1] if (match := re.search(r"language-([\w+#-]+)", classes)) else ""


class _Converter(MarkdownConverter):
    def __init__(self, url: str, check: Callable[[], None]) -> None:
        super().__init__(
            heading_style="atx",
            strip_pre="strip_one",
            escape_asterisks=False,
            escape_underscores=False,  # the model copies identifiers from the text
            table_infer_header=True,
            code_language_callback=_code_language,
        )
        self._url = url
        self._check = check
        self._items_seen: dict[int, int] = {}

    def process_tag(self, node: Tag, parent_tags: set[str]) -> str:
        self._check()
        if (
            node.name in _NEVER_CONTENT
            or node.get("role") in _FURNITURE_ROLES
            or (node.name == "button" and "_inline" not in parent_tags)  # in a heading, it is the heading
        ):
            return ""
        for attribute in ("href", "src", "poster"):
            if link := node.get(attribute):
                node[attribute] = _absolute(self._url, str(link))
        if not re.fullmatch("[0-9]{1,2}", str(node.get("colspan", "1"))):
            del node["colspan"]  # the library writes that many bars, and fails on other digits
        return str(super().process_tag(node, parent_tags))  # type: ignore[misc]

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """The library counts an item's earlier siblings anew for each item, which is quadratic."""
        bullet = "- "
        if el.parent is not None and el.parent.name == "ol":
            earlier = self._items_seen[id(el.parent)] = self._items_seen.get(id(el.parent), -1) + 1
            start = str(el.parent.get("start", ""))[:9]
            bullet = f"{(int(start) if start.isdecimal() else 1) + earlier}. "
        body = re.sub(r"\n(?=.)", "\n" + " " * len(bullet), text.strip())
        return f"{bullet}{body}\n" if body else ""
