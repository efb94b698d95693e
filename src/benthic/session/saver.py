"""One thread's steps, in LangGraph's SQLite saver."""

import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from benthic.base.storage import (
    open_sqlite,
    set_up,
    storage_error,
)
from benthic.session.threads import FORMAT_VERSION


class ThreadSaver(SqliteSaver):
    """Its async methods block: a write to a file that nobody else holds is quicker than a hop to a thread."""

    def __init__(self, file: Path) -> None:
        try:
            super().__init__(open_sqlite(file))
            set_up(self.conn, file, FORMAT_VERSION)
            self.setup()
            # With a write-ahead log this survives any crash of ours; a power cut may drop the last steps.
            self.conn.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise storage_error(file, error) from error
        self.file = file

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for checkpoint in list(self.list(config, **options)):
            yield checkpoint

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return self.get_delta_channel_history(**options)
