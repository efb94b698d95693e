"""A text file that is edited as plain LF text and saved with every other byte as it was."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from benthic.base.errors import BenthicError
from benthic.tools.files.encoding import LEGACY, SHOWN_AS, Encoding, encoding_of, shown
from benthic.tools.files.line_diff import changes, split_lines

_LEGACY_BYTE = {character: chr(stray) for stray, character in SHOWN_AS.items()}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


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
        """None for what can't be edited as text: a binary file, or damaged UTF-16."""
        encoding = encoding_of(data, whole=True)
        try:
            return cls(encoding, data) if encoding else None
        except UnicodeDecodeError:
            return None

    def spliced(self, spans: Sequence[tuple[int, int]], replacement: str) -> bytes:
        """Replace these ascending spans of `text`. New lines end as the line that they are put in does."""
        pieces = []
        rewritten: dict[tuple[str, str], str] = {}
        position, line_end = 0, -1
        for span in spans:
            start, end = (offset + bisect_left(self._crlf, offset) for offset in span)
            if line_end < start:
                line_end = self._raw.find("\n", start) % (len(self._raw) + 1)
            key = self._raw[start:end], self._ending_at(line_end)
            if key not in rewritten:
                rewritten[key] = self._rewrite(key[0], replacement, key[1])
            pieces += [self._raw[position:start], rewritten[key]]
            position = end
        return self._encode("".join(pieces) + self._raw[position:])

    def overwritten(self, content: str) -> bytes:
        if self._encoding.bom:
            content = content.removeprefix("\ufeff")
        if "\n" in self.text:  # otherwise the file has no line endings to keep
            content = content.replace("\r\n", "\n")
        return self._encode(self._rewrite(self._raw, content, self._usual_ending))

    def _ending_at(self, line_end: int) -> str:
        if line_end == len(self._raw):
            return self._usual_ending
        return "\r\n" if self._raw.endswith("\r", 0, line_end) else "\n"

    def _rewrite(self, raw: str, text: str, ending: str) -> str:
        """Spell `text` as the file would. Lines that it shares with `raw` keep their very bytes."""
        old, new = split_lines(raw), split_lines(text)
        result: list[str] = []
        position = 0
        for change in changes(split_lines(shown(raw).replace("\r\n", "\n")), new):
            result += old[position : change.start]
            for index, line in enumerate(new[change.new_start : change.new_end], change.start):
                replaced = old[index] if index < change.end else ""
                own = "\r\n" if replaced.endswith("\r\n") else "\n" if replaced.endswith("\n") else ending
                result.append(self._spell(line).replace("\n", own))
            position = change.end
        return "".join(result + old[position:])

    def _spell(self, line: str) -> str:
        if self._encoding != LEGACY:
            return line
        try:
            return _NOT_ASCII.sub(lambda match: _LEGACY_BYTE[match[0]], line)
        except KeyError as error:
            raise BenthicError(
                f"The file is in a legacy 8-bit encoding (read as Windows-1252) that can't hold {error}. "
                "Nothing was changed. Write that character as an escape, or convert the file to UTF-8 first."
            ) from None

    def _encode(self, raw: str) -> bytes:
        return self._encoding.bom + raw.encode(self._encoding.codec, self._errors)
