"""One model step: what is added before the call, the call itself, and whether the turn may end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langgraph.types import Command

from benthic.agent import nudges
from benthic.agent.context.manager import Context
from benthic.agent.control import current_control, current_thread, parent_call, reporter
from benthic.agent.history import NO_IMAGES, NO_REASONING, images_in, last_exchange
from benthic.agent.marks import as_written, mark, marks_of, note, put_before
from benthic.agent.recovery import Recovery
from benthic.agent.replies import mend, printed_call, refuse_unsound_calls, usage_of
from benthic.agent.sync_async import AroundModel, CallModel, Io
from benthic.agent.toolbox import Toolbox
from benthic.base.errors import BenthicError
from benthic.models.faults import OVERFLOWS, BadReply, examine
from benthic.models.stops import Ending, ending_of
from benthic.policy.hooks import Hooks

MAX_STOP_HOOK_ROUNDS = 8
_OVERFLOW_ROUNDS = 5


@dataclass(frozen=True)
class _Answer:
    response: ModelResponse[Any]
    reply: AIMessage
    ending: Ending
    replay_key: str | None  # None if we had to change the reply


class ModelSteps(AroundModel):
    def __init__(
        self, context: Context, recovery: Recovery, hooks: Hooks, toolbox: Toolbox, *, remind_to_check: bool
    ) -> None:
        self._context = context
        self._recovery = recovery
        self._hooks = hooks
        self._toolbox = toolbox
        self._remind_to_check = remind_to_check

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        control, stored = current_control(), request.messages
        if stored and stored[-1].type == "tool":
            for halt in filter(None, (marks_of(message).get("halt") for message in last_exchange(stored)[1])):
                reply = AIMessage(f"A hook ended the turn: {halt}")
                _report(reply, final=True)
                return ModelResponse([reply])
        control.begin_model_call()
        steering = [] if parent_call.get() else list(control.steering)
        added: list[AnyMessage] = [
            *steering,
            *([] if steering else nudges.loop_warning(stored, self._toolbox.runs_alone)),
        ]
        added += await self._context.updates([*stored, *added], io)
        reporter()("model_started", steering=len(steering))

        answer = await self._answer(request, added, call, io)
        for _ in steering:  # taken only now, so that a failed call loses none of them
            control.steering.popleft()
        reply, truncated, before = answer.reply, answer.ending == "output_limit", [*stored, *added]
        refusals = refuse_unsound_calls(reply, answer.replay_key, truncated=truncated)
        result: list[Any] = [*added, *answer.response.result, *refusals]
        if reply.tool_calls:
            _report(reply, final=False, truncated=truncated)
            return ModelResponse(result, answer.response.structured_response)
        if answer.ending == "paused":
            mark(reply, paused=True)
            _report(reply, final=False)
            return _once_more(result)
        tools = [
            tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name
            for tool in request.tools
        ]
        if printed := printed_call(reply.text, tools):
            _report(reply, final=False)
            objection = nudges.after_printed_call(before, printed)
            reporter()("notice", text=f"The model printed a {printed} call as text. Asking it again.")
            return _once_more([*result, objection])

        if earlier := nudges.earlier_answer(before, reply.text):
            put_before(reply, earlier)
        _report(reply, final=True, truncated=truncated)
        if (
            reason := nudges.after_output_limit(before)
            if truncated
            else await self._objection(before, reply, io)
        ):
            return _once_more([*result, reason])
        return ModelResponse(result, answer.response.structured_response)

    async def _answer(
        self, request: ModelRequest[Any], added: list[AnyMessage], call: CallModel, io: Io
    ) -> _Answer:
        """Appends to `added` if the conversation has to be compacted first."""
        control, report, context = current_control(), reporter(), self._context
        attempts = 0

        async def attempt(repairs: list[str]) -> _Answer:
            nonlocal attempts
            attempts += 1
            if attempts > 1:
                report("model_started", steering=0)
            replay_key = context.replay_key(request, view)
            response = await call(context.request(request, view, replay_key, repairs))
            reply = next(message for message in response.result if isinstance(message, AIMessage))
            try:
                return _Answer(response, reply, ending_of(reply), replay_key if mend(reply) else None)
            except BadReply:
                _report(reply.model_copy(update={"content": ""}), final=False)  # it was paid for
                raise

        for overflows in range(_OVERFLOW_ROUNDS + 1):
            view = await context.view([*request.messages, *added], io)
            if overflows or context.is_full(view):
                added.append(await context.compact(view, control, report, io))
                view = await context.view([*request.messages, *added], io)
            possible = [NO_REASONING] if last_exchange(view.shown)[0] else []
            possible += [NO_IMAGES] if any(map(images_in, view.shown)) else []
            try:
                answer, repairs = await self._recovery.call(
                    request.model, attempt, control, report, io, possible
                )
            except Exception as error:
                if (fault := examine(error)).kind not in OVERFLOWS:
                    raise
                context.window.overflowed(view.estimate, fault.window)
                continue
            if repairs:
                mark(answer.reply, repairs=repairs)
            await context.answered(view, answer.reply, report, io)
            return answer
        raise BenthicError(
            f"{fault.message}. Even a compacted conversation is too large for this model. "
            "Raise its context window, shorten AGENTS.md, or choose another with --model."
        )

    async def _objection(self, before: Sequence[AnyMessage], reply: AIMessage, io: Io) -> HumanMessage | None:
        """A reason to go on, although the model means to finish."""
        if not (reply.text.strip() or images_in(reply)):
            return nudges.after_silence(before)
        if self._remind_to_check and (names := nudges.unchecked_files(before)):
            reporter()("notice", text=f"Asking the model to check its changes to {', '.join(names)}.")
            return nudges.check_reminder(names)
        event = "SubagentStop" if parent_call.get() else "Stop"
        if not self._hooks.matching(event):
            return None
        rounds, report = nudges.notes_this_turn(before, "stop_hook"), reporter()
        fields = {"stop_hook_active": rounds > 0, "last_assistant_message": str(reply.text)}
        outcome = await io.blocking(
            self._hooks.fire, event, current_thread(), fields, current_control().stopped
        )
        for text in outcome.notices:
            report("notice", text=text)
        if not outcome.blocks or outcome.halt:
            return None
        reasons = "\n".join(outcome.blocks)
        if rounds >= MAX_STOP_HOOK_ROUNDS:
            report("notice", text=f"A {event} hook still objects after {rounds} rounds: {reasons[:500]}")
            return None
        report("notice", text=f"A {event} hook sent the agent back to work: {reasons[:500]}")
        return note("stop_hook", f"The user's {event} hook says that you are not done:\n{reasons}")


def _once_more(result: list[Any]) -> ExtendedModelResponse[Any]:
    return ExtendedModelResponse(ModelResponse(result), Command(update={"jump_to": "model"}))


def _report(reply: AIMessage, *, final: bool, truncated: bool = False) -> None:
    reporter()(
        "reply",
        text=str(as_written(reply).text),
        earlier=reply.text[: marks_of(reply).get("earlier", 0)],
        final=final,
        truncated=truncated,
        usage=usage_of(reply),
        model=reply.response_metadata.get("model_name"),
    )
