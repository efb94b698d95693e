"""`read_file`."""

import hashlib
import mimetypes
from collections.abc import Iterator

from pydantic import Field

from benthic.base.safe_write import MAX_WHOLE_BYTES, require_small
from benthic.base.text import counted
from benthic.policy.actions import Read
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary
from benthic.tools.files import staleness
from benthic.tools.files.encoding import encoding_of, text_chunks
from benthic.tools.files.naming import MAX_OUTPUT_BYTES, short_path, size_text
from benthic.tools.files.paging import FilePage, numbered, take_page
from benthic.tools.images import looks_like_image, prepare_image
from benthic.workspace.files import Deadline, Files, require_file

MAX_LINE_CHARS = 5000
READ_SECONDS = 60
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")


class ReadArguments(Arguments):
    file_path: str
    offset: int = Field(0, ge=0, description="Lines to skip")
    limit: int = Field(1000, ge=1)


class ReadFile(Tool[ReadArguments]):
    name = "read_file"
    description = (
        "Read a text file, up to 50 kB a call, or view an image. Each line comes as NUMBER|text. "
        "Paths, in all tools, are absolute or relative to the project folder."
    )
    arguments = ReadArguments

    def __init__(self, files: Files) -> None:
        self._files = files

    def subject(self, args: ReadArguments) -> str:
        return args.file_path

    def action(self, args: ReadArguments, context: CallContext) -> Read:
        return Read(self._files.resolve(args.file_path), args.file_path)

    def run(self, args: ReadArguments, context: CallContext) -> ToolResult:
        path = self._files.resolve(args.file_path)
        name = short_path(self._files, path)
        size = require_file(path, self._files.stat(path)).size
        source = _Source(self._files.read(path), size, Deadline(READ_SECONDS, context.cancelled))
        head = next(source, b"")
        encoding = encoding_of(head)

        if looks_like_image(head) and context.accepts_images:
            require_small(path, size)
            image = prepare_image(head + b"".join(source), name)
            notes = staleness.seen(path, source.fingerprint())
            return ToolResult(
                f"Image {name} ({size_text(size)}).", summary("image"), image=image, notes=notes
            )
        if looks_like_image(head) or encoding is None:
            kind = mimetypes.guess_type(path)[0] or "unknown type"
            reason = "This model can't view images" if looks_like_image(head) else "It can't be shown as text"
            text = f"{name} is a binary file ({kind}, {size_text(size)}). {reason}."
            return ToolResult(text, summary("binary file"), notes=staleness.seen(path, source.fingerprint()))

        page = take_page(
            text_chunks(encoding, head, source),
            args.offset,
            args.limit,
            max_bytes=MAX_OUTPUT_BYTES,
            max_line=MAX_LINE_CHARS,
            count_all=size <= MAX_WHOLE_BYTES,
        )
        text = _page_text(page, args.offset, size)
        if path.lower().endswith(_IMAGE_SUFFIXES):
            text = f"[{name} holds text, not an image.]\n{text}"
        end = args.offset + len(page.lines)
        notes = staleness.seen_in_part(context, path, source.fingerprint(), args.offset, end, page.more)
        return ToolResult(text, summary(counted(len(page.lines), "line")), notes=notes)


class _Source(Iterator[bytes]):
    """Hashes the very bytes that are shown, so that no change can slip in between the two."""

    def __init__(self, chunks: Iterator[bytes], size: int, deadline: Deadline) -> None:
        self._chunks = chunks
        self._deadline = deadline
        self._hash = hashlib.sha256() if size <= MAX_WHOLE_BYTES else None

    def __next__(self) -> bytes:
        self._deadline.check()
        chunk = next(self._chunks)
        if self._hash:
            self._hash.update(chunk)
        return chunk

    def fingerprint(self) -> str:
        if self._hash is None:
            return staleness.TOO_LARGE
        for _ in self:
            pass
        return self._hash.hexdigest()


def _page_text(page: FilePage, offset: int, size: int) -> str:
    if not page.lines:
        if not page.total:
            return "[The file is empty.]"
        return f"[The file has only {counted(page.total, 'line')}; offset={offset} is past its end.]"
    text = numbered(page.lines, offset + 1)
    if page.more:
        end = offset + len(page.lines)
        whole = page.total or f"a {size_text(size)} file"
        text += f"\n[Lines {offset + 1}-{end} of {whole}. Continue with offset={end}.]"
    return text
