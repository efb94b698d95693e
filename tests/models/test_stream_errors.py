"""Which failures are retried, which end the turn, and which call for a compaction."""

import traceback

import pytest
from botocore.exceptions import ClientError

from benthic.agent import events
from benthic.agent.api import create_cli_agent
from benthic.models.faults import examine
from support.live_session import MODELS
from support.long_work import is_summary, reads, working
from support.model_server import WIRES, Call, Failure, Reply, StreamError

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


def too_much_output(asked):
    text = f"'max_tokens' is too large: {asked}. This model's maximum context length is 32768 tokens."
    return Failure(400, text)


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (too_much_output(32_000), "Lower max_tokens"),
        (Failure(500, "Out of memory. Try a smaller context size.", NOW), "Try again later"),
    ],
)
def test_an_error_that_only_mentions_the_window_brings_no_compaction(open_session, server, failure, advice):
    server.respond = failure
    assert advice in open_session().say("go", "error").error
    assert not any(map(is_summary, server.requests))


@pytest.mark.parametrize(
    "failure",
    [
        too_much_output(4096),
        Failure(500, "the request exceeds the available context size, try increasing it"),
        Failure(500, "Context size has been exceeded."),
    ],
)
def test_an_overflow_in_the_guise_of_another_error_brings_a_compaction(
    open_session, server, project, failure
):
    working(server, [reads(project, 3, 12_000), failure, "Done."], "Three were read.")
    live = open_session()
    assert live.say("read everything").answer == "Done." and live.of(events.Compacted)


def test_a_compaction_that_saves_nothing_is_the_last_and_the_error_holds_no_key(open_session, server):
    overflow = Failure(400, f"The prompt is too long for {server.key}.")
    server.respond = lambda request: "Summary." if is_summary(request) else overflow
    error = open_session().say("go", "error").error
    assert "Even a compacted" in error and server.key not in error
    assert len(server.requests) == 1


def test_a_limit_in_bytes_leaves_the_window_as_it_was(open_session, server, project):
    calls = reads(project, 9, 12_000)
    steps = [calls[:3], Failure(413, body="<title>Request Entity Too Large</title>"), calls[3:], "Done."]
    working(server, steps, "Three were read.")
    live = open_session()
    assert live.say("read everything").answer == "Done." and len(live.of(events.Compacted)) == 1


@pytest.mark.parametrize(
    ("status", "outcome"), [(503, "done"), (429, "done"), (402, "error"), (401, "error")]
)
def test_only_a_rejected_request_turns_a_feature_off(open_session, server, status, outcome):
    server.script(Failure(status, "This tier is best effort.", NOW), "Done.")
    open_session("responses").say("go", outcome)
    assert all(request.body == server.requests[0].body for request in server.requests)


@pytest.mark.parametrize("wire", WIRES)
def test_a_raised_error_does_not_hold_the_key(server, project, monkeypatch, wire):
    for name, value in server.env(wire).items():
        monkeypatch.setenv(name, value)
    server.script(Failure(401, f"The key {server.key} is not valid."))
    agent, _ = create_cli_agent(MODELS[wire], "agent", cwd=project)
    with pytest.raises(Exception, match="is not valid") as raised:
        agent.invoke({"messages": [("user", "go")]}, {"configurable": {"thread_id": "1"}})
    shown = [*traceback.format_exception(raised.value), repr(raised.value), repr(vars(raised.value))]
    assert server.key not in "".join(shown)


@pytest.mark.parametrize(
    "failure",
    [
        Failure(404, "No endpoints found that support tool use. See which models do."),
        Failure(404, "No endpoints found matching your data policy (Free model publication)."),
        Failure(403, "Country, region, or territory not supported"),
        Failure(403, "This model is not available in your region."),
    ],
    ids=lambda failure: failure.message,
)
def test_a_model_that_is_withheld_is_blamed_on_neither_its_name_nor_the_key(open_session, server, failure):
    server.script(failure, "From the fallback.")
    error = open_session("openrouter", model="openrouter:").say("go", "error").error
    assert failure.message in error and "Check" not in error


def test_a_rate_limit_that_mentions_usage_limits_is_retried(open_session, server):
    server.script(Failure(429, "Slow down, or see your usage limits.", NOW, "rate_limit_exceeded"), "Done.")
    assert open_session().say("go").answer == "Done."


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (503, "ServiceUnavailableException", "transient"),
        (400, "ThrottlingException", "transient"),
        (403, "AccessDeniedException", "key"),
        (400, "ValidationException", "other"),
    ],
)
def test_the_status_of_an_aws_error_is_read(status, code, kind):
    response = {"Error": {"Code": code, "Message": "No."}, "ResponseMetadata": {"HTTPStatusCode": status}}
    fault = examine(ClientError(response, "ConverseStream"))
    assert (fault.status, fault.kind) == (status, kind)


@pytest.mark.parametrize("wire", WIRES)
def test_a_web_page_in_place_of_a_reply_points_to_the_address(open_session, server, wire):
    server.script(Failure(200, body="<!doctype html>\n<title>Sign in</title>"), "Retried.")
    error = open_session(wire).say("go", "error").error
    assert "web page" in error and "Sign in" in error and "address" in error


def test_a_stream_that_is_labelled_as_a_web_page_is_read(open_session, server):
    server.script(Failure(200, body='data: {"choices": [{"delta": {"content": "Hi."}}]}\n\ndata: [DONE]\n\n'))
    assert open_session().say("go").answer == "Hi."
