"""A turn, from top to bottom.

`Agent.model_step` builds the request, calls the model and checks the reply. Then `Agent.tool_step` takes
each of the reply's calls: it waits for its place, is checked, is asked about, runs and is recorded.
LangGraph alternates the two until a reply has no calls.
"""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from benthic.agent import events, hooks, nudges
from benthic.agent.approval import Answer, CheckedCall, NotRun, Rejected, Unanswered
from benthic.agent.context.gaps import read_back, refuse_placeholders
from benthic.agent.context.manager import ContextManager, NoSmaller
from benthic.agent.messages import (
    NO_IMAGES,
    NO_REASONING,
    as_written,
    images_in,
    last_exchange,
    mark,
    marks_of,
    note,
    put_before,
)
from benthic.agent.once import CutOff, at_most_once
from benthic.agent.ordering import CallOrder, Place
from benthic.agent.recovery import Recovery
from benthic.agent.replies import mend, printed_call, refuse_unsound_calls, usage_of
from benthic.agent.spec import AgentSpec, Step
from benthic.agent.sync_async import CallModel, CallTool, ToolOutcome
from benthic.agent.toolbox import (
    PreparedCall,
    add_remarks,
    as_event,
    failure_message,
    name_of,
    record_of,
    to_message,
)
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.secrets import hide_secrets
from benthic.models.faults import OVERFLOWS, BadReply, examine
from benthic.models.stops import Ending, ending_of
from benthic.policy.actions import Read, has_effect, text_written
from benthic.policy.hooks import HookOutcome
from benthic.tools.base import ToolResult
from benthic.tools.masking import Masker, refuse_masks

_OVERFLOW_ROUNDS = 5

# An author's middleware stands between `tool_step` and `recheck`, and passes on nothing but the call.
_cleared: ContextVar[CheckedCall] = ContextVar("cleared")


@frozen
class _Replied:
    response: ModelResponse[Any]
    reply: AIMessage
    ending: Ending
    replay_key: str | None  # None if we had to change the reply


class Agent:
    def __init__(self, spec: AgentSpec) -> None:
        self.spec = spec
        self._recovery = Recovery(spec.max_retries)
        self.context = ContextManager(spec, self._recovery)
        self._order = CallOrder(spec.toolbox.runs_alone)

    # Calling the model

    async def model_step(
        self, request: ModelRequest[Any], call: CallModel, step: Step
    ) -> tuple[ModelResponse[Any], bool]:
        """Return the messages to store, and whether the model must go again although it made no call."""
        stored, control = request.messages, step.control
        if halt := hooks.halt_in(stored):
            reply = AIMessage(f"A hook ended the turn: {halt}")
            _announce(reply, step, final=True)
            return ModelResponse([reply]), False
        control.begin_model_call()
        steering = [] if step.parent else list(control.steering)
        added: list[AnyMessage] = [*(steering or nudges.loop_warning(stored, self.spec.toolbox.runs_alone))]
        added += await self.context.updates([*stored, *added], step)
        added += await control.news([*stored, *added]) if control.news and not step.parent else []
        step.emit(events.ModelStarted(len(steering)))

        replied = await self._call_model(request, added, call, step)
        for _ in steering:  # taken only now, so that a failed call loses none of them
            control.steering.popleft()
        reply, truncated = replied.reply, replied.ending == "output_limit"
        refusals = refuse_unsound_calls(reply, replied.replay_key, truncated=truncated)
        response = replace(replied.response, result=[*added, *replied.response.result, *refusals])
        if reply.tool_calls:
            _announce(reply, step, final=False, truncated=truncated)
            if truncated:
                nudges.require_progress([*stored, *added], "output_limit")
            return response, False
        if replied.ending == "paused":
            mark(reply, paused=True)
            _announce(reply, step, final=False)
            nudges.require_progress([*stored, *added], "paused")
            return response, True
        if objection := await self._objection(request, [*stored, *added], reply, truncated, step):
            return ModelResponse([*response.result, objection]), True
        return response, False

    async def _call_model(
        self, request: ModelRequest[Any], added: list[AnyMessage], call: CallModel, step: Step
    ) -> _Replied:
        """Get a reply that ended well. A compaction that had to come first goes into `added`."""
        context, attempts = self.context, 0
        given = request.system_message.text if request.system_message else ""

        async def attempt(repairs: list[str]) -> _Replied:
            nonlocal attempts
            attempts += 1
            if attempts > 1:
                step.emit(events.ModelStarted(0))
            replay_key = context.replay_key(request, view)
            response = await call(context.request(request, view, replay_key, repairs, step))
            reply = next(message for message in response.result if isinstance(message, AIMessage))
            try:
                ending, is_untouched = ending_of(reply), mend(reply, last_exchange(view.shown)[0])
                return _Replied(response, reply, ending, replay_key if is_untouched else None)
            except BadReply:
                _announce(reply.model_copy(update={"content": ""}), step, final=False)  # it was paid for
                raise

        for overflows in range(_OVERFLOW_ROUNDS + 1):
            view = await context.view([*request.messages, *added], step, given)
            if not overflows:
                view = await context.cleared_if_it_pays(request, view, step)
            if overflows or context.is_full(view):
                try:
                    added.append(await context.compact(view, step, request, fits=not overflows))
                    view = await context.view([*request.messages, *added], step, given)
                except NoSmaller:
                    if overflows:
                        break
            asked_at = time.time()
            possible = [NO_REASONING] if last_exchange(view.shown)[0] else []
            possible += [NO_IMAGES] if any(map(images_in, view.shown)) else []
            try:
                replied, repairs = await self._recovery.call(request.model, attempt, step, possible)
            except Exception as error:
                if (fault := examine(error)).kind not in OVERFLOWS:
                    raise
                if fault.kind == "overflow":  # a limit in bytes says nothing of the window
                    context.window.overflowed(view.estimate, fault.window)
                continue
            if repairs:
                mark(replied.reply, repairs=repairs)
            await context.answered(view, replied.reply, asked_at, step)
            return replied
        raise BenthicError(
            f"{fault.message}. Even a compacted conversation is too large for this model. "
            "Raise its context window, shorten AGENTS.md, or choose another with --model."
        )

    async def _objection(
        self,
        request: ModelRequest[Any],
        before: Sequence[AnyMessage],
        reply: AIMessage,
        truncated: bool,
        step: Step,
    ) -> HumanMessage | None:
        """Announce a reply that has no calls, and return a note if it can't end the turn."""
        if printed := printed_call(reply.text, list(map(name_of, request.tools))):
            _announce(reply, step, final=False)
            again = nudges.after_printed_call(before, printed)
            step.notify(f"The model printed a {printed} call as text. Asking it again.")
            return again
        if earlier := nudges.earlier_answer(before, reply.text):
            put_before(reply, earlier)
        _announce(reply, step, final=True, truncated=truncated)
        if truncated:
            return nudges.after_output_limit(before)
        completes_cut_reply = nudges.awaits_the_rest(before)
        judged = as_written(reply) if completes_cut_reply else reply
        if not (judged.text.strip() or images_in(judged)):
            return nudges.after_silence(before)
        if self.spec.remind_to_check and (names := nudges.unchecked_files(before)):
            step.notify(f"Asking the model to check its changes to {', '.join(names)}.")
            return nudges.check_reminder(names)
        mask = self.spec.toolbox.mask
        if objection := await hooks.objection_to_stopping(self.spec.hooks, before, reply, mask, step):
            return objection
        if step.parent or not step.control.objection:
            return None
        answer = reply if completes_cut_reply else as_written(reply)
        unmet = await step.control.objection(answer.text, step)
        return note("unfinished", unmet) if unmet else None

    # Taking each call

    async def tool_step(
        self, request: ToolCallRequest, run: CallTool, answer: Answer, step: Step
    ) -> ToolOutcome:
        """Take one call, in its place among the reply's. `answer` is what an interrupt has settled."""
        messages = request.state["messages"]
        with self._order.place(step.thread_id, request.tool_call, messages) as place:
            await step.io.either(place.wait, place.await_)
            earlier = place.earlier_results()
            outcome = await self._take(
                request, [*messages, *earlier] if earlier else messages, run, answer, place, step
            )
            place.result = outcome if isinstance(outcome, ToolMessage) else None
        if place.result and (todos := record_of(place.result).todos) is not None:
            return Command(update={"messages": [outcome], "todos": todos})
        return outcome

    async def _take(
        self,
        request: ToolCallRequest,
        messages: Sequence[AnyMessage],
        run: CallTool,
        answer: Answer,
        place: Place,
        step: Step,
    ) -> ToolOutcome:
        """Whatever goes wrong becomes the call's result, so that the model is told and the turn goes on."""
        toolbox, call = self.spec.toolbox, self.spec.toolbox.unaliased(answer.edited(request.tool_call))
        checked, refusal, said = None, None, list[HookOutcome | None]()
        outcome: ToolOutcome
        try:
            try:
                _require_wanted(answer, place, step)
                checked = await step.io.blocking(self.check, call, messages, step, answer.hooks)
                if checked.verdict.outcome == "ask" and step.control.responder:
                    checked, answer = await self._ask(call, checked, messages, place, step)
                    answer.require_accepted()
            finally:
                place.mark_decided()
                said += [checked.hooks] if checked else []
                subject = checked.subject if checked else toolbox.subject(call)
                step.emit(events.ToolStarted(call["id"] or "", call["name"], call["args"], subject))
            if checked.verdict.outcome != "allow":
                await step.io.blocking(answer.require_covers, checked)
            if (text := answer.stand_in) is not None:
                outcome = to_message(call, ToolResult(text), subject)
                mark(outcome, outcome="answered")
            else:
                guarded = self.spec.resumable and has_effect(checked.action)
                async with at_most_once(call["id"] or "", step) if guarded else nullcontext():
                    outcome = await self._run(checked, request, run)
            if isinstance(outcome, ToolMessage):
                said.append(await hooks.after_call(self.spec.hooks, checked, outcome, step))
        except GraphBubbleUp:
            raise
        except Exception as error:  # noqa: BLE001
            refusal = error if isinstance(error, NotRun) else None
            outcome = failure_message(call, error, subject)
            if isinstance(error, Rejected):
                mark(outcome, reason=toolbox.mask(error.said))
            if isinstance(error, NotRun | CutOff):
                mark(outcome, outcome=refusal.outcome if refusal else "cut_off")
        is_approved_read = checked and isinstance(checked.action, Read) and answer.is_approval
        if not is_approved_read:
            await step.io.blocking(toolbox.mask_results, outcome)
        is_ours = checked and checked.action
        if not is_ours and isinstance(outcome, ToolMessage) and outcome.status == "error":
            outcome.content = hide_secrets(str(outcome.text))  # an author's error may quote a URL or a header
        _record(call, outcome, answer, list(filter(None, said)), refusal, toolbox.mask, step)
        return outcome

    def check(
        self,
        call: ToolCall,
        messages: Sequence[AnyMessage],
        step: Step,
        said: HookOutcome | None = None,
        run_hooks: bool = True,
    ) -> CheckedCall:
        """Put a call to the user's hooks, unless they have already `said` their part, then to the judge."""
        judge, prepared = self.spec.judge, self._prepare(call, messages, step)
        if said is None and run_hooks:
            said = hooks.before_call(self.spec.hooks, call, prepared, step)
        if said and said.updated_input is not None:
            call = hooks.with_input(call, prepared, said.updated_input)
            prepared = self._prepare(call, messages, step)
        action = prepared.action if prepared else None
        if has_effect(action):
            written = text_written(call["args"], action)
            refuse_masks(written)
            refuse_placeholders(written)
        verdict = judge.judge(call, action)
        return CheckedCall(call, prepared, hooks.overrule(verdict, said, judge.attended), said)

    def _prepare(self, call: ToolCall, messages: Sequence[AnyMessage], step: Step) -> PreparedCall | None:
        if (prepared := self.spec.toolbox.prepare(call, messages, step)) is None:
            return None
        return replace(prepared, context=replace(prepared.context, read_cleared=partial(read_back, messages)))

    async def _ask(
        self, call: ToolCall, checked: CheckedCall, messages: Sequence[AnyMessage], place: Place, step: Step
    ) -> tuple[CheckedCall, Answer]:
        """Ask the front end. Mode, rules and disk can change in any wait, so each wait ends in a check."""
        control, io, said = step.control, step.io, checked.hooks
        assert control.responder
        await place.earlier_decided()
        async with control.one_question:
            _require_wanted(Answer(), place, step)
            checked = await io.blocking(self.check, call, messages, step, said, False)
            if checked.verdict.outcome != "ask":
                return checked, Answer()
            question = await io.blocking(checked.question, step.parent)
            decision = await control.responder.approve(
                replace(question, position=place.position, count=place.count)
            )
        if control.stopped.is_set():
            raise Unanswered
        answer = Answer.to(question, checked, decision)
        place.rejection_of_the_rest = decision if decision.rejects_rest else None
        if not decision.approved:
            return checked, answer
        return await io.blocking(self.check, call, messages, step, said, False), answer

    async def _run(self, checked: CheckedCall, request: ToolCallRequest, run: CallTool) -> ToolOutcome:
        call = deepcopy(checked.call)  # so that a change made in place further in can be seen
        tool = self.spec.toolbox.runnable(call, checked.prepared, [request.tool, *request.runtime.tools])
        token = _cleared.set(checked)
        try:
            return await run(request.override(tool_call=call, tool=tool))
        finally:
            _cleared.reset(token)

    async def recheck(self, request: ToolCallRequest, run: CallTool, step: Step) -> ToolOutcome:
        """Check a call again if an author's middleware has changed it since it was cleared."""
        cleared, call = _cleared.get(), request.tool_call
        if (call["name"], call["args"]) == (cleared.call["name"], cleared.call["args"]):
            return await self._run(cleared, request, run)
        checked = await step.io.blocking(self.check, call, request.state["messages"], step, None, False)
        # The author's own change to an approved call is trusted, as their tools are.
        if checked.verdict.outcome == "refuse" or cleared.verdict.outcome != "ask":
            Answer().require_covers(checked)
        return await self._run(checked, request, run)


def _require_wanted(answer: Answer, place: Place, step: Step) -> None:
    if step.control.stopped.is_set():
        raise NotRun("Not run: the user interrupted the turn.")
    Answer(place.earlier_rejection()).require_accepted()
    answer.require_accepted()


def _record(
    call: ToolCall,
    outcome: ToolOutcome,
    answer: Answer,
    said: Sequence[HookOutcome],
    refusal: NotRun | None,
    mask: Masker,
    step: Step,
) -> None:
    """Finish the result's text, and tell the front end."""
    message = outcome if isinstance(outcome, ToolMessage) else ToolMessage("", tool_call_id=call["id"] or "")
    remarks = [f"The user changed this call to {call['name']} {call['args']}."] if answer.is_edit else []
    if answer.is_edit or answer.stand_in is not None or (answer.decision and answer.decision.message):
        mark(message, quotes_user=True)
    for hook in said:
        remarks += [f"A hook says: {text}" for text in (*hook.context, *([] if refusal else hook.blocks))]
        if hook.halt:
            mark(message, halt=mask(hook.halt))
    add_remarks(message, remarks and mask(remarks), step.control.save)
    step.emit(replace(as_event(message, call["name"]), flag=refusal.flag if refusal else None))


def _announce(reply: AIMessage, step: Step, *, final: bool, truncated: bool = False) -> None:
    earlier = reply.text[: marks_of(reply).get("earlier", 0)]
    model = reply.response_metadata.get("model_name")
    step.emit(
        events.Reply(str(as_written(reply).text), final, truncated, usage_of(reply), model, earlier=earlier)
    )
