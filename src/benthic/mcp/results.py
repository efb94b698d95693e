"""Turns the result of an MCP call, as it is on the wire, into text and at most one image."""

import base64
import json
import mimetypes
import zlib
from typing import Any

from benthic.base.errors import BenthicError
from benthic.tools.base import CallContext, Image, ToolResult
from benthic.tools.images import looks_like_image, prepare_image
from benthic.tools.overflow import save_result, within_limit

MAX_FILES = 50


def to_result(result: dict[str, Any], context: CallContext) -> ToolResult:
    files = _Files(context)
    blocks = result.get("content", [])
    parts = [_describe(block, files) for block in blocks]
    structured = result.get("structuredContent")
    if structured is not None and not _repeats(structured, [b["text"] for b in blocks if "text" in b]):
        parts.append(json.dumps(structured, ensure_ascii=False))
    text = within_limit("\n".join(parts), context)
    return ToolResult(text, failed=bool(result.get("isError")), image=files.image)


class _Files:
    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._count = 0
        self.image: Image | None = None

    def add(self, encoded: str, media_type: str) -> str:
        self._count += 1
        if self._count > MAX_FILES:
            return f"[Left out: the result holds over {MAX_FILES} files]"
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            return f"[Left out: {media_type} that is not valid base64]"
        path = save_result(data, mimetypes.guess_extension(media_type) or ".bin", self._context.save)
        note = ""
        is_image = media_type.startswith("image/") or looks_like_image(data)
        if is_image and self._context.accepts_images and self.image is None:
            try:
                self.image, note = prepare_image(_mended(data), "It"), "It is attached."
            except BenthicError as error:
                note = str(error)
        return f"[{media_type}, {len(data):,} bytes, saved as {path} ] {note}".strip()


def _mended(data: bytes) -> bytes:
    """Viewers skip a PNG's optional chunks when their checksum is wrong, but Pillow rejects the file."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, start = [data[:8]], 8
    while chunk := data[start : start + 12 + int.from_bytes(data[start : start + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def _describe(block: dict[str, Any], files: _Files) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"data": data, "mimeType": media_type}:
            return files.add(data, media_type)
        case {"resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"resource": {"uri": uri, "blob": blob} as resource}:
            return (
                f"[Resource {uri}]\n{files.add(blob, resource.get('mimeType', 'application/octet-stream'))}"
            )
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[Link to {name}: {uri}] {block.get('description', '')}".strip()
    return json.dumps(block, ensure_ascii=False)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers are told to send structured content as text too, and SDKs wrap a plain value in one key."""
    forms = (
        [structured, *structured.values()]
        if isinstance(structured, dict) and len(structured) == 1
        else [structured]
    )
    parsed = [_parsed(text) for text in texts]
    return any(form in (*texts, *parsed, texts, parsed) for form in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
