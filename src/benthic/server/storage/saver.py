"""LangGraph's checkpointer interface, on the server's own tables.

LangGraph's savers can neither check a lease in the transaction of a write, nor undo a run.
"""

import asyncio
import builtins
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.base.id import UUID

from benthic.base.secrets import hide_secrets
from benthic.db.queries import Row
from benthic.server import limits
from benthic.server.storage import checkpoints
from benthic.server.storage.database import Database
from benthic.server.storage.leases import ROWS_PER_STATEMENT, RunLease, current_lease
from benthic.server.storage.patches import Patcher

NAMESPACES_PATCHED = 32
_UUID_EPOCH_TO_UNIX = 12_219_292_800  # seconds from 1582 to 1970

Writes = Sequence[tuple[str, Any]]
Histories = Mapping[str, DeltaChannelHistory]


class ClockIsBehind(Exception):
    pass


class _Patchers:
    """One attempt's patchers, by namespace. One is out during a save, and is dropped unless that succeeds."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], Patcher[str]] = {}

    def take(self, row: Row) -> tuple[Patcher[str], Row]:
        """Also gives the row as it is to be stored."""
        patcher = self._idle.pop((row["thread_id"], row["checkpoint_ns"]), None) or Patcher()
        patch = patcher.patch(row["type"], row["checkpoint_id"], row["data"])
        if patch and patch.base and patch.base < row["checkpoint_id"]:
            return patcher, row | {"data": patch.data, "base_id": patch.base}
        return patcher, row

    def put_back(self, row: Row, patcher: Patcher[str]) -> None:
        self._idle[row["thread_id"], row["checkpoint_ns"]] = patcher
        for stale in [*self._idle][:-NAMESPACES_PATCHED]:
            self._idle.pop(stale, None)


class Saver(BaseCheckpointSaver[int]):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._patchers: WeakKeyDictionary[RunLease, _Patchers] = WeakKeyDictionary()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        row = self._database.run_blocking(checkpoints.get, *_address(config))
        if lead := _lead(found := self._loaded(row) if row else None):
            time.sleep(lead)
        return found

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        row = await self._database.run(checkpoints.get, *_address(config))
        if lead := _lead(found := self._loaded(row) if row else None):
            await asyncio.sleep(lead)
        return found

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return map(self._loaded, self._database.run_blocking(checkpoints.search, *_search(config, **options)))

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for row in await self._database.run(checkpoints.search, *_search(config, **options)):
            yield self._loaded(row)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Histories:
        return self._histories(
            self._database.run_blocking(checkpoints.histories, *_address(config), channels)
        )

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Histories:
        return self._histories(await self._database.run(checkpoints.histories, *_address(config), channels))

    def put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, new_versions: Any
    ) -> RunnableConfig:
        row = self._checkpoint_row(config, checkpoint, metadata)
        if isinstance(lease := current_lease.get(), RunLease):
            patchers = self._patchers.setdefault(lease, _Patchers())
            patcher, stored = patchers.take(row)
            if self._database.run_blocking(checkpoints.add, lease, stored):
                patchers.put_back(row, patcher)
                return _config(row, row["checkpoint_id"])
        self._database.run_blocking(checkpoints.save, lease, row)
        return _config(row, row["checkpoint_id"])

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, new_versions: Any
    ) -> RunnableConfig:
        row = self._checkpoint_row(config, checkpoint, metadata)
        if isinstance(lease := current_lease.get(), RunLease):
            patchers = self._patchers.setdefault(lease, _Patchers())
            patcher, stored = patchers.take(row)
            if await self._database.run(checkpoints.add, lease, stored):
                patchers.put_back(row, patcher)
                return _config(row, row["checkpoint_id"])
        await self._database.run(checkpoints.save, lease, row)
        return _config(row, row["checkpoint_id"])

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        batch = self._write_rows(config, writes, task_id, task_path)
        self._database.run_blocking(_adding(batch), current_lease.get(), batch)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        batch = self._write_rows(config, writes, task_id, task_path)
        await self._database.run(_adding(batch), current_lease.get(), batch)

    def delete_thread(self, thread_id: str) -> None:
        self._database.run_blocking(checkpoints.delete, [str(thread_id)])

    async def adelete_thread(self, thread_id: str) -> None:
        await self._database.run(checkpoints.delete, [str(thread_id)])

    def _checkpoint_row(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: Any) -> Row:
        thread_id, namespace, parent_id = _address(config)
        if parent_id and checkpoint["id"] < parent_id:
            raise ClockIsBehind(
                "This machine's clock is behind the thread's last checkpoint, so a new one would sort "
                "before it and be lost. Correct the clocks."
            )
        return self._packed(checkpoint) | {
            "thread_id": thread_id,
            "checkpoint_ns": namespace,
            "checkpoint_id": checkpoint["id"],
            "parent_id": parent_id if parent_id != checkpoint["id"] else None,
            "channels": [*checkpoint["channel_values"]],
            "metadata": get_checkpoint_metadata(config, metadata),
        }

    def _write_rows(self, config: RunnableConfig, writes: Writes, task_id: str, path: str) -> Sequence[Row]:
        common = dict(zip(("thread_id", "checkpoint_ns", "checkpoint_id"), _address(config), strict=True))
        common |= {"task_id": task_id, "task_path": path}
        return [
            common | self._packed(value) | {"channel": channel, "idx": WRITES_IDX_MAP.get(channel, index)}
            for index, (channel, value) in enumerate(writes)
        ]

    def _packed(self, value: Any) -> Row:
        if isinstance(value, BaseException):
            value = hide_secrets(repr(value))
        kind, data = self.serde.dumps_typed(value)
        return {"type": kind, "data": data}

    def _unpacked(self, row: Row) -> Any:
        return self.serde.loads_typed((row["type"], row["data"]))

    def _pending(self, writes: Sequence[Row]) -> builtins.list[PendingWrite]:
        return [(write["task_id"], write["channel"], self._unpacked(write)) for write in writes]

    def _loaded(self, row: Row) -> CheckpointTuple:
        parent = _config(row, row["parent_id"]) if row["parent_id"] else None
        own = _config(row, row["checkpoint_id"])
        return CheckpointTuple(
            own, self._unpacked(row), row["metadata"], parent, self._pending(row["writes"])
        )

    def _histories(self, found: Mapping[str, tuple[Row | None, Sequence[Row]]]) -> Histories:
        histories: dict[str, DeltaChannelHistory] = {}
        for channel, (seed, writes) in found.items():
            histories[channel] = {"writes": self._pending(writes)}
            if seed:
                histories[channel]["seed"] = self._unpacked(seed)["channel_values"][channel]
        return histories


def _adding(batch: Sequence[Row]) -> Callable[..., None]:
    fits = isinstance(current_lease.get(), RunLease) and 0 < len(batch) <= ROWS_PER_STATEMENT
    return checkpoints.add_few_writes if fits else checkpoints.add_writes


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns", ""), get_checkpoint_id(config)


def _config(row: Row, checkpoint_id: str) -> RunnableConfig:
    place = {name: row[name] for name in ("thread_id", "checkpoint_ns")}
    return {"configurable": place | {"checkpoint_id": checkpoint_id}}


def _search(
    config: RunnableConfig | None,
    filter: Row | None = None,
    before: RunnableConfig | None = None,
    limit: int | None = None,
) -> tuple[Row, Row, str | None, int | None]:
    given = config["configurable"] if config else {}
    names = ("thread_id", "checkpoint_ns", "checkpoint_id")
    address = {name: str(given[name]) for name in names if given.get(name) is not None}
    return address, filter or {}, get_checkpoint_id(before) if before else None, limit


def _lead(found: CheckpointTuple | None) -> float:
    """How long to wait before building on a checkpoint from a machine whose clock is ahead of ours.

    Checkpoints are ordered by their ids, which LangGraph takes from the clock.
    """
    lead = UUID(found.checkpoint["id"]).time / 1e7 - _UUID_EPOCH_TO_UNIX - time.time() if found else 0
    return lead + 0.01 if 0 < lead <= limits.CLOCK_SKEW_SECONDS else 0
