"""Routes that follow a run or a thread: as server-sent events, or as one reply at the end."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from functools import partial
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from benthic.db.queries import Row
from benthic.server import bodies, wire
from benthic.server.api.routing import ApiCall, ApiRoutes
from benthic.server.api.runs import get_run, run_path, start
from benthic.server.api.state import read_state
from benthic.server.running.attempt import mode_of
from benthic.server.running.feeds import Feeds
from benthic.server.services import ServerServices
from benthic.server.storage import events, filters, runs, threads
from benthic.server.storage.events import Event
from benthic.server.storage.tables import UNFINISHED
from benthic.web.errors import Unavailable
from benthic.web.routing import encode

routes = ApiRoutes()

Chunks = AsyncGenerator[bytes]
OnDisconnect = Callable[[], Awaitable[object]] | None
HEARTBEAT = b": heartbeat\n\n"


class LiveResponse(StreamingResponse):
    """A streamed reply. Its headers go at once: they say where to come back to if the connection breaks."""

    def __init__(
        self, chunks: Chunks, media_type: str, headers: Row, on_disconnect: OnDisconnect = None
    ) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(chunks, headers=headers | unbuffered, media_type=media_type)
        self._chunks = chunks
        self._on_disconnect = on_disconnect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks):
            sending = asyncio.create_task(self.stream_response(send))
            listening = asyncio.create_task(self.listen_for_disconnect(receive))
            try:
                await asyncio.wait([sending, listening], return_when=asyncio.FIRST_COMPLETED)
            finally:
                listening.cancel()
                if sending.cancel():
                    await asyncio.wait([sending])
        if sending.cancelled():
            if self._on_disconnect:
                await self._on_disconnect()
        # The reply stays unfinished, so that the client sees a broken connection and returns.
        elif not isinstance(sending.exception(), Unavailable):
            sending.result()


def _frame(name: str, data: bytes, sequence: int | None = None) -> bytes:
    name = name.replace("\n", " ").replace("\r", " ")  # it holds the names of nodes
    return b"event: %s\ndata: %s\n%s\n" % (name.encode(), data, b"id: %d\n" % sequence if sequence else b"")


async def _frames(feeds: Feeds, page: list[Event]) -> Chunks:
    """Empties the page as it sends it, so that a reader who stalls keeps no large event in memory."""
    await asyncio.sleep(0)  # on SQLite nothing else in a long replay gives others a turn
    if not page or len(page[0].data) <= events.PAGE_BYTES:
        chunk = b"".join(_frame(event.name, event.data, event.sequence) for event in page)
        page.clear()
        yield chunk
        return
    head, _, tail = _frame(page[0].name, b"", page[0].sequence).rpartition(b"data: ")
    async with aclosing(feeds.pieces(page.pop())) as pieces:
        opening = head + b"data: "
        async for piece in pieces:
            yield opening + piece
            opening = b""
    yield tail


def _gap(reason: str) -> bytes:
    return _frame("gap", encode({"reason": reason}))


def _position(last_event_id: str) -> int | None:
    """None for an id that we never gave out."""
    if last_event_id in ("", "-", "-1", "0-0"):
        return 0
    return int(last_event_id) if re.fullmatch("[0-9]{1,18}", last_event_id) else None


def _is_wanted(event: Event, modes: Collection[str]) -> bool:
    if event.name in (events.RESULT, events.DONE):
        return False
    mode = mode_of(event.name)
    return (
        not modes
        or mode in modes
        or mode in ("metadata", "error", "command")
        or (mode == "messages-tuple" and "messages" in modes)
    )


async def _run_events(
    services: ServerServices, run: Row, last_event_id: str, modes: Collection[str]
) -> Chunks:
    feeds, thread_id, run_id = services.feeds, run["thread_id"], run["run_id"]
    with feeds.watch(thread_id, every_event=True, for_a_run=True) as watch:
        if (after := _position(last_event_id)) is None:
            yield _gap("unknown_id")
            after = await feeds.latest(thread_id)
        failed = False
        while True:
            # The status is read before the events, so that none is missed at the end.
            live = feeds.is_writing(thread_id, run_id)
            progress = None if live else await services.database.run(runs.progress, run_id)
            if batch := await feeds.read(thread_id, run_id, after):
                after, failed = batch[-1].sequence, failed or any(event.name == "error" for event in batch)
                batch = [event for event in batch if _is_wanted(event, modes)]
                async for chunk in _frames(feeds, batch):
                    yield chunk
            elif not live and not (progress and progress["status"] in UNFINISHED):
                break
            elif not await watch.changed():
                yield HEARTBEAT
    if progress and progress["attempt"] and not progress["events_expire_at"]:
        yield _gap("expired")
    if not failed:
        error = progress and progress["error"]
        yield _frame("error", encode(error)) if error else _frame("end", b"null")


async def await_outcome(services: ServerServices, run: Row) -> Chunks:
    """Yield a run's result as JSON, after newlines that keep the connection open until then."""
    database, run_id = services.database, run["run_id"]
    with services.feeds.watch(run["thread_id"], for_a_run=True, result_of=run_id) as watch:
        while (progress := await database.run(runs.outcome, run_id)) and "result" not in progress:
            if not await watch.changed():
                yield b"\n"
            if watch.result:
                yield watch.result
                return
    if not progress:
        gone = {"error": "RunDeleted", "message": "The run was rolled back, or its thread was deleted."}
        yield encode({"__error__": gone})
    elif progress["error"]:
        yield encode({"__error__": progress["error"]})
    else:
        yield progress["result"]


def _canceller(call: ApiCall, run: Row, scope: filters.Scope) -> OnDisconnect:
    body = bodies.CancelMany.model_validate({"thread_id": run["thread_id"], "run_ids": [run["run_id"]]})
    return partial(call.services.runner.cancel, scope, body, "disconnected")


async def _start(call: ApiCall, thread_id: str | None, body: bodies.RunCreate) -> tuple[Row, OnDisconnect]:
    [run] = await start(call, thread_id, body)
    return run, _canceller(call, run, filters.EVERYTHING) if body.on_disconnect == "cancel" else None


async def _join(call: ApiCall, thread_id: str, run_id: str, body: bodies.Join) -> tuple[Row, OnDisconnect]:
    run = await get_run(call, thread_id, run_id)
    if not body.cancel_on_disconnect:
        return run, None
    scope = await call.authorize("threads", "update", thread_id=thread_id, action="interrupt", metadata={})
    return run, _canceller(call, run, scope)


def _as_events(chunks: Chunks, run: Row, on_disconnect: OnDisconnect, query: str = "") -> Response:
    headers = {"Content-Location": run_path(run), "Location": f"{run_path(run)}/stream{query}"}
    return LiveResponse(chunks, "text/event-stream", headers, on_disconnect)


def _as_outcome(call: ApiCall, run: Row, on_disconnect: OnDisconnect) -> Response:
    headers = {"Content-Location": run_path(run), "Location": f"{run_path(run)}/join"}
    return LiveResponse(await_outcome(call.services, run), "application/json", headers, on_disconnect)


@routes.on("POST", "/runs/wait", "/threads/{thread_id}/runs/wait")
async def wait_for_run(call: ApiCall, body: bodies.RunCreate, thread_id: str | None = None) -> Response:
    if thread_id is None and "stream_mode" not in body.model_fields_set:
        body.stream_mode = []  # nobody else knows of this run, to stream it
    return _as_outcome(call, *await _start(call, thread_id, body))


@routes.on("POST", "/runs/stream", "/threads/{thread_id}/runs/stream")
async def stream_run(call: ApiCall, body: bodies.RunCreate, thread_id: str | None = None) -> Response:
    run, on_disconnect = await _start(call, thread_id, body)
    return _as_events(_run_events(call.services, run, "", ()), run, on_disconnect)


@routes.on("GET", "/threads/{thread_id}/runs/{run_id}/join")
async def join_run(call: ApiCall, thread_id: str, run_id: str, body: bodies.Join) -> Response:
    return _as_outcome(call, *await _join(call, thread_id, run_id, body))


@routes.on("GET", "/threads/{thread_id}/runs/{run_id}/stream")
async def join_run_stream(call: ApiCall, thread_id: str, run_id: str, body: bodies.Join) -> Response:
    run, on_disconnect = await _join(call, thread_id, run_id, body)
    chunks = _run_events(call.services, run, call.request.headers.get("last-event-id", ""), body.stream_mode)
    query = "?stream_mode=" + ",".join(body.stream_mode) if body.stream_mode else ""
    return _as_events(chunks, run, on_disconnect, query)


@routes.on("GET", "/threads/{thread_id}/stream")
async def stream_thread(call: ApiCall, thread_id: str, body: bodies.ThreadStream) -> Response:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    thread = await call.database.run(threads.head, scope, thread_id)
    last_event_id = call.request.headers.get("last-event-id")
    after = _position(last_event_id) if last_event_id else None
    after = await call.services.feeds.latest(thread_id) if after is None else after
    return LiveResponse(_thread_events(call, scope, thread, after, body.stream_mode), "text/event-stream", {})


async def _thread_events(call: ApiCall, scope: filters.Scope, seen: Row, after: int, modes: Any) -> Chunks:
    feeds, thread_id = call.services.feeds, seen["thread_id"]
    with feeds.watch(thread_id, every_event=True) as watch:
        # It ends when the thread is deleted, or passes out of the caller's scope.
        while (thread := await call.database.run(threads.find, scope, thread_id)) and not thread["hidden"]:
            if batch := await feeds.read(thread_id, None, after):
                after = batch[-1].sequence
                batch = _for_thread(batch, modes)
                async for chunk in _frames(feeds, batch):
                    yield chunk
            elif "state_update" in modes and thread["state_updated_at"] != seen["state_updated_at"]:
                seen = thread
                state = await read_state(call, thread, bodies.StateQuery())
                yield _frame("state_update", wire.encode_streamed({"state": state, "thread_id": thread_id}))
            elif not await watch.changed():
                yield HEARTBEAT


def _for_thread(page: list[Event], modes: Collection[str]) -> list[Event]:
    named = (event._replace(name="metadata") if event.name == events.DONE else event for event in page)
    return [
        event
        for event in named
        if event.name != events.RESULT
        and ("run_modes" in modes or ("lifecycle" in modes and event.name == "metadata"))
    ]
