"""The user's default for all projects: offering it once, at the first approval, and starting by it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.policy.actions import RunCommand
from benthic.policy.modes import Access, Mode
from benthic.policy.saved import Default, SavedDefault

if TYPE_CHECKING:
    from benthic.session.session import Session


def start_by_default(session: "Session", *, may_set_mode: bool) -> str | None:
    """Returns a notice if the default can't be followed here."""
    default = SavedDefault(session.settings.paths).load() if session.gate.attended else None
    session.gate.reads_freely = default is Default.READS
    if default is not Default.CONFINED or not may_set_mode:
        return None
    if problem := why_not_confined(session):
        return f"Starting in ask mode, not confined. {problem}"
    session.set_mode(Mode.CONFINED)
    return None


def why_not_confined(session: "Session") -> str | None:
    """Blocks while it tries the sandbox."""
    if session.thread.sandbox:
        return "Commands run in a remote sandbox."
    try:
        session.confinement.shell.start()
    except BenthicError as error:
        return str(error)
    return session.confinement.shell.problem


class OfferingResponder:
    """Passes questions on, and adds the choice of a default to the first approval that the user ever sees."""

    def __init__(self, session: "Session", person: events.Responder) -> None:
        self._session = session
        self._person = person
        self._saved = SavedDefault(session.settings.paths)

    async def answer(self, question: events.Question) -> str:
        return await self._person.answer(question)

    async def approve(self, request: events.ApprovalRequest) -> events.Decision:
        session = self._session
        is_due = session.gate.mode is Mode.ASK and self._saved.load() is None
        offers = await asyncio.to_thread(self._offers, request) if is_due else []
        decision = await self._person.approve(replace(request, offers=offers))
        if offers:
            self._saved.save(decision.offer.default if decision.offer else Default.ASK)
        if offer := decision.offer:
            session.change_rules(add=offer.rules)
            session.gate.reads_freely = offer.default is Default.READS
            if offer.default is Default.CONFINED:
                session.set_mode(Mode.CONFINED)
        return decision

    def _offers(self, request: events.ApprovalRequest) -> list[events.Offer]:
        offers = []
        if not why_not_confined(self._session):
            rules = self._rules_when_confined(request)
            if rules is None:  # the answer would not settle this call, so the choice waits for the next
                return []
            offers.append(events.Offer(Default.CONFINED, rules))
        allowed = self._session.gate.allow_list
        return offers if allowed.recommended or allowed.allows_all else [*offers, events.Offer(Default.READS)]

    def _rules_when_confined(self, request: events.ApprovalRequest) -> Sequence[str] | None:
        """The grants that this call would need in the sandbox. None if it would still be asked about."""
        session, args = self._session, request.args
        if request.name != "execute" or str(args.get("outside_sandbox") or "").strip():
            return ()
        command, cwd = str(args["command"]), session.files.cwd
        asked = [access for access in Access if access in (args.get("needs") or ())]
        action = RunCommand(command, cwd, True, access=session.confinement.access_for(command, cwd, asked))
        verdict = replace(session.gate, mode=Mode.CONFINED).judge(action)
        return () if verdict.outcome == "allow" else verdict.rules or None
