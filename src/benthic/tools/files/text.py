"""How a file's bytes become the text that the model sees, and go back with every other byte kept."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted, visible
from benthic.tools.files.line_diff import changes, split_lines
from benthic.workspace.files import Files

SNIFFED_BYTES = 8192
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# The five bytes that Windows-1252 leaves undefined stand for themselves.
SHOWN_AS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
MAX_OUTPUT_BYTES = 50_000


@frozen
class Encoding:
    bom: bytes
    codec: str

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith("utf-16")


_UTF8 = Encoding(b"", "utf-8")
LEGACY = Encoding(b"", "ascii")
_MARKED = (
    Encoding(codecs.BOM_UTF8, "utf-8"),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
)


def encoding_of(data: bytes, *, whole: bool = False) -> Encoding | None:
    """Tell a file's encoding from its start, or from all of it. None for a binary file."""
    found = next((marked for marked in _MARKED if data.startswith(marked.bom)), _UTF8)
    if data.startswith(b"%PDF-") or "\0" in data[:SNIFFED_BYTES].decode(found.codec, "replace"):
        return None
    if found.bom or data.isascii():
        return found
    valid = data.decode("utf-8", "ignore")
    invalid_bytes = len(data) - len(valid.encode())
    multibyte = len(valid) - len(valid.encode("ascii", "ignore"))
    # A start with no multibyte character reads the same both ways, and what follows may well be UTF-8.
    return LEGACY if invalid_bytes > multibyte and (whole or multibyte) else _UTF8


def shown(text: str) -> str:
    """Show bytes that are not UTF-8 as Windows-1252 characters, one for one."""
    if text.isascii() or not _STRAY_BYTE.search(text):
        return text
    return text.translate(SHOWN_AS)


def text_chunks(encoding: Encoding, head: bytes, rest: Iterator[bytes]) -> Iterator[str]:
    """Decoded pieces with CRLF as LF, still to be passed through `shown`."""
    errors = "replace" if encoding.is_wide else "surrogateescape"
    held = ""
    for piece in codecs.iterdecode(chain([head[len(encoding.bom) :]], rest), encoding.codec, errors):
        text = held + piece
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix("\r").replace("\r\n", "\n") if "\r" in text else text
    yield held


_LEGACY_BYTE = {character: chr(stray) for stray, character in SHOWN_AS.items()}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+")
_NOT_ASCII_RUN = re.compile(r"[^\x00-\x7f]{3,}")
_MULTIBYTE = ("cp932", "gb18030", "cp950", "cp949", "euc_jp")
_WESTERN_WORD = re.compile("[A-Za-zÀ-ÿ][a-zß-ÿ]*")


class Document:
    def __init__(self, encoding: Encoding, data: bytes) -> None:
        self._encoding = encoding
        self._errors = "strict" if encoding.is_wide else "surrogateescape"
        self._raw = data[len(encoding.bom) :].decode(encoding.codec, self._errors)
        self.text = shown(self._raw).replace("\r\n", "\n")
        # Where in `text` a CR was dropped.
        self._crlf = [match.start() - n for n, match in enumerate(re.finditer("\r\n", self._raw))]
        self._usual_ending = "\r\n" if 2 * len(self._crlf) > self.text.count("\n") else "\n"

    @classmethod
    def parse(cls, data: bytes) -> "Document | None":
        """Decode a file. None for what can't be edited as text: a binary file, or damaged UTF-16."""
        encoding = encoding_of(data, whole=True)
        try:
            return cls(encoding, data) if encoding else None
        except UnicodeDecodeError:
            return None

    def replaced(self, edits: Iterable[tuple[tuple[int, int], str]]) -> bytes:
        """Replace these ascending spans of `text`. New lines end as the line that they are put in does."""
        pieces = []
        rewritten: dict[tuple[str, str, str], str] = {}
        position, line_end = 0, -1
        for span, replacement in edits:
            start, end = (offset + bisect_left(self._crlf, offset) for offset in span)
            if line_end < start:
                line_end = self._raw.find("\n", start) % (len(self._raw) + 1)
            key = self._raw[start:end], replacement, self._ending_at(line_end)
            if key not in rewritten:
                rewritten[key] = self._rewrite(*key)
            pieces += [self._raw[position:start], rewritten[key]]
            position = end
        return self._joined([*pieces, self._raw[position:]])

    def overwritten(self, content: str) -> bytes:
        if self._encoding.bom:
            content = content.removeprefix("\ufeff")
        if "\n" in self.text:  # otherwise the file has no line endings to keep
            content = content.replace("\r\n", "\n")
        return self._joined(["", self._rewrite(self._raw, content, self._usual_ending)])

    def _ending_at(self, line_end: int) -> str:
        if line_end == len(self._raw):
            return self._usual_ending
        return "\r\n" if self._raw.endswith("\r", 0, line_end) else "\n"

    def _rewrite(self, raw: str, text: str, ending: str) -> str:
        """Spell `text` as the file would. Lines that it shares with `raw` keep their very bytes."""
        old, new = split_lines(raw), split_lines(text)
        result: list[str] = []
        known = self._words | set(_WORD.findall(shown(raw))) if self._encoding == LEGACY else set()
        position = 0
        for change in changes(split_lines(shown(raw).replace("\r\n", "\n")), new):
            result += old[position : change.start]
            for index, line in enumerate(new[change.new_start : change.new_end], change.start):
                replaced = old[index] if index < change.end else ""
                own = "\r\n" if replaced.endswith("\r\n") else "\n" if replaced.endswith("\n") else ending
                result.append(self._spell(line, known).replace("\n", own))
            position = change.end
        return "".join(result + old[position:])

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @cached_property
    def _multibyte_codecs(self) -> list[str]:
        """Those that the file may be in. Longer Western text is hardly ever valid in one."""
        data = self._raw.encode(self._encoding.codec, self._errors) if _STRAY_BYTE.search(self._raw) else b""
        return [codec for codec in _MULTIBYTE if data and _is_valid(data, codec)]

    @cached_property
    def _is_western(self) -> bool:
        """Whether the file reads as Windows-1252 text does: accents are scattered among plain letters."""
        words = [word for word in self._words if not word.isascii()]
        if self._multibyte_codecs:
            return all(
                _WESTERN_WORD.fullmatch(word) and 2 * len(_NOT_ASCII.findall(word)) < len(word)
                for word in words
            )
        return not any(len(set(run)) > 2 for word in words for run in _NOT_ASCII_RUN.findall(word))

    def _spell(self, line: str, known_words: set[str]) -> str:
        if self._encoding != LEGACY:
            return line
        for word in set(_WORD.findall(line)) - known_words:
            if unsafe := set(_NOT_ASCII.findall(word)) - (_LEGACY_BYTE.keys() if self._is_western else set()):
                raise BenthicError(
                    f"The file is in a legacy encoding, which may not hold {min(unsafe)!r}. Nothing was "
                    "changed. Write that character as an escape, or convert the file to UTF-8 first."
                )
        return _NOT_ASCII.sub(lambda match: _LEGACY_BYTE[match[0]], line)

    def _joined(self, pieces: list[str]) -> bytes:
        """Encode the new text, unless that splits a character of an encoding that the file may be in."""
        parts = [piece.encode(self._encoding.codec, self._errors) for piece in pieces]
        unchanged = parts[::2]
        checked = parts if self._encoding == LEGACY and not self._is_western else unchanged
        for codec in self._multibyte_codecs:
            if not all(_is_valid(part, codec) for part in checked):
                raise BenthicError(
                    f"The file may be in {codec}, where this edit would split a character. Nothing was "
                    "changed. Quote more of the text around it, or convert the file to UTF-8 first."
                )
        return self._encoding.bom + b"".join(parts)


def _is_valid(data: bytes, codec: str) -> bool:
    try:
        data.decode(codec)
    except UnicodeDecodeError:
        return False
    return True


def printable(name: str) -> str:
    return visible(name.replace("\n", "\\n"))


def short_path(files: Files, path: str) -> str:
    """Relative where that can be passed back to a tool."""
    relative = path.removeprefix(files.cwd.rstrip("/") + "/")
    return printable("./" + relative if relative.startswith("~") else relative)


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return counted(size, "byte")


def fitting(lines: list[str]) -> list[str]:
    """Keep as many lines from the start as one result may hold."""
    size = 0
    for count, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > MAX_OUTPUT_BYTES:
            return lines[:count]
    return lines
