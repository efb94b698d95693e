"""What a model call cost, by the price list that ships with genai-prices."""

from collections.abc import Mapping
from typing import Any

from benthic.base.frozen import frozen

# Where a chat model's metadata names it as `provider:model`. No caller can set a key that starts so.
SPEC_KEY = "__model_spec"
_PROVIDER_IDS = {
    "amazon_bedrock": "aws",
    "azure_openai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "xai": "x-ai",
}


@frozen
class Usage:
    input_tokens: int = 0  # includes both cache counts
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def of(cls, reported: Mapping[str, Any]) -> "Usage":
        """Read the `usage_metadata` of a LangChain message."""
        details = reported.get("input_token_details") or {}
        written = sum(
            count or 0 for name, count in details.items() if name.startswith(("cache_creation", "ephemeral"))
        )
        cached = (details.get("cache_read") or 0, details.get("cache_creation") or written)
        return cls(reported.get("input_tokens", 0), reported.get("output_tokens", 0), *cached)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def price(usage: Usage, model_spec: str) -> float | None:
    """The price of a call in US dollars, or None for a model with no known price."""
    provider, _, name = model_spec.partition(":")
    if provider in ("replay", "ollama", "local") or not usage.input_tokens:
        return None
    import genai_prices  # 0.2 s and 14 MB, so a run that shows no cost never loads it

    try:
        counted = genai_prices.Usage(**vars(usage))
        return float(
            genai_prices.calc_price(
                counted, name, provider_id=_PROVIDER_IDS.get(provider, provider) or None
            ).total_price
        )
    except (LookupError, ValueError):
        return None


def load_prices() -> None:
    """Do the slow part of the first `price` now."""
    price(Usage(1), "openai:gpt-5.5")


def dollars(cost: float) -> str:
    return f"${cost:.2f}" if cost >= 0.1 else f"${cost:.3f}"
