"""Runs a graph, and turns what it streams into the named events of the wire format."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message
from langchain_core.runnables import RunnableConfig

from benthic.server import wire
from benthic.server.graphs import Graph
from benthic.web.routing import Json

Frame = tuple[str, Any]


def mode_of(name: str) -> str:
    """The stream mode that an event belongs to."""
    kind = name.partition("|")[0]
    return "messages-tuple" if kind == "messages" else kind.partition("/")[0]


class Frames:
    def __init__(self, modes: Sequence[str]) -> None:
        self._modes = set(modes)
        self._drafts: dict[str | None, BaseMessageChunk | None] = {}
        self._values: Any = None
        self._interrupts: dict[str, Any] = {}

    @property
    def result(self) -> Any:
        """The graph's output, as `invoke` would return it."""
        if not self._interrupts:
            return self._values
        values = self._values if isinstance(self._values, dict) else {}
        return values | {"__interrupt__": list(self._interrupts.values())}

    async def of(
        self, graph: Graph, given: Any, config: RunnableConfig, **options: Any
    ) -> AsyncGenerator[Frame]:
        modes = {"values", *(mode.removesuffix("-tuple") for mode in self._modes)} - {"events"}
        options |= {"stream_mode": list(modes), "output_keys": graph.output_channels}
        traced = "events" in self._modes
        stream: Any
        if traced:
            stream = graph.astream_events(given, config, version="v2", **options)
        else:
            stream = graph.astream(given, config, **options)
        async with aclosing(stream):
            async for item in stream:
                if traced and (item["event"] != "on_chain_stream" or item["parent_ids"]):
                    if "langsmith:hidden" not in item["tags"]:
                        yield "events", item
                    continue
                chunk = item["data"]["chunk"] if traced else item
                namespace, (mode, data) = chunk[0] if len(chunk) == 3 else (), chunk[-2:]
                if mode == "values" and not namespace:
                    self._note(data)
                for name, payload in self._translate(mode, data):
                    yield "|".join([name, *namespace]), payload

    def _note(self, values: Any) -> None:
        if isinstance(values, dict) and "__interrupt__" in values:
            values = dict(values)
            self._interrupts |= {interrupt.id: interrupt for interrupt in values.pop("__interrupt__")}
            values = values or self._values
        self._values = values

    def _translate(self, mode: str, data: Any) -> Iterator[Frame]:
        if mode == "messages":
            if "messages-tuple" in self._modes:
                yield "messages", data
            if "messages" in self._modes:
                yield from self._whole_messages(*data)
        elif mode not in self._modes:
            return
        elif mode == "checkpoints":
            yield mode, _checkpoint(data)
        elif mode == "debug" and data["type"] == "checkpoint":
            yield mode, data | {"payload": _checkpoint(data["payload"])}
        else:
            yield mode, data

    def _whole_messages(self, message: Any, metadata: Json) -> Iterator[Frame]:
        if message.id not in self._drafts:
            yield "messages/metadata", {message.id: {"metadata": metadata}}
        if isinstance(message, BaseMessageChunk):
            draft = self._drafts.get(message.id)
            self._drafts[message.id] = draft = draft + message if draft else message
            yield "messages/partial", [message_chunk_to_message(draft)]
        else:
            self._drafts[message.id] = None
            yield "messages/complete", [message]


def _checkpoint(payload: Json) -> Json:
    """With addresses in place of whole configs, which hold the caller."""
    own, parent = wire.checkpoint(payload["config"]), wire.checkpoint(payload["parent_config"])
    return payload | {
        "config": own and {"configurable": own},
        "parent_config": parent and {"configurable": parent},
        "checkpoint": own,
        "parent_checkpoint": parent,
    }
