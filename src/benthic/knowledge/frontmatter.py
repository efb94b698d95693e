"""The `key: value` lines at the top of a Markdown file, read as their author meant them.

People write prose there, and much of it is not YAML: `Use when: x`, `[file] [flags]`, `fixes #12`. So each
field is read alone. YAML decodes quoted and block values, and any other value is the text as it stands.
Nothing nested is ever built, so no file can expand into something huge.
"""

import re
import textwrap
from dataclasses import dataclass

from benthic.knowledge.texts import Unreadable

MAX_FRONTMATTER_BYTES = 32_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*", re.MULTILINE)


@dataclass(frozen=True)
class FrontmatterDocument:
    fields: dict[str, str]  # as written, by lower-case key
    body: str

    def text(self, key: str) -> str:
        """A field as one line; empty if it is absent."""
        written = self.fields.get(key, "")
        return " ".join((_decoded(written) if _is_marked_up(written) else written).split())

    def word(self, key: str) -> str:
        """A field that is no prose, so that a `#` after it starts a comment."""
        return f" {self.text(key)}".partition(" #")[0].strip()


def parse(text: str) -> FrontmatterDocument:
    opening = _OPENING.match(text)
    if not opening:
        return FrontmatterDocument({}, text.strip())
    closing = _CLOSING.search(text, opening.end(), MAX_FRONTMATTER_BYTES)
    if not closing:
        raise Unreadable(f"its frontmatter has no closing --- line within {MAX_FRONTMATTER_BYTES // 1000} kB")
    header = textwrap.dedent(_COMMENT_LINE.sub("", text[opening.end() : closing.start()]))
    _, *parts = _KEY.split(header)
    fields = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return FrontmatterDocument(fields, text[closing.end() :].strip())


def _is_marked_up(written: str) -> bool:
    return written.lstrip().startswith(("'", '"', "|", ">"))


def _decoded(written: str) -> str:
    import yaml

    written = written.strip()
    try:
        value = yaml.load(f"field: {written}\n", yaml.BaseLoader)["field"]
    except (yaml.YAMLError, ValueError, OverflowError):  # such as quotes within quotes, or a bad escape
        if written[0] in "|>":
            return written.lstrip("|>+-")
        return written[1:-1] if written[-1] == written[0] else written
    return str(value)
