"""A mount can't protect a link or a path that doesn't exist yet, so those are checked after each command."""

import os
import stat
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

from benthic.base.text import one_line
from benthic.confine.policy import Policy, enclosing
from benthic.confine.repositories import could_run_code


class PostCommandCheck:
    """Made before the command starts. It deletes nothing that a command wrote."""

    def __init__(self, policy: Policy, repositories: Sequence[str], config: Sequence[str]) -> None:
        self._policy = policy
        self._repositories = set(repositories)
        self._absent = [path for path in config if not os.path.lexists(path)]
        self._links = {path: target for path in (*repositories, *config) if (target := _target(path))}
        self._masked = [
            path
            for path in policy.hidden_files
            if enclosing(path, policy.writable) and not _is_placeholder(path)
        ]

    def settle(self, repositories: Iterable[str]) -> list[str]:
        """Returns what the model and the user should know."""
        for path in filter(_is_placeholder, self._masked):  # deleted just as the sandbox started
            with suppress(OSError):
                os.unlink(path)
        remarks = [
            f"{_named(path)} is new. Coding agents may run what it names, so the user should read it."
            for path in filter(os.path.lexists, self._absent)
        ]
        remarks += [_set_aside(path, link) for path, link in self._links.items() if _target(path) != link]
        return remarks + [
            _set_aside(path, None)
            for path in repositories
            if path not in self._repositories and could_run_code(path, self._policy.read_only)
        ]


def _set_aside(path: str, link: str | None) -> str:
    remark = f"{_named(path)} was made or changed in a way that could run code outside the sandbox."
    try:
        if os.path.lexists(path):
            aside = f"{path}.disabled-{uuid.uuid4().hex[:6]}"
            os.rename(path, aside)
            remark += f" It was renamed to {_named(aside)}."
        if link:
            os.symlink(link, path)
            remark += " The link is back as it was."
    except OSError as error:
        remark += f" That could not be undone ({error.strerror}), so the user must check it."
    return remark


def _target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _is_placeholder(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_mode == stat.S_IFREG | 0o444 and status.st_size == 0


def _named(path: str) -> str:
    return one_line(path, 1000)
