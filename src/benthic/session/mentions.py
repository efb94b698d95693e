"""Attaches the files that a message names with @."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.session.command import Prompt
from benthic.tools.base import CallContext, Image, ToolResult
from benthic.tools.display import outcome_line, summary
from benthic.tools.files.read import ReadArguments, ReadFile
from benthic.workspace.files import Files

MAX_FILES = 20
MAX_CHARS = 150_000
_MAX_LOOKUPS = 200
_MAX_ENTRIES = 200
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"((?:\\.|[^"\\\n]){1,4096})"|((?:\\ |\S){1,4096}))')


@dataclass(frozen=True)
class Attached:
    prompt: Prompt
    notes: list[str]  # a line about each file, for the user


def attach_mentions(text: str, files: Files, accepts_images: bool) -> Attached:
    context: list[str] = []
    images: list[Image] = []
    notes = []
    room = MAX_CHARS
    for name in dict.fromkeys(_existing_names(text, files)):
        try:
            if len(context) >= MAX_FILES:
                raise BenthicError(f"A message takes up to {MAX_FILES} files.")
            result = _read(name, files, accepts_images)
            if len(result.text) > room:
                raise BenthicError(f"A message takes up to {MAX_CHARS:,} characters of files.")
        except (BenthicError, OSError) as error:
            notes.append(f"{name} is not attached. {error}")
            continue
        room -= len(result.text)
        context.append(f'<file path="{name}">\n{result.text}\n</file>')
        images += result.images
        notes.append(f"{name} · {outcome_line(result.display, result.text)}")
    return Attached(Prompt(text, context, images), notes)


def _existing_names(text: str, files: Files) -> Iterator[str]:
    """An @ before anything else, such as a decorator or a handle, is just text."""
    for quoted, bare in list(dict.fromkeys(_MENTION.findall(text)))[:_MAX_LOOKUPS]:
        name = re.sub(r"\\(.)", r"\1", quoted) if quoted else bare.replace("\\ ", " ")
        for candidate in filter(None, (name, name.rstrip(".,;:!?)]'\"。，？"))):
            if _exists(candidate, files):
                yield candidate
                break


def _exists(name: str, files: Files) -> bool:
    try:
        return files.stat(files.resolve(name)) is not None
    except (BenthicError, OSError, ValueError):
        return False


def _read(name: str, files: Files, accepts_images: bool) -> ToolResult:
    path = files.resolve(name)
    # The text may have been pasted or piped, so a mention is no proof that the user wants a key sent.
    if is_secret(path) or is_secret(name):
        raise BenthicError("It may hold secrets. The agent can ask to read it.")
    entry = files.stat(path)
    if entry and entry.kind == "folder":
        names = sorted(item.name + ("/" if item.kind == "folder" else "") for item in files.entries(path))
        more = [f"[and {len(names) - _MAX_ENTRIES} more]"] if len(names) > _MAX_ENTRIES else []
        return ToolResult("\n".join([*names[:_MAX_ENTRIES], *more]), summary("folder"))
    return ReadFile(files).run(ReadArguments.parse({"file_path": name}), CallContext(Path(), accepts_images))
