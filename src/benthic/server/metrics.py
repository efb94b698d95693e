"""Prometheus metrics. Labels hold only names from the app and the server, never a caller's."""

from functools import cache
from typing import Any

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from benthic.server.records.spans import Span

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)

REQUESTS = Counter("benthic_requests", "API requests answered.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "benthic_request_seconds", "Time to the start of a reply.", ["method", "route"], buckets=_SECONDS
)
RUNS = Counter("benthic_runs", "Attempts at runs that ended here.", ["graph", "outcome"])
RUN_SECONDS = Histogram("benthic_run_seconds", "Length of an attempt.", ["graph"], buckets=_SECONDS)
QUEUE_SECONDS = Histogram(
    "benthic_queue_seconds", "Time from a run being due to its start.", buckets=_SECONDS
)
RUNNING = Gauge("benthic_runs_running", "Runs in progress on this replica.")
WAITING = Gauge("benthic_runs_waiting", "Runs in the queue of the whole service.")
FOLLOWERS = Gauge("benthic_followers", "Open streams and waits on this replica.")
REPLICAS = Gauge("benthic_replicas", "Live replicas of the whole service.")
TAKEN_OVER = Counter("benthic_runs_taken_over", "Runs that this replica freed from dead ones.")
LIMITED = Counter("benthic_limited", "Requests refused and runs ended by a limit.", ["limit", "effect"])
TICKS = Counter("benthic_cron_ticks", "Cron ticks handled here.", ["outcome"])
CALLS = Counter("benthic_calls", "Model and tool calls that ended.", ["graph", "kind", "name", "outcome"])
CALL_SECONDS = Histogram("benthic_call_seconds", "Length of a call.", ["kind", "name"], buckets=_SECONDS)
TOKENS = Counter("benthic_tokens", "Tokens of model calls.", ["graph", "model", "type"])
COST = Counter("benthic_cost_dollars", "Cost of the model calls that have a price.", ["graph", "model"])
UNPRICED = Counter("benthic_unpriced_calls", "Model calls whose cost is unknown.", ["graph", "model"])

# An app may let its callers choose the model, and each name is a series for good.
_MAX_NAMES = 500
_names: set[str] = set()


def count_call(graph: str, span: Span) -> None:
    name = span.name.strip(":")
    _names.add(name := name if name in _names or len(_names) < _MAX_NAMES else "other")
    _series(CALLS, graph, span.kind, name, span.outcome).inc()
    _series(CALL_SECONDS, span.kind, name).observe((span.ms or 0) / 1000)
    if span.usage:
        for kind, count in vars(span.usage).items():
            if count > 0:
                _series(TOKENS, graph, name, kind.removesuffix("_tokens")).inc(count)
    if span.cost:
        _series(COST, graph, name).inc(span.cost)
    elif span.kind == "model" and span.cost is None:
        _series(UNPRICED, graph, name).inc()


@cache
def _series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)
