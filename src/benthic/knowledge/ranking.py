"""Ranks texts with BM25. Words match inside longer ones, as in `created_at` or Chinese."""

import math
import re
from collections.abc import Sequence

from benthic.base.text import excerpt

MAX_TERMS = 24
_ENDING = re.compile(r"(?<=[a-z]{4})(ations?|ments?|ing|ies|ed|es|s|e|y)$")
_WORD = re.compile(r"[^\W_]+")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{3,}")  # Thai, Japanese, Chinese
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5


def terms_of(query: str) -> list[str]:
    """Split a query into words without English endings, so that `deployments` finds `deploying`."""
    terms = [_ENDING.sub("", word) for word in _WORD.findall(query.lower())]
    for run in _UNSPACED.findall(query):
        terms += [run[start : start + size] for size in (3, 2) for start in range(len(run) - size + 1)]
    return list(dict.fromkeys(terms))[:MAX_TERMS]


def rank(texts: Sequence[str], terms: Sequence[str]) -> list[int]:
    """The positions of the texts that hold any term, best first."""
    lowered = [text.lower() for text in texts]
    usual_length = sum(map(len, lowered)) / (len(lowered) or 1)
    scores: dict[int, float] = {}
    for term in terms:
        counts = {index: count for index, text in enumerate(lowered) if (count := _count(term, text))}
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        for index, count in counts.items():
            length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(lowered[index]) / usual_length
            scores[index] = scores.get(index, 0) + rarity * count / (count + _SATURATION * length)
    return sorted(scores, key=lambda index: (-scores[index], index))


def passage(text: str, terms: Sequence[str], size: int) -> str:
    """The whole text if it is short, or else its best stretch of `size` characters."""
    text = text.strip()
    if len(text) <= size:
        return text
    starts = range(0, len(text) - size // 2, size // 2)
    best = rank([text[start : start + size] for start in starts], terms)
    start = starts[best[0]] if best else 0
    return excerpt(text, start, size)


def _count(term: str, text: str) -> int:
    count = text.count(term)
    if count and len(term) < 3 and term.isascii():  # "ci" is not meant to find "decide"
        return len(re.findall(rf"(?<![^\W_]){term}(?![^\W_])", text))
    return count
