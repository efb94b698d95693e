"""Puts a paused run's interrupts to a responder, and gives the answers in the form that resumes it."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.chat.translate import UNKNOWN, Json, as_text, checked_display, subject_of


class LeftPaused(BenthicError):
    """The thread stays paused."""


@frozen
class PendingReview:
    request: events.ApprovalRequest
    allowed: Sequence[str]  # the types of decision


class Pause:
    """All that a thread waits for."""

    def __init__(
        self, state: Json, calls: Sequence[events.ToolStarted], answered: Collection[str] = ()
    ) -> None:
        """`calls` are those that have no result, and `answered` are interrupts to pass over."""
        tasks = [task for task in state.get("tasks") or () if task.get("result") is None]
        self.interrupts: Json = {
            each["id"]: each["value"]
            for task in tasks
            for each in task.get("interrupts") or ()
            if each["id"] not in answered
        }
        self.rejected: set[str] = set()
        self._unclaimed = list(calls)
        self._reviews = {id: list(self._reviews_in(id, value)) for id, value in self.interrupts.items()}
        self.requests = [each.request for reviews in self._reviews.values() for each in reviews]
        self.not_run = {request.id for request in self.requests}
        # A review that comes before the tools holds back the other calls of its reply too.
        if self.not_run and "tools" not in state["next"] and all(call.parent is None for call in calls):
            self.not_run |= {call.id for call in calls}

    def describe(self) -> Iterator[str]:
        for id, value in self.interrupts.items():
            for request in (each.request for each in self._reviews[id]):
                yield f"an approval of {request.name} {json.dumps(request.args, ensure_ascii=False)}"
            if not self._reviews[id]:
                yield from (f"an answer to: {question.text}" for question in _questions(value))

    async def ask(self, responder: events.Responder, typed: list[str]) -> Json:
        """Give the answers by interrupt. What the user writes is also added to `typed`."""
        answers: Json = {}
        for id, value in self.interrupts.items():
            if reviews := self._reviews[id]:
                answers[id] = {"decisions": await self._decide(reviews, responder, typed)}
            else:
                given = [await responder.answer(question) for question in _questions(value)]
                typed += given
                answers[id] = {"answers": given} if _is_form(value) else given[0]
        return answers

    async def _decide(
        self, reviews: Sequence[PendingReview], responder: events.Responder, typed: list[str]
    ) -> list[Json]:
        decisions: list[Json] = []
        for_the_rest = None
        for position, review in enumerate(reviews, 1):
            request = replace(review.request, position=position, count=len(reviews))
            if list(review.allowed) == ["respond"]:
                question = events.Question(
                    f"{request.reason}\n{request.name} {as_text(request.args)}".strip()
                )
                typed.append(await responder.answer(question))
                decisions.append({"type": "respond", "message": typed[-1]})
                continue
            decision: events.Decision = for_the_rest or await responder.approve(request)
            typed += [] if for_the_rest else [decision.message]
            for_the_rest = decision if decision.rejects_rest else None
            decisions.append(_on_the_wire(decision, review))
            if not decision.approved:
                self.rejected.add(request.id)
        return decisions

    def _reviews_in(self, id: str, value: Any) -> Iterator[PendingReview]:
        """Those of an interrupt in LangChain's human-in-the-loop format, which need not have their IDs."""
        requests = value.get("action_requests") if isinstance(value, dict) else None
        if not (isinstance(requests, list) and all(isinstance(r, dict) and "name" in r for r in requests)):
            return
        allowed = {each["action_name"]: each["allowed_decisions"] for each in value.get("review_configs", ())}
        for position, asked in enumerate(requests):
            name, args = asked["name"], asked.get("args") or {}
            call = next((call for call in self._unclaimed if (call.name, call.args) == (name, args)), None)
            if call:
                self._unclaimed.remove(call)
            request = events.ApprovalRequest(
                asked.get("id") or (call.id if call else f"{UNKNOWN}{id} {position}"),
                name,
                args,
                subject_of(args),
                asked.get("description") or "",
                checked_display(asked.get("preview")),
                rules=(),
                parent=asked.get("parent") or (call.parent if call else None),
            )
            yield PendingReview(request, allowed.get(name, ("approve", "reject")))


def _on_the_wire(decision: events.Decision, review: PendingReview) -> Json:
    request, allowed = review.request, review.allowed
    if decision.approved and "approve" in allowed:
        return {"type": "approve"}
    if decision.approved and "edit" in allowed:  # an edit that changes nothing is then the way to say yes
        return {"type": "edit", "edited_action": {"name": request.name, "args": request.args}}
    if not decision.approved and "reject" in allowed:
        return {"type": "reject"} | ({"message": decision.message} if decision.message else {})
    raise LeftPaused(
        f"Nothing was sent or run: for {request.name}, this agent takes only {', '.join(allowed)}."
    )


def _is_form(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "ask_user" and bool(value.get("questions"))


def _questions(value: Any) -> list[events.Question]:
    if _is_form(value):
        return [
            events.Question(
                each["question"],
                [choice["value"] for choice in each.get("choices") or ()],
                each.get("type") == "multi_select",
                each.get("required", True),
            )
            for each in value["questions"]
        ]
    if isinstance(value, dict) and isinstance(text := value.get("question"), str):
        rest = {key: each for key, each in value.items() if key != "question"}
        return [events.Question(f"{text}\n{as_text(rest)}" if rest else text)]
    return [events.Question(as_text(value))]
