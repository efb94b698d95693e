"""What a user gets with a key and nothing else."""

import random

import pytest
from PIL import Image

from benthic.agent import events
from support.dcode import write
from support.long_work import reads, working
from support.model_server import GATEWAYS, Call, Reply

DEFAULTS = {
    "responses": ("gpt-5.2", "gpt-6.1-terra"),
    "anthropic": ("claude-sonnet-5-5", "claude-sonnet-5-6"),
    "gemini": ("gemini-3.1-pro-preview", "gemini-4-neon"),
}


@pytest.mark.parametrize("vendor", [*DEFAULTS, *GATEWAYS])
def test_one_key_is_enough_to_fix_a_test_with_reasoning_in_view(dcode, server, project, vendor):
    write(project / "calc.py", "def add(a, b):\n    return a - b\n")
    write(project / "check.py", "from calc import add\nassert add(1, 2) == 3\nprint('passed')\n")
    server.script(
        Reply(calls=[Call("read_file", file_path="calc.py")], reasoning="Read it first."),
        Call("edit_file", file_path="calc.py", old_string="a - b", new_string="a + b"),
        Reply("Checking.", calls=[Call("execute", command="python -B check.py")]),
        Reply("Fixed.", cached_tokens=7),
    )

    seen = dcode.events("-n", "fix the test", "-S", "all", wire=vendor)

    assert (project / "calc.py").read_text().endswith("a + b\n")
    assert "passed" in server.requests[-1].results[-1] and not server.rejections
    assert {request.vendor for request in server.requests} == {vendor}
    if vendor in DEFAULTS:
        assert {request.model for request in server.requests} == {DEFAULTS[vendor][0]}
    assert "".join(e["text"] for e in seen if e["type"] == "reasoning_delta").strip() == "Read it first."
    assert (seen[-1]["answer"], seen[-1]["usage"]["cache_read_tokens"]) == ("Fixed.", 7)
    assert seen[-1]["usage"]["input_tokens"] == sum(request.input_tokens for request in server.requests)


@pytest.mark.parametrize("wire", DEFAULTS)
def test_a_retired_default_gives_way_to_the_next(dcode, server, wire):
    first, second = DEFAULTS[wire]
    server.retire(first)
    server.script(Call("ls", path="."), "Hello.")
    done = dcode("-n", "hi", wire=wire)
    assert "Hello." in done.stdout and first in done.stderr and second in done.stderr
    assert [request.model for request in server.requests] == [second, second]
    assert [rejection.request.model for rejection in server.rejections] == [first]


def test_the_run_fails_when_every_default_is_retired(dcode, server):
    server.retire(*DEFAULTS["anthropic"])
    assert "claude-sonnet-5-6" in dcode("-n", "hi", wire="anthropic", code=1).stderr
    assert tuple(rejection.request.model for rejection in server.rejections) == DEFAULTS["anthropic"]


@pytest.mark.parametrize("named_in", ["flag", "config"])
def test_a_model_that_the_user_named_never_gives_way(dcode, server, configure, named_in):
    server.retire("gpt-5.2")
    server.respond = "From another model."
    if named_in == "config":
        configure('[models]\ndefault = "gpt-5.2"')
    flags = ["--model", "gpt-5.2"] if named_in == "flag" else []
    assert "gpt-5.2" in dcode("-n", "hi", *flags, code=1).stderr
    assert not server.requests and len(server.rejections) == 1


def test_anthropics_auth_token_is_enough(dcode, server):
    server.script("Hello.")
    env = {"ANTHROPIC_AUTH_TOKEN": server.key, "ANTHROPIC_BASE_URL": server.url}
    assert dcode("-q", "-n", "hi", wire=None, env=env).stdout == "Hello.\n"
    assert server.requests[0].headers["authorization"] == f"Bearer {server.key}"


@pytest.fixture
def first_request(open_session, server):
    def first_request(*args, **options):
        server.script("Hello.")
        open_session(*args, **options).say("hi")
        assert not server.rejections
        return server.requests[-1]

    return first_request


def test_anthropics_key_is_also_where_a_gateway_looks_for_it(first_request, server):
    assert first_request("anthropic").headers["x-api-key"] == server.key


def test_claude_streams_arguments_eagerly(first_request):
    assert {tool.get("eager_input_streaming") for tool in first_request("anthropic").body["tools"]} == {True}


def test_claudes_cache_can_last_an_hour(first_request, configure):
    assert b'"1h"' not in first_request("anthropic").raw
    configure('[models.providers.anthropic]\ncache_ttl = "1h"')
    raw = first_request("anthropic").raw
    assert raw.count(b'"1h"') == raw.count(b'"cache_control"') > 0


def test_claude_may_write_as_much_as_the_model_can(first_request):
    for model, limit in ("claude-sonnet-5-5", 128_000), ("claude-haiku-4-5", 64_000):
        assert first_request("anthropic", model=model).body["max_tokens"] == limit


@pytest.mark.parametrize("model", ["gemini-3.1-pro-preview", "gemini-4-neon"])
def test_gemini_gets_each_result_under_its_calls_id_with_its_image(open_session, server, project, model):
    Image.new("RGB", (9, 9)).save(project / "dot.png")
    server.script([Call("ls", path="."), Call("read_file", file_path="dot.png")], "Seen.")
    open_session("gemini", model=model).say("look")

    request = server.requests[-1]
    _, asked, answered = request.body["contents"]
    ids = [part["functionCall"]["id"] for part in asked["parts"] if "functionCall" in part]
    results = [part["functionResponse"] for part in answered["parts"]]
    assert [result["id"] for result in results] == ids and len(set(ids)) == 2
    assert results[1]["parts"] and request.images == ["image/png"]
    assert b"candidateCount" not in request.raw and not server.rejections


@pytest.mark.parametrize("wire", ["anthropic", "gemini"])
def test_many_images_stay_within_the_size_of_a_request(open_session, server, project, wire):
    noise = Image.frombytes("RGB", (800, 790), random.Random(0).randbytes(800 * 790 * 3))
    noise.save(project / "0.png", compress_level=0)
    for number in range(1, 14):
        (project / f"{number}.png").hardlink_to(project / "0.png")
    looks = [Call("read_file", file_path=f"{number}.png") for number in range(14)]
    working(server, [looks[:7], looks[7:], "Seen."], "Looked at pictures.")
    live = open_session(wire)
    live.say("look")
    assert not server.rejections and not live.of(events.Compacted)
    assert server.requests[-1].images


@pytest.mark.parametrize(
    ("model", "clears"), [("gpt-6.1-terra", "true"), ("gpt-6.1-terra", "false"), ("gpt-5.4-mini", "false")]
)
def test_openais_models_make_room_before_the_price_doubles_or_the_input_overflows(
    open_session, server, project, configure, model, clears
):
    configure(f"[context]\nclear = {clears}")
    server.context_window = 272_000
    calls = reads(project, 48, 24_000)
    working(server, [*(calls[start : start + 4] for start in range(0, 48, 4)), "Read."], "Some were read.")
    live = open_session("responses", model=model)
    live.say("read everything")
    assert bool(live.of(events.Compacted)) == (clears == "false") and not server.rejections
