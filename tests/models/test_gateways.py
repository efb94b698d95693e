"""Vendors and proxies that stand between Benthic and a model, each with rules of its own."""

import pytest
from PIL import Image

from benthic.agent import events
from support.model_server import Call, Failure, Reply

LS = Call("ls", path=".")
MODELS = [
    "openrouter:google/gemini-4-neon",
    "openrouter:anthropic/claude-sonnet-5.5",
    "deepseek:deepseek-v4-pro",
    "groq:openai/gpt-oss-120b",
    "xai:grok-4.7",
    "mistral:mistral-large-latest",
    "together:moonshotai/Kimi-K3",
    "fireworks:accounts/fireworks/models/kimi-k3",
]


def vendor_of(spec):
    return spec.partition(":")[0]


@pytest.fixture
def open_gateway(open_session):
    return lambda spec, **options: open_session(vendor_of(spec), model=spec, **options)


@pytest.mark.parametrize("spec", MODELS)
def test_a_gateway_takes_back_a_history_with_every_kind_of_reply(open_gateway, server, spec):
    server.script(
        Reply("Looking.", calls=[LS, Call("glob", pattern="*")], reasoning="Two at once."),
        LS,
        Reply("One.", reasoning="Enough."),
        Reply("", reasoning="Nothing to say."),
        "Two.",
        LS,
        Failure(400, "Stop here."),
        "Three.",
    )
    live = open_gateway(spec)
    assert [live.say("first").answer, live.say("second").answer] == ["One.", "Two."]
    live.say("third", "error")
    assert live.say("fourth").answer == "Three." and not server.rejections
    assert server.requests[-1].vendor == vendor_of(spec)


@pytest.mark.parametrize("spec", MODELS)
def test_a_gateway_takes_over_another_providers_calls(open_gateway, server, spec):
    server.script(Reply("Looking.", calls=[LS, LS], reasoning="Mine."), Failure(400, "Stop here."), "Done.")
    live = open_gateway(spec)
    live.session.switch_model("claude-sonnet-5-5")
    live.say("first", "error")
    live.session.switch_model(spec)
    live.say("second")
    assert len(server.requests[-1].results) == 2 and not server.rejections
    assert server.requests[-1].vendor == vendor_of(spec)


def test_deepseek_gets_back_the_reasoning_of_every_reply(open_gateway, server):
    server.script(LS, Reply("One.", reasoning="Enough."), "Two.")
    live = open_gateway("deepseek:deepseek-v4-pro")
    live.say("first")
    live.say("second")
    replies = [message for message in server.requests[-1].body["messages"] if message["role"] == "assistant"]
    assert [reply["reasoning_content"] for reply in replies] == ["", "Enough."]


def test_claude_behind_openrouter_keeps_its_thinking_caches_and_sees_images(open_gateway, server, project):
    Image.new("RGB", (9, 9)).save(project / "dot.png")
    look = Call("read_file", file_path="dot.png")
    server.script(Reply(calls=[look], reasoning="Look at it."), Reply("Seen.", cached_tokens=7))
    usage = open_gateway("openrouter:anthropic/claude-sonnet-5.5").say("look").usage

    first, last = server.requests
    (reply,) = [message for message in last.body["messages"] if message["role"] == "assistant"]
    (detail,) = reply["reasoning_details"]
    assert detail["text"] == "Look at it." and detail["signature"]
    assert last.images == ["image/png"] and not server.rejections
    assert usage.cache_read_tokens == 7 and usage.cache_write_tokens > 0
    assert first.headers["x-session-id"] and first.headers["x-session-id"] == last.headers["x-session-id"]


def test_openrouters_error_shows_what_the_provider_behind_it_said(open_gateway, server):
    metadata = {"provider_name": "Google", "raw": "This region is not served."}
    error = {"message": "Provider returned error", "code": 400, "metadata": metadata}
    server.respond = Failure(400, body={"error": error})
    assert metadata["raw"] in open_gateway("openrouter:google/gemini-4-neon").say("go", "error").error


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("xai:grok-0", "Model not found"),
        ("mistral:mistral-0", "Invalid model"),
        ("deepseek:deepseek-0", "deepseek-v4-pro"),
    ],
)
def test_a_gateways_own_form_of_error_is_read(open_gateway, server, spec, reason):
    assert reason in open_gateway(spec).say("go", "error").error and len(server.rejections) == 1


def test_xais_reasoning_counts_as_output_over_chat_completions(open_gateway, server, configure):
    configure('[models.providers.xai]\napi = "chat"')
    reply = Reply("Done.", reasoning="Long thoughts. " * 20)
    server.script(reply)
    assert open_gateway("xai:grok-4.7").say("go").usage.output_tokens == reply.output_tokens


def test_togethers_eos_is_a_good_ending(open_gateway, server):
    server.script(Reply("Done.", stop="eos"))
    assert open_gateway("together:moonshotai/Kimi-K3").say("go").answer == "Done."


@pytest.mark.parametrize(
    ("api", "path", "model", "wire"),
    [
        ("responses", "/v1", "house-coder", "responses"),
        ("chat", "/v1", "gpt-5.2", "chat"),
        ("anthropic", "", "house-coder", "anthropic"),
        ("gemini", "", "house-coder", "gemini"),
        (None, "/v1", "gpt-5.6-terra", "responses"),
    ],
)
def test_a_named_provider_chooses_its_wire_format(
    open_session, server, configure, monkeypatch, api, path, model, wire
):
    monkeypatch.setenv("PROXY_KEY", server.key)
    choice = f'api = "{api}"' if api else ""
    configure(
        f'[models.providers.proxy]\nbase_url = "{server.url}{path}"\napi_key_env = "PROXY_KEY"\n{choice}'
    )
    server.serve("house-coder")
    server.script(LS, "Done.")
    live = open_session(model=f"proxy:{model}")
    live.say("go")
    assert [(request.wire, request.model) for request in server.requests] == [(wire, model)] * 2
    assert live.of(events.ToolFinished)[0].status == "ok" and not server.rejections


def test_an_unknown_wire_format_is_named_beside_the_known(dcode, server, configure):
    configure(f'[models.providers.proxy]\nbase_url = "{server.url}/v1"\napi = "soap"')
    error = dcode("-n", "go", "--model", "proxy:coder", code=1).stderr
    assert "soap" in error and "responses" in error and not server.requests


def test_azure_needs_no_api_version_and_gets_tools_through_responses(dcode, server):
    server.script(Reply(calls=[LS], reasoning="Look first."), "Done.")
    assert dcode("-q", "-n", "go", "--model", "azure_openai:gpt-5.6-terra", wire="azure").stdout == "Done.\n"
    assert {request.vendor for request in server.requests} == {"azure"} and not server.rejections
    assert server.requests[0].headers["api-key"] == server.key
