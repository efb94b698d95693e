"""Remembers what was worked out from a message for as long as the message lives.

Each request repeats the whole history, so anything done per message and per request is quadratic in a thread.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")
M = TypeVar("M", bound=BaseMessage)


class Memo(Generic[T]):
    """A value must not refer to its own message, or neither is ever freed."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[BaseMessage], object, T]] = {}

    def get(self, message: BaseMessage, inputs: object, work_out: Callable[[], T]) -> T:
        """Give a cached value, or make it. `inputs` is all else that the value depends on."""
        key = id(message)
        entry = self._entries.get(key)
        if entry is None or entry[1] != inputs:
            watch = weakref.ref(message, lambda _: self._entries.pop(key, None))
            entry = self._entries[key] = (watch, inputs, work_out())
        return entry[2]


def exchanges(messages: Sequence[M]) -> Iterator[Sequence[M]]:
    """The opening messages, which may be none; then each reply with all that follows it."""
    start = 0
    for index, message in enumerate(messages):
        if message.type == "ai":
            yield messages[start:index]
            start = index
    yield messages[start:]


def each_exchange(
    memo: Memo[list[T]], replies: Sequence[Sequence[M]], convert: Callable[[Sequence[M]], list[T]]
) -> list[T]:
    """Convert each exchange once, and join the results."""
    converted: list[T] = []
    for exchange in replies:
        converted += memo.get(exchange[0], exchange[1:], lambda: convert(exchange))  # noqa: B023 - called at once
    return converted
