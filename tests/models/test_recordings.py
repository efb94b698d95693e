"""Runs only with `--recordings FOLDER`: real providers' traffic, played to our clients."""

import asyncio
import functools
import json
import operator
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.messages import HumanMessage, ToolMessage, message_chunk_to_message

from benthic.agent.messages import for_request
from benthic.agent.replies import mend, refuse_unsound_calls
from benthic.models.build import build_model
from benthic.models.choice import choose_model
from benthic.models.faults import examine
from benthic.models.stops import ending_of
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from support import recordings
from support.dcode import write

PROVIDERS = {
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "api.x.ai": "xai",
}
TOOL = {"name": "any", "description": "Any.", "parameters": {"type": "object", "properties": {}}}
# Model-labelled. An error with none of these phrases is a mistake in the request, which nothing cures.
ERROR_KINDS = {
    "key": ("api key", "x-api-key", "unauthorized", "authentication", "subscription key"),
    "transient": ("rate limit", "rate-limit", "tool_use_failed"),
    "overflow": (
        "too long",
        "maximum context length",
        "context window",
        "input token count (",
        "input tokens ex",
    ),
    "unknown_model": ("model_not_found", "not_found_error", "is not found for api"),
    "reasoning": ("type 'reasoning'",),
}


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--recordings")
    found = recordings.load(folder) if folder else []
    assert found or not folder, f"{folder} holds no recordings"
    chosen = {
        "error": [each for each in found if is_error(each)],
        "stream": [each for each in found if not is_error(each)],
        "continued": [each for each in found if not is_error(each) and accepted_replay(each)],
    }
    for name in chosen.keys() & metafunc.fixturenames:
        ids = [f"{each.wire}-{each.source}-{each.call}" for each in chosen[name]]
        metafunc.parametrize(name, chosen[name], ids=ids)


def is_error(recording):
    return recording.status != 200 or any(event.get("error") for event in recording.events)


def accepted_replay(recording):
    """What the next request made of this reply, if it goes on from this one."""
    if recording.next_request is None:
        return None
    before, after = (
        recordings.history(recording.wire, each) for each in (recording.request, recording.next_request)
    )
    added = after[1 if isinstance(recording.request.get("input"), str) else len(before) :]
    said = recordings.replayed(recording.wire, added)
    return said if (said.text or said.calls) and after[0] == before[0] else None


@pytest.fixture
def play(home, project):
    """Gives a model whose every request is answered with the recording, and the bodies that it sent."""
    sent, playing = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(playing[0].status)
            self.send_header(
                "content-type", "text/event-stream" if playing[0].status == 200 else "application/json"
            )
            self.end_headers()
            self.wfile.write(playing[0].response.encode())

        def log_message(self, *_):
            pass

    def play(recording):
        playing.append(recording)
        provider = PROVIDERS.get(recording.host, "recorded")
        address = f"http://127.0.0.1:{server.server_port}"
        config = f'[models.providers.{provider}]\nbase_url = "{address}"\n'
        config += f'api = "{recording.wire}"\napi_key_env = "KEY"'
        if "context_management" in recording.request and recording.wire == "anthropic":
            config += '\nparams = { betas = ["compact-2026-01-12"] }'  # its events come only when asked for
        write(home / ".deepagents/config.toml", config)
        settings = load_settings(ProjectContext(project), launch_env=os.environ | {"KEY": "key"})
        name = recording.request.get("model") or next(
            (e["modelVersion"] for e in recording.events), "gemini-3"
        )
        return build_model(choose_model(f"{provider}:{name}", settings)).bind_tools([TOOL]), sent

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield play
        server.shutdown()


def answer(model, messages):
    async def chunks():
        return [chunk async for chunk in model.astream(messages)]

    pieces = asyncio.run(chunks())
    return message_chunk_to_message(functools.reduce(operator.add, pieces)), pieces


def words(text):
    """One recorder straightens quotes in the requests that it saves, and one sends reasoning back in tags."""
    return re.findall(r"\w+", re.sub(r"(?s)<think>.*?</think>", "", text))


def same_calls(ours, theirs):
    """Some servers give no ID, and then each client makes up its own."""
    return len(ours) == len(theirs) and all(
        mine[1:] == other[1:] and other[0] in (None, mine[0])
        for mine, other in zip(ours, theirs, strict=True)
    )


def test_a_stream_gives_its_whole_reply(play, stream):
    reply, pieces = answer(play(stream)[0], [HumanMessage("go")])
    said = recordings.streamed(stream)
    blocks = [block for piece in pieces for block in piece.content_blocks]
    shown = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")

    assert ending_of(reply) and mend(reply)
    assert (reply.text, shown) == (said.text, said.reasoning)
    assert same_calls([(call["id"], call["name"], call["args"]) for call in reply.tool_calls], said.calls)
    usage = reply.usage_metadata
    assert (usage and (usage["input_tokens"], usage["output_tokens"])) == said.tokens


def test_an_error_is_classed_rightly(play, error):
    with pytest.raises(Exception) as raised:
        answer(play(error)[0], [HumanMessage("go")])
    fault, body = examine(raised.value), error.response.lower()
    kinds = (kind for kind, phrases in ERROR_KINDS.items() if any(phrase in body for phrase in phrases))

    assert fault.kind == next(kinds, "other")
    assert not fault.message.startswith(("{", "Error code"))
    assert " ".join(words(fault.message)[:3]) in " ".join(words(error.response))


def test_what_we_send_back_agrees_with_what_the_provider_accepted(play, continued):
    model, sent = play(continued)
    reply, _ = answer(model, [HumanMessage("go")])
    refuse_unsound_calls(reply, "same", truncated=False)
    following = [ToolMessage("ok", tool_call_id=call["id"]) for call in reply.tool_calls] or [
        HumanMessage("on")
    ]
    answer(model, for_request([HumanMessage("go"), reply, *following], model="same", accepts_images=False))
    ours = recordings.replayed(continued.wire, recordings.history(continued.wire, sent[-1])[1:])
    theirs, said = accepted_replay(continued), recordings.streamed(continued)

    assert words(ours.text) == words(theirs.text)
    # A recorder may have made up an ID, or left out reasoning, and the provider let that pass.
    assert same_calls(ours.calls, said.calls) and [c[1:] for c in ours.calls] == [c[1:] for c in theirs.calls]
    assert ours.seals == said.seals and (ours.seals == theirs.seals or not theirs.seals)
    assert ours.reasoning == theirs.reasoning or not theirs.reasoning
