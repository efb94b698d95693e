"""Messages between us and the helper in a sandbox: a JSON object and some bytes, compressed together."""

import json
import zlib
from dataclasses import dataclass
from typing import Any

from benthic.base.errors import BenthicError

MAX_MESSAGE_BYTES = 100_000_000
# Vendors limit the length of a command and of its output. A longer message travels as a file.
INLINE_REQUEST_BYTES = 12_000
INLINE_REPLY_BYTES = 18_000


@dataclass(frozen=True)
class HelperReply:
    value: Any = None
    data: bytes = b""


def pack(fields: dict[str, Any], data: bytes) -> bytes:
    return zlib.compress(json.dumps(fields).encode() + b"\n" + data, 1)


def unpack(message: bytes) -> tuple[dict[str, Any], bytes]:
    stream = zlib.decompressobj()
    fields, _, data = stream.decompress(message, MAX_MESSAGE_BYTES).partition(b"\n")
    if not stream.eof:
        raise ValueError("a message was cut short or is too large")
    return json.loads(fields), data


def describe_error(error: Exception) -> dict[str, Any]:
    if isinstance(error, OSError) and error.errno:
        return {"os_error": [error.errno, error.strerror, error.filename and str(error.filename)]}
    return {"error": str(error) if isinstance(error, BenthicError) else f"{type(error).__name__}: {error}"}


def to_reply(fields: dict[str, Any], data: bytes) -> HelperReply:
    if "os_error" in fields:
        raise OSError(*fields["os_error"])
    if "error" in fields:
        raise BenthicError(fields["error"])
    return HelperReply(fields["value"], data)
