"""Loopback servers that speak each vendor's wire format, with a `Machine` as the sandbox."""

import base64
import json
import struct
import threading
import zlib
from contextlib import ExitStack
from email.parser import BytesParser
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

KEY = "vendor-key-0123456789"


class Vendor:
    id = "box1"

    def __init__(self, machine):
        self.machine = machine
        self.state = "absent"
        self.lifetime = None
        self.is_down = False
        self.asked_to_create, self.may_create = threading.Event(), threading.Event()
        self.may_create.set()

    def create(self, lifetime):
        self.asked_to_create.set()
        self.may_create.wait()
        self.state, self.lifetime = "running", lifetime

    def stop(self):
        self.state = "stopped"
        self.machine.power_off()

    def run(self, command):
        done = self.machine.execute(command)
        return done.output, done.exit_code


class HttpVendor(Vendor):
    @property
    def not_found(self):
        return {"message": "No such sandbox"}

    def __enter__(self):
        vendor = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                url = urlsplit(self.path)
                request = SimpleNamespace(
                    method=self.command, path=unquote(url.path), query=dict(parse_qsl(url.query))
                )
                request.headers, request.body = self.headers, _body(self)
                status, reply = 401, {"message": "The key is not valid"}
                if vendor.accepts(self.headers):
                    reply = vendor.handle(request)
                    status, reply = (404, vendor.not_found) if reply is None else (200, reply)
                if vendor.is_down:
                    status, reply = 400, {"message": "Upstream not found: the node was terminated"}
                is_json = not isinstance(reply, bytes)
                data = json.dumps(reply).encode() if is_json else reply
                self.send_response(status)
                self.send_header(
                    "Content-Type", "application/json" if is_json else "application/octet-stream"
                )
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_DELETE = answer

            def log_message(self, *args):
                pass

        self.resources = ExitStack()
        server = self.resources.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.resources.callback(server.shutdown)
        self.resources.callback(self.may_create.set)
        self.url = f"http://127.0.0.1:{server.server_port}"
        return self

    def __exit__(self, *exception):
        self.resources.close()

    def accepts(self, headers):
        return headers["Authorization"] == f"Bearer {KEY}"

    def within(self, request, prefix):
        """The rest of a path that is about the running sandbox."""
        is_ours = self.state == "running" and (request.path + "/").startswith(f"{prefix}/{self.id}/")
        return request.path.removeprefix(f"{prefix}/{self.id}") if is_ours else None


def _body(handler):
    raw = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    kind = handler.headers.get("Content-Type", "")
    if not kind.startswith("multipart/"):
        return json.loads(raw or "{}")
    form = BytesParser(policy=HTTP).parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw)
    parts = form.iter_parts()
    return {x.get_param("name", header="content-disposition"): x.get_payload(decode=True) for x in parts}


class Runloop(HttpVendor):
    kind, sdk, key_name, id = "runloop", "runloop_api_client", "RUNLOOP_API_KEY", "dbx_123"

    def env(self):
        return {"RUNLOOP_API_KEY": KEY, "RUNLOOP_BASE_URL": self.url}

    def handle(self, request):
        if (request.method, request.path) == ("POST", "/v1/devboxes"):
            self.create(request.body["launch_parameters"]["keep_alive_time_seconds"])
            return {"id": self.id, "status": "provisioning"}
        if (request.method, request.path, self.state) == ("GET", f"/v1/devboxes/{self.id}", "stopped"):
            return {"id": self.id, "status": "shutdown"}
        match request.method, self.within(request, "/v1/devboxes"):
            case ("GET", "") | ("POST", "/wait_for_status"):
                return {"id": self.id, "status": "running"}
            case "POST", "/execute":
                output, code = self.run(request.body["command"])
                last_lines = "".join(output.splitlines(keepends=True)[-100:])
                ids = {"devbox_id": self.id, "execution_id": request.body["command_id"]}
                return {**ids, "status": "completed", "stdout": last_lines, "exit_status": code}
            case "POST", "/upload_file":
                Path(request.body["path"].decode()).write_bytes(request.body["file"])
                return {}
            case "POST", "/download_file":
                return Path(request.body["path"]).read_bytes()
            case "POST", "/shutdown":
                self.stop()
                return {"id": self.id, "status": "shutdown"}
        return None


class Daytona(HttpVendor):
    kind, sdk, key_name = "daytona", "daytona", "DAYTONA_API_KEY"

    def env(self):
        return {"DAYTONA_API_KEY": KEY, "DAYTONA_V2_API_URL": self.url}

    def handle(self, request):
        from daytona.v2._gen.api.models.create_sandbox_request import CreateSandboxRequest
        from daytona.v2._gen.toolbox.models.create_process_request import CreateProcessRequest

        if (request.method, request.path) == ("POST", "/sandboxes"):
            CreateSandboxRequest.from_dict(request.body)
            policy = request.body["lifecycle_policy"]
            self.create(policy["on_timeout"] == "delete" and policy["timeout_seconds"])
            return self._describe("pending")
        if (request.method, request.path) == ("GET", "/sandboxes/batch-wait"):
            return {"sandboxes": [self._describe("running" if self.state == "running" else "deleted")]}
        if (request.method, request.path, self.state) == ("GET", f"/sandboxes/{self.id}", "stopped"):
            return self._describe("deleted")
        match request.method, self.within(request, "/sandboxes"), self.within(request, "/toolbox"):
            case "GET", "", _:
                return self._describe("running")
            case "DELETE", "", _:
                self.stop()
                return self._describe("deleted")
            case "POST", "/access-token", _:
                return {
                    "operations": ["process", "fs"],
                    "ports": [],
                    "access_token": KEY,
                    "token_type": "Bearer",
                    "expires_at": "2099-01-01T00:00:00Z",
                }
            case "POST", _, "/processes":
                CreateProcessRequest.from_dict(request.body)
                return self._process(*self.run(request.body["shellCommand"]))
            case "POST", _, "/files/upload":
                Path(request.query["path"]).write_bytes(request.body["file"])
                return {}
            case "GET", _, "/files/download":
                return Path(request.query["path"]).read_bytes()
        return None

    def _describe(self, status):
        size = {"cpu": 1, "cores_max": 1, "memory_mib": 1024, "disk_mib": 1024, "port_map": []}
        place = {"class": "linux", "region_id": "us", "toolbox_proxy_url": f"{self.url}/toolbox"}
        return {"id": self.id, "name": self.id, "status": status, **size, **place}

    def _process(self, output, code):
        frame = {"channel": "stdout", "cursor": "1", "data": output, "timestamp": 1}
        logs = {"eof": True, "frames": [frame], "nextCursor": "2", "truncatedHead": False}
        start = {
            "id": "p1",
            "kind": "exec",
            "cwd": "/",
            "createdAt": "2026-01-01T00:00:00Z",
            "stdin": "closed",
        }
        end = {"state": "terminal", "reason": "exited", "exitCode": code, "truncatedHead": False}
        return {**start, **end, "keepLogs": "none", "logs": logs}


class LangSmith(HttpVendor):
    kind, sdk, key_name = "langsmith", "langsmith", "LANGSMITH_SANDBOX_API_KEY"

    def env(self):
        return {"LANGSMITH_SANDBOX_API_KEY": KEY, "LANGSMITH_ENDPOINT": f"{self.url}/api/v1"}

    def accepts(self, headers):
        return headers["X-Api-Key"] == KEY

    def handle(self, request):
        box = {"name": self.id, "status": "ready", "dataplane_url": f"{self.url}/data/{self.id}"}
        if (request.method, request.path) == ("POST", "/api/v2/sandboxes/boxes"):
            assert (
                request.body["idle_ttl_seconds"] % 60 == request.body["delete_after_stop_seconds"] % 60 == 0
            )
            self.create(request.body["idle_ttl_seconds"])
            return {"name": self.id, "status": "provisioning"}
        match request.method, self.within(request, "/api/v2/sandboxes/boxes"), self.within(request, "/data"):
            case "GET", "" | "/status", _:
                return box
            case "DELETE", "", _:
                self.stop()
                return {}
            case "POST", _, "/execute/stream/start":
                return self._execute(request.body)
            case "POST", _, "/upload":
                Path(request.query["path"]).write_bytes(request.body["file"])
                return {}
            case "GET", _, "/download":
                return Path(request.query["path"]).read_bytes()
        return None

    def _execute(self, request):
        output, code = self.run(request["command"])
        events = {
            "started": {"command_id": request["command_id"], "pid": 1},
            "stdout": {"offset": 0, "data": base64.b64encode(output.encode()).decode()},
            "exit": {"exit_code": code},
        }
        return "".join(
            f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events.items()
        ).encode()


class AgentCore(HttpVendor):
    kind, sdk, key_name = "agentcore", "boto3", "AWS_ACCESS_KEY_ID"

    def env(self):
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "us-west-2"}
        return {**keys, "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE": self.url}

    @property
    def not_found(self):
        return super().not_found | {"__type": "ResourceNotFoundException"}

    def accepts(self, headers):
        return headers["Authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={KEY}/")

    def handle(self, request):
        session = request.query.get("sessionId") or request.headers["x-amzn-code-interpreter-session-id"]
        is_ours = self.state == "running" and session == self.id
        match request.method, request.path.removeprefix("/code-interpreters/aws.codeinterpreter.v1"):
            case "PUT", "/sessions/start" if request.body["sessionTimeoutSeconds"] <= 28800:
                self.create(request.body["sessionTimeoutSeconds"])
                return {"sessionId": self.id}
            case "GET", "/sessions/get" if session == self.id and self.state != "absent":
                return {"sessionId": self.id, "status": "READY" if is_ours else "TERMINATED"}
            case "PUT", "/sessions/stop" if is_ours:
                self.stop()
                return {"sessionId": self.id}
            case "POST", "/tools/invoke" if is_ours:
                return _event(self._invoke(request.body["name"], request.body["arguments"]))
        return None

    def _invoke(self, name, arguments):
        if name == "executeCommand":
            output, code = self.run(arguments["command"])
            return {"content": [], "structuredContent": {"stdout": output, "stderr": "", "exitCode": code}}
        path = arguments["content"][0]["path"] if name == "writeFiles" else arguments["paths"][0]
        if path.startswith(("/", "..")):
            return {"content": [{"type": "text", "text": "Invalid file path"}], "isError": True}
        file = self.machine.cwd / path
        if name == "writeFiles":
            file.write_bytes(base64.b64decode(arguments["content"][0]["blob"]))
            return {"content": [{"type": "text", "text": "Wrote 1 file"}]}
        return {"content": [{"type": "resource", "resource": {"type": "text", "text": file.read_text()}}]}


def _event(result):
    """One message of an AWS event stream."""
    headers = b""
    for name, value in {b":message-type": b"event", b":event-type": b"result"}.items():
        headers += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
    payload = json.dumps(result).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
