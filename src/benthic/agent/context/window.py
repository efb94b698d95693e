"""How many tokens the model can really take. A local server often serves far fewer than the model could."""

from langchain_core.language_models import BaseChatModel

from benthic.agent.control import Report
from benthic.agent.sync_async import Io
from benthic.models.chosen import choice_of
from benthic.models.listing import served_window

ASSUMED_TOKENS = 128_000
_TOO_FEW_TOKENS = 16_000
_RAISE_IT = (
    "Restart the server with a larger one: OLLAMA_CONTEXT_LENGTH=64000 for Ollama, -c 64000 for llama-server."
)


class Window:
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

    async def ask_server_once(self, report: Report, io: Io) -> None:
        may_ask, self._may_ask_server = self._may_ask_server, False
        if may_ask and not self.known and (choice := choice_of(self._model)):
            self._learnt = await io.blocking(served_window, choice)
            if self.tokens < _TOO_FEW_TOKENS:
                self.may_drop_input = False  # the advice would be the same
                text = f"The server's context window is only {self.tokens:,} tokens, too few for an agent."
                report("notice", text=f"{text} {_RAISE_IT}")

    def overflowed(self, sent: int, stated: int | None) -> None:
        # If by our count the request fitted the stated window, it is our count that is too low.
        self._learnt = min(stated or sent, self.tokens, max(sent, self.tokens // 2))

    def compare(self, sent: int, read: int, report: Report) -> None:
        if sent > 3000 and read < sent * 0.45:
            self.may_drop_input = False  # said once
            text = (
                f"The server read {read:,} tokens of about {sent:,} sent, so its context window is too small."
            )
            report("notice", text=f"{text} {_RAISE_IT}")
