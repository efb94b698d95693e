"""Placeholders for what a request leaves out: how they read, and how the model gets the real text back.

None stands among a call's arguments, where a model would learn to write them.
"""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from benthic.agent.messages import as_written, images_in
from benthic.agent.toolbox import ResultRecord, record_of
from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line
from benthic.models.memo import Memo, exchanges
from benthic.tools.base import Image, Note, ToolResult
from benthic.tools.display import summary
from benthic.tools.files.read import CLEARED, ReadFile

WHOLE_LOG = f"{CLEARED}log"
_UNCHANGED = "[Unchanged: this is the text that your earlier read_file call above gave.]"
_PLACEHOLDER = re.compile(
    rf"\[{CLEARED}[0-9a-f]{{8}}\]|\[… [\d,]+ characters left out …\]|{re.escape(_UNCHANGED)}"
)
_SUBJECT_CHARACTERS = 100
_SHORTEST_REPEAT = 400  # characters
_PAGES: Memo[tuple[str, ...]] = Memo()
_REPEATS: Memo[AnyMessage] = Memo()


def calls_in(exchange: Sequence[AnyMessage]) -> Iterator[tuple[ToolCall, ToolMessage | None]]:
    """Each call of a reply, with its result unless the call was cut off."""
    results = {message.tool_call_id: message for message in exchange if message.type == "tool"}
    if exchange and isinstance(exchange[0], AIMessage):
        yield from ((call, results.get(call["id"] or "")) for call in exchange[0].tool_calls)


def log_line(reply: AnyMessage, call: ToolCall, result: ToolMessage | None) -> str:
    record = record_of(result) if result else ResultRecord()
    subject = record.subject or json.dumps(call["args"], ensure_ascii=False, default=str)
    if result is None:
        outcome = "cut off"
    elif record.changed:
        outcome = "done"
    elif record.goes_on:
        outcome = "went on as a background job"
    else:
        size = "an image" if images_in(result) else counted(result.text.count("\n") + 1, "line")
        outcome = f"failed, {size}" if result.status == "error" else size
    return f"[{_address(reply, call)}] {call['name']} {one_line(subject, _SUBJECT_CHARACTERS)} ({outcome})"


def read_back(messages: Sequence[AnyMessage], address: str) -> ToolResult:
    """A call and its result as they were, or the log of the whole thread. Nothing runs again."""
    steps = [step for step in exchanges(messages) if step and step[0].type == "ai"]
    if address == WHOLE_LOG:
        return ToolResult("\n".join(line for step in steps for line in _logged(step)))
    for step in reversed(steps):
        for call, result in calls_in(step):
            if _address(step[0], call) == address:
                return _as_it_was(call, result)
    raise BenthicError(f"This conversation has no call {address}. Read {WHOLE_LOG} for a list of them.")


def refuse_placeholders(written: str) -> None:
    """Refuse a call that would put a placeholder where the real text belongs."""
    if found := _PLACEHOLDER.search(written):
        raise BenthicError(
            f"Not run: {found[0]} is not real text. It stands for something that was left out of your "
            "context. Read that again, and send the text itself."
        )


def without_repeats(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Put a line in place of each page of a file that an earlier one of these messages holds.

    The stored result stays whole, so it shows again once the earlier one has left the context.
    """
    shown = list(messages)
    pages: dict[tuple[str, ...], str] = {}
    for index, message in enumerate(messages):
        text = message.content
        if message.name != ReadFile.name or not isinstance(text, str) or len(text) < _SHORTEST_REPEAT:
            continue
        if not (page := _PAGES.get(message, text, lambda: _page(message))):  # noqa: B023 - called at once
            continue
        if (earlier := pages.get(page)) and (earlier == text or earlier.startswith(f"{text}\n\n")):
            shown[index] = _REPEATS.get(message, None, lambda: _as_repeat(message))  # noqa: B023
        else:
            pages[page] = text
    return shown


def _page(result: AnyMessage) -> tuple[str, ...]:
    """The file and its lines, without a folder's instructions, which follow them only the first time."""
    paths = Note.SEEN.names_in(record_of(result).notes)
    return (*paths, result.text.partition("\n\n")[0]) if paths else ()


def _as_repeat(result: AnyMessage) -> AnyMessage:
    return result.model_copy(update={"content": _UNCHANGED})


def _address(reply: AnyMessage, call: ToolCall) -> str:
    # Some servers give the same ID to a call of every reply.
    return CLEARED + hashlib.sha256(f"{reply.id} {call['id']}".encode()).hexdigest()[:8]


def _logged(step: Sequence[AnyMessage]) -> Iterator[str]:
    if isinstance(step[0], AIMessage) and (words := as_written(step[0]).text.strip()):
        yield f"You said: {words}"
    yield from (log_line(step[0], call, result) for call, result in calls_in(step))


def _as_it_was(call: ToolCall, result: ToolMessage | None) -> ToolResult:
    arguments = (
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)}"
        for name, value in call["args"].items()
    )
    outcome = f"Its result at the time:\n{result.text}" if result else "It was cut off, with no result."
    images = [
        Image(block["mime_type"], b64decode(block["base64"]))
        for block in (images_in(result) if result else ())
        if block.keys() >= {"mime_type", "base64"}
    ]
    text = "\n".join([f"You called {call['name']} with", *arguments, "", outcome])
    return ToolResult(text, summary(f"an earlier {call['name']} call"), images=images)
