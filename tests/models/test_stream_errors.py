"""Which failures are retried, which end the turn, and which call for a compaction."""

import pytest

from benthic.agent import events
from support.long_work import reads, working
from support.model_server import Call, Failure, Reply, StreamError

WRITE = Call("write_file", file_path="out.md", content="hi")
SOON = "Please try again in 1ms."
NOW = {"retry-after": "0"}


def failing(*args, **fields):
    return Reply("Half", calls=[WRITE], error=StreamError(*args, **fields))


@pytest.mark.parametrize(
    ("wire", "failures"),
    [
        ("responses", [failing(SOON, code) for code in ("rate_limit_exceeded", "slow_down")]),
        ("responses", [failing("Too busy.", "server_is_overloaded")]),
        ("responses", [failing("Something new.", "a_new_code")]),
        ("responses", [failing(SOON, "rate_limit_exceeded", event=e) for e in ("error", "nested error")]),
        ("anthropic", [failing("Overloaded", status=529)]),
        ("gemini", [failing("The model is overloaded.", status=503)]),
        ("chat", [failing("The worker died."), Failure(502, headers=NOW, body="<h1>Bad Gateway</h1>")]),
        ("chat", [failing("Tool call validation failed.", "tool_use_failed", 400)]),
        ("chat", [Failure(400, "Tool call validation failed.", NOW, "tool_use_failed")]),
        ("chat", [Failure(429, "Too many tokens, please wait before trying again.", NOW)]),
    ],
)
def test_a_passing_failure_is_retried_and_its_call_never_runs(open_session, server, project, wire, failures):
    server.script(*failures, "Whole.")
    live = open_session(wire)
    assert live.say("go").answer == "Whole."
    assert all(request.body == server.requests[0].body for request in server.requests)
    assert not (project / "out.md").exists() and "ResponseError(" not in live.notices


TOO_LARGE = "Request too large for gpt-5.2 on tokens per min (TPM): Limit 30000, Requested 45000."


@pytest.mark.parametrize(
    ("wire", "failure", "reason"),
    [
        ("responses", failing("Flagged as unsafe.", "invalid_prompt", event="error"), "Flagged as unsafe."),
        ("responses", failing("Flagged too.", "invalid_prompt", event="nested error"), "Flagged too."),
        ("responses", failing("Flagged as cyber.", "cyber_policy"), "Flagged as cyber."),
        ("responses", failing("No credit is left.", "insufficient_quota"), "No credit is left."),
        ("responses", Failure(429, "Budget spent.", NOW, "project_spend_limit_exceeded"), "Budget spent."),
        ("responses", Failure(429, TOO_LARGE, NOW), "Limit 30000"),
        ("responses", Failure(429, "Much later.", {"retry-after-ms": "10800000"}), "Much later."),
        ("responses", failing("Limited. Please try again in 10800s.", "rate_limit_exceeded"), "Limited."),
        ("anthropic", failing("Not for this key.", status=403), "Not for this key."),
        ("chat", Failure(400, body=[{"error": {"message": "Inside a list."}}]), "Inside a list."),
        ("chat", Failure(422, body={"message": {"detail": [{"msg": "Deep inside."}]}}), "Deep inside."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hopeless_failure_ends_the_turn_with_its_reason(open_session, server, wire, failure, reason):
    server.script(failure, "Retried.")
    error = open_session(wire).say("go", "error").error
    assert reason in error and "ResponseError(" not in error and len(server.requests) == 1


def test_a_failed_stream_exits_1_in_plain_words(dcode, server, project):
    server.script(failing("Flagged as cyber.", "cyber_policy"))
    error = dcode("-n", "go", code=1).stderr
    assert "Flagged as cyber." in error and "ValueError" not in error
    assert not (project / "out.md").exists()


OVERFLOWS = {
    "perplexity": "The total length of all messages is too long.",
    "bedrock": "Input is too long for requested model.",
    "bedrock-tokens": "Input Tokens Exceeded",
    "xai": "This model's maximum prompt length is 10000 but the request contains 12000 tokens.",
    "groq": "Please reduce the length of the messages or completion.",
    "copilot": "prompt token count of 12000 exceeds the limit of 10000",
    "kimi": "Your request exceeded model token limit: 10000 (requested: 12000)",
    "z.ai": "Prompt exceeds max length",
    "dashscope": "Range of input length should be [1, 10000]",
    "poolside": "Input length 12000 exceeds the maximum allowed input length of 10000 tokens.",
}


@pytest.mark.parametrize("vendor", OVERFLOWS)
def test_each_vendors_words_for_an_overflow_bring_a_compaction(open_session, server, project, vendor):
    working(server, [reads(project, 3, 12_000), Failure(400, OVERFLOWS[vendor]), "Done."], "Three were read.")
    live = open_session()
    assert live.say("read everything").answer == "Done." and live.of(events.Compacted)


def test_an_overflow_inside_a_stream_brings_a_compaction(open_session, server, project):
    overflow = failing("Your input exceeds the context window of this model.", "context_length_exceeded")
    working(server, [reads(project, 3, 12_000), overflow, "Done."], "Three were read.")
    live = open_session("responses")
    assert live.say("read everything").answer == "Done." and live.of(events.Compacted)
