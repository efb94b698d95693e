"""Reasoning is on, can be seen, has an effort, and goes back as each provider wants it."""

import json

import httpx2
import pytest

from benthic.agent import events
from support.long_work import reads, working
from support.model_server import Call, Reply

LOOK = Reply(calls=[Call("ls", path=".")], reasoning="Look first.")


def effort_of(request):
    body = request.body
    if request.wire == "gemini":
        thinking = body["generationConfig"]["thinkingConfig"]
        return thinking.get("thinkingLevel", thinking.get("thinking_level", "")).lower()
    nested = body.get("reasoning") or body.get("output_config") or {}
    return nested.get("effort", body.get("reasoning_effort"))


@pytest.mark.parametrize(
    ("wire", "model", "replayed"),
    [
        ("responses", "gpt-5.2-2025-12-11", b"encrypted_content"),
        ("responses", "gpt-6.3-astra", b"encrypted_content"),
        ("responses", "gpt-7-sol", b"encrypted_content"),
        ("anthropic", "claude-haiku-4-5", b"signature"),
        ("anthropic", "claude-sonnet-4-6", b"signature"),
        ("anthropic", "claude-opus-4-8", b"signature"),
        ("anthropic", "claude-fable-5-2", b"signature"),
        ("anthropic", "claude-opus-6", b"signature"),
        ("gemini", "gemini-2.5-pro", b"functionCall"),
        ("gemini", "gemini-4-neon", b"thoughtSignature"),
    ],
)
def test_reasoning_is_on_and_in_view_for_old_dated_and_future_models(
    open_session, server, wire, model, replayed
):
    server.serve("gpt-7-sol")
    server.serve("claude-opus-6")
    server.script(LOOK, "Done.")
    live = open_session(wire, model=model)
    live.say("go")
    assert "".join(delta.text for delta in live.of(events.ReasoningDelta)).strip() == "Look first."
    assert b'"%s":' % replayed in server.requests[-1].raw and not server.rejections


def test_a_model_that_cannot_reason_is_sent_no_effort(open_session, server, configure):
    configure('[models]\neffort = "high"')
    server.script("Done.")
    open_session("responses", model="gpt-4.1").say("go")
    assert effort_of(server.requests[0]) is None and not server.rejections


@pytest.mark.parametrize(
    ("wire", "model", "asked", "sent"),
    [
        ("responses", "gpt-5.2", "none", "none"),
        ("responses", "gpt-6.1-terra", "max", "max"),
        ("responses", "gpt-6.3-astra", "none", "low"),
        ("anthropic", "claude-sonnet-5-5", "xhigh", "xhigh"),
        ("anthropic", "claude-opus-5-6", "none", "low"),
        ("anthropic", "claude-opus-4-8", "minimal", "low"),
        ("gemini", "gemini-3.6-flash", "minimal", "minimal"),
        ("gemini", "gemini-3.1-pro-preview", "none", "low"),
        ("gemini", "gemini-4-neon", "max", "xhigh"),
        ("groq", "groq:openai/gpt-oss-120b", "max", "high"),
        ("openrouter", "openrouter:openai/gpt-5.2", "low", "low"),
    ],
)
def test_the_configured_effort_becomes_the_nearest_that_the_model_has(
    open_session, server, configure, wire, model, asked, sent
):
    configure(f'[models]\neffort = "{asked}"')
    server.script("Done.")
    live = open_session(wire, model=model)
    live.say("go")
    assert effort_of(server.requests[0]) == sent and not server.rejections
    assert (asked in live.notices and sent in live.notices) == (asked != sent)


def test_the_flags_outrank_the_config_and_a_missing_level_gets_a_note(dcode, server, configure):
    configure('[models]\neffort = "low"\n[models.providers.openai.params]\nservice_tier = "default"')
    server.script("Done.")
    done = dcode("-n", "go", "--effort", "max", "--model-params", json.dumps({"service_tier": "flex"}))
    (request,) = server.requests
    assert (effort_of(request), request.body["service_tier"]) == ("xhigh", "flex")
    assert "max" in done.stderr and "xhigh" in done.stderr


def test_an_unknown_effort_is_a_usage_error_that_lists_the_levels(dcode, server):
    error = dcode("-n", "go", "--effort", "extreme", code=2).stderr
    assert "extreme" in error and "xhigh" in error and not server.requests


@pytest.mark.parametrize("params", ["{temperature", "[1]"])
def test_model_params_must_be_a_json_object(dcode, server, params):
    error = dcode("-n", "go", "--model-params", params, code=2).stderr
    assert "--model-params" in error and "JSON" in error and not server.requests


def test_redacted_thinking_goes_back_in_its_place(open_session, server):
    server.script(Reply(calls=LOOK.calls, reasoning="Secret.", redacted=True), "Done.")
    open_session("anthropic").say("go")
    replayed = server.requests[-1].body["messages"][1]["content"]
    assert [block["type"] for block in replayed] == ["redacted_thinking", "tool_use"]
    assert not server.rejections


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-fable-5-1"])
def test_a_compaction_draws_no_refusal_of_bound_thinking(open_session, server, project, configure, model):
    configure("[models.providers.anthropic.profile]\nmax_input_tokens = 16000")
    steps = [Reply(calls=[call], reasoning="Next part.") for call in reads(project, 12, 6000)]
    working(server, [*steps, "Read."], "Some parts were read.")
    live = open_session("anthropic", model=model)
    live.say("read everything")
    assert live.of(events.Compacted) and not server.rejections


@pytest.mark.parametrize("param", ["temperature", "top_p"])
@pytest.mark.parametrize(
    ("wire", "model", "effort", "is_sent"),
    [
        ("responses", "gpt-5.2", "none", True),
        ("responses", "gpt-5.2", None, False),
        ("responses", "gpt-6.1-terra", None, False),
        ("responses", "gpt-6.3-astra", "none", False),
        ("responses", "gpt-4.1", None, True),
        ("anthropic", "claude-sonnet-4-6", None, True),
        ("anthropic", "claude-sonnet-4-6", "none", True),
        ("anthropic", "claude-sonnet-4-6", "high", False),
        ("anthropic", "claude-haiku-4-5", "high", False),
        ("anthropic", "claude-sonnet-5-5", None, False),
        ("openrouter", "openrouter:openai/gpt-5.2", None, False),
        ("gemini", "gemini-3.1-pro-preview", "high", True),
        ("gemini", "gemini-4-neon", None, False),
    ],
)
def test_a_sampling_parameter_is_sent_or_the_user_is_told(
    open_session, server, configure, wire, model, effort, is_sent, param
):
    providers = ("openai", "anthropic", "openrouter", "google_genai")
    tables = "".join(f"[models.providers.{name}.params]\n{param} = 0.375\n" for name in providers)
    configure(tables + (f'[models]\neffort = "{effort}"' if effort else ""))
    server.script("Done.")
    live = open_session(wire, model=model)
    live.say("go")
    (request,) = server.requests
    assert (b"0.375" in request.raw, param in live.notices) == (is_sent, not is_sent)
    if wire == "anthropic":
        assert (request.body.get("thinking", {}).get("type") in (None, "disabled")) == is_sent


@pytest.mark.parametrize("more", ["", 'thinking = { type = "adaptive" }'])
def test_claudes_own_spelling_of_the_effort_is_heeded(open_session, server, configure, more):
    configure(f'[models.providers.anthropic.params]\noutput_config = {{ effort = "low" }}\n{more}')
    server.script("Done.")
    live = open_session("anthropic")
    live.say("go")
    assert effort_of(server.requests[0]) == "low" and not live.notices


@pytest.mark.parametrize(("limit", "thinks"), [(2047, False), (2048, True)])
def test_the_user_is_told_when_max_tokens_leaves_no_room_to_think(
    open_session, server, configure, limit, thinks
):
    configure(f"[models.providers.anthropic.params]\nmax_tokens = {limit}")
    server.script("Done.")
    live = open_session("anthropic", model="claude-haiku-4-5")
    live.say("go")
    assert ("thinking" in server.requests[0].body, "max_tokens" in live.notices) == (thinks, not thinks)


@pytest.mark.parametrize(
    ("wire", "refusal"), [("anthropic", "different conversation"), ("responses", "required")]
)
def test_the_test_server_refuses_a_gap_in_the_reasoning(open_session, server, wire, refusal):
    server.script(*[Reply(calls=LOOK.calls, reasoning="Look.")] * 3, "Done.")
    open_session(wire).say("go")
    sent = server.requests[-1]
    if wire == "anthropic":
        del sent.body["messages"][3]["content"][0]
    else:
        sent.body["input"].remove([item for item in sent.body["input"] if item.get("type") == "reasoning"][1])
    headers = {name: value for name, value in sent.headers.items() if name.lower() != "content-length"}
    assert (
        refusal in httpx2.post(server.url + sent.path, json=sent.body, headers=headers, trust_env=False).text
    )
