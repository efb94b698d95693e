"""What a review asks of the disk: which secret files an argument names, or a recursive search would reach."""

import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.policy.shell.syntax import Uncovered

MAX_ROUNDS = 12
MAX_NAMES = 200_001  # more than a review will look through

Question = tuple[str, str]  # `listdir` or a function of `os.path`, and a path
Look = Callable[[list[Question], int], list[Any]]
IsSecret = Callable[[str], bool]
T = TypeVar("T")

# The answers so far, and the questions that have none yet.
_remote: ContextVar[tuple[dict[Question, Any], set[Question]] | None] = ContextVar("remote", default=None)
MAX_WORK = 200_000
_PATH_MAX = 4096
# These lead elsewhere for the shell than for us, so they can't be resolved here.
_PROCESS_LINK = re.compile(r"/+(proc/[^/]+/(cwd|root|fd|mem|task)(/|$)|dev/fd/[^/]+/)")


def on_remote_disk(look: Look, review: Callable[[], T]) -> T:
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
    raise Uncovered("goes through too many folders to check")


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


class WorkBudget:
    """Bounds one review's work: a unit is a folder entry, or a character of an expanded word."""

    def __init__(self) -> None:
        self.left = MAX_WORK

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise Uncovered(
                "covers too many files or cases to check", "narrow it, or use the grep and glob tools"
            )


@frozen
class FolderSearch:
    """A folder whose files a command reads without naming them."""

    root: str
    follows_links: bool = True
    visits: Callable[[str, bool], bool] = lambda path, is_folder: True


def entries(folder: str, budget: WorkBudget) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                budget.spend(1)
                yield entry
    except OSError:
        return  # what we can't list, the command can't either


def names_in(folder: str, budget: WorkBudget) -> list[str]:
    if not is_remote():
        return [entry.name for entry in entries(folder, budget)]
    names = listdir(folder)
    budget.spend(len(names))
    return names


def leads_to_secret(path: str, cwd: str, is_secret: IsSecret = is_secret) -> bool:
    full = os.path.join(cwd, path)
    plain = os.path.normpath(full)
    return bool(_PROCESS_LINK.match(plain)) or is_secret(plain) or is_secret(realpath(full))


def secret_in(
    argument: str, cwd: str, home: str, budget: WorkBudget, is_secret: IsSecret = is_secret
) -> str | None:
    """Look in every place where programs take a path: `x`, `--file=x`, `-fx`, `@x`, `HEAD:x`, `a,x`."""
    if len(argument) > _PATH_MAX:
        return None
    starts = {0, *(match.end() for match in re.finditer("[=:@,]", argument))}
    if cluster := re.match("-[A-Za-z0-9]+", argument):
        starts.update(range(2, cluster.end() + 1))
    for start in sorted(starts, reverse=True):
        path = argument[start:]
        budget.spend(5 + path.count("/"))
        path = home + path[1:] if path.startswith("~/") else path
        is_prose = " " in path and not lexists(os.path.join(cwd, path))  # -m "Ignore .env"
        if path and not is_prose and leads_to_secret(path, cwd, is_secret):
            return path
    return None


def secret_under(
    search: FolderSearch, cwd: str, budget: WorkBudget, is_secret: IsSecret = is_secret
) -> str | None:
    pending, seen = [os.path.join(cwd, search.root)], set()
    if is_remote():
        if isdir(pending[0]):
            raise Uncovered("reads a whole folder, which can't be checked in a sandbox", "use the grep tool")
        return None
    while pending:
        folder = realpath(pending.pop())
        if folder in seen:
            continue
        seen.add(folder)
        for entry in entries(folder, budget):
            is_link = entry.is_symlink()
            if is_link and not search.follows_links:
                continue
            is_folder = isdir(entry.path) if is_link else entry.is_dir()
            if not search.visits(entry.path, is_folder):
                continue
            if is_folder:
                pending.append(entry.path)
            elif leads_to_secret(entry.path, cwd, is_secret) if is_link else is_secret(entry.path):
                return os.path.relpath(entry.path, cwd)
    return None


def ancestors(folder: str) -> list[str]:
    """The folder and those above it, nearest first."""
    folders = [realpath(folder)]
    while folders[-1] != "/":
        folders.append(os.path.dirname(folders[-1]))
    return folders


def repository_of(folder: str) -> str | None:
    return next((above for above in ancestors(folder) if exists(os.path.join(above, ".git"))), None)
