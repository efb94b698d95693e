"""An index of threads by their metadata, for SQLite, which has nothing like PostgreSQL's GIN.

Triggers fill it with each string and number in a thread's metadata, under the outermost key.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import sqlalchemy as sa

from benthic.server.storage import filters
from benthic.server.storage.filters import Condition
from benthic.server.storage.tables import thread_labels as labels
from benthic.server.storage.tables import threads

LONGEST = 200  # the triggers cut a value here
MOST_LOOKUPS = 4
# A label that one thread in this many has is checked thread by thread, which stops once a page is full.
COMMON = 20
_ABOUT_HOW_MANY = sa.select(sa.func.max(sa.literal_column("rowid", sa.Integer))).select_from(threads)


def containing(db: sa.Connection, metadata: sa.Column[Any], wanted: Mapping[str, Any]) -> Condition:
    """Like `filters.containing`, which now judges only the threads that the index can't rule in or out."""
    plain = {key: value for key, value in wanted.items() if _is_intact(key) and _is_intact(value)}
    settled = dict(islice(plain.items(), MOST_LOOKUPS))
    rest = {key: value for key, value in wanted.items() if key not in settled}
    hints = ((key, label) for key, value in rest.items() if _is_intact(key) for label in _labels(value))
    return sa.and_(
        *(_labelled(db, key, value, whole=True) for key, value in settled.items()),
        *(_labelled(db, key, label) for key, label in islice(hints, MOST_LOOKUPS)),
        filters.containing(metadata, rest),
    )


def _labelled(db: sa.Connection, key: str, value: str, *, whole: bool = False) -> Condition:
    kind = labels.c.is_whole.in_([True] if whole else [True, False])
    found = sa.select(labels.c.thread_id).where(labels.c.key == key, labels.c.value == value, kind)
    # SQLite's own statistics know only how common the average label is.
    if db.scalar(found.offset((db.scalar(_ABOUT_HOW_MANY) or 0) // COMMON + 1).limit(1)):
        return found.where(labels.c.thread_id == threads.c.thread_id).exists()
    return threads.c.thread_id.in_(found)


def _is_intact(value: object) -> bool:
    """Whether it is text that the index holds as it is. There, NUL has become U+FFFD."""
    return (
        isinstance(value, str)
        and len(value) < LONGEST
        and not any(char in "\x00\ufffd" or "\ud800" <= char <= "\udfff" for char in value)
    )


def _labels(wanted: Any) -> Iterator[str]:
    """Some labels that every value which contains `wanted` has."""
    if isinstance(wanted, dict | list):
        for inner in wanted.values() if isinstance(wanted, dict) else wanted:
            yield from _labels(inner)
    elif _is_intact(wanted):
        yield wanted
    # SQLite and Python may round other numbers differently.
    elif isinstance(wanted, int | float) and abs(wanted) < 2**53 and wanted == int(wanted):
        yield str(int(wanted))
