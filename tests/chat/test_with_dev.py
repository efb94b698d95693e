"""`mda chat` against `mda dev`, in a terminal and from a script."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest

from benthic.agent.events import CUT_OFF
from support.chat import AGENT, Relay, calling, obey
from support.json_service import JsonService
from support.mda import MDA, Dev, make_project
from support.model_server import Call, ModelServer, Reply
from support.terminal import Tty

pytestmark = pytest.mark.slow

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


def test_a_run_under_way_is_joined_and_nothing_is_shown_twice(chat, dev, model, tmp_path):
    gate = tmp_path / "gate"
    model.script(Reply("First I wait.", calls=[Call("wait", gate=str(gate))]))
    relay = Relay(dev.url)
    relay.loses_answer_to = b"/runs/stream"
    sender = chat(relay.url)
    sender.submit("go")
    sender.wait_until(gate.with_suffix(".began").exists)
    joiner = chat("-t", dev.client().threads.search(status="busy")[0]["thread_id"])
    joiner.wait_for("This thread has a run under way")
    gate.touch()
    for tty in (sender, joiner):
        tty.wait_for("The tool said: waited")
        assert [tty.text.count(text) for text in ("❯ go", "First I wait.", "● wait", "✗")] == [1, 1, 1, 0]
    relay.close()


@pytest.mark.parametrize("modes", [["values", "messages-tuple", "tools"], ["messages-tuple"]])
def test_a_run_with_another_clients_stream_modes_is_shown_once(chat, dev, model, tmp_path, modes):
    gate, client = tmp_path / "gate", dev.client()
    model.script(
        Call("wait", gate=str(gate)), Reply("Then I look.", calls=[Call("ls", path="/")]), "That is all."
    )
    thread = client.threads.create()["thread_id"]
    said = {"messages": [{"role": "user", "content": "go"}]}
    client.runs.create(thread, "shop", input=said, stream_mode=modes, stream_resumable=True)
    tty = chat("-t", thread)
    tty.wait_for("This thread has a run under way")
    gate.touch()
    tty.submit("Thanks")
    tty.wait_for("You said: Thanks")
    assert re.findall("❯ go|Then I look|That is all", tty.text) == ["❯ go", "Then I look", "That is all"]
    tty.submit("/continue")
    tty.wait_for("Nothing is running or waiting.")
    client.runs.wait(thread, "shop", input={"messages": [{"role": "user", "content": "Aside"}]})
    tty.submit("Bye")
    tty.wait_for("You said: Bye")
    assert re.search("You said: Aside.*Your message comes after that.*You said: Bye", tty.text, re.S)
    assert tty.text.count("gone on elsewhere") == 1


def test_a_tool_may_ask_twice(chat):
    tty = chat()
    tty.submit(calling(("confirm", {})))
    for question, answer in (("Which?", "red"), ("Sure?", "quite")):
        tty.wait_for(question)
        tty.wait_for_question()
        tty.submit(answer)
    tty.wait_for("The tool said: got red and quite")


def test_an_answer_that_cant_be_sent_is_kept(chat, dev):
    relay = Relay(dev.url)
    tty = chat(relay.url)
    tty.submit(calling(("ask", {"question": "Why?"})))
    tty.wait_for_question()
    relay.cut()
    relay.close()
    tty.submit("a long explanation")
    tty.wait_for("❯ a long explanation\n─")
    assert "✗ " in tty.text


def test_a_rejection_that_cant_be_sent_is_not_shown_as_made(chat, dev):
    relay = Relay(dev.url)
    tty = chat(relay.url)
    tty.submit(REFUND)
    tty.answer("n")
    tty.wait_for("What should the agent do instead?")
    relay.cut()
    relay.close()
    tty.submit("too old")
    tty.wait_for("❯ too old\n─")
    assert "· not run" in tty.text and "· rejected" not in tty.text


def test_an_approval_whose_call_was_stopped_is_not_asked_again(chat, tmp_path):
    gate, tty = tmp_path / "gate", chat()
    tty.submit(calling(("task", {"description": calling(("refund", {"order": "1", "gate": str(gate)}))})))
    tty.answer("y")
    tty.wait_until(gate.with_suffix(".began").exists)
    tty.press("esc")
    tty.wait_for("Interrupted.")
    gate.touch()
    tty.submit("/continue")
    tty.wait_for("Nothing is running or waiting.")
    assert "may have run" in tty.text and "not run\n" not in tty.text


def test_what_finished_before_a_stop_is_kept_whole(chat, dev, model, tmp_path):
    gate, tty, long = tmp_path / "gate", chat(), "7" * 5000
    label = Call("write_file", file_path="/label.txt", content="Fragile")
    model.script([label, Call("refund", order=long), Call("wait", gate=str(gate))])
    tty.submit("go")
    tty.answer("y")
    tty.wait_until(gate.with_suffix(".began").exists)
    threads = dev.client().threads
    thread = threads.search(status="busy")[0]["thread_id"]
    tty.wait_until(lambda: f"refunded {long}" in str(threads.get_state(thread)["values"]))
    tty.press("esc")
    tty.wait_for("Interrupted.")
    gate.touch()
    tty.submit("fail")
    tty.wait_for("The model is unwell.")
    assert model.requests[-1].results[1:] == [f"refunded {long}", CUT_OFF]
    assert tty.quit() == 0
    assert "/label.txt" in threads.get(thread)["values"]["files"]
    chat("-t", thread).wait_for("The model is unwell.")


class Busy(JsonService):
    def handle(self, request):
        if request.path == "/assistants/search":
            return 200, [{"graph_id": "shop", "assistant_id": "1"}]
        return 429, {"detail": "Too many runs"}, {"Retry-After": "42"}


def test_a_refused_message_stays_in_the_draft(chat):
    with Busy() as busy:
        tty = chat(busy.url)
        tty.submit("my words")
        tty.wait_for("✗ Refused: Too many runs. Try again in 42s.\n\n❯ my words\n─")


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


def test_an_agent_that_fails_to_start_is_not_taken_for_ready_by_what_it_prints(tmp_path):
    (tmp_path / "instructions.md").write_text("Help.")
    (tmp_path / "agent.py").write_text(
        "from managed_deepagents import define_deep_agent\n"
        "print('The index is ready at /data', flush=True)\n"
        "agent = define_deep_agent(name='a', model='openai:gpt-5.5')\n"
        "raise ValueError('boom')\n"
    )
    done = subprocess.run([MDA, "chat", tmp_path, "-m", "hi"], input="", capture_output=True, text=True)
    assert done.returncode == 1 and "The agent can't start. agent.py:4: ValueError: boom" in done.stderr
