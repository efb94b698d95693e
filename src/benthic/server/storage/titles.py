"""Titles of threads, and searching them for words.

Both are read from a thread's state when asked for, so they work for a thread that any client made.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from benthic.db.queries import Row, rows
from benthic.server.storage.filters import Condition
from benthic.server.storage.tables import runs, threads

TITLE_CHARACTERS = 80
_BATCH = 100
_USER, _AGENT = ("human", "user"), ("ai", "assistant")
_VALUES = threads.c["values"]


def title_of(db: sa.Connection, thread: Row) -> str:
    """`metadata.title`, or else the start of the first thing that the user said. It may be empty."""
    if isinstance(given := thread["metadata"].get("title"), str) and given.strip():
        return given
    thread_id = thread["thread_id"]
    if "values" in thread:
        values = thread["values"]
    else:
        values = db.scalar(sa.select(_VALUES).where(threads.c.thread_id == thread_id))
    if values is None:  # its first run hasn't ended
        oldest = sa.select(runs.c.kwargs).where(runs.c.thread_id == thread_id).order_by(runs.c.position)
        values = (db.scalar(oldest.limit(1)) or {}).get("input")
    first = next(filter(str.strip, _texts(values, _USER)), "")
    return " ".join(first.split())[:TITLE_CHARACTERS]


def with_words(db: sa.Connection, thread_ids: Sequence[str], query: str) -> Iterator[str]:
    """Yield, in order, the threads whose title and messages hold every word of the query, in any case."""
    words = query.lower().split()
    candidates = sa.select(threads.c.thread_id, threads.c.metadata, _VALUES).where(*_could_hold(words))
    for start in range(0, len(thread_ids), _BATCH):
        batch, found = thread_ids[start : start + _BATCH], set()
        for thread in rows(db, candidates.where(threads.c.thread_id.in_(batch))):
            text = "\n".join([title_of(db, thread), *_texts(thread["values"], _USER + _AGENT)]).lower()
            if all(word in text for word in words):
                found.add(thread["thread_id"])
        yield from (thread_id for thread_id in batch if thread_id in found)


def _could_hold(words: Sequence[str]) -> Iterator[Condition]:
    """Rule out most threads by their stored JSON, which spares parsing it."""

    def is_stored_plainly(character: str) -> bool:
        # JSON escapes some characters, and SQLite knows the cases of ASCII letters only.
        is_folded = character.isascii() or character == character.upper()
        return is_folded and character.isprintable() and character not in '"\\'

    for word in words:
        pieces = ("".join(piece) for is_plain, piece in groupby(word, is_stored_plainly) if is_plain)
        if longest := max(pieces, key=len, default=""):
            stored = (sa.cast(column, sa.Text) for column in (threads.c.metadata, _VALUES))
            yield sa.or_(*(text.icontains(longest, autoescape=True) for text in stored), _VALUES.is_(None))


def _texts(values: Any, roles: Sequence[str]) -> Iterator[str]:
    """What those roles said. For a graph that has no messages, the strings at the top of its state."""
    state = values if isinstance(values, dict) else {"value": values}
    if "messages" not in state:
        yield from (value for value in state.values() if isinstance(value, str))
        return
    for message in _listed(state["messages"]):
        match message:
            case {"response_metadata": {"benthic": {"note": _}}}:  # in the user's role, but not theirs
                continue
            case {"role": role, "content": content} | {"type": role, "content": content} | [role, content]:
                if role in roles:
                    yield "".join(map(_text_of, _listed(content)))
            case str():
                yield message


def _text_of(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return ""


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
