"""PostgreSQL, shared by any number of machines. Heartbeats tell who is alive; work waits out restarts."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import uuid4

import psycopg
import sqlalchemy as sa
from langgraph.store.base import Op, Result
from langgraph.store.postgres import PostgresStore
from psycopg import sql
from psycopg.rows import dict_row
from sqlalchemy.dialects.postgresql import insert

from benthic.base.errors import BenthicError
from benthic.db.engines import OUTAGE_SECONDS, postgres_engine, postgres_url
from benthic.server import limits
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
from benthic.server.storage.tables import replicas
from benthic.web.errors import Invalid, Unavailable
from benthic.web.logs import log

BEAT_SECONDS = 1.0
# After an outage, the others get this long to be heard from again.
AMNESTY_SECONDS = 5.0
NEWS_EVERY_SECONDS = 0.025
NEWS_PER_MESSAGE = 200  # a message holds 8,000 bytes

# The database's clock, so that those of the machines don't matter.
_NOW = sa.func.timezone("UTC", sa.func.now(), type_=sa.DateTime)
_SILENCE = timedelta(seconds=limits.REPLICA_SILENT_SECONDS)
_END_SESSIONS = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = :name"
)
CONNECTIONS = 8
RETRY_SECONDS = 0.25
RACES = 10
_STORE_SETUP_LOCK = 0x6D6462
# SQLSTATE prefixes. A race is a deadlock, or a key that another transaction made or removed first.
_RACE = ("40", "23503", "23505")
_AWAY = ("08", "57P", "25P03", "53300")


def session_name(replica: str) -> str:
    return f"benthic-{replica}"


class NetworkReplicas(Replicas):
    """Replicas known by heartbeats. It has its own connections: a frozen replica may block the others."""

    def __init__(self, me: str, pool: sa.Engine, channel: str) -> None:
        self.me = me
        self._pool = pool
        self._channel = channel
        self._untold: set[str] = set()
        self._has_news = asyncio.Event()
        self._closed = threading.Event()
        self._last_beat = self._in_touch_since = time.monotonic()
        self._beat(_NOW)
        # In a thread, so that a node that blocks the event loop doesn't get its replica taken for dead.
        self._beating = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self._beating.start()

    def _beat(self, moment: Any) -> None:
        row = insert(replicas).values(replica_id=self.me, seen_at=moment)
        with self._pool.connect() as db:
            db.execute(row.on_conflict_do_update(index_elements=["replica_id"], set_={"seen_at": moment}))

    def _keep_beating(self) -> None:
        while not self._closed.wait(BEAT_SECONDS):
            with suppress(sa.exc.SQLAlchemyError):
                self._beat(_NOW)
                if not self._is_in_touch():
                    self._in_touch_since = time.monotonic()
                self._last_beat = time.monotonic()

    def _is_in_touch(self) -> bool:
        return time.monotonic() - self._last_beat < 3 * BEAT_SECONDS

    async def liveness(self) -> Liveness | None:
        if not self._is_in_touch():
            return None
        with suppress(sa.exc.OperationalError):
            return await asyncio.to_thread(self._read_liveness)
        return None

    def _read_liveness(self) -> Liveness | None:
        liveness = Liveness({self.me}, set())
        query = sa.select(replicas.c.replica_id, replicas.c.seen_at < _NOW - _SILENCE)
        with self._pool.connect() as db:
            for replica, is_silent in db.execute(query.where(replicas.c.replica_id != self.me)):
                (liveness.dead if is_silent else liveness.alive).add(replica)
            if liveness.dead and time.monotonic() - self._in_touch_since < AMNESTY_SECONDS:
                return None
            for replica in liveness.dead:
                # A frozen one keeps its locks until its sessions end.
                with suppress(sa.exc.ProgrammingError):  # it runs as another role
                    db.execute(_END_SESSIONS, {"name": session_name(replica)})
        return liveness

    async def forget(self, replica: str) -> None:
        def delete() -> None:
            silent = replicas.c.replica_id == replica, replicas.c.seen_at < _NOW - _SILENCE
            with self._pool.connect() as db:
                db.execute(replicas.delete().where(*silent))

        await asyncio.to_thread(delete)

    def tell(self, notification: str) -> None:
        self._untold.add(notification)
        self._has_news.set()

    async def listen(self, hear: Callable[[str], None]) -> None:
        await asyncio.gather(self._send_news(), self._receive_news(hear))

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        _, keywords = self._pool.dialect.create_connect_args(self._pool.url)
        settings = {name: value for name, value in keywords.items() if name != "context"}
        return await psycopg.AsyncConnection.connect(autocommit=True, **settings)

    async def _send_news(self) -> None:
        """Apart from the transactions that it is about, whose commits NOTIFY would make take turns."""
        while True:
            with suppress(psycopg.Error):
                async with await self._connect() as connection:
                    while await self._has_news.wait():
                        batch = [self._untold.pop() for _ in range(min(len(self._untold), NEWS_PER_MESSAGE))]
                        if not self._untold:
                            self._has_news.clear()
                        message = " ".join([self.me, *batch])
                        await connection.execute("SELECT pg_notify(%s, %s)", (self._channel, message))
                        await asyncio.sleep(NEWS_EVERY_SECONDS)
            self._untold = {ANYTHING}
            await asyncio.sleep(BEAT_SECONDS)

    async def _receive_news(self, hear: Callable[[str], None]) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await self._connect() as connection:
                    await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._channel)))
                    hear(ANYTHING)
                    async for message in connection.notifies():
                        sender, *batch = message.payload.split(" ")
                        if sender != self.me:
                            for notification in batch:
                                hear(notification)
            await asyncio.sleep(BEAT_SECONDS)

    def close(self) -> None:
        """Leaves a row that has long been silent, so that another replica tidies up at once."""
        self._closed.set()
        self._beating.join(BEAT_SECONDS)
        with suppress(sa.exc.SQLAlchemyError):
            self._beat(_NOW - 2 * _SILENCE)


@contextmanager
def postgres_backend(text: str, index: Any, ttl: Any) -> Iterator[Backend]:
    me = uuid4().hex
    named = postgres_url(text).update_query_dict({"application_name": session_name(me)})
    url = named.set(drivername="postgresql").render_as_string(hide_password=False)
    with ExitStack() as stack:

        def pool(size: int, **options: Any) -> sa.Engine:
            engine = postgres_engine(url, idle_seconds=5, pool_size=size, max_overflow=size, **options)
            stack.callback(engine.dispose)
            return engine

        database = stack.enter_context(closing(PostgresDatabase(pool(CONNECTIONS, **JSON_OPTIONS))))
        store_pool = pool(2, isolation_level="AUTOCOMMIT", pool_pre_ping=True)
        try:
            database.run_blocking(upgrade)
            store = PostgresItems(store_pool, index, ttl)
            schema = database.run_blocking(lambda db: db.scalar(sa.func.current_schema()))
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            cause = " ".join(str(getattr(error, "orig", error)).partition("\nLINE")[0].split())
            raise BenthicError(f"Can't set up the tables in PostgreSQL: {cause}") from error
        replicas = NetworkReplicas(me, pool(2, isolation_level="AUTOCOMMIT"), f"benthic_{schema}"[:63])
        stack.callback(replicas.close)
        engine_config = {
            "system_database_url": url,
            "system_database_engine": pool(4),
            "dbos_system_schema": "dbos" if schema == "public" else f"{schema}_dbos",
            "use_listen_notify": False,  # for DBOS's messages and streams, which we don't use
        }
        yield Backend(database, store, replicas, engine_config, store.sweep_ttl)


class _Retries:
    """Decides whether a transaction that failed goes again, and after how long."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + OUTAGE_SECONDS
        self._races = 0

    def pause_after(self, error: Exception) -> float:
        cause = getattr(error, "orig", error)
        state = getattr(cause, "sqlstate", None) or ""
        if isinstance(cause, psycopg.DataError):
            raise Invalid(f"PostgreSQL can't hold this value: {str(cause).splitlines()[0]}.") from error
        if state.startswith(_RACE) and self._races < RACES:
            self._races += 1
            return 0
        if not _is_away(cause):
            raise error
        if time.monotonic() > self._deadline:
            raise Unavailable from error
        return RETRY_SECONDS


def _is_away(error: BaseException) -> bool:
    if not isinstance(error, psycopg.Error):
        return False
    return error.sqlstate.startswith(_AWAY) if error.sqlstate else isinstance(error, psycopg.OperationalError)


class PostgresDatabase(Database):
    is_remote = True

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database", self._keep_a_connection)
        self._searchers = ThreadPoolExecutor(SEARCHES_AT_ONCE, "search")
        self._local = threading.local()
        self._last_away = float("-inf")

    async def run(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        retries, once = _Retries(), partial(self._once, work, *args, **kwargs)
        threads = self._searchers if work in SEARCHES else self._threads
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(threads, once)
            except sa.exc.DBAPIError as error:
                await asyncio.sleep(retries.pause_after(error))

    def run_blocking(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        retries = _Retries()
        while True:
            try:
                return self._once(work, *args, **kwargs)
            except sa.exc.DBAPIError as error:
                time.sleep(retries.pause_after(error))

    def _once(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with self._connect() as connection, connection.begin():
                driver: Any = connection.connection.driver_connection
                driver.autocommit = work in UNWRAPPED
                if work in SEARCHES:  # a plan made for any owner at all would read every row for a rare one
                    driver.execute("SET LOCAL plan_cache_mode = force_custom_plan")
                return work(connection, *args, **kwargs)
        except sa.exc.DBAPIError as error:
            if error.orig and _is_away(error.orig):
                before, self._last_away = self._last_away, time.monotonic()
                if self._last_away - before > 5:
                    log("database unreachable", level=logging.WARNING, cause=str(error.orig).splitlines()[0])
            raise

    def _keep_a_connection(self) -> None:
        self._local.connection = None

    def _connect(self) -> AbstractContextManager[sa.Connection]:
        """Our own threads each keep one, which reconnects by itself."""
        if not hasattr(self._local, "connection"):
            return self._engine.connect()
        self._local.connection = self._local.connection or self._engine.connect()
        return nullcontext(self._local.connection)

    def blames_outage(self, error: BaseException, since: float) -> bool:
        cause: BaseException | None = error
        while cause and not _is_away(cause):
            cause = cause.__cause__
        return bool(cause) and self._last_away >= since

    def close(self) -> None:
        for threads in (self._threads, self._searchers):
            threads.shutdown(wait=False, cancel_futures=True)


class PostgresItems(PostgresStore):
    def __init__(self, pool: sa.Engine, index: Any, ttl: Any) -> None:
        self._pool = pool
        super().__init__(None, index=index, ttl=ttl)  # type: ignore[arg-type]
        with self._cursor() as turn:
            # Waiting in a statement would deadlock with the holder's CREATE INDEX CONCURRENTLY.
            while not turn.execute(f"SELECT 1 WHERE pg_try_advisory_lock({_STORE_SETUP_LOCK})").fetchone():
                time.sleep(RETRY_SECONDS)
            self.setup()
            turn.execute(f"SELECT pg_advisory_unlock({_STORE_SETUP_LOCK})")

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Any]:
        """From our own pool, which replaces the connections that a restart broke."""
        with self._pool.connect() as pooled, ExitStack() as stack:
            connection: Any = pooled.connection.driver_connection
            if pipeline:
                stack.enter_context(connection.pipeline())
            yield stack.enter_context(connection.cursor(binary=True, row_factory=dict_row))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        retries, listed = _Retries(), list(ops)
        while True:
            try:
                return super().batch(listed)
            except (sa.exc.DBAPIError, psycopg.Error) as error:
                time.sleep(retries.pause_after(error))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))
