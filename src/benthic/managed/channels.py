"""HTTP channels: a verified webhook starts a run as its sender, and the run posts its own answer.

The delivery is part of the run's caller, which no client can write and which outlasts a restart.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler
from langgraph_sdk.errors import APIStatusError, ConflictError, NotFoundError, PermissionDeniedError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message

from benthic.agent.messages import unanswered_calls
from benthic.base.errors import BenthicError
from benthic.managed.call import authored
from benthic.managed.identity.caller import CHANNEL, Caller
from benthic.managed.identity.tokens import Refusal
from benthic.managed.services import ProjectServices
from benthic.web.errors import LimitReached, OverLimit
from benthic.web.routing import read_body
from managed_deepagents.channels import HttpChannel, HttpChannelRequest, RuntimeChannel

MAX_EVENT_BYTES = 2 * 2**20
FAILED = "Something went wrong while processing your request."
PAUSED = "That needs an approval or an answer, which can't be given here. Nothing more was done."

log = logging.getLogger(__name__)


async def receive(services: ProjectServices, name: str, request: Request) -> Response:
    """Anybody can reach this route, so nothing is parsed or started until `verify` has returned True."""
    channel, file = services.declared.channels[name], f"channels/{name}.py"
    body = await read_body(request, MAX_EVENT_BYTES)
    try:
        is_genuine = await authored(channel.verify, _readable(request, body)) is True
    except Exception as error:  # noqa: BLE001 - such as a missing header
        log.warning("%s: verify raised %r, so the event was refused.", file, error)
        is_genuine = False
    if not is_genuine:
        raise Refusal(401, "The channel's verify did not accept this request.")
    try:
        parsed = await authored(channel.parse, _readable(request, body))
        delivery = _delivery(name, channel, parsed)
    except Exception as error:
        log.exception("%s: parse failed.", file)
        raise Refusal(400, "The channel could not parse this event. The agent's log says why.") from error
    if delivery:
        await _start(services, *delivery)
    answer: Response | None = parsed.get("response")
    return answer or JSONResponse({"ok": True}, 202 if delivery else 200)


def _readable(request: Request, body: bytes) -> HttpChannelRequest:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    return HttpChannelRequest(Request(request.scope, replay), body)


def _delivery(name: str, channel: HttpChannel, parsed: Any) -> tuple[Caller, str] | None:
    """The sender and the thread, or None for an event to ignore."""
    if not isinstance(parsed, Mapping) or parsed.get("type") not in ("message", "ignore"):
        raise BenthicError('It must return {"type": "message", "message": {...}} or {"type": "ignore"}.')
    if parsed["type"] == "ignore":
        return None
    message = parsed["message"]
    user, content = message.get("user_id"), message.get("content")
    if not (isinstance(user, str) and user.strip() and user.isprintable()):
        raise BenthicError("Its message needs a user_id of printable text.")
    if not (content and isinstance(content, str | list)):
        raise BenthicError("Its message needs content: text, or a list of blocks.")
    try:
        thread_id = str(UUID(str(message.get("thread_id"))))
    except ValueError:
        raise BenthicError("Its message needs a thread_id that is a UUID. uuid.uuid5 makes one.") from None
    facts = {
        "name": name,
        "event": {"type": "message", "messages": [{"role": "user", "content": content}]},
        "raw_event": parsed.get("raw_event"),
        "target": message.get("target"),
    }
    realm = CHANNEL + name
    caller = Caller(realm, user, source=channel.provider, label=realm)
    return replace(caller, channel=json.loads(json.dumps(facts, allow_nan=False))), thread_id


async def _start(services: ProjectServices, caller: Caller, thread_id: str) -> None:
    assert caller.channel
    given = {"messages": caller.channel["event"]["messages"]}
    async with services.client(caller) as client:
        assistant = (await client.assistants.search(limit=1))[0]["assistant_id"]
        try:
            await client.runs.create(thread_id, assistant, input=given, if_not_exists="create")
        except (ConflictError, PermissionDeniedError, NotFoundError) as error:
            raise Refusal(
                403,
                "That thread is another caller's. To share one, have parse give all its users one user_id.",
            ) from error
        except APIStatusError as error:
            if error.status_code == 429:
                raise OverLimit(error.message, int(error.response.headers["retry-after"])) from error
            raise Refusal(error.status_code, error.message) from error


def channel_of(services: ProjectServices, caller: Caller | None) -> RuntimeChannel | None:
    facts = caller and caller.channel
    if not facts or not (channel := services.declared.channels.get(facts["name"])):
        return None
    post = partial(_post, channel, facts["target"]) if channel.post else None
    return RuntimeChannel(facts["name"], channel.provider, facts["event"], facts["raw_event"], post)


async def _post(channel: HttpChannel, target: Any, message: Any) -> Any:
    kind = message.get("type") if isinstance(message, Mapping) else None
    if kind not in ("content", "native") or message.keys() != {"type", kind}:
        raise BenthicError('Post {"type": "content", "content": ...} or {"type": "native", "native": ...}.')
    assert channel.post
    return await authored(channel.post, {**message, "target": target})


class Replies(AsyncCallbackHandler):
    """Posts a run's answer, or its failure, to where the message came from."""

    def __init__(self, services: ProjectServices, caller: Caller) -> None:
        assert caller.channel
        self._name, self._target = caller.channel["name"], caller.channel["target"]
        self._channel = services.declared.channels[self._name]

    async def on_chain_end(self, outputs: Any, *, parent_run_id: UUID | None = None, **_: Any) -> None:
        if parent_run_id is None:
            messages = outputs["messages"]
            is_paused = unanswered_calls(messages) or messages[-1].type == "human"
            await self._say(PAUSED if is_paused else messages[-1].text)

    async def on_chain_error(
        self, error: BaseException, *, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        if parent_run_id is None and isinstance(error, Exception):
            await self.report(error)

    async def report(self, error: Exception) -> None:
        if not self._channel.on_error:
            return await self._say(str(error) if isinstance(error, LimitReached) else FAILED)
        try:
            await authored(self._channel.on_error, error, self._target)
        except Exception:
            log.exception("channels/%s.py: on_error failed.", self._name)

    async def _say(self, text: str) -> None:
        try:
            if self._channel.post and text.strip():
                await _post(self._channel, self._target, {"type": "content", "content": str(text)})
        except Exception:
            log.exception("channels/%s.py: post failed, so a reply was not delivered.", self._name)
