"""Routes of the thread protocol: commands that start runs, and subscriptions by SSE or WebSocket."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from uuid import uuid4

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import WebSocketRoute
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from benthic.db.queries import Row
from benthic.server import bodies, limits
from benthic.server.access import authenticate
from benthic.server.api.following import Follower, latest_seq, open_questions
from benthic.server.api.routing import ApiCall, ApiRoutes, path_parameter
from benthic.server.api.runs import start
from benthic.server.api.streams import HEARTBEAT, LiveResponse
from benthic.server.protocol import STREAM_MODES
from benthic.server.services import ServerServices
from benthic.server.storage import runs, threads
from benthic.web.errors import HttpError, Invalid, NotFound, Unavailable
from benthic.web.routing import Json, describe, encode, parse_json, require_within

routes = ApiRoutes()

EVENTS_PATH = "/threads/{thread_id}/stream/events"
_MAX_SUBSCRIPTIONS = 1000


class Refusal(Exception):
    """A command's failure, with the protocol's code for it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@routes.on("POST", "/threads/{thread_id}/commands")
async def send_command(call: ApiCall, thread_id: str, body: bodies.ProtocolCommand) -> Json:
    try:
        if body.method not in ("run.start", "input.respond"):
            raise Refusal("unknown_command", f"Send run.start or input.respond, not {body.method[:100]}.")
        return await _start_run(call, thread_id, body)
    except (Refusal, Invalid, ValidationError) as problem:
        return _failure(body.id, problem)


def _failure(command_id: int | None, problem: Exception) -> Json:
    code = problem.code if isinstance(problem, Refusal) else "invalid_argument"
    message = describe(problem) if isinstance(problem, ValidationError) else str(problem)
    return {"type": "error", "id": command_id, "error": code, "message": message}


async def _start_run(call: ApiCall, thread_id: str, command: bodies.ProtocolCommand) -> Json:
    scope = await call.authorize("threads", "read", thread_id=thread_id)
    thread = await call.database.run(threads.find, scope, thread_id)
    asked = list(open_questions(thread)) if thread else []
    if command.method == "run.start":
        request = _new_run(command.params, asked)
    elif thread:
        earlier = await call.database.run(runs.of_thread, scope, thread_id, bodies.RunList(limit=1))
        request = _resumed_run(command.params, asked, thread, earlier[0]["kwargs"] if earlier else {})
    else:
        raise NotFound("Thread", thread_id)
    before = await latest_seq(call.services, thread) if thread else 0
    modes = {"stream_mode": STREAM_MODES, "stream_subgraphs": True}
    [run] = await start(call, thread_id, request.model_copy(update=modes))
    result = {"run_id": run["run_id"]}
    return {"type": "success", "id": command.id, "result": result, "meta": {"applied_through_seq": before}}


def _new_run(params: Json, asked: list[str]) -> bodies.RunCreate:
    """While a question is open the input answers it, unless it is a new message."""
    config = bodies.Config.model_validate(params.get("config") or {})
    own = {"if_not_exists": "create", "checkpoint_id": config.configurable.get("checkpoint_id")}
    given = params.get("input")
    is_answer = given is not None and not (isinstance(given, dict) and "messages" in given)
    if asked and is_answer and not own["checkpoint_id"]:
        if len(asked) > 1:
            raise Invalid(f"The thread has {len(asked)} open interrupts. Answer them with input.respond.")
        own |= {"input": None, "command": {"resume": {asked[0]: given}}}
    return bodies.RunCreate.model_validate(params | own)


def _resumed_run(params: Json, asked: list[str], thread: Row, earlier: Json) -> bodies.RunCreate:
    """It goes on with the settings of the run that asked, under any that come with the answer."""
    answers = bodies.Answers.model_validate({"responses": [params]} | params)
    resume = {answer.interrupt_id: answer.response for answer in answers.responses}
    if unknown := [interrupt_id[:100] for interrupt_id in resume if interrupt_id not in asked]:
        raise Refusal("no_such_interrupt", f"The thread is not waiting for an answer to {unknown[0]}.")
    config, given = earlier.get("config", {}), answers.config.given()
    configurable = config.get("configurable", {}) | given.get("configurable", {})
    context = {name: configurable.get(name, value) for name, value in earlier.get("context", {}).items()}
    own = {
        "assistant_id": thread["assistant_id"],
        "config": config | given | {"configurable": configurable},
        "command": {"resume": resume, "update": params.get("update"), "goto": params.get("goto")},
    }
    return bodies.RunCreate.model_validate({"context": context} | params | own)


@routes.on("POST", EVENTS_PATH)
async def stream_events(call: ApiCall, thread_id: str, body: bodies.Subscription) -> Response:
    follower = await Follower.of(call, thread_id)

    async def frames() -> AsyncGenerator[bytes]:
        async with aclosing(follower.messages(body.since, lambda: [body])) as batches:
            async for batch in batches:
                sent = (
                    b"event: %s\ndata: %s\nid: %d\n\n" % (m.encode(), data, seq) for m, seq, data in batch
                )
                yield b"".join(sent) or HEARTBEAT

    return LiveResponse(frames(), "text/event-stream", {})


def socket_route(services: ServerServices) -> WebSocketRoute:
    async def serve(socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            await _Socket(services, socket).serve()

    return WebSocketRoute(EVENTS_PATH, serve)


class _Socket:
    """All of a socket's subscriptions share one reader, so that their events stay in order."""

    def __init__(self, services: ServerServices, socket: WebSocket) -> None:
        self._services = services
        self._socket = socket
        self._wishes: dict[str, bodies.Subscription] = {}
        self._sending: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        try:
            thread_id = path_parameter("thread_id", self._socket.path_params["thread_id"])
            await self._call(self._socket.scope["path"], b"")
            while (message := await self._socket.receive())["type"] != "websocket.disconnect":
                await self._answer(thread_id, message.get("bytes") or message.get("text", "").encode())
        except HttpError as problem:
            await self._close(problem)
        finally:
            await self._stop_sending()

    async def _call(self, path: str, body: bytes) -> ApiCall:
        """Each command is authenticated as the POST that it stands for, so an expired token stops working."""

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        request = Request({**self._socket.scope, "type": "http", "method": "POST", "path": path}, receive)
        return ApiCall(request, await authenticate(self._services.application.auth, request), self._services)

    async def _answer(self, thread_id: str, text: bytes) -> None:
        command_id = None
        try:
            require_within(len(text), limits.BODY_BYTES)
            command = bodies.ProtocolCommand.model_validate(parse_json(text))
            command_id, success = command.id, {"type": "success", "id": command.id}
            if command.method == "subscription.subscribe":
                follower = await Follower.of(await self._call(self._socket.scope["path"], text), thread_id)
                wish = bodies.Subscription.model_validate(command.params)
                if len(self._wishes) >= _MAX_SUBSCRIPTIONS:
                    raise Invalid(f"A socket may have {_MAX_SUBSCRIPTIONS} subscriptions. End some first.")
                await self._stop_sending()
                self._wishes[name := uuid4().hex] = wish
                await self._send(success | {"result": {"subscription_id": name}})
                self._sending = asyncio.create_task(self._send_events(follower, wish.since))
            elif command.method == "subscription.unsubscribe":
                if not self._wishes.pop(str(command.params.get("subscription_id")), None):
                    raise Refusal("no_such_subscription", "This socket has no such subscription.")
                await self._send(success | {"result": {}})
            else:
                call = await self._call(f"/threads/{thread_id}/commands", text)
                await self._send(await send_command(call, thread_id, command))
        except (Refusal, HttpError, ValidationError) as problem:
            if isinstance(problem, HttpError) and problem.status in (401, 404):
                raise
            await self._send(_failure(command_id, problem))

    async def _send(self, reply: Json) -> None:
        await self._socket.send_text(encode(reply).decode())

    async def _send_events(self, follower: Follower, since: int | None) -> None:
        problem: HttpError = NotFound("Thread", self._socket.path_params["thread_id"])
        try:
            async with aclosing(follower.messages(since, self._wishes.values)) as batches:
                async for batch in batches:
                    for _, _, data in batch:
                        await self._socket.send_text(data.decode())
        except (NotFound, Unavailable) as error:
            problem = error
        await self._close(problem)

    async def _stop_sending(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)

    async def _close(self, problem: HttpError) -> None:
        """Clients read the HTTP status from the code, and come back after one that isn't their fault."""
        await self._socket.close(4000 + problem.status, str(problem).encode()[:120].decode(errors="ignore"))
