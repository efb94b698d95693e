import base64
import io
import json
import re
from functools import partial, reduce
from operator import add

import anthropic
import httpx
import openai
import pytest
from google import genai
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from PIL import Image

from support.model_server import GATEWAYS, WIRES, Call, Failure, ModelServer, Reply, StreamError

READ = {
    "name": "read_file",
    "description": "Read a file.",
    "parameters": {"type": "object", "properties": {"file_path": {"type": "string"}}},
}
every_wire = pytest.mark.parametrize("wire", WIRES)


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for wire in WIRES:
            for name, value in server.env(wire).items():
                monkeypatch.setenv(name, value)
        yield server


def chat_model(wire):
    if wire == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="claude-sonnet-5-5", max_tokens=1000, max_retries=0)
    if wire == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(model="gemini-3.1-pro-preview", max_retries=1)
    from langchain_openai import ChatOpenAI

    if wire == "chat":
        return ChatOpenAI(model="local", use_responses_api=False, stream_usage=True, max_retries=0)
    include = ["reasoning.encrypted_content"]
    return ChatOpenAI(
        model="gpt-5.2", store=False, include=include, reasoning={"effort": "low"}, max_retries=0
    )


def streamed(model, messages):
    return reduce(add, model.stream(messages))


@every_wire
@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_round_trip_through_langchain(server, wire, stream):
    calls = [Call("read_file", file_path="a.py"), Call("read_file", file_path="é.py")]
    server.script(
        Reply("Looking.", calls=calls, reasoning="Both matter.", cached_tokens=7),
        lambda request: " and ".join(request.results),
    )
    model = chat_model(wire).bind_tools([READ])
    ask = (lambda messages: streamed(model, messages)) if stream else model.invoke

    messages = [SystemMessage("Be brief."), HumanMessage("Read them.")]
    first = ask(messages)
    results = [
        ToolMessage(f"in {call['args']['file_path']}", tool_call_id=call["id"]) for call in first.tool_calls
    ]
    second = ask([*messages, first, *results])

    assert (first.text, second.text) == ("Looking.", "in a.py and in é.py")
    assert first.usage_metadata["input_tokens"] == len(server.requests[0].raw) // 4
    assert first.usage_metadata["input_token_details"]["cache_read"] == 7
    request = server.requests[1]
    assert (request.wire, request.stream, request.system) == (wire, stream, "Be brief.")
    assert (request.tools, request.user_texts) == (["read_file"], ["Read them."])
    assert "Looking." in request.text
    proof = {"responses": b'"encrypted_content"', "anthropic": b'"signature"', "gemini": b"thoughtSignature"}
    assert proof.get(wire, b"") in request.raw
    assert b"skip_thought" not in request.raw


@every_wire
def test_whole_truncated_and_cut_streams_end_differently(server, wire):
    server.script("abcdefgh", Reply("abcdefgh", truncated=True), Reply("abcdefgh", cut_after=99))
    model = chat_model(wire)
    replies = [streamed(model, "Go.") for _ in range(3)]
    endings = {
        "responses": ["completed", "incomplete", None],
        "chat": ["stop", "length", None],
        "anthropic": ["end_turn", "max_tokens", None],
        "gemini": ["STOP", "MAX_TOKENS", None],
    }
    assert [reply.response_metadata.get("finish_reason") for reply in replies] == endings[wire]
    assert [reply.text for reply in replies] == ["abcdefgh", "abcd", "abcdefgh"]


def test_the_stream_helpers_of_the_sdks_assemble_a_reply(server):
    server.respond = Reply("Looking.", calls=[Call("ls", name="a")], reasoning="Hmm.")
    messages = [{"role": "user", "content": "Go."}]
    with openai.OpenAI() as client:
        with client.responses.stream(model="gpt-5.2", input="Go.") as stream:
            assert stream.get_final_response().output[-1].arguments == '{"name": "a"}'
        with client.chat.completions.stream(model="local", messages=messages) as stream:
            message = stream.get_final_completion().choices[0].message
            assert message.tool_calls[0].function.arguments == '{"name": "a"}'
    with (
        anthropic.Anthropic() as client,
        client.messages.stream(model="claude-sonnet-5-5", max_tokens=9, messages=messages) as stream,
    ):
        assert stream.get_final_message().content[-1].input == {"name": "a"}
    with genai.Client() as client:
        chunks = list(client.models.generate_content_stream(model="gemini-3.1-pro-preview", contents="Go."))
        assert chunks[-2].function_calls[0].args == {"name": "a"}


# LangChain mends some bad histories, so the rejections are provoked with plain HTTP.
PATHS = {
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/gemini-3.1-pro-preview:generateContent",
}
MODELS = {"responses": "gpt-5.2", "anthropic": "claude-sonnet-5-5"}
SKIP = "skip_thought_signature_validator"


def user(wire, text="Go."):
    return {"role": "user"} | ({"parts": [{"text": text}]} if wire == "gemini" else {"content": text})


def call(wire, id="c1", signature=SKIP):
    function = {"name": "ls", "arguments": "{}"}
    return {
        "responses": {"type": "function_call", "call_id": id, **function},
        "chat": {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        "anthropic": {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "ls", "input": {}}],
        },
        "gemini": {
            "role": "model",
            "parts": [{"functionCall": {"name": "ls"}, "thoughtSignature": signature}],
        },
    }[wire]


def result(wire, id="c1", content="a.py"):
    return {
        "responses": {"type": "function_call_output", "call_id": id, "output": content},
        "chat": {"role": "tool", "tool_call_id": id, "content": content},
        "anthropic": {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": content}],
        },
        "gemini": {"parts": [{"functionResponse": {"name": "ls", "response": {"output": content}}}]},
    }[wire]


def tool(wire, name="ls", **properties):
    function = {"name": name, "parameters": {"type": "object", "properties": properties}}
    return {
        "responses": {"type": "function", **function},
        "chat": {"type": "function", "function": function},
        "anthropic": {"name": name, "input_schema": function["parameters"]},
        "gemini": {"functionDeclarations": [function]},
    }[wire]


def picture(wire, data, media_type="image/png"):
    encoded = base64.b64encode(data).decode()
    url = f"data:{media_type};base64,{encoded}"
    part = {
        "responses": {"type": "input_image", "image_url": url},
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "anthropic": {
            "type": "image",
            "source": {"type": "base64", "media_type": media_type, "data": encoded},
        },
        "gemini": {"inlineData": {"mimeType": media_type, "data": encoded}},
    }[wire]
    return {"role": "user", "parts" if wire == "gemini" else "content": [part]}


def image_bytes(kind="PNG", size=(8, 8), mode="RGB", **options):
    file = io.BytesIO()
    Image.new(mode, size).save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def post(server):
    with httpx.Client(base_url=server.url) as client:

        def post(wire, *history, key=server.key, **fields):
            headers = {"anthropic-version": "2023-06-01"}
            if key:
                headers |= {"authorization": f"Bearer {key}", "x-goog-api-key": key}
            name = {"responses": "input", "gemini": "contents"}.get(wire, "messages")
            body = {"model": MODELS.get(wire, "m"), "max_tokens": 9, name: history} | fields
            return client.post(
                PATHS[wire], headers=headers, json={k: v for k, v in body.items() if v is not None}
            )

        yield post


@pytest.fixture
def refusal(server, post):
    """The status and message with which a request is refused, or "" if it is accepted."""
    server.respond = "Fine."

    def refusal(*args, **fields):
        response = post(*args, **fields)
        return "" if response.is_success else f"{response.status_code} {response.json()['error']['message']}"

    return refusal


@every_wire
def test_a_rejected_request_is_recorded_and_uses_no_reply(server, post, wire):
    server.script("Only.", Failure(429, "Slow down.", headers={"retry-after": "2"}))
    statuses = [post(wire, user(wire), key=key).status_code for key in (None, "wrong")]
    assert statuses == ([403, 400] if wire == "gemini" else [401, 401])
    server.require_key, server.context_window = False, 100
    assert post(wire, user(wire, "word " * 100)).status_code == 400
    assert (len(server.rejections), server.requests) == (3, [])

    assert "Only." in post(wire, user(wire), key=None).text
    failed = post(wire, user(wire))
    assert (failed.status_code, failed.headers["retry-after"]) == (429, "2")
    assert failed.json()["error"]["message"] == "Slow down."
    assert "script ran out" in post(wire, user(wire)).text


@every_wire
def test_every_call_needs_exactly_one_result_right_after_it(refusal, wire):
    go, asked, answered = user(wire), call(wire), result(wire)
    assert not refusal(wire, go, asked, answered)
    for history in [asked], [asked, go, answered], [answered], [asked, answered, answered]:
        assert re.match("400 .*(tool|function)", refusal(wire, go, *history))


@every_wire
def test_tool_names_must_be_plain_and_unique(refusal, wire):
    assert not refusal(wire, user(wire), tools=[tool(wire)])
    assert "name" in refusal(wire, user(wire), tools=[tool(wire, "list files")])
    assert re.search("uplicate|unique", refusal(wire, user(wire), tools=[tool(wire), tool(wire)]))


@every_wire
def test_images_must_be_whole_and_of_the_stated_type(server, refusal, wire):
    for kind in "png", "jpeg", "webp":
        data, media_type = image_bytes(kind), f"image/{kind}"
        assert not refusal(wire, picture(wire, data, media_type))
        assert server.requests[-1].images == [media_type]
        assert "image" in refusal(wire, picture(wire, data[:-9], media_type))
    assert "image" in refusal(wire, picture(wire, image_bytes("JPEG"), "image/png"))


@every_wire
def test_an_images_bytes_are_not_counted_as_text(server, refusal, wire):
    assert not refusal(wire, picture(wire, image_bytes(size=(500, 500), compress_level=0)))
    assert 1600 <= server.requests[0].input_tokens < 1700


def test_anthropic_limits_the_size_of_images(refusal):
    def refused(data, kind="png"):
        return refusal("anthropic", picture("anthropic", data, f"image/{kind}"))

    assert "5 MB" in refused(image_bytes(size=(1200, 1200), compress_level=0))
    lossless, alpha = {"lossless": True}, {"mode": "RGBA"}
    for kind, options in (
        ("png", {}),
        ("jpeg", {}),
        ("gif", {}),
        ("webp", {}),
        ("webp", lossless),
        ("webp", alpha),
    ):
        assert not refused(image_bytes(kind, (8000, 1), **options), kind)
        assert "8000 pixels" in refused(image_bytes(kind, (1, 8001), **options), kind)


def test_anthropic_refuses_empty_text_odd_ids_and_a_fifth_cache_mark(refusal):
    wire, go = "anthropic", user("anthropic")
    assert "max_tokens: Field required" in refusal(wire, go, max_tokens=None)
    assert "non-empty" in refusal(wire, user(wire, ""))
    assert "non-whitespace" in refusal(wire, user(wire, " "))
    assert "tool_use.id" in refusal(wire, go, call(wire, "ls:0"), result(wire, "ls:0"))
    marked = {"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}
    assert not refusal(wire, user(wire, [marked] * 3), system=[marked])
    assert "Found 5" in refusal(wire, user(wire, [marked] * 4), system=[marked])


def test_anthropic_takes_back_only_its_own_unchanged_thinking(server, post, refusal):
    wire, go = "anthropic", user("anthropic")
    server.script(Reply("Yes.", reasoning="Hmm."))
    thinking, text = post(wire, go, thinking={"type": "adaptive", "display": "summarized"}).json()["content"]
    assert not refusal(wire, go, {"role": "assistant", "content": [thinking, text]}, go)
    for change in {"thinking": "Hm."}, {"signature": "Zm9yZWlnbg=="}:
        said = {"role": "assistant", "content": [thinking | change, text]}
        assert "Invalid `signature`" in refusal(wire, go, said, go)


def test_responses_refuses_long_call_ids_and_reasoning_it_cannot_restore(server, post, refusal):
    wire, go = "responses", user("responses")
    assert "too long" in refusal(wire, go, call(wire, "c" * 65), result(wire, "c" * 65))
    server.script(Reply("Yes.", reasoning="Hmm."))
    asked = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}
    reasoning, message = post(wire, go, **asked).json()["output"]
    assert not refusal(wire, go, reasoning, message, go, store=False)
    assert "following item" in refusal(wire, go, reasoning, go, store=False)
    for content, error in (None, "404 Item with id"), ("Zm9yZWlnbg==", "could not be verified"):
        assert error in refusal(
            wire, go, reasoning | {"encrypted_content": content}, message, go, store=False
        )


def test_chat_takes_no_image_in_a_tool_message_and_no_null_content(refusal):
    wire, go = "chat", user("chat")
    shown = result(wire, content=picture(wire, image_bytes())["content"])
    assert "only allowed for messages with role 'user'" in refusal(wire, go, call(wire), shown)
    assert "got null" in refusal(wire, go, {"role": "assistant", "content": None}, go)


def test_gemini_wants_signatures_on_the_calls_of_the_current_turn(refusal):
    wire, go, answered = "gemini", user("gemini"), result("gemini")
    assert "missing a thought_signature" in refusal(wire, go, call(wire, signature=None), answered)
    assert "Corrupted" in refusal(wire, go, call(wire, signature="Zm9yZWlnbg=="), answered)
    assert not refusal(wire, go, call(wire, signature=None), answered, go)


def test_gemini_takes_only_part_of_json_schema(refusal):
    for schema, error in [
        ({"$ref": "#/$defs/a"}, 'Unknown name "$ref"'),
        ({"type": ["array", "null"]}, "cannot start list"),
        ({"type": "array"}, "items: missing field"),
        ({"type": "string", "required": ["a"]}, "only allowed for OBJECT"),
        ({"type": "object", "required": ["a"]}, "property is not defined"),
    ]:
        assert error in refusal("gemini", user("gemini"), tools=[tool("gemini", path=schema)])


def test_gemini_takes_a_full_schema_in_its_own_field(refusal):
    def refused(**fields):
        return refusal("gemini", user("gemini"), tools=[{"functionDeclarations": [{"name": "ls", **fields}]}])

    schema = {"type": "object", "properties": {"path": {"$ref": "#/$defs/a"}}}
    assert not refused(parametersJsonSchema=schema)
    assert "must not be set" in refused(parametersJsonSchema=schema, parameters={"type": "object"})
    assert "an object" in refused(parametersJsonSchema={"type": "string"})


def test_a_whole_request_has_a_size_limit(refusal):
    assert refusal("anthropic", user("anthropic", "x" * 32 * 2**20)).startswith("413")
    assert refusal("gemini", user("gemini", "x" * 20 * 2**20)).startswith("400 Request payload size")


def test_a_stalled_stream_ends_quietly_with_the_client_or_the_server(capfd):
    body = {"model": "m", "messages": [user("chat")], "stream": True}
    with httpx.Client() as client:
        with ModelServer() as server:
            server.require_key = False
            server.script(
                Reply("Hello.", delay=0.01), Reply("Hello.", stall_after=1), Reply("Hello.", stall_after=1)
            )
            request = client.build_request("POST", server.url + PATHS["chat"], json=body)
            client.send(request, stream=True).close()
            client.send(request, stream=True).close()
            lines = client.send(request, stream=True).iter_lines()
            assert "assistant" in next(lines)
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)
    assert capfd.readouterr() == ("", "")


def test_an_error_in_a_script_step_fails_the_test():
    with pytest.raises(IndexError), ModelServer() as server:
        server.require_key = False
        server.script(lambda request: request.results[0])
        httpx.post(server.url + PATHS["chat"], json={"model": "m", "messages": [user("chat")]})


GO = [user("chat")]
CLAUDE, GEMINI = "claude-sonnet-5-5", "gemini-3.1-pro-preview"
THOUGHTFUL = Reply("Yes.", reasoning="Hmm, yes.")


@pytest.fixture
def gpt(server):
    with openai.OpenAI(max_retries=0) as client:
        yield client


@pytest.fixture
def claude(server):
    with anthropic.Anthropic(max_retries=0, timeout=30) as client:
        yield client


@pytest.fixture
def google(server):
    with genai.Client() as client:
        yield client.models


@pytest.fixture
def gateway(server, gpt):
    """Gives a function that streams one request to that vendor and returns the chunks."""

    def gateway(name, model=None):
        client = gpt.with_options(base_url=server.env(name)[f"{name.upper()}_BASE_URL"])
        chosen = model or next(iter(GATEWAYS[name].models()))

        def ask(*history, **fields):
            chunks = client.chat.completions.create(
                model=chosen, messages=[*GO, *history], stream=True, extra_body=fields
            )
            return [chunk.to_dict(warnings=False) for chunk in chunks]

        return ask

    return gateway


def error_of(ask, *args, **fields):
    """What the SDK raises, as text, or "" if it raises nothing."""
    try:
        ask(*args, **fields)
    except (openai.APIError, anthropic.APIError, genai.errors.APIError) as error:
        return f"{error} {getattr(error, 'body', '')}"
    return ""


def deltas(chunks, field):
    every = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    return [delta[field] for delta in every if delta.get(field)]


def test_retired_and_unknown_models_are_refused_in_each_vendors_way(server, gpt, claude, google):
    server.respond = "Fine."
    server.retire("gpt-5.2")
    for name in "gpt-5-mini", "gpt-5.1-mini", "gpt-7-sol", "gpt-5.2":
        assert re.search("400.*model_not_found", error_of(gpt.responses.create, model=name, input="Go."))
        assert re.search(
            "404.*model_not_found", error_of(gpt.chat.completions.create, model=name, messages=GO)
        )
    for name in "claude-sonnet-4-5", "claude-sonnet-4-5-20250929":
        refused = error_of(claude.messages.create, model=name, max_tokens=9, messages=GO)
        assert re.search(f"404.*not_found_error.*model: {name}", refused)
    assert "404 NOT_FOUND" in error_of(google.generate_content, model="gemini-3-pro-preview", contents="Go.")
    server.serve("gpt-7-sol")
    for name in "gpt-7-sol", "gpt-5.1", "gpt-5.2-2025-12-11":
        assert gpt.responses.create(model=name, input="Go.").output_text == "Fine."
    assert not error_of(gpt.chat.completions.create, model="gpt-oss-20b", messages=GO)


def test_each_vendor_lists_its_models_to_those_with_a_key(server, gpt, claude, google):
    server.retire("gpt-5.2")
    shutdowns = {model.id: model.shutdown_date for model in gpt.models.list()}
    assert shutdowns["gpt-5.1"] == "2027-04-01" and not shutdowns.keys() & {"gpt-5.2", "o3"}
    assert CLAUDE in [model.id for model in claude.models.list()]
    assert claude.models.retrieve(CLAUDE).max_tokens == 128_000
    assert f"models/{GEMINI}" in [model.name for model in google.list()]
    assert "404" in error_of(gpt.models.retrieve, "gpt-5.2")
    server.key = "another"
    for ask in gpt.models.list, claude.models.list, google.list:
        assert re.search("40[01].*key", error_of(ask))


def test_openai_reasons_and_shows_it_only_as_asked(server, gpt):
    server.respond = THOUGHTFUL

    def first_item(model="gpt-5.2", **fields):
        with gpt.responses.stream(model=model, input="Go.", **fields) as stream:
            return stream.get_final_response().output[0]

    assert first_item().type == "message"
    hidden = first_item("gpt-5.5")
    assert (hidden.summary, hidden.encrypted_content) == ([], None)
    shown = first_item(
        reasoning={"effort": "low", "summary": "auto"}, include=["reasoning.encrypted_content"]
    )
    assert shown.summary[0].text == "Hmm, yes." and shown.encrypted_content
    for model, effort in ("gpt-5.2", "max"), ("gpt-6.3-astra", "none"), ("gpt-4o", "low"):
        assert "not supported" in error_of(first_item, model, reasoning={"effort": effort})


def test_newer_gpts_take_tools_on_chat_completions_only_without_reasoning(server, gpt):
    server.respond = "Fine."
    ask = partial(error_of, gpt.chat.completions.create, messages=GO, tools=[tool("chat")])
    assert "use /v1/responses" in ask(model="gpt-5.6-terra")
    assert not ask(model="gpt-5.6-terra", reasoning_effort="none") and not ask(model="gpt-5.2")


def test_each_generation_of_claude_takes_its_own_forms_of_thinking(server, claude):
    server.respond = "Fine."
    ask = partial(error_of, claude.messages.create, messages=GO, max_tokens=2000)
    forms = [{"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}, {"type": "disabled"}]
    for model, taken in {
        "claude-haiku-4-5-20251001": ["enabled", "disabled"],
        "claude-sonnet-4-6": ["enabled", "adaptive", "disabled"],
        "claude-opus-5": ["adaptive", "disabled"],
        "claude-fable-5": ["adaptive"],
        CLAUDE: ["adaptive"],
    }.items():
        assert [form["type"] for form in forms if not ask(model=model, thinking=form)] == taken
    assert not ask(model=CLAUDE, thinking={"type": "between_tools"})
    assert "1024" in ask(model="claude-haiku-4-5", thinking={"type": "enabled", "budget_tokens": 9})
    assert "effort" in ask(model="claude-haiku-4-5", output_config={"effort": "low"})
    assert "level 'xhigh'" in ask(model="claude-opus-4-6", output_config={"effort": "xhigh"})
    assert "64001 > 64000" in ask(model="claude-haiku-4-5", max_tokens=64_001)


def test_claude_shows_thinking_only_as_asked(server, claude):
    server.respond = THOUGHTFUL

    def thoughts(model, **fields):
        with claude.messages.stream(model=model, max_tokens=9, messages=GO, **fields) as stream:
            return [block.thinking for block in stream.get_final_message().content[:-1]]

    assert thoughts("claude-opus-4-8") == [] and thoughts(CLAUDE) == [""]
    assert thoughts(CLAUDE, thinking={"type": "adaptive", "display": "summarized"}) == ["Hmm, yes."]


@pytest.mark.parametrize("redacted", [False, True])
def test_claudes_thinking_is_bound_to_what_came_before_it(server, claude, redacted):
    server.respond = Reply("Yes.", reasoning="Hmm.", redacted=redacted)
    with claude.messages.stream(model=CLAUDE, max_tokens=9, messages=GO) as stream:
        content = [block.model_dump(exclude_none=True) for block in stream.get_final_message().content]
    assert content[0]["type"] == ("redacted_thinking" if redacted else "thinking")

    def ask(first, model=CLAUDE, **fields):
        messages = [user("anthropic", first), {"role": "assistant", "content": content}, *GO]
        return error_of(claude.messages.create, model=model, max_tokens=9, messages=messages, **fields)

    assert not ask([{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}])
    assert not ask("Changed.", "claude-opus-5")
    for refused in ask("Changed."), ask("Go.", system="New."), ask("Go.", tools=[tool("anthropic")]):
        assert "bound to a different conversation" in refused
    drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert "block_binding: Extra inputs" in ask("Changed.", thinking=drop)
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert not ask("Changed.", thinking=drop, extra_headers=beta)


def test_gemini_takes_a_level_or_a_budget_and_shows_thoughts_only_as_asked(server, google):
    server.respond = THOUGHTFUL

    def parts(model=GEMINI, candidate_count=None, **thinking):
        config = {"thinking_config": thinking, "candidate_count": candidate_count}
        return [
            part.text for part in google.generate_content(model=model, contents="Go.", config=config).parts
        ]

    assert parts(thinking_level="LOW") == parts("gemini-2.5-flash", thinking_budget=0) == ["Yes."]
    assert parts(include_thoughts=True) == ["Hmm, yes.", "Yes."]
    assert "only one of" in error_of(parts, thinking_level="LOW", thinking_budget=512)
    assert "MINIMAL is not supported" in error_of(parts, thinking_level="MINIMAL")
    assert "level is not supported" in error_of(parts, "gemini-2.5-pro", thinking_level="LOW")
    assert "Multiple candidates" in error_of(parts, candidate_count=2)


def test_gemini_answers_with_nothing_when_a_result_lacks_its_calls_id(server, google):
    server.script(Call("ls"), "Fine.")
    ask = partial(google.generate_content, model="gemini-4-neon")
    asked = ask(contents="Go.").candidates[0].content
    made = asked.parts[0].function_call

    def answer(id):
        response = {"function_response": {"id": id, "name": "ls", "response": {"output": "a.py"}}}
        return ask(contents=[user("gemini"), asked, {"role": "user", "parts": [response]}]).text

    assert (answer(None), answer("other"), answer(made.id)) == ("", "", "Fine.")
    made.id = None
    assert answer(None) == "" and len(server.rejections) == 3


def test_any_ending_can_be_scripted(server, gpt, claude, google):
    server.script(Reply(stop="refusal", stop_details={"category": "cyber", "explanation": "No."}))
    with claude.messages.stream(model=CLAUDE, max_tokens=9, messages=GO) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, message.stop_details.category) == ("refusal", "cyber")

    server.script(Reply(refusal="I can't."), Reply("Ha", stop="content_filter"), Reply("Ha", stop="error"))
    with gpt.responses.stream(model="gpt-5.2", input="Go.") as stream:
        assert (
            "".join(event.delta for event in stream if event.type == "response.refusal.delta") == "I can't."
        )
    assert gpt.responses.create(model="gpt-5.2", input="Go.").incomplete_details.reason == "content_filter"
    assert gpt.chat.completions.create(model="m", messages=GO).choices[0].finish_reason == "error"

    server.script(Reply("Ha", stop="RECITATION"), Reply(block_reason="SAFETY"))
    assert google.generate_content(model=GEMINI, contents="Go.").candidates[0].finish_reason == "RECITATION"
    (blocked,) = google.generate_content_stream(model=GEMINI, contents="Go.")
    assert (blocked.candidates, blocked.prompt_feedback.block_reason) == (None, "SAFETY")


def test_an_error_can_end_a_stream_that_began_well(server, gpt, claude, google, gateway):
    server.respond = Reply("Half", error=StreamError("Too busy.", status=503))
    for ask in (
        lambda: list(claude.messages.create(model=CLAUDE, max_tokens=9, messages=GO, stream=True)),
        lambda: list(google.generate_content_stream(model=GEMINI, contents="Go.")),
        lambda: list(gpt.chat.completions.create(model="m", messages=GO, stream=True)),
        gateway("openrouter"),
        gateway("groq"),
    ):
        assert "Too busy." in error_of(ask)

    def last_event(event):
        server.script(Reply("Half", error=StreamError("Too busy.", "slow_down", event=event)))
        return list(gpt.responses.create(model="gpt-5.2", input="Go.", stream=True))[-1]

    assert last_event("response.failed").response.error.code == last_event("error").code == "slow_down"
    assert "Too busy." in error_of(last_event, "nested error")


def test_error_bodies_and_arguments_can_be_raw(server, post):
    server.script(Failure(502, body="<html>Bad</html>"), Failure(400, body=[1]), Call.raw("ls", '{"a": '))
    assert [post("chat", *GO).text for _ in range(2)] == ["<html>Bad</html>", "[1]"]
    (made,) = post("chat", *GO).json()["choices"][0]["message"]["tool_calls"]
    assert made["function"]["arguments"] == '{"a": '


@pytest.mark.parametrize("name", GATEWAYS)
def test_each_gateway_has_its_own_models_and_its_own_place_for_reasoning(server, gateway, name):
    server.respond = THOUGHTFUL
    field = dict.fromkeys(["openrouter", "groq", "together"], "reasoning") | {"mistral": "content"}
    assert "Hmm" in json.dumps(deltas(gateway(name)(), field.get(name, "reasoning_content")))
    assert (server.requests[0].wire, server.requests[0].vendor) == ("chat", name)
    assert re.search("40[04].*[Mm]odel", error_of(gateway(name, "absent")))


def test_gateways_count_tokens_in_their_own_fields(server, gateway):
    server.respond = Reply("Yes.", reasoning="x" * 40, cached_tokens=7)
    assert gateway("deepseek")()[-1]["usage"]["prompt_cache_hit_tokens"] == 7
    assert gateway("groq")()[-1]["x_groq"]["usage"]["completion_tokens"] == 12
    assert gateway("xai")(stream_options={"include_usage": True})[-1]["usage"]["completion_tokens"] == 2
    for fields, cached in ({}, 0), ({"cache_control": {"type": "ephemeral"}}, 7):
        assert (
            gateway("openrouter")(**fields)[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] == cached
        )


def test_openrouter_wants_reasoning_details_back_whole(server, gateway):
    server.respond = Reply(calls=[Call("ls")], reasoning="Hmm, yes.")
    ask = gateway("openrouter", "google/gemini-4-neon")
    (signed,) = deltas(ask(), "reasoning_details")[-1]
    asked, answered = call("chat", signed["id"]), result("chat", signed["id"])
    assert re.search("Provider returned error.*'raw': 'Gemini models require", error_of(ask, asked, answered))
    assert not error_of(ask, asked | {"reasoning_details": [signed]}, answered)

    ask = gateway("openrouter", "anthropic/claude-sonnet-5.5")
    pieces = [piece for (piece,) in deltas(ask(), "reasoning_details")]
    assert "Invalid `signature`" in error_of(ask, asked | {"reasoning_details": pieces}, answered)
    assert not error_of(ask, asked | {"reasoning_details": [pieces[-1] | {"text": "Hmm, yes."}]}, answered)


def test_gateways_disagree_about_what_goes_back(server, gateway):
    server.respond = "Fine."
    said, tools = {"role": "assistant", "content": "Yes."}, [tool("chat")]
    thought = said | {"reasoning_content": ""}
    deepseek, groq, mistral, fireworks = map(gateway, ("deepseek", "groq", "mistral", "fireworks"))
    assert "must be passed back" in error_of(deepseek, said, *GO, tools=tools)
    assert not error_of(deepseek, thought, *GO, tools=tools) and not error_of(deepseek, said, *GO)
    assert "'reasoning_content' is unsupported" in error_of(groq, thought, *GO)
    assert "not supported" in error_of(groq, reasoning_effort="max")
    assert "Extra inputs" in error_of(fireworks, said | {"reasoning_details": []}, *GO)
    for refused in error_of(mistral, thought, *GO), error_of(mistral, stream_options={}):
        assert re.search("422.*extra_forbidden", refused)
    assert "length of 9" in error_of(mistral, call("chat"), result("chat"))
    step = call("chat", "abcdefgh9"), result("chat", "abcdefgh9")
    assert "Unexpected role 'user' after role 'tool'" in error_of(mistral, *step, *GO)
    assert not error_of(mistral, *step, said | {"content": [{"type": "thinking", "thinking": []}]}, *GO)


def test_azure_serves_responses_under_two_paths(server):
    server.respond = "Fine."
    with openai.AzureOpenAI(azure_endpoint=server.url, api_key=server.key, api_version="preview") as client:
        assert client.responses.create(model="gpt-5.6-terra", input="Go.").output_text == "Fine."
        assert "DeploymentNotFound" in error_of(client.responses.create, model="absent", input="Go.")
    send = partial(httpx.post, json={"model": "gpt-5.2", "input": "Go."}, headers={"api-key": server.key})
    assert [send(f"{server.url}/openai{v}/responses").status_code for v in ("/v1", "")] == [200, 404]


def test_a_local_server_can_be_made_fussy(server, post, refusal):
    for status in 400, 422:
        server.local.refuses_stream_options = status
        response = post("chat", *GO, stream_options={})
        assert response.status_code == status and "stream_options" in response.text
    server.local.strict_roles, server.local.ollama_window = True, 4096
    assert "Unexpected role" in refusal("chat", *GO, call("chat"), result("chat"), *GO)
    assert httpx.get(f"{server.url}/api/ps").json() == {"models": []}
    post("chat", *GO)
    (loaded,) = httpx.get(f"{server.url}/api/ps").json()["models"]
    assert (loaded["name"], loaded["context_length"]) == ("m:latest", 4096)
