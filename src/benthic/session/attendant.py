"""Stands before a front end's responder: saves rules, and skips what an earlier answer has settled."""

from collections.abc import Callable, Sequence

from benthic.agent import events
from benthic.agent.screening import HOOK_ASKS
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode


class Attendant:
    def __init__(
        self, responder: events.Responder, gate: Gate, save_rules: Callable[[Sequence[str]], None]
    ) -> None:
        self._responder = responder
        self._gate = gate
        self._save_rules = save_rules

    async def approve(self, request: events.ApprovalRequest) -> events.Decision:
        settled = self._gate.mode is Mode.AUTO or (
            request.rules and self._gate.saved_rules.issuperset(request.rules)
        )
        if settled and request.reason != HOOK_ASKS:
            return events.Decision(approved=True)
        decision = await self._responder.approve(request)
        if decision.approved and decision.remember:
            self._save_rules(request.rules)
        return decision

    async def answer(self, question: events.Question) -> str:
        return await self._responder.answer(question)
