"""The HTTP side."""

import contextlib
import json
import socket
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, post, get):
        super().__init__(("127.0.0.1", 0), Connection)
        self.post, self.get = post, get
        self.stopping = threading.Event()
        self._sockets = set()

    def server_bind(self):
        # HTTPServer's own looks up the host's name, which can take seconds.
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def process_request(self, request, client_address):
        self._sockets.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._sockets.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def stop(self):
        self.stopping.set()
        self.shutdown()
        for client in self._sockets.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self.server_close()


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:  # The client hung up.
            return
        self.server.post(self, raw)

    def do_GET(self):
        self.server.get(self)

    def send_body(self, status, body, headers):
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        kind = "text/html" if is_text else "application/json"
        self._send_head(status, {"content-type": kind, "content-length": len(data)} | headers)
        self.wfile.write(data)

    def send_whole(self, reply, body):
        """With no stream to break, a cut or a stall means that no answer comes at all."""
        self.server.stopping.wait(reply.delay)
        if reply.stall_after is not None:
            self._stall()
        elif reply.cut_after is not None:
            self.close_connection = True
        else:
            self.send_body(200, body, {})

    def send_events(self, reply, events, ending):
        limit = reply.cut_after if reply.stall_after is None else reply.stall_after
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for index, event in enumerate(events + ending if limit is None else events[:limit]):
            if index and reply.delay and self.server.stopping.wait(reply.delay):
                return
            self._send_chunk(_frame(event).encode())
        if reply.stall_after is None:
            self._send_chunk(b"")
        else:
            self._stall()

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _stall(self):
        self.close_connection = True
        self.rfile.read()  # Returns when either side shuts the socket.


def _frame(event):
    """An event is an object, a name with an object, a comment, or bare data."""
    if isinstance(event, str):
        return f"{event}\n\n" if event.startswith(":") else f"data: {event}\n\n"
    name, data = event if isinstance(event, tuple) else (event.get("type"), event)
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data)}\n\n"
