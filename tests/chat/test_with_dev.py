"""`mda chat` against `mda dev`, in a terminal and from a script."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from support.chat import AGENT, calling, obey
from support.mda import MDA, Dev, make_project
from support.model_server import ModelServer
from support.terminal import Tty

IDENTITY = """from managed_deepagents import define_identity, providers

http = {"mode": "validated_token", "providers": [providers.guest()]}
identity = define_identity.preset("private-assistant", {"ingress": {"http": http}})
"""
REFUND = calling(("refund", {"order": "7"}))


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        server.respond = obey
        yield server


@pytest.fixture(scope="module")
def dev(model, tmp_path_factory):
    root = make_project(
        tmp_path_factory.mktemp("chat") / "shop", {"agent.py": AGENT, "identity.py": IDENTITY}
    )
    with Dev(root, env=model.env("responses") | {"MDA_GUEST_SIGNING_KEY": "k" * 40}) as running:
        yield running.ready()


@pytest.fixture
def chat(dev):
    started = []

    def start(*flags, until="server  http"):
        started.append(tty := Tty([MDA, "chat", *flags], dev.root, dict(os.environ), columns=200))
        tty.wait_for(until)
        return tty

    yield start
    for tty in started:
        tty.close()


def once(dev, *flags, code=0, piped="", env=None):
    done = subprocess.run(
        [MDA, "chat", *flags],
        cwd=dev.root,
        input=piped,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def thread_in(text):
    return re.search(r"mda chat .*-t (\S+)", text)[1]


def test_a_conversation_tells_the_truth_about_each_call_also_on_resume(chat, dev, model, tmp_path):
    tty = chat()
    tty.submit(calling(("refund", {"order": "7"}), ("refund", {"order": "8"})))
    tty.answer("n")
    tty.wait_for("What should the agent do instead?")
    tty.submit("too old")
    tty.wait_for("2 of 2")
    tty.answer("y")
    tty.wait_for("The tool said: refunded 8")
    rejected = '○ refund {"order": "7"} · rejected\n  │ too old'
    assert rejected in tty.text

    tty.submit(calling(("refund", {"order": "9"})))
    tty.wait_for_question()
    tty.press("esc")
    tty.wait_for("waiting for you: /continue")
    gate = tmp_path / "gate"
    tty.submit(calling(("refund", {"order": "10", "gate": str(gate)})))
    tty.answer("y")
    tty.wait_until(gate.with_suffix(".began").exists)
    tty.press("esc")
    tty.wait_for("stopped, may have run")
    gate.touch()
    assert model.requests[-1].results[-1].startswith("Not run")
    assert tty.quit() == 0
    thread = thread_in(tty.text)
    assert dev.client().runs.list(thread)[0]["status"] == "interrupted"

    tty = chat("-t", thread)
    tty.wait_for("stopped, may have run")
    assert (
        rejected in tty.text and '○ refund {"order": "9"} · not run' in tty.text and "failed" not in tty.text
    )
    tty.submit(calling(("ask", {"question": "Which version?"})))
    tty.wait_for_question()
    tty.submit("3.10")
    tty.wait_for("The tool said: got '3.10'")

    tty.submit(calling(("wipe", {})))
    tty.answer("n")
    tty.wait_for("What should the agent do instead?")
    tty.press("enter")
    tty.wait_for("for wipe, this agent takes only edit")
    tty.submit("/continue")
    tty.answer("y")
    tty.wait_for("The tool said: wiped")

    tty.press("shift-tab", "ctrl-t")
    tty.submit("!ls")
    tty.wait_for("You said: !ls")
    tty.submit("/new")
    tty.wait_for("server  http", 2)
    tty.submit("/resume order")
    tty.wait_for(f"· {thread}")
    tty.press("enter")
    tty.wait_for("You said: !ls", 2)
    tty.submit("/undo")
    tty.wait_for("There is no command /undo for a served agent")
    assert "auto-approve" not in tty.text


def test_a_script_is_never_approved_for(chat, dev, model):
    assert once(dev, "-q", "-m", "b", piped="a").stdout == "You said: **a\n\nb**\n"
    assert "The model is unwell." in once(dev, "-m", "fail", code=1).stderr

    waiting = once(dev, "--json", "-m", calling(("task", {"description": REFUND})), code=3)
    assert json.loads(waiting.stdout.splitlines()[-1])["status"] == "waiting"
    assert 'an approval of refund {"order": "7"}' in waiting.stderr and "--approve" in waiting.stderr
    thread = thread_in(waiting.stderr)
    once(dev, "-t", thread, "--answer", "yes", code=3)

    tty = chat("-t", thread)
    tty.wait_for("for the subagent on")
    tty.wait_for_question()
    assert "refunded 7" in once(dev, "-t", thread, "--approve").stdout
    tty.answer("n")
    tty.wait_for("What should the agent do instead?")
    tty.press("enter")
    tty.wait_for("The tool said: The tool said: refunded 7")
    assert "answered elsewhere" in tty.text and "rejected" not in tty.text and "not run" not in tty.text

    model.script(obey, lambda request: obey(model.requests[-2]))  # it asks for the same again
    thread = thread_in(once(dev, "-m", REFUND, code=3).stderr)
    assert once(dev, "-t", thread, "--approve", code=3).stdout.count("refunded 7") == 1

    tty = chat("-m", REFUND, until="refund needs approval")
    tty.answer("y")
    assert tty.wait_exit() == 0 and "The tool said: refunded 7" in tty.text


def test_a_signal_stops_the_run_on_the_server(dev):
    with subprocess.Popen(
        [MDA, "chat", "-m", "stall"],
        cwd=dev.root,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        thread = process.stdout.readline().split()[-1].decode()
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert dev.client().runs.list(thread)[0]["status"] == "interrupted"


class Relay:
    """Passes connections on to a server, keeps what callers send, and can cut them all."""

    def __init__(self, url):
        self._to = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent, self._open = b"", []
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
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        for end in (self._listener, *self._open):
            end.close()


def test_it_rejoins_after_a_cut_and_a_reload_and_sends_a_url_no_key(chat, dev, model, tmp_path, monkeypatch):
    for name in ("LANGSMITH_API_KEY", "LANGGRAPH_API_KEY", "MDA_INGRESS_SECRET"):
        monkeypatch.setenv(name, "for-another-place")
    relay, gate = Relay(dev.url), tmp_path / "gate"
    tty = chat(relay.url)
    tty.submit(calling(("wait", {"gate": str(gate)})))
    tty.wait_for("○ wait")
    relay.cut()
    gate.touch()
    tty.wait_for("The tool said: waited")
    assert tty.text.count("● wait") == 1 and b"for-another-place" not in relay.sent

    model.script(obey, "Second try.")
    tty.submit("stall")
    tty.wait_for("A reply that never")
    (dev.root / "instructions.md").write_text("Be brief.")
    tty.wait_for("Second try.")
    assert "That reply broke off" in tty.text and "✗" not in tty.text
    relay.close()


def test_each_caller_has_their_own_threads(dev):
    def thread_of(*flags):
        return thread_in(once(dev, *flags, "-m", REFUND, code=3).stderr)

    guests, adas = thread_of("--guest"), thread_of("--user", "ada")
    assert "rejected this call. They said: no" in once(dev, "--guest", "-t", guests, "--reject", "no").stdout
    assert "has no thread" in once(dev, "--guest", "-t", adas, "--approve", code=1).stderr
    refused = once(dev, "--token-env", "MINE", "-m", "hi", env={"MINE": "forged"}, code=1).stderr
    assert "401" in refused and "forged" not in refused


def test_a_stale_address_is_not_used(tmp_path, model):
    root = make_project(tmp_path / "shop")
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        (root / ".mda").mkdir()
        (root / ".mda/address").write_text(f"http://127.0.0.1:{stranger.getsockname()[1]}")
        done = subprocess.run(
            [MDA, "chat", root, "-m", "hi"],
            input="",
            capture_output=True,
            text=True,
            env=os.environ | model.env("responses"),
        )
    assert "Starting `mda dev`" in done.stderr and "You said: **hi**" in done.stdout
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(re.search(r":(\d+) ", done.stdout)[1])))
