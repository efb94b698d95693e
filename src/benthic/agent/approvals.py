"""Asks about all the calls of one reply at once, in LangChain's human-in-the-loop format."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest
from langchain_core.messages import AnyMessage, ToolCall
from langgraph.types import Command, interrupt

from benthic.agent.control import parent_call
from benthic.agent.history import unanswered_calls
from benthic.agent.screening import Screen, Screened
from benthic.agent.sync_async import AroundModel, CallModel, Io
from benthic.agent.toolbox import PreparedCall, Toolbox, describe_failure
from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.policy.actions import Write
from benthic.tools.display import change_digest

DECISION_TYPES = ["approve", "edit", "reject"]


class Approvals(AroundModel):
    """Collects decisions, which `ToolCalls` enforces.

    The questions are saved with the reply, not worked out again on resume: if a rule or the mode
    changed in between, decisions would otherwise be matched to the wrong calls.
    """

    def __init__(self, toolbox: Toolbox, screen: Screen) -> None:
        self._toolbox = toolbox
        self._screen = screen

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> ExtendedModelResponse[Any]:
        response = await call(request)
        new_messages: list[Any] = response.result
        update = await io.blocking(self._questions, unanswered_calls(new_messages), request.messages)
        return ExtendedModelResponse(response, Command(update=update))

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        pending = state.get("pending_approvals")
        if not pending:
            return {"jump_to": "model"} if state.get("jump_to") == "model" else None
        usual = {"allowed_decisions": DECISION_TYPES}
        configs = [{"action_name": request["name"], **request.get("form", usual)} for request in pending]
        requests = [{key: value for key, value in each.items() if key != "form"} for each in pending]
        question = {"action_requests": requests, "review_configs": configs}
        answer = interrupt(question)
        # LangGraph keeps an answer for good, so raising on a wrong one would jam the thread.
        while problem := _problem(answer, pending):
            answer = interrupt(question | {"error": problem})
        decisions = dict(state["decisions"])
        for request, decision in zip(pending, answer["decisions"], strict=True):
            decisions[request["id"]] = decision | decisions[request["id"]]
        return {"pending_approvals": [], "decisions": decisions}

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)

    def _questions(self, calls: Sequence[ToolCall], messages: Sequence[AnyMessage]) -> dict[str, Any]:
        pending = []
        decisions: dict[str | None, dict[str, Any]] = {}
        after_change = False
        for call in calls:
            try:
                # After a change in the same reply, hooks wait until they can see its effect.
                screened = self._screen.judge(
                    self._toolbox.unaliased(call), messages, None, run_hooks=not after_change
                )
                known = {"hooks": screened.hooks and asdict(screened.hooks), "target": None}
                if screened.verdict.outcome == "ask":
                    pending.append(_question(screened, after_change))
                    shown = change_digest(pending[-1]["preview"])
                    decisions[call["id"]] = known | {"target": screened.target, "shown": shown}
                elif screened.hooks:
                    decisions[call["id"]] = known
            except Exception as error:  # noqa: BLE001 - nobody is asked about a call that can only fail
                if not after_change:
                    decisions[call["id"]] = {"type": "fail", "message": describe_failure(error)}
            after_change = after_change or self._toolbox.runs_alone(call)
        return {"pending_approvals": pending, "decisions": decisions}


def _question(screened: Screened, after_change: bool) -> dict[str, Any]:
    return {
        "name": screened.call["name"],
        "args": screened.call["args"],
        "description": screened.verdict.reason,
        "id": screened.call["id"],
        "parent": parent_call.get(),
        "subject": screened.subject,
        "preview": screened.prepared and _preview(screened.prepared, after_change),
        "rules": list(screened.verdict.rules),
        **({"form": dict(screened.verdict.form)} if screened.verdict.form else {}),
    }


def _preview(prepared: PreparedCall, after_change: bool) -> object:
    try:
        return prepared.tool.preview(prepared.args, prepared.context)
    except (BenthicError, OSError):
        # An earlier call may yet make this one work; and the error could quote a secret file.
        if after_change or (isinstance(prepared.action, Write) and is_secret(prepared.action.path)):
            return None
        raise


def _problem(answer: Any, pending: Sequence[dict[str, Any]]) -> str | None:
    count = len(pending)
    decisions = answer.get("decisions") if isinstance(answer, dict) else None
    if not isinstance(decisions, list) or len(decisions) != count:
        return f'Resume with {{"decisions": [...]}}, holding one for each of the {count} requests.'
    for decision, request in zip(decisions, pending, strict=True):
        allowed = request["form"]["allowed_decisions"] if "form" in request else DECISION_TYPES
        if not isinstance(decision, dict) or decision.get("type") not in allowed:
            return f"{decision!r} is not a decision. Its type must be one of {allowed}."
        if decision["type"] == "respond" and not isinstance(decision.get("message"), str):
            return 'A response needs "message", the text that stands in for the result.'
        action = decision.get("edited_action")
        if decision["type"] == "edit" and not (
            isinstance(action, dict) and isinstance(action.get("args"), dict)
        ):
            return 'An edit needs "edited_action": {"name": ..., "args": {...}}.'
        if (
            "form" in request
            and decision["type"] == "edit"
            and (action or {}).get("name", request["name"]) != request["name"]
        ):
            return f"An edit can change the arguments of {request['name']}, but not the tool."
    return None
