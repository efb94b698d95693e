"""Puts approvals to the user as permission requests, and other questions as messages to reply to."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import acp
from acp import schema

from benthic.acp.updates import Outbox, Updates, escaped, heading, plain, preview
from benthic.agent.events import ApprovalRequest, Decision, Question
from benthic.base.text import one_line
from benthic.policy.modes import Mode
from benthic.policy.saved import Default
from benthic.session.command import Choice

_YES = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
_NO = schema.PermissionOption(option_id="no", name="No", kind="reject_once")
_NO_TO_THE_REST = schema.PermissionOption(
    option_id="rest", name="No to this and the rest", kind="reject_once"
)


class Questions:
    def __init__(
        self,
        client: acp.Client,
        outbox: Outbox,
        updates: Updates,
        stop: Callable[[], None],
        set_mode: Callable[[Mode], None],
    ) -> None:
        self._client = client
        self._outbox = outbox
        self._updates = updates
        self._stop = stop
        self._set_mode = set_mode
        self._reply: asyncio.Future[Any] | None = None
        self._takes: Callable[[str], bool] = bool
        self.asked = asyncio.Event()  # set while a question waits for the user's next message

    async def approve(self, request: ApprovalRequest) -> Decision:
        rules = ", ".join(f"“{one_line(rule)}”" for rule in request.rules)
        always = schema.PermissionOption(
            option_id="always", name=f"Always allow {rules}", kind="allow_always"
        )
        cwd = self._updates.cwd
        self._updates.begin_call(request, "pending")
        call = schema.ToolCallUpdate(content=preview(request, cwd), **heading(request, cwd))
        offers = {str(offer.default): offer for offer in request.offers}
        offered = [
            schema.PermissionOption(option_id=key, name=offer.label, kind="allow_always")
            for key, offer in offers.items()
        ]
        options = [_YES, *([always] if rules else []), *offered, _NO]
        if request.count > 1:
            call.title = f"{call.title} ({request.position} of {request.count})"
        if request.position < request.count:
            options.append(_NO_TO_THE_REST)
        chosen = await self._request(call, options)
        if chosen and (offer := offers.get(chosen.option_id)):
            if offer.default is Default.CONFINED:
                self._set_mode(Mode.CONFINED)
            return Decision(approved=True, offer=offer)
        return Decision(
            chosen in (_YES, always), remember=chosen == always, rejects_rest=chosen == _NO_TO_THE_REST
        )

    async def confirm(self, question: str) -> bool:
        fields: dict[str, Any] = {"tool_call_id": f"confirm_{uuid.uuid4().hex}", "title": question}
        self._outbox.put(schema.ToolCallStart(status="pending", **fields))
        agreed = False
        try:
            agreed = await self._request(schema.ToolCallUpdate(**fields), [_YES, _NO]) == _YES
        finally:
            self._updates.end_call(fields["tool_call_id"], "completed" if agreed else "failed", [])
        return agreed

    async def answer(self, question: Question) -> str:
        numbered = {str(number): choice for number, choice in enumerate(question.choices, 1)}
        how = "Reply with one or more numbers" if question.multiple else "Reply with a number"
        self._show(question.text, question.choices, f"{how}, or in your own words." if numbered else "")
        reply: str = await self._next_message(lambda text: True)
        numbers = reply.replace(",", " ").split()
        return ", ".join(map(numbered.__getitem__, numbers)) if numbered.keys() >= set(numbers) else reply

    async def pick(self, title: str, choices: Sequence[Choice]) -> str:
        numbered = {str(number): choice.value for number, choice in enumerate(choices, 1)}
        labels = [" · ".join(filter(None, (each.label or each.value, each.detail))) for each in choices]
        self._show(title, labels, "Reply with a number. Anything else leaves this as it is.")
        return numbered[await self._next_message(numbered.__contains__)]

    def take_reply(self, text: str) -> bool:
        """Take a message as the answer to a waiting question. False if none waits."""
        if self._reply is None or self._reply.done() or not self._takes(text.strip()):
            return False
        self.asked.clear()
        self._reply.set_result(text.strip())
        return True

    def _show(self, title: str, labels: Sequence[str], advice: str) -> None:
        listing = "\n".join(f"{number}. {escaped(text)}" for number, text in enumerate(labels, 1))
        self._updates.write("\n\n".join(filter(None, (plain(title), listing, advice))))

    async def _next_message(self, takes: Callable[[str], bool]) -> str:
        self._takes, self._reply = takes, asyncio.get_running_loop().create_future()
        self.asked.set()
        try:
            return str(await self._reply)
        finally:
            self.asked.clear()

    async def _request(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.PermissionOption | None:
        await self._outbox.flush()
        response = await self._client.request_permission(
            session_id=self._outbox.session_id, tool_call=call, options=options
        )
        if isinstance(response.outcome, schema.DeniedOutcome):  # the user cancelled the whole turn
            self._stop()
            return None
        return next((each for each in options if each.option_id == response.outcome.option_id), None)
