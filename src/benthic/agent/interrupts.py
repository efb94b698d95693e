"""Approvals in LangChain's human-in-the-loop format, for callers that are not in this process.

One interrupt covers a reply. Its questions are stored with the reply and not worked out again on resume:
if a rule changed in between, decisions would be matched to the wrong calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from langchain_core.messages import AnyMessage, ToolCall
from langgraph.types import interrupt

from benthic.agent.approval import Answer
from benthic.agent.events import ApprovalRequest, Decision
from benthic.agent.spec import Step
from benthic.agent.toolbox import describe_failure
from benthic.agent.turn import Agent
from benthic.policy.hooks import HookOutcome

_USUAL_FORM = {"allowed_decisions": ["approve", "edit", "reject"]}


def questions(
    agent: Agent, calls: Sequence[ToolCall], messages: Sequence[AnyMessage], step: Step
) -> dict[str, Any]:
    """The update of the state that holds a reply's questions, and what is known of its other calls."""
    pending, known, toolbox = [], dict[str | None, dict[str, Any]](), agent.spec.toolbox
    after_change = False
    for call in calls:
        try:
            # After a change in the same reply, hooks wait until they can see its effect.
            checked = agent.check(toolbox.unaliased(call), messages, step, run_hooks=not after_change)
            answer = Answer(hooks=checked.hooks)
            if checked.verdict.outcome == "ask":
                question = checked.question(step.parent, may_yet_apply=after_change)
                pending.append(_action_request(question, checked.verdict.form))
                answer = Answer.to(question, checked, None)
            hooks = answer.hooks and asdict(answer.hooks)
            known[call["id"]] = {"hooks": hooks, "target": answer.target, "shown": answer.shown}
        except Exception as error:  # noqa: BLE001 - nobody is asked about a call that can only fail
            if not after_change:
                known[call["id"]] = {"type": "fail", "message": describe_failure(error)}
        after_change = after_change or toolbox.runs_alone(call)
    return {"pending_approvals": pending, "decisions": known}


def pause_for_decisions(state: Mapping[str, Any]) -> dict[str, Any]:
    """Interrupt the graph until it is resumed with a valid decision for each question."""
    pending = state["pending_approvals"]
    configs = [{"action_name": request["name"], **request.get("form", _USUAL_FORM)} for request in pending]
    requests = [{key: value for key, value in each.items() if key != "form"} for each in pending]
    question = {"action_requests": requests, "review_configs": configs}
    resumed = interrupt(question)
    # LangGraph keeps an answer for good, so raising on a wrong one would jam the thread.
    while problem := _problem(resumed, pending):
        resumed = interrupt(question | {"error": problem})
    decisions = dict(state["decisions"])
    for request, decision in zip(pending, resumed["decisions"], strict=True):
        decisions[request["id"]] = decision | decisions[request["id"]]
    return {"pending_approvals": [], "decisions": decisions}


def answer_in(state: Mapping[str, Any], call: ToolCall) -> Answer:
    stored = state.get("decisions", {}).get(call["id"], {})
    kind, message = stored.get("type"), stored.get("message") or ""
    decision = {
        "approve": Decision(True),
        "reject": Decision(False, message),
        "respond": Decision(True, stand_in=message),
    }.get(kind)
    if kind == "edit":
        edit = stored["edited_action"]
        decision = Decision(True, edited_name=edit.get("name"), edited_args=edit["args"])
    hooks = HookOutcome(**stored["hooks"]) if stored.get("hooks") and kind != "edit" else None
    return Answer(
        decision, stored.get("target"), stored.get("shown"), hooks, message if kind == "fail" else None
    )


def _action_request(question: ApprovalRequest, form: Mapping[str, Any] | None) -> dict[str, Any]:
    fields = {
        name: getattr(question, name) for name in ("name", "args", "id", "parent", "subject", "preview")
    }
    limits = {"form": dict(form)} if form else {}
    return {**fields, "description": question.reason, "rules": list(question.rules), **limits}


def _problem(resumed: Any, pending: Sequence[dict[str, Any]]) -> str | None:
    decisions = resumed.get("decisions") if isinstance(resumed, dict) else None
    if not isinstance(decisions, list) or len(decisions) != len(pending):
        return f'Resume with {{"decisions": [...]}}, holding one for each of the {len(pending)} requests.'
    for decision, request in zip(decisions, pending, strict=True):
        allowed = request.get("form", _USUAL_FORM)["allowed_decisions"]
        if not isinstance(decision, dict) or decision.get("type") not in allowed:
            return f"{decision!r} is not a decision. Its type must be one of {allowed}."
        if decision["type"] == "respond" and not isinstance(decision.get("message"), str):
            return 'A response needs "message", the text that stands in for the result.'
        if decision["type"] != "edit":
            continue
        action = decision.get("edited_action")
        if not (isinstance(action, dict) and isinstance(action.get("args"), dict)):
            return 'An edit needs "edited_action": {"name": ..., "args": {...}}.'
        if "form" in request and action.get("name", request["name"]) != request["name"]:
            return f"An edit can change the arguments of {request['name']}, but not the tool."
    return None
