"""Modal's two gRPC services on loopback, with the messages of its own SDK."""

import asyncio
import base64
import json
import shlex
import socket
import threading
from collections import defaultdict
from pathlib import Path

from support.vendors import KEY, Vendor

_TOKEN = "e30." + base64.urlsafe_b64encode(b'{"exp": 4000000000}').decode() + ".x"


class Modal(Vendor):
    kind, sdk, key_name, id = "modal", "modal", "MODAL_TOKEN_SECRET", "sb-01ARZ3NDEKTSV4RRFFQ69G5FAV"

    def __enter__(self):
        from grpclib.server import Server

        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._results = defaultdict(self._loop.create_future)  # output and exit code, by exec ID
        self._targets = {}
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def start():
            self._server = Server([self])
            await self._server.start(sock=listener)

        asyncio.run_coroutine_threadsafe(start(), self._loop).result()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._server.close)

    def env(self):
        return {"MODAL_TOKEN_ID": "ak-1", "MODAL_TOKEN_SECRET": KEY, "MODAL_SERVER_URL": self.url}

    def __mapping__(self):
        from modal_proto.api_grpc import ModalClientBase
        from modal_proto.task_command_router_grpc import TaskCommandRouterBase

        return {
            path: handler._replace(func=self._handler(path, handler.reply_type))
            for service in (ModalClientBase, TaskCommandRouterBase)
            for path, handler in service.__mapping__(service).items()
        }

    def _handler(self, path, reply_type):
        from grpclib import GRPCError, Status

        async def handle(stream):
            name, requests = path.rpartition("/")[2], [request async for request in stream]
            if "ModalClient" in path and stream.metadata.get("x-modal-token-secret") != KEY:
                raise GRPCError(Status.UNAUTHENTICATED, "The token is not valid")
            if self.is_down and name.startswith("Sandbox"):
                raise GRPCError(Status.INVALID_ARGUMENT, "Upstream not found: the node was terminated")
            if getattr(requests[0], "sandbox_id", self.id) != self.id:
                raise GRPCError(Status.NOT_FOUND, "No such sandbox")
            fields = await self._answer(name, *requests)
            if fields is None:
                raise GRPCError(Status.UNIMPLEMENTED, name)
            if fields.get("data") != b"":
                await stream.send_message(reply_type(**fields))

        return handle

    async def _answer(self, name, request, *more):
        match name:
            case "ClientHello":
                return {}
            case "AuthTokenGet":
                return {"token": _TOKEN}
            case "AppGetOrCreate":
                return {"app_id": "ap-1"}
            case "EnvironmentGetOrCreate":
                return {
                    "environment_id": "en-1",
                    "metadata": {"settings": {"image_builder_version": "2025.06"}},
                }
            case "ImageGetOrCreate":
                return {"image_id": "im-1", "result": {"status": "GENERIC_STATUS_SUCCESS"}}
            case "SandboxCreateV2":
                self.create(request.definition.timeout_secs)
                return {"sandbox_id": self.id, "task_id": "ta-1"}
            case "SandboxGetTaskIdV2":
                return {"task_id": "ta-1"}
            case "SandboxGetCommandRouterAccess":
                return {"url": self.url, "jwt": _TOKEN}
            case "SandboxWaitV2":
                return {"result": {"status": "GENERIC_STATUS_TERMINATED"}} if self.state == "stopped" else {}
            case "SandboxTerminateV2":
                self.stop()
                return {}
            case "TaskExecStart":
                await self._start(request.exec_id, list(request.command_args))
                return {}
            case "TaskExecStdinWriteStream":
                self._targets[request.start.exec_id].write_bytes(b"".join(part.data for part in more))
                self._results[request.start.exec_id].set_result((b"", 0))
                return {}
            case "TaskExecStdioRead":
                output, _ = await self._results[request.exec_id]
                return {"data": b"" if request.file_descriptor else output}
            case "TaskExecWait":
                return {"code": (await self._results[request.exec_id])[1]}
        return None

    async def _start(self, exec_id, argv):
        file_call = json.loads(argv[1]) if argv[0].endswith("fs-tools") else {}
        if "WriteFile" in file_call:
            self._targets[exec_id] = Path(file_call["WriteFile"]["path"])
        elif file_call:
            self._results[exec_id].set_result((Path(file_call["ReadFile"]["path"]).read_bytes(), 0))
        else:
            output, code = await asyncio.to_thread(self.run, shlex.join(argv))
            self._results[exec_id].set_result((output.encode(), code))
