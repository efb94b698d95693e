"""Attaches the files that a message names with @, and the images whose paths were dropped into it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.base.text import counted, one_line
from benthic.policy.actions import Read
from benthic.policy.permissions import Permissions
from benthic.session.command import Prompt
from benthic.tools.base import CallContext, Image, ToolResult
from benthic.tools.display import outcome_line, summary
from benthic.tools.files.documents import MAX_IMAGES
from benthic.tools.files.read import MAX_LINE_CHARS, ReadArguments, ReadFile, take_page
from benthic.tools.files.text import MAX_OUTPUT_BYTES, encoding_of, size_text, text_chunks
from benthic.tools.images import looks_like_image, slices_of
from benthic.workspace.files import Files
from benthic.workspace.local_files import LocalFiles

MAX_FILES = 20
MAX_CHARS = 150_000
NO_IMAGES = "This model can't view images."
_READ_ON = "the agent can read on"
_MAX_LOOKUPS = 200
_MAX_ENTRIES = 200
_MAX_PATH_CHARS = 1024
# What is dropped is on the user's machine, also with a remote sandbox. No path is shortened from this folder.
_THIS_MACHINE = LocalFiles(Path(os.devnull))
_MENTION = re.compile(
    r'(?<![^\s(\[])@(?:"((?:\\.|[^"\\\n]){1,4096})"([:#][L\d:-]{1,30})?|((?:\\ |\S){1,4096}))'
)
_CLOSING = ".,;:!?)]'\"。，？"
# As people, compilers (`:10:5` is a line and a column), GitHub and editors write lines.
_LINES = re.compile(r"(?::L?|#L)(\d{1,9})(?:-L?(\d{1,9})|:(\d{1,9}))?\Z")
_LOOKS_LIKE_FILE = re.compile(r"(~/)?[\w./ -]*(/[\w.-]*|\.\w{1,4})")
_IMAGE_END = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif)(?![\w/]|\.\w)", re.IGNORECASE)
_PATH_START = re.compile(r"""(?:(?<![^\s(])|(?<=['"])(?<!@"))(?:/|~/|file://)""")


@frozen
class Attached:
    prompt: Prompt
    notes: list[str]  # a line about each file, for the user


@frozen
class _Mention:
    name: str
    files: Files
    lines: tuple[int, int] | None = None  # the first and the last

    @property
    def label(self) -> str:
        return f"{self.name}:{'-'.join(map(str, dict.fromkeys(self.lines)))}" if self.lines else self.name

    def exists(self) -> bool:
        try:
            return self.files.stat(self.files.resolve(self.name)) is not None
        except (BenthicError, OSError, ValueError):
            return False


def attach_mentions(
    text: str, files: Files, accepts_images: bool, rules: Permissions, *, dropped: bool = True
) -> Attached:
    """Without `dropped`, an image's path counts only after an @."""
    context: list[str] = []
    images: list[Image] = []
    notes = []
    room = MAX_CHARS
    found, missing = _find(chain(_mentioned(text, files), _dropped(text) if dropped else ()))
    for mention in found:
        try:
            if len(context) >= MAX_FILES:
                raise BenthicError(f"A message takes up to {MAX_FILES} files.")
            if reason := why_withheld(mention.files.resolve(mention.name), mention.name, rules):
                raise BenthicError(reason)
            result = _read(mention, accepts_images)
            if len(result.text) > room:
                raise BenthicError(f"A message takes up to {MAX_CHARS:,} characters of files.")
        except (BenthicError, OSError) as error:
            notes.append(f"{mention.label} is not attached. {error}")
            continue
        room -= len(result.text)
        context.append(f'<file path="{mention.name}">\n{result.text}\n</file>')
        images += result.images
        notes.append(f"{mention.label} · {outcome_line(result.display, result.text)}")
    if missing:
        verb = "is" if len(missing) == 1 else "are"
        notes.append(f"{one_line(', '.join(missing), 200)} {verb} not attached. There is no such file.")
    return Attached(Prompt(text, context, images), notes)


def why_withheld(path: str, name: str, rules: Permissions) -> str | None:
    """Say why a file may not be attached. A mention may have been pasted, so it is no proof of a wish."""
    if rule := rules.restriction(Read(path, name)):
        return f"The rule {rule} {'denies' if rule.effect == 'deny' else 'asks about'} reading it."
    if is_secret(path) or is_secret(name):
        return "It may hold secrets, so the agent needs approval to read it."
    return None


def read_images(paths: Sequence[Path]) -> list[ToolResult]:
    """Read the files of --image. Unlike a mention, one that can't be attached stops the run."""
    if len(paths) > MAX_FILES:
        raise UsageError(f"--image takes up to {counted(MAX_FILES, 'file')}.")
    for path in paths:
        with path.open("rb") as stream:
            if not looks_like_image(stream.read(16)):
                raise UsageError(f"{path} is not a PNG, JPEG, GIF, WEBP, BMP or TIFF image, which -i needs.")
    return [_read(_Mention(str(path), _THIS_MACHINE), accepts_images=True) for path in paths]


def _find(candidates: Iterator[list[_Mention]]) -> tuple[list[_Mention], list[str]]:
    """What exists, and what looks like a file but doesn't. A decorator or a handle is just text."""
    found: dict[str, _Mention] = {}
    missing: dict[str, None] = {}
    for readings in islice(candidates, _MAX_LOOKUPS):
        if mention := next(filter(_Mention.exists, readings), None):
            found.setdefault(mention.label, mention)
        elif readings and (readings[-1].lines or _LOOKS_LIKE_FILE.fullmatch(readings[-1].name)):
            missing[readings[-1].label] = None
    return list(found.values()), list(missing)


def _mentioned(text: str, files: Files) -> Iterator[list[_Mention]]:
    """For each mention, what it could mean. The last is the one to report if none exists."""
    for quoted, lines, bare in dict.fromkeys(_MENTION.findall(text)):
        name = _unescaped(quoted) + lines if quoted else bare.replace("\\ ", " ")
        trimmed = name.rstrip(_CLOSING)
        readings = [_Mention(each, files) for each in dict.fromkeys([name, trimmed]) if each]
        if (ends := _LINES.search(trimmed)) and ends.start():
            last = ends[2] or (ends[0].startswith("#") and ends[3]) or ends[1]
            readings.append(_Mention(trimmed[: ends.start()], files, (int(ends[1]), int(last))))
        yield readings


def _dropped(text: str) -> Iterator[list[_Mention]]:
    for end in _IMAGE_END.finditer(text):
        line = text[max(0, end.end() - _MAX_PATH_CHARS) : end.end()].rpartition("\n")[2]
        written = [line[start.start() :] for start in _PATH_START.finditer(line)][-4:]
        readings = [_Mention(name, _THIS_MACHINE) for each in written for name in _dropped_forms(each)]
        # Without quotes or escapes, words that follow a path are more likely the rest of a sentence.
        if readings and (any(map(_Mention.exists, readings)) or _is_delimited(written[-1], line)):
            yield readings


def _dropped_forms(path: str) -> list[str]:
    """Terminals paste a path as it is, escaped or quoted for a shell, or as a URL."""
    if path.startswith("file://"):
        return ["/" + unquote(path.removeprefix("file://").partition("/")[2])]
    return list(dict.fromkeys([path, path.replace("'\\''", "'"), _unescaped(path)]))


def _is_delimited(path: str, line: str) -> bool:
    return line.removesuffix(path).endswith(("'", '"')) or not re.search(r"(?<!\\) ", path)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _read(mention: _Mention, accepts_images: bool) -> ToolResult:
    files, path = mention.files, mention.files.resolve(mention.name)
    entry = files.stat(path)
    if entry and entry.kind == "folder":
        if mention.lines:
            raise BenthicError("It is a folder, which has no lines.")
        names = sorted(item.name + ("/" if item.kind == "folder" else "") for item in files.entries(path))
        more = [f"[and {len(names) - _MAX_ENTRIES} more]"] if len(names) > _MAX_ENTRIES else []
        return ToolResult("\n".join([*names[:_MAX_ENTRIES], *more]), summary("folder"))
    args: dict[str, object] = {"file_path": mention.name}
    if mention.lines:
        first, last = mention.lines
        if not 0 < first <= last:
            raise BenthicError("Lines count from 1, and the first comes first, as in :10-40.")
        args |= {"offset": first - 1, "limit": last - first + 1}
    parsed = ReadArguments.parse(args)
    result = ReadFile(files).run(parsed, CallContext(Path(), accepts_images))
    extent = _extent(mention, parsed, result)
    return replace(result, display=summary(extent)) if extent else result


def _extent(mention: _Mention, args: ReadArguments, result: ToolResult) -> str | None:
    """Say where `read_file` may have stopped short. Raises if it could give only its reason for that."""
    chunks = mention.files.read(mention.files.resolve(mention.name))
    head = next(chunks, b"")
    if looks_like_image(head):
        if mention.lines:
            raise BenthicError("It is an image, which has no lines.")
        if not result.images:
            raise BenthicError(NO_IMAGES)
        count = slices_of(head + b"".join(chunks), "It")[1] if len(result.images) == MAX_IMAGES else 0
        return f"only the top {MAX_IMAGES} of {count} slices; {_READ_ON}" if count > MAX_IMAGES else None
    if (is_pdf := head.startswith(b"%PDF-")) or mention.name.lower().endswith(".ipynb"):
        parts = f"{'those' if mention.lines else 'its'} {'pages' if is_pdf else 'cells'}"
        return f"{parts}, up to {size_text(MAX_OUTPUT_BYTES)} of text; {_READ_ON}"
    if (encoding := encoding_of(head)) is None:
        raise BenthicError("It is neither text nor a usual image.")
    limits = {"max_bytes": MAX_OUTPUT_BYTES, "max_line": MAX_LINE_CHARS}
    page = take_page(text_chunks(encoding, head, chunks), args.offset, args.limit, **limits, count_all=False)
    if mention.lines and not page.lines:
        raise BenthicError("The file ends before that line.")
    if page.more and (not mention.lines or len(page.lines) < args.limit):
        return f"only up to line {args.offset + len(page.lines)}; {_READ_ON}"
    return None
