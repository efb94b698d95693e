"""The Context Hub: named repos of text files, where each change is a commit."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Protocol

import sqlalchemy as sql

from benthic.base.errors import BenthicError
from benthic.db.engines import open_engine, wait_out_restarts

Changes = Mapping[str, str | None]  # None deletes
_TREES_KEPT = 64
_CONTENTION_SECONDS = 30
# Writers in one process take turns, so that only other processes can make them start again.
_TURNS = [threading.Lock() for _ in range(64)]


tables = sql.MetaData()

commits = sql.Table(
    "hub_commits",
    tables,
    sql.Column("repo", sql.Text, primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("hash", sql.Text, nullable=False, unique=True),
    sql.Column("created", sql.Double, nullable=False),
)
# A row is one version of one file. It belongs to the commits from `since` to just before `until`.
versions = sql.Table(
    "hub_files",
    tables,
    sql.Column("repo", sql.Text, primary_key=True),
    sql.Column("path", sql.Text, primary_key=True),
    sql.Column("since", sql.Integer, primary_key=True),
    sql.Column("until", sql.Integer),
    sql.Column("content", sql.Text, nullable=False),
    sql.Index("hub_files_in_use", "repo", "until"),
)
sandboxes = sql.Table(
    "managed_sandboxes",
    tables,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("vendor", sql.Text, nullable=False),
    sql.Column("key", sql.Text, unique=True),  # whose it is; empty until its setup has succeeded
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("used", sql.Double, nullable=False),
)


def open_database(url: str) -> sql.Engine:
    engine = open_engine(url, "benthic.hub:migrations", "managed_format")
    if engine.dialect.name == "postgresql":
        wait_out_restarts(engine)
    return engine


class CommitConflict(BenthicError):
    def __init__(self, repo: str) -> None:
        super().__init__(f"Context Hub conflict: the repo {repo} changed meanwhile. Try again.")


class NoSuchCommit(BenthicError):
    def __init__(self, repo: str, commit: str) -> None:
        super().__init__(f"The hub's repo {repo} has no commit {commit}.")


@dataclass(frozen=True)
class Tree:
    commit: str | None = None  # None for a repo with no commit
    files: Mapping[str, str] = field(default_factory=dict)


class Hub(Protocol):
    def read(self, repo: str, commit: str | None = None) -> Tree:
        """The files at a commit, by default the newest."""

    def commit(self, repo: str, changes: Changes, parent: str | None) -> str:
        """Store changes as a commit. Raises `CommitConflict` unless `parent` is the newest."""


def revise(hub: Hub, repo: str, change: Callable[[Mapping[str, str]], Changes]) -> str | None:
    """Commit `change(the newest files)`, calling it again after a lost race. Returns the commit."""
    deadline = time.monotonic() + _CONTENTION_SECONDS
    with _TURNS[hash(repo) % len(_TURNS)]:
        while True:
            tree = hub.read(repo)
            changes = {
                path: text for path, text in change(tree.files).items() if tree.files.get(path) != text
            }
            try:
                return hub.commit(repo, changes, tree.commit) if changes else tree.commit
            except CommitConflict:
                if time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.02))


class DatabaseHub:
    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine
        self._tree = lru_cache(_TREES_KEPT)(self._load)

    def read(self, repo: str, commit: str | None = None) -> Tree:
        with self._engine.connect() as connection:
            number, found = _find(connection, repo, commit)
        if commit and not found:
            raise NoSuchCommit(repo, commit)
        return self._tree(repo, number, found) if found else Tree()

    def commit(self, repo: str, changes: Changes, parent: str | None) -> str:
        with self._engine.connect() as connection:
            number, newest = _find(connection, repo, None)
        if newest != parent:
            raise CommitConflict(repo)
        number, name = number + 1, secrets.token_hex(20)
        try:
            with self._engine.begin() as connection:
                # Of two writers with one parent, the second breaks the primary key here.
                connection.execute(
                    commits.insert().values(repo=repo, number=number, hash=name, created=time.time())
                )
                for path, text in changes.items():
                    current = (versions.c.repo == repo, versions.c.path == path, versions.c.until.is_(None))
                    connection.execute(versions.update().where(*current).values(until=number))
                    if text is not None:
                        connection.execute(
                            versions.insert().values(repo=repo, path=path, since=number, content=text)
                        )
        except sql.exc.IntegrityError:
            raise CommitConflict(repo) from None
        return name

    def newest(self, repo: str) -> tuple[int, str | None]:
        """How many commits there are, and the last one."""
        with self._engine.connect() as connection:
            return _find(connection, repo, None)

    def delete(self, repo: str) -> None:
        with self._engine.begin() as connection:
            for table in (commits, versions):
                connection.execute(table.delete().where(table.c.repo == repo))

    def _load(self, repo: str, number: int, commit: str) -> Tree:
        files = sql.select(versions.c.path, versions.c.content).where(
            versions.c.repo == repo, versions.c.since <= number
        )
        # As two queries, so that each can use the index and pass over old versions.
        query = files.where(versions.c.until.is_(None)).union_all(files.where(versions.c.until > number))
        with self._engine.connect() as connection:
            return Tree(
                commit, MappingProxyType({row.path: row.content for row in connection.execute(query)})
            )


def _find(connection: sql.Connection, repo: str, commit: str | None) -> tuple[int, str | None]:
    query = sql.select(commits.c.number, commits.c.hash).where(commits.c.repo == repo)
    if commit:  # the start of a hash is enough
        query = query.where(commits.c.hash.between(commit, commit.ljust(40, "f")))
    row = connection.execute(query.order_by(commits.c.number.desc()).limit(1)).first()
    return (row.number, row.hash) if row else (0, None)
