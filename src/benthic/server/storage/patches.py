"""Delta compression for events and checkpoints, which mostly repeat an earlier one with a little added."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import zstandard

Id = TypeVar("Id")

SMALLEST_BYTES = 2048
# Every so often a patch skips back over the others, so that rebuilding a version takes few steps.
STRIDE = 32
SERIES_KEPT = 8


class StoredPatch(NamedTuple, Generic[Id]):
    base: Id | None  # the version that it changes; None if it stands alone
    data: bytes


class _Version(NamedTuple, Generic[Id]):
    id: Id
    data: bytes


@dataclass
class _Series(Generic[Id]):
    anchor: _Version[Id]
    last: _Version[Id]
    count: int = 0


class Patcher(Generic[Id]):
    """Makes each large piece of data that it is given a patch to an earlier one like it."""

    def __init__(self) -> None:
        self._series: OrderedDict[tuple[str, int], _Series[Id]] = OrderedDict()

    def patch(self, kind: str, id: Id, data: bytes) -> StoredPatch[Id] | None:
        if len(data) < SMALLEST_BYTES:
            return None
        # By size too: `debug` and `tasks` send whole states and small results under one name.
        key, version = (kind, len(data).bit_length() // 2), _Version(id, data)
        if not (series := self._series.get(key)):
            self._series[key] = _Series(version, version)
            if len(self._series) > SERIES_KEPT:
                self._series.popitem(last=False)
            return StoredPatch(None, _difference(b"", data))
        self._series.move_to_end(key)
        base, series.last = series.last, version
        series.count += 1
        if series.count % STRIDE == 0:
            base, series.anchor = series.anchor, version
        return StoredPatch(base.id, _difference(base.data, data))


def _difference(base: bytes, data: bytes) -> bytes:
    # By default zstd looks back only a few megabytes, and indexes only the end of a long base.
    bits = (len(base) + len(data)).bit_length()
    table = min(max(bits - 4, 10), 24)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        1, window_log=min(bits, 27), hash_log=table, write_checksum=True
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=parameters).compress(data)


def apply(base: bytes, patch: bytes) -> bytes:
    """Rebuild a version from its patch. `base` is empty for one that stands alone."""
    return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(patch)


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None
