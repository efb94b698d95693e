"""Opens a host's database, and runs transactions on it."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.db.postgres import migrate, postgres_engine
from benthic.host.folder import DataFolder
from benthic.server.storage.database import connect

P = ParamSpec("P")
T = TypeVar("T")
VERSION_TABLE = "host_format"


class Store:
    """`mda host keys` opens one beside the running host."""

    def __init__(self, folder: DataFolder, database_url: str | None) -> None:
        folder.make()
        file, marker = folder.path / "host.db", folder.path / "uses-postgresql"
        # With the wrong one, keys would be made that don't work, and deployments would seem to be gone.
        if database_url and file.exists():
            raise BenthicError(
                f"{folder.path} is a SQLite host's. Drop --database-url, or pass another --data."
            )
        if not database_url and marker.exists():
            raise BenthicError(f"{folder.path} is a PostgreSQL host's. Pass its --database-url.")
        if database_url:
            self.engine = postgres_engine(database_url, pool_pre_ping=True)
        else:
            # With one connection, threads queue for it. With more, they sleep in SQLite's busy handler.
            self.engine = sa.create_engine(
                f"sqlite:///{file}",
                creator=lambda: connect(file, isolation_level=None),
                pool_size=1,
                max_overflow=0,
                hide_parameters=True,
            )
            sa.event.listen(self.engine, "begin", lambda db: db.exec_driver_sql("BEGIN IMMEDIATE"))
        try:
            self.transact(migrate, "benthic.host.store:migrations", version_table=VERSION_TABLE)
        except sa.exc.DBAPIError as error:
            raise BenthicError(f"Can't open the host's database: {error.orig}") from error
        if database_url:
            marker.touch()

    def transact(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with self.engine.begin() as connection:
            return work(connection, *args, **kwargs)

    async def run(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await asyncio.to_thread(lambda: self.transact(work, *args, **kwargs))

    def close(self) -> None:
        self.engine.dispose()
