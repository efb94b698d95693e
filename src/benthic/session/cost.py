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
        self.model = model_spec
        self.usage = Usage()
        self._unpriced: list[tuple[Usage, list[str]]] = []
        self._cost: float | None = None

    def observe(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            self.model = event.model
        elif isinstance(event, Reply | Compacted):
            self.usage += event.usage
            self._unpriced.append((event.usage, self._specs_of(event)))

    def _specs_of(self, event: Reply | Compacted) -> list[str]:
        """The models that the call may be priced as, the likeliest first."""
        # Only replies name a subagent's own model, or the one that took a retired default's place.
        if not (isinstance(event, Reply) and event.model):
            return [self.model]
        provider, _, name = self.model.partition(":")
        if not event.model.startswith(name):
            return [f"{'' if event.parent else provider}:{event.model}"]
        # A longer name is ours with a date, or for a subagent perhaps a smaller sibling of ours.
        return [f"{provider}:{event.model}", self.model] if event.parent else [self.model]

    @property
    def cost(self) -> float | None:
        while self._unpriced:
            usage, specs = self._unpriced.pop()
            for spec in specs:
                if (cost := price(usage, spec)) is not None:
                    self._cost = (self._cost or 0) + cost
                    break
        return self._cost
