"""The LangSmith connector's route: checks a request against its capability, and carries it out."""

import asyncio
import json
import logging
import threading
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx
from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient
from langsmith import Client
from langsmith import utils as errors
from langsmith.schemas import Run
from langsmith.utils import LangSmithNotFoundError
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from benthic.base.text import well_formed
from benthic.managed.environment import Environment
from benthic.managed.identity.access import thread_owner
from benthic.managed.identity.caller import KEY, Caller, Identity
from benthic.managed.identity.tokens import Refusal
from benthic.sdk_clients import langsmith_client
from benthic.web.errors import TooLarge
from benthic.web.routing import MB, read_body

_MAX_TEXT = 10_000  # where the capability sets no limit
_OWNER = "mda_owner"
_NOT_YOURS = "There is no such run or thread of yours."
_STATUSES = {
    errors.LangSmithNotFoundError: 404,
    errors.LangSmithConflictError: 409,
    errors.LangSmithRateLimitError: 429,
}

log = logging.getLogger(__name__)


@dataclass
class CapabilityUse:
    limits: Mapping[str, Any]
    body: dict[str, Any]
    caller: Caller | None
    owner: str | None  # as the caller's threads name theirs
    thread_id: str | None = None
    run: Any = None

    @property
    def stamp(self) -> dict[str, str]:
        assert self.caller  # only what changes nothing can be granted without identity
        return {"mda_actor_id": self.caller.actor, _OWNER: self.caller.key("actor")}

    def one_of(self, name: str, limit: str) -> Any:
        allowed = self.limits.get(limit)
        if allowed is not None and self.body.get(name) not in allowed:
            raise Refusal(400, f"{name} must be one of: {', '.join(map(str, allowed))}.")
        return self.body.get(name)


class LangSmith:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._counting = threading.Lock()

    @cached_property
    def _client(self) -> Client:
        if not (key := self._environment.variable("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")):
            raise Refusal(503, "The server has no LANGSMITH_API_KEY.")
        url = self._environment.variable("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT")
        return langsmith_client(api_url=url, api_key=key, auto_batch_tracing=False)

    def read_run(self, run_id: str) -> Run:
        run: Run = self._client.read_run(run_id)
        return run

    def runs(self, use: CapabilityUse) -> dict[str, Any]:
        run = use.run
        url = self._client.share_run(run.id) if use.body["action"] == "share" else run.url
        return {**run.model_dump(), "metadata": run.metadata, "url": url}

    def feedback(self, use: CapabilityUse) -> Any:
        if len(use.limits["keys"]) == 1:
            use.body.setdefault("key", use.limits["keys"][0])
        key, values, feedback_id = use.one_of("key", "keys"), _rating(use), uuid.uuid4()
        if use.limits.get("one_per_actor"):  # with a fixed ID, two requests at once still make one record
            feedback_id = uuid.uuid5(use.run.id, f"{key} {use.stamp[_OWNER]}")
            with suppress(LangSmithNotFoundError):
                self._client.read_feedback(feedback_id)
                raise Refusal(409, f"You have rated this run already, as feedback {feedback_id}.")
        made = self._client.create_feedback(
            use.run.id,
            key,
            feedback_id=feedback_id,
            session_id=use.run.session_id,
            source_info=use.stamp,
            stop_after_attempt=1,
            **values,
        )
        return _as_rated(made.model_dump())

    def change_feedback(self, use: CapabilityUse, feedback_id: str) -> Any:
        found = None
        with suppress(LangSmithNotFoundError):
            found = self._client.read_feedback(feedback_id)
        stamp = found and found.feedback_source and found.feedback_source.metadata
        if not (
            found and stamp and stamp.get(_OWNER) == use.stamp[_OWNER] and found.key in use.limits["keys"]
        ):
            raise Refusal(403, "There is no such feedback of yours.")
        if use.body["action"] == "delete":
            self._client.delete_feedback(feedback_id)
            return _as_rated(found.model_dump())
        values = _rating(use)
        self._client.update_feedback(feedback_id, **values)
        return _as_rated(found.model_dump() | values)

    def examples(self, use: CapabilityUse) -> Any:
        inputs, outputs = (use.body.get(name) or {} for name in ("inputs", "outputs"))
        if not (inputs and isinstance(inputs, dict) and isinstance(outputs, dict)):
            raise Refusal(400, "inputs must be an object that is not empty, and outputs an object.")
        if (allowed := use.limits.get("allowed_fields")) and not {*inputs, *outputs} <= set(allowed):
            raise Refusal(400, f"inputs and outputs can hold only: {', '.join(allowed)}.")
        dataset = self._client.read_dataset(dataset_name=use.limits["dataset"]).id
        thread, most = {"mda_thread_id": use.thread_id}, use.limits.get("max_examples_per_thread")
        with self._counting:
            if most and len(list(self._client.list_examples(dataset, metadata=thread, limit=most))) >= most:
                raise Refusal(409, f"This thread has its {most} examples already.")
            return self._client.create_example(
                inputs, dataset_id=dataset, reference_outputs=outputs, metadata=use.stamp | thread
            )

    def annotation_queues(self, use: CapabilityUse) -> dict[str, Any]:
        priority = use.one_of("priority", "allowed_priorities") if "priority" in use.body else None
        note = within(use.body, "note", use.limits.get("max_note_chars"))
        queue = next(self._client.list_annotation_queues(name=use.limits["queue"], limit=1), None)
        if queue is None:
            raise Refusal(404, f"LangSmith has no annotation queue {use.limits['queue']!r}.")
        self._client.add_runs_to_annotation_queue(queue.id, run_ids=[use.run.id])
        if note or priority:  # a queue's entry has no place for them
            self._client.create_feedback(
                use.run.id,
                "note",
                value=priority,
                comment=note,
                session_id=use.run.session_id,
                source_info=use.stamp,
                stop_after_attempt=1,
            )
        return {"id": use.run.id}

    def prompts(self, use: CapabilityUse) -> dict[str, Any]:
        name = within(use.body, "name", 200) or ""
        if not all(part.replace("-", "").replace("_", "").isalnum() for part in name.split("/", 1)):
            raise Refusal(400, "name must be a prompt's name.")
        if (prompt := self._client.get_prompt(name)) is None:
            raise Refusal(404, "There is no such prompt.")
        return {**prompt.model_dump(), "name": prompt.repo_handle, "commit_hash": prompt.last_commit_hash}


def within(values: Mapping[str, Any], name: str, limit: int | None) -> str | None:
    text, limit = values.get(name), limit or _MAX_TEXT
    if text is not None and not (isinstance(text, str) and len(text) <= limit):
        raise Refusal(400, f"{name} must be text of up to {limit:,} characters.")
    return text


def _rating(use: CapabilityUse) -> dict[str, Any]:
    score = use.one_of("score", "scores") if "score" in use.body else None
    if isinstance(score, str):
        within(use.body, "score", None)
    elif not (score is None or (isinstance(score, int | float) and abs(score) < 100_000)):
        raise Refusal(400, "score must be text, or a number below 100,000.")
    comment = within(use.body, "comment", use.limits.get("max_comment_chars"))
    if score is None and comment is None:  # it would use up the caller's one rating
        raise Refusal(400, "Give a score or a comment.")
    values = {"value" if isinstance(score, str) else "score": score, "comment": comment}
    return {name: value for name, value in values.items() if value is not None}


def _as_rated(feedback: dict[str, Any]) -> dict[str, Any]:
    """LangSmith keeps a score that is text as the `value`."""
    return feedback | ({"score": feedback.get("value")} if feedback.get("score") is None else {})


class Capabilities:
    def __init__(
        self,
        granted: Sequence[Mapping[str, Any]],
        environment: Environment,
        identity: Identity | None,
        caller_of: Callable[[Request], Awaitable[Caller | None]],
    ) -> None:
        self._granted = {capability["id"]: capability for capability in granted}
        self._langsmith = LangSmith(environment)
        self._identity, self._caller_of = identity, caller_of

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
        owner = thread_owner(caller, self._identity) if caller and self._identity else None
        use = CapabilityUse(capability.get("constraints", {}), body, caller, owner)
        if capability["resource"] == "prompts":
            return _shown(await asyncio.to_thread(self._langsmith.prompts, use), capability["response"])
        # Asked as the caller, so that the server's own rules say whose thread it is.
        headers: dict[str, Any] = {
            name: value.encode("latin-1")  # as it came: httpx takes only ASCII as text
            for name, value in request.headers.items()
            if name.startswith(("authorization", "x-")) and name != "x-api-key"
        }
        key = request.headers.get("x-api-key") if caller and caller.realm == KEY else None
        async with get_client(api_key=key, headers=headers) as server:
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
            use.thread_id = (await _own_thread(use, server, _id(body, "thread_id")))["thread_id"]
        else:
            try:
                use.run = await asyncio.to_thread(self._langsmith.read_run, _id(body, "run_id"))
            except errors.LangSmithNotFoundError:
                raise Refusal(403, _NOT_YOURS) from None
            use.thread_id = use.run.metadata.get("thread_id")
            if not use.thread_id or body.get("thread_id") not in (None, use.thread_id):
                raise Refusal(403, _NOT_YOURS)
            await _own_thread(use, server, use.thread_id)
            # The run too, because the ID of a deleted thread can be taken by anybody.
            await server.runs.get(use.thread_id, str(use.run.metadata.get("run_id") or use.run.trace_id))
        return await asyncio.to_thread(getattr(self._langsmith, resource), use)


async def _own_thread(use: CapabilityUse, server: LangGraphClient, thread_id: str) -> Any:
    """Checked here as well, since LangChain's server skips auth for calls from its own process."""
    thread = await server.threads.get(thread_id)
    if use.owner and (thread["metadata"] or {}).get("owner") != use.owner:
        raise Refusal(403, _NOT_YOURS)
    return thread


async def _thread(use: CapabilityUse, server: LangGraphClient) -> dict[str, Any]:
    thread_id = _id(use.body, "thread_id")
    if use.body["action"] == "update_metadata":
        metadata, allowed = use.body.get("metadata"), use.limits.get("metadata_keys", ["title"])
        if not isinstance(metadata, dict) or not metadata.keys() <= set(allowed):
            raise Refusal(400, f"metadata must be an object with keys from: {', '.join(allowed)}.")
        within(metadata, "title", use.limits.get("max_title_chars"))
        await _own_thread(use, server, thread_id)
        await server.threads.update(thread_id, metadata=metadata)
    thread = await _own_thread(use, server, thread_id)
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
