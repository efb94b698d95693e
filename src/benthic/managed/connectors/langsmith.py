"""What each LangSmith capability does, once the caller is known to own the run or thread."""

import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langsmith import Client
from langsmith.schemas import Run
from langsmith.utils import LangSmithNotFoundError

from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller
from benthic.managed.identity.tokens import Refusal
from benthic.sdk_clients import langsmith_client

_MAX_TEXT = 10_000  # where the capability sets no limit
_OWNER = "mda_owner"


@dataclass
class CapabilityUse:
    limits: Mapping[str, Any]
    body: dict[str, Any]
    caller: Caller | None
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
