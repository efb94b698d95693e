import base64
import gc
import io
import json
import weakref

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from PIL import Image

from benthic.agent.history import for_request
from benthic.models.anthropic import AnthropicModel
from benthic.models.gemini import GeminiModel
from benthic.models.responses import ResponsesModel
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
        assert mine == theirs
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
