"""Clearing: old steps leave the request in batches, and a log of them takes their place.

Nothing is deleted. A clearing is a mark on the first reply that was made after it. It names the oldest
message that is still sent whole, and lists the *front*: all that is sent in place of what came before.
Whole steps go, so no reply is ever sent with altered calls under its reasoning or its signature.
"""

import math
from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from benthic.agent.context import tokens
from benthic.agent.context.compaction import SKILL_FILE, is_summary, since_compaction, task_list
from benthic.agent.context.gaps import WHOLE_LOG, calls_in, log_line
from benthic.agent.messages import Clearing, FrontPart, as_written, marks_of, note
from benthic.agent.toolbox import record_of
from benthic.base.frozen import frozen
from benthic.models.memo import Memo, exchanges
from benthic.tools.base import Note

KEPT_TOKENS = 23_000  # by our count, which is 20,000 even where a token takes four bytes
SMALLEST_BATCH = 8000  # tokens; twice as many where it spoils the cache
FOLD_AT = 8000  # tokens of log
_BATCH_FACTOR = 0.75  # 2 if all steps were the same size; from benchmarks/bill
_SHORT_SESSION = 24  # steps; most sessions end before a rewrite this early could pay
_HOW_TO_READ = (
    "Older steps were cleared to save tokens, and are only logged here. To see a call's arguments and "
    "result again, give read_file its cleared:ID as the path; that runs nothing. "
    "Read a file again before you edit it."
)
_LASTING_NOTES = (None, "briefing", "compaction")
_FRONTS: Memo[tuple[list[AnyMessage], list[AnyMessage]]] = Memo()


@frozen
class Cleared:
    """A thread as a clearing leaves it."""

    clearing: Clearing
    front: Sequence[AnyMessage]
    briefings: Sequence[AnyMessage]  # the cleared messages whose marks settle the system prompt
    whole: Sequence[AnyMessage]


@frozen
class Savings:
    left_out: int = 0  # tokens, of the next request
    spared: int = 0  # tokens, of all requests so far
    rewritten: int = 0  # tokens that went into the cache again


def in_force(messages: Sequence[AnyMessage]) -> Clearing | None:
    """The newest clearing, unless a compaction has come since."""
    for message in reversed(messages):
        if (marks := marks_of(message)) and ("clearing" in marks or "compaction" in marks):
            return marks.get("clearing")
    return None


def apply(clearing: Clearing, messages: Sequence[AnyMessage]) -> Cleared | None:
    """Split a thread at a clearing. None if a program has taken the message that it names out of it."""
    for start in range(len(messages) - 1, 0, -1):
        if messages[start].id == clearing["until"]:
            break
    else:
        return None
    parts = clearing["front"]
    front, briefings = _FRONTS.get(messages[start], (parts, start), lambda: _front(parts, messages[:start]))
    return Cleared(clearing, front, briefings, messages[start:])


def count_old(messages: Sequence[AnyMessage]) -> int:
    """How many messages come before the newest steps, which stay whole."""
    kept = 0
    for index in range(len(messages) - 1, 0, -1):
        kept += tokens.count_message(messages[index])
        if kept >= KEPT_TOKENS and messages[index].type == "ai":
            return index
    return 0


def pays(saved: int, rewrite_cost: float, whole: Sequence[AnyMessage], *, is_first: bool) -> bool:
    """Whether to clear now. `rewrite_cost` is in tokens read from the cache.

    Waiting pays to read the old steps once more, and spreads the rewrite over a longer batch. The cheapest
    batch, as with any stock, grows with the root of the cost of an order and of the rate of use.
    """
    steps = sum(message.type == "ai" for message in whole)
    if saved < 2 * SMALLEST_BATCH or (is_first and steps <= _SHORT_SESSION):
        return False
    return saved >= math.sqrt(_BATCH_FACTOR * rewrite_cost * tokens.count(whole) / steps)


def batch(old: Sequence[AnyMessage], newer: Sequence[AnyMessage]) -> list[FrontPart]:
    """What stands for these old messages: those that must stay whole, and a log of the other steps."""
    parts: list[FrontPart] = []
    for step in exchanges(old):
        if step and isinstance(reply := step[0], AIMessage):
            pairs = list(calls_in(step))
            lasting = [call["id"] or "" for call, result in pairs if result and _lasts(call, result)]
            words = as_written(reply).text.strip()
            if lasting or (words and not pairs):
                parts.append({"id": reply.id or "", "calls": lasting})
            elif words:
                _log(parts, f"You said: {words}")
            for call, result in pairs:
                _log(parts, log_line(reply, call, result))
        parts += [{"id": message.id or ""} for message in step if message.type not in ("ai", "tool")]
    if task_list(newer) is None and (todos := task_list(old)):
        _log(parts, f"Your task list:\n{todos}")
    return parts


def foldable_tokens(front: Sequence[AnyMessage]) -> int:
    return tokens.count(message for message in front if not _outlasts_a_fold(message))


def folded(cleared: Cleared, summary: str) -> list[FrontPart]:
    """The front, with a summary in place of its log, the agent's old answers and our passing notes."""
    lasting = {message.id for message in cleared.front if _outlasts_a_fold(message)}
    text = (
        "Your oldest steps, and your answers to the messages above, were folded into this summary, "
        "which may also cover some of the steps after it. "
        f"read_file of {WHOLE_LOG} lists them all, each with the path that shows it whole.\n\n{summary}"
    )
    return [*(part for part in cleared.clearing["front"] if part.get("id", "") in lasting), {"summary": text}]


def savings(messages: Sequence[AnyMessage], limit: int) -> Savings:
    """Without clearing, a compaction would have emptied the context at each `limit`, so that counts too."""
    left_out = spared = rewritten = 0
    for message in messages:
        if is_summary(message):
            left_out = 0
        elif isinstance(message, AIMessage):
            if clearing := marks_of(message).get("clearing"):
                left_out, rewritten = clearing["left_out"], rewritten + clearing["rewritten"]
            sent = message.usage_metadata["input_tokens"] if message.usage_metadata else 0
            spared += left_out % max(1, limit - sent)
    return Savings(left_out, spared, rewritten)


def _lasts(call: ToolCall, result: ToolMessage) -> bool:
    """Whether a result holds the user's words, a skill or a folder's instructions."""
    record = record_of(result)
    if marks_of(result).get("quotes_user") or call["name"] == "ask_user":
        return True
    target = str(call["args"].get("file_path") or call["args"].get("command") or "")
    names_skill = SKILL_FILE.lower() in target.lower()
    loads_skill = names_skill and record.changed is None and result.status != "error"
    return loads_skill or bool(Note.INSTRUCTIONS.names_in(record.notes))


def _outlasts_a_fold(message: AnyMessage) -> bool:
    if isinstance(message, AIMessage):
        return bool(message.tool_calls)
    return marks_of(message).get("note") in _LASTING_NOTES


def _log(parts: list[FrontPart], line: str) -> None:
    if parts and "log" in parts[-1]:
        parts[-1]["log"] += f"\n{line}"
    else:
        parts.append({"log": line})


def _front(
    parts: Sequence[FrontPart], before: Sequence[AnyMessage]
) -> tuple[list[AnyMessage], list[AnyMessage]]:
    places = {message.id: index for index, message in enumerate(before)}
    front: list[AnyMessage] = []
    explanation = f"{_HOW_TO_READ}\n"
    for part in parts:
        if "log" in part:
            front.append(note("cleared", explanation + part["log"]))
            explanation = ""
        elif "summary" in part:
            front.append(note("folded", part["summary"]))
        elif (place := places.get(part["id"])) is not None:
            front += _kept(before[place:], part.get("calls", ()))
    briefings = [each for each in since_compaction(before) if marks_of(each).keys() & {"briefing", "told"}]
    return front, briefings


def _kept(messages: Sequence[AnyMessage], call_ids: Sequence[str]) -> Iterator[AnyMessage]:
    """The first of these messages. Of a reply, only its words and these calls, with their results."""
    first = messages[0]
    if not isinstance(first, AIMessage):
        yield first
        return
    _, step, *_ = exchanges(messages[: 1 + 2 * len(first.tool_calls)])
    pairs = [(call, result) for call, result in calls_in(step) if call["id"] in call_ids]
    yield AIMessage(as_written(first).text, id=first.id, tool_calls=[call for call, _ in pairs])
    yield from (result for _, result in pairs if result)
