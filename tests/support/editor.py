"""An editor: the protocol's TypeScript client, running `dcode --acp`.

The client forgives much, so every message on the wire is also checked against the protocol's schema.
"""

import itertools
import json
import os
import subprocess
from pathlib import Path

import jsonschema

from support.dcode import DCODE


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Editor:
    def __init__(self, sdk, project, env, *args):
        self.project = project
        self.updates, self.permissions, self.wire = [], [], []
        self.decisions = []  # the kind of option to choose at each request
        self._types = json.loads((sdk / "schema/v1/schema.json").read_text())["$defs"]
        self._ids, self._ends = itertools.count(), {}
        self._process = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".mjs"), sdk, DCODE, "--acp", *args],
            cwd="/",  # editors say where to work in each session
            env={**os.environ, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self.agent = self.call("initialize", protocolVersion=1, clientCapabilities={})

    def new(self, **params):
        opened = self.call("session/new", **{"cwd": str(self.project), "mcpServers": []} | params)
        self.session = opened["sessionId"]
        return opened

    def call(self, method, **params):
        return self.finish(self.begin(method, **params))

    def begin(self, method, **params):
        self._send(id=(number := next(self._ids)), method=method, params=params)
        return number, method

    def finish(self, request):
        number, method = request
        self.until(lambda: number in self._ends)
        if "error" in self._ends[number]:
            raise Refused(**self._ends[number]["error"])
        self._check(method, "Response", next(m for m in reversed(self.wire) if "result" in m)["result"])
        return self._ends[number]["result"]

    def begin_prompt(self, *parts):
        self.updates.clear()
        self.permissions.clear()
        blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        return self.begin("session/prompt", sessionId=self.session, prompt=blocks)

    def say(self, *parts, choosing=(), stop="end_turn"):
        self.decisions = list(choosing)
        assert self.finish(self.begin_prompt(*parts))["stopReason"] == stop
        assert not self.decisions
        return self.text()

    def cancel(self):
        self._send(method="session/cancel", params={"sessionId": self.session})

    def decide(self, kind):
        options = {option["kind"]: option["optionId"] for option in self.permissions[-1]["options"][::-1]}
        selected = kind and {"outcome": "selected", "optionId": options[kind]}
        self._send(outcome=selected or {"outcome": "cancelled"})

    def of(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.of(kind))

    def calls(self):
        """Each tool call as the editor now shows it."""
        calls = {update["toolCallId"]: dict(update) for update in self.of("tool_call")}
        for update in self.of("tool_call_update"):
            calls.get(update["toolCallId"], {}).update(update)
        return list(calls.values())

    def until(self, condition):
        while not condition():
            message = json.loads(self._process.stdout.readline())
            if "wire" in message:
                self.wire.append(sent := json.loads(message["wire"]))
                if "method" in sent:
                    self._check(sent["method"], ("Request", "Notification"), sent["params"])
            elif "update" in message:
                self.updates.append(message["update"]["update"])
            elif "permission" in message:
                self.permissions.append(message["permission"])
                if self.decisions:
                    self.decide(self.decisions.pop(0))
            else:
                self._ends[message["id"]] = message

    def close(self):
        """Returns the agent's exit code."""
        if self._process.returncode is None:
            self._process.communicate(timeout=60)
        return self._process.returncode

    def _send(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _check(self, method, suffix, value):
        (name,) = (n for n, t in self._types.items() if t.get("x-method") == method and n.endswith(suffix))
        jsonschema.Draft202012Validator({"$defs": self._types, "$ref": f"#/$defs/{name}"}).validate(value)
