"""The terms of a provider's prompt cache: what it costs to fill again, and how long it lasts."""

import re

from langchain_core.language_models import BaseChatModel

from benthic.base.frozen import frozen
from benthic.models.build import model_name
from benthic.models.catalog import plain_name, version_of
from benthic.models.chosen import choice_of

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
# From list prices. Too low a figure only makes batches shorter than is best, which costs a few percent.
_USUAL_REWRITE = 12
_REWRITES = (
    (r"claude-(fable|mythos)", (5, 1), 49),
    (r"claude-(opus|sonnet)", (5, 5), 24),
    (r"deepseek", (0, 0), 49),
    (r"gpt-.*(sol|terra|astra|cyber)", (6, 1), 24),
    (r"gemini-", (4, 0), 19),
)


@frozen
class CacheTerms:
    rewrite: float  # writing a token again costs as much extra as this many reads of it
    seconds: int  # unused for this long, it is surely gone


def cache_terms(model: BaseChatModel) -> CacheTerms:
    name, choice = plain_name(model_name(model)), choice_of(model)
    rows = (
        price for pattern, since, price in _REWRITES if re.match(pattern, name) and version_of(name) >= since
    )
    rewrite = next(rows, _USUAL_REWRITE)
    if not name.startswith("claude"):  # the others promise less, but may keep it for hours
        return CacheTerms(rewrite, _DAY)
    if choice and choice.cache_ttl == "1h":
        return CacheTerms(rewrite * 1.6, _HOUR)
    return CacheTerms(rewrite, 5 * _MINUTE)
