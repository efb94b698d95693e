"""Sends spans over OTLP, named by OpenTelemetry's conventions for generative AI.

The SDK reads the OTEL_* variables itself. The provider is not the global one, which is left to the app.
"""

import logging
import os
import threading
from importlib.metadata import entry_points, version
from typing import Any, cast
from uuid import UUID

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from benthic.base.errors import BenthicError
from benthic.server.records.settings import RecordSettings, variable
from benthic.server.records.spans import Span
from benthic.server.storage.records import caller_of
from benthic.server.storage.runs import Run
from benthic.web.logs import log
from benthic.web.routing import Json

FLUSH_SECONDS = 3.0
_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "azure_openai": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


class _RunIds(RandomIdGenerator):
    """A trace's id is its run's, so that all attempts share one and a record leads to it."""

    run_id = 0

    def generate_trace_id(self) -> int:
        return self.run_id


def _exporter() -> SpanExporter | None:
    """The variables may be meant for the app's own tracing, so a protocol that we lack stops nothing."""
    protocol = (
        variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    )
    for installed in entry_points(group="opentelemetry_traces_exporter", name=_EXPORTERS.get(protocol, "")):
        return cast(SpanExporter, installed.load()())
    cause = (
        f"There is no exporter for {protocol}. For grpc, add opentelemetry-exporter-otlp-proto-grpc to the "
        "app's packages. Or set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf, usually on port 4318."
    )
    log("spans not sent", level=logging.WARNING, cause=cause)
    return None


class TraceExporter:
    def __init__(self, settings: RecordSettings) -> None:
        usual = {"service.name": os.environ.get("MDA_HOST_DEPLOYMENT", "benthic")}
        usual |= {"service.version": str(settings.revision)} if settings.revision else {}
        resource = Resource.create(usual).merge(OTELResourceDetector().detect())
        self._ids = _RunIds()
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        try:
            if exporter := _exporter():
                self._provider.add_span_processor(BatchSpanProcessor(exporter))
        except ValueError as error:
            raise BenthicError(f"Can't send spans: {error}. Check the OTEL_* variables.") from error
        self._tracer = self._provider.get_tracer("benthic", version("benthic"))

    def of(self, run: Run) -> "AttemptTrace":
        self._ids.run_id = UUID(run["run_id"]).int
        return AttemptTrace(self._tracer, run)

    def close(self) -> None:
        """Send what is left. The SDK would wait half a minute for a collector that doesn't answer."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)
        if flushing.is_alive():
            log("spans not sent", cause="The collector didn't answer in time.")


class AttemptTrace:
    def __init__(self, tracer: trace.Tracer, run: Run) -> None:
        self._tracer = tracer
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run["graph_id"],
            "gen_ai.conversation.id": run["thread_id"],
            "user.id": caller_of(run),
            "benthic.run_id": run["run_id"],
            "benthic.cron_id": run["cron_id"],
            "benthic.attempt": run["attempt"],
        }
        name = f"invoke_agent {run['graph_id']}"
        self._root = tracer.start_span(name, Context(), attributes=_known(attributes))
        self._open: dict[Span | None, trace.Span] = {}

    def opened(self, span: Span) -> None:
        if span.kind == "tool":  # a model call may first wait for a limit, and is the parent of nothing
            self._open[span] = self._start(span)

    def _start(self, span: Span) -> trace.Span:
        if span.kind == "tool":
            operation, subject, kind = "execute_tool", span.name, trace.SpanKind.INTERNAL
            attributes: Json = {"gen_ai.tool.name": subject}
        else:
            provider, _, subject = span.name.partition(":")
            operation, kind = "chat", trace.SpanKind.CLIENT
            attributes = {
                "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
                "gen_ai.request.model": subject or None,
            }
        parent = trace.set_span_in_context(self._open.get(span.parent, self._root), Context())
        attributes = _known(attributes | {"gen_ai.operation.name": operation})
        name, began = f"{operation} {subject}".strip(), int(span.began * 10**9)
        return self._tracer.start_span(name, parent, kind, attributes, start_time=began)

    def closed(self, span: Span) -> None:
        sent = self._open.pop(span, None) or self._start(span)
        if usage := span.usage:
            attributes = {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "benthic.cost": span.cost,
                "benthic.estimated": span.is_estimate or None,
            }
            sent.set_attributes(_known(attributes))
        _end(sent, span.outcome, span.error)

    def end(self, outcome: str, error: Json | None) -> None:
        _end(self._root, outcome, error)


def _end(span: trace.Span, outcome: str, error: Json | None) -> None:
    span.set_attribute("benthic.outcome", outcome)
    if error:
        span.set_attribute("error.type", error["type"])
        span.set_status(trace.StatusCode.ERROR, error["message"])
    span.end()


def _known(attributes: Json) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
