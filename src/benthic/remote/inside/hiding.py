"""Replaces the values given to a setup script with markers, before any output or file leaves the sandbox."""

import os
import re
from collections.abc import Iterable, Iterator

from benthic.base.errors import BenthicError
from benthic.base.secrets import any_of, printed_forms

SHORTEST_HIDDEN = 6  # below this, a value would be found in all sorts of other text


class Hider:
    def __init__(self) -> None:
        self._markers: dict[bytes, bytes] = {}
        self._pattern = _any_of([])

    def hide(self, values: dict[str, str]) -> None:
        markers = dict(self._markers)
        for name, value in values.items():
            for form in _forms(value):
                number = sum(marker.split()[1].rstrip(b"]") == name.encode() for marker in markers.values())
                marker = f"[hidden {name} {number + 1}]" if number else f"[hidden {name}]"
                markers.setdefault(os.fsencode(form), marker.encode())
        self._markers, self._pattern = markers, _any_of(markers)

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._markers[found[0]], data) if self._markers else data

    def mask_start(self, data: bytes) -> tuple[bytes, bytes]:
        """Split off an end that may be the start of a value, and mask the rest."""
        values = self._markers
        cut = len(data)
        for at in range(max(0, cut - max(map(len, values), default=0)), cut):
            end = data[at:]
            if any(value.startswith(end) and value != end for value in values):
                cut = at
                break
        if cut < len(data):
            cut = next((m.start() for m in self._pattern.finditer(data) if m.start() < cut < m.end()), cut)
        return self.mask(data[:cut]), data[cut:]

    def mask_stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            masked, held = self.mask_start(held + chunk)
            yield masked
        yield self.mask(held)

    def restore(self, new: bytes, old: bytes) -> bytes:
        """Put back the values that `old` held, so that editing a file never damages them."""
        values = {self._markers[value]: value for value in self._pattern.findall(old)}
        if any(marker in old for marker in values):
            raise BenthicError("The file holds both a hidden value and its marker. Change it with a command.")
        return _any_of(values).sub(lambda found: values[found[0]], new) if values else new


def _any_of(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(os.fsencode(any_of(map(os.fsdecode, texts))))


def _forms(value: str) -> Iterator[str]:
    for line in map(str.strip, value.splitlines()):
        if len(line) >= SHORTEST_HIDDEN:
            yield from printed_forms(line)
