"""Reads a server's run records, and receives the spans that it exports."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benthic.server.records import reading
from benthic.server.records.queries import RunsQuery, UsageQuery


class Records:
    def __init__(self, server):
        self._engine = reading.open_tables(server.data, server.database_url)

    def _read(self, read, query):
        with self._engine.connect() as db:
            return read(db, query)

    def get(self, run_id):
        return self._read(reading.get_run, run_id)

    def list(self, **filters):
        return self._read(reading.list_runs, RunsQuery(**filters))["runs"]

    def last(self):
        return self.get(self.list(limit=1)[0]["run_id"])

    def usage(self, by):
        return {row["key"]: row for row in self._read(reading.usage, UsageQuery(by=by))["rows"]}


def outline(spans):
    """Each span's name, after those of its ancestors."""
    paths = {None: ""}
    for span in spans:
        paths[span["id"]] = f"{paths[span['parent']]}/{span['name']}".lstrip("/")
    return list(paths.values())[1:]


class Collector:
    """OTLP over HTTP, read with OpenTelemetry's own protobuf classes."""

    def __enter__(self):
        bodies = self.bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                bodies.append(self.rfile.read(int(self.headers["content-length"])))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def spans(self, run_id):
        found = [
            span
            for body in list(self.bodies)
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == run_id.replace("-", "")
        ]
        return sorted(found, key=lambda span: span.start_time_unix_nano)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}
