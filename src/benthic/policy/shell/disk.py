"""What a review asks of the disk that the command will run on: this machine's, or a sandbox's."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

MAX_ROUNDS = 12
MAX_NAMES = 200_001  # more than a review will look through

Question = tuple[str, str]  # `listdir` or a function of `os.path`, and a path
Look = Callable[[list[Question], int], list[Any]]
T = TypeVar("T")

# The answers so far, and the questions that have none yet.
_remote: ContextVar[tuple[dict[Question, Any], set[Question]] | None] = ContextVar("remote", default=None)


def on_remote_disk(look: Look, review: Callable[[], T]) -> T | None:
    """Repeat `review` until none of its answers was a guess, with one round trip between the tries."""
    answers: dict[Question, Any] = {}
    for _ in range(MAX_ROUNDS):
        unanswered: set[Question] = set()
        token = _remote.set((answers, unanswered))
        try:
            outcome = review()
        finally:
            _remote.reset(token)
        if not unanswered:
            return outcome
        questions = list(unanswered)
        answers.update(zip(questions, look(questions, MAX_NAMES), strict=True))
    return None


def is_remote() -> bool:
    return _remote.get() is not None


def _ask(function: Callable[[str], T], path: str, guess: T) -> T:
    remote = _remote.get()
    if remote is None:
        return function(path)
    answers, unanswered = remote
    question = (function.__name__, path)
    if question not in answers:
        unanswered.add(question)
    answer: T = answers.get(question, guess)
    return answer


def realpath(path: str) -> str:
    return _ask(os.path.realpath, path, os.path.normpath(path))


def lexists(path: str) -> bool:
    return _ask(os.path.lexists, path, False)


def exists(path: str) -> bool:
    return _ask(os.path.exists, path, False)


def isfile(path: str) -> bool:
    return _ask(os.path.isfile, path, False)


def isdir(path: str) -> bool:
    return _ask(os.path.isdir, path, False)


def listdir(folder: str) -> list[str]:
    return _ask(os.listdir, folder, [])
