"""Rough counts of tokens, and how many the model can really take.

Providers report the real counts, so ours only bridge the gap since the last reply.
"""

from collections.abc import Iterable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage

from benthic.agent.messages import images_in
from benthic.agent.spec import Step
from benthic.models.chosen import choice_of
from benthic.models.listing import served_window
from benthic.models.memo import Memo

BYTES_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1600
_FRAME_TOKENS = 12
_COUNTS: Memo[int] = Memo()
ASSUMED_TOKENS = 128_000
_TOO_FEW_TOKENS = 16_000
_RAISE_IT = (
    "Restart the server with a larger one: OLLAMA_CONTEXT_LENGTH=64000 for Ollama, -c 64000 for llama-server."
)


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


class Window:
    """A local server often serves far fewer tokens than its model could take."""

    def __init__(self, model: BaseChatModel) -> None:
        self._model = model
        self._learnt: int | None = None
        choice = choice_of(model)
        self._may_ask_server = self.may_drop_input = choice is not None and choice.api == "chat"

    @property
    def known(self) -> int | None:
        return self._learnt or (self._model.profile or {}).get("max_input_tokens")

    @property
    def tokens(self) -> int:
        return self.known or ASSUMED_TOKENS

    @property
    def at_base_price(self) -> int:
        """The most tokens that a request can have before each costs more. A window that the user set wins."""
        choice = choice_of(self._model)
        step = choice.abilities.price_step if choice and "max_input_tokens" not in choice.profile else None
        return min(self.tokens, step or self.tokens)

    async def ask_server_once(self, step: Step) -> None:
        may_ask, self._may_ask_server = self._may_ask_server, False
        if may_ask and not self.known and (choice := choice_of(self._model)):
            self._learnt = await step.io.blocking(served_window, choice)
            if self.tokens < _TOO_FEW_TOKENS:
                self.may_drop_input = False  # the advice would be the same
                text = f"The server's context window is only {self.tokens:,} tokens, too few for an agent."
                step.notify(f"{text} {_RAISE_IT}")

    def overflowed(self, sent: int, stated: int | None) -> None:
        # If by our count the request fitted the stated window, it is our count that is too low.
        self._learnt = min(stated or sent, self.tokens, max(sent, self.tokens // 2))

    def compare(self, sent: int, read: int, step: Step) -> None:
        if sent > 3000 and read < sent * 0.45:
            self.may_drop_input = False  # said once
            text = (
                f"The server read {read:,} tokens of about {sent:,} sent, so its context window is too small."
            )
            step.notify(f"{text} {_RAISE_IT}")
