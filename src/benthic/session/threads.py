"""Threads on disk: one small index for listing and search, and a folder for each thread's steps and logs.

Separate folders mean that runs never wait for each other, and that deleting a thread frees its space.
"""

import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.storage import locked, open_sqlite, set_up, storage_error
from benthic.base.text import one_line
from benthic.knowledge import ranking
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths

FORMAT_VERSION = 1
# Trigrams find parts of identifiers, and text in languages that don't put spaces between words.
_TABLES = """
CREATE TABLE threads (
    id TEXT PRIMARY KEY, project TEXT NOT NULL, cwd TEXT NOT NULL, agent TEXT NOT NULL,
    model TEXT NOT NULL, sandbox TEXT NOT NULL, title TEXT NOT NULL,
    created REAL NOT NULL, updated REAL NOT NULL);
CREATE INDEX threads_by_project ON threads (project, updated);
CREATE INDEX threads_by_time ON threads (updated);
CREATE VIRTUAL TABLE said USING fts5 (text, thread_id UNINDEXED, tokenize = 'trigram')
"""
_INDEXED_CHARACTERS = 20_000  # of each message
_TITLE_CHARACTERS = 120
_CANDIDATE_MESSAGES = 200
_RECALLED_THREADS = 4
_RECALLED_CHARACTERS = 700  # of each message


@frozen
class Thread:
    id: str
    project: str
    cwd: str
    agent: str
    model: str
    sandbox: str = ""  # the kind of remote sandbox that it last worked in
    title: str = ""
    created: float = 0
    updated: float = 0

    @classmethod
    def new(cls, settings: Settings, model: str, thread_id: str | None = None) -> "Thread":
        project, thread_id = settings.project, thread_id or secrets.token_hex(6)
        return cls(thread_id, str(project.root), str(project.user_cwd), settings.agent_name, model)


@frozen
class ThreadMatch:
    thread: Thread
    excerpt: str


class ThreadStore:
    def __init__(self, paths: UserPaths) -> None:
        self._paths = paths

    def folder(self, thread_id: str) -> Path:
        return self._paths.thread(thread_id)

    def claim(self, thread_id: str) -> AbstractContextManager[object]:
        """Become the thread's only writer, until the context or this process ends."""
        self._paths.make_state()
        self.folder(thread_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        busy = f"Thread {thread_id} is in use by another run. Wait for that one, or end it."
        return locked(self.folder(thread_id) / "lock", busy)

    def record(self, thread: Thread, text: str) -> Thread:
        """Note something that was said. The first call lists the thread, and titles it if it has no name."""
        now, thread = time.time(), replace(thread, title=thread.title or one_line(text, _TITLE_CHARACTERS))
        row = (*astuple(thread)[:7], now, now)
        with self._index() as index:
            index.execute(
                "INSERT INTO threads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE "
                "SET updated = excluded.updated, model = excluded.model, sandbox = excluded.sandbox",
                row,
            )
            index.execute("INSERT INTO said VALUES (?, ?)", (text[:_INDEXED_CHARACTERS], thread.id))
        return thread

    def rename(self, thread: Thread, name: str) -> Thread:
        """Give a thread a title. One that isn't listed yet keeps it for its first `record`."""
        title = one_line(name, _TITLE_CHARACTERS)
        with self._index() as index:
            if index.execute("UPDATE threads SET title = ? WHERE id = ?", (title, thread.id)).rowcount:
                index.execute("INSERT INTO said VALUES (?, ?)", (title, thread.id))
        return replace(thread, title=title)

    def fork(self, thread: Thread, name: str) -> Thread:
        """Copy a thread, between its turns."""
        fork = replace(thread, id=secrets.token_hex(6), title="")
        steps, copy = (self.folder(each.id) / "steps.db" for each in (thread, fork))
        with self.claim(fork.id):
            try:
                with closing(open_sqlite(steps)) as old, closing(open_sqlite(copy)) as new, new:
                    old.backup(new)
                    for table in ("checkpoints", "writes"):
                        new.execute(f"UPDATE {table} SET thread_id = ?", (fork.id,))
            except sqlite3.Error as error:
                shutil.rmtree(self.folder(fork.id))
                raise storage_error(copy, error) from error
            for notes in self.folder(thread.id).glob("*.txt"):  # what the model has yet to be told
                shutil.copy(notes, self.folder(fork.id))
        with self._index() as index:
            index.execute(
                "INSERT INTO said SELECT text, ? FROM said WHERE thread_id = ?", (fork.id, thread.id)
            )
        return self.record(fork, name or f"Fork of {thread.title}")

    def recent(
        self, *, project: Path | None = None, agent: str | None = None, limit: int = 20
    ) -> list[Thread]:
        with self._index() as index:
            rows = index.execute(
                "SELECT * FROM threads WHERE (:project IS NULL OR project = :project) "
                "AND (:agent IS NULL OR agent = :agent) ORDER BY updated DESC LIMIT :limit",
                {"project": project and str(project), "agent": agent, "limit": limit},
            )
            return [Thread(*row) for row in rows]

    def search(self, text: str, *, project: Path | None = None, limit: int = 20) -> list[ThreadMatch]:
        """Threads in which one message holds every word of the text, newest first."""
        words = text.replace("\0", " ").lower().split()[:20]
        if not words:
            return []
        # The index can't look up fewer than three characters; shorter words are checked row by row.
        phrases = " ".join('"' + word.replace('"', '""') + '"' for word in words if len(word) >= 3)
        tests = [("said MATCH ?", phrases)] if phrases else []
        tests += [("instr(lower(said.text), ?)", word) for word in words if len(word) < 3]
        tests += [("threads.project = ?", str(project))] if project else []
        with self._index() as index:
            rows = index.execute(
                "SELECT threads.*, min(said.rowid) FROM said JOIN threads ON threads.id = said.thread_id "
                f"WHERE {' AND '.join(test for test, _ in tests)} "
                "GROUP BY threads.id ORDER BY updated DESC LIMIT ?",
                [*(value for _, value in tests), limit],
            ).fetchall()
            texts = [
                index.execute("SELECT text FROM said WHERE rowid = ?", row[-1:]).fetchone()[0] for row in rows
            ]
        return [
            ThreadMatch(Thread(*row[:-1]), _excerpt(said, words[0]))
            for row, said in zip(rows, texts, strict=True)
        ]

    def recall(self, current: Thread, query: str) -> list[str]:
        """Find the passages of the agent's other threads in this project that best fit any of the words."""
        terms = ranking.terms_of(query)
        indexed = " OR ".join(f'"{term}"' for term in terms if len(term) >= 3)
        # With only words too short for the index, the newest messages are searched.
        test, order = ("said MATCH :words", "said.rank") if indexed else ("1", "said.rowid DESC")
        with self._index() as index:
            rows = index.execute(
                "SELECT said.rowid, said.text, threads.* FROM said JOIN threads ON id = said.thread_id "
                f"WHERE {test} AND project = :project AND agent = :agent AND id != :id "
                f"ORDER BY {order} LIMIT {_CANDIDATE_MESSAGES}",
                asdict(current) | {"words": indexed},
            ).fetchall()
            best: dict[Thread, int] = {}
            for position in ranking.rank([row[1] for row in rows], terms):
                best.setdefault(Thread(*rows[position][2:]), rows[position][0])
            return [_recalled(index, *found, terms) for found in list(best.items())[:_RECALLED_THREADS]]

    def find(self, id_or_prefix: str) -> Thread:
        """Find a thread by its ID, or else the only one whose ID starts so or that has this title."""
        prefix = id_or_prefix.strip().lower()
        with self._index() as index:
            by_id = index.execute(
                "SELECT * FROM threads WHERE instr(id, ?) = 1 LIMIT 5", (prefix,)
            ).fetchall()
            titled = "SELECT * FROM threads WHERE title = ? COLLATE NOCASE ORDER BY updated DESC LIMIT 5"
            by_title = index.execute(titled, (one_line(id_or_prefix),)).fetchall()
        found = {row[0]: Thread(*row) for row in (*by_id, *by_title)}
        if not found or not prefix:
            raise BenthicError(f"There is no thread {id_or_prefix!r}. See `dcode threads list`.")
        if prefix in found:
            return found[prefix]
        if len(found) > 1:
            how = " or ".join(way for way, rows in (("start with", by_id), ("are called", by_title)) if rows)
            raise BenthicError(f"Several threads {how} {prefix!r}: {', '.join(found)}.")
        return found.popitem()[1]

    def delete(self, thread: Thread) -> None:
        with self.claim(thread.id), self._index() as index:
            index.execute("PRAGMA secure_delete = ON")
            index.execute("DELETE FROM threads WHERE id = ?", (thread.id,))
            index.execute("DELETE FROM said WHERE thread_id = ?", (thread.id,))
            index.execute("INSERT INTO said (said) VALUES ('optimize')")  # drops its words from the index too
            shutil.rmtree(self.folder(thread.id))

    @contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        file = self._paths.make_state() / "threads.db"
        try:
            with closing(open_sqlite(file)) as index:
                set_up(index, file, FORMAT_VERSION, _TABLES, "PRAGMA auto_vacuum = FULL")
                with index:
                    yield index
        except sqlite3.Error as error:
            raise storage_error(file, error) from error
        except UnicodeEncodeError as error:
            shown = one_line(error.object)
            raise BenthicError(f"{shown} is not UTF-8, which threads need. Retype or rename it.") from error


def _excerpt(text: str, word: str) -> str:
    start = max(0, text.lower().find(word) - 40)
    return ("…" if start > 0 else "") + one_line(text[start:], 160)


def _recalled(index: sqlite3.Connection, thread: Thread, row: int, terms: list[str]) -> str:
    """The message and the one after it, which is often the answer."""
    messages = index.execute(
        "SELECT text FROM said WHERE rowid >= ? AND thread_id = ? ORDER BY rowid LIMIT 2", (row, thread.id)
    )
    date = time.strftime("%Y-%m-%d", time.localtime(thread.updated))
    passages = "\n--\n".join(ranking.passage(text, terms, _RECALLED_CHARACTERS) for (text,) in messages)
    return f"Conversation {thread.id} of {date}, titled {thread.title!r}:\n{passages}"
