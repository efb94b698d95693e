"""The least that any harness could be billed for a shape, if it always sends the newest tokens whole.

It knows the future, and pays for no system prompt, log, summary or re-read.
"""

import math
from itertools import accumulate

from replay import BYTES_PER_TOKEN, CACHED, FRESH, OUTPUT

KEPT_TOKENS = 20_000


def least_dollars(shape):
    said = [step["text"] + sum(call["arguments"] for call in step["calls"]) for step in shape]
    results = [sum(call["result"] for call in step["calls"]) for step in shape]
    ends = [0, *accumulate(sum(pair) / BYTES_PER_TOKEN for pair in zip(said, results, strict=True))]
    cheapest, oldest_kept = {0: 0.0}, 0  # by the step that the request starts at
    for step in range(1, len(ends)):
        while ends[step] - ends[oldest_kept + 1] >= KEPT_TOKENS:
            oldest_kept += 1
        clearing_now = min(cheapest.values()) + FRESH * (ends[step] - ends[oldest_kept])
        cheapest = {
            start: cost + CACHED * (ends[step - 1] - ends[start]) + FRESH * (ends[step] - ends[step - 1])
            for start, cost in cheapest.items()
        }
        cheapest[oldest_kept] = min(cheapest.get(oldest_kept, math.inf), clearing_now)
    return (min(cheapest.values()) + OUTPUT * sum(said) / BYTES_PER_TOKEN) / 1e6
