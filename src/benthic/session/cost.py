"""What a session's model calls cost."""

from benthic.agent.events import Compacted, Event, Reply, TurnStarted
from benthic.pricing import Usage, price


def worth_of_clearing(spared: int, rewritten: int, model_spec: str) -> float | None:
    """What the tokens that weren't read from the cache would have cost, less those written to it again."""
    sample = 50_000  # below every size at which a price rises
    read = price(Usage(sample, cache_read_tokens=sample), model_spec)
    write = price(Usage(sample, cache_write_tokens=sample), model_spec)
    return None if read is None or write is None else (spared * read - rewritten * (write - read)) / sample


class Tally:
    """Tokens and cost of the model calls so far. Calls are priced one by one, since rates depend on size."""

    def __init__(self, model_spec: str = "") -> None:
        self._model = model_spec
        self.usage = Usage()
        self._unpriced: list[tuple[Usage, str]] = []
        self._cost: float | None = None

    def observe(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            self._model = event.model
        elif isinstance(event, Reply | Compacted):
            # Only replies name a subagent's own model, or the one that took a retired default's place.
            model = self._model
            if isinstance(event, Reply) and event.model and not self._is_ours(event.model):
                model = f"{'' if event.parent else model.partition(':')[0]}:{event.model}"
            self.usage += event.usage
            self._unpriced.append((event.usage, model))

    def _is_ours(self, name: str) -> bool:
        return name.startswith(self._model.partition(":")[2])

    @property
    def cost(self) -> float | None:
        while self._unpriced:
            if (cost := price(*self._unpriced.pop())) is not None:
                self._cost = (self._cost or 0) + cost
        return self._cost
