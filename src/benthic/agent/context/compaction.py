"""A compaction: where it cuts the conversation, what it carries over by rule, and the summary of the rest.

Nothing is deleted. A compaction is one more message, which stands in for all but the last few before it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable
from langgraph.constants import TAG_NOSTREAM

from benthic.agent.context.tokens import clip, count, count_message, count_text, fair_share
from benthic.agent.events import Usage
from benthic.agent.messages import is_from_user, marks_of, note
from benthic.agent.recovery import Recovery
from benthic.agent.replies import mend, usage_of
from benthic.agent.spec import Step, TurnStopped
from benthic.agent.toolbox import record_of
from benthic.base.text import packaged_prompt
from benthic.models.faults import OVERFLOWS, examine
from benthic.models.stops import ending_of
from benthic.tools.base import Note

SKILL_FILE = "SKILL.md"
_SHORTEST_RESULT = 60  # tokens
_SHORTEST_REQUEST = 60  # tokens
_SHRINKS = 3
_SHORTEST_ENTRY = 50  # tokens


def is_summary(message: AnyMessage) -> bool:
    return message.type == "human" and "compaction" in marks_of(message)


def since_compaction(messages: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    """The messages from the last compaction on, or all of them."""
    return messages[next((i for i in range(len(messages) - 1, 0, -1) if is_summary(messages[i])), 0) :]


def in_view(messages: Sequence[AnyMessage], current: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    """The messages that the model sees. `current` is what `since_compaction` gave."""
    if not current or not is_summary(current[0]):
        return messages
    cut, end = marks_of(current[0])["compaction"], len(messages) - len(current)
    kept = (message for message in messages[max(0, end - cut["kept"]) : end] if not is_summary(message))
    return [current[0], *(_capped(message, cut["cap"]) for message in kept), *current[1:]]


def choose_cut(messages: Sequence[AnyMessage], budget: int) -> dict[str, Any]:
    """How many of the newest messages stay, and the cap in tokens on each result among them.

    A cut falls only before a reply or a user's message, so a call is never parted from its results.
    """
    kept = used = 0
    for size, message in enumerate(reversed(messages), 1):
        used += 0 if is_summary(message) else count_message(message)
        if message.type == "tool" or is_summary(message):
            continue
        if used <= budget:
            kept = size
            continue
        if not kept:  # the model has not seen these results yet, so show it as much of them as fits
            results = [count_message(other) for other in messages[-size:] if other.type == "tool"]
            rest = count(
                other for other in messages[-size:] if other.type != "tool" and not is_summary(other)
            )
            cap = fair_share(results, 2 * budget - rest)
            if rest <= 2 * budget and (not results or cap >= min(_SHORTEST_RESULT, max(results))):
                return {"kept": size, "cap": cap if results else None}
        break
    return {"kept": kept, "cap": None}


def _capped(message: AnyMessage, cap: int | None) -> AnyMessage:
    if cap is None or message.type != "tool" or count_message(message) <= cap:
        return message
    return message.model_copy(update={"content": clip(message.text, cap)})


def carry_over(messages: Sequence[AnyMessage], budget: int) -> str:
    requests, skills = [], {}
    for message in messages:
        if is_from_user(message):
            text = str(message.text)
            start = -marks_of(message).get("typed", len(text))
            requests.append(text[start:])
            if SKILL_FILE in (attached := text[:start]) or marks_of(message).get("instructs"):
                skills[attached] = attached
        for path in Note.SEEN.names_in(record_of(message).notes):
            if path.lower().endswith(SKILL_FILE.lower()) and message.name == "read_file":
                skills[path] = f"{path}\n{message.text}"
    return sections(
        {
            "The user's requests, oldest first": _fitted(requests, budget * 50 // 100),
            "Your task list": clip(task_list(messages) or "", budget // 10),
            "Skills that you loaded": _fitted(list(skills.values()), budget * 25 // 100),
            **touched_files(messages, budget * 15 // 100),
        }
    )


def sections(texts: Mapping[str, str | None]) -> str:
    return "\n\n".join(f"## {title}\n{text}" for title, text in texts.items() if text)


def task_list(messages: Sequence[AnyMessage]) -> str | None:
    """The newest one that these messages set."""
    for message in reversed(messages):
        if (todos := record_of(message).todos) is not None:
            return "\n".join(f"[{todo['status']}] {todo['content']}" for todo in todos)
    return None


def touched_files(messages: Sequence[AnyMessage], budget: int) -> dict[str, str]:
    files: dict[str, bool] = {}  # whether it was changed; newest last
    for message in messages:
        for path in Note.SEEN.names_in(record_of(message).notes):
            files[path] = files.pop(path, False)
        files |= dict.fromkeys(changed_by(message), True)
    return {
        "Files that you changed": clip("\n".join(path for path in files if files[path]), budget * 2 // 3),
        "Files that you only read": clip("\n".join(path for path in files if not files[path]), budget // 3),
    }


def changed_by(message: AnyMessage) -> list[str]:
    record = record_of(message)
    return [*(record.changed or ()), *Note.CHANGED_BY_SUBAGENT.names_in(record.notes)]


def _fitted(texts: list[str], budget: int) -> str:
    room = max(2, budget // _SHORTEST_REQUEST)
    if len(texts) > room and sum(map(count_text, texts)) > budget:
        texts = [texts[0], f"[{len(texts) - room} more are in the history file]", *texts[1 - room :]]
    cap = fair_share(map(count_text, texts), budget)
    return "\n---\n".join(clip(text, cap) for text in texts)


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


async def summarise_in_place(request: ModelRequest[Any], recovery: Recovery, step: Step) -> tuple[str, Usage]:
    """Ask at the end of the conversation's own request, so that the provider reads it from its cache.

    The tools stay on offer, since any change to them would spoil that. The summary is empty if there is none.
    """
    system = [request.system_message] if request.system_message else []
    messages = [*system, *request.messages, note("summary", packaged_prompt("agent", "summary"))]

    async def attempt(_repairs: list[str]) -> AIMessage:
        model, settings = request.model, request.model_settings
        bound = model.bind_tools(request.tools, **settings) if request.tools else model.bind(**settings)
        return await _ask(bound, messages, step)

    try:
        reply, _repairs = await recovery.call(request.model, attempt, step)
    except TurnStopped:
        raise
    except Exception:  # noqa: BLE001 - the caller has a way that needs less of the provider
        return "", Usage()
    return "" if reply.tool_calls else reply.text.strip(), usage_of(reply)


async def _ask(model: Runnable[Any, AIMessage], messages: Sequence[AnyMessage], step: Step) -> AIMessage:
    reply = await step.io.either(model.invoke, model.ainvoke, messages, {"tags": [TAG_NOSTREAM]})
    ending_of(reply)  # a refusal is no summary
    mend(reply)
    return reply


async def summarise(
    model: BaseChatModel,
    earlier: str,
    messages: Sequence[AnyMessage],
    budget: int,
    recovery: Recovery,
    step: Step,
) -> tuple[str, Usage]:
    """Ask with a log that is cut to fit. The summary is empty if the model gave none."""

    async def attempt(_repairs: list[str]) -> AIMessage:
        before = f"Summary of what came before:\n{clip(earlier, budget // 4)}\n\n" if earlier else ""
        log = f"<log>\n{before}{abridged(messages, budget * 3 // 4)}\n</log>\n\nWrite the handover now."
        return await _ask(
            model, [SystemMessage(packaged_prompt("agent", "summary")), HumanMessage(log)], step
        )

    for _ in range(_SHRINKS):
        try:
            reply, _repairs = await recovery.call(model, attempt, step)
            return reply.text.strip(), usage_of(reply)
        except TurnStopped:
            raise
        except Exception as error:  # noqa: BLE001 - compaction has a fallback that needs no model
            if examine(error).kind not in OVERFLOWS:
                break
            budget //= 2
    return "", Usage()
