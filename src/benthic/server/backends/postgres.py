"""PostgreSQL, shared by any number of machines. Work waits for it while it restarts."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any
from uuid import uuid4

import psycopg
import sqlalchemy as sa
from langgraph.store.base import Op, Result
from langgraph.store.postgres import PostgresStore
from psycopg.rows import dict_row

from benthic.base.errors import BenthicError
from benthic.db.engines import OUTAGE_SECONDS, postgres_engine, postgres_url
from benthic.server.backends.backend import Backend
from benthic.server.backends.heartbeats import NetworkReplicas, session_name
from benthic.server.storage.database import JSON_OPTIONS, UNWRAPPED, Database, P, T, Work, upgrade
from benthic.web.errors import Invalid, Unavailable
from benthic.web.logs import log

CONNECTIONS = 8
RETRY_SECONDS = 0.25
RACES = 10
_STORE_SETUP_LOCK = 0x6D6462
# SQLSTATE prefixes. A race is a deadlock, or a key that another transaction made or removed first.
_RACE = ("40", "23503", "23505")
_AWAY = ("08", "57P", "25P03", "53300")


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
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._threads = ThreadPoolExecutor(CONNECTIONS, "database", self._keep_a_connection)
        self._local = threading.local()
        self._last_away = float("-inf")

    async def run(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        retries, once = _Retries(), partial(self._once, work, *args, **kwargs)
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, once)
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
        self._threads.shutdown(wait=False, cancel_futures=True)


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
