"""One go at a run: from its input, or from its last checkpoint, to an outcome."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message
from langchain_core.runnables import RunnableConfig
from langgraph.errors import ParentCommand, UnknownInterruptError
from langgraph.types import Command, Send

from benthic.base.errors import BenthicError
from benthic.db.queries import now
from benthic.langgraph_compat import STRICT_RESUME_KEY
from benthic.server import access, limits, metrics, wire
from benthic.server.graphs import Graph, Graphs, context_for, runnable, unreserved
from benthic.server.records.causes import is_limit
from benthic.server.records.recorder import Records, RunRecorder
from benthic.server.running.budget import Budget
from benthic.server.running.engine import detached
from benthic.server.running.feeds import Feeds, Writer
from benthic.server.running.open_calls import keep_finished_calls
from benthic.server.storage import checkpoints, events, runs
from benthic.server.storage.database import Database
from benthic.server.storage.leases import RunLease, under
from benthic.server.storage.runs import Run
from benthic.web import routing
from benthic.web.logs import log, naming_run
from benthic.web.routing import Json, encode

Frame = tuple[str, Any]
# Reasons to stop, weakest first. A parked run goes back to the queue.
STOPS = (None, "park", "interrupt", "rollback")


def mode_of(name: str) -> str:
    """The stream mode that an event belongs to."""
    kind = name.partition("|")[0]
    return "messages-tuple" if kind == "messages" else kind.partition("/")[0]


class Frames:
    def __init__(self, modes: Sequence[str]) -> None:
        self._modes = set(modes)
        self._drafts: dict[str | None, BaseMessageChunk | None] = {}
        self._values: Any = None
        self.interrupts: dict[str, Any] = {}
        self.is_cancelled = False

    @property
    def result(self) -> Any:
        """The graph's output, as `invoke` would return it."""
        if not self.interrupts:
            return self._values
        values = self._values if isinstance(self._values, dict) else {}
        return values | {"__interrupt__": list(self.interrupts.values())}

    async def of(
        self, graph: Graph, given: Any, config: RunnableConfig, **options: Any
    ) -> AsyncGenerator[Frame]:
        modes = {"values", *(mode.removesuffix("-tuple") for mode in self._modes)} - {"events", "brief"}
        options |= {"stream_mode": list(modes), "output_keys": graph.output_channels}
        traced = "events" in self._modes
        stream: Any
        if traced:
            stream = graph.astream_events(given, config, version="v2", **options)
        else:
            stream = graph.astream(given, config, **options)
        async with aclosing(stream):
            async for item in stream:
                if self.is_cancelled:  # a node can lose a cancel, as Python 3.11's `wait_for` does
                    raise asyncio.CancelledError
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
            self.interrupts |= {interrupt.id: interrupt for interrupt in values.pop("__interrupt__")}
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
        elif "brief" in self._modes and mode in ("checkpoints", "tasks"):
            yield mode, wire.brief(_checkpoint(data) if mode == "checkpoints" else data)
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


class TooManyCrashes(Exception):
    pass


class Attempt:
    def __init__(
        self,
        run: Run,
        last_sequence: int,
        database: Database,
        graphs: Graphs,
        feeds: Feeds,
        records: Records,
        budget: Budget | None,
    ) -> None:
        self._run = run
        self._kwargs = run["kwargs"]
        self._last_sequence = last_sequence
        self._database = database
        self.lease = RunLease(run["thread_id"], run["run_id"], run["attempt"])
        self._graphs = graphs
        self._feeds = feeds
        self._frames = Frames(self._kwargs["stream_mode"])
        self._stop: str | None = run["cancel_action"]
        self._cancellable: asyncio.Task[Any] | None = None
        self._cut_short = False
        self._error: BaseException | None = None
        self._summary: Json = {}
        self._recorder = RunRecorder(records, run, self._private_data, budget)
        self._budget = budget

    def _private_data(self) -> object:
        """All that a record must not quote."""
        given = [self._kwargs.get(name) for name in ("input", "command", "config", "context")]
        return [given, self._run["caller"], self._frames.result, self._summary.get("values")]

    def stop(self, reason: str) -> None:
        """Cancels the graph itself. Cancelling the workflow would free the thread before the graph ends."""
        if self._cancellable and not self._stop:
            self._cancellable.cancel()
            self._frames.is_cancelled = True
        self._stop = max(self._stop, reason, key=STOPS.index)

    async def execute(self) -> None:
        run, began = self._run, time.monotonic()
        if run["attempt"] == 1:
            metrics.QUEUE_SECONDS.observe((now() - run["start_at"]).total_seconds())
        writer = Writer(self._feeds, self.lease, self._last_sequence)
        outcome = None
        try:
            writer.write("metadata", encode({"run_id": run["run_id"], "attempt": run["attempt"]}))
            await detached(self._drive_recorded(writer))
            if self._error and self._database.blames_outage(self._error, began):
                raise self._error  # no fault of the run's, which goes again
            outcome = await self._settle(writer)
        finally:
            if self._cancellable:
                self._cancellable.cancel()
            writer.close()
            self._recorder.close(is_stored=outcome is not None)
        metrics.RUNS.labels(run["graph_id"], outcome).inc()
        metrics.RUN_SECONDS.labels(run["graph_id"]).observe(time.monotonic() - began)
        # Our own errors name their cause and fix, which a traceback would bury.
        is_explained = isinstance(self._error, BenthicError)
        log(
            "run",
            level=logging.ERROR if outcome == "error" else logging.INFO,
            error=None if is_explained else self._error,
            status=outcome,
            **_only(run, "run_id", "thread_id", "graph_id", "cron_id", "attempt"),
            **({"cause": str(self._error)} if is_explained else {}),
            ms=round((time.monotonic() - began) * 1000),
        )

    async def _drive_recorded(self, writer: Writer) -> None:
        with naming_run(self.lease.run_id), self._recorder.listening():
            async with self._budget.enforcing(self._recorder) if self._budget else nullcontext():
                await self._drive(writer)

    async def _drive(self, writer: Writer) -> None:
        config = self._config()
        try:
            if self._run["attempt"] - self._run["claims"] >= limits.CRASHES_PER_RUN:
                raise TooManyCrashes(f"The server died {limits.CRASHES_PER_RUN} times during this run.")
            # After an earlier attempt the graph is needed even to stop: it reads the state that was left.
            if self._stop and self._run["attempt"] == 1:
                self._cut_short = True
                return
            self._cancellable = asyncio.current_task()
            async with self._graphs.open(config, "threads.create_run", self._kwargs["context"]) as graph:
                self._cut_short = bool(self._stop)
                if not self._stop:
                    config = self._budget.capped(graph, config) if self._budget else config
                    self._cancellable = asyncio.create_task(self._stream(graph, config, writer))
                    await asyncio.wait([self._cancellable])
                    self._cut_short = self._cancellable.cancelled()
                if self._budget and not self._cut_short:
                    with under(self.lease):
                        self._error = await self._budget.verdict(graph, config, self._error)
                # Nobody can read the thread of a stateless run, so its result is all that is needed.
                may_be_unfinished = self._cut_short or self._error or any(self._breakpoints(graph))
                if may_be_unfinished or not self._kwargs["temporary"]:
                    self._summary = wire.thread_summary(await graph.aget_state(config))
        except asyncio.CancelledError:
            if not self._stop:
                raise
            self._cut_short = True  # while a factory was making the graph
        except Exception as error:  # noqa: BLE001 - the app's own code; the run reports it
            self._error = self._error or error

    def _config(self) -> RunnableConfig:
        run = self._run
        own = _only(run, "thread_id", "run_id", "assistant_id", "graph_id", "cron_id")
        config = self._kwargs["config"]
        metadata = config.get("metadata", {}) | unreserved(run["metadata"]) | own
        metadata |= {"run_attempt": run["attempt"], "created_by": (run["caller"] or {}).get("identity", "")}
        given = config | {"metadata": metadata, "run_id": uuid.UUID(run["run_id"])}
        return runnable(given, access.restored(run["caller"]), **own)

    async def _stream(self, graph: Graph, config: RunnableConfig, writer: Writer) -> None:
        kwargs = self._kwargs
        try:
            if await self._has_progress():
                if await self._is_at_breakpoint(graph, config):
                    return
                given, own = None, {}
            else:
                given = command(kwargs["command"]) if kwargs["command"] else kwargs["input"]
                own = kwargs["checkpoint"] | ({STRICT_RESUME_KEY: True} if kwargs["strict_resume"] else {})
            stream = self._frames.of(
                graph,
                given,
                config | {"configurable": config["configurable"] | own},
                context=context_for(graph, kwargs["config"], kwargs["context"]),
                interrupt_before=kwargs["interrupt_before"],
                interrupt_after=kwargs["interrupt_after"],
                durability=kwargs["durability"],
                subgraphs=kwargs["subgraphs"],
            )
            with under(self.lease):
                if await self._would_discard_messages(given):
                    await keep_finished_calls(graph, config)
                async with aclosing(stream):
                    async for name, data in stream:
                        writer.write(name, wire.encode_streamed(data))
        except ParentCommand as jump:
            # LangGraph has put the parent's name in it, which for a root graph is empty.
            writer.write("command", wire.encode_streamed(replace(jump.args[0], graph=Command.PARENT)))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the app's own code; the run reports it
            self._error = error

    async def _would_discard_messages(self, given: Any) -> bool:
        if (
            given is None
            or isinstance(given, Command)
            or self._kwargs["temporary"]
            or self._kwargs["checkpoint"]
        ):
            return False
        return await self._database.run(checkpoints.has_loose_messages, self.lease.thread_id)

    async def _has_progress(self) -> bool:
        """Whether an earlier attempt got far enough to go on from. If not, its traces are removed."""
        if self._run["attempt"] == 1:
            return False
        root = await self._database.run(checkpoints.newest, self.lease.thread_id) or {}
        addressed = self._kwargs["checkpoint"].get("checkpoint_id")
        # A run that continues a thread may have saved steps only in a subgraph.
        continues = self._kwargs["input"] is None and addressed in (None, root.get("checkpoint_id"))
        # The checkpoint of `keep_finished_calls` comes before the input, and doesn't name the run.
        if (root.get("run_id") == self.lease.run_id and "run_id" in root["metadata"]) or (
            continues and await self._database.run(checkpoints.has_any, self.lease)
        ):
            await self._database.run(checkpoints.withdraw_answer, self.lease)
            return True
        await self._database.run(checkpoints.roll_back, self.lease, to_retry=True)
        return False

    def _breakpoints(self, graph: Graph) -> tuple[Sequence[str], Sequence[str]]:
        before = self._kwargs["interrupt_before"] or graph.interrupt_before_nodes
        return before, self._kwargs["interrupt_after"] or graph.interrupt_after_nodes

    async def _is_at_breakpoint(self, graph: Graph, config: RunnableConfig) -> bool:
        """Going on with no input is also how one passes a breakpoint, which nobody has allowed."""
        before, after = self._breakpoints(graph)
        if not before and not after:
            return False
        root = await self._database.run(checkpoints.newest, self.lease.thread_id)
        if not root or root["run_id"] != self.lease.run_id:
            return False
        state = await graph.aget_state(config)
        ran = (await graph.aget_state(state.parent_config)).next if state.parent_config else ()
        return any(
            node != "__start__" and (stops == "*" or node in stops)
            for nodes, stops in ((state.next, before), (ran, after))
            for node in nodes
        )

    async def _settle(self, writer: Writer) -> str:
        run_id = self._run["run_id"]
        if self._stop == "rollback":
            await self._database.run(runs.roll_back, self.lease, await self._recorder.ending("stopped"))
            return "rolled back"
        if self._cut_short and self._stop == "park":
            record = await self._recorder.ending("pending")
            await self._database.run(runs.park, self.lease, writer.rest(), record)
            return "parked"
        if self._cut_short and not self._stop:
            self._error = asyncio.CancelledError("The graph cancelled itself.")
        record = await self._recorder.ending(outcome := self._outcome(), self._error)
        changes, last = dict(self._summary), writer.rest()
        failure = routing.failure(self._error) if self._error else None
        ended = self._run.copy()
        ended["error"] = failure
        ended["status"] = "error" if failure else "interrupted" if self._cut_short else "success"
        if failure:
            last.append(writer.stamp("error", encode(failure)))
            # A refused answer leaves the question open.
            if not (changes.get("interrupts") and isinstance(self._error, UnknownInterruptError)):
                changes |= {"resting_status": "error", "error": failure}
        elif self._cut_short and changes and not changes["interrupts"]:
            changes["resting_status"] = "idle"
        if not failure and self._frames.result is not None:
            last.append(writer.stamp(events.RESULT, self._encoded_result()))
        last.append(writer.stamp(events.DONE, encode({"status": "run_done", "run_id": run_id})))
        await self._database.run(runs.finish, self.lease, ended, changes, last, record)
        self._feeds.hand_over(last)
        return outcome

    def _outcome(self) -> str:
        if self._error:
            return "limited" if is_limit(self._error) else "error"
        if self._cut_short:
            return "stopped"
        is_paused = self._frames.interrupts or self._summary.get("resting_status") == "interrupted"
        return "waiting" if is_paused else "success"

    def _encoded_result(self) -> bytes:
        try:
            return wire.encode_streamed(self._frames.result)
        except ValueError as error:
            return encode({"__error__": routing.failure(error)})


def _only(run: Mapping[str, Any], *names: str) -> Json:
    return {name: run[name] for name in names if run[name]}


def command(given: Json) -> Command[Any]:
    goto = given.get("goto", [])
    targets = [
        target if isinstance(target, str) else Send(target["node"], target["input"])
        for target in (goto if isinstance(goto, list) else [goto])
    ]
    update = given.get("update")
    if isinstance(update, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in update):
        update = [tuple(pair) for pair in update]
    return Command(update=update, resume=given.get("resume"), goto=targets)
