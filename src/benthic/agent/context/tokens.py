"""Rough token counts. Providers report the real ones, so these only bridge the gap since the last reply."""

from collections.abc import Iterable

from langchain_core.messages import AnyMessage

from benthic.agent.history import images_in
from benthic.models.memo import Memo

BYTES_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1600
_FRAME_TOKENS = 12
_COUNTS: Memo[int] = Memo()


def count_text(text: str) -> int:
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / BYTES_PER_TOKEN)


def count_message(message: AnyMessage) -> int:
    return _COUNTS.get(message, message.content, lambda: _count_message(message))


def _count_message(message: AnyMessage) -> int:
    text = message.content if isinstance(message.content, str) else message.text
    calls = (
        sum(count_text(str(call["args"])) + _FRAME_TOKENS for call in message.tool_calls)
        if message.type == "ai"
        else 0
    )
    return _FRAME_TOKENS + count_text(text) + calls + _IMAGE_TOKENS * len(images_in(message))


def count(messages: Iterable[AnyMessage]) -> int:
    return sum(map(count_message, messages))


def clip(text: str, tokens: int) -> str:
    """Keep the start and the end, within about this many tokens."""
    size = count_text(text)
    if size <= tokens:
        return text
    half = max(0, len(text) * tokens // size // 2 - 20)
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[len(text) - half :]}"


def fair_share(sizes: Iterable[int], budget: int) -> int:
    """The highest cap under which these sizes fit the budget. Small ones stay whole."""
    remaining = sorted(sizes)
    for index, size in enumerate(remaining):
        share = max(0, budget) // (len(remaining) - index)
        if size > share:
            return share
        budget -= size
    return max(remaining, default=0)
