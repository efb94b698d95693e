"""`read_file`: one page of a file of any size, and the note of which version the conversation has seen."""

import hashlib
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator

from pydantic import Field

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.safe_write import MAX_WHOLE_BYTES, require_small
from benthic.base.text import counted
from benthic.policy.actions import Harmless, Read
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult
from benthic.tools.display import summary
from benthic.tools.files import documents
from benthic.tools.files.text import MAX_OUTPUT_BYTES, encoding_of, short_path, shown, size_text, text_chunks
from benthic.tools.images import looks_like_image
from benthic.workspace.files import Deadline, Files, require_file

TOO_LARGE = "too-large"  # equal to the fingerprint of no file that can be overwritten
CLEARED = "cleared:"  # starts the path of a step that has left the context
MAX_LINE_CHARS = 5000
READ_SECONDS = 60
_CLEARED_PATH = re.compile(rf"\[?({CLEARED}(?:[0-9a-f]{{8}}|(log)))\]?")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")


@frozen
class FilePage:
    lines: list[str]  # with their LF
    more: bool
    total: int | None  # known if the text was read to its end


def numbered(lines: Iterable[str], first: int) -> str:
    # A tab or space after the number would blur into the line's own indentation.
    return "\n".join(f"{number}|{line}".removesuffix("\n") for number, line in enumerate(lines, first))


def take_page(
    chunks: Iterator[str], offset: int, limit: int, *, max_bytes: int, max_line: int, count_all: bool
) -> FilePage:
    cursor = _Cursor(chunks)
    cursor.skip(offset)
    lines: list[str] = []
    while len(lines) < limit and (line := cursor.line(max_line)):
        max_bytes -= len(line.encode()) + 6
        if lines and max_bytes < 0:
            break
        lines.append(line)
    more = cursor.passed > offset + len(lines) or cursor.has_more()
    if count_all:
        cursor.skip(2**63)
    return FilePage(lines, more, cursor.passed if count_all or not more else None)


class _Cursor:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = ""
        self._position = 0
        self.passed = 0  # lines

    def has_more(self) -> bool:
        if self._position == len(self._chunk):
            self._chunk, self._position = next(self._chunks, ""), 0
        return bool(self._chunk)

    def skip(self, count: int) -> None:
        goal = self.passed + count
        mid_line = False
        while self.passed < goal and self.has_more():
            breaks = self._chunk.count("\n", self._position)
            if self.passed + breaks < goal:
                self.passed += breaks
                self._position = len(self._chunk)
                mid_line = not self._chunk.endswith("\n")
                continue
            while self.passed < goal:
                self._position = self._chunk.index("\n", self._position) + 1
                self.passed += 1
            return
        self.passed += mid_line

    def line(self, max_chars: int) -> str:
        """Read the next line. Empty at the end of the text."""
        kept: list[str] = []
        length, ending = 0, ""
        while not ending and self.has_more():
            end = self._chunk.find("\n", self._position)
            end, ending = (len(self._chunk), "") if end < 0 else (end, "\n")
            if length < max_chars:
                kept.append(self._chunk[self._position : min(end, self._position + max_chars - length)])
            length += end - self._position
            self._position = end + len(ending)
        self.passed += bool(length or ending)
        cut = f" [line cut: {length - max_chars:,} more characters]" if length > max_chars else ""
        return shown("".join(kept)) + cut + ending


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seen_version(context: CallContext, path: str) -> str:
    """The newest note of which version the conversation has seen. Empty for a file that it hasn't met."""
    return context.recall(Note.SEEN.key(path)) or ""


def changed_since_seen(context: CallContext, path: str, current: bytes | None) -> bool:
    note = seen_version(context, path)
    return bool(note and current is not None and note.split()[0] != fingerprint(current))


def seen(path: str, version: str) -> dict[str, str]:
    return {Note.SEEN.key(path): version}


def seen_in_part(
    context: CallContext, path: str, version: str, start: int, end: int, more: bool
) -> dict[str, str]:
    """Lines `start:end` were shown. A glance at a changed file doesn't show the change."""
    known, *progress = (seen_version(context, path) or version).split()
    shown = int(progress[1]) if progress and progress[0] == version else 0
    if known == version or (start <= shown and not more):
        return seen(path, version)
    return seen(path, f"{known} {version} {max(shown, end) if start <= shown else shown}")


class ReadArguments(Arguments):
    file_path: str
    offset: int = Field(0, ge=0, description="Lines, pages or cells to skip")
    limit: int = Field(1000, ge=1)


class ReadFile(Tool[ReadArguments]):
    name = "read_file"
    description = (
        "Read a text file as NUMBER|text lines, up to 50 kB a call, or view an image, a PDF or a notebook. "
        "Paths, in all tools, are absolute or relative to the working folder."
    )
    arguments = ReadArguments

    def __init__(self, files: Files) -> None:
        self._files = files

    def subject(self, args: ReadArguments) -> str:
        return args.file_path

    def action(self, args: ReadArguments, context: CallContext) -> Read | Harmless:
        if _CLEARED_PATH.fullmatch(args.file_path):
            return Harmless()
        return Read(self._files.resolve(args.file_path), args.file_path)

    def run(self, args: ReadArguments, context: CallContext) -> ToolResult:
        if cleared := _CLEARED_PATH.fullmatch(args.file_path):
            return _read_cleared(cleared[1], args, context, in_pages=bool(cleared[2]))
        path = self._files.resolve(args.file_path)
        name = short_path(self._files, path)
        size = require_file(path, self._files.stat(path)).size
        deadline = Deadline(READ_SECONDS, context.cancelled)
        source = _Source(self._files.read(path), size, deadline)
        head = next(source, b"")
        encoding = encoding_of(head)

        if read_document := _reader_of(path, head, context.accepts_images):
            require_small(path, size)
            head += b"".join(source)
            request = documents.Request(name, args.offset, args.limit, context.accepts_images, deadline)
            if part := read_document(head, request):
                shown_as = summary("image" if looks_like_image(head) else size_text(size))
                return ToolResult(
                    part.text, shown_as, images=part.images, notes=seen(path, source.fingerprint())
                )
        if looks_like_image(head) or encoding is None:
            kind = mimetypes.guess_type(path)[0] or "unknown type"
            reason = "This model can't view images" if looks_like_image(head) else "It can't be shown as text"
            text = f"{name} is a binary file ({kind}, {size_text(size)}). {reason}."
            return ToolResult(text, summary("binary file"), notes=seen(path, source.fingerprint()))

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
        notes = seen_in_part(context, path, source.fingerprint(), args.offset, end, page.more)
        return ToolResult(text, summary(counted(len(page.lines), "line")), notes=notes)


def _read_cleared(address: str, args: ReadArguments, context: CallContext, *, in_pages: bool) -> ToolResult:
    if context.read_cleared is None:
        raise BenthicError(f"{address} names a step of a conversation, and there is none here.")
    result = context.read_cleared(address)
    if not in_pages:
        return result
    limits = {"max_bytes": MAX_OUTPUT_BYTES, "max_line": MAX_OUTPUT_BYTES}
    page = take_page(iter([result.text]), args.offset, args.limit, **limits, count_all=True)
    return ToolResult(
        _page_text(page, args.offset, len(result.text)), summary(counted(len(page.lines), "line"))
    )


def _reader_of(
    path: str, head: bytes, accepts_images: bool
) -> Callable[[bytes, documents.Request], documents.Part | None] | None:
    if looks_like_image(head):
        return documents.read_image if accepts_images else None
    if head.startswith(b"%PDF-"):
        return documents.read_pdf
    return documents.read_notebook if path.lower().endswith(".ipynb") else None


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
            return TOO_LARGE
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
