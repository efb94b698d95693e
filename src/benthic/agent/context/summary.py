"""Writes a conversation out as text, and has the model summarise it."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langgraph.constants import TAG_NOSTREAM

from benthic.agent.context.tokens import clip, count_text, fair_share
from benthic.agent.control import Report, RunControl, Stopped
from benthic.agent.prompt import read_prompt
from benthic.agent.recovery import Recovery
from benthic.agent.replies import mend, usage_of
from benthic.agent.sync_async import Io
from benthic.models.faults import OVERFLOWS, examine
from benthic.models.stops import ending_of

_SHRINKS = 3
_SHORTEST_ENTRY = 50  # tokens


def as_text(message: AnyMessage) -> str:
    if message.type == "ai":
        calls = (
            f"→ {call['name']} {json.dumps(call['args'], ensure_ascii=False, default=str)}"
            for call in message.tool_calls
        )
        return "\n".join(filter(None, ["### Agent", message.text, *calls]))
    heading = f"Result of {message.name}" if message.type == "tool" else "User"
    return f"### {heading}\n{message.text}"


def abridged(messages: Sequence[AnyMessage], budget: int) -> str:
    """The newest messages that fit, with the longest ones cut."""
    entries = [as_text(message) for message in messages[-max(1, budget // _SHORTEST_ENTRY) :]]
    cap = fair_share(map(count_text, entries), budget)
    return "\n\n".join(clip(entry, cap) for entry in entries)


async def summarise(
    model: BaseChatModel,
    earlier: str,
    messages: Sequence[AnyMessage],
    budget: int,
    recovery: Recovery,
    control: RunControl,
    report: Report,
    io: Io,
) -> tuple[str, dict[str, int]]:
    """Return the summary, which is empty if the model gave none, and the tokens that it took."""

    async def attempt(_repairs: list[str]) -> Any:
        before = f"Summary of what came before:\n{clip(earlier, budget // 4)}\n\n" if earlier else ""
        log = f"<log>\n{before}{abridged(messages, budget * 3 // 4)}\n</log>\n\nWrite the handover now."
        request = [SystemMessage(read_prompt("summary")), HumanMessage(log)]
        reply = await io.either(model.invoke, model.ainvoke, request, {"tags": [TAG_NOSTREAM]})
        ending_of(reply)  # a refusal is no summary
        mend(reply)
        return reply

    for _ in range(_SHRINKS):
        try:
            reply, _repairs = await recovery.call(model, attempt, control, report, io)
            return reply.text.strip(), usage_of(reply)
        except Stopped:
            raise
        except Exception as error:  # noqa: BLE001 - compaction has a fallback that needs no model
            if examine(error).kind not in OVERFLOWS:
                break
            budget //= 2
    return "", {}
