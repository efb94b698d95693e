"""SQLite files in a data folder, shared by the processes of one machine."""

import asyncio
import fcntl
import math
import operator
import sqlite3
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from langgraph.store.base import Op, Result
from langgraph.store.sqlite import SqliteStore

from benthic.base.errors import BenthicError
from benthic.base.storage import locked, set_up
from benthic.db.engines import connect
from benthic.server.storage.database import (
    ANYTHING,
    JSON_OPTIONS,
    SEARCHES,
    SEARCHES_AT_ONCE,
    UNWRAPPED,
    Backend,
    Database,
    Liveness,
    P,
    Replicas,
    T,
    Work,
    upgrade,
)
from benthic.server.storage.filters import SQLITE_FUNCTIONS

STORE_FORMAT = 1
POLL_SECONDS = 0.05


@contextmanager
def sqlite_backend(folder: Path, index: Any, ttl: Any) -> Iterator[Backend]:
    with ExitStack() as stack:
        with locked(folder / "setup.lock"):
            database = stack.enter_context(closing(SqliteDatabase(folder / "server.db")))
            store = SqliteItems(folder / "store.db", index, ttl)
            stack.callback(store.conn.close)
            connect(folder / "engine.db").close()
        replicas = stack.enter_context(closing(LocalReplicas(folder / "replicas", database)))
        url = f"sqlite:///{folder / 'engine.db'}"
        opener = partial(connect, folder / "engine.db", isolation_level="IMMEDIATE")
        # With one connection, threads queue for it. With more, they sleep in SQLite's busy handler.
        pool = sa.create_engine(url, creator=opener, pool_size=1, max_overflow=0)
        engine_config = {"system_database_url": url, "system_database_engine": pool}
        yield Backend(database, store, replicas, engine_config, store.sweep_ttl)


@contextmanager
def claim_folder(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """A second server on a folder is a mistake unless both expect it: each would take the other's runs."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "server.lock").touch()
    except OSError as error:
        raise BenthicError(f"Can't keep data in {folder}: {error.strerror}. Pass another --data.") from error
    busy = f"Another server is using {folder}. Stop it, or pass another --data."
    with locked(folder / "server.lock", busy, shared=shared):
        yield


def _open(file: Path) -> sqlite3.Connection:
    connection = connect(file, isolation_level=None)
    for name, function in SQLITE_FUNCTIONS.items():
        connection.create_function(name, 2, function, deterministic=True)
    return connection


class SqliteDatabase(Database):
    def __init__(self, file: Path) -> None:
        engine = partial(sa.create_engine, "sqlite://", hide_parameters=True, **JSON_OPTIONS)
        self._raw = _open(file)
        self._engine = engine(creator=lambda: self._raw, poolclass=sa.StaticPool)
        self._connection = self._engine.connect()
        self._turn = threading.Lock()
        self._readers = engine(creator=partial(_open, file), poolclass=sa.QueuePool)
        self._searchers = ThreadPoolExecutor(SEARCHES_AT_ONCE, "search")
        self.run_blocking(upgrade)

    async def run(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a transaction on the loop: on a local file, that beats a hop to a thread."""
        if work not in SEARCHES:
            return self.run_blocking(work, *args, **kwargs)

        def search() -> T:
            with self._readers.connect() as reader:
                return work(reader, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._searchers, search)

    def run_blocking(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._turn, self._connection.begin():
            # The driver would begin only at the first write, after another process may have changed things.
            if work not in UNWRAPPED:
                self._raw.execute("BEGIN IMMEDIATE")
            return work(self._connection, *args, **kwargs)

    def version(self) -> int:
        """Changes when another process commits."""
        with self._turn:
            return int(self._raw.execute("PRAGMA data_version").fetchone()[0])

    def close(self) -> None:
        self._searchers.shutdown(cancel_futures=True)
        self._readers.dispose()
        with self._turn:
            self._connection.close()
            self._engine.dispose()


class WithoutExtensions(sqlite3.Connection):
    """Stands in for the sqlite-vec extension, on a Python whose SQLite can't load one, as pyenv's.

    It gives LangGraph's store the one function that it loads the extension for.
    """

    def enable_load_extension(self, enable: bool, /) -> None:
        pass

    def load_extension(self, name: str, /, **_: object) -> None:
        self.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)


def _cosine_distance(packed: bytes, other_packed: bytes) -> float:
    one, other = array("f", packed), array("f", other_packed)
    if len(one) != len(other):
        raise ValueError("The vectors differ in length.")
    lengths = math.hypot(*one) * math.hypot(*other)
    product: float = sum(map(operator.mul, one, other))
    return 1 - product / lengths if lengths else 1


class SqliteItems(SqliteStore):
    def __init__(self, file: Path, index: Any, ttl: Any) -> None:
        kind = sqlite3.Connection if hasattr(sqlite3.Connection, "load_extension") else WithoutExtensions
        super().__init__(connect(file, isolation_level=None, factory=kind), index=index, ttl=ttl)
        set_up(self.conn, file, STORE_FORMAT)
        self.setup()

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        """The stock one fails at once if another process writes between its read and its write."""
        with self.lock, self.conn, closing(self.conn.cursor()) as cursor:
            cursor.execute("BEGIN IMMEDIATE")
            yield cursor

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        # In a thread, since an index calls an embedding model.
        return await asyncio.to_thread(self.batch, list(ops))


class LocalReplicas(Replicas):
    """Replicas on one machine. Each locks a file, which the system frees the moment it dies."""

    def __init__(self, folder: Path, database: SqliteDatabase) -> None:
        self.me = uuid4().hex
        self._folder = folder
        self._database = database
        folder.mkdir(exist_ok=True)
        self._lock = (folder / f"{self.me}.new").open("w")
        fcntl.lockf(self._lock, fcntl.LOCK_EX)  # unlike flock, not inherited by a tool that forks
        Path(self._lock.name).rename(folder / f"{self.me}.lock")

    async def liveness(self) -> Liveness:
        liveness = Liveness({self.me}, set())
        for file in self._folder.glob("*.lock"):
            if file.stem != self.me:
                (liveness.alive if _is_locked(file) else liveness.dead).add(file.stem)
        return liveness

    async def forget(self, replica: str) -> None:
        (self._folder / f"{replica}.lock").unlink(missing_ok=True)

    def tell(self, notification: str) -> None:
        """The others notice the commit itself."""

    async def listen(self, hear: Callable[[str], None]) -> None:
        seen = self._database.version()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if seen != (seen := self._database.version()):
                hear(ANYTHING)

    def close(self) -> None:
        self._lock.close()


def _is_locked(file: Path) -> bool:
    try:
        with file.open() as opened:
            fcntl.lockf(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False
