"""A model that answers at once with shell steps, and times what the agent does between its requests."""

import json
import re
import threading
import time
from pathlib import Path

from support.model_server import Call, ModelServer, Reply

_SHELL_TOOLS = {"execute": "command", "bash": "command", "exec_command": "cmd", "shell_command": "command"}
_SHELL_TOOL = re.compile(rf'"name": ?"({"|".join(_SHELL_TOOLS)})"'.encode())


class Track(ModelServer):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.pid = self.problem = None
        self.first_request_at = self.first_body = None
        self.step_seconds, self.body_sizes, self.memory = [], [], {}
        self.finished = threading.Event()
        self._answered_at = None
        self._sent = 0

    def _check(self, request, vendor, signer):
        """Peers use parts of the APIs that the test server doesn't know, so take whatever comes."""
        request.arrived = time.perf_counter()
        request.body = json.loads(request.raw)
        request.model = request.body.get("model") or re.search(r"models/(.*):", request.path)[1]
        request.stream = request.body.get("stream") or "stream" in request.path

    def _next_reply(self, request):
        tool = _SHELL_TOOL.search(json.dumps(request.body.get("tools")).encode())
        # A title or a summary: its time counts toward the step.
        if not tool or b"Write the handover" in request.raw:
            return Reply("Steps were run.")
        if self._answered_at is None:
            self.first_request_at, self.first_body = request.arrived, len(request.raw)
        elif f"step {self._sent} line 49".encode() not in request.raw:
            self.problem = f"The whole output of step {self._sent} did not come back."
            self.finished.set()
            return Reply("Stopped.")
        else:
            self.step_seconds.append(request.arrived - self._answered_at)
            self.body_sizes.append(len(request.raw))
        if self._sent % 200 == 0 or self._sent == self.steps:
            self.memory[self._sent] = proportional_set_size(self.pid)
        self._answered_at = time.perf_counter()
        if self._sent == self.steps:
            self.finished.set()
            return Reply("Done.")
        self._sent += 1
        name = tool[1].decode()
        command = f"printf 'step {self._sent} line %s ....\\n' $(seq 10 59)"  # 1.1 KB
        extra = {"description": "A step"} if name == "bash" and b"opencode" in request.raw else {}
        return Reply(calls=[Call(name, **{_SHELL_TOOLS[name]: command}, **extra)])


def descendants(pid):
    children = (
        int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in _read(task).split()
    )
    return [pid, *(each for child in children for each in descendants(child))]


def proportional_set_size(pid):
    sizes = (
        re.search(r"^Pss: +(\d+)", _read(Path(f"/proc/{each}/smaps_rollup")), re.M)
        for each in descendants(pid)
    )
    return sum(int(size[1]) for size in sizes if size) * 1024


def _read(file):
    try:
        return file.read_text()
    except OSError:  # the process has ended
        return ""
