"""Notes that send a model back to work: after a loop, or a reply that is empty, cut, unchecked or no call."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from langchain_core.messages import AnyMessage, HumanMessage, ToolCall, ToolMessage

from benthic.agent.messages import is_from_user, marks_of, note
from benthic.agent.toolbox import record_of
from benthic.base.errors import BenthicError
from benthic.models.stops import Ending, ending_of

WARN_AT, STOP_AT = 3, 6
WARN_REPEATS_AT, STOP_REPEATS_AT = 4, 10
_MADE_FOR_WAITING = ("read_job", "check_async_task", "list_async_tasks")
_LOOKED_BACK = 100  # messages
_PROSE = ("", ".md", ".markdown", ".txt", ".rst", ".adoc", ".csv", ".tsv", ".log")
_UNCHECKED = (
    "You changed {names} and have run nothing since. Run the tests or the program now, if a check is "
    "possible and wanted. The user gets your answer above, so then add only what the check showed, "
    "or that none was run."
)
_GO_ON = (
    "Your reply hit the output limit. Go on from exactly where it stopped, and reason less. "
    "If you were writing a call, send a smaller one."
)
_MAX_CONTINUATIONS = 3
_MAX_PAUSES = 20
_MAX_PRINTED_CALLS = 2


def loop_warning(
    messages: Sequence[AnyMessage], makes_changes: Callable[[ToolCall], bool]
) -> list[HumanMessage]:
    """Count the failures of the newest calls since anything last changed. Raises at `STOP_AT`."""
    failures: Counter[tuple[str, str]] = Counter()  # by the tool's name and its arguments
    newest: set[tuple[str, str]] | None = None
    for pairs in _exchanges_newest_first(messages[-_LOOKED_BACK:]):
        if any(makes_changes(call) and _had_effect(result) for call, result in pairs):
            break
        failed = {
            (call["name"], json.dumps(call["args"], sort_keys=True, default=str))
            for call, result in pairs
            if result.status == "error"
        }
        newest = failed if newest is None else newest
        if not newest:
            break
        failures.update(failed & newest)
    for (name, _), count in failures.most_common(1):
        if count >= STOP_AT:
            raise BenthicError(
                f"Stopped: the model made the same failing {name} call {count} times. Tell it what to try."
            )
        if count >= WARN_AT:
            text = (
                f"That same {name} call has now failed {count} times, and at {STOP_AT} the run is stopped. "
            )
            return [note("loop", text + "Read the error and do something else, or report what blocks you.")]
    return _repetition_warning(messages)


def _repetition_warning(messages: Sequence[AnyMessage]) -> list[HumanMessage]:
    """Count the newest steps that made the same calls and got the same results. Raises at too many."""
    steps = (
        [(call["name"], call["args"], result.content) for call, result in pairs]
        for pairs in _exchanges_newest_first(messages[-_LOOKED_BACK:])
    )
    newest = next(steps, [])
    if not newest or any(name in _MADE_FOR_WAITING for name, _, _ in newest):
        return []
    count, name = 1 + sum(1 for _ in takewhile(newest.__eq__, steps)), newest[0][0]
    if count >= STOP_REPEATS_AT:
        raise BenthicError(
            f"Stopped: the model made the same {name} call {count} times, with the same result. "
            "Tell it what to try."
        )
    text = (
        f"That same {name} call has given the same result {count} times, and at {STOP_REPEATS_AT} the run is "
        "stopped. Use that result, or do something else. To wait, use one command that loops."
    )
    return [note("loop", text)] if count == WARN_REPEATS_AT else []


def unchecked_files(messages: Sequence[AnyMessage]) -> list[str]:
    """The code that was changed after the last command. Empty once this turn has had its reminder."""
    changed: dict[str, None] = {}
    ran_command = False
    for message in _this_turn_newest_first(messages):
        if marks_of(message).get("note") == "unchecked":
            return []
        record = record_of(message)
        ran_command = ran_command or record.ran_command
        for path in map(PurePosixPath, record.changed or ()):
            if not ran_command and path.suffix.lower() not in _PROSE:
                changed[path.name] = None
    return list(changed)[:5]


def check_reminder(names: Sequence[str]) -> HumanMessage:
    return note("unchecked", _UNCHECKED.format(names=", ".join(names)))


def require_progress(before: Sequence[AnyMessage], ending: Ending) -> None:
    """Raise if too many replies have ended unfinished since the last whole call."""
    count = 0
    for reply in (message for message in _this_turn_newest_first(before) if message.type == "ai"):
        if reply.tool_calls and ending_of(reply) != "output_limit":
            break
        count += ending_of(reply) == ending
    if ending == "paused" and count >= _MAX_PAUSES:
        raise BenthicError(
            f"The reply is incomplete: the provider paused it {_MAX_PAUSES + 1} times in a row. Ask for less."
        )
    if ending == "output_limit" and count >= _MAX_CONTINUATIONS:
        raise BenthicError(
            f"The reply is incomplete: it hit the output limit {_MAX_CONTINUATIONS + 1} times in a row. "
            "Ask for less, lower the effort, or raise max_tokens in the model's parameters."
        )


def after_output_limit(before: Sequence[AnyMessage]) -> HumanMessage:
    """The note that asks for the rest of a cut reply. Raises when going on has not helped."""
    require_progress(before, "output_limit")
    return note("output_limit", _GO_ON)


def awaits_the_rest(before: Sequence[AnyMessage]) -> bool:
    """Whether the last thing that we asked for is the rest of a cut reply."""
    kinds = (marks_of(message).get("note") for message in _this_turn_newest_first(before))
    return next((kind for kind in kinds if kind not in (None, "empty", "compaction")), None) == "output_limit"


def after_printed_call(before: Sequence[AnyMessage], tool: str) -> HumanMessage:
    """The note that asks again for a call that came as text. That isn't run: it may be only a quote."""
    if _notes_since_a_call(before, "printed_call") >= _MAX_PRINTED_CALLS:
        raise BenthicError(
            f"The model keeps printing its {tool} call as text, so nothing ran. Turn on the server's tool "
            "calling (--jinja for llama-server; --enable-auto-tool-choice and --tool-call-parser for vLLM), "
            "or choose a model that can call tools."
        )
    return note(
        "printed_call",
        f"Your {tool} call came as plain text, so nothing ran. Make it a real tool call. "
        "If you only meant to show it, put it in a code block and explain it.",
    )


def earlier_answer(before: Sequence[AnyMessage], text: str) -> str:
    """What the model had already answered when our note made it go on, unless `text` repeats that."""
    kind, made_calls = None, False
    for message in _this_turn_newest_first(before):
        if message.type == "human" and marks_of(message)["note"] != "compaction":
            kind = marks_of(message)["note"]
        elif message.type == "tool":
            made_calls = True
        elif message.type == "ai":
            if kind == "stop_hook":  # the user's hook turned that answer down
                break
            if kind == "unchecked" or (kind == "output_limit" and not made_calls):
                said = str(message.text)
                if said.strip() in text if kind == "unchecked" else text.lstrip().startswith(said.strip()):
                    break
                return f"{said.rstrip()}\n\n" if kind == "unchecked" else said
            kind = None
    return ""


def after_silence(before: Sequence[AnyMessage]) -> HumanMessage:
    """The note that answers a reply with neither words nor calls. Raises at the second in a row."""
    if before and marks_of(before[-1]).get("note") == "empty":
        raise BenthicError("The model sent an empty reply twice. Ask again, or choose another model.")
    return note("empty", "Your reply was empty. Go on with the work, or give your final answer.")


def notes_this_turn(messages: Sequence[AnyMessage], kind: str) -> int:
    return sum(marks_of(message).get("note") == kind for message in _this_turn_newest_first(messages))


def _notes_since_a_call(messages: Sequence[AnyMessage], kind: str) -> int:
    recent = takewhile(lambda message: message.type != "tool", _this_turn_newest_first(messages))
    return sum(marks_of(message).get("note") == kind for message in recent)


def _had_effect(result: ToolMessage) -> bool:
    changed = record_of(result).changed
    return result.status != "error" and (changed is None or bool(changed))


def _this_turn_newest_first(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    for message in reversed(messages):
        if is_from_user(message):
            return
        yield message


def _exchanges_newest_first(messages: Sequence[AnyMessage]) -> Iterator[list[tuple[ToolCall, ToolMessage]]]:
    results: dict[str | None, ToolMessage] = {}
    for message in _this_turn_newest_first(messages):
        if message.type == "tool":
            results[message.tool_call_id] = message
        elif message.type == "ai":
            yield [(call, results[call["id"]]) for call in message.tool_calls if call["id"] in results]
            results = {}
