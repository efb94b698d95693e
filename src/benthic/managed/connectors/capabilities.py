"""The LangSmith connector's route: checks a request against its capability and the thread's owner."""

import asyncio
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import httpx
from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient
from langsmith import utils as errors
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from benthic.base.text import well_formed
from benthic.managed.connectors.langsmith import CapabilityUse, LangSmith, within
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller
from benthic.managed.identity.tokens import Refusal
from benthic.web.errors import TooLarge
from benthic.web.routing import MB, read_body

_NOT_YOURS = "There is no such run or thread of yours."
_STATUSES = {
    errors.LangSmithNotFoundError: 404,
    errors.LangSmithConflictError: 409,
    errors.LangSmithRateLimitError: 429,
}

log = logging.getLogger(__name__)


class Capabilities:
    def __init__(
        self,
        granted: Sequence[Mapping[str, Any]],
        environment: Environment,
        caller_of: Callable[[Request], Awaitable[Caller | None]],
    ) -> None:
        self._granted = {capability["id"]: capability for capability in granted}
        self._langsmith = LangSmith(environment)
        self._caller_of = caller_of

    async def serve(self, request: Request) -> Response:
        try:
            return JSONResponse({"data": await self._perform(request)})
        except Refusal as refusal:
            return JSONResponse({"error": refusal.detail}, refusal.status_code)
        except errors.LangSmithError as error:
            log.error("LangSmith failed: %s", error)  # its text may quote the key
            return JSONResponse({"error": "LangSmith refused the request."}, _STATUSES.get(type(error), 502))

    async def _perform(self, request: Request) -> dict[str, Any]:
        caller = await self._caller_of(request)
        if (capability := self._granted.get(request.path_params["id"])) is None:
            raise Refusal(404, "There is no such capability.")
        surface = "trusted_backend" if caller and caller.is_trusted else "browser"
        if surface not in capability["expose_to"]:
            raise Refusal(403, f"This capability is not exposed to a {surface.replace('_', ' ')}.")
        body = await _body(request)
        if body.get("action") not in capability["actions"]:
            raise Refusal(
                403 if body.get("action") else 400,
                f"action must be one of: {', '.join(capability['actions'])}.",
            )
        use = CapabilityUse(capability.get("constraints", {}), body, caller)
        if capability["resource"] == "prompts":
            return _shown(await asyncio.to_thread(self._langsmith.prompts, use), capability["response"])
        # Asked as the caller, so that the server's own rules say whose thread it is.
        headers: dict[str, Any] = {
            name: value.encode("latin-1")  # as it came: httpx takes only ASCII as text
            for name, value in request.headers.items()
            if name.startswith(("authorization", "x-")) and name != "x-api-key"
        }
        async with get_client(api_key=None, headers=headers) as server:
            try:
                result = await self._with_thread(capability, use, server)
            except httpx.HTTPStatusError as error:
                raise Refusal(403, _NOT_YOURS) from error
        return _shown(result, capability["response"])

    async def _with_thread(
        self, capability: Mapping[str, Any], use: CapabilityUse, server: LangGraphClient
    ) -> Any:
        resource, body = capability["resource"], use.body
        if resource == "threads":
            return await _thread(use, server)
        if resource == "feedback" and body["action"] != "create":
            return await asyncio.to_thread(self._langsmith.change_feedback, use, _id(body, "feedback_id"))
        if resource == "examples" and not body.get("run_id"):
            use.thread_id = (await server.threads.get(_id(body, "thread_id")))["thread_id"]
        else:
            try:
                use.run = await asyncio.to_thread(self._langsmith.read_run, _id(body, "run_id"))
            except errors.LangSmithNotFoundError:
                raise Refusal(403, _NOT_YOURS) from None
            use.thread_id = use.run.metadata.get("thread_id")
            if not use.thread_id or body.get("thread_id") not in (None, use.thread_id):
                raise Refusal(403, _NOT_YOURS)
            # The run too, because the ID of a deleted thread can be taken by anybody.
            await server.runs.get(use.thread_id, str(use.run.metadata.get("run_id") or use.run.trace_id))
        return await asyncio.to_thread(getattr(self._langsmith, resource), use)


async def _thread(use: CapabilityUse, server: LangGraphClient) -> dict[str, Any]:
    thread_id = _id(use.body, "thread_id")
    if use.body["action"] == "update_metadata":
        metadata, allowed = use.body.get("metadata"), use.limits.get("metadata_keys", ["title"])
        if not isinstance(metadata, dict) or not metadata.keys() <= set(allowed):
            raise Refusal(400, f"metadata must be an object with keys from: {', '.join(allowed)}.")
        within(metadata, "title", use.limits.get("max_title_chars"))
        await server.threads.update(thread_id, metadata=metadata)
    thread: Any = await server.threads.get(thread_id)
    return {**thread, "messages": (thread.get("values") or {}).get("messages")}


async def _body(request: Request) -> dict[str, Any]:
    try:
        body = well_formed(json.loads(await read_body(request, MB)))
    except TooLarge as error:
        raise Refusal(error.status, str(error)) from None
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "The body must be a JSON object.")
    return {f"{name}_id": body.get(f"{name}Id") for name in ("run", "thread", "feedback")} | body


def _id(body: Mapping[str, Any], name: str) -> str:
    try:
        return str(uuid.UUID(str(body[name])))
    except ValueError:
        raise Refusal(400, f"{name} must be a UUID.") from None


def _shown(result: Any, response: Mapping[str, Any]) -> dict[str, Any]:
    whole, shown = to_jsonable_python(result, fallback=str), dict[str, Any]()
    for field in response["include"]:
        source, name = _holder(whole, field, make=False)
        if name in source:
            _holder(shown, field, make=True)[0][name] = source[name]
    for field in response.get("redact", ()):
        target, name = _holder(shown, field, make=False)
        target.pop(name, None)
    return shown


def _holder(value: dict[str, Any], field: str, *, make: bool) -> tuple[dict[str, Any], str]:
    """For `a.b`, the dict at `a`, and the key `b`."""
    *above, name = field.split(".")
    for key in above:
        inner = value.setdefault(key, {}) if make else value.get(key)
        value = inner if isinstance(inner, dict) else {}
    return value, name
