"""Remembers which version of a file the conversation knows, so that an overwrite erases nothing unseen.

A note is the fingerprint of that version. While a changed file is read again page by page, the note also
holds the new version's fingerprint and how many of its lines have been shown.
"""

import hashlib

from benthic.tools.base import CallContext, Note

TOO_LARGE = "too-large"  # equal to the fingerprint of no file that can be overwritten


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def changed_since_seen(context: CallContext, path: str, current: bytes | None) -> bool:
    note = context.recall(Note.SEEN.key(path))
    return bool(note and current is not None and note.split()[0] != fingerprint(current))


def seen(path: str, version: str) -> dict[str, str]:
    return {Note.SEEN.key(path): version}


def still_unseen(context: CallContext, path: str) -> dict[str, str]:
    return seen(path, context.recall(Note.SEEN.key(path)) or "")


def seen_in_part(
    context: CallContext, path: str, version: str, start: int, end: int, more: bool
) -> dict[str, str]:
    """Lines `start:end` were shown. A glance at a changed file doesn't show the change."""
    known, *progress = (context.recall(Note.SEEN.key(path)) or version).split()
    shown = int(progress[1]) if progress and progress[0] == version else 0
    if known == version or (start <= shown and not more):
        return seen(path, version)
    return seen(path, f"{known} {version} {max(shown, end) if start <= shown else shown}")
