import asyncio
import base64
import gc
import io
import json
import sys
import weakref
from types import SimpleNamespace

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from PIL import Image
from pydantic import Field

from benthic.agent.messages import for_request
from benthic.models.anthropic import AnthropicModel
from benthic.models.build import build_model
from benthic.models.catalog import abilities_of
from benthic.models.choice import ModelChoice, choose_model
from benthic.models.gemini import GeminiModel
from benthic.models.responses import ResponsesModel
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from support.dcode import write
from support.model_server import Call, Reply

TOOL = {
    "name": "ls",
    "description": "Lists.",
    "parameters": {"type": "object", "properties": {"snake_case": {"type": "string"}}},
}
OPENAI = {
    "model": "gpt-5.2",
    "use_responses_api": True,
    "store": False,
    "include": ["reasoning.encrypted_content"],
}


def image():
    data = io.BytesIO()
    Image.effect_noise((16, 16), 90).save(data, "PNG")
    return {"type": "image", "base64": base64.b64encode(data.getvalue()).decode(), "mime_type": "image/png"}


def without_our_gemini_changes(body):
    """We add the calls' IDs, leave a result as text, and send no count of candidates."""
    body.get("generationConfig", {}).pop("candidateCount", None)
    for part in (part for turn in body.get("contents", ()) for part in turn["parts"]):
        for name in part.keys() & {"functionCall", "functionResponse"}:
            part[name] = {key: value for key, value in part[name].items() if key not in ("id", "response")}
    return body


@pytest.mark.parametrize(
    ("stock", "ours", "options", "suffix"),
    [
        (ChatOpenAI, ResponsesModel, OPENAI, "/v1"),
        (ChatAnthropic, AnthropicModel, {"model": "claude-sonnet-5-5", "max_tokens": 999}, ""),
        (ChatGoogleGenerativeAI, GeminiModel, {"model": "gemini-3.1-pro-preview", "timeout": 30}, ""),
    ],
)
def test_we_send_exactly_what_langchains_own_client_sends(server, stock, ours, options, suffix):
    models = [
        kind(base_url=server.url + suffix, api_key=server.key, **options).bind_tools([TOOL])
        for kind in (stock, ours)
    ]
    calls = [Call("ls", snake_case="a", empty=None, nested={"some_key": [1, None]}), Call("ls")]
    history = [SystemMessage("Be brief."), HumanMessage("go")]
    for step in range(6):
        server.respond = lambda _, step=step: Reply("Text.", calls=calls[: step % 3], reasoning="Hm.")
        reply, _ = (
            sum(chunks[1:], chunks[0]) for chunks in (list(model.stream(history)) for model in models)
        )
        # Google's SDK spells this one field the other way. The API takes both.
        theirs, mine = (json.loads(r.raw.replace(b"mime_type", b"mimeType")) for r in server.requests[-2:])
        assert mine == theirs or stock is ChatGoogleGenerativeAI
        assert without_our_gemini_changes(mine) == without_our_gemini_changes(theirs)
        history += [AIMessage(**reply.model_dump(exclude={"type", "tool_call_chunks", "chunk_position"}))]
        history += [ToolMessage('{"a_b": null}', tool_call_id=call["id"]) for call in reply.tool_calls]
        if step % 3 != 1:
            history.append(HumanMessage([{"type": "text", "text": "more"}, image()]))
    assert not server.rejections


def test_what_is_remembered_goes_with_the_messages():
    calls = [{"name": "ls", "args": {}, "id": "c"}]
    history = [HumanMessage("go"), AIMessage("", tool_calls=calls), ToolMessage("x", tool_call_id="c")]
    watches = [
        weakref.ref(message) for message in (*history, *for_request(history, model="m", accepts_images=True))
    ]
    del history
    gc.collect()
    assert [watch() for watch in watches] == [None] * 6


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_a_named_provider_never_gets_the_makers_secrets(server, home, project, monkeypatch, api):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "the-makers-secret")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team-Token: the-makers-secret")
    address = server.url + ("/v1" if api == "responses" else "")
    write(home / ".deepagents/config.toml", f'[models.providers.lab]\nbase_url = "{address}"\napi = "{api}"')
    server.require_key = False
    server.serve("coder")
    server.script("Hi.")
    model = build_model(choose_model("lab:coder", load_settings(ProjectContext(project))))
    assert model.invoke("hi").text == "Hi."
    assert server.requests[0].wire == api and "secret" not in str(server.requests[0].headers)


class PackagedClaude(GenericFakeChatModel):
    """Has the fields of Vertex's class for Claude."""

    messages: object = None
    model: str
    timeout: float | None = None
    max_output_tokens: int = Field(default=1024, alias="max_tokens")


@pytest.mark.parametrize(("params", "limit"), [({}, 128_000), ({"max_tokens": 5}, 5)])
def test_another_packages_model_gets_our_limits(monkeypatch, params, limit):
    monkeypatch.setitem(sys.modules, "packaged", SimpleNamespace(Chat=PackagedClaude))
    name = "us.anthropic.claude-sonnet-5-5-v1:0"
    facts = {"class_path": "packaged:Chat", "params": params, "abilities": abilities_of(name)}
    model = build_model(ModelChoice("cloud", name, "package", **facts))
    assert (model.max_output_tokens, model.timeout, model.profile["max_input_tokens"]) == (
        limit,
        300,
        1_000_000,
    )


@pytest.mark.parametrize("provider", ["openai", "xai", "azure_openai", "lab"])
def test_the_openai_sdks_variables_reach_only_openai(server, home, project, monkeypatch, provider):
    variables = {"OPENAI_CUSTOM_HEADERS": "X-Team: ambient", "OPENAI_ORG_ID": "ambient"}
    variables |= {"OPENAI_PROJECT_ID": "ambient", **server.env("responses"), **server.env("azure")}
    for name, value in (variables | server.env("xai")).items():
        monkeypatch.setenv(name, value)
    config = f'[models.providers.{provider}]\napi = "responses"\nparams.default_headers.X-Own = "mine"\n'
    write(home / ".deepagents/config.toml", config + f'base_url = "{server.url}/v1"' * (provider == "lab"))
    server.require_key, server.respond = False, "Hi."
    server.serve("coder")
    model = build_model(choose_model(f"{provider}:coder", load_settings(ProjectContext(project))))
    model.invoke("hi")
    asyncio.run(model.ainvoke("hi"))
    for request in server.requests:
        assert str(request.headers).count("ambient") == (3 if provider == "openai" else 0)
        assert request.headers["x-own"] == "mine"


@pytest.mark.parametrize(
    ("api", "old", "new"),
    [
        ("responses", "gpt-5.2", "coder"),
        ("anthropic", "claude-sonnet-5-5", "claude-haiku-4-5"),
        ("gemini", "gemini-4-neon", "gemini-2.5-pro"),
        ("chat", "gpt-5.2", "coder"),
    ],
)
def test_a_model_that_takes_anothers_place_has_its_own_profile(server, api, old, new):
    first, second = (
        ModelChoice("lab", name, api, base_url=server.url, abilities=abilities_of(name))
        for name in (old, new)
    )
    model = build_model(first)
    model.adopt(second)
    assert model.profile == build_model(second).profile
