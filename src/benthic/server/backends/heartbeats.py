"""Replicas on PostgreSQL: heartbeats tell who is alive, and NOTIFY carries notifications."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import sql
from sqlalchemy.dialects.postgresql import insert

from benthic.server import limits
from benthic.server.backends.backend import ANYTHING, Liveness, Replicas
from benthic.server.storage.tables import replicas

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


def session_name(replica: str) -> str:
    return f"benthic-{replica}"


class NetworkReplicas(Replicas):
    """On connections and threads of its own: the others may all be waiting for a frozen replica's locks."""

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
                        for notification in batch if sender != self.me else ():
                            hear(notification)
            await asyncio.sleep(BEAT_SECONDS)

    def close(self) -> None:
        """Leaves a row that has long been silent, so that another replica tidies up at once."""
        self._closed.set()
        self._beating.join(BEAT_SECONDS)
        with suppress(sa.exc.SQLAlchemyError):
            self._beat(_NOW - 2 * _SILENCE)
