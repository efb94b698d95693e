"""Opens a host's database, and runs transactions on it."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.db.engines import open_engine, postgres_url
from benthic.host.folder import DataFolder

P = ParamSpec("P")
T = TypeVar("T")
MIGRATIONS = "benthic.host.store:migrations"
VERSION_TABLE = "host_format"


class HostStore:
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
        url = database_url or f"sqlite:///{file}"
        if database_url:
            postgres_url(url)  # refuses any other kind
        self.engine = open_engine(url, MIGRATIONS, VERSION_TABLE, one_at_a_time=True)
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
