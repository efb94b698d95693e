"""A project for `mda chat` to talk to, and a model that does what each message spells out."""

import json
import socket
import threading
from contextlib import suppress

from support.model_server import Call, Failure, Reply

AGENT = '''import time
from pathlib import Path

from langgraph.types import interrupt
from managed_deepagents import define_deep_agent


def refund(order: str, gate: str = "") -> str:
    """Refund an order."""
    return wait(gate, f"refunded {order}") if gate else f"refunded {order}"


def wait(gate: str, result: str = "waited") -> str:
    """Wait until a file exists."""
    Path(gate + ".began").touch()
    while not Path(gate).exists():
        time.sleep(0.05)
    return result


def ask(question: str) -> str:
    """Ask the user."""
    return f"got {interrupt(question)!r}"


def confirm() -> str:
    """Ask the user twice."""
    return f"got {interrupt('Which?')} and {interrupt('Sure?')}"


def wipe() -> str:
    """Wipe everything."""
    return "wiped"


agent = define_deep_agent(
    name="shop",
    model="openai:gpt-5.5",
    tools=[refund, wait, ask, confirm, wipe],
    interrupt_on={"refund": True, "wipe": {"allowed_decisions": ["edit"]}},
)
'''


def calling(*calls):
    """The message that has the model make these calls, each a name and its arguments."""
    return "call " + json.dumps(calls)


def obey(request):
    kind, text = request.transcript[-1]
    if kind == "result":
        return f"The tool said: {text}"
    if text.startswith("call "):
        return [Call(name, **args) for name, args in json.loads(text.removeprefix("call "))]
    if text == "stall":
        return Reply("A reply that never comes to its end, however long", stall_after=7)
    return Failure(400, "The model is unwell.") if text == "fail" else f"You said: **{text}**"


class Relay:
    """Passes connections on to a server, keeps what callers send, and can cut them all."""

    def __init__(self, url):
        self._to = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent, self._open = b"", []
        self.loses_answer_to = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._to)
                self._open += ends
                for source, sink in (ends, ends[::-1]):
                    threading.Thread(
                        target=self._copy, args=(source, sink, source is ends[0]), daemon=True
                    ).start()

    def _copy(self, source, sink, is_callers):
        with suppress(OSError):
            while data := source.recv(65536):
                self.sent += data if is_callers else b""
                if self.loses_answer_to and self.loses_answer_to in self.sent and not is_callers:
                    self.loses_answer_to = None
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):  # on Linux, closing alone leaves a waiting accept() listening
            self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._open):
            end.close()
